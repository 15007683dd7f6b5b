"""Defines the `Database` protocol, and the tables that SQLite and PostgreSQL stores share.

A store has three kinds of table:

- The log is the table of events. Each database defines this table in its own module.
- The projections are derived from the log, and can be dropped and rebuilt.
- The side tables hold the store's versions, the engines' leases, the use of models' limits and the
  mark of a move.
"""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeAlias

from eventsourcing.persistence import ApplicationRecorder

from ...domain.errors import Outdated, StoreUnavailable, Unresponsive
from ...domain.events.codec import FORMAT
from ...engine.ports import TextChannel
from ...projections.layouts import projections_version

# How a store is opened: only to read, to write, or to write and be created if it is missing.
Access: TypeAlias = Literal["read", "write", "create"]

# A statement or a piece of one, and the values of its parameters.
Sql: TypeAlias = tuple[str, Sequence[Any]]

# How long a transaction waits for the write lock before it raises `Unresponsive`.
LOCK_SECONDS = 15
# How long a closing engine waits for the lock, or for a server's answer.
CLOSING_SECONDS = 2


class NotADatabase(StoreUnavailable):
    """The file is not a SQLite database. It may be an evidence file."""


class Stopwatch:
    """Measures a wait that is polled often, and leaves out the time that this process was paused.

    A process that resumes after a freeze thus gives the database a chance to answer.
    """

    def __init__(self) -> None:
        self._seconds, self._last = 0.0, time.monotonic()

    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds, self._last = self._seconds + min(now - self._last, 1), now
        return self._seconds


class Changes(Protocol):
    """A way to wait until another engine may have committed to the log."""

    def wait(self, unless: int, *, seconds_apart: float) -> int | None:
        """Waits briefly for a commit, and never raises.

        The caller wants to hear of commits no more often than `seconds_apart`.

        Returns the log's last position if the database announced it. Otherwise returns None, and
        the caller should query the position. The wait ends at once if the file descriptor `unless`
        is readable.
        """

    def close(self) -> None: ...


class Database(Protocol):
    """One connection to SQLite or PostgreSQL, which hides the differences between them.

    Statements use `?` for parameters. Every statement raises `StoreUnavailable` in place of the
    driver's own error, so that the engine can tell a failing store from a fault in a decision.
    """

    # The store's name for messages. It never contains a password.
    name: str
    # A name that also tells a user in another folder where the store is. It has no password either.
    address: str
    access: Access
    # The path or URL at which another process can open the store, or None if the store is private.
    location: str | None
    # How many seconds a statement waits for a lock or for a silent server. It may be lowered at any
    # time, from any thread.
    patience: float
    events_table: str
    position_column: str
    # SQL for the text of an event's fields, which a LIKE with a lower-case pattern finds whatever
    # the case of its ASCII letters.
    searched_body: str
    # SQL for the time on the database's own clock, in seconds since the Unix epoch.
    clock: str
    # Whether that clock may differ from this machine's.
    has_own_clock: bool
    # The column types for the placeholders `{text}` and `{bytes}` in the tables' definitions.
    types: dict[str, str]
    # Statements to run after the projection tables have been created.
    tuning: tuple[str, ...]
    # Statements that define the database's stored functions. They are idempotent.
    functions: tuple[str, ...]

    @property
    def recorder(self) -> ApplicationRecorder:
        """The eventsourcing library's recorder, which reads the log in the current transaction."""

    def transaction(
        self, *, write: bool, shares: bool = False, first: Sequence[Sql] = ()
    ) -> AbstractContextManager[list[list[Any]]]:
        """Runs a `with` block as one transaction, which is rolled back if the block raises.

        With `write`, the transaction holds the store's lock from start to end. If the database
        allows it, transactions with `shares` hold that lock together. The block receives the rows
        of each query in `first`, and those queries cost no extra round trip.
        """

    def spilling(self) -> AbstractContextManager[None]:
        """Keeps temporary data on disk, instead of in memory, during a `with` block.

        Use it around transactions whose temporary data grows with the size of the store.
        """

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def execute_later(self, statement: str, parameters: Sequence[Any] = ()) -> None:
        """Runs a statement no later than the next query or the commit, to save a round trip."""

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """Inserts many rows with few statements. `into` is a table with its list of columns."""

    def tables(self) -> set[str]:
        """Returns the names of the existing tables that could belong to a store."""

    def identity(self) -> object:
        """Returns a value that is equal for two connections only if they reach the same store."""

    def keeping_privileges(
        self, tables: Sequence[str], *, like: str
    ) -> AbstractContextManager[None]:
        """Preserves the owner and grants of `tables` while a `with` block recreates them.

        A table that did not exist before gets the owner and grants of the table `like`.
        """

    def another(self) -> "Database":
        """Opens a second connection to the same store, which must have a `location`."""

    def changes(self) -> Changes: ...

    def text_channel(self) -> TextChannel | None:
        """Returns a channel for streamed text between engines, if the database has one."""

    def scrub(self) -> None:
        """Removes erased content from the database's files, as `Store.scrub` describes."""

    def close(self) -> None: ...


VERSION_TABLE = "CREATE TABLE retinue_projections (version TEXT NOT NULL)"
MODEL_LIMITS_TABLE = """CREATE TABLE retinue_model_limits (
    name {text} PRIMARY KEY, state {bytes} NOT NULL, expires DOUBLE PRECISION NOT NULL)"""
MOVE_TABLE = """CREATE TABLE retinue_move (
    id TEXT NOT NULL, state TEXT NOT NULL, other TEXT NOT NULL)"""
