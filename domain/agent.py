"""The aggregate: one agent's state, folded from its stream. It holds no transcript."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import events as e
from .errors import IllegalTransition
from .inbox import Inbox
from .lifecycle import Phase, transition
from .messages import text_of
from .results import Ending, Result
from .values import JsonObject


@dataclass(slots=True)
class Call:
    """A tool call that has no result yet."""

    index: int
    name: str
    arguments: JsonObject | str
    builtin: str | None = None
    attempt: int = 0
    started_at: int = 0
    awaits: str | None = None
    deadline: float | None = None


@dataclass(slots=True)
class Turn:
    """Each call of the current step is in one of four places until it is finished."""

    preset: str
    steps: int = 0
    attempts: int = 0
    requested_at: int = 0
    failures: int = 0
    retry_at: float | None = None
    answered: bool = False
    pending: deque[Call] = field(default_factory=deque)
    running: dict[int, Call] = field(default_factory=dict)
    delegated: dict[int, Call] = field(default_factory=dict)
    watching: dict[int, Call] = field(default_factory=dict)

    @property
    def has_open_calls(self) -> bool:
        return bool(self.pending or self.running or self.delegated or self.watching)


@dataclass(slots=True)
class Run:
    """Everything but `id`, `engine` and `suspended` carries over to a run that continues it."""

    id: str
    engine: str | None
    suspended: bool = False
    crashes: int = 0
    ending: Ending | None = None
    output: str = ""
    output_at: int | None = None
    output_is_partial: bool = False
    structured: JsonObject | None = None
    answers: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Agent:
    id: str
    root: str
    version: int = 0
    hash: str = ""
    phase: Phase = field(default_factory=Phase)

    parent: str | None = None
    depth: int = 0
    route: e.Route = "root"
    call: int | None = None
    label: str = ""
    preset: str = ""
    output_schema: JsonObject | None = None

    inbox: Inbox = field(default_factory=Inbox)
    # Parked mail wakes nobody. An agent is born parked, and a prompt or a follow-up unparks it.
    parked: bool = True
    run: Run | None = None
    turn: Turn | None = None
    runs: int = 0
    steps: int = 0
    children: int = 0
    turn_ended_at: int = 0
    run_ended_at: int = 0
    # The version at which a run last ended and left no work behind.
    settled_at: int = 0
    result: Result[Any] | None = None

    @property
    def takes_order(self) -> bool:
        """A root answers one prompt per run, so that each gets the result of its own work."""
        return not (self.route == "root" and self.run and self.run.answers)

    @property
    def has_work(self) -> bool:
        if self.parked or self.phase.life == "done":
            return False
        return bool(self.inbox.waking_news or (self.inbox.orders and self.takes_order))

    @property
    def asking(self) -> bool:
        return self.phase.turn == "asking"

    @property
    def live_run(self) -> Run:
        if self.run is None:
            raise IllegalTransition(f"agent {self.id} has no run")
        return self.run

    @property
    def open_turn(self) -> Turn:
        if self.turn is None:
            raise IllegalTransition(f"agent {self.id} has no open turn")
        return self.turn

    def is_run_by(self, engine: str) -> bool:
        return self.run is not None and self.run.engine == engine and not self.run.suspended

    def apply(self, event: e.Event) -> None:
        """Folds the next event, or raises `IllegalTransition` and changes nothing."""
        phase = transition(self.route, self.phase, event.type)
        if fold := _FOLDS.get(type(event)):
            fold(self, event)
        self.phase = phase
        self.version += 1

    # Each fold checks before it changes anything, and sees the version before its own event.

    def _spawned(self, event: e.AgentSpawned) -> None:
        self.parent, self.depth, self.route = event.parent, event.depth, event.route
        self.call, self.preset = event.call, event.preset

    def _described(self, event: e.AgentDescribed) -> None:
        self.label = event.label

    def _stopped(self, event: e.AgentStopped) -> None:
        self._take_mail(event.discarded, read=False)
        self.parked = True

    def _child_added(self, event: e.ChildAdded) -> None:
        if event.call is not None and event.route == "foreground":
            turn = self.open_turn
            self._require(event.call in turn.running, f"call {event.call} is not running")
            call = turn.delegated[event.call] = turn.running.pop(event.call)
            call.awaits = event.child
        self.children = event.ordinal

    def _preset_changed(self, event: e.PresetChanged) -> None:
        self.preset = event.preset

    def _message_accepted(self, event: e.MessageAccepted) -> None:
        if event.kind in ("prompt", "followup"):
            self._require(self.phase.life != "done", "it has ended for good")
            self.parked = False
        self.inbox.add(self.version + 1, event)

    def _message_read(self, event: e.MessageRead) -> None:
        self._take_mail(event.read)

    def _run_started(self, event: e.RunStarted) -> None:
        self._require(event.continues == (self.run and self.run.id), "it continues the wrong run")
        if self.run:
            self.run.id, self.run.engine, self.run.suspended = event.run, event.engine, False
        else:
            self.run = Run(event.run, event.engine)
        self.runs += 1

    def _run_claimed(self, event: e.RunClaimed) -> None:
        run = self._run(event.run)
        self._require(run.engine is None, "its run has an owner")
        run.engine = event.engine

    def _run_suspended(self, event: e.RunSuspended) -> None:
        self._run(event.run).suspended = True

    def _run_abandoned(self, event: e.RunAbandoned) -> None:
        run = self._run(event.run)
        # A run that was only waiting cannot be what killed its engine.
        if event.reason == "crashed" and (self.asking or (self.turn and self.turn.running)):
            run.crashes += 1

    def _run_halted(self, event: e.RunHalted) -> None:
        self._run(event.run).ending = event.ending
        self.parked = True

    def _run_ended(self, event: e.RunEnded) -> None:
        self.result = event.result(self.id, self._run(event.run).output)
        self.run, self.run_ended_at = None, self.version + 1
        if self.route == "root":
            self.output_schema = None
        if not self.has_work:
            self.settled_at = self.version + 1

    def _turn_started(self, event: e.TurnStarted) -> None:
        self._take_mail(event.read)
        self.turn = Turn(self.preset)

    def _turn_ended(self, event: e.TurnEnded) -> None:
        self._require(not self.open_turn.has_open_calls, "a tool call has no result")
        self.turn = None
        self.turn_ended_at = self.version + 1

    def _model_requested(self, event: e.ModelRequested) -> None:
        turn = self.open_turn
        self._require(not turn.has_open_calls, "a tool call has no result")
        turn.attempts, turn.requested_at, turn.retry_at = event.attempt, self.version + 1, None

    def _model_responded(self, event: e.ModelResponded) -> None:
        run, turn = self.live_run, self.open_turn
        calls = [part for part in event.parts if part.type == "tool_call"]
        turn.pending.extend([Call(i, call.name, call.arguments) for i, call in enumerate(calls)])
        turn.answered = not calls
        turn.attempts = turn.failures = run.crashes = 0
        turn.steps += 1
        self.steps += 1
        if (text := text_of(event.parts)).strip():
            run.output, run.output_at, run.output_is_partial = text, self.version + 1, False

    def _model_failed(self, event: e.ModelFailed) -> None:
        run, turn = self.live_run, self.open_turn
        turn.failures += event.kind != "cancelled"
        turn.retry_at = event.retry_at
        if event.text and (run.output_at is None or run.output_is_partial):
            run.output, run.output_at, run.output_is_partial = event.text, self.version + 1, True

    def _tool_started(self, event: e.ToolStarted) -> None:
        turn = self.open_turn
        call = turn.running.pop(event.call, None) or self._next_pending(event.call)
        call.builtin, call.attempt, call.started_at = event.builtin, event.attempt, self.version + 1
        call.awaits, call.deadline = event.awaits, event.deadline
        (turn.watching if event.awaits else turn.running)[event.call] = call

    def _tool_finished(self, event: e.ToolFinished) -> None:
        run, turn = self.live_run, self.open_turn
        self._require(all(map(self.inbox.holds, event.read)), "its notice is not in the inbox")
        call = (
            turn.running.pop(event.call, None)
            or turn.delegated.pop(event.call, None)
            or turn.watching.pop(event.call, None)
            or self._next_pending(event.call)
        )
        self._take_mail(event.read)
        if event.outcome != "unknown":
            run.crashes = 0
        valid = event.outcome == "ok" and call.builtin == "structured_output"
        if valid and isinstance(call.arguments, dict):
            run.structured, turn.answered = call.arguments, True

    def _take_mail(self, message_ids: tuple[str, ...], *, read: bool = True) -> None:
        self._require(all(map(self.inbox.holds, message_ids)), "a message is not in the inbox")
        for message_id in message_ids:
            mail = self.inbox.take(message_id)
            if mail.kind == "prompt" and (read or self.route != "root"):
                self.output_schema = mail.output_schema
            if self.run and mail.kind in ("prompt", "followup"):
                self.run.structured = None
                # A child's first message has no caller that holds its id.
                if self.route == "root" or mail.kind == "followup":
                    self.run.answers.append(message_id)

    def _next_pending(self, index: int) -> Call:
        pending = self.open_turn.pending
        self._require(bool(pending) and pending[0].index == index, f"call {index} is not due")
        return pending.popleft()

    def _run(self, run_id: str) -> Run:
        self._require(self.live_run.id == run_id, f"{run_id} is not its run")
        return self.live_run

    def _require(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise IllegalTransition(f"agent {self.id} refuses the event: {otherwise}")


_FOLDS: dict[type[e.Event], Callable[[Agent, Any], None]] = {
    e.AgentSpawned: Agent._spawned,
    e.AgentDescribed: Agent._described,
    e.AgentStopped: Agent._stopped,
    e.ChildAdded: Agent._child_added,
    e.PresetChanged: Agent._preset_changed,
    e.MessageAccepted: Agent._message_accepted,
    e.MessageRead: Agent._message_read,
    e.RunStarted: Agent._run_started,
    e.RunClaimed: Agent._run_claimed,
    e.RunSuspended: Agent._run_suspended,
    e.RunAbandoned: Agent._run_abandoned,
    e.RunHalted: Agent._run_halted,
    e.RunEnded: Agent._run_ended,
    e.TurnStarted: Agent._turn_started,
    e.TurnEnded: Agent._turn_ended,
    e.ModelRequested: Agent._model_requested,
    e.ModelResponded: Agent._model_responded,
    e.ModelFailed: Agent._model_failed,
    e.ToolStarted: Agent._tool_started,
    e.ToolFinished: Agent._tool_finished,
}
