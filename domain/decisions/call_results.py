"""Finishes tool calls, and words the results that Retinue's own tools give a model."""

from typing import Any

from pydantic_core import to_json

from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..errors import Refusal, RetinueError
from ..events import CallOutcome, ToolFinished
from ..presets.preset import Preset
from ..values.foreign_arguments import note_about
from ..values.messages import truncate
from ..values.results import Result
from . import control, wait_endings
from .context import DecisionContext

CANCELLED = "The call was cancelled and had no effect."
AFTER_THE_RESULT = "The call was cancelled, because your structured result had ended the turn."
UNKNOWN = (
    "The outcome of this call is unknown: it was cut short and may or may not have taken effect."
    " Check before you try it again."
)


def finish(
    context: DecisionContext,
    agent: Agent,
    call: OpenCall,
    outcome: CallOutcome,
    text: str,
    **fields: Any,
) -> None:
    """Records the result of an open call, and ends the waits and the children of its tool."""
    step, children = agent.steps - 1, wait_endings.cancel_all(context, agent, call)
    if fields.get("arguments") is None:
        fields["arguments"] = call.approved_arguments
    event = ToolFinished(
        step=step, call=call.index, name=call.name, outcome=outcome, text=text, **fields
    )
    context.emit(agent, event)
    for child in children:
        control.stop(context, agent.id, child)


def refuse(context: DecisionContext, agent: Agent, call: OpenCall, refusal: Refusal) -> None:
    """Finishes the call with an error that tells the model why the call was refused."""
    finish(context, agent, call, "error", refusal_text(refusal), refusal=refusal.code)


def finish_with_result(
    context: DecisionContext, agent: Agent, call: OpenCall, result: Result[Any]
) -> None:
    """Answers the call with a child's result, and consumes the notice of it if one is unread."""
    preset = context.preset(agent.root, agent.open_turn.preset)
    text = result_text(context, result, preset, note_for(call))
    notice = agent.inbox.notice_of_run.get(result.run_id)
    as_asked = result.status == "completed" or call.builtin == "stop_agent"
    outcome: CallOutcome = "ok" if as_asked else "error"
    finish(context, agent, call, outcome, text, run=result.run_id, read=(notice,) if notice else ())


def refusal_text(refusal: RetinueError) -> str:
    return f"Refused ({refusal.code}): {refusal}"


def note_for(call: OpenCall) -> str | None:
    """What the model must be told about the arguments of a call that starts a child."""
    return note_about(call.builtin, call.arguments) if isinstance(call.arguments, dict) else None


def result_text(
    context: DecisionContext, result: Result[Any], preset: Preset, note: str | None
) -> str:
    return as_text(
        agent_id=result.agent_id,
        status=result.status,
        stop_reason=result.stop_reason,
        output=truncate(result.output, preset.limits.message_bytes, context.rules.wording),
        structured=result.structured,
        diagnostic=result.diagnostic,
        worktrees=result.worktrees or None,
        steered_with=result.steered_with or None,
        note=note,
    )


def started(agent_id: str, note: str | None) -> str:
    return as_text(agent_id=agent_id, status="started", note=note)


def still_running(agent_id: str) -> str:
    return as_text(agent_id=agent_id, status="running", timed_out=True)


def as_text(**fields: Any) -> str:
    """The fields as a JSON object, so that text from a child cannot pass for another field."""
    return to_json({name: value for name, value in fields.items() if value is not None}).decode()
