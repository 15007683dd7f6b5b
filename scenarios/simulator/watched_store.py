"""Wraps the SQL store, to add crash points and faults to its transactions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from ...adapters.store.sql import SqlStore
from ...domain.events.codec import Row
from ...engine.store_port import LockAnswer, LockRequest, LogSpan, TreeChange, TreeLocking
from .process import SimulatedProcess

# The kind of a commit comes from the first entry here that matches any of its events. A commit that
# matches no entry has the kind "launch".
_KIND_OF_EVENT = {
    "agent.spawned": "registration",
    "notice": "notification",
    "report.sent": "notification",
    "run.halted": "cleanup",
    "run.abandoned": "cleanup",
    "resource.releasing": "cleanup",
    "resource.released": "cleanup",
    "run.ended": "terminal status",
    "model.responded": "transcript append",
    "context.replaced": "transcript append",
    "record.finished": "transcript append",
    "provider.progressed": "transcript append",
    "provider.finished": "transcript append",
    "tool.finished": "transcript append",
    "message.accepted": "transcript append",
}


def watched_store(process: SimulatedProcess, store: SqlStore) -> SqlStore:
    """The store, with a crash point before and after each commit that adds events."""
    return cast(SqlStore, _WatchedStore(process, store))


class _WatchedStore:
    """Adds the crash points, and passes every other call on to the store."""

    def __init__(self, process: SimulatedProcess, store: SqlStore) -> None:
        self._process, self._store = process, store
        self.tree_locking = store.tree_locking and self
        self._appended: Sequence[Row] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._process.transaction_point(writes=False)
        with self._store.reading():
            self._process.read_up_to = self._store.head()
            yield

    def peek(self, span: LogSpan) -> list[TreeChange]:
        self._process.transaction_point(writes=True)
        return self._store.peek(span)

    @contextmanager
    def writing(self) -> Iterator[int]:
        self._process.transaction_point(writes=True)
        with self._store.writing() as position:
            self._begin(position)
            yield position
            rows = self._before_commit()
        self._after_commit(rows, 0)

    @contextmanager
    def writing_trees(self, request: LockRequest) -> Iterator[LockAnswer]:
        locking = cast(TreeLocking, self._store.tree_locking)
        self._process.transaction_point(writes=True)
        with locking.writing_trees(request) as answer:
            self._begin(answer.head)
            yield answer
            rows = self._before_commit()
        self._after_commit(rows, locking.moved_up)

    def lock_trees(self, request: LockRequest) -> LockAnswer:
        answer = cast(TreeLocking, self._store.tree_locking).lock_trees(request)
        self._process.position = answer.head
        return answer

    def append(self, rows: Sequence[Row]) -> None:
        self._store.append(rows)
        self._appended = rows

    def _begin(self, position: int) -> None:
        self._appended, self._process.position, self._process.deciding = (), position, []

    def _before_commit(self) -> Sequence[Row]:
        if rows := self._appended:
            self._process.commit_point(_commit_kind(rows), rows[0].type, committed=False)
        return rows

    def _after_commit(self, rows: Sequence[Row], moved_up: int) -> None:
        if rows:
            self._process.position = rows[-1].position + moved_up
            for on_stored in self._process.deciding:
                on_stored()
            self._process.commit_point(_commit_kind(rows), rows[0].type, committed=True)


def _commit_kind(rows: Sequence[Row]) -> str:
    """Returns the kind of crash point for the commit of these rows."""
    types = {"notice" if b'"kind":"notice"' in row.state else row.type for row in rows}
    return next((kind for each, kind in _KIND_OF_EVENT.items() if each in types), "launch")
