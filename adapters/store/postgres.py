"""Implements `Database` on PostgreSQL, in the first schema of the connection's search path.

The write lock (see `sql.py`) is an advisory lock on the schema's name, so stores in different
schemas do not block each other. A write transaction takes the lock first, and the server releases
it when the transaction ends. Write transactions use READ COMMITTED, so that the statements after
the lock see everything that the previous writer committed. Read transactions use REPEATABLE READ,
which gives them one snapshot, and do not take the write lock.

The server disconnects a client that freezes while it holds the lock, after `FROZEN_SECONDS`. That
is shorter than `LOCK_SECONDS`, so the other writers get the lock before they time out.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row, tuple_row

from ...domain.errors import Forbidden, InvalidInput, StoreUnavailable, Unresponsive
from ...domain.events.codec import BLANK_END, ERASED, FIELDS_AT, SALT
from .database import (
    LOCK_SECONDS,
    Access,
    create_store,
    fault,
    is_store,
    no_store,
    stayed_locked,
)
from .listening import CHANNEL, Listener
from .postgres_connection import SILENT_SECONDS, ImpatientConnection, ServerIsSilent, check_usable
from .privileges import keeping_privileges
from .text_channel import Notifications

FROZEN_SECONDS = LOCK_SECONDS - 5
_ESCAPE_PASSWORD = "in a password, write @ as %40 and / as %2F"

# The trigger function that announces new events on two channels. Engines listen on the first
# channel. The eventsourcing library listens on the second, which has the table's name.
_ANNOUNCE = f"""
    CREATE OR REPLACE FUNCTION retinue_announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_notify('{CHANNEL}', TG_TABLE_SCHEMA || ' ' || max(notification_id)) FROM added;
        PERFORM pg_notify(TG_TABLE_NAME, '');
        RETURN NULL; END $$"""
# The log is the table that the eventsourcing library uses for an application named Retinue.
# Triggers keep it append-only. The only update that they allow is the blanking of an erased event.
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
# An advisory lock keeps positions in commit order, as a table lock would, but does not block
# vacuum.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    " SELECT pg_advisory_xact_lock(hashtext('retinue'), hashtext(current_schema()))"
)
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SESSION = f"""
    SET lock_timeout = '{LOCK_SECONDS}s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'"""
# These settings disconnect a client that is frozen while it holds the write lock. The first applies
# when the server is waiting for the client, and the second when the server is sending to it.
_WRITER_SESSION = f"""
    SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
    SET tcp_user_timeout = '{FROZEN_SECONDS}s'"""
# The schema that a store would be in, and the schema of a store that it hides. The default search
# path begins with a schema of the role's name as soon as somebody creates one.
_SCHEMAS = """SELECT current_schema()::text, (
    SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('retinue_format')
    AND current_schema() = current_user
    AND starts_with(current_setting('search_path'), '"$user"'))"""
_FAULTS = (
    (psycopg.errors.InsufficientPrivilege, Forbidden),
    (psycopg.errors.ConnectionTimeout, Unresponsive),
    (ServerIsSilent, Unresponsive),
)
_CONNECTION_DEFAULTS = {
    "application_name": "retinue",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_ARRAY_OF = {
    str: "text[]",
    type(None): "text[]",
    int: "bigint[]",
    float: "float8[]",
    bytes: "bytea[]",
}


class _PostgresInOurTransaction(PostgresDatastore):
    """A datastore that makes eventsourcing's recorder read in our transaction, not on its pool."""

    def __init__(self, database: "Postgres", schema: str) -> None:
        super().__init__("", "", "", "", "", schema=schema, originator_id_type="text")
        self._database = database

    def register_type_adapters(self) -> None:
        """Does nothing, because only the library's own inserts need the type adapters."""

    @contextmanager
    def get_connection(self) -> Iterator[psycopg.Connection[DictRow]]:
        with self._database.reporting_errors():
            yield self._database.connection


