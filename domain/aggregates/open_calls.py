"""The tool calls of one step that have no result yet, folded from their agent's events."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from .. import events as e
from ..errors import IllegalTransition
from ..values.base import JsonObject
from ..values.branches import OPEN_AT_THE_CUT
from ..values.hooks import HookAnswer
from ..values.tools import ToolSpec
from .lifecycle import PROVIDER_REQUEST, TOOL_CALL, CallState
from .state_tables import variant_of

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
    # How often the call has been started. A pending call whose attempt is not 0 was running when
    # its engine died or closed.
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

    @property
    def has_open_calls(self) -> bool:
        return bool(self.pending or self.running or self.delegated or self.watching)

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

    def start(self, event: e.ToolStarted, version: int) -> None:
        call = _named(self._due(event.call), event.name)
        call.move(event)
        call.builtin, call.attempt, call.started_at = event.builtin, event.attempt, version
        call.awaits, call.deadline, call.reused = event.awaits, event.deadline, event.reused
        (self.watching if event.awaits else self.running)[call.index] = self.pending.popleft()

    def delegate(self, index: int, event: e.ChildAdded) -> None:
        """Notes that a foreground child now works on the running call."""
        if (call := self.running.get(index)) is None:
            raise IllegalTransition(f"call {index} is not running")
        call.move(event)
        call.awaits = event.child
        self.delegated[index] = self.running.pop(index)

    def finish(self, event: e.ToolFinished) -> OpenCall:
        for begun in (self.running, self.delegated, self.watching):
            if call := begun.get(event.call):
                _named(call, event.name).move(event)
                return begun.pop(event.call)
        _named(self._due(event.call), event.name).move(event)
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
        """Has the running calls wait for the record, and forgets what the source's gate said."""
        for call in self.running.values():
            call.reused = OPEN_AT_THE_CUT
        for call in self.watching.values():
            call.deadline = call.deadline and call.deadline + event.paused
        for call in self.pending:
            call.move(event)
        for call in (*self.running.values(), *self.pending):
            call.judged = call.hooked = call.approval = call.asked_because = call.answer = None
            call.begun_in_source = call.attempt > 0

    def _due(self, index: int) -> OpenCall:
        if not self.pending or self.pending[0].index != index:
            raise IllegalTransition(f"call {index} is not due")
        return self.pending[0]


def _named(call: OpenCall, name: str) -> OpenCall:
    if call.name != name:
        raise IllegalTransition(f"call {call.index} is of {call.name!r}, and not of {name!r}")
    return call
