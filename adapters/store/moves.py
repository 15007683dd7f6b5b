"""The mark that `retinue copy` leaves in both of its stores, so that only one of them runs agents.

The mark is the one row of the table `retinue_move`. A store that took no part in a copy has no row.
`copying.py` explains when each mark is set.
"""

import logging
from functools import cache
from typing import Literal, NamedTuple

from ...domain.errors import Outdated
from .database import Database

log = logging.getLogger("retinue.store")

# This SQL gives the state that closes a store to writers, or "" if the store is open to them.
CLOSED_AS = "(SELECT coalesce(max(state), '') FROM retinue_move WHERE state <> 'arrived')"


class Move(NamedTuple):
    """A store's part in a copy. Both stores have the same `id`, and `other` names the other store.

    A target is `incoming` until the copy has finished, and has then `arrived`. A source is `moved`.
    """

    id: str
    state: Literal["incoming", "arrived", "moved"]
    other: str


def read_move(database: Database) -> Move | None:
    if "retinue_move" not in database.tables():
        return None
    rows = database.execute("SELECT id, state, other FROM retinue_move")
    return Move(*rows[0]) if rows else None


def save_move(database: Database, move: Move) -> None:
    """Replaces the store's mark. The caller must hold the write lock."""
    database.execute("DELETE FROM retinue_move")
    database.execute("INSERT INTO retinue_move VALUES (?, ?, ?)", move)


def check_move(database: Database) -> None:
    """Raises `Outdated` if the store's mark forbids the access with which the store was opened.

    A moved store may be read, with a warning. An unfinished copy may not, because a reader would
    take a part of the log for the whole.
    """
    move = read_move(database)
    if move is None or move.state == "arrived":
        return
    if move.state == "incoming" or database.access != "read":
        raise closed_by(move, database.name)
    _warn_once(database.name, move)


def closed_by(move: Move, name: str) -> Outdated:
    """Returns the error for the store with this name, whose mark is `moved` or `incoming`."""
    if move.state == "incoming":
        return Outdated(
            f"the store at {name} is an unfinished copy of {move.other}; if `retinue copy` is no"
            " longer running, run it again to finish the copy"
        )
    return Outdated(
        f"the store at {name} has moved to {move.other}, and can only be read; use the new store"
    )


@cache
def _warn_once(name: str, move: Move) -> None:
    log.warning("The store at %s has moved to %s. Any newer events are there.", name, move.other)
