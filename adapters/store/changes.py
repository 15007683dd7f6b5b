"""Builds the SQL with which an engine learns what other engines have added to the log.

An event's tree is looked up in the directory, so the database reads the body of no other event.
"""

from collections.abc import Sequence

from ...engine.store_port import NOTABLE_TYPES, LogSpan
from .database import Database, Sql

_NOTABLE = ", ".join(f"'{each}'" for each in NOTABLE_TYPES)
# An erased tree has no entries, and its last event is in the stream of its root.
_ROOT = "coalesce((SELECT root FROM retinue_agents WHERE id = originator_id), originator_id)"
_OWNER = "(SELECT owner FROM retinue_agents WHERE id = originator_id)"


def changes_query(database: Database, span: LogSpan) -> Sql:
    """The query whose rows are the `TreeChange`s of a span of the log."""
    position, (within, bounds) = database.position_column, _within(database, span)
    by_stream = (
        f"SELECT originator_id, CASE WHEN topic IN ({_NOTABLE}) THEN topic END AS notable,"
        f" min({position}) AS earliest, max({position}) AS latest"
        f" FROM {database.events_table} WHERE {within} GROUP BY 1, 2"
    )
    query = (
        f"SELECT {_ROOT}, notable, CASE WHEN notable IS NOT NULL THEN {_OWNER} END,"
        f" min(earliest), max(latest) FROM ({by_stream}) by_stream GROUP BY 1, 2, 3"
    )
    return query, bounds


def tree_rows_query(
    database: Database, columns: str, roots: Sequence[str], span: LogSpan, limit: int
) -> Sql:
    """The query for the first events of some trees. Each row begins with its root's id."""
    within, bounds = _within(database, span)
    query = (
        f"SELECT {_ROOT}, {columns} FROM {database.events_table}"
        f" WHERE {within} AND {_ROOT} IN ({', '.join('?' * len(roots))})"
        f" ORDER BY {database.position_column} LIMIT ?"
    )
    return query, [*bounds, *roots, limit]


def _within(database: Database, span: LogSpan) -> Sql:
    position = database.position_column
    condition = f"{position} > ? AND {position} <= ? AND NOT ({position} >= ? AND {position} < ?)"
    return condition, [span.after, span.until, span.own.start, span.own.stop]
