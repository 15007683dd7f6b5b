"""What the store needs from SQLite and from PostgreSQL, and the schema that they share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeAlias

from eventsourcing.persistence import ApplicationRecorder

from ...domain.errors import Outdated, StoreUnavailable
from ...domain.events.codec import FORMAT
from ...engine.ports import TextChannel
from ...projections.layouts import projections_version

Access: TypeAlias = Literal["read", "write", "create"]

LOCK_SECONDS = 15


class Changes(Protocol):
    def wait(self, unless: int) -> int | None:
        """The log's last position, or None when it is time to look. Never raises.

        It returns at once if the descriptor `unless` can be read.
        """

    def close(self) -> None: ...


class Database(Protocol):
    """One connection. Statements use ? for parameters, and faults raise `StoreUnavailable`."""

    name: str
    access: Access
    # Where another process finds the store, if one can.
    location: str | None
    events_table: str
    position_column: str
    # SQL for the time on the database's own clock, in seconds since the Unix epoch.
    clock: str
    # The column types that `SIDE_TABLES` and `PROJECTIONS` leave open.
    types: dict[str, str]
    # Statements to run once the projections have been made.
    tuning: tuple[str, ...]
    # Statements that have the database tell its listeners of each commit. They can be repeated.
    announcing: tuple[str, ...]

    @property
    def recorder(self) -> ApplicationRecorder:
        """The eventsourcing library's view of the log, inside the current transaction."""

    def transaction(self, *, write: bool, first: str = "") -> AbstractContextManager[list[Any]]:
        """With `write`, holds the store's one write lock from the start.

        It gives the rows of the query `first`, which costs no round trip of its own.
        """

    def spilling(self) -> AbstractContextManager[None]:
        """Around transactions whose scratch space grows with the store, keeps that on disk."""

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def insert(self, into: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """Many rows in few statements. `into` is a table with its list of columns."""

    def tables(self) -> set[str]:
        """The names of the tables that could belong to a store."""

    def keeping_privileges(
        self, tables: Sequence[str], *, like: str
    ) -> AbstractContextManager[None]:
        """Around statements that make these tables anew, keeps who may use each of them.

        A table that did not exist gets the privileges of the table `like`.
        """

    def changes(self) -> Changes: ...

    def text_channel(self) -> TextChannel | None: ...

    def scrub(self) -> None:
        """As the engine's `Store` asks."""

    def close(self) -> None: ...


VERSION_TABLE = "CREATE TABLE retinue_projections (version TEXT NOT NULL)"
SIDE_TABLES = (
    "CREATE TABLE retinue_format (version INTEGER NOT NULL)",
    f"INSERT INTO retinue_format VALUES ({FORMAT})",
    VERSION_TABLE,
    """CREATE TABLE retinue_engines (
        id {text} PRIMARY KEY, host {text} NOT NULL, pid BIGINT NOT NULL,
        started DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL)""",
)

PROJECTION_TABLES = ("retinue_agents", "retinue_bookmarks", "retinue_snapshots")
PROJECTIONS = (
    """CREATE TABLE retinue_agents (
        id {text} PRIMARY KEY, root {text} NOT NULL, parent {text} NOT NULL, path {text} NOT NULL,
        name {text} NOT NULL, owner {text}, continuable INTEGER NOT NULL,
        asks INTEGER NOT NULL, state {bytes} NOT NULL)""",
    "CREATE INDEX retinue_agents_path ON retinue_agents (path)",
    "CREATE INDEX retinue_agents_children ON retinue_agents (parent, path)",
    "CREATE INDEX retinue_agents_name ON retinue_agents (name, parent)",
    "CREATE INDEX retinue_agents_live ON retinue_agents (path) WHERE owner IS NOT NULL",
    "CREATE INDEX retinue_agents_asking ON retinue_agents (path) WHERE asks = 1",
    "CREATE INDEX retinue_agents_continuable ON retinue_agents (path) WHERE continuable = 1",
    """CREATE INDEX retinue_agents_continuable_children ON retinue_agents (parent, path)
        WHERE continuable = 1""",
    """CREATE TABLE retinue_bookmarks (
        stream {text}, name {text}, version BIGINT NOT NULL, PRIMARY KEY (stream, name))""",
    "CREATE TABLE retinue_snapshots (stream {text} PRIMARY KEY, state {bytes} NOT NULL)",
)


def create_tables(database: Database, statements: Sequence[str]) -> None:
    for statement in statements:
        database.execute(statement.format(**database.types))


def create_store(database: Database, log: Sequence[str]) -> None:
    """`log` holds the statements that make the table of events and guard it."""
    create_tables(database, (*log, *SIDE_TABLES, *PROJECTIONS, *database.tuning))
    database.execute("INSERT INTO retinue_projections VALUES (?)", (projections_version(),))


def is_store(database: Database) -> bool:
    """Whether its tables make a store that we may use. False if there are none at all."""
    if tables := database.tables():
        stored_format(database, tables)
    return bool(tables)


def stored_format(database: Database, tables: set[str]) -> int:
    """Raises `StoreUnavailable` unless these tables make a store that this Retinue can read."""
    versions = "retinue_format" in tables and database.execute("SELECT version FROM retinue_format")
    if not versions or not isinstance(version := versions[0][0], int) or version < 1:
        raise not_a_store(database.name)
    check_format(database.name, version)
    return version


def check_format(name: str, version: int) -> None:
    if version > FORMAT:
        raise Outdated(
            f"{name} has format {version}, and this Retinue reads up to format {FORMAT};"
            " upgrade Retinue"
        )


def not_a_store(name: str) -> StoreUnavailable:
    return StoreUnavailable(f"{name} is not a Retinue store; name another with --store")


def no_store(name: str) -> StoreUnavailable:
    return StoreUnavailable(
        f"there is no store at {name}; name one with --store, or create one with"
        " `retinue run` or `retinue import`"
    )


def fault(
    name: str, error: Exception, kind: type[StoreUnavailable] = StoreUnavailable
) -> StoreUnavailable:
    reason = " ".join(str(error).split())
    if kind is StoreUnavailable and any(table in reason for table in PROJECTION_TABLES):
        reason += "; `retinue rebuild` makes the projections anew"
    return kind(f"the store at {name} is unavailable: {reason}")
