"""Keeps the analytics tables in a DuckDB file, and adds what is new in the log to that file.

The final rows of each table are in `final_TABLE`, which only grows. The rows that may still change
are in `open_TABLE`, and are replaced for each agent that has a new event. A view with the table's
own name joins the two. `reached` says how far the file is, and changes in the same transaction as
the rows, so a killed update loses only its last batch.

The file is started anew if a tree has been erased, if the store is another one, or if another
version wrote the file.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import duckdb

from ...domain import events as e
from ...domain.ids import digest
from ...projections.analytics.agent_fold import OpenRows
from ...projections.analytics.fold import Tabulation
from ...projections.analytics.rows import TABLES, columns
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.layouts import projections_version, shape_of
from ...projections.tables import PAGE, ProjectionStore, Selection
from .parquet import connect, staged_rows
from .staging import Contents, StagedTables

# Increase this when you change which rows the fold makes of the same events.
REVISION = 1
BATCH_BYTES = 32 * 1024 * 1024
# A new row makes DuckDB write its table's last group of rows again, so the groups are small.
ROWS_IN_A_GROUP = 16_384
# With more new events than this, all the open rows are written again, without a list of agents.
MOST_EVENTS_TRACED = 100_000
FILE = "tables.duckdb"

# The column that names the agent, for each table that has rows that may change.
_AGENT_COLUMNS = {"agents": "id"} | dict.fromkeys(
    ("runs", "model_calls", "tool_calls", "waits"), "agent_id"
)
# In a root's stream, these events can change the rows of the root's descendants.
_OF_A_WHOLE_TREE = {e.PresetStored.type, e.PresetChanged.type, e.AgentLocated.type}


class _Reached(NamedTuple):
    """How far the file is.

    The final rows reach `position`, whose event has the `mark`. The open rows are those of
    `open_position`, at which the engines in `engines` were alive.
    """

    version: str
    position: int = 0
    mark: str = ""
    open_position: int = 0
    engines: str = ""


class TableCache:
    """The analytics tables of one store, in a file in `folder`. Only `contents` are filled."""

    def __init__(self, folder: Path, contents: Contents) -> None:
        self._file, self._contents = folder / FILE, contents
        self._scratch = folder / "scratch"
        shapes = [shape_of(OpenRows), *map(columns, TABLES), sorted(contents.items())]
        self._version = digest(repr((REVISION, projections_version(), duckdb.__version__, shapes)))

    def update(
        self, tables: ProjectionStore, alive: frozenset[str] | None, progress: Callable[[int], None]
    ) -> None:
        """Brings the file up to date.

        Call this with the folder locked, and within a read transaction that began under that lock.
        Raises `OSError` if the file cannot be written.
        """
        engines, reached = repr(alive and sorted(alive)), self._reached(tables)
        if reached and (reached.open_position, reached.engines) == (tables.head(), engines):
            return
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        try:
            with closing(self._open_to_write(is_new=reached is None)) as connection:
                saved = dict(connection.execute("FROM long_folds").fetchall())
                update = _Update(connection, tables, Tabulation(tables, saved), self._staged)
                reached = update.add_final_rows(reached or _Reached(self._version), progress)
                update.replace_open_rows(reached, alive, engines)
        except (duckdb.OperationalError, duckdb.FatalException) as error:
            self._remove()
            raise OSError(str(error)) from None
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def add_views(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Gives a connection each table as it is now. Call this under the same lock as `update`."""
        try:
            self._attach(connection, "READ_ONLY")
        except duckdb.OperationalError as error:
            raise OSError(str(error)) from None
        for table in self._contents:
            parts = " UNION ALL ".join(f"FROM cache.{kind}_{table}" for kind in _kinds(table))
            connection.execute(f"CREATE VIEW {table} AS {parts}")

    def _remove(self) -> None:
        for file in (self._file, self._file.with_name(f"{FILE}.wal")):
            file.unlink(missing_ok=True)

    def _attach(self, connection: duckdb.DuckDBPyConnection, options: str) -> None:
        quoted = str(self._file).replace("'", "''")
        connection.execute(f"ATTACH '{quoted}' AS cache ({options})")

    def _staged(self) -> StagedTables:
        return StagedTables(self._scratch, self._contents)

    def _reached(self, tables: ProjectionStore) -> _Reached | None:
        """How far the file is, or None if it cannot be continued from this store."""
        try:
            with connect() as connection:
                self._attach(connection, "READ_ONLY")
                [reached] = map(_Reached._make, connection.sql("FROM cache.reached").fetchall())
        except (duckdb.Error, TypeError, ValueError):
            return None
        is_valid = (
            reached.version == self._version
            and reached.mark == repr(Tabulation(tables).mark_of(reached.position))
            and not tables.log(reached.position, 1, [e.TreeErased.type])
        )
        return reached if is_valid else None

    def _open_to_write(self, *, is_new: bool) -> duckdb.DuckDBPyConnection:
        if is_new:
            self._remove()
        connection = connect(memory_limit="512MB", temp_directory=str(self._scratch / "spill"))
        options = f"ROW_GROUP_SIZE {ROWS_IN_A_GROUP}"
        try:
            self._attach(connection, options)
        except duckdb.IOException:
            # A query is reading the file. That query keeps the old file, and a copy is updated.
            Path(shutil.copy(self._file, self._scratch)).replace(self._file)
            self._attach(connection, options)
        connection.execute("USE cache")
        if is_new:
            connection.execute(_schema())
        return connection


