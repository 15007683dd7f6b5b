"""The waits of a tool: for an answer, a signal, a time, a child, or a recorded step.

All five kinds are one mechanism. A running tool asks for a wait under a *key*. If the key already
has a result in this tool call, the tool gets that result. Otherwise `wait.opened` is committed,
and `wait.closed` later holds the outcome. Whoever learns the outcome closes the wait, in any
engine: an answer (`questions.py`), a signal (`signals.py`), the agent loop at a deadline, the end
of a child's run, or the tool itself after a step.

**Rest.** Python cannot store a function that is half done. So a tool that only waits is ended, and
`tool.suspended` lists the waits that it was in. When one of those closes, the call is woken. It
passes the permission gate again, and the tool runs from its start, as it does after a crash. Each
earlier wait then returns at once. That is why only a tool that is safe to repeat may wait. A run in
which nothing is left but such calls gives up its engine too (`resting.py`).

A wait that was cancelled, and a step that raised an exception, leave no result. Their key may be
opened again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from .. import ids
from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..aggregates.waits import CallWait, Closing
from ..errors import Damaged, LimitExceeded, NotAllowed, OutcomeUnknown, Superseded, Unsupported
from ..events import SignalAwaited, ToolSuspended, WaitClosed, WaitKind, WaitOpened, WaitOutcome
from ..values.base import JsonObject, Value
from ..values.results import Result
from ..values.tools import ToolEffectKind, ToolSpec
from . import signals, wait_endings
from .context import DecisionContext, QueryContext
from .delegation import Delegation, spawn
from .outcomes import Intent, check_fence
from .toolsets import toolset_for
from .wait_endings import OpenWait

LONGEST_WAIT_SECONDS = 10**9


class WaitRequest(Value):
    """What a tool wants to wait for. The fields that `WaitOpened` has too are described there.

    A step's `effect` is None if it is the tool's own. Unless the request `reopens` it, a wait that
    was cancelled stays closed.
    """

    kind: WaitKind
    key: str
    text: str = ""
    output_schema: JsonObject | None = None
    seconds: float | None = None
    effect: ToolEffectKind | None = None
    idempotent: bool = False
    delegation: Delegation | None = None
    reopens: bool = False


class WaitResult(NamedTuple):
    """How a wait has ended, and at which version. A child's also has its result and its schema."""

    closed: WaitClosed
    version: int
    of_child: tuple[Result[Any], JsonObject | None] | None = None


def open_wait(context: DecisionContext, intent: Intent, request: WaitRequest) -> CallWait:
    """Returns the wait that has the request's key, and opens that wait first if need be."""
    agent, call, spec = _waiting_call(context, intent)
    earlier = call.waits.by_key.get(request.key) if call.waits else None
    stays_closed = request.kind != "step" and not request.reopens
    if earlier and (earlier.has_result or (earlier.closed_at and stays_closed)):
        return earlier
    if request.kind == "step":
        _check_step(request, spec)
    recorded = _outcome_in_source(context, agent, call, request)
    if earlier and request.kind == "step" and not (recorded or _is_repeatable(request, spec)):
        raise OutcomeUnknown(
            f"{request.text} was begun under this key and gave no result, so it may or may not"
            " have taken effect; check, and use another key to run it again"
        )
    if earlier and earlier.state == "open" and (recorded or request.kind != "step"):
        waiting = OpenWait(agent, call, earlier)
    else:
        waiting = _open(context, agent, call, spec, request)
    if recorded:
        kept = {"value": recorded.value, "by": recorded.by, "reused": recorded.reused}
        wait_endings.close(context, waiting, recorded.outcome, **kept)
    elif request.kind == "signal" and waiting.wait is not earlier:
        signals.take_kept(context, waiting)
    return waiting.wait


def finish_step(
    context: DecisionContext, intent: Intent, wait_id: str, value: Any, error: str | None
) -> int:
    """Records that a step has returned `value` or raised `error`. Returns the agent's version."""
    agent = check_fence(context, intent)
    if waiting := wait_endings.find_open(agent, wait_id):
        outcome: WaitOutcome = "returned" if error is None else "raised"
        wait_endings.close(context, waiting, outcome, value=value, error=error)
    return agent.version


def closings_of(context: QueryContext, intent: Intent) -> Sequence[Closing]:
    """The call's own list of the waits that have closed, which later events add to."""
    waits = context.agent(intent.agent).open_turn.running[intent.call or 0].waits
    return waits.closings if waits else ()


def withdraw(context: DecisionContext, intent: Intent, key: str) -> None:
    """Cancels a wait that its tool has given up. A child goes on until the call ends."""
    agent, call, _ = _waiting_call(context, intent)
    wait = call.waits.by_key.get(key) if call.waits else None
    if wait and wait.state == "open" and wait.kind != "child":
        wait_endings.close(context, OpenWait(agent, call, wait), "cancelled")


