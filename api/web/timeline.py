"""What each commit changed in the tree, and what it puts on the timeline. It holds no prompts.

The engine's own directory does the folding, once. The page then finds any moment by looking up each
agent's last change.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import PurePath
from threading import Lock

from pydantic_core import to_json

from ..adapters.store.leases import Leases
from ..adapters.store.sql import SqlStore, scratch_store
from ..domain import events as e
from ..domain.errors import Damaged
from ..domain.events.codec import Record, Row, decode_row, is_erased
from ..domain.values.messages import ToolCall
from ..projections.directory.entries import AgentRow, Entry
from ..projections.directory.fold import Directory
from ..projections.rebuild import refold

# The work for one answer, so that a long log appears piece by piece and Ctrl-C never waits long.
EVENTS_AT_ONCE = 5_000
COMMITS_AT_ONCE = 5_000

_ROW_FIELDS = [field.name for field in fields(AgentRow)]


@dataclass(frozen=True, slots=True)
class Mark:
    """A point on an agent's line. `detail` is a run's status, or who sent a message."""

    agent: str
    time: float
    kind: str
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Commit:
    """`agents` holds the fields that changed: an `AgentRow`'s, and a few more of its entry."""

    position: int
    time: float
    agents: dict[str, dict[str, object]]
    marks: list[Mark]


@dataclass(frozen=True, slots=True)
class TimelinePage:
    """Commits as JSON, from the one numbered `start`. With `more`, the log goes on past them.

    A new `edition` means another log. `stranded` names the agents whose engine is gone now.
    """

    store: str
    edition: str
    start: int
    more: bool
    stranded: list[str]
    commits: list[bytes]

    def encoded(self) -> bytes:
        header = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "commits"}
        return b'%b,"commits":[%b]}' % (to_json(header)[:-1], b",".join(self.commits))


class Timeline:
    def __init__(self) -> None:
        self._lock = Lock()
        self._fold = _Fold()

    def close(self) -> None:
        with self._lock:
            self._fold.scratch.close()

    def since(self, store: SqlStore, edition: str, start: int) -> TimelinePage:
        """What a page lacks that has `start` commits of `edition`. Call it while reading."""
        with self._lock:
            if self._fold.is_outdated(store):
                self._fold.scratch.close()
                self._fold = _Fold()
            fold = self._fold
            start = min(start, len(fold.commits)) if edition == fold.edition else 0
            if start + COMMITS_AT_ONCE > len(fold.commits):
                fold.read_more(store)
            commits = fold.commits[start : start + COMMITS_AT_ONCE]
            more = start + len(commits) < len(fold.commits) or fold.position < store.head()
            alive = Leases(store).alive()
            stranded = [agent for agent, engine in fold.owners.items() if engine not in alive]
        name = PurePath(store.database.name).name
        return TimelinePage(name, fold.edition, start, more, [] if more else stranded, commits)


class _Fold:
    def __init__(self) -> None:
        self.edition = os.urandom(8).hex()
        self.scratch = scratch_store()
        self.commits: list[bytes] = []
        self.owners: dict[str, str] = {}
        self.last: Row | None = None
        self._directory = Directory(self.scratch)
        self._shown: dict[str, dict[str, object]] = {}
        self._touched: dict[str, None] = {}
        self._marks: list[Mark] = []
        self._time = 0.0
        self._last_commit_times: dict[str | None, float] = {}

    @property
    def position(self) -> int:
        return self.last.position if self.last else 0

    def is_outdated(self, store: SqlStore) -> bool:
        """Whether the store is another now, or a tree that is shown has been erased."""
        if self.last is None:
            return False
        erased = store.log(self.position, EVENTS_AT_ONCE, [e.TreeErased.type])
        with self.scratch.reading():
            shown = any(self._directory.find(row.stream) for row in erased)
        return shown or store.log(self.position - 1, 1) != [self.last]

    def read_more(self, store: SqlStore) -> None:
        rows, head = store.log(self.position, EVENTS_AT_ONCE), store.head()
        with self.scratch.writing():
            for row in rows:
                # As in a view of the past, an unreadable row goes with those after it.
                if self._apply_row(row) or row.position == head:
                    self._close_commit()

    def _apply_row(self, row: Row) -> bool:
        """Whether the row ends its commit."""
        self.last = row
        if is_erased(row) and not self._directory.find(row.stream):
            return False
        refold(self._directory, row)
        self._touched[row.stream] = None
        if (entry := self._directory.find(row.stream)) and entry.parent and row.version == 1:
            self._touched[entry.parent] = None
        try:
            record = decode_row(row)
        except Damaged:
            return False
        if isinstance(record.event, e.ChildAdded):
            self._touched[record.event.child] = None
        self._time = seconds(record) or self._time
        self._last_commit_times[record.commit.rpartition("-")[0]] = self._time
        if entry and isinstance(record.event, e.RunAbandoned):
            # This is written at recovery. The run stopped with the last commit of its engine.
            stopped = self._last_commit_times.get(entry.engine, self._time)
            self._marks.append(Mark(entry.id, stopped, "end", record.event.reason))
        elif entry:
            self._marks += _marks(entry, record.event, self._time)
        return record.last

    def _close_commit(self) -> None:
        entries = filter(None, map(self._directory.find, self._touched))
        changed = {entry.id: change for entry in entries if (change := self._change(entry))}
        self.commits.append(to_json(Commit(self.position, self._time, changed, self._marks)))
        self._touched, self._marks = {}, []

    def _change(self, entry: Entry) -> dict[str, object]:
        if entry.run and entry.engine:
            self.owners[entry.id] = entry.engine
        else:
            self.owners.pop(entry.id, None)
        row, before = entry.shown(None), self._shown.get(entry.id, {})
        now = self._shown[entry.id] = {name: getattr(row, name) for name in _ROW_FIELDS}
        now.update(path=entry.path, version=entry.version)
        now.update(imported=entry.imported, damaged=bool(entry.damage))
        return {name: it for name, it in now.items() if name not in before or before[name] != it}


def seconds(record: Record) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(record.time).timestamp()
    return None


def _marks(entry: Entry, event: e.DomainEvent, time: float) -> Iterator[Mark]:
    match event:
        case e.RunStarted():
            yield Mark(entry.id, time, "start")
        case e.RunEnded():
            yield Mark(entry.id, time, "end", event.status)
            if entry.parent and entry.route in ("foreground", "imported"):
                yield Mark(entry.parent, time, "result", entry.id)
        case e.MessageAccepted():
            yield Mark(entry.id, time, event.kind, event.sender)
        case e.ModelResponded() | e.ProviderProgressed(part=ToolCall()):
            yield Mark(entry.id, time, "step")
        case e.ModelFailed():
            yield Mark(entry.id, time, "fault")
        case e.ApprovalRequested():
            yield Mark(entry.id, time, "approval")
