"""Reads the versions that a store records, and migrates a store from an older format.

Two versions apply to a store as a whole: its format, and the layout of its projections. No
migration changes an event. `SqlStore.upgrade` makes the whole migration in one transaction.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ...domain.errors import Outdated
from ...domain.events.codec import FORMAT
from ...projections.layouts import projections_version
from .database import (
    MODEL_LIMITS_TABLE,
    MOVE_TABLE,
    VERSION_TABLE,
    Database,
    create_tables,
    stored_format,
)
from .moves import CLOSED_AS

# A store of format 1 does not record the version of its projections. This value is what
# `projections_version` returns for the code that wrote such stores.
_PROJECTIONS_OF_FORMAT_1 = "1-367f7a0b0a41ed404460"
# The side tables that format 1 lacks, each with the table whose owner and grants it gets.
_TABLES_SINCE_FORMAT_1 = {
    "retinue_projections": (VERSION_TABLE, "retinue_format"),
    "retinue_model_limits": (MODEL_LIMITS_TABLE, "retinue_engines"),
    "retinue_move": (MOVE_TABLE, "retinue_format"),
}


class Versions(NamedTuple):
    """The versions of a store's format and of its projections, which is None if unknown.

    `closed_as` is the state of a move that closes the store to writers (see `moves.py`). It is ""
    for an open store, and None if the store lacks the table for that mark.
    """

    format: int
    projections: str | None
    closed_as: str | None


@dataclass(frozen=True, slots=True)
class Upgrade:
    """The result of upgrading a store.

    `rebuilt` says whether the projections were rebuilt. `engines` counts the engines that held an
    unexpired lease, and that must now stop.
    """

    from_format: int
    format: int
    rebuilt: bool
    engines: int

    @property
    def changed(self) -> bool:
        return self.rebuilt or self.from_format != self.format

    def describe(self, store: str) -> str:
        """Returns a message for the user about what happened to the store with this name."""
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
    """Returns the versions that this release of Retinue writes."""
    return Versions(FORMAT, projections_version(), "")


def read_versions(database: Database) -> Versions:
    """Reads a store's versions. Raises `Outdated` if the format is newer than we can read."""
    tables = database.tables()
    version = stored_format(database, tables)
    closed_as = database.execute(f"SELECT {CLOSED_AS}")[0][0] if "retinue_move" in tables else None
    if "retinue_projections" not in tables:
        return Versions(version, _PROJECTIONS_OF_FORMAT_1 if version == 1 else None, closed_as)
    [(projections,)] = database.execute("SELECT max(version) FROM retinue_projections")
    return Versions(version, projections, closed_as)


def migrate(database: Database, from_format: int, projections: str) -> None:
    """Migrates the tables to the current format, and records the projections' version.

    If the projections have another version, the caller must rebuild them in the same transaction.

    The first statement updates the format, which has two effects. It stops older engines, because
    every engine checks the format under the write lock. It also finds out, before any other work,
    whether this database role may upgrade the store.
    """
    database.execute("UPDATE retinue_format SET version = ?", (FORMAT,))
    create_tables(database, database.functions)
    for table, (statement, like) in _TABLES_SINCE_FORMAT_1.items():
        if table not in database.tables():
            with database.keeping_privileges([table], like=like):
                create_tables(database, [statement])
    database.execute("DELETE FROM retinue_projections")
    database.execute("INSERT INTO retinue_projections VALUES (?)", (projections,))


def changed_meanwhile(name: str) -> Outdated:
    """Returns the error for a writer whose store another version of Retinue has since rebuilt."""
    return Outdated(
        f"another version of Retinue has rebuilt the projections of {name};"
        " run the same version everywhere"
    )
