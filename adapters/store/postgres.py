"""A store in a PostgreSQL database, in the first schema of the connection's search path."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import psycopg
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row, tuple_row

from ...domain.errors import Forbidden, InvalidInput, StoreUnavailable
from ...domain.events.codec import BLANK_END, ERASED
from .database import (
    LOCK_SECONDS,
    Access,
    create_store,
    fault,
    is_store,
    no_store,
)
from .listening import CHANNEL, Listener
from .privileges import keeping_privileges
from .text_channel import Notifications

FROZEN_SECONDS = LOCK_SECONDS - 5

# Engines listen on the first channel. The eventsourcing library listens on the table's name.
_ANNOUNCE = f"""
    CREATE OR REPLACE FUNCTION retinue_announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_notify('{CHANNEL}', TG_TABLE_SCHEMA || ' ' || max(notification_id)) FROM added;
        PERFORM pg_notify(TG_TABLE_NAME, '');
        RETURN NULL; END $$"""
# The eventsourcing library's table for an application named Retinue.
_LOG = (
    """CREATE TABLE retinue_events (
        originator_id {text} NOT NULL, originator_version BIGINT NOT NULL, topic TEXT NOT NULL,
        state BYTEA NOT NULL, notification_id BIGINT NOT NULL UNIQUE CHECK (notification_id > 0),
        PRIMARY KEY (originator_id, originator_version))""",
    """CREATE FUNCTION retinue_refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE EXCEPTION 'events are append-only'; END $$""",
    """CREATE TRIGGER retinue_append_only BEFORE DELETE OR TRUNCATE ON retinue_events
        FOR EACH STATEMENT EXECUTE FUNCTION retinue_refuse()""",
    f"""CREATE TRIGGER retinue_no_update BEFORE UPDATE ON retinue_events FOR EACH ROW WHEN (NOT (
        (NEW.notification_id, NEW.originator_id, NEW.originator_version, NEW.topic)
            = (OLD.notification_id, OLD.originator_id, OLD.originator_version, OLD.topic)
        AND substr(NEW.state, 1, greatest(length(NEW.state) - {BLANK_END - len(ERASED)}, 0))
            = substr(OLD.state, 1, greatest(length(NEW.state) - {BLANK_END}, 0))
            || decode('{ERASED.hex()}', 'hex'))) EXECUTE FUNCTION retinue_refuse()""",
    _ANNOUNCE,
    """CREATE TRIGGER retinue_announce AFTER INSERT ON retinue_events REFERENCING NEW TABLE AS added
        FOR EACH STATEMENT EXECUTE FUNCTION retinue_announce()""",
)
# An advisory lock keeps positions in commit order as a table lock would, and lets vacuum run.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    " SELECT pg_advisory_xact_lock(hashtext('retinue'), hashtext(current_schema()))"
)
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SESSION = f"""
    SET lock_timeout = '{LOCK_SECONDS}s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'"""
# A client that is frozen while it holds the write lock is cut off before the others give up,
# whether the server is waiting to hear from it or to send to it.
_WRITER_SESSION = f"""
    SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
    SET tcp_user_timeout = '{FROZEN_SECONDS}s'"""
_CONNECTION_DEFAULTS = {
    "application_name": "retinue",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_ARRAY_OF = {str: "text[]", type(None): "text[]", int: "bigint[]", bytes: "bytea[]"}


class _PostgresInOurTransaction(PostgresDatastore):
    """Has the library's recorder read in our transaction instead of on its pool."""

    def __init__(self, database: "Postgres", schema: str) -> None:
        super().__init__("", "", "", "", "", schema=schema, originator_id_type="text")
        self._database = database

    def register_type_adapters(self) -> None:
        """Only the library's own inserts need them."""

    @contextmanager
    def get_connection(self) -> Iterator[psycopg.Connection[DictRow]]:
        yield self._database.connection


