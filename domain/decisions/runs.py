"""Ends a run and delivers its result, and passes a run from one engine to another."""

from typing import Literal

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Damaged
from ..events import (
    BACKGROUND,
    MessageAccepted,
    Notice,
    RunAbandoned,
    RunEnded,
    RunFigures,
    RunStarted,
    RunSuspended,
)
from ..presets.preset import Preset
from ..values.messages import Text, text_of, truncate
from ..values.results import LOST, Ending, failure
from ..values.team_messages import Envelope
from . import call_results, mail, placement, places, resources, wait_endings
from .context import DecisionContext, QueryContext
from .control import claim, fail
from .toolsets import structured_value, toolset_for

# A result quotes at most this many steering messages, and this much of each.
STEERING_QUOTED, QUOTE_BYTES = 10, 1_000


def end_run(context: DecisionContext, agent: Agent, ending: Ending) -> None:
    """Emits the run's result, and delivers the result to the parent.

    Both happen in one commit, so no crash can lose a result or deliver it twice.
    """
    run, schema = agent.live_run, agent.output_schema
    structured = None
    if ending.status == "completed" and schema is not None:
        if run.structured is None:
            ending = failure("no_structured_output", "the run ended with no structured result")
        else:
            structured = structured_value(schema, run.structured)
    summary, *ancestors = context.lineage(agent.id)
    ended = RunEnded(
        run=run.id,
        status=ending.status,
        stop_reason=ending.stop_reason,
        error_code=ending.error_code,
        diagnostic=ending.diagnostic,
        output_at=run.output_at,
        structured=structured,
        usage=summary.run_usage,
        worktrees=summary.run_worktrees,
        answers=tuple(run.answers),
        steered_with=_steering_quoted(context, agent),
    )
    took = None
    if agent.route in BACKGROUND and context.rules.notice_gives_figures:
        seconds = round(max(context.now - summary.run_began, 0), 1)
        took = RunFigures(usage=summary.run_usage, tool_calls=run.tool_calls, seconds=seconds)
    context.emit(agent, ended)
    places.fill(context, ancestors)
    _deliver(context, agent, ending, took, context.listener.run_ended(context, agent, ending))
    if agent.has_work:
        mail.start_run(context, agent)
    context.listener.capacity_changed(context, agent)


def _steering_quoted(context: DecisionContext, agent: Agent) -> tuple[str, ...]:
    """The beginnings of the latest steering messages that the run has read."""
    latest = agent.steered_by[-STEERING_QUOTED:]
    events = (context.event(*ids.split_message_id(message_id)) for message_id in latest)
    return tuple(
        truncate(text_of(each.parts), QUOTE_BYTES) or "(an attachment)"
        for each in events
        if isinstance(each, MessageAccepted)
    )


def _deliver(
    context: DecisionContext,
    child: Agent,
    ending: Ending,
    took: RunFigures | None,
    envelope: Envelope | None,
) -> None:
    """Gives the parent a child's result, through its tool call or its tool's wait, or as a notice.

    A program that awaits a foreground child reads the result itself, so nothing is delivered then.
    """
    awaited_by_program = child.route == "foreground" and child.call is None
    if child.parent is None or child.result is None or awaited_by_program:
        return
    try:
        parent = context.agent(child.parent)
    except Damaged:
        return
    result = child.result
    if child.call is not None and child.key:
        wait_endings.child_ended(context, parent, child)
        return
    if child.route == "foreground" and child.call is not None:
        call_results.finish_with_result(
            context, parent, parent.open_turn.delegated[child.call], result
        )
        return
    text = (
        result.output
        if result.structured is None
        else call_results.as_text(result=result.structured)
    )
    limit = context.preset(parent.root, parent.preset).limits.message_bytes
    mail.accept(
        context,
        parent,
        "notice",
        child.id,
        parts=(Text(text=truncate(text, limit, context.rules.wording)),),
        sender_label=child.label,
        notice=Notice(
            run=result.run_id,
            ending=ending,
            worktrees=result.worktrees,
            took=took,
            steered_with=result.steered_with,
        ),
        envelope=envelope,
    )


def suspend(context: DecisionContext, agent: Agent) -> None:
    """Records that this engine is closing and leaves the run to another engine."""
    context.emit(agent, RunSuspended(run=agent.live_run.id))


def give_up(context: DecisionContext, agent: Agent, diagnostic: str) -> None:
    """Fails a run for which a decision has raised an unexpected exception.

    An outcome of the run may have been lost with that decision. So the run is also suspended, and
    the takeover that follows closes its open calls as it does after a crash.
    """
    fail(context, agent, failure("internal_error", diagnostic))
    if agent.is_run_by(context.engine):
        suspend(context, agent)


def preset_in_force(context: QueryContext, agent: Agent) -> Preset:
    """The preset of the agent's open turn or, between turns, the preset of its next turn."""
    return context.preset(agent.root, agent.turn.preset if agent.turn else agent.preset)


def missing_for_takeover(context: QueryContext, agent: Agent) -> list[str]:
    """The things that this engine lacks to take the run.

    A run that only has to end needs nothing.
    """
    if agent.live_run.ending or agent.launched:
        return []
    preset = preset_in_force(context, agent)
    missing = list(placement.missing_to_run(context, agent, preset))
    if preset.branch and agent.suspended and agent.live_run.declined and not missing:
        tool = toolset_for(agent, preset).named(call.name) if (call := agent.due_call) else None
        missing += filter(None, [context.environment.missing_for_call(agent.root, preset, tool)])
    return missing


def take_over(context: DecisionContext, agent: Agent) -> None:
    """Makes this engine the owner of a run that has no live owner.

    A run with no owner is claimed, and so is a branch's run with nothing to lose. Any other run is
    abandoned and continued under a new id, which fences the old owner out (see `outcomes`). The
    `run.abandoned` event reopens the model call or the tool calls that were in progress, and the
    agent loop then deals with those.

    The run is halted if an outside provider was working on it, or if it has crashed too often. In
    every case, the old owner's resources are released. `engine/recovery` describes recovery as a
    whole.
    """
    if agent.live_run.engine is None:
        claim(context, agent)
        resources.clean_up_after_takeover(context, agent)  # A run may have rested with a worktree.
    elif agent.only_awaits_record:
        claim(context, agent)
    else:
        restart(context, agent, "suspended" if agent.suspended else "crashed")


def restart(
    context: DecisionContext, agent: Agent, reason: Literal["crashed", "suspended"]
) -> None:
    """Gives up the run's open calls, and continues the run in this engine under a new id."""
    run, preset, lost = agent.live_run, preset_in_force(context, agent), agent.awaits_provider
    context.emit(agent, RunAbandoned(run=run.id, reason=reason))
    successor = ids.run_id(agent.id, agent.runs + 1)
    context.emit(agent, RunStarted(run=successor, engine=context.engine, continues=run.id))
    if lost:
        fail(context, agent, LOST)
    elif run.crashes > preset.limits.recoveries:
        diagnostic = f"its engine died {run.crashes} times in a row while it made no progress"
        fail(context, agent, failure("recovery_limit", diagnostic))
    resources.clean_up_after_takeover(context, agent)
