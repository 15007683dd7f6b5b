"""The agent loop, as a function from an agent's state to its next events.

There is no task or thread for each agent. Whenever something has happened to an agent, the engine
calls `advance`, which emits events until the agent must wait for a model, a tool, another agent or
the clock. The last of those events is often an intent, such as `model.requested`, which the engine
carries out after the commit. The outcome is a new event, so the agent is advanced again.

`advance` cannot tell whether the state is a millisecond old or was loaded after a crash. Recovery
therefore needs no loop of its own.
"""

from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..aggregates.run_state import Turn
from ..errors import NotAllowed
from ..events import HookStarted, PresetAdapted, ToolStarted, ToolWoken, TurnEnded, TurnStarted
from ..presets.preset import Preset
from ..values.foreign_arguments import agent_type_in
from ..values.resources import STATIONS
from ..values.results import COMPLETED, Ending, failure
from ..values.tools import ToolSpec
from . import (
    branches,
    budgets,
    call_results,
    model_calls,
    placement,
    places,
    provider_turn,
    resources,
    wait_endings,
)
from .context import DecisionContext, QueryContext
from .control import fail
from .delegation import servers_to_discover
from .placement import needs_own_worktree
from .runs import end_run
from .stored_presets import store_preset
from .tool_calls import approvals, dispatch, permissions
from .toolsets import Toolset, toolset_for


def advance(context: DecisionContext, agent: Agent) -> None:
    """Emits the agent's next events until it has to wait, or this engine no longer owns its run."""
    while agent.is_run_by(context.engine):
        version = agent.version
        take_next_action(context, agent)
        if agent.version == version:
            return places.release_if_only_waiting(context, agent)
    return None


def next_wake_time(context: QueryContext, agent: Agent) -> float | None:
    """The time of the agent's next deadline or retry, at which it must be advanced again."""
    if agent.live_run.ending:
        return None
    deadline = budgets.deadline(context.lineage(agent.id))
    if agent.awaits_model:
        return deadline
    times = [deadline]
    is_held_up = agent.awaits_hook_or_resource or agent.phase.place == "requested"
    if (turn := agent.turn) and not is_held_up:
        times += [turn.retry_at, *[c.deadline for c in turn.watching.values() if c.deadline]]
        times += [first.at for first in turn.wait_deadlines[:1]]
        times += [asked.deadline] if (asked := agent.open_approval) else []
    return min([time for time in times if time is not None], default=None)


