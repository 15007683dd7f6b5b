"""Computes, for each commit, the changes to the agents' rows and the marks on the timeline.

This data contains no prompts. The server folds the log once, with the engine's own `Directory`. The
page can then show any moment by looking up each agent's last change up to that moment.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import PurePath

from pydantic_core import to_json

from ..adapters.store.one_tree import live_engines
from ..adapters.store.sql import SqlStore, scratch_store
from ..domain import events as e
from ..domain.errors import Damaged
from ..domain.events.codec import Row, decode_row, is_erased
from ..domain.values.messages import ToolCall, truncate
from ..projections.directory.entries import AgentRow, Entry
from ..projections.directory.fold import Directory
from ..projections.rebuild import refold
from ..projections.tables import log_rows
from ..projections.views.branches import describe_change
from .engines import engine_of, is_restart_in_branch, seconds
from .log_cursors import LogCursor, TreeCursor

# These limit the work for one response, so that a long log appears piece by piece and Ctrl-C never
# has to wait long.
EVENTS_AT_ONCE = 5_000
COMMITS_AT_ONCE = 5_000
DETAIL_BYTES = 300

_ROW_FIELDS = [field.name for field in fields(AgentRow)]


@dataclass(frozen=True, slots=True)
class Mark:
    """A point on an agent's row of the timeline.

    `detail` says how a run ended, or which agent a message or result came from. In a branch,
    it can also say why the agent left the source, or which inputs were skipped.
    """

    agent: str
    time: float
    kind: str
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class ShownBranch:
    """Where a branch came from. `changes` describes the change of each agent, by the agent's id."""

    source: str
    position: int
    changes: dict[str, str]


@dataclass(frozen=True, slots=True)
class Commit:
    """What one commit changed.

    `agents` maps each agent's id to the fields that changed. These are the fields of `AgentRow`,
    and a few more from the agent's directory entry. A branch's root also has `branch`.
    """

    position: int
    time: float
    agents: dict[str, dict[str, object]]
    marks: list[Mark]


@dataclass(frozen=True, slots=True)
class LostEngine:
    """The dead owner of a stranded run. `heard` is the time of its last commit in the tree."""

    engine: str
    heard: float | None


@dataclass(frozen=True, slots=True)
class TimelinePage:
    """A batch of commits, each encoded as JSON, that starts at the commit with the index `start`.

    `more` is true if further commits follow. A new `edition` tells the browser to discard the
    commits that it has, because the store was replaced, a tree was erased or the server was
    restarted. `stranded` has the agents whose engine is now gone, by their ids, and is filled only
    in the last batch.
    """

    store: str
    edition: str
    start: int
    more: bool
    stranded: dict[str, LostEngine]
    commits: list[bytes]

    def encoded(self) -> bytes:
        """Returns the batch as JSON, without encoding the commits again."""
        header = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "commits"}
        return b'%b,"commits":[%b]}' % (to_json(header)[:-1], b",".join(self.commits))


class Timeline:
    """A cache of the commits of a store, or of the tree `root_id` in it.

    It reads more of the log as that is needed. Only one thread may use it at a time.
    """

    def __init__(self, root_id: str | None = None) -> None:
        self._root_id = root_id
        self._fold: _Fold | None = None

    def close(self) -> None:
        if self._fold:
            self._fold.close()
            self._fold = None

    def since(self, store: SqlStore, edition: str, start: int) -> TimelinePage:
        """Returns the next batch for a browser that already has `start` commits of `edition`.

        Call this method inside `store.reading()`. It raises `NotFound` if the tree is not there.
        """
        fold = self._current_fold(store)
        start = min(start, len(fold.commits)) if edition == fold.edition else 0
        if start + COMMITS_AT_ONCE > len(fold.commits):
            fold.read_more(store)
        commits = fold.commits[start : start + COMMITS_AT_ONCE]
        more = start + len(commits) < len(fold.commits) or fold.cursor.is_behind(store)
        stranded = {} if more else fold.stranded(live_engines(store))
        name = PurePath(store.database.name).name
        return TimelinePage(name, fold.edition, start, more, stranded, commits)

    def _current_fold(self, store: SqlStore) -> "_Fold":
        if self._fold and self._fold.is_outdated(store):
            self.close()
        if self._fold is None:
            root = self._root_id and Directory(store).get(self._root_id)
            self._fold = _Fold(TreeCursor(store, root) if root else LogCursor())
        return self._fold


