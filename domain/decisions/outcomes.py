"""Recording what a model or a tool did, behind the fence that keeps a replaced owner out."""

from typing import Literal, NamedTuple

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Superseded
from ..events import CallOutcome, ContextReplaced, HookFinished, ModelFailed, ModelResponded
from ..values.messages import cut
from ..values.model_calls import ModelFailure, Response
from ..values.resources import Checkout, Listing, Release
from ..values.results import DIAGNOSTIC_BYTES, failure
from ..values.tools import HookAnswer
from ..values.usage import Usage
from . import call_results, resources
from .context import Tree
from .control import fail
from .runs import preset_in_force
from .tool_calls import approvals
from .toolsets import for_request


class Intent(NamedTuple):
    """The event that an effect carries out. `chore` is set unless that is a model or tool call."""

    agent: str
    run: str
    version: int
    call: int | None = None
    chore: Literal["resource", "hooks", "approval", "provider"] | None = None


def record_response(tree: Tree, intent: Intent, response: Response) -> None:
    agent = awaiting(tree, intent)
    parts, finish, usage = response.parts, response.finish, response.usage
    tree.emit(agent, ModelResponded(step=agent.steps, parts=parts, finish=finish, usage=usage))
    if finish == "length":
        fail(tree, agent, failure("max_tokens", "the model ran out of output tokens", "max-tokens"))
    elif finish == "refusal":
        fail(tree, agent, failure("refusal", "the model refused", "refusal"))


def record_summary(tree: Tree, intent: Intent, summary: str, usage: Usage) -> None:
    agent = awaiting(tree, intent)
    at = agent.open_turn.cut
    assert at is not None
    tree.emit(agent, ContextReplaced(upto=at.upto, plus=at.plus, summary=summary, usage=usage))


def record_failure(tree: Tree, intent: Intent, error: ModelFailure, streamed: str) -> None:
    """A request that was too long is left to the loop, and so is a summary that cannot be had."""
    agent = awaiting(tree, intent)
    preset, rules = preset_in_force(tree, agent), tree.rules
    earlier = agent.open_turn.failures
    at = agent.open_turn.cut
    too_long = error.kind == "context-full"
    backoff = min(rules.first_retry_seconds * 2 ** min(earlier, 16), rules.longest_backoff_seconds)
    delay = max(error.retry_after or 0, backoff)
    retries = (
        error.kind == "passing"
        and earlier + 1 < preset.limits.model_attempts
        and delay <= rules.longest_retry_after_seconds
    )
    offered = for_request(agent, preset, at, rules.wording)
    failed = ModelFailed(
        step=agent.steps,
        kind=error.kind,
        error=cut(str(error), DIAGNOSTIC_BYTES),
        text=streamed,
        retry_after=error.retry_after,
        retry_at=tree.now + delay if retries else None,
        tokens=tree.request_size(agent, offered, at) if too_long else None,
    )
    tree.emit(agent, failed)
    if not (too_long or at or retries or error.kind == "cancelled"):
        fail(tree, agent, failure("model_error", failed.error))


def record_tool_result(tree: Tree, intent: Intent, outcome: CallOutcome, text: str) -> None:
    agent = awaiting(tree, intent)
    assert intent.call is not None
    call_results.finish(tree, agent, agent.open_turn.running[intent.call], outcome, text)


def record_hooks(tree: Tree, intent: Intent, answer: HookAnswer) -> None:
    agent = awaiting(tree, intent)
    tree.emit(agent, HookFinished(call=intent.call, answer=answer))
    if intent.call is None and answer.verdict == "deny":
        fail(tree, agent, failure("hook_denied", answer.reason))


def record_answer(tree: Tree, intent: Intent, answer: approvals.Answer) -> None:
    awaiting(tree, intent)
    approvals.answer(tree, ids.approval_id(intent.agent, intent.version), answer)


def record_resource(tree: Tree, intent: Intent, outcome: Checkout | Listing | Release) -> None:
    agent = awaiting(tree, intent)
    resource = next(each for each in agent.ledger.held() if each.at == intent.version)
    resources.record(tree, agent, resource, outcome)


def open_intents(agent: Agent) -> list[Intent]:
    """The effects that the agent's run is waiting for."""
    if agent.run is None:
        return []
    intents = _chores(agent)
    if agent.turn and agent.asking:
        intents.append(Intent(agent.id, agent.run.id, agent.turn.requested_at))
    elif agent.turn:
        running = agent.turn.running.values()
        intents += [Intent(agent.id, agent.run.id, call.started_at, call.index) for call in running]
    return intents


def _chores(agent: Agent) -> list[Intent]:
    run, due = agent.live_run, agent.due_call
    unsettled = agent.ledger.unsettled() if agent.ledger.resources else ()
    intents = [Intent(agent.id, run.id, each.at, None, "resource") for each in unsettled]
    if agent.away:
        intents.append(Intent(agent.id, run.id, agent.open_turn.requested_at, None, "provider"))
    if run.hook_at:
        intents.append(Intent(agent.id, run.id, run.hook_at, due.index if due else None, "hooks"))
    if due and (asked := agent.open_approval):
        _, version = ids.split_approval_id(asked.id)
        intents.append(Intent(agent.id, run.id, version, due.index, "approval"))
    return intents


def awaiting(tree: Tree, intent: Intent) -> Agent:
    agent = tree.agent(intent.agent)
    if agent.is_run_by(tree.engine) and agent.live_run.id == intent.run:
        turn = agent.turn
        if intent.chore:
            if intent in _chores(agent):
                return agent
        elif turn and intent.call is not None:
            if (call := turn.running.get(intent.call)) and call.started_at == intent.version:
                return agent
        elif turn and agent.asking and turn.requested_at == intent.version:
            return agent
    raise Superseded(f"run {intent.run} no longer waits for this outcome")