def take_next_action(context: DecisionContext, agent: Agent) -> None:
    """Emits the events of the agent's next action, or nothing if the agent has to wait.

    The first branch that applies wins, so their order is part of the specification:

    1. Close the calls whose foreground child is damaged. This comes first because even a halted run
       waits for its foreground children, and would wait for ever.
    2. Fail the run if its deadline has passed. This comes before 3, so that a deadline also halts a
       run that is waiting for a slow hook or resource.
    3. Wait while a hook runs, or a resource is acquired or released. The outcome decides what
       happens next, so nothing else may start or end before it.
    4. Wind a halted run down. This comes before 5, so that a closing engine still completes stops.
    5. Start nothing if the engine is closing, or the run waits for a place under `max_running`.
       All later branches make new work.
    6. Move the run to its station, if it is placed in a process or a pane.
    7. Acquire the worktree. This comes after 6, because the station makes the worktree.
    8. With no open turn: start a turn if there is work. Otherwise end the run, once no descendant
       has a run that could still send a notice.
    9. Leave the turn to the outside provider, if the agent has one. The later branches are for a
       model, and none of them applies while the model is being called.
    10. End the turn if the model has answered, or if the agent has left its team. The turn does not
        end while a call has no result, and an answer does not end it while a steering message is
        unread.
    11. Adapt the preset to this engine's tools. This comes before any call is judged or begun, and
        before the model is told about its tools.
    12. Work on the step's open tool calls. The model is not called while a call has no result.
    13. Call the model, unless a retry is not due yet. The call may still have to wait for its turn.
    """
    run, turn, lineage = agent.live_run, agent.turn, context.lineage(agent.id)
    no_live_descendants = not lineage[0].live_descendants
    deadline = budgets.deadline(lineage)
    if turn and turn.delegated and no_live_descendants:
        _give_up_on_damaged_children(context, agent, turn)
    elif deadline is not None and context.now >= deadline and not (run.ending or context.draining):
        fail(
            context,
            agent,
            failure("budget_exceeded", budgets.why_exhausted(lineage, context.now) or ""),
        )
    elif agent.awaits_hook_or_resource:
        return
    elif run.ending:
        _wind_down(context, agent, run.ending, no_live_descendants)
    elif context.draining:
        return
    elif agent.phase.place == "requested":
        places.fill(context, lineage[1:])  # A damaged agent frees its place without a decision.
    elif (turn or agent.has_work) and placement.must_move_to_station(context, agent):
        _go_to_its_station(context, agent)
    elif (turn or agent.has_work) and _lacks_its_worktree(context, agent):
        resources.acquire(context, agent, "worktree")
    elif turn is None:
        if agent.has_work:
            read = agent.inbox.next_turn(with_request=agent.can_take_request)
            context.emit(agent, TurnStarted(read=read))
        elif no_live_descendants:
            _close_run(context, agent, COMPLETED)
    elif (preset := context.preset(agent.root, turn.preset)).outside:
        provider_turn.take_next_action(context, agent, turn, preset)
    elif agent.awaits_model:
        return
    elif not turn.has_open_calls and (agent.has_answered or agent.phase.team == "left"):
        context.emit(agent, TurnEnded(stop_reason="completed"))
    elif not turn.running and (now := _adapted(context, agent, preset)) is not preset:
        store_preset(context, context.agent(agent.root), now)
        context.emit(agent, PresetAdapted(preset=now.id))
    elif turn.has_open_calls:
        _work_on_calls(context, agent, turn)
    elif turn.retry_at is None or context.now >= turn.retry_at:
        model_calls.request(context, agent, turn, budgets.why_exhausted(lineage, context.now))


def _adapted(context: QueryContext, agent: Agent, preset: Preset) -> Preset:
    """The preset for this engine's code, or the same object if the preset fits that code.

    If another engine has given the root its own objects during this run, the run goes on as it is.
    """
    marked = placement.with_own_objects(context, agent.root, preset)
    if marked is not preset and context.environment.missing(agent.root, marked):
        marked = preset
    return context.environment.adapted(agent, marked)


def _go_to_its_station(context: DecisionContext, agent: Agent) -> None:
    if agent.ledger.station:
        placement.move(context, agent)
    else:
        resources.acquire(context, agent, STATIONS[agent.placement])


def _lacks_its_worktree(context: QueryContext, agent: Agent) -> bool:
    """Whether the agent must get a worktree. A branch makes none in its source's repository."""
    if not needs_own_worktree(context, agent) or agent.ledger.find("worktree"):
        return False
    preset = context.preset(agent.root, agent.preset)
    return preset.branch is None or preset.branch.owns(preset.workspace)


def _work_on_calls(context: DecisionContext, agent: Agent, turn: Turn) -> None:
    """Begins the step's calls that may run now, in order, and ends the waits that are over."""
    toolset = toolset_for(agent, context.preset(agent.root, turn.preset))
    if turn.has_waited and not _go_on_after_waits(context, agent, turn, toolset):
        return
    ended = turn.answered and context.rules.result_cancels_later_calls
    while (due := agent.due_call) and not agent.awaits_hook_or_resource:
        if ended and not due.attempt:  # A call with an attempt began before the result.
            _cancel_call(context, agent, due, call_results.AFTER_THE_RESULT)
        elif may_overlap(context, turn, toolset):
            _begin_call(context, agent, due, toolset)
        if agent.suspended:
            return
        if agent.due_call is due:
            break
        # While a branch keeps to its source's order, another agent may have to act between calls.
        if agent.due_call and toolset.preset.branch and not agent.has_left_source:
            return
    for call in _watches_to_check(context, agent, turn) if turn.watching else ():
        dispatch.finish_wait_if_over(context, agent, call, call.awaits or "")


def _watches_to_check(context: DecisionContext, agent: Agent, turn: Turn) -> list[OpenCall]:
    if (settled := context.newly_settled(agent)) is None:
        return list(turn.watching.values())
    now = context.now
    return [
        call
        for call in turn.watching.values()
        if call.awaits in settled or (call.deadline is not None and call.deadline <= now)
    ]


