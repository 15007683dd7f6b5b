"""The commands that query the analytics tables: stats and sql."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from ..adapters.evidence.opening import open_to_read
from ..adapters.exporters import stats as summaries
from ..adapters.exporters.staging import Contents
from ..adapters.store.sql import SqlStore
from ..domain.errors import InvalidInput, requiring_extra
from ..domain.values.ages import as_age
from ..projections.analytics.rows import TABLES
from ..projections.directory.fold import Directory
from ..projections.directory.listing import resolve_root
from . import text_tables
from .progress import reading_progress
from .shared import AsJson, StoreOption, locate, note, print_json
from .text_tables import Figures, counted

if TYPE_CHECKING:
    from ..adapters.exporters.queries import QueryDatabase

ROWS_IN_OVERVIEW = 10
ROWS_IN_TABLE = 1_000
IN_OVERVIEW = ("root", "agent-type", "model", "tool")

NoCache = Annotated[
    bool,
    typer.Option(
        "--no-cache",
        envvar="RETINUE_NO_CACHE",
        help="Read the whole log, and keep no copy of the tables for the next command.",
    ),
]


def stats(
    by: Annotated[
        str | None,
        typer.Option(
            metavar="GROUP",
            help="Print one row for each root, agent-type, model, tool, day or project. With"
            " metadata.KEY, print one row for each value of that key.  [default: an overview]",
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Count only the runs and calls that began on this date or later. WHEN may also"
            " be an ISO 8601 time, or an age such as 7d. Dates are in your time zone.",
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Count only what began on this date or earlier, or before this time.",
        ),
    ] = None,
    root: Annotated[
        str | None,
        typer.Option(
            "--root",
            metavar="ROOT",
            help="Count only this tree. Give its root's name or id.  [default: every tree]",
        ),
    ] = None,
    no_cache: NoCache = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Summarise tokens, cost, time and outcomes."""
    if by is not None:
        summaries.check_grouping(by)
    start, end = _moment("--since", since), _moment("--until", until, ends_day=True)
    if start is not None and end is not None and start >= end:
        raise InvalidInput(f"--since {since} is not before --until {until}")
    with closing(open_to_read(locate(store))) as opened:
        with opened.reading():
            root_id = None if root is None else resolve_root(Directory(opened), root).id
        with _database(opened, summaries.CONTENTS, no_cache) as database:
            scope = summaries.StatsScope(root_id, start, end)
            rows = list(database.ask(_query(database, scope, by)).rows)
            [left_out] = database.ask(scope.left_out()).rows
            if as_json:
                print_json(rows)
            elif not rows or (not by and rows[0]["agents"] == rows[0]["archived_roots"] == 0):
                note(_why_empty(scope, by, left_out))
            elif by:
                print(text_tables.summary(rows))
            else:
                print(text_tables.totals(rows[0]))
                _print_top_rows(database, scope)
    _note_gaps(rows, by, left_out)


def sql(
    query: Annotated[
        str,
        typer.Argument(
            metavar="QUERY", help=f"A query in DuckDB's SQL. The tables are: {', '.join(TABLES)}."
        ),
    ],
    no_cache: NoCache = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Run a SQL query over the store's analytics tables."""
    with requiring_extra("analytics", "SQL"):
        from ..adapters.exporters.queries import checked
    query, contents = checked(query)
    with (
        closing(open_to_read(locate(store))) as opened,
        _database(opened, contents, no_cache) as database,
    ):
        columns, rows = database.ask(query)
        if as_json:
            before = "["
            for row in rows:
                print(f"{before}\n  {json.dumps(row)}", end="")
                before = ","
            print("[]" if before == "[" else "\n]")
        else:
            print(text_tables.answer(columns, list(islice(rows, ROWS_IN_TABLE))))
            if next(rows, None):
                note(f"These are the first {ROWS_IN_TABLE:,} rows; --json prints all the rows.")


def _moment(option: str, text: str | None, *, ends_day: bool = False) -> float | None:
    """Reads a date, a time or an age as Unix seconds. A time without a zone is a local time."""
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        day = date.fromisoformat(text.strip()) + timedelta(days=1 if ends_day else 0)
        return summaries.local_midnight(day)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip()).astimezone(UTC).timestamp()
    with suppress(InvalidInput):
        return max(time.time() - as_age(text), 0)
    raise InvalidInput(
        f"{option} {text[:80]!r} is not a date such as 2026-03-01, a time such as"
        " 2026-03-01T09:30:00Z or an age such as 7d"
    )


def _query(database: "QueryDatabase", scope: summaries.StatsScope, by: str | None) -> str:
    if by != "day":
        return scope.by(by) if by else scope.total()
    dates = [date.fromisoformat(row["date"]) for row in database.ask(summaries.DATES).rows]
    return scope.by(by, dates)


def _why_empty(scope: summaries.StatsScope, by: str | None, left_out: Figures) -> str:
    place = "tree" if scope.root_id else "store"
    what = f"{by} calls" if by in ("model", "tool") else "runs" if by == "day" else "agents"
    if scope.has_period:
        return f"The {place} has no {'runs or calls' if what == 'agents' else what} in that period."
    is_taken = left_out["copied"] or left_out["reused"]
    return f"The {place} has no {what} {'of its own' if is_taken else 'yet'}."


def _note_gaps(rows: Sequence[Figures], by: str | None, left_out: Figures) -> None:
    """Says on stderr what the figures leave out."""
    if left_out["copied"] or left_out["reused"]:
        note(
            f"Not counted: {counted(left_out['copied'], 'call')} that a branch copied from its"
            f" source, and {left_out['reused']:,} that it reused."
        )
    if left_out["archived"]:
        note(
            f"Not counted: {counted(left_out['archived'], 'archived tree')} that may have worked in"
            " that period. The log keeps no times of an archived tree's calls."
        )
    if by and rows and all(row.get("metadata", "") is None for row in rows):
        note(f"No root has a value for {by}.")


def _print_top_rows(database: "QueryDatabase", scope: summaries.StatsScope) -> None:
    """Prints the first rows of each grouping, for the overview of `retinue stats`."""
    for by in IN_OVERVIEW:
        rows = list(database.ask(f"{scope.by(by)} LIMIT {ROWS_IN_OVERVIEW + 1}").rows)
        if rows:
            print(f"\n{text_tables.summary(rows[:ROWS_IN_OVERVIEW])}")
        if len(rows) > ROWS_IN_OVERVIEW:
            [found] = database.ask(f"SELECT count(*) AS groups FROM ({scope.by(by)})").rows
            print(f"and {found['groups'] - ROWS_IN_OVERVIEW:,} more: retinue stats --by {by}")


@contextmanager
def _database(store: SqlStore, contents: Contents, no_cache: bool) -> Iterator["QueryDatabase"]:
    """Provides a DuckDB database with the store's analytics tables."""
    with requiring_extra("analytics", "this command"):
        from ..adapters.exporters.queries import Watcher, database
    with database() as opened:
        with reading_progress() as show:
            opened.load(store, contents, Watcher(show, note), cached=not no_cache)
        yield opened
