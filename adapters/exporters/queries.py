"""Runs SQL queries over a store's analytics tables, which `cache.py` keeps up to date."""

import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import duckdb

from ...domain.errors import InvalidInput
from ...projections.analytics.rows import TABLES
from ..store.cache_folder import locked_cache
from ..store.one_tree import live_engines
from ..store.sql import SqlStore
from .cache import TableCache, table_definition
from .files import writing_to
from .parquet import connect, interruptible
from .staging import Contents

A = TypeVar("A")
T = TypeVar("T")

# When a query needs more memory than this, DuckDB spills to the temporary folder.
MEMORY = "256MB"
ROWS_AT_A_TIME = 1_000

_WAITING = "Waiting for another command, which is bringing the cache of the tables up to date."
_READING = (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI)
_AS_TIME = "strftime(#{}, '%Y-%m-%dT%H:%M:%S.%fZ')"


class QueryResult(NamedTuple):
    """The result of a query. Each row maps column names to plain JSON values.

    Read the rows before you run the next query.
    """

    columns: list[str]
    rows: Iterator[dict[str, Any]]


class Watcher(NamedTuple):
    """What is told of a load: the log position reached with the log's end, and any warning."""

    progress: Callable[[int, int], None] = lambda position, head: None
    warn: Callable[[str], None] = lambda text: None


class QueryDatabase:
    """A DuckDB database over a store's tables. `folder` is for temporary files.

    Queries cannot read any other file, and cannot change anything.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._connection = connect(memory_limit=MEMORY, temp_directory=str(folder / "spill"))
        self._thread = ThreadPoolExecutor(1)

    def load(self, store: SqlStore, contents: Contents, watcher: Watcher, *, cached: bool) -> None:
        """Provides at least the `contents` as they are now, and then turns off access to files.

        With `cached`, the tables come from the store's cache, if the store can have one.
        """
        if not (cached and store.database.location and self._load_cached(store, watcher)):
            with writing_to(self._folder):
                self._load(TableCache(self._folder, contents), store, watcher)
        self._connection.execute("SET allowed_directories = [?]", [str(self._folder)])
        self._connection.execute("SET enable_external_access = false")

    def ask(self, query: str) -> QueryResult:
        """Runs a query. Pass a query from a user through `checked` first."""
        with _as_bad_input():
            found = self._in_thread(self._connection.sql, query)
            names = _unique_names(found.columns)
            cells = ", ".join(
                f"to_json({(_AS_TIME if kind.id.startswith('timestamp') else '#{}').format(place)})"
                for place, kind in enumerate(found.types, 1)
            )
            self._in_thread(self._connection.execute, found.project(cells).sql_query())
            return QueryResult(names, self._rows(names))

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    def _load_cached(self, store: SqlStore, watcher: Watcher) -> bool:
        try:
            with locked_cache(store.database, partial(watcher.warn, _WAITING)) as folder:
                self._load(TableCache(folder, dict.fromkeys(TABLES, True)), store, watcher)
        except OSError as error:
            watcher.warn(f"The whole log is read, because the cache cannot be used: {error}")
            return False
        return True

    def _load(self, cache: TableCache, store: SqlStore, watcher: Watcher) -> None:
        with store.reading():
            head = store.head()
            cache.update(store, live_engines(store), lambda at: watcher.progress(at, head))
        cache.add_views(self._connection)

    def _rows(self, names: list[str]) -> Iterator[dict[str, Any]]:
        with _as_bad_input():
            while rows := self._in_thread(self._connection.fetchmany, ROWS_AT_A_TIME):
                for row in rows:
                    yield dict(zip(names, map(_parse_cell, row), strict=True))

    def _in_thread(self, work: Callable[[A], T], argument: A) -> T:
        """Runs a DuckDB call in another thread, and interrupts the call on Ctrl-C.

        A thread that is inside DuckDB may not notice Ctrl-C until the query ends.
        """
        pending = self._thread.submit(work, argument)
        try:
            return pending.result()
        finally:
            while not pending.done():
                self._connection.interrupt()
                wait([pending], timeout=0.05)


@contextmanager
def database() -> Iterator[QueryDatabase]:
    """Provides an empty `QueryDatabase`, and deletes its temporary folder when the block ends."""
    with TemporaryDirectory(prefix="retinue-sql-") as folder, interruptible():
        opened = QueryDatabase(Path(folder))
        try:
            yield opened
        finally:
            opened.close()


def checked(query: str) -> tuple[str, Contents]:
    """Validates a query, and returns it in the form that `ask` takes, with the tables to load.

    The tables are those that the query names, or all tables if it names none. The query is checked
    against empty tables, so most mistakes are found before any of the log is read.
    """
    query = _without_terminator(query.encode(errors="replace").decode())
    with _as_bad_input(), connect(enable_external_access=False) as connection:
        if not _only_reads(connection, query):
            raise InvalidInput("give one query that only reads, such as: SELECT * FROM agents")
        for table in TABLES:
            connection.execute(table_definition(table, table))
        if connection.extract_statements(query)[0].type == duckdb.StatementType.SELECT:
            connection.sql(query)
    return query, dict.fromkeys(TABLES.keys() & re.findall(r"\w+", query.lower()) or TABLES, True)


def _without_terminator(query: str) -> str:
    """Removes the semicolons and comments from the end of a query."""
    encoded = query.encode()
    for offset, kind in reversed(duckdb.tokenize(query)):
        if kind != duckdb.token_type.comment and not encoded.startswith(b";", offset):
            break
        encoded = encoded[:offset]
    return encoded.decode()


def _only_reads(connection: duckdb.DuckDBPyConnection, query: str) -> bool:
    """Says whether the text is a single statement that only reads.

    DuckDB gives the same statement type to everything that contains a PIVOT, so the type is not
    enough. The text must also parse as a subquery, which only a read-only query does.
    """
    if len(connection.extract_statements(query)) != 1:
        return False
    try:
        connection.extract_statements(f"FROM ({query}\n)")
    except duckdb.ParserException:
        return False
    return connection.extract_statements(query)[0].type in _READING


def _parse_cell(cell: str | None) -> Any:
    """Parses a cell's JSON. NaN and infinity become None, because JSON does not allow them."""
    return cell and json.loads(cell, parse_constant=lambda _: None)


def _unique_names(names: list[str]) -> list[str]:
    """Makes column names unique by adding a number to each repeated name."""
    taken: list[str] = []
    for name in names:
        free, number = name, 0
        while free in taken:
            free = f"{name}_{(number := number + 1)}"
        taken.append(free)
    return taken


@contextmanager
def _as_bad_input() -> Iterator[None]:
    """Turns a DuckDB error inside the block into `InvalidInput`."""
    try:
        yield
    except duckdb.Error as error:
        known = f"\nThe tables are {', '.join(TABLES)}." if "Table with name" in str(error) else ""
        raise InvalidInput(f"{error}{known}") from None
