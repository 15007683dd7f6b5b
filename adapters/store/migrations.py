"""The versions that a store records, and the steps from each older format to the next.

No step touches an event. `SqlStore.upgrade` runs the steps in one transaction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...domain.errors import Outdated
from ...domain.events.codec import FORMAT
from ...projections.layouts import projections_version
from .database import VERSION_TABLE, Database, create_tables, stored_format

# Format 1 recorded no version of its projections. This is what `projections_version` gives for
# the code that wrote them.
_PROJECTIONS_OF_FORMAT_1 = "1-367f7a0b0a41ed404460"


class Versions(NamedTuple):
    """The version of a store's format, and that of its projections if the store says."""

    format: int
    projections: str | None


@dataclass(frozen=True, slots=True)
class Upgrade:
    """What an upgrade did. `engines` counts those with a lease, which now stop."""

    from_format: int
    format: int
    rebuilt: bool
    engines: int

    @property
    def changed(self) -> bool:
        return self.rebuilt or self.from_format != self.format

    def describe(self, store: str) -> str:
        if not self.changed:
            return f"The store at {store} has format {self.format} already."
        sentences = []
        if self.from_format != self.format:
            formats = f"from format {self.from_format} to format {self.format}"
            sentences.append(f"The store at {store} was upgraded {formats}.")
        if self.rebuilt:
            sentences.append(f"The projections of {store} were rebuilt for this version.")
        if self.engines:
            sentences.append(f"Engines of another version that must now stop: {self.engines}.")
        return " ".join(sentences)


def our_versions() -> Versions:
    return Versions(FORMAT, projections_version())


def read_versions(database: Database) -> Versions:
    """Of a store of any format that this Retinue can read. Raises `Outdated` for a newer one."""
    tables = database.tables()
    version = stored_format(database, tables)
    if "retinue_projections" not in tables:
        return Versions(version, _PROJECTIONS_OF_FORMAT_1 if version == 1 else None)
    [(projections,)] = database.execute("SELECT max(version) FROM retinue_projections")
    return Versions(version, projections)


def migrate(database: Database, from_format: int) -> None:
    """Brings the tables to today's format, and records that the projections are today's.

    Every engine reads the format under the write lock. So the first statement both stops the
    older engines, and finds out whether this role may upgrade the store.
    """
    database.execute("UPDATE retinue_format SET version = ?", (FORMAT,))
    for version in range(from_format, FORMAT):
        _STEPS[version](database)
    if "retinue_projections" not in database.tables():
        with database.keeping_privileges(["retinue_projections"], like="retinue_format"):
            create_tables(database, [VERSION_TABLE])
    database.execute("DELETE FROM retinue_projections")
    database.execute("INSERT INTO retinue_projections VALUES (?)", (projections_version(),))


def changed_meanwhile(name: str) -> Outdated:
    return Outdated(
        f"another version of Retinue has rebuilt the projections of {name};"
        " run the same version everywhere"
    )


def _announce_to_eventsourcing(database: Database) -> None:
    create_tables(database, database.announcing)


# By the format that each step starts from.
_STEPS: dict[int, Callable[[Database], None]] = {1: _announce_to_eventsourcing}
