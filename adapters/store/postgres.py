"""Implements `Database` on PostgreSQL, in the first schema of the connection's search path.

The store's lock (see `sql.py`) is an advisory lock on the schema's name, so stores in different
schemas do not block each other. A write transaction takes the lock first, and the server releases
it when the transaction ends. An engine's ordinary transactions share that lock, and lock only their
own trees (see `postgres_store.py`). Write transactions use READ COMMITTED, so that the statements
after a lock see everything that its previous holder committed. Read transactions use REPEATABLE
READ, which gives them one snapshot, and take no lock.

The server disconnects a client that freezes while it holds a lock, after `FROZEN_SECONDS`. That is
shorter than `LOCK_SECONDS`, so the other writers get the lock before they time out.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

from ...domain.errors import Forbidden, InvalidInput, StoreUnavailable, Unresponsive
from ...domain.events.codec import BLANK_END, ERASED, FIELDS_AT, SALT
from .database import (
    LOCK_SECONDS,
    Access,
    Sql,
    create_store,
    fault,
    is_store,
    no_store,
    stayed_locked,
)
from .listening import Listener
from .postgres_connection import SILENT_SECONDS, ImpatientConnection, ServerIsSilent, check_usable
from .postgres_functions import FUNCTIONS, lock_key
from .postgres_pipeline import Pipeline
from .privileges import keeping_privileges
from .text_channel import Notifications

FROZEN_SECONDS = LOCK_SECONDS - 5
_ESCAPE_PASSWORD = "in a password, write @ as %40 and / as %2F"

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
    *FUNCTIONS,
    """CREATE TRIGGER retinue_announce AFTER INSERT ON retinue_events REFERENCING NEW TABLE AS added
        FOR EACH STATEMENT EXECUTE FUNCTION retinue_announce()""",
)
_BEGIN_READ: Sql = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ()
_BEGIN_WRITE: Sql = "BEGIN ISOLATION LEVEL READ COMMITTED", ()
_LOCK_STORE: Sql = f"SELECT pg_advisory_xact_lock({lock_key('retinue')})", ()
_SHARE_STORE: Sql = f"SELECT pg_advisory_xact_lock_shared({lock_key('retinue')})", ()
_SESSION = f"""
    SET lock_timeout = '{LOCK_SECONDS}s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'"""
# These settings disconnect a client that is frozen while it holds a lock. The first applies when
# the server is waiting for the client, and the second when the server is sending to it. The others
# notice a client whose machine has gone.
_WRITER_SESSION = f"""
    SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
    SET tcp_user_timeout = '{FROZEN_SECONDS}s';
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"""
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
    functions: tuple[str, ...] = FUNCTIONS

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
        # The statements that will be sent with the next query or with the commit.
        self._later: list[Sql] = []
        self.location: str | None = url
        host = settings.get("host", "")
        port = f":{settings['port']}" if "port" in settings else ""
        self.name = f"postgresql://{host}{port}/{settings.get('dbname', '')}"
        self.types = {"text": 'TEXT COLLATE "C"', "bytes": "BYTEA"}
        self._connection: psycopg.Connection[DictRow] | None = None
        self._is_open = False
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
        """The open connection, once all earlier statements have run."""
        self._send_earlier().leave()
        assert self._connection
        return self._connection

    @contextmanager
    def transaction(
        self, *, write: bool, shares: bool = False, first: Sequence[Sql] = ()
    ) -> Iterator[list[list[Any]]]:
        self._later.clear()
        begin = (_BEGIN_WRITE, _SHARE_STORE if shares else _LOCK_STORE) if write else (_BEGIN_READ,)
        try:
            with self.reporting_errors():
                answers = self._begin((*begin, *first))[len(begin) :]
            yield answers
            if self._is_open and (self._later or self._pipeline.has_written):
                self.commit_with()
        except BaseException as error:
            if not isinstance(error, Exception):  # An exchange with the server may be half done.
                self.close()
            raise
        finally:
            # Nothing depends on the end of a transaction that stores nothing.
            if self._connection and self._is_open:
                with suppress(StoreUnavailable), self.reporting_errors():
                    self._pipeline.send_without_waiting("ROLLBACK")

    def commit_with(self, query: Sql | None = None) -> list[Any]:
        """Runs a last query and commits, without a pause in which this client could freeze.

        The query's parameters may be large, so they go ahead in a cursor, which runs nothing yet.
        """
        if query:
            self.execute_later(f"DECLARE retinue_last NO SCROLL CURSOR FOR {query[0]}", query[1])
        with self.reporting_errors():
            pipeline = self._send_earlier()
            pipeline.add_inseparably(*["FETCH ALL retinue_last"] * bool(query), "COMMIT")
            answers = pipeline.answers()
        self._is_open = False
        return answers[-2] if query else []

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
        return self.execute_together((statement, parameters))[0]

    def execute_together(self, *statements: Sql) -> list[list[Any]]:
        """Runs statements in one round trip, and returns the rows of each."""
        with self.reporting_errors():
            pipeline = self._send_earlier()
            pipeline.add(*statements)
            return pipeline.answers()[-len(statements) :]

    def execute_later(self, statement: str, parameters: Sequence[Any] = ()) -> None:
        self._later.append((statement, parameters))

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        table, columns = as_table(rows)
        self.execute_later(f"INSERT INTO {into} SELECT * FROM {table} {on_conflict}", columns)

    def _send_earlier(self) -> Pipeline:
        """Gives the pipeline the statements that were left for later."""
        if self._connection is None:
            raise psycopg.OperationalError("the connection was lost earlier in this transaction")
        later, self._later = self._later, []
        self._pipeline.add(*later)
        return self._pipeline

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

    def _begin(self, statements: Sequence[Sql]) -> list[list[Any]]:
        """Runs the statements that begin a transaction, and connects first if necessary.

        If the server dropped the connection while it was idle, a new connection is opened at once.
        """
        self._is_open = True
        if self._connection:
            try:
                return self._pipeline.begin(statements)
            except psycopg.Error as error:
                was_dropped = self._connection.closed or error.diag.severity_nonlocalized == "FATAL"
                if isinstance(error, ServerIsSilent) or not was_dropped:
                    raise
                self.close()
        # psycopg prepares no statement, because it would also discard those of the pipeline.
        self._connection = self._connect(row_factory=dict_row, prepare_threshold=None)
        session = _SESSION if self.access == "read" else f"{_SESSION}; {_WRITER_SESSION}"
        self._connection.execute(session.encode())
        self._pipeline: Pipeline = Pipeline(self._connection)
        return self._pipeline.begin(statements)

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


def as_table(rows: Sequence[Sequence[Any]]) -> Sql:
    """SQL for a table with these rows. Each column is one parameter."""
    arrays = ", ".join(f"?::{_ARRAY_OF[type(value)]}" for value in rows[0])
    return f"unnest({arrays})", [list(column) for column in zip(*rows, strict=True)]
