"""Implements `Database` on one SQLite file, in WAL mode and synced to disk at every commit.

The store's lock (see `sql.py`) is SQLite's own lock, which a write transaction takes with `BEGIN
IMMEDIATE`. In WAL mode, readers and the writer do not block each other. The operating system
releases the lock if its process dies. Nothing can take the lock from a process that is only frozen,
so such a process blocks all other writers until it resumes or dies.
"""

import select
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteCursor, SQLiteDatastore

from ...domain.errors import StoreUnavailable
from ...domain.events.codec import BLANK_END, ERASED, FIELDS_AT, SALT
from ...projections.layouts import projections_version
from .database import (
    LOCK_SECONDS,
    Access,
    Changes,
    NotADatabase,
    Sql,
    Stopwatch,
    create_store,
    fault,
    is_store,
    no_store,
    stayed_locked,
)
from .sqlite_file import StoreFile

MEMORY = ":memory:"
# The location of a private database that moves to disk when it outgrows its cache, and that is
# deleted when it is closed.
TEMPORARY = ""
POLL_SECONDS = 0.025
# SQLite waits for a lock this long at a time, so that a wait can be cut short between two tries.
BUSY_SECONDS = 0.25
ROWS_PER_STATEMENT = 64

_SETTINGS = (
    "synchronous = FULL",
    # On macOS, a plain fsync only writes as far as the drive's cache.
    "fullfsync = ON",
    # Without this, each statement that writes many rows keeps its undo log in a file.
    "temp_store = MEMORY",
    "cache_size = -16000",
    "wal_autocheckpoint = 4000",
)
_REFUSE = "BEGIN SELECT RAISE(ABORT, 'events are append-only'); END"
# The log is the eventsourcing library's table. Its rowid is declared as a column, so that a dump
# keeps the positions. Triggers keep the table append-only. The only update that they allow is the
# blanking of an erased event.
_LOG = (
    """CREATE TABLE stored_events (
        originator_id TEXT NOT NULL, originator_version INTEGER NOT NULL, topic TEXT NOT NULL,
        state BLOB NOT NULL, rowid INTEGER PRIMARY KEY AUTOINCREMENT CHECK (rowid > 0),
        UNIQUE (originator_id, originator_version))""",
    f"""CREATE TRIGGER retinue_no_update BEFORE UPDATE ON stored_events WHEN NOT (
        (NEW.rowid, NEW.originator_id, NEW.originator_version, NEW.topic)
            = (OLD.rowid, OLD.originator_id, OLD.originator_version, OLD.topic)
        AND substr(NEW.state, -{BLANK_END}, {len(ERASED)}) IS x'{ERASED.hex()}'
        AND hex(substr(NEW.state, 1, length(NEW.state) - {BLANK_END})) = hex(substr(
            CAST(OLD.state AS BLOB), 1, length(NEW.state) - {BLANK_END}))) {_REFUSE}""",
    # Counts the rows that have been blanked, and the blanked rows whose old content has also been
    # removed from the files.
    "CREATE TABLE retinue_scrubbing (blanked INTEGER NOT NULL, scrubbed INTEGER NOT NULL)",
    "INSERT INTO retinue_scrubbing VALUES (0, 0)",
    """CREATE TRIGGER retinue_blanked AFTER UPDATE ON stored_events
        BEGIN UPDATE retinue_scrubbing SET blanked = blanked + 1; END""",
    f"CREATE TRIGGER retinue_no_delete BEFORE DELETE ON stored_events {_REFUSE}",
    # INSERT OR REPLACE deletes a row without running the delete trigger, so it needs its own.
    f"""CREATE TRIGGER retinue_no_replace BEFORE INSERT ON stored_events
        WHEN EXISTS (SELECT 1 FROM stored_events WHERE rowid = NEW.rowid) OR EXISTS (
            SELECT 1 FROM stored_events WHERE originator_id = NEW.originator_id
            AND originator_version = NEW.originator_version) {_REFUSE}""",
)


class _SqliteInOurTransaction(SQLiteDatastore):
    """A datastore that makes eventsourcing's recorder read in our transaction, not in its own."""

    def __init__(self, name: str, connection: sqlite3.Connection) -> None:
        super().__init__(MEMORY, originator_id_type="text")
        self._name, self._connection = name, connection

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[SQLiteCursor]:
        try:
            cursor = self._connection.cursor()
            cursor.row_factory = sqlite3.Row
            yield SQLiteCursor(cursor)
        except sqlite3.Error as error:
            raise _fault(self._name, error) from error


class _Polling:
    """The `Changes` of an SQLite store. SQLite does not announce commits, so `wait` only pauses."""

    def wait(self, unless: int, *, seconds_apart: float) -> None:
        poll = select.poll()
        poll.register(unless, select.POLLIN)
        poll.poll(max(seconds_apart, POLL_SECONDS) * 1000)

    def close(self) -> None:
        """Does nothing, because there is nothing to release."""