class _Fold:
    """One edition of the timeline, built by replaying rows into a scratch directory."""

    def __init__(self, cursor: LogCursor) -> None:
        self.edition = os.urandom(8).hex()
        self.cursor = cursor
        self.commits: list[bytes] = []
        self._scratch = scratch_store()
        self._directory = Directory(self._scratch)
        self._shown: dict[str, dict[str, object]] = {}
        self._branches: dict[str, ShownBranch] = {}
        self._touched: dict[str, None] = {}
        self._marks: list[Mark] = []
        self._position, self._time = 0, 0.0
        # For each agent whose run has an owner, the agent's root and that engine.
        self._owners: dict[str, tuple[str, str]] = {}
        # The time of the last commit in each tree by each engine.
        self._last_heard: dict[tuple[str, str | None], float] = {}

    def close(self) -> None:
        self.cursor.close()
        self._scratch.close()

    def is_outdated(self, store: SqlStore) -> bool:
        """Returns whether the store has been replaced, or a tree that is shown has been erased."""
        if not self._position:
            return False
        erased = log_rows(store, self.cursor.position, [e.TreeErased.type])
        with self._scratch.reading():
            shown = any(self._directory.find(row.stream) for row in erased)
        return shown or self.cursor.is_lost(store)

    def stranded(self, alive: frozenset[str] | None) -> dict[str, LostEngine]:
        return {
            agent: LostEngine(engine, self._last_heard.get((root, engine)))
            for agent, (root, engine) in self._owners.items()
            if alive is not None and engine not in alive
        }

    def read_more(self, store: SqlStore) -> None:
        rows = self.cursor.read(store, EVENTS_AT_ONCE)
        with self._scratch.writing():
            for row in rows:
                if self._apply_row(row):
                    self._close_commit()
            # An unreadable row is grouped with the rows after it, as it is in a view of the past.
            # At the end of the log, no rows follow.
            if self._touched and not self.cursor.is_behind(store):
                self._close_commit()

    def _apply_row(self, row: Row) -> bool:
        """Applies one row of the log, and returns whether the row is the last of its commit."""
        self._position = row.position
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
        if isinstance(cut := record.event, e.TreeBranched):
            changes = {each.agent: describe_change(each) for each in cut.changes}
            source = PurePath(cut.source).name
            self._branches[row.stream] = ShownBranch(source, cut.position, changes)
        self._time = seconds(record) or self._time
        self._last_heard[record.root, engine_of(record)] = self._time
        if entry and is_restart_in_branch(record):
            self._marks.append(Mark(entry.id, self._time, "end", "restarted"))
        elif entry and isinstance(record.event, e.RunAbandoned):
            # This event is written during recovery. The run really stopped earlier, so the mark
            # gets the time of the last commit that its engine made in this tree.
            stopped = self._last_heard.get((entry.root, entry.engine), self._time)
            self._marks.append(Mark(entry.id, stopped, "end", record.event.reason))
        elif entry:
            self._marks += _marks(entry, record.event, self._time)
        return record.last

    def _close_commit(self) -> None:
        entries = filter(None, map(self._directory.find, self._touched))
        changed = {entry.id: change for entry in entries if (change := self._change(entry))}
        self.commits.append(to_json(Commit(self._position, self._time, changed, self._marks)))
        self._touched, self._marks = {}, []

    def _change(self, entry: Entry) -> dict[str, object]:
        """Notes the run's owner, and returns the fields of the agent's row that have changed."""
        if entry.run and entry.engine:
            self._owners[entry.id] = entry.root, entry.engine
        else:
            self._owners.pop(entry.id, None)
        row, before = entry.shown(None), self._shown.get(entry.id, {})
        now = self._shown[entry.id] = {name: getattr(row, name) for name in _ROW_FIELDS}
        now.update(path=entry.path, version=entry.version, leads=entry.leads)
        now.update(imported=entry.imported, damaged=bool(entry.damage))
        if branch := self._branches.get(entry.id):
            now.update(branch=branch)
        return {name: it for name, it in now.items() if name not in before or before[name] != it}


def _marks(entry: Entry, event: e.DomainEvent, time: float) -> Iterator[Mark]:
    if isinstance(event, e.ModelResponded | e.ProviderFinished | e.ToolFinished) and event.reused:
        yield Mark(entry.id, time, "reused")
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
        case e.ModelFailed(reused=None):
            yield Mark(entry.id, time, "fault")
        case e.ApprovalRequested():
            yield Mark(entry.id, time, "approval")
        case e.WaitOpened(kind="question"):
            yield Mark(entry.id, time, "question")
        case e.WaitClosed(outcome="answered" | "signalled"):
            kind = "answer" if event.kind == "question" else "signal"
            yield Mark(entry.id, time, kind, event.by)
        case e.TreeBranched():
            yield Mark(entry.id, time, "cut")
        case e.SourceLeft():
            yield Mark(entry.id, time, "left", event.reason)
        case e.SourceFollowed(skipped=skipped) if skipped:
            yield Mark(entry.id, time, "skipped", truncate("; ".join(skipped), DETAIL_BYTES))
