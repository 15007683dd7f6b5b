"""Recording what a model or a tool did, behind the fence that keeps a replaced owner out."""

from typing import Literal, NamedTuple

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Superseded
from ..events import CallOutcome, ContextReplaced, HookFinished, ModelFailed, ModelResponded
from ..values.messages import truncate
from ..values.model_calls import ModelFailure, Response
from ..values.resources import Checkout, McpToolListing, ReleaseOutcome
from ..values.results import DIAGNOSTIC_BYTES, failure
from ..values.tools import HookAnswer
from ..values.usage import Usage
from . import call_results, resources
from .context import DecisionContext, QueryContext
from .control import fail
from .runs import preset_in_force
from .tool_calls import approvals
from .toolsets import toolset_for_request


class Intent(NamedTuple):
    """The event that an effect carries out. `chore` is set unless that is a model or tool call."""

    agent: str
    run: str
    version: int
    call: int | None = None
    kind: Literal["resource", "hooks", "approval", "provider"] | None = None


def record_response(context: DecisionContext, intent: Intent, response: Response) -> None:
    agent = check_fence(context, intent)
    parts, finish, usage = response.parts, response.finish, response.usage
    context.emit(agent, ModelResponded(step=agent.steps, parts=parts, finish=finish, usage=usage))
    if finish == "length":
        fail(
            context,
            agent,
            failure("max_tokens", "the model ran out of output tokens", "max-tokens"),
        )
    elif finish == "refusal":
        fail(context, agent, failure("refusal", "the model refused", "refusal"))


def record_summary(context: DecisionContext, intent: Intent, summary: str, usage: Usage) -> None:
    agent = check_fence(context, intent)
    at = agent.open_turn.cut
    assert at is not None
    context.emit(agent, ContextReplaced(upto=at.upto, plus=at.plus, summary=summary, usage=usage))


def record_failure(
    context: DecisionContext, intent: Intent, error: ModelFailure, streamed: str
) -> None:
    """A request that was too long is left to the loop, and so is a summary that cannot be had."""
    agent = check_fence(context, intent)
    preset, rules = preset_in_force(context, agent), context.rules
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
    toolset = toolset_for_request(agent, preset, at, rules.wording)
    failed = ModelFailed(
        step=agent.steps,
        kind=error.kind,
        error=truncate(str(error), DIAGNOSTIC_BYTES),
        text=streamed,
        retry_after=error.retry_after,
        retry_at=context.now + delay if retries else None,
        tokens=context.request_size(agent, toolset, at) if too_long else None,
    )
    context.emit(agent, failed)
    if not (too_long or at or retries or error.kind == "cancelled"):
        fail(context, agent, failure("model_error", failed.error))


def record_tool_result(
    context: DecisionContext, intent: Intent, outcome: CallOutcome, text: str
) -> None:
    agent = check_fence(context, intent)
    assert intent.call is not None
    call_results.finish(context, agent, agent.open_turn.running[intent.call], outcome, text)


def record_hooks(context: DecisionContext, intent: Intent, answer: HookAnswer) -> None:
    agent = check_fence(context, intent)
    context.emit(agent, HookFinished(call=intent.call, answer=answer))
    if intent.call is None and answer.verdict == "deny":
        fail(context, agent, failure("hook_denied", answer.reason))


def record_answer(
    context: DecisionContext, intent: Intent, answer: approvals.ApprovalAnswer
) -> None:
    check_fence(context, intent)
    approvals.answer(context, ids.approval_id(intent.agent, intent.version), answer)


def record_resource(
    context: DecisionContext, intent: Intent, outcome: Checkout | McpToolListing | ReleaseOutcome
) -> None:
    agent = check_fence(context, intent)
    resource = next(each for each in agent.ledger.held() if each.at == intent.version)
    resources.record(context, agent, resource, outcome)


def open_intents(agent: Agent) -> list[Intent]:
    """The effects that the agent's run is waiting for."""
    if agent.run is None:
        return []
    intents = _other_intents(agent)
    if agent.turn and agent.awaits_model:
        intents.append(Intent(agent.id, agent.run.id, agent.turn.requested_at))
    elif agent.turn:
        running = agent.turn.running.values()
        intents += [Intent(agent.id, agent.run.id, call.started_at, call.index) for call in running]
    return intents


def _other_intents(agent: Agent) -> list[Intent]:
    run, due = agent.live_run, agent.due_call
    unsettled = agent.ledger.unsettled() if agent.ledger.resources else ()
    intents = [Intent(agent.id, run.id, each.at, None, "resource") for each in unsettled]
    if agent.awaits_provider:
        intents.append(Intent(agent.id, run.id, agent.open_turn.requested_at, None, "provider"))
    if run.hook_at:
        intents.append(Intent(agent.id, run.id, run.hook_at, due.index if due else None, "hooks"))
    if due and (asked := agent.open_approval):
        _, version = ids.split_approval_id(asked.id)
        intents.append(Intent(agent.id, run.id, version, due.index, "approval"))
    return intents


def check_fence(context: QueryContext, intent: Intent) -> Agent:
    agent = context.agent(intent.agent)
    if agent.is_run_by(context.engine) and agent.live_run.id == intent.run:
        turn = agent.turn
        if intent.kind:
            if intent in _other_intents(agent):
                return agent
        elif turn and intent.call is not None:
            if (call := turn.running.get(intent.call)) and call.started_at == intent.version:
                return agent
        elif turn and agent.awaits_model and turn.requested_at == intent.version:
            return agent
    raise Superseded(f"run {intent.run} no longer waits for this outcome")