class Postgres:
    """A `Database` on one PostgreSQL connection, which is reopened after an error."""

    events_table = "retinue_events"
    position_column = "notification_id"
    searched_body = (
        f"lower(convert_from(substr(state, position(decode('{SALT.hex()}', 'hex') IN state)"
        f" + {FIELDS_AT}), 'UTF8') COLLATE \"C\")"
    )
    clock = "extract(epoch FROM clock_timestamp())"
    has_own_clock = True
    # These statements turn off the planner's statistics for `state`, because the statistics would
    # keep samples of content that has been erased.
    tuning: tuple[str, ...] = tuple(
        f"ALTER TABLE {table} ALTER state SET STATISTICS 0"
        for table in (events_table, "retinue_agents", "retinue_snapshots")
    )
    announcing: tuple[str, ...] = (_ANNOUNCE,)

    def __init__(self, url: str, access: Access, *, is_checked: bool = False) -> None:
        try:
            settings = conninfo_to_dict(url)
        # The error from psycopg is not shown, because it repeats the URL with its password.
        except psycopg.Error:
            raise InvalidInput(
                "the store's URL is malformed; write postgresql://USER@HOST:PORT/DATABASE"
            ) from None
        # After an unescaped @ in a password, the rest of the password is taken for the host.
        if "@" in str(settings.get("host", ""))[1:]:
            raise InvalidInput(f"the store's URL is malformed; {_ESCAPE_PASSWORD}")
        self._settings: dict[str, Any] = {**_CONNECTION_DEFAULTS, **settings}
        self.access, self.patience = access, float(SILENT_SECONDS)
        # The inserts that have not been sent: for each table, a statement and its columns of
        # values.
        self._buffered: dict[str, tuple[str, list[list[Any]]]] = {}
        self.location: str | None = url
        host = settings.get("host", "")
        port = f":{settings['port']}" if "port" in settings else ""
        self.name = f"postgresql://{host}{port}/{settings.get('dbname', '')}"
        self.types = {"text": 'TEXT COLLATE "C"', "bytes": "BYTEA"}
        self._connection: psycopg.Connection[DictRow] | None = None
        try:
            with self.reporting_errors():
                if not is_checked:
                    check_usable(self._connect, self.name)
            self._schema = self._set_up()
        except BaseException as error:
            self.close()
            # After an unescaped / in a password, the rest of the password is taken for the
            # database's name, which the error would show.
            if isinstance(error, StoreUnavailable) and "@" in str(settings.get("dbname", "")):
                raise type(error)(f"the store cannot be opened; {_ESCAPE_PASSWORD}") from None
            raise
        in_schema = f"?options=-csearch_path%3D{self._schema}" if self._schema != "public" else ""
        self.address = self.name + in_schema
        self.recorder = PostgresApplicationRecorder(
            _PostgresInOurTransaction(self, self._schema), events_table_name=self.events_table
        )

    @property
    def connection(self) -> psycopg.Connection[DictRow]:
        """The open connection. Any buffered inserts are sent first, so that queries see them."""
        assert self._connection, "statements run inside a transaction"
        self._flush_inserts()
        return self._connection

    @contextmanager
    def transaction(self, *, write: bool, first: str = "") -> Iterator[list[Any]]:
        self._buffered.clear()
        try:
            with self.reporting_errors():
                cursor = self._begin(f"{_BEGIN_WRITE if write else _BEGIN_READ}; {first}")
                rows = cursor.set_result(-1).fetchall() if first else []
            yield rows
            with self.reporting_errors():
                self.connection.commit()
        except BaseException:
            self._buffered.clear()
            with suppress(psycopg.Error):
                if self._connection:
                    self._connection.rollback()
            raise

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Turns the driver's error into `StoreUnavailable`, and closes the connection."""
        try:
            yield
        except psycopg.Error as error:
            self.close()
            if isinstance(error, psycopg.errors.LockNotAvailable):
                raise stayed_locked(self.name) from None
            kinds = (kind for cause, kind in _FAULTS if isinstance(error, cause))
            raise fault(self.name, error, next(kinds, StoreUnavailable)) from None

    def spilling(self) -> AbstractContextManager[None]:
        return nullcontext()

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        query = statement.replace("?", "%s") if parameters else statement
        with self.reporting_errors():
            cursor = self.connection.cursor(row_factory=tuple_row, binary=True)
            cursor.execute(query.encode(), parameters or None)
            return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """Buffers the rows until the next statement or the commit, to save round trips.

        A second insert into the same table sends the buffered inserts first.
        """
        if into in self._buffered:
            self._flush_inserts()
        arrays = ", ".join(f"%b::{_ARRAY_OF[type(value)]}" for value in rows[0])
        statement = f"INSERT INTO {into} SELECT * FROM unnest({arrays}) {on_conflict}"
        self._buffered[into] = statement, [list(column) for column in zip(*rows, strict=True)]

    def _flush_inserts(self) -> None:
        """Sends all the buffered inserts as one statement."""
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

    def identity(self) -> object:
        # The time at which a server started, to the microsecond, tells servers apart.
        return self.execute(
            "SELECT pg_postmaster_start_time(), current_database()::text, current_schema()::text"
        )

    def keeping_privileges(
        self, tables: Sequence[str], *, like: str
    ) -> AbstractContextManager[None]:
        return keeping_privileges(self.execute, tables, like)

    def another(self) -> "Postgres":
        assert self.location is not None
        return Postgres(self.location, "write", is_checked=True)

    def changes(self) -> Listener:
        return Listener(self._connect, self._schema)

    def text_channel(self) -> Notifications:
        return Notifications(self._settings)

    def scrub(self) -> None:
        """Does nothing, because only the server can remove old rows and its write-ahead log."""

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self, **options: Any) -> psycopg.Connection[Any]:
        connection = ImpatientConnection.connect(autocommit=True, **options, **self._settings)
        connection.patience = lambda: self.patience
        return connection

    def _begin(self, statements: str) -> psycopg.Cursor[Any]:
        """Runs the statements that begin a transaction, and connects first if necessary.

        If the server dropped the connection while it was idle, a new connection is opened at once.
        """
        if self._connection:
            try:
                return _run(self._connection, statements)
            except psycopg.OperationalError as error:
                if isinstance(error, ServerIsSilent) or not self._connection.closed:
                    raise
        self._connection = self._connect(row_factory=dict_row)
        session = _SESSION if self.access == "read" else f"{_SESSION}; {_WRITER_SESSION}"
        _run(self._connection, session)
        return _run(self._connection, statements)

    def _set_up(self) -> str:
        """Checks the store, creates it if that is needed and allowed, and returns its schema."""
        with self.transaction(write=False):
            exists = is_store(self)
            [(schema, hidden_in)] = self.execute(_SCHEMAS)
        if hidden_in and not exists:
            raise StoreUnavailable(
                f"the store at {self.name} is in the schema {hidden_in}, and the role's own schema"
                f" {schema} hides it; add ?options=-csearch_path%3D{hidden_in} to the URL"
            )
        if not exists:
            if self.access != "create":
                raise no_store(self.name)
            with self.transaction(write=True):
                if not is_store(self):
                    create_store(self, _LOG)
        return str(schema)


def _run(connection: psycopg.Connection[Any], statements: str) -> psycopg.Cursor[Any]:
    """Runs several statements in one round trip.

    Under READ COMMITTED, each statement still sees everything that was committed before that
    statement began.
    """
    return connection.cursor(row_factory=tuple_row).execute(statements.encode(), prepare=False)