def record_suspension(context: DecisionContext, intent: Intent, wait_ids: tuple[str, ...]) -> None:
    """Records that the tool was put to rest in these waits.

    After a deploy, the tool may no longer ask what it asked before. Its earlier questions and waits
    for signals are cancelled here, so that they take no answer and no signal that nobody reads.
    """
    agent, kept = check_fence(context, intent), set(wait_ids)
    assert intent.call is not None
    call = agent.open_turn.running[intent.call]
    context.emit(agent, ToolSuspended(step=agent.steps - 1, call=call.index, waits=wait_ids))
    for wait in call.waits.all_open() if call.waits else ():
        if wait.id not in kept and wait.kind in ("question", "signal"):
            wait_endings.close(context, OpenWait(agent, call, wait), "cancelled")


def result_of(context: QueryContext, agent_id: str, closed_at: int) -> WaitResult:
    """The result of the wait that the agent's event with this version has closed."""
    closed = context.event(agent_id, closed_at)
    if not isinstance(closed, WaitClosed):
        raise Damaged(f"event {closed_at} of agent {agent_id} is not the end of a wait")
    if (closed.kind, closed.outcome) != ("child", "returned"):
        return WaitResult(closed, closed_at)
    opened = wait_endings.opening_of(context, closed.id)
    child = context.agent(opened.child or "") if opened and not closed.error else None
    if child is None or child.result is None:
        raise Damaged(closed.error or f"the child of wait {closed.id} has no result")
    return WaitResult(closed, closed_at, (child.result, child.output_schema))


def child_with(context: QueryContext, intent: Intent, key: str) -> str | None:
    """The id of the child that the call has started under this key, if it has."""
    step = context.agent(intent.agent).steps - 1
    child = ids.tools_child_id(intent.agent, step, intent.call or 0, key)
    return child if context.find(child) else None


def _waiting_call(context: QueryContext, intent: Intent) -> tuple[Agent, OpenCall, ToolSpec]:
    """The agent, the call and the tool, if that call may wait now."""
    agent = check_fence(context, intent)
    if agent.live_run.ending or intent.call is None:
        raise Superseded(f"run {intent.run} is ending, and opens no more waits")
    call = agent.open_turn.running[intent.call]
    spec = toolset_for(agent, context.preset(agent.root, agent.open_turn.preset)).named(call.name)
    if spec is None or not spec.repeatable:
        raise Unsupported(
            f"the tool {call.name} cannot wait or record a step, because such a tool runs again"
            ' from its start; declare it with effect="read" or idempotent=True if that is safe'
        )
    return agent, call, spec


def _check_step(request: WaitRequest, spec: ToolSpec) -> None:
    rank = get_args(ToolEffectKind).index
    if rank(request.effect or spec.effect) > rank(spec.effect):
        raise NotAllowed(
            f'the step {request.text} has the effect "{request.effect}", which is more than the'
            f' "{spec.effect}" of the tool {spec.name}'
        )


def _is_repeatable(request: WaitRequest, spec: ToolSpec) -> bool:
    return request.kind == "step" and (
        request.idempotent or (request.effect or spec.effect) == "read"
    )


def _outcome_in_source(
    context: DecisionContext, agent: Agent, call: OpenCall, request: WaitRequest
) -> WaitClosed | None:
    """In a branch: how the same wait of the same call ended in the source, if that counts."""
    preset = context.preset(agent.root, agent.open_turn.preset)
    if preset.branch is None or request.kind == "child":
        return None
    return context.source.wait_outcome(agent, call, preset, request.key)


def _open(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, request: WaitRequest
) -> OpenWait:
    """Emits a new wait. A step that was cut short under the same key is cancelled first."""
    limit = context.preset(agent.root, agent.open_turn.preset).limits.waits_per_call
    if call.waits and len(call.waits.closings) + len(call.waits.open) >= limit:
        raise LimitExceeded(f"this call has made too many waits: waits_per_call is {limit}")
    root, step, child = context.agent(agent.root), agent.steps - 1, None
    if (earlier := call.waits and call.waits.by_key.get(request.key)) and earlier.state == "open":
        wait_endings.close(context, OpenWait(agent, call, earlier), "cancelled")
    if request.delegation:
        child = ids.tools_child_id(agent.id, step, call.index, request.key)
        prompt = request.delegation.prompt.model_copy(update={"key": request.key})
        delegation = request.delegation.model_copy(update={"prompt": prompt})
        spawn(context, agent, child, delegation, call=call.index)
    opened = WaitOpened(
        id=ids.wait_id(agent.id, agent.version + 1),
        step=step,
        call=call.index,
        key=request.key,
        kind=request.kind,
        text=request.text,
        output_schema=request.output_schema,
        seconds=request.seconds,
        deadline=None if request.seconds is None else round(context.now + request.seconds, 6),
        child=child,
        repeatable=_is_repeatable(request, spec),
    )
    context.emit(agent, opened)
    if request.kind == "signal":
        context.emit(root, SignalAwaited(name=request.text, wait=opened.id))
    assert call.waits is not None
    return OpenWait(agent, call, call.waits.by_key[request.key])