class Postgres:
    events_table = "retinue_events"
    position_column = "notification_id"
    clock = "extract(epoch FROM clock_timestamp())"
    # The planner's statistics would keep samples of what has been erased.
    tuning: tuple[str, ...] = tuple(
        f"ALTER TABLE {table} ALTER state SET STATISTICS 0"
        for table in (events_table, "retinue_agents", "retinue_snapshots")
    )
    announcing: tuple[str, ...] = (_ANNOUNCE,)

    def __init__(self, url: str, access: Access) -> None:
        try:
            settings = conninfo_to_dict(url)
        except psycopg.Error:  # Its message repeats the URL, password and all.
            raise InvalidInput(
                "the store's URL is malformed; write postgresql://USER@HOST:PORT/DATABASE"
            ) from None
        self._settings: dict[str, Any] = {**_CONNECTION_DEFAULTS, **settings}
        self.access = access
        self._buffered: dict[str, tuple[str, list[list[Any]]]] = {}
        self.location: str | None = url
        host = str(settings.get("host", "")).rpartition("@")[
            2
        ]  # After an unescaped @ in a password.
        port = f":{settings['port']}" if "port" in settings else ""
        self.name = f"postgresql://{host}{port}/{settings.get('dbname', '')}"
        self.types = {"text": 'TEXT COLLATE "C"', "bytes": "BYTEA"}
        self._connection: psycopg.Connection[DictRow] | None = None
        try:
            self._schema = self._set_up()
        except BaseException:
            self.close()
            raise
        self.recorder = PostgresApplicationRecorder(
            _PostgresInOurTransaction(self, self._schema), events_table_name=self.events_table
        )

    @property
    def connection(self) -> psycopg.Connection[DictRow]:
        assert self._connection, "statements run inside a transaction"
        self._flush_inserts()
        return self._connection

    @contextmanager
    def transaction(self, *, write: bool, first: str = "") -> Iterator[list[Any]]:
        self._buffered.clear()
        try:
            cursor = self._begin(f"{_BEGIN_WRITE if write else _BEGIN_READ}; {first}")
            yield cursor.set_result(-1).fetchall() if first else []
            self.connection.commit()
        except psycopg.Error as error:
            self.close()
            denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
            raise fault(self.name, error, Forbidden if denied else StoreUnavailable) from None
        except BaseException:
            self._buffered.clear()
            with suppress(psycopg.Error):
                self.connection.rollback()
            raise

    def spilling(self) -> AbstractContextManager[None]:
        return nullcontext()

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        cursor = self.connection.cursor(row_factory=tuple_row, binary=True)
        query = statement.replace("?", "%s") if parameters else statement
        cursor.execute(query.encode(), parameters or None)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """Holds the rows back until something is read or committed, to spare round trips."""
        if into in self._buffered:
            self._flush_inserts()
        arrays = ", ".join(f"%b::{_ARRAY_OF[type(value)]}" for value in rows[0])
        statement = f"INSERT INTO {into} SELECT * FROM unnest({arrays}) {on_conflict}"
        self._buffered[into] = statement, [list(column) for column in zip(*rows, strict=True)]

    def _flush_inserts(self) -> None:
        if buffered := list(self._buffered.values()):
            self._buffered.clear()
            parts = ", ".join(f"part{at} AS ({insert})" for at, (insert, _) in enumerate(buffered))
            self.execute(
                f"WITH {parts} SELECT", [each for _, columns in buffered for each in columns]
            )

    def tables(self) -> set[str]:
        tables = self.execute(
            "SELECT tablename::text FROM pg_tables"
            " WHERE schemaname = current_schema() AND starts_with(tablename, 'retinue_')"
        )
        return {name for (name,) in tables}

    def keeping_privileges(
        self, tables: Sequence[str], *, like: str
    ) -> AbstractContextManager[None]:
        return keeping_privileges(self.execute, tables, like)

    def changes(self) -> Listener:
        return Listener(partial(psycopg.connect, autocommit=True, **self._settings), self._schema)

    def text_channel(self) -> Notifications:
        return Notifications(self._settings)

    def scrub(self) -> None:
        """Old rows and the write-ahead log are the server's to remove."""

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _begin(self, statements: str) -> psycopg.Cursor[Any]:
        """A connection that the server dropped while it was idle is replaced at once."""
        if self._connection:
            try:
                return _run(self._connection, statements)
            except psycopg.OperationalError:
                if not self._connection.closed:
                    raise
        self._connection = psycopg.connect(autocommit=True, row_factory=dict_row, **self._settings)
        session = _SESSION if self.access == "read" else f"{_SESSION}; {_WRITER_SESSION}"
        _run(self._connection, session)
        return _run(self._connection, statements)

    def _set_up(self) -> str:
        with self.transaction(write=False):
            exists = is_store(self)
            [(schema,)] = self.execute("SELECT current_schema()::text")
        if not exists:
            if self.access != "create":
                raise no_store(self.name)
            with self.transaction(write=True):
                if not is_store(self):
                    create_store(self, _LOG)
        return str(schema)


def _run(connection: psycopg.Connection[Any], statements: str) -> psycopg.Cursor[Any]:
    """In one round trip. Under READ COMMITTED, each sees what was committed before it began."""
    return connection.cursor(row_factory=tuple_row).execute(statements.encode(), prepare=False)