def _go_on_after_waits(
    context: DecisionContext, agent: Agent, turn: Turn, toolset: Toolset
) -> bool:
    """Closes the waits that are over, and lets one tool go on. Returns False if that came first."""
    wait_endings.close_what_is_over(context, agent)
    woken = turn.due_to_wake()
    if (woken or agent.at_work) and not places.take(context, agent):
        return False
    if woken:
        context.emit(agent, ToolWoken(step=agent.steps - 1, call=woken.index))
        _begin_call(context, agent, woken, toolset)
    return woken is None


def may_overlap(context: DecisionContext, turn: Turn, toolset: Toolset) -> bool:
    """Whether the call that is due may begin beside those that are running or resting.

    A tool that writes or executes runs alone. No call overtakes a sleep. Nor does any overtake a
    structured result that is being checked, because a valid result cancels the calls after it. A
    call that has waited was running beside the others before.
    """
    due, latest = turn.pending[0], next(reversed(turn.running.values()), None)
    if not (begun := [*filter(None, [latest]), *turn.resting.values()]) or due.waits:
        return True
    if any(call.builtin == "Sleep" and call.index < due.index for call in begun):
        return False
    is_result = latest and latest.builtin == "structured_output"
    if is_result and context.rules.result_cancels_later_calls:
        return False
    specs = [toolset.named(call.name) for call in (*begun, due)]
    return all(spec.effect == "read" for spec in specs if spec)


def _cancel_call(context: DecisionContext, agent: Agent, due: OpenCall, text: str) -> None:
    """Finishes the call that is due without making it, and withdraws its request for approval."""
    approvals.withdraw(context, agent)
    if due.attempt:
        call_results.finish(context, agent, due, "unknown", call_results.UNKNOWN)
    else:
        call_results.finish(context, agent, due, "cancelled", text)


def _begin_call(context: DecisionContext, agent: Agent, call: OpenCall, toolset: Toolset) -> None:
    """Starts the call, finishes it without running it, or takes one step towards either.

    A call that already has an `attempt` has been woken, or was running when its engine died. It is
    run again only if its tool is `repeatable`. Otherwise the model is told that the outcome is
    unknown.
    """
    spec, preset = toolset.named(call.name), toolset.preset
    if preset.branch and _reuse_or_suspend(context, agent, call, toolset):
        return
    if call.attempt and not call.may_start_again(spec):
        call_results.finish(context, agent, call, "unknown", call_results.UNKNOWN)
    elif spec is None:
        approvals.withdraw(context, agent)  # A deploy may have dropped the tool since it asked.
        _refuse_unknown_tool(context, agent, call, toolset)
    elif isinstance(call.arguments, str):
        limits = preset.limits
        text = (
            "Invalid arguments: they must be one JSON object, at most"
            f" {limits.json_depth} deep and {limits.message_bytes} bytes long."
        )
        call_results.finish(context, agent, call, "error", text)
    elif not (
        permissions.may_start(context, agent, call, spec, preset)
        and places.take(context, agent)
        and _has_resources(context, agent, call, spec, preset)
    ):
        return
    elif spec.builtin in dispatch.AGENT_TOOLS:
        dispatch.perform(context, agent, call, spec.builtin, preset)
        resources.release_discovery_clients(context, agent, call)
    else:
        context.emit(agent, _start_of(agent, call, spec))


def _start_of(
    agent: Agent, call: OpenCall, spec: ToolSpec | None, reused: int | None = None
) -> ToolStarted:
    return ToolStarted(
        step=agent.steps - 1,
        call=call.index,
        name=call.name,
        builtin=spec.builtin if spec else None,
        attempt=call.attempt + 1,
        reused=reused,
    )


def _reuse_or_suspend(
    context: DecisionContext, agent: Agent, call: OpenCall, toolset: Toolset
) -> bool:
    """Gives a branch's call its recorded result, or suspends the run if the tool is missing.

    Returns whether it did either. A recorded result needs no permission, place or resource.
    """
    spec, preset = toolset.named(call.name), toolset.preset
    if (position := context.source.result(agent, call, preset)) is not None:
        context.emit(agent, _start_of(agent, call, spec, position))
        return True
    if spec is None or spec.is_of_the_engine or (call.attempt and not call.may_start_again(spec)):
        return False
    if not branches.is_run_again(preset, spec):
        branches.leave_source(
            context, agent, f"the source has no result for its call of {spec.name}"
        )
    return branches.suspend_if_lacking(context, agent, preset, spec)


