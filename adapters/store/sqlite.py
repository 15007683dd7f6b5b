"""Implements `Database` on one SQLite file, in WAL mode and synced to disk at every commit.

The write lock (see `sql.py`) is SQLite's own lock, which a write transaction takes with `BEGIN
IMMEDIATE`. In WAL mode, readers and the writer do not block each other. The operating system
releases the lock if its process dies. Nothing can take the lock from a process that is only frozen,
so such a process blocks all other writers until it resumes or dies.

Never open a store's file with `open()` in a process that uses the store. Closing any descriptor of
the file releases all the process's locks on it.
"""

import os
import select
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteCursor, SQLiteDatastore

from ...domain.errors import StoreUnavailable
from ...domain.events.codec import BLANK_END, ERASED
from .database import (
    LOCK_SECONDS,
    Access,
    Changes,
    create_store,
    fault,
    is_store,
    no_store,
    not_a_store,
)

MEMORY = ":memory:"
# The location of a private database that moves to disk when it outgrows its cache, and that is
# deleted when it is closed.
TEMPORARY = ""
POLL_SECONDS = 0.025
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

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(MEMORY, originator_id_type="text")
        self._connection = connection

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[SQLiteCursor]:
        cursor = self._connection.cursor()
        cursor.row_factory = sqlite3.Row
        yield SQLiteCursor(cursor)


class _Polling:
    """The `Changes` of an SQLite store. SQLite does not announce commits, so `wait` only pauses."""

    def wait(self, unless: int) -> None:
        poll = select.poll()
        poll.register(unless, select.POLLIN)
        poll.poll(POLL_SECONDS * 1000)

    def close(self) -> None:
        """Does nothing, because there is nothing to release."""


class Sqlite:
    """A `Database` on one SQLite connection. `location` is a path, `MEMORY` or `TEMPORARY`."""

    events_table = "stored_events"
    position_column = "rowid"
    clock = "((julianday('now') - 2440587.5) * 86400)"
    tuning: tuple[str, ...] = ()
    announcing: tuple[str, ...] = ()

    def __init__(self, location: str, access: Access) -> None:
        self.name, self.access = location, access
        self.location = None if location in (MEMORY, TEMPORARY) else str(Path(location).resolve())
        self.types = {"text": "TEXT", "bytes": "BLOB"}
        uri = location if location in (MEMORY, TEMPORARY) else _prepare_file(Path(location), access)
        try:
            self._connection = sqlite3.connect(
                uri,
                uri=True,
                timeout=LOCK_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=512,
            )
        except sqlite3.Error as error:
            raise fault(location, error) from None
        # Invalid UTF-8 is replaced. Otherwise one damaged row would make a whole query fail.
        self._connection.text_factory = partial(str, errors="replace")
        self.recorder = SQLiteApplicationRecorder(_SqliteInOurTransaction(self._connection))
        try:
            self._set_up(access)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, write: bool, first: str = "") -> Iterator[list[Any]]:
        try:
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield self.execute(first) if first else []
            self._connection.execute("COMMIT")
        except BaseException as error:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            if isinstance(error, sqlite3.Error):
                raise self._fault(error) from error
            raise

    @contextmanager
    def spilling(self) -> Iterator[None]:
        self.execute("PRAGMA temp_store = FILE")
        try:
            yield
        finally:
            self.execute("PRAGMA temp_store = MEMORY")

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._connection.execute(statement, parameters).fetchall()

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        # `executemany` would release the GIL for every row, and a busy event loop then keeps the
        # GIL for 5 ms each time. One statement with many rows avoids most of these waits.
        one_row = f"({','.join('?' * len(rows[0]))})"
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            batch = rows[start : start + ROWS_PER_STATEMENT]
            statement = (
                f"INSERT INTO {into} VALUES {','.join([one_row] * len(batch))} {on_conflict}"
            )
            self._connection.execute(statement, list(chain.from_iterable(batch)))

    def tables(self) -> set[str]:
        return {name for (name,) in self.execute("SELECT name FROM sqlite_master")}

    def keeping_privileges(
        self, tables: Sequence[str], *, like: str
    ) -> AbstractContextManager[None]:
        """Does nothing, because SQLite has no roles."""
        return nullcontext()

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
            [(busy, _, _)] = self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if busy:
                raise sqlite3.OperationalError("a long read is in the way")
            self.execute("UPDATE retinue_scrubbing SET scrubbed = max(scrubbed, ?)", (blanked,))
        except sqlite3.Error as error:
            raise StoreUnavailable(
                f"the files of {self.name} still hold what was erased ({error}); erase again"
            ) from None

    def close(self) -> None:
        self._connection.close()

    def _set_up(self, access: Access) -> None:
        """Checks the store, configures the connection, and creates the tables if that is needed."""
        with self.transaction(write=False):
            exists = is_store(self)
        if not exists and access != "create":
            raise no_store(self.name)
        try:
            for setting in _SETTINGS:
                self.execute(f"PRAGMA {setting}")
            if access == "read":
                self.execute("PRAGMA query_only = ON")
            else:
                self._use_wal()
        except sqlite3.Error as error:
            raise self._fault(error) from None
        if not exists:
            with self.transaction(write=True):
                if not is_store(self):
                    create_store(self, _LOG)

    def _use_wal(self) -> None:
        """Switches the database to WAL mode, and retries while another connection holds a lock.

        SQLite does not wait for a lock itself when it changes the journal mode.
        """
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _fault(self, error: sqlite3.Error) -> StoreUnavailable:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            return not_a_store(self.name)
        return fault(self.name, error)


def _prepare_file(path: Path, access: Access) -> str:
    """Checks a store's path, and returns a URI with which SQLite opens but never creates the file.

    With the access "create", a missing file is created here, and only its owner may use it.
    """
    try:
        if path.is_dir():
            raise StoreUnavailable(
                f"{path} is a folder; a store is a file such as {path / 'store.db'}"
            )
        if access != "create" and not path.exists():
            raise no_store(str(path))
        # SQLite would treat a file of one byte as an empty database.
        if path.exists() and path.stat().st_size == 1:
            raise not_a_store(str(path))
        if not path.parent.is_dir():
            raise StoreUnavailable(
                f"cannot create a store at {path}: there is no folder {path.parent}"
            )
        # An existing file must not be opened here, because closing any descriptor of a file
        # releases this process's locks on it. O_EXCL ensures that only a new file is opened.
        if access == "create":
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        return f"{path.absolute().as_uri()}?mode=rw"
    except (OSError, ValueError) as error:
        raise fault(str(path), error) from None
