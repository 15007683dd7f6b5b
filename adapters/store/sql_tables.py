"""Reads and writes the log and the projections, in SQL that works on SQLite and PostgreSQL."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, cast

from ...domain.events.codec import Row
from ...engine.store_port import LogSpan, TreeChange
from ...projections.tables import Bookmark, EntryRow, MetadataRow, RootSelection, Selection
from .changes import as_changes, changes_query, tree_rows_query
from .database import (
    PROJECTION_TABLES,
    PROJECTIONS,
    Database,
    create_tables,
)
from .selections import ENTRY_COLUMNS, PAST_HEX, entries_query, roots_query

_CHANGING_COLUMNS = ("owner", "due", "asks", "questions", "queue", "updated", "state")
_SEARCHED_AT_ONCE, _FOUND_AT_ONCE = 100_000, 200
_ESCAPED = r"!\g<0>"
WITHIN = "path >= ? AND path < ?"


class SqlTables(ABC):
    """The statements of a store. `SqlStore` adds the connections and the transactions."""

    def __init__(self, database: Database) -> None:
        self._columns = (
            f"{database.position_column}, originator_id, originator_version, topic, state"
        )

    @property
    @abstractmethod
    def database(self) -> Database:
        """The connection on which the calling thread has opened its transaction."""

    @abstractmethod
    def _projections(self) -> Database:
        """The database to read projections from."""

    def head(self) -> int:
        return self.database.recorder.max_notification_id() or 0

    def append(self, rows: Sequence[Row]) -> None:
        self.database.insert(f"{self.database.events_table} ({self._columns})", rows)

    def changes(self, span: LogSpan) -> list[TreeChange]:
        return as_changes(self.database.execute(*changes_query(self.database, span)))

    def tree_rows(self, roots: Sequence[str], span: LogSpan, limit: int) -> list[Row]:
        query = tree_rows_query(self.database, self._columns, roots, span, limit)
        return _as_rows(self.database.execute(*query))

    def log(self, after: int, limit: int, types: Sequence[str] = ()) -> list[Row]:
        if not types:  # Reading through the recorder would slow a verification by a tenth.
            table, position = self.database.events_table, self.database.position_column
            query = f"SELECT {self._columns} FROM {table} WHERE {position} >= ? ORDER BY 1 LIMIT ?"
            return _as_rows(self.database.execute(query, (after + 1, limit)))
        # One search of a huge log for a rare type could outlast the deadline of a statement.
        rows: list[Row] = []
        while len(rows) < limit and (start := self._next_position(after)):
            after = start + _SEARCHED_AT_ONCE
            rows += self._log_page(start - 1, limit - len(rows), after, types)
        return rows

    def rows_containing(self, fragment: str, types: Sequence[str]) -> Iterator[Row]:
        database, position = self.database, self.database.position_column
        query = (
            f"SELECT {self._columns} FROM {database.events_table}"
            f" WHERE {position} > ? AND {position} <= ?"
            f" AND topic IN ({', '.join('?' * len(types))})"
            f" AND {database.searched_body} LIKE ? ESCAPE '!'"
            f" ORDER BY 1 DESC LIMIT {_FOUND_AT_ONCE}"
        )
        pattern = f"%{re.sub('[!%_]', _ESCAPED, fragment.lower())}%"
        until = self.head()
        while until > 0:
            after = until - _SEARCHED_AT_ONCE
            yield from (rows := _as_rows(database.execute(query, (after, until, *types, pattern))))
            until = rows[-1].position - 1 if len(rows) == _FOUND_AT_ONCE else after

    def _next_position(self, after: int) -> int | None:
        """The first position after this one. The log of a single tree can have wide gaps."""
        table, position = self.database.events_table, self.database.position_column
        query = f"SELECT min({position}) FROM {table} WHERE {position} > ?"
        return cast(int | None, self.database.execute(query, (after,))[0][0])

    def _log_page(self, after: int, limit: int, until: int, types: Sequence[str]) -> list[Row]:
        notifications = self.database.recorder.select_notifications(after + 1, limit, until, types)
        return [
            Row(
                each.id,
                str(each.originator_id),
                each.originator_version,
                each.topic,
                as_bytes(each.state),
            )
            for each in notifications
        ]

    def stream(self, stream: str, after: int, limit: int) -> list[Row]:
        # The recorder's own query for a stream leaves out the positions.
        rows = self.database.execute(
            f"SELECT {self._columns} FROM {self.database.events_table}"
            " WHERE originator_id = ? AND originator_version > ? ORDER BY"
            " originator_version LIMIT ?",
            (stream, after, limit),
        )
        return _as_rows(rows)

    def positions(self, within: str, after: int, limit: int) -> list[int]:
        # CROSS JOIN makes SQLite start from the tree's agents, instead of scanning the whole log.
        position = f"events.{self.database.position_column}"
        rows = self.database.execute(
            f"SELECT {position} FROM retinue_agents CROSS JOIN {self.database.events_table} events"
            f" WHERE {WITHIN} AND originator_id = id AND {position} > ? ORDER BY 1 LIMIT ?",
            (within, within + PAST_HEX, after, limit),
        )
        return [position for (position,) in rows]

    def rows_at(self, positions: Sequence[int]) -> list[Row]:
        table, position = self.database.events_table, self.database.position_column
        wanted = f"{position} IN ({', '.join('?' * len(positions))})"
        query = f"SELECT {self._columns} FROM {table} WHERE {wanted} ORDER BY 1"
        return _as_rows(self.database.execute(query, positions))

    def blank(self, rows: Sequence[Row]) -> None:
        table, position = self.database.events_table, self.database.position_column
        self.database.execute(
            f"WITH blanks (place, blank) AS (VALUES {', '.join(['(?, ?)'] * len(rows))})"
            f" UPDATE {table} SET state = blank FROM blanks WHERE {table}.{position} = place",
            [value for row in rows for value in (row.position, row.state)],
        )

    def entry(self, agent_id: str) -> EntryRow | None:
        rows = self._projections().execute(
            f"SELECT {ENTRY_COLUMNS} FROM retinue_agents WHERE id = ?", (agent_id,)
        )
        return EntryRow(*rows[0]) if rows else None

    def entries(self, selection: Selection) -> list[EntryRow]:
        return [EntryRow(*row) for row in self._projections().execute(*entries_query(selection))]

    def roots(self, selection: RootSelection) -> list[EntryRow]:
        database = self._projections()
        return [EntryRow(*row) for row in database.execute(*roots_query(database, selection))]

    def save_metadata(self, rows: Sequence[MetadataRow], replaced: Sequence[str]) -> None:
        for path in replaced:
            self.database.execute("DELETE FROM retinue_root_metadata WHERE root_path = ?", (path,))
        if rows:
            self.database.insert("retinue_root_metadata (pair, root_path)", rows)

    def count_metadata(self) -> int:
        return int(self._projections().execute("SELECT count(*) FROM retinue_root_metadata")[0][0])

    def save_entries(self, rows: Sequence[EntryRow]) -> None:
        update = ", ".join(f"{each} = excluded.{each}" for each in _CHANGING_COLUMNS)
        self.database.insert(
            f"retinue_agents ({ENTRY_COLUMNS})", rows, f"ON CONFLICT (id) DO UPDATE SET {update}"
        )

    def bookmark(self, stream: str, name: str) -> int | None:
        rows = self._projections().execute(
            "SELECT version FROM retinue_bookmarks WHERE stream = ? AND name = ?", (stream, name)
        )
        return next((version for (version,) in rows if isinstance(version, int)), None)

    def count_bookmarks(self) -> int:
        return int(self._projections().execute("SELECT count(*) FROM retinue_bookmarks")[0][0])

    def save_bookmarks(self, rows: Sequence[Bookmark]) -> None:
        self.database.insert(
            "retinue_bookmarks (stream, name, version)", rows, "ON CONFLICT DO NOTHING"
        )

    def snapshot(self, stream: str) -> bytes | None:
        rows = self._projections().execute(
            "SELECT state FROM retinue_snapshots WHERE stream = ?", (stream,)
        )
        return as_bytes(rows[0][0]) if rows else None

    def save_snapshot(self, stream: str, state: bytes) -> None:
        self.database.insert(
            "retinue_snapshots (stream, state)",
            [(stream, state)],
            "ON CONFLICT (stream) DO UPDATE SET state = excluded.state",
        )

    def reset_projections(self) -> None:
        with self.database.keeping_privileges(PROJECTION_TABLES, like="retinue_engines"):
            for table in PROJECTION_TABLES:
                self.database.execute(f"DROP TABLE IF EXISTS {table}")
            create_tables(self.database, (*PROJECTIONS, *self.database.tuning))


def _as_rows(rows: list[Any]) -> list[Row]:
    return [
        Row._make(row) if type(row[4]) is bytes else Row._make((*row[:4], as_bytes(row[4])))
        for row in rows
    ]


def as_bytes(state: object) -> bytes:
    """Returns a `state` column as bytes. In SQLite, a manual edit can leave any type there."""
    return state if type(state) is bytes else str(state).encode()
