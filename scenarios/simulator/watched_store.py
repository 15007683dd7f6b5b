"""Wraps the SQL store, to add crash points and faults to its transactions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...adapters.store.database import Database
from ...adapters.store.sql import SqlStore
from ...domain.events.codec import Row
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


class WatchedStore(SqlStore):
    """The SQL store, with a crash point before and after each commit that adds events."""

    def __init__(self, process: SimulatedProcess, database: Database) -> None:
        super().__init__(database)
        self._process = process
        self._appended: Sequence[Row] = ()

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._process.transaction_point(writes=False)
        with super().reading():
            yield

    @contextmanager
    def writing(self) -> Iterator[int]:
        process = self._process
        process.transaction_point(writes=True)
        with super().writing() as position:
            self._appended, process.position, process.deciding = (), position, []
            yield position
            if rows := self._appended:
                process.commit_point(kind := _commit_kind(rows), rows[0].type, committed=False)
        if rows:
            process.position = rows[-1].position
            for on_stored in process.deciding:
                on_stored()
            process.commit_point(kind, rows[0].type, committed=True)

    def append(self, rows: Sequence[Row]) -> None:
        super().append(rows)
        self._appended = rows


def _commit_kind(rows: Sequence[Row]) -> str:
    """Returns the kind of crash point for the commit of these rows."""
    types = {"notice" if b'"kind":"notice"' in row.state else row.type for row in rows}
    return next((kind for each, kind in _KIND_OF_EVENT.items() if each in types), "launch")
