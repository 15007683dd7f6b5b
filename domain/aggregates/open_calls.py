"""The tool calls of one step that have no result yet, folded from their agent's events."""

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import TypeAlias

from .. import events as e
from ..errors import IllegalTransition
from ..values.base import JsonObject
from ..values.branches import OPEN_AT_THE_CUT
from ..values.hooks import HookAnswer
from ..values.tools import ToolSpec
from .lifecycle import PROVIDER_REQUEST, TOOL_CALL, CallState
from .state_tables import variant_of
from .waits import CallWaits, WaitDeadline

GateEvent: TypeAlias = (
    e.ToolJudged | e.HookStarted | e.HookFinished | e.ApprovalRequested | e.ApprovalAnswered
)


@dataclass(slots=True)
class OpenCall:
    """A tool call that has no result yet."""

    index: int
    name: str
    arguments: JsonObject | str
    # Whether redaction changed the arguments that the model wrote.
    redacted: bool = False
    state: CallState = "pending"
    from_provider: bool = False
    # Which of Retinue's own tools the call is of, if any.
    builtin: str | None = None
    # How often the call has been started. A pending call whose attempt is not 0 has just been
    # woken, or was running when its engine died or closed.
    attempt: int = 0
    started_at: int = 0
    # The agent that the call waits for, and until when.
    awaits: str | None = None
    deadline: float | None = None
    # What the permission gate has recorded: the current verdict, the hooks' answer, the request for
    # approval, the verdict that caused that request, and the answer to the request.
    judged: e.ToolJudged | None = None
    hooked: HookAnswer | None = None
    approval: e.ApprovalRequested | None = None
    asked_because: e.ToolJudged | None = None
    answer: e.ApprovalAnswered | None = None
    # The keys of the MCP servers that have listed their tools for this call, or have failed to.
    probed: tuple[str, ...] = ()
    # In a branch: the position of the recorded result that the running call waits for.
    reused: int | None = None
    # Whether a branch's source had started the call, under the source's own idempotency key.
    begun_in_source: bool = False
    # The arguments that an approver gave the call, if it changed the model's.
    approved_arguments: JsonObject | None = None
    waits: CallWaits | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether the call's tool waits for an answer, a signal, a time or a child."""
        return self.waits is not None and self.waits.is_waiting

    def may_start_again(self, tool: ToolSpec | None) -> bool:
        """Whether it is safe to start the call again, if it has been started before."""
        if tool is None or not tool.repeatable:
            return False
        return not self.begun_in_source or tool.effect == "read" or tool.is_of_the_engine

    def move(self, event: e.DomainEvent) -> None:
        table = PROVIDER_REQUEST if self.from_provider else TOOL_CALL
        self.state = table.after(self.state, type(event), variant_of(event))


