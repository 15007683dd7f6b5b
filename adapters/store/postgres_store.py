"""A PostgreSQL store in which engines write to different trees at the same time.

A transaction of an engine takes two round trips. The first takes the locks of its trees, and reads
what the engine must know to decide. The second stores the projections, takes the *log's lock*,
numbers and inserts the events, and commits.

Every transaction needs the log's lock, because positions must rise in the order of the commits for
a follower to miss nothing. The server does all that work without waiting for the client. So neither
a slow network nor a frozen engine ever keeps the log's lock from the other engines.

These transactions share the store's lock. Whoever takes that lock alone, such as a rebuild or an
engine of an older release, therefore excludes them all.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...domain.events.codec import Row
from ...engine.store_port import LockAnswer, LockRequest, SharedRow
from ...projections.tables import Bookmark, EntryRow
from .changes import as_changes, changes_query
from .database import Sql
from .postgres import Postgres, as_table
from .postgres_functions import lock_key
from .selections import ENTRY_COLUMNS
from .sql import SqlStore

_LOCK_TREES = "SELECT * FROM retinue_lock_trees(?::text[], ?::text[], ?, ?::text[])"
_HEAD: Sql = "SELECT coalesce(max(notification_id), 0) FROM retinue_events", ()
_ENTRIES = f"SELECT {ENTRY_COLUMNS} FROM retinue_agents WHERE id = ANY(?::text[])"
_LOCK_LIMITS: Sql = f"SELECT pg_advisory_xact_lock({lock_key('retinue limits')})", ()
_APPEND = "SELECT retinue_append(?::bigint[], ?::text[], ?::bigint[], ?::text[], ?::bytea[])"


class PostgresStore(SqlStore):
    """A `SqlStore` that is also its own `TreeLocking`."""

    def __init__(self, database: Postgres) -> None:
        super().__init__(database)
        self.tree_locking, self.moved_up = self, 0
        self._postgres = database
        # The rows that the open transaction will append as it commits, if it locks single trees.
        self._unsent: list[Row] | None = None

    @contextmanager
    def writing_trees(self, request: LockRequest) -> Iterator[LockAnswer]:
        queries = self._queries(request)
        with self._transaction(self._writer, write=True, shares=True, queries=queries) as (_, rows):
            self._unsent, self.moved_up = [], 0
            try:
                yield _answer(*rows)
                if unsent := self._unsent:
                    columns = [list(column) for column in zip(*unsent, strict=True)]
                    [(self.moved_up,)] = self._postgres.commit_with((_APPEND, columns))
            finally:
                self._unsent = None

    def lock_trees(self, request: LockRequest) -> LockAnswer:
        return _answer(*self._postgres.execute_together(*self._queries(request)))

    def append(self, rows: Sequence[Row]) -> None:
        if self._unsent is None:
            super().append(rows)
        else:
            self._unsent += rows

    def stream(self, stream: str, after: int, limit: int) -> list[Row]:
        own = [row for row in self._unsent_here() if row.stream == stream and row.version > after]
        return (super().stream(stream, after, limit) + own)[:limit]

    def log(self, after: int, limit: int, types: Sequence[str] = ()) -> list[Row]:
        """Shows a transaction its own rows in place of those that have taken their positions."""
        stored = super().log(after, limit, types)
        if not (unsent := self._unsent_here()):
            return stored
        earlier = [row for row in stored if row.position < unsent[0].position]
        own = [row for row in unsent if row.position > after and (not types or row.type in types)]
        return (earlier + own)[:limit]

    def shared_rows(self, now: float, *, declares: bool) -> tuple[float, dict[str, bytes]]:
        if not declares and self._shared_until < math.inf:  # A pause needs no turns.
            return super().shared_rows(now, declares=declares)
        _, [(time,)], rows = self._postgres.execute_together(
            _LOCK_LIMITS,
            (f"SELECT {self._postgres.clock}", ()),
            ("SELECT name, state, expires FROM retinue_model_limits", ()),
        )
        return float(time), {name: state for name, state, expires in rows if expires > time}

    def save_shared_rows(self, rows: Sequence[SharedRow], now: float) -> None:
        self._postgres.execute_later(*_LOCK_LIMITS)
        super().save_shared_rows(rows, now)

    def _unsent_here(self) -> Sequence[Row]:
        """The unsent rows, unless the calling thread is reading on another connection."""
        return (self._unsent or ()) if self.database is self._postgres else ()

    def _queries(self, request: LockRequest) -> list[Sql]:
        locks = list(request.agents), list(request.root_names), request.waits, list(request.stalled)
        queries = [(_LOCK_TREES, locks), _HEAD, changes_query(self._postgres, request.span)]
        if request.entries or request.bookmarks:
            queries.append((_ENTRIES, [list(request.entries)]))
        if request.bookmarks:
            table, columns = as_table(request.bookmarks)
            query = (
                "SELECT stream, name, version FROM retinue_bookmarks"
                f" WHERE (stream, name) IN (SELECT * FROM {table})"
            )
            queries.append((query, columns))
        return queries


def _answer(
    locks: list[Any],
    head: list[Any],
    changes: list[Any],
    entries: Sequence[Any] = (),
    bookmarks: Sequence[Any] = (),
) -> LockAnswer:
    return LockAnswer(
        [name for name, is_taken in locks if is_taken],
        [name for name, is_taken in locks if not is_taken],
        head[0][0],
        as_changes(changes),
        [EntryRow(*row) for row in entries],
        [Bookmark(*row) for row in bookmarks],
    )
