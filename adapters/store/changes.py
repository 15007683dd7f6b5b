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
# A notable event's type, and after a space its agent's owner. One column is faster than two.
_NEWS = (
    f"CASE WHEN topic IN ({', '.join(map(repr, NOTABLE_TYPES))}) THEN topic || coalesce("
    "' ' || (SELECT owner FROM retinue_agents WHERE id = originator_id), '') ELSE '' END"
)


def changes_query(database: Database, span: LogSpan) -> Sql:
    """The query whose rows `as_changes` takes."""
    position, (after, until, own) = database.position_column, span
    parts = [(after, until)]
    if own.stop > after + 1:
        parts = [(after, min(own.start - 1, until)), (own.stop - 1, until)]
    query = (
        f"SELECT *, CAST(? AS BIGINT) FROM (SELECT DISTINCT {_ROOT}, {_NEWS}"
        f" FROM {database.events_table} WHERE {position} > ? AND {position} <= ?) changes"
    )
    bounds = [bound for after, until in parts for bound in (after + 1, after, until)]
    return " UNION ALL ".join([query] * len(parts)), bounds


def as_changes(rows: Iterable[Any]) -> list[TreeChange]:
    changes = []
    for root, news, first in rows:
        kind, has_owner, owner = news.partition(" ")
        changes.append(TreeChange(_as_id(root), kind or None, owner if has_owner else None, first))
    return changes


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
