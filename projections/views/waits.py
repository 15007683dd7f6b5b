"""The waits of tool calls as people read them, and the signals that no wait has taken."""

from dataclasses import dataclass, replace
from typing import Any

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.events.codec import Record
from ...domain.values.accounts import Account
from ..resume import read_record
from ..tables import ProjectionStore
from .branches import FromSource, from_source


@dataclass(frozen=True, slots=True)
class RecordedWait:
    """One wait of a tool call, with its outcome once it has one.

    `call` is the number that `explain` takes. `text` is the question, the signal's name, the
    child's label or the name of the step's function. `position` is that of the wait's opening.
    `deadline` is in seconds since the Unix epoch. `value` is the answer, the signal's value or what
    the step returned.

    In a branch, `from_source` says where the outcome came from or, until there is one, the wait.
    """

    id: str
    call: int
    tool: str
    kind: e.WaitKind
    text: str
    child: str | None
    position: int
    opened_at: str
    deadline: float | None
    from_source: FromSource | None
    closed_at: str | None = None
    outcome: e.WaitOutcome | None = None
    value: Any = None
    by: str | None = None
    account: Account | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class KeptSignal:
    """A signal that no wait has taken yet. `to` is the agent that it is for, if it names one."""

    name: str
    value: Any
    by: str
    to: str | None
    position: int
    time: str


class WaitHistory:
    """The waits of one tool call, folded from their events. `cut` is a branch's cut, or 0."""

    def __init__(self, call: int, tool: str, cut: int) -> None:
        self._call, self._tool, self._cut = call, tool, cut
        self._by_id: dict[str, RecordedWait] = {}

    def all(self) -> tuple[RecordedWait, ...]:
        return tuple(self._by_id.values())

    def apply(self, record: Record) -> None:
        taken = from_source(record, self._cut)
        match event := record.event:
            case e.WaitOpened():
                what = event.id, self._call, self._tool, event.kind, event.text, event.child
                self._by_id[event.id] = RecordedWait(
                    *what, record.position, record.time, event.deadline, taken
                )
            case e.WaitClosed():
                self._by_id[event.id] = replace(
                    self._by_id[event.id],
                    from_source=taken,
                    closed_at=record.time,
                    outcome=event.outcome,
                    value=event.value,
                    by=event.by,
                    account=event.account,
                    error=event.error,
                )
            case e.AgentBranched(paused=paused):
                for wait in self.all():
                    if wait.outcome is None and wait.deadline is not None:
                        self._by_id[wait.id] = replace(wait, deadline=wait.deadline + paused)


def kept_signals(tables: ProjectionStore, root: Agent) -> tuple[KeptSignal, ...]:
    """The signals that a root keeps for its tree, oldest first. Other agents keep none."""
    by_name = root.signals.kept.values() if root.signals else ()
    versions = sorted(version for kept in by_name for version in kept)
    return tuple(
        KeptSignal(signal.name, signal.value, signal.by, signal.to, record.position, record.time)
        for record in (read_record(tables, root.id, version) for version in versions)
        if record and isinstance(signal := record.event, e.SignalReceived)
    )


def has_value(kind: e.WaitKind, outcome: e.WaitOutcome | None) -> bool:
    """Whether a wait that ended so has a value, which may itself be JSON's null."""
    return outcome in ("answered", "signalled") or (kind, outcome) == ("step", "returned")
