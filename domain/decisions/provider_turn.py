"""The one turn of a child that an outside provider runs, and what the provider tells us of it."""

from ..aggregates.agent import Agent
from ..aggregates.open_calls import Call
from ..aggregates.run_state import Turn
from ..errors import NotAllowed, Superseded
from ..events import ProviderAsked, ProviderFinished, ProviderProgressed, ProviderStarted, TurnEnded
from ..presets.preset import Preset
from ..presets.providers import asked_about
from ..values.base import JsonObject
from ..values.results import KILLED, failure
from . import budgets, call_results, resources
from .context import Tree
from .control import fail
from .outcomes import Intent, awaiting
from .tool_calls import approvals, permissions

ALLOWED = "It was allowed."
_ERROR_CODES = {"error": "provider_error", "max-tokens": "max_tokens", "refusal": "refusal"}


def move(tree: Tree, agent: Agent, turn: Turn, preset: Preset) -> None:
    if call := agent.due_call:
        _decide(tree, agent, call, preset)
    elif turn.answered:
        tree.emit(agent, TurnEnded(stop_reason="completed"))
    elif reason := budgets.exhausted(tree.lineage(agent.id), tree.now):
        fail(tree, agent, failure("budget_exceeded", reason))
    elif not agent.away:
        resources.own_processes(tree, agent)
        tree.emit(agent, ProviderStarted())


def _decide(tree: Tree, agent: Agent, call: Call, preset: Preset) -> None:
    if not agent.away:
        approvals.withdraw(tree, agent)
        call_results.finish(
            tree, agent, call, "cancelled", "The provider did not wait for an answer."
        )
    elif call.hooked and call.hooked.arguments is not None:
        call_results.refuse(
            tree, agent, call, NotAllowed("a hook cannot rewrite an outside agent's call")
        )
    elif permissions.clears(tree, agent, call, asked_about(call.name), preset):
        call_results.finish(tree, agent, call, "ok", ALLOWED)


def record_progress(tree: Tree, intent: Intent, progress: ProviderProgressed) -> None:
    agent = awaiting(tree, intent)
    if progress.serial > agent.open_turn.progress:
        tree.emit(agent, progress)


def record_question(
    tree: Tree, intent: Intent, name: str, arguments: JsonObject, objection: str | None
) -> None:
    """`objection` is why no answer could allow it, such as a path outside the workspace."""
    agent = awaiting(tree, intent)
    if agent.due_call or agent.live_run.ending:
        raise Superseded(f"run {intent.run} takes no request for permission now")
    asked = ProviderAsked(step=agent.steps, name=name, arguments=arguments, objection=objection)
    tree.emit(agent, asked)
    if objection:
        call_results.refuse(tree, agent, agent.open_turn.pending[0], NotAllowed(objection))


def permission(tree: Tree, intent: Intent) -> bool | None:
    """The answer to the last request, once it has one."""
    turn = awaiting(tree, intent).open_turn
    return None if turn.pending else turn.granted


def record_end(tree: Tree, intent: Intent, finished: ProviderFinished) -> None:
    """A run that is halting keeps its ending, so a local cancel wins any race with an answer."""
    agent = awaiting(tree, intent)
    tree.emit(agent, finished)
    if finished.stop_reason == "aborted":
        fail(tree, agent, KILLED.model_copy(update={"diagnostic": finished.error}))
    elif code := _ERROR_CODES.get(finished.stop_reason):
        fail(tree, agent, failure(code, finished.error or "", finished.stop_reason))
