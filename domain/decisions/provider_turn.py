"""Decisions for a child that an outside provider runs. Such a child has exactly one turn."""

from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..aggregates.run_state import Turn
from ..errors import NotAllowed, Superseded
from ..events import ProviderAsked, ProviderFinished, ProviderProgressed, ProviderStarted, TurnEnded
from ..presets.preset import Preset
from ..presets.providers import spec_for_request
from ..values.base import JsonObject
from ..values.results import KILLED, ErrorCode, failure
from . import branches, budgets, call_results, places, resources
from .context import DecisionContext, QueryContext
from .control import fail
from .outcomes import Intent, check_fence
from .tool_calls import approvals, permissions

ALLOWED = "It was allowed."
_ERROR_CODES: dict[str, ErrorCode] = {
    "error": "provider_error",
    "max-tokens": "max_tokens",
    "refusal": "refusal",
}


def take_next_action(context: DecisionContext, agent: Agent, turn: Turn, preset: Preset) -> None:
    """The part of the agent loop for such a turn: answer a request, end the turn, or start it."""
    if call := agent.due_call:
        _decide(context, agent, call, preset)
    elif turn.answered:
        context.emit(agent, TurnEnded(stop_reason="completed"))
    elif reason := budgets.why_exhausted(context.lineage(agent.id), context.now):
        fail(context, agent, failure("budget_exceeded", reason))
    elif not agent.awaits_provider and places.take(context, agent):
        _start(context, agent, preset)


def _start(context: DecisionContext, agent: Agent, preset: Preset) -> None:
    if not preset.branch or _is_started_anew(context, agent, preset):
        resources.own_processes(context, agent)
        context.emit(agent, ProviderStarted())


def _is_started_anew(context: DecisionContext, agent: Agent, preset: Preset) -> bool:
    """Whether a branch starts the provider, because the record does not have its answer."""
    if recorded := context.source.answer(agent, preset):
        context.emit(agent, ProviderStarted(reused=recorded.position))
        return False
    branches.leave_source(context, agent, "the source has no answer to its prompt")
    if reason := branches.why_no_provider(preset):
        fail(context, agent, failure("provider_error", reason))
    return not (reason or branches.suspend_if_lacking(context, agent, preset, None))


def _decide(context: DecisionContext, agent: Agent, call: OpenCall, preset: Preset) -> None:
    """Takes a provider's request for permission one step through the permission gate."""
    if not agent.awaits_provider or agent.awaits_recorded_answer:
        approvals.withdraw(context, agent)
        call_results.finish(
            context, agent, call, "cancelled", "The provider did not wait for an answer."
        )
    elif call.hooked and call.hooked.arguments is not None:
        call_results.refuse(
            context, agent, call, NotAllowed("a hook cannot rewrite an outside agent's call")
        )
    elif permissions.may_start(context, agent, call, spec_for_request(call.name), preset):
        call_results.finish(context, agent, call, "ok", ALLOWED)


def record_progress(context: DecisionContext, intent: Intent, progress: ProviderProgressed) -> None:
    agent = check_fence(context, intent)
    if progress.serial > agent.open_turn.progress:
        context.emit(agent, progress)


def record_question(
    context: DecisionContext,
    intent: Intent,
    name: str,
    arguments: JsonObject,
    objection: str | None,
) -> None:
    """Records a provider's request for permission.

    An `objection`, such as a path outside the workspace, denies the request whatever the rules say.
    """
    agent = check_fence(context, intent)
    if agent.due_call or agent.live_run.ending:
        raise Superseded(f"run {intent.run} takes no request for permission now")
    asked = ProviderAsked(step=agent.steps, name=name, arguments=arguments, objection=objection)
    context.emit(agent, asked)
    if objection:
        call_results.refuse(context, agent, agent.open_turn.pending[0], NotAllowed(objection))


def permission(context: QueryContext, intent: Intent) -> bool | None:
    """Whether the provider's last request was granted, or None while the request has no answer."""
    turn = check_fence(context, intent).open_turn
    return None if turn.pending else turn.granted


def record_end(context: DecisionContext, intent: Intent, finished: ProviderFinished) -> None:
    """Records the end of the provider's work.

    A run that is already halted keeps its ending, so a stop wins any race with the provider's
    answer.
    """
    agent = check_fence(context, intent)
    context.emit(agent, finished)
    if finished.stop_reason == "aborted":
        fail(context, agent, KILLED.model_copy(update={"diagnostic": finished.error}))
    elif code := _ERROR_CODES.get(finished.stop_reason):
        fail(context, agent, failure(code, finished.error or "", finished.stop_reason))
