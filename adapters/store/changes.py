"""The queries with which an engine learns what other engines have added to the log.

An event's root is at a fixed place in its `state`, so the database need not parse any event.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ...domain.events.codec import ROOT_AT
from ...domain.ids import ID_BYTES
from ...engine.store_port import NOTABLE_TYPES, LogSpan, TreeChange
from .database import Database, Sql

_ROOT = f"substr(state, {ROOT_AT + 1}, {2 * ID_BYTES})"
_IS_NOTABLE = f"topic IN ({', '.join(map(repr, NOTABLE_TYPES))})"
_OWNER = "(SELECT owner FROM retinue_agents WHERE id = originator_id)"


def changes_query(database: Database, span: LogSpan) -> Sql:
    """The query whose rows `as_changes` takes."""
    position = database.position_column
    query = (
        f"SELECT DISTINCT {_ROOT}, CASE WHEN {_IS_NOTABLE} THEN topic END,"
        f" CASE WHEN {_IS_NOTABLE} THEN {_OWNER} END, {position} >= ?"
        f" FROM {database.events_table}"
        f" WHERE {position} > ? AND {position} <= ? AND NOT ({position} >= ? AND {position} < ?)"
    )
    return query, [span.own.stop, span.after, span.until, span.own.start, span.own.stop]


def as_changes(rows: Iterable[Any], span: LogSpan) -> list[TreeChange]:
    first, past_own = span.after + 1, max(span.after + 1, span.own.stop)
    return [
        TreeChange(_as_id(root), kind, owner, past_own if is_past_own else first)
        for root, kind, owner, is_past_own in rows
    ]


def tree_rows_query(
    database: Database, columns: str, roots: Sequence[str], span: LogSpan, limit: int
) -> Sql:
    """The query for the first events of some trees."""
    position = database.position_column
    query = (
        f"SELECT {columns} FROM {database.events_table} WHERE {position} > ? AND {position} <= ?"
        f" AND {_ROOT} IN ({', '.join('?' * len(roots))}) ORDER BY {position} LIMIT ?"
    )
    return query, [span.after, span.until, *map(str.encode, roots), limit]


def _as_id(root: object) -> str:
    """A damaged row can hold anything in its root's place."""
    return root.decode("ascii", "replace") if isinstance(root, bytes) else str(root)