class _Update:
    """One update of the file, from one snapshot of the store."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        tables: ProjectionStore,
        tabulation: Tabulation,
        staged: Callable[[], StagedTables],
    ) -> None:
        self._connection, self._tables = connection, tables
        self._tabulation, self._staged = tabulation, staged

    def add_final_rows(self, reached: _Reached, progress: Callable[[int], None]) -> _Reached:
        while reached.position < self._tables.head():
            with self._staged() as staged:
                last = staged.add_settled(self._tabulation, reached.position, progress, BATCH_BYTES)
            reached = reached._replace(position=last, mark=repr(self._tabulation.mark_of(last)))
            self._connection.begin()
            self._commit(staged, "final", reached)
        return reached

    def replace_open_rows(
        self, reached: _Reached, alive: frozenset[str] | None, engines: str
    ) -> None:
        changed = self._changed_agents(reached, engines)
        with self._staged() as staged:
            staged.add(
                self._tabulation.current(alive, None if changed is None else changed.values())
            )
        self._connection.begin()
        for table, column in _AGENT_COLUMNS.items():
            self._delete(f"open_{table}", column, changed)
        done = reached._replace(open_position=reached.position, engines=engines)
        self._commit(staged, "open", done)

    def _changed_agents(self, reached: _Reached, engines: str) -> dict[str, Entry] | None:
        """The agents whose open rows may have changed, or None to treat every agent as changed."""
        after, directory = reached.open_position, Directory(self._tables)
        if not after or reached.position - after > MOST_EVENTS_TRACED:
            return None
        query = "SELECT DISTINCT stream, type FROM final_events WHERE position > ?"
        events = self._connection.execute(query, [after]).fetchall()
        selections = [Selection(awake=True)] if engines != reached.engines else []
        selections += [Selection(ids=ids) for ids in _pages({stream for stream, _ in events})]
        for stream in {stream for stream, kind in events if kind in _OF_A_WHOLE_TREE}:
            if (entry := directory.find(stream)) and not entry.parent:
                selections.append(Selection(within=entry.path))
        return {entry.id: entry for each in selections for entry in directory.select(each)}

    def _delete(self, table: str, column: str, agents: Iterable[str] | None) -> None:
        if agents is None:
            self._connection.execute(f"DELETE FROM {table}")
        else:
            listed = "SELECT unnest(string_split(?, ' '))"
            self._connection.execute(
                f"DELETE FROM {table} WHERE {column} IN ({listed})", [" ".join(agents)]
            )

    def _commit(self, staged_tables: StagedTables, kind: str, reached: _Reached) -> None:
        """Inserts the rows, records how far the file now is, and commits the open transaction."""
        execute = self._connection.execute
        for staged in staged_tables:
            if staged.rows:
                with staged_rows(staged) as rows:
                    execute(f"INSERT INTO {kind}_{staged.table} {rows}")
        for fold in self._tabulation.long_folds().items():
            execute("INSERT OR REPLACE INTO long_folds VALUES (?, ?)", fold)
        execute("DELETE FROM reached")
        execute("INSERT INTO reached VALUES (?, ?, ?, ?, ?)", reached)
        self._connection.commit()


def _pages(ids: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(ids)
    return iter(lambda: list(islice(remaining, PAGE)), [])


def table_definition(table: str, name: str) -> str:
    """The statement that creates a table called `name`, with the columns of `table`."""
    typed = ", ".join(f'"{each.name}" {each.type}' for each in columns(table))
    return f"CREATE TABLE {name} ({typed})"


def _schema() -> str:
    statements = [
        "CREATE TABLE reached"
        " (version VARCHAR, position BIGINT, mark VARCHAR, open_position BIGINT, engines VARCHAR)",
        "CREATE TABLE long_folds (agent_id VARCHAR PRIMARY KEY, state BLOB)",
    ]
    statements += [
        table_definition(table, f"{kind}_{table}") for table in TABLES for kind in _kinds(table)
    ]
    return f"BEGIN; {'; '.join(statements)}; COMMIT"


def _kinds(table: str) -> tuple[str, ...]:
    return ("final", "open") if table in _AGENT_COLUMNS else ("final",)