@dataclass(slots=True)
class OpenCalls:
    """The open calls of a step, grouped by their state.

    `pending` holds the calls that have not begun, in order. Only its first call can be at the
    permission gate. Each method checks its event before it changes anything.
    """

    pending: deque[OpenCall] = field(default_factory=deque)
    running: dict[int, OpenCall] = field(default_factory=dict)
    delegated: dict[int, OpenCall] = field(default_factory=dict)
    watching: dict[int, OpenCall] = field(default_factory=dict)
    resting: dict[int, OpenCall] = field(default_factory=dict)
    # Whether any call of the turn has opened a wait, so that other turns need not look for any.
    has_waited: bool = False
    # The deadlines of the open waits of all calls, earliest first.
    wait_deadlines: list[WaitDeadline] = field(default_factory=list)

    @property
    def has_open_calls(self) -> bool:
        return bool(self.pending or self.running or self.delegated or self.watching or self.resting)

    @property
    def number_open(self) -> int:
        groups = self.pending, self.running, self.delegated, self.watching, self.resting
        return sum(map(len, groups))

    def with_waits(self) -> list[tuple[OpenCall, CallWaits]]:
        """The calls that have opened a wait. In `pending`, those come before any new call."""
        if not self.has_waited:
            return []
        begun = takewhile(lambda call: call.attempt or call.waits, self.pending)
        calls = (*self.running.values(), *self.resting.values(), *begun)
        return [(call, call.waits) for call in calls if call.waits]

    def with_waits_at(self, index: int) -> tuple[OpenCall, CallWaits]:
        """The call with this index, which must have opened a wait."""
        if (begun := self.running.get(index) or self.resting.get(index)) and begun.waits:
            return begun, begun.waits
        for call, waits in self.with_waits():
            if call.index == index:
                return call, waits
        raise IllegalTransition(f"call {index} has no waits")

    def due_to_wake(self) -> OpenCall | None:
        return next((c for c in self.resting.values() if c.waits is None or c.waits.is_due), None)

    def pass_gate(self, index: int, event: GateEvent) -> None:
        """Applies what the rules, a hook or an approver said about the call that is due."""
        call = self._due(index)
        if isinstance(event, e.ApprovalRequested) and call.approval:
            raise IllegalTransition(f"approval for call {index} was asked for before")
        call.move(event)
        match event:
            case e.ToolJudged():
                call.judged = event
            case e.HookFinished(answer=answer):
                call.hooked = answer
                if answer.arguments is not None:
                    call.arguments = answer.arguments
                if variant_of(event) != "pass":
                    call.judged = None
            case e.ApprovalRequested():
                call.approval, call.asked_because = event, call.judged
            case e.ApprovalAnswered():
                call.answer, call.judged = event, None
                if event.arguments is not None:  # The hooks have not seen these arguments.
                    call.arguments = call.approved_arguments = event.arguments
                    call.hooked = None

    def start(self, event: e.ToolStarted, version: int) -> None:
        call = _named(self._due(event.call), event.name)
        call.move(event)
        call.builtin, call.attempt, call.started_at = event.builtin, event.attempt, version
        call.awaits, call.deadline, call.reused = event.awaits, event.deadline, event.reused
        if call.waits:
            call.waits.blocked_on, call.waits.is_due = {}, False
        (self.watching if event.awaits else self.running)[call.index] = self.pending.popleft()

    def delegate(self, index: int, event: e.ChildAdded) -> None:
        """Notes that a foreground child now works on the running call."""
        call = self._running(index)
        call.move(event)
        call.awaits = event.child
        self.delegated[index] = self.running.pop(index)

    def open_wait(self, event: e.WaitOpened) -> None:
        call = self._running(event.call)
        (waits := call.waits or CallWaits()).opened(event)
        call.waits, self.has_waited = waits, True
        if event.deadline is not None:
            insort(self.wait_deadlines, WaitDeadline(event.deadline, call.index, event.id))

    def close_wait(self, event: e.WaitClosed, version: int) -> None:
        call, waits = self.with_waits_at(event.call)
        wait = waits.closed(event, version)
        if wait.deadline is not None:
            deadline = WaitDeadline(wait.deadline, call.index, wait.id)
            del self.wait_deadlines[bisect_left(self.wait_deadlines, deadline)]

    def put_to_rest(self, event: e.ToolSuspended) -> None:
        call = self._running(event.call)
        call.move(event)
        if call.waits:
            call.waits.rest(event)
        self.resting[call.index] = self.running.pop(call.index)

    def wake(self, event: e.ToolWoken) -> None:
        """Makes a resting call the one that is due, with its verdict forgotten."""
        if (call := self.resting.get(event.call)) is None:
            raise IllegalTransition(f"call {event.call} is not resting")
        call.move(event)
        call.judged = None
        self.pending.appendleft(self.resting.pop(call.index))

    def finish(self, event: e.ToolFinished) -> OpenCall:
        for begun in (self.running, self.delegated, self.watching, self.resting):
            if call := begun.get(event.call):
                _finish(call, event)
                return begun.pop(event.call)
        _finish(self._due(event.call), event)
        return self.pending.popleft()

    def abandon(self, event: e.RunAbandoned) -> None:
        """Makes the running calls pending again after a takeover, with their verdicts forgotten.

        Each call keeps its `attempt`, from which the agent loop knows that the call may have had an
        effect.
        """
        self.pending.extendleft(reversed(self.running.values()))
        for call in islice(self.pending, len(self.running) + 1):
            call.move(event)
            call.judged = None
        self.running.clear()

    def part_from_source(self, event: e.AgentBranched) -> None:
        """Has the running calls wait for the record, and forgets what the source's gate said.

        A call that has waited begins anew and keeps its waits, unless it was in a recorded step.
        """
        self.pending.extendleft(call for _, call in sorted(self.resting.items(), reverse=True))
        self.resting.clear()
        for call in self.running.values():
            call.reused = OPEN_AT_THE_CUT
        for call in self.watching.values():
            call.deadline = call.deadline and call.deadline + event.paused
        for call in self.pending:
            call.move(event)
        for call in (*self.running.values(), *self.pending):
            call.judged = call.hooked = call.approval = call.asked_because = call.answer = None
            if waits := call.waits:
                waits.postpone(event.paused)
                if not waits.open_steps:
                    call.attempt = 0
            call.begun_in_source = call.attempt > 0
        self.wait_deadlines = sorted(
            each._replace(at=each.at + event.paused) for each in self.wait_deadlines
        )

    def _running(self, index: int) -> OpenCall:
        if (call := self.running.get(index)) is None:
            raise IllegalTransition(f"call {index} is not running")
        return call

    def _due(self, index: int) -> OpenCall:
        if not self.pending or self.pending[0].index != index:
            raise IllegalTransition(f"call {index} is not due")
        return self.pending[0]


def _finish(call: OpenCall, event: e.ToolFinished) -> None:
    if call.waits and call.waits.open:
        raise IllegalTransition(f"call {call.index} still has an open wait")
    _named(call, event.name).move(event)


def _named(call: OpenCall, name: str) -> OpenCall:
    if call.name != name:
        raise IllegalTransition(f"call {call.index} is of {call.name!r}, and not of {name!r}")
    return call
