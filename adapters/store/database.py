"""What the store needs from SQLite and from PostgreSQL, and the schema that they share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, TypeAlias

from eventsourcing.persistence import ApplicationRecorder

from ...domain.errors import Outdated, StoreUnavailable
from ...domain.records import FORMAT
from ...engine.ports import Wire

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

    def changes(self) -> Changes: ...

    def wire(self) -> Wire | None: ...

    def scrub(self) -> None:
        """As the engine's `Store` asks."""

    def close(self) -> None: ...


SIDE_TABLES = (
    "CREATE TABLE retinue_format (version INTEGER NOT NULL)",
    f"INSERT INTO retinue_format VALUES ({FORMAT})",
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
    for statement in (*statements, *database.tuning):
        database.execute(statement.format(**database.types))


def is_store(database: Database, tables: set[str]) -> bool:
    """Whether these tables make a store that we may use. False if there are none at all."""
    if not tables:
        return False
    versions = "retinue_format" in tables and database.execute("SELECT version FROM retinue_format")
    if not versions or not isinstance(version := versions[0][0], int):
        raise not_a_store(database.name)
    check_format(database.name, version)
    return True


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


def fault(name: str, error: Exception) -> StoreUnavailable:
    reason = " ".join(str(error).split())
    if any(table in reason for table in PROJECTION_TABLES):
        reason += "; `retinue rebuild` makes the projections anew"
    return StoreUnavailable(f"the store at {name} is unavailable: {reason}")