class Sqlite:
    """A `Database` on one SQLite connection. `location` is a path, `MEMORY` or `TEMPORARY`."""

    events_table = "stored_events"
    position_column = "rowid"
    searched_body = f"CAST(substr(state, instr(state, x'{SALT.hex()}') + {FIELDS_AT}) AS TEXT)"
    clock = "((julianday('now') - 2440587.5) * 86400)"
    has_own_clock = False
    tuning: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()

    def __init__(self, location: str, access: Access) -> None:
        self.name, self.access, self.patience = location, access, float(LOCK_SECONDS)
        self._file = None if location in (MEMORY, TEMPORARY) else StoreFile(Path(location), access)
        self.location = str(self._file.path) if self._file else None
        self.address = self.location or location
        self.types = {"text": "TEXT", "bytes": "BLOB"}
        self._connect()
        try:
            self._set_up(access)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(
        self, *, write: bool, shares: bool = False, first: Sequence[Sql] = ()
    ) -> Iterator[list[list[Any]]]:
        try:
            self._check_file_before(write=write)
            self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield [self.execute(*query) for query in first]
            self.execute("COMMIT")
            if self._file:
                self._file.check_still_in_place() if write else self._file.check_unchanged()
        except BaseException:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            raise

    @contextmanager
    def spilling(self) -> Iterator[None]:
        self.execute("PRAGMA temp_store = FILE")
        try:
            yield
        finally:
            self.execute("PRAGMA temp_store = MEMORY")

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Runs a statement, and repeats it while another connection's lock is in its way."""
        waited = None
        while True:
            try:
                return self._connection.execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                waited = waited or Stopwatch()
                if not _is_busy(error) or waited.seconds() > self.patience:
                    raise _fault(self.name, error) from error
                time.sleep(0.001)  # For some statements, SQLite itself does not wait at all.

    def execute_later(self, statement: str, parameters: Sequence[Any] = ()) -> None:
        self.execute(statement, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        # `executemany` would release the GIL for every row, and a busy event loop then keeps the
        # GIL for 5 ms each time. One statement with many rows avoids most of these waits.
        one_row = f"({','.join('?' * len(rows[0]))})"
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            batch = rows[start : start + ROWS_PER_STATEMENT]
            statement = (
                f"INSERT INTO {into} VALUES {','.join([one_row] * len(batch))} {on_conflict}"
            )
            self.execute(statement, list(chain.from_iterable(batch)))

    def tables(self) -> set[str]:
        return {name for (name,) in self.execute("SELECT name FROM sqlite_master")}

    def identity(self) -> object:
        return self._file.identity() if self._file else self

    def keeping_privileges(
        self, tables: Sequence[str], *, like: str
    ) -> AbstractContextManager[None]:
        """Does nothing, because SQLite has no roles."""
        return nullcontext()

    def another(self) -> "Sqlite":
        assert self.location is not None
        return Sqlite(self.location, "write")

    def changes(self) -> Changes:
        return _Polling()

    def text_channel(self) -> None:
        """Returns None, because SQLite cannot pass streamed text between engines."""

    def scrub(self) -> None:
        """Rewrites the database file and empties the write-ahead log, if rows have been blanked.

        Until then, the erased bytes can remain in free pages and in the write-ahead log.
        """
        try:
            [(blanked, scrubbed)] = self.execute("SELECT blanked, scrubbed FROM retinue_scrubbing")
            if blanked == scrubbed:
                return
            # VACUUM makes a temporary copy of the whole store.
            with self.spilling():
                self.execute("VACUUM")
            waited = Stopwatch()
            while self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                if waited.seconds() > self.patience:
                    raise StoreUnavailable("a long read is in the way")
                time.sleep(0.001)
            self.execute("UPDATE retinue_scrubbing SET scrubbed = max(scrubbed, ?)", (blanked,))
        except StoreUnavailable as error:
            raise StoreUnavailable(
                f"the files of {self.name} still hold what was erased ({error}); erase again"
            ) from None

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> None:
        try:
            self._connection = sqlite3.connect(
                self._file.uri() if self._file else self.name,
                uri=True,
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=512,
            )
            if self._file and self._file.is_unshared:
                # In this mode, SQLite keeps the index of the write-ahead log in its own memory.
                self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        except (sqlite3.Error, OSError) as error:
            raise fault(self.name, error) from None
        # Invalid UTF-8 is replaced. Otherwise one damaged row would make a whole query fail.
        self._connection.text_factory = partial(str, errors="replace")
        self.recorder = SQLiteApplicationRecorder(
            _SqliteInOurTransaction(self.name, self._connection)
        )

    def _check_file_before(self, *, write: bool) -> None:
        if self._file and write:
            # A commit to the old write-ahead log could corrupt a store that has replaced this one.
            self._file.check_still_in_place()
        elif self._file and self._file.needs_new_connection():
            self._connection.close()
            self._connect()

    def _set_up(self, access: Access) -> None:
        """Checks the store, configures the connection, and creates the tables if that is needed."""
        if self.name == TEMPORARY:
            # Copying the pages takes a sixth of the time that creating the tables does.
            _empty_store(projections_version())._connection.backup(self._connection)
        with self.transaction(write=False):
            exists = is_store(self)
        if not exists and access != "create":
            raise no_store(self.name)
        mode = "query_only = ON" if access == "read" else "journal_mode = WAL"
        for setting in (*_SETTINGS, mode):
            self.execute(f"PRAGMA {setting}")
        if access == "read":
            return
        # This also makes SQLite open the write-ahead log of a store that has only now got one.
        with self.transaction(write=not exists):
            if not is_store(self):
                create_store(self, _LOG)
        if self._file:
            self._file.remember()


@cache
def _empty_store(projections: str) -> Sqlite:
    """The one empty store, with that version of the projections, that temporary stores copy."""
    return Sqlite(MEMORY, "create")


def _fault(name: str, error: sqlite3.Error) -> StoreUnavailable:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
        return NotADatabase(
            f"{name} is not a Retinue store; name another store (an evidence file can only be read)"
        )
    return stayed_locked(name) if _is_busy(error) else fault(name, error)


def _is_busy(error: sqlite3.Error) -> bool:
    return str(getattr(error, "sqlite_errorname", "")).startswith("SQLITE_BUSY")
