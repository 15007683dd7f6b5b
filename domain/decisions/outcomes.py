"""Records the outcomes of effects, and refuses the outcomes that come too late.

An *effect* is work outside the log, such as a model call. The engine starts an effect only after
its *intent* event is committed, and passes the outcome to one of the `record_` functions here or
in `model_calls`.

**The fence.** An engine can be taken for dead while it is only slow or frozen. Another engine then
takes its runs over, and may repeat a model call that the first engine is still waiting for. If both
outcomes were recorded, the agent would have two responses for one step. Leases cannot prevent this,
because an engine can freeze just after it has checked its lease.

So every outcome carries its `Intent`: the id of the run, and the version of the intent event.
`check_fence` accepts the outcome only if this engine still owns that run, and the agent still waits
for that very event. A takeover gives the run a new id, so every outcome from before the takeover
fails the check with `Superseded`, and is dropped. The check and the new event are in one
transaction under the lock of the agent's tree, so no takeover can come between them. The same check
makes it harmless to record an outcome twice.

An engine's own decisions need no intent to check. The engine reads the tree's new events under the
same lock, and `agent_loop.advance` does nothing for a run that the engine no longer owns. Only the
current owner can therefore start a call or emit a run's result.

The fence protects only the log. It cannot undo what a tool did in the world, which is why a tool
that is unsafe to repeat is never started again.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from .. import ids
from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..errors import Superseded
from ..events import ENGINE, CallOutcome, HookFinished
from ..values.base import JsonObject
from ..values.branches import Reused
from ..values.changes import FileChange
from ..values.claude_code import STOP_HOOK_RETURNS
from ..values.hooks import HookAnswer
from ..values.messages import Media, Text
from ..values.resources import Checkout, McpToolListing, ReleaseOutcome
from ..values.results import failure
from . import call_results, mail, resources
from .context import DecisionContext, QueryContext
from .control import fail
from .tool_calls import approvals


class Intent(NamedTuple):
    """The identity of one effect: the run that wants it, and the version of its intent event.

    `call` is the index of the tool call that the effect is for. `kind` is None for a model call or
    a tool call.
    """

    agent: str
    run: str
    version: int
    call: int | None = None
    kind: Literal["resource", "hooks", "approval", "provider"] | None = None


def intent_of(agent: Agent, call: OpenCall) -> Intent:
    """The identity of a tool call that is running."""
    return Intent(agent.id, agent.live_run.id, call.started_at, call.index)


def record_tool_result(
    context: DecisionContext,
    intent: Intent,
    outcome: CallOutcome,
    text: str,
    attachments: tuple[Media, ...] = (),
    changes: tuple[FileChange, ...] = (),
    refusal: str | None = None,
    reused: Reused | None = None,
    arguments: JsonObject | None = None,
) -> None:
    """Records a tool's result. Only a result that a branch reuses has the last three fields."""
    agent = check_fence(context, intent)
    assert intent.call is not None
    call = agent.open_turn.running[intent.call]
    call_results.finish(
        context,
        agent,
        call,
        outcome,
        text,
        attachments=attachments,
        changes=changes,
        refusal=refusal,
        reused=reused,
        arguments=arguments,
    )


def record_hooks(
    context: DecisionContext, intent: Intent, answer: HookAnswer, reused: Reused | None = None
) -> None:
    """Records the hooks' answer. A `Stop` hook that denies asks for more work, or fails the run."""
    agent = check_fence(context, intent)
    context.emit(agent, HookFinished(call=intent.call, answer=answer, reused=reused))
    if intent.call is not None or answer.verdict != "deny":
        return
    run, reason = agent.live_run, answer.reason
    # An outside provider has only one turn, and a teammate that has left its team has no more.
    can_go_on = not (run.ending or agent.launched or agent.parked or agent.phase.team == "left")
    if answer.wants_more and run.objections > STOP_HOOK_RETURNS:
        reason = f"a Stop hook still objects after {STOP_HOOK_RETURNS} more turns: {reason}"
    elif answer.wants_more and can_go_on:
        mail.accept(context, agent, "hook", ENGINE, parts=(Text(text=reason),))
        return
    fail(context, agent, failure("hook_denied", reason))


def record_answer(
    context: DecisionContext, intent: Intent, answer: approvals.ApprovalAnswer
) -> None:
    """Records the approver's answer to the request that the intent names."""
    check_fence(context, intent)
    approvals.answer(context, ids.approval_id(intent.agent, intent.version), answer)


def record_resource(
    context: DecisionContext, intent: Intent, outcome: Checkout | McpToolListing | ReleaseOutcome
) -> None:
    agent = check_fence(context, intent)
    resource = next(each for each in agent.ledger.held() if each.at == intent.version)
    resources.record(context, agent, resource, outcome)


def open_intents(agent: Agent, only_calls: Iterable[int] | None = None) -> list[Intent]:
    """The effects that the agent's run is waiting for. `only_calls` narrows the tool calls down."""
    if agent.run is None:
        return []
    intents = _other_intents(agent)
    if agent.turn and agent.awaits_model:
        intents.append(Intent(agent.id, agent.run.id, agent.turn.requested_at))
    elif agent.turn:
        running = agent.turn.running
        indexes = running if only_calls is None else only_calls
        intents += [intent_of(agent, running[each]) for each in indexes if each in running]
    return intents


def awaits_record(agent: Agent, intent: Intent) -> bool:
    """Whether the outcome comes from the record of a branch's source, and not from an effect."""
    if intent.kind == "hooks":
        return agent.live_run.hook_reused is not None
    if intent.kind is None and intent.call is not None:
        return agent.open_turn.running[intent.call].reused is not None
    return intent.kind in (None, "provider") and agent.awaits_recorded_answer


def _other_intents(agent: Agent) -> list[Intent]:
    """The open intents other than those of model calls and tool calls."""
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
    """Returns the agent if it still waits for this effect here. Otherwise raises `Superseded`."""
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
