"""The waits of one tool call, and the signals of one tree, folded from their events."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .. import events as e
from ..errors import IllegalTransition
from .lifecycle import WAIT, WaitState

SignalEvent: TypeAlias = e.SignalReceived | e.SignalAwaited | e.SignalSettled


@dataclass(slots=True)
class CallWait:
    """One wait of a tool call. `closed_at` is the version of its `wait.closed` event, or 0."""

    id: str
    key: str
    kind: e.WaitKind
    # The name of the signal, or the id of the child, that the wait is for.
    subject: str | None
    state: WaitState
    deadline: float | None
    closed_at: int = 0
    has_result: bool = False


class WaitDeadline(NamedTuple):
    """The time at which an open wait is over, with the index of its call and the wait's id."""

    at: float
    call: int
    wait_id: str


class Closing(NamedTuple):
    """The end of a wait, which the agent's event with this version has recorded."""

    wait_id: str
    version: int
    has_result: bool


@dataclass(slots=True)
class CallWaits:
    """The waits of one tool call. Each method checks its event before it changes anything.

    `by_key` holds the latest wait of each key. `open` maps the ids of the open waits to their keys,
    oldest first. `closings` is in the order of the log, and only grows.
    """

    by_key: dict[str, CallWait] = field(default_factory=dict)
    open: dict[str, str] = field(default_factory=dict)
    closings: list[Closing] = field(default_factory=list)
    open_steps: int = 0
    # While the tool rests: the waits that it was in, and whether one of those has closed.
    blocked_on: dict[str, None] = field(default_factory=dict)
    is_due: bool = False

    @property
    def is_waiting(self) -> bool:
        """Whether the call waits for something other than a step of its own."""
        return len(self.open) > self.open_steps

    def find_open(self, wait_id: str) -> CallWait | None:
        return self.by_key[self.open[wait_id]] if wait_id in self.open else None

    def all_open(self) -> list[CallWait]:
        return [self.by_key[key] for key in self.open.values()]

    def opened(self, event: e.WaitOpened) -> None:
        earlier = self.by_key.get(event.key)
        if earlier and (earlier.state == "open" or earlier.has_result):
            raise IllegalTransition(f"the key of wait {event.id} belongs to wait {earlier.id}")
        subject = event.text if event.kind == "signal" else event.child
        state = WAIT.after("absent", type(event))
        self.by_key[event.key] = CallWait(
            event.id, event.key, event.kind, subject, state, event.deadline
        )
        self.open[event.id] = event.key
        self.open_steps += event.kind == "step"

    def closed(self, event: e.WaitClosed, version: int) -> CallWait:
        if (wait := self.find_open(event.id)) is None or wait.kind != event.kind:
            raise IllegalTransition(f"wait {event.id} is not an open {event.kind}")
        wait.state = WAIT.after(wait.state, type(event))
        wait.closed_at, wait.has_result = version, event.has_result
        del self.open[event.id]
        self.closings.append(Closing(event.id, version, wait.has_result))
        self.open_steps -= wait.kind == "step"
        self.is_due |= event.id in self.blocked_on
        return wait

    def rest(self, event: e.ToolSuspended) -> None:
        self.blocked_on = dict.fromkeys(event.waits)
        self.is_due = not (event.waits and all(each in self.open for each in event.waits))

    def postpone(self, seconds: float) -> None:
        for wait in self.all_open():
            if wait.deadline is not None:
                wait.deadline += seconds


@dataclass(slots=True)
class Signals:
    """A tree's signals that no wait has taken, and its waits that no signal has reached.

    Both are grouped by the signal's name, oldest first. `kept` maps the version of each
    `signal.received` event to the agent that the signal is for, or to None if any agent will do.
    """

    kept: dict[str, dict[int, str | None]] = field(default_factory=dict)
    awaited: dict[str, dict[str, None]] = field(default_factory=dict)
    number_kept: int = 0

    def oldest_for(self, name: str, agent_id: str) -> int | None:
        kept = self.kept.get(name, {})
        return next((version for version, to in kept.items() if to in (None, agent_id)), None)

    def apply(self, event: SignalEvent, version: int) -> None:
        if isinstance(event, e.SignalReceived):
            self.kept.setdefault(event.name, {})[version] = event.to
            self.number_kept += 1
        elif isinstance(event, e.SignalAwaited):
            self.awaited.setdefault(event.name, {})[event.wait] = None
        else:
            self._settle(event)

    def _settle(self, event: e.SignalSettled) -> None:
        awaited, kept = self.awaited.get(event.name, {}), self.kept.get(event.name, {})
        if event.wait not in awaited or not (event.signal is None or event.signal in kept):
            raise IllegalTransition(f"wait {event.wait} cannot take signal {event.signal}")
        del awaited[event.wait]
        if not awaited:
            del self.awaited[event.name]
        if event.signal is not None:
            del kept[event.signal]
            self.number_kept -= 1
            if not kept:
                del self.kept[event.name]