SIDE_TABLES = (
    "CREATE TABLE retinue_format (version INTEGER NOT NULL)",
    f"INSERT INTO retinue_format VALUES ({FORMAT})",
    VERSION_TABLE,
    MODEL_LIMITS_TABLE,
    MOVE_TABLE,
    """CREATE TABLE retinue_engines (
        id {text} PRIMARY KEY, host {text} NOT NULL, pid BIGINT NOT NULL,
        started DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL)""",
)

PROJECTION_TABLES = (
    "retinue_agents",
    "retinue_bookmarks",
    "retinue_snapshots",
    "retinue_root_metadata",
)
PROJECTIONS = (
    """CREATE TABLE retinue_agents (
        id {text} PRIMARY KEY, root {text} NOT NULL, parent {text} NOT NULL, path {text} NOT NULL,
        name {text} NOT NULL, owner {text}, due {text}, continuable INTEGER NOT NULL,
        asks INTEGER NOT NULL, questions INTEGER NOT NULL, queue {text}, updated {text},
        state {bytes} NOT NULL)""",
    "CREATE INDEX retinue_agents_path ON retinue_agents (path)",
    "CREATE INDEX retinue_agents_children ON retinue_agents (parent, path)",
    "CREATE INDEX retinue_agents_name ON retinue_agents (name, parent)",
    "CREATE INDEX retinue_agents_live ON retinue_agents (path) WHERE owner IS NOT NULL",
    "CREATE INDEX retinue_agents_asking ON retinue_agents (path) WHERE asks = 1",
    "CREATE INDEX retinue_agents_questions ON retinue_agents (path) WHERE questions = 1",
    "CREATE INDEX retinue_agents_resting ON retinue_agents (path) WHERE due IS NOT NULL",
    "CREATE INDEX retinue_agents_due ON retinue_agents (due) WHERE due IS NOT NULL",
    "CREATE INDEX retinue_agents_queued ON retinue_agents (queue) WHERE queue IS NOT NULL",
    "CREATE INDEX retinue_agents_continuable ON retinue_agents (path) WHERE continuable = 1",
    """CREATE INDEX retinue_agents_continuable_children ON retinue_agents (parent, path)
        WHERE continuable = 1""",
    "CREATE INDEX retinue_agents_updated ON retinue_agents (updated) WHERE updated IS NOT NULL",
    """CREATE TABLE retinue_root_metadata (
        pair {text}, root_path {text}, PRIMARY KEY (pair, root_path))""",
    "CREATE INDEX retinue_root_metadata_of ON retinue_root_metadata (root_path)",
    """CREATE TABLE retinue_bookmarks (
        stream {text}, name {text}, version BIGINT NOT NULL, PRIMARY KEY (stream, name))""",
    "CREATE TABLE retinue_snapshots (stream {text} PRIMARY KEY, state {bytes} NOT NULL)",
)


def create_tables(database: Database, statements: Sequence[str]) -> None:
    """Runs schema statements, after filling in this database's column types."""
    for statement in statements:
        database.execute(statement.format(**database.types))


def create_store(database: Database, log: Sequence[str]) -> None:
    """Creates all the tables of a new store.

    `log` holds the statements that create the table of events and keep it append-only.
    """
    create_tables(database, (*log, *SIDE_TABLES, *PROJECTIONS, *database.tuning))
    database.execute("INSERT INTO retinue_projections VALUES (?)", (projections_version(),))


def is_store(database: Database) -> bool:
    """Returns True if the database holds a store, and False if `tables()` finds no table at all.

    Raises `StoreUnavailable` if there are tables, but they are not a store that we can read.
    """
    if tables := database.tables():
        stored_format(database, tables)
    return bool(tables)


def stored_format(database: Database, tables: set[str]) -> int:
    """Returns the version of the store's format.

    Raises `StoreUnavailable` unless these tables are a store that this Retinue can read.
    """
    versions = "retinue_format" in tables and database.execute("SELECT version FROM retinue_format")
    if not versions or not isinstance(version := versions[0][0], int) or version < 1:
        raise not_a_store(database.name)
    check_format(database.name, version)
    return version


def check_format(name: str, version: int) -> None:
    """Raises `Outdated` if the format is newer than this Retinue can read."""
    if version > FORMAT:
        raise Outdated(
            f"{name} has format {version}, and this Retinue reads up to format {FORMAT};"
            " upgrade Retinue"
        )


def not_a_store(name: str) -> StoreUnavailable:
    return StoreUnavailable(f"{name} is not a Retinue store; name another store")


def no_store(name: str) -> StoreUnavailable:
    return StoreUnavailable(
        f"there is no store at {name}; name one with --store, or create one with"
        " `retinue run` or `retinue import`"
    )


def stayed_locked(name: str) -> Unresponsive:
    return Unresponsive(
        f"the store at {name} is unavailable: it stayed locked, perhaps by a process that is frozen"
    )


def fault(
    name: str, error: Exception, kind: type[StoreUnavailable] = StoreUnavailable
) -> StoreUnavailable:
    """Wraps an error in a `kind` of `StoreUnavailable` that names the store.

    If the error mentions a projection table, the message suggests a rebuild.
    """
    reason = " ".join(str(error).split())
    if kind is StoreUnavailable and any(table in reason for table in PROJECTION_TABLES):
        reason += "; `retinue rebuild` makes the projections anew"
    return kind(f"the store at {name} is unavailable: {reason}")