def _refuse_unknown_tool(
    context: DecisionContext, agent: Agent, call: OpenCall, toolset: Toolset
) -> None:
    preset = toolset.preset
    removed = [each.rule for each in preset.trace if each.tool == call.name and not each.kept]
    text = f"There is no tool {call.name!r}. You have: {', '.join(toolset.tools) or 'none'}."
    if rule := next(iter(removed), toolset.withheld.get(call.name)):
        call_results.refuse(context, agent, call, NotAllowed(f"{rule}. {text}"))
    else:
        call_results.finish(context, agent, call, "error", text)


def _has_resources(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, preset: Preset
) -> bool:
    """Whether the run holds the resources that the call needs.

    If not, this begins to acquire them.
    """
    assert isinstance(call.arguments, dict)
    if spec.takes_agent_type and (agent_type := agent_type_in(spec.builtin, call.arguments)):
        return resources.discover_tools(
            context, agent, call, servers_to_discover(context, agent, preset, agent_type)
        )
    server = preset.server(spec.mcp.server) if spec.mcp else None
    if server and not resources.connect(context, agent, call, server):
        return False
    if spec.builtin == "Bash" or any(
        hook.applies("PostToolUse", spec) for hook in preset.all_hooks
    ):
        resources.own_processes(context, agent)
    return True


def _give_up_on_damaged_children(context: DecisionContext, agent: Agent, turn: Turn) -> None:
    """Finishes with an error the calls whose foreground children can never finish them.

    A child finishes its parent's call in the commit that ends the child's run. If a call is still
    open and no descendant has a run, the child's events must be damaged.
    """
    for call in list(turn.delegated.values()):
        call_results.finish(
            context, agent, call, "error", f"The record of agent {call.awaits} is damaged."
        )


def _wind_down(
    context: DecisionContext, agent: Agent, ending: Ending, no_live_descendants: bool
) -> None:
    """Takes a halted run one step towards its end.

    Calls that have not begun are cancelled here. Running calls and foreground children report their
    own outcomes, and the run waits for those. A stopped subtree therefore ends from its leaves
    upwards.
    """
    if turn := agent.turn:
        for call in list(turn.pending):
            _cancel_call(context, agent, call, call_results.CANCELLED)
        for call in list(turn.watching.values()):
            call_results.finish(context, agent, call, "cancelled", "The wait was cancelled.")
        for call in list(turn.resting.values()):
            _cancel_resting_call(context, agent, call)
        if not (agent.awaits_model or agent.awaits_provider or turn.has_open_calls):
            context.emit(agent, TurnEnded(stop_reason=ending.stop_reason))
    elif no_live_descendants or not ending.stops_subtree:
        _close_run(context, agent, ending)


def _cancel_resting_call(context: DecisionContext, agent: Agent, call: OpenCall) -> None:
    """Finishes the call as a halt would finish it if its tool were still running."""
    spec = toolset_for(agent, context.preset(agent.root, agent.open_turn.preset)).named(call.name)
    if spec and spec.effect == "read":
        call_results.finish(context, agent, call, "cancelled", call_results.CANCELLED)
    else:
        call_results.finish(context, agent, call, "unknown", call_results.UNKNOWN)


def _close_run(context: DecisionContext, agent: Agent, ending: Ending) -> None:
    """Takes the next step in ending a run: `Stop` hooks, then releases, then the result."""
    preset, owes_hooks = context.preset(agent.root, agent.preset), agent.live_run.owes_hooks
    hooks = permissions.hooks_at_the_end(agent, preset)
    if preset.branch and owes_hooks and (reused := context.source.hook_answer(agent)):
        context.emit(agent, HookStarted(call=None, reused=reused))
    elif hooks and owes_hooks and not _lacks_its_worktree(context, agent):
        permissions.start_hooks(context, agent, None)
    elif agent.ledger.resources and agent.ledger.held():
        resources.release_next(context, agent)
    else:
        end_run(context, agent, ending)
