"""Implements the engine's `Store`: its transactions here, and its statements in `sql_tables.py`.

**The store's lock.** A store has one lock, which all the processes that use the store share.
`SqlStore.writing` takes the lock at the start of a transaction, before anything is read, and holds
it until the commit or rollback. This has three consequences:

- Every decision is based on the latest state, so two engines cannot make conflicting decisions,
  such as both taking over the same run.
- A writer knows the last position and numbers its own events. Events become visible in the order of
  their positions, so a reader that follows the log by position never misses an event.
- Only one transaction writes at a time, and a slow writer delays all the others. A writer that has
  waited `LOCK_SECONDS` for the lock raises `Unresponsive`.

On SQLite, every write works in this way. On PostgreSQL, an engine usually locks only its own trees,
and `postgres_store.py` explains how that keeps the first two properties.

`SqlStore.reading` takes no lock, and sees a consistent snapshot.

**Versions.** Every transaction checks the store's versions, because another release of Retinue may
have upgraded the store. If the versions have changed, a store that was opened for writing raises
`Outdated`. A store that was opened for reading continues, with temporary projections if necessary,
as long as it can read the format. The same check finds the mark of a store that has moved.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...domain.errors import InvalidInput, StoreUnavailable
from ...domain.events.codec import FORMAT
from ...engine.store_port import LogSpan, SharedRow, TreeChange, TreeLocking
from ...projections.layouts import projections_version
from ...projections.rebuild import rebuild
from .cache_folder import remove_cache
from .changes import as_changes, changes_query
from .connections import ConnectionInUse, SharedConnection
from .database import (
    CLOSING_SECONDS,
    Database,
    Sql,
)
from .migrations import Upgrade, Versions, changed_meanwhile, migrate, our_versions, read_versions
from .moves import CLOSED_AS, check_move
from .selections import PAST_HEX
from .sql_tables import WITHIN, SqlTables, as_bytes
from .sqlite import TEMPORARY, Sqlite
from .temporary_projections import catch_up

_SHARED_UNTIL = "(SELECT max(expires) FROM retinue_model_limits)"
_VERSIONS = (
    "(SELECT max(version) FROM retinue_format), (SELECT max(version) FROM retinue_projections),"
    f" {CLOSED_AS}"
)


class SqlStore(SqlTables):
    """The engine's `Store`, on one `Database` connection and perhaps a second one for reading.

    Inside a transaction, `database` is the connection on which the calling thread has opened it.
    """

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._writer = self._reader = SharedConnection(database)
        self._in_use = ConnectionInUse(database)
        self._position = f"(SELECT max({database.position_column}) FROM {database.events_table})"
        # A write transaction's first query also finds these, which saves it a round trip.
        self._database_time: float | None = None
        self._shared_until = 0.0
        # The store's versions, as the latest transaction found them.
        self._versions: Versions | None = None
        # Holds temporary projections, if the store's own projections are of another version.
        self._scratch: SqlStore | None = None
        self._scratch_position, self._scratch_is_behind = 0, True
        self._has_erased = False
        self.tree_locking: TreeLocking | None = None

    @property
    def database(self) -> Database:
        return self._in_use.database

    @property
    def address(self) -> str:
        return self.database.address

    def check_is_not_own_file(self, target: Path) -> None:
        """Refuses to let an export write to one of the store's files, or even look into it."""
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError, ValueError):
                own = f"{self.database.location}{suffix}"
                if os.path.realpath(target) == own or target.samefile(own):
                    raise InvalidInput(f"{target} is the store itself; name another file")

    def separate_reads(self) -> None:
        """Gives reads their own connection, so that no read waits behind a blocked write."""
        if self.database.location and self.database.access != "read":
            self._reader = SharedConnection(self.database.another())

    def shorten_waits(self) -> None:
        self._writer.database.patience = self._reader.database.patience = CLOSING_SECONDS

    @contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        """Shortens the wait of the reads in a `with` block for a server that is silent."""
        database = self._reader.database
        usual, database.patience = database.patience, min(database.patience, seconds)
        try:
            yield
        finally:
            database.patience = usual

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._transaction(self._reader, write=False):
            yield

    @contextmanager
    def writing(self) -> Iterator[int]:
        with self._transaction(self._writer, write=True) as (position, _):
            yield position

    @contextmanager
    def writing_side_tables(self) -> Iterator[None]:
        """Opens a transaction that writes to no tree, and so need not wait for other engines."""
        with self._transaction(self._writer, write=True, shares=True):
            yield

    def upgrade(self) -> Upgrade:
        """Brings the format and the projections to the current versions, in one transaction."""
        database, ours = self.database, our_versions()
        with self._writer.turn():
            with database.transaction(write=False):
                self._versions = _checked_versions(database)
            if self._versions != ours:
                with database.spilling(), database.transaction(write=True):
                    # Another process may have upgraded the store before we got the write lock.
                    if (found := _checked_versions(database)) != ours:
                        return self._upgrade_from(found)
        return Upgrade(FORMAT, FORMAT, rebuilt=False, engines=0)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
        if self._scratch:
            self._scratch.close()

    @contextmanager
    def _transaction(
        self,
        connection: SharedConnection,
        *,
        write: bool,
        shares: bool = False,
        queries: Sequence[Sql] = (),
    ) -> Iterator[tuple[int, list[list[Any]]]]:
        """Runs a transaction, after checking that no other release has changed the versions.

        Yields the log's last position, or 0 without the whole store's lock, and the queries' rows.
        """
        ours = our_versions()
        # An older store may lack a table that the quick check of its versions needs.
        versions = _VERSIONS if self._versions == ours else "NULL, NULL, NULL"
        shared = _SHARED_UNTIL if write and self._versions == ours else "'Infinity'"
        clock = self.database.clock if write and self.database.has_own_clock else "NULL"
        head = self._position if write and not shares else 0
        facts = f"SELECT {head}, {shared}, {clock}, {versions}"
        with (
            connection.turn() as database,
            database.transaction(write=write, shares=shares, first=[(facts, ()), *queries]) as rows,
        ):
            [(position, until, time, *found)], *answers = rows
            if write:
                self._shared_until, self._database_time = float(until or 0), time and float(time)
            if tuple(found) != ours:
                self._versions = _checked_versions(database)
            if self._versions != ours and database.access != "read":
                raise changed_meanwhile(database.name)
            self._scratch_is_behind, self._in_use.database = True, database
            try:
                yield position or 0, answers
            finally:
                self._in_use.database = self._writer.database

    def _projections(self) -> Database:
        """Returns the database to read projections from.

        This is the store's own database if its projections have our version. Otherwise it is a
        scratch store, which is brought up to date with the log at most once in each transaction.
        """
        if self._versions is None or self._versions.projections == projections_version():
            return self.database
        scratch = self._scratch = self._scratch or scratch_store()
        if self._scratch_is_behind:
            self._scratch_position = catch_up(scratch, self, self._scratch_position)
            self._scratch_is_behind = False
        return scratch.database

    def _upgrade_from(self, found: Versions) -> Upgrade:
        """Migrates the store, and rebuilds outdated projections. The caller holds the write lock.

        The engines that were running can no longer commit. Their leases are deleted, so that their
        runs can be taken over at once.
        """
        database, self._versions = self.database, our_versions()
        migrate(database, found.format, projections_version())
        if rebuilt := found.projections != projections_version():
            rebuild(self, refuse_newer=True)
        [(engines,)] = database.execute(
            f"SELECT count(*) FROM retinue_engines WHERE expires > {database.clock}"
        )
        database.execute("DELETE FROM retinue_engines")
        return Upgrade(found.format, FORMAT, rebuilt, engines)

    def poll_head(self) -> int:
        """Does as `head` outside any transaction. It checks no version, and so costs little."""
        with (
            self._reader.turn() as database,
            database.transaction(write=False, first=[(f"SELECT {self._position}", ())]) as rows,
        ):
            return rows[0][0][0] or 0

    def peek(self, span: LogSpan) -> list[TreeChange]:
        query = changes_query(self._writer.database, span)
        with self._transaction(self._writer, write=False, queries=[query]) as (_, [rows]):
            return as_changes(rows)

    def shared_rows(self, now: float, *, declares: bool) -> tuple[float, dict[str, bytes]]:
        if self._shared_until <= (now := self._database_time or now):
            return now, {}
        query = "SELECT name, state FROM retinue_model_limits WHERE expires > ?"
        return now, {name: as_bytes(state) for name, state in self.database.execute(query, (now,))}

    def save_shared_rows(self, rows: Sequence[SharedRow], now: float) -> None:
        self.database.insert(
            "retinue_model_limits (name, state, expires)",
            rows,
            "ON CONFLICT (name) DO UPDATE SET state = excluded.state, expires = excluded.expires",
        )
        if any(row.expires < math.inf for row in rows):
            expired = "DELETE FROM retinue_model_limits WHERE expires <= ?"
            self.database.execute_later(expired, (now,))

    def forget(self, within: str) -> None:
        agents, bounds = f"retinue_agents WHERE {WITHIN}", (within, within + PAST_HEX)
        for table in ("retinue_bookmarks", "retinue_snapshots"):
            statement = f"DELETE FROM {table} WHERE stream IN (SELECT id FROM {agents})"
            self.database.execute(statement, bounds)
        self.database.execute(f"DELETE FROM {agents}", bounds)
        self.save_metadata((), [within])
        # This comes before the commit, so that a kill cannot leave the tree in the cache.
        with suppress(StoreUnavailable):
            remove_cache(self.database)
        self._has_erased = True

    def scrub(self) -> None:
        with self._writer.turn() as database:
            database.scrub()
            if self._has_erased:  # A query may have filled the cache again before the commit.
                remove_cache(database)
                self._has_erased = False


def _checked_versions(database: Database) -> Versions:
    """Reads a store's versions. Raises `Outdated` if a move has closed the store to this access."""
    versions = read_versions(database)
    if versions.closed_as:
        check_move(database)
    return versions


def scratch_store() -> SqlStore:
    """Returns an empty temporary store, into which a log can be folded or replayed.

    The store moves to disk as it grows, so the log can be of any size.
    """
    return SqlStore(Sqlite(TEMPORARY, "create"))
