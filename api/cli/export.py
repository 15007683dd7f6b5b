"""The commands for analytics: export, stats and sql."""

import json
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer
from rich.console import Console

from ..adapters.config.paths import expanded
from ..adapters.evidence.opening import to_export
from ..adapters.exporters import stats as summaries
from ..adapters.exporters.folder import JSON_LINES, MANIFEST, TableFormat, export_tables
from ..adapters.exporters.staging import Contents
from ..adapters.store.one_tree import TreeStore, live_engines
from ..domain.errors import InvalidInput, NotFound, requiring_extra
from ..projections.analytics.rows import TABLES
from ..projections.tables import ProjectionStore
from . import text_tables
from .display import printable
from .evidence import tree
from .shared import AsJson, OnlyRoot, StoreOption, locate, note, print_json
from .text_tables import counted
from .ui import html

if TYPE_CHECKING:
    from ..adapters.exporters.queries import QueryDatabase

ROWS_IN_OVERVIEW = 10
ROWS_IN_TABLE = 1_000

export = typer.Typer(
    help="Export the log as evidence, tables, traces or a web page.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

TargetArgument = Annotated[
    Path,
    typer.Argument(
        metavar="TARGET",
        help="The folder to write. If it holds an earlier export, that export is updated.",
    ),
]
NoText = Annotated[
    bool,
    typer.Option("--no-text", help="Leave out all the text that users, models and tools wrote."),
]
PurgeErased = Annotated[
    bool,
    typer.Option(
        "--purge-erased",
        help="If the folder holds text of trees that were since erased, write the folder anew.",
    ),
]


class _TableExport(NamedTuple):
    """The options that both exports of tables have."""

    target: Path
    no_text: bool
    root: str | None
    purge_erased: bool


export.command()(tree)


@export.command()
def parquet(
    target: TargetArgument,
    no_text: NoText = False,
    root: OnlyRoot = None,
    purge_erased: PurgeErased = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write the analytics tables as Parquet files.

    The files are TARGET/<table>/*.parquet.
    """
    with requiring_extra("analytics", "Parquet"):
        from ..adapters.exporters.parquet import parquet
    with parquet() as form:
        _export(form, _TableExport(target, no_text, root, purge_erased), store, as_json)


@export.command()
def jsonl(
    target: TargetArgument,
    no_text: NoText = False,
    root: OnlyRoot = None,
    purge_erased: PurgeErased = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write the analytics tables as JSON Lines files.

    The files are TARGET/<table>/*.jsonl.
    """
    _export(JSON_LINES, _TableExport(target, no_text, root, purge_erased), store, as_json)


@export.command()
def otlp(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="The http:// or https:// endpoint to send the traces to, or the file to write"
            " them to.",
        ),
    ],
    after: Annotated[
        int,
        typer.Option(
            min=0,
            max=2**62,
            metavar="POSITION",
            help="Export only what has changed since this position in the log. Use the position"
            " that an earlier export printed.",
        ),
    ] = 0,
    content: Annotated[
        bool,
        typer.Option(
            "--content", help="Also export answers, errors, and the arguments and results of tools."
        ),
    ] = False,
    no_text: Annotated[
        bool,
        typer.Option(
            "--no-text", help="Leave out the agents' labels, which are exported by default."
        ),
    ] = False,
    root: OnlyRoot = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Export each tree as an OpenTelemetry trace."""
    if content and no_text:
        raise InvalidInput("give --content or --no-text, not both")
    with requiring_extra("otel", "OTLP"):
        from ..adapters.exporters.otlp import export_traces
    with _source(store, root, expanded(target)) as (tables, _, progress):
        done = export_traces(
            tables,
            target,
            "content" if content else "nothing" if no_text else "labels",
            after,
            progress,
        )
    if as_json:
        print_json(done)
    else:
        print(
            f"Exported {counted(done.spans, 'span')} in {counted(done.traces, 'trace')},"
            f" up to position {done.position}."
        )


export.command()(html)


def stats(
    by: Annotated[
        Literal["root", "agent-type", "model", "tool"] | None,
        typer.Option(
            help="Print one row for each root, agent type, model or tool.  [default: an overview]"
        ),
    ] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Summarise tokens, cost, time and outcomes."""
    with _database(store, summaries.CONTENTS) as database:
        rows = list(database.ask(summaries.BY[by] if by else summaries.TOTAL).rows)
        [taken] = database.ask(summaries.FROM_SOURCE).rows
        if as_json:
            print_json(rows)
        elif not rows and any(taken.values()):
            note(f"The store has no {by} calls of its own.")
        elif not rows or (not by and rows[0]["agents"] == rows[0]["archived_roots"] == 0):
            note(f"The store has no {f'{by} calls' if by in ('model', 'tool') else 'agents'} yet.")
        elif by:
            print(text_tables.summary(rows))
        else:
            print(text_tables.totals(rows[0]))
            _print_top_rows(database)
    if any(taken.values()):
        note(
            f"Not counted: {counted(taken['copied'], 'call')} that a branch copied from its source,"
            f" and {taken['reused']:,} that it reused."
        )


def sql(
    query: Annotated[
        str,
        typer.Argument(
            metavar="QUERY", help=f"A query in DuckDB's SQL. The tables are: {', '.join(TABLES)}."
        ),
    ],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Run a SQL query over the store's analytics tables."""
    with requiring_extra("analytics", "SQL"):
        from ..adapters.exporters.queries import checked
    query, contents = checked(query)
    with _database(store, contents) as database:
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


def _print_top_rows(database: "QueryDatabase") -> None:
    """Prints the first rows of each grouping, for the overview of `retinue stats`."""
    for by, query in summaries.BY.items():
        rows = database.ask(query).rows
        if top_rows := list(islice(rows, ROWS_IN_OVERVIEW)):
            print(f"\n{text_tables.summary(top_rows)}")
        if more := sum(1 for _ in rows):
            print(f"and {more:,} more: retinue stats --by {by}")


def _export(form: TableFormat, asked: _TableExport, store: str | None, as_json: bool) -> None:
    contents, target = dict.fromkeys(TABLES, not asked.no_text), asked.target
    with _warning_of_a_lost_tree(asked), _source(store, asked.root) as (tables, alive, progress):
        root_id = tables.root_id if isinstance(tables, TreeStore) else None
        done = export_tables(
            tables,
            alive,
            expanded(target),
            form,
            contents,
            progress,
            root=root_id,
            purge_erased=asked.purge_erased,
        )
    if done.erased_trees:
        note(
            f"warning: {target} still holds text of {counted(done.erased_trees, 'erased tree')}."
            " Export again with --purge-erased to remove it."
        )
    if as_json:
        print_json(done)
        return
    rows = [[name, f"{done.added[name]:,}", f"{done.current[name]:,}"] for name in TABLES]
    print(
        text_tables.grid(
            ["table", "final rows added", "rows that may change"], rows, [False, True, True]
        )
    )
    print(printable(f"{target} is up to date at position {done.position}."))


@contextmanager
def _warning_of_a_lost_tree(asked: _TableExport) -> Iterator[None]:
    """Explains what is left if the one tree of an earlier export is no longer found."""
    try:
        yield
    except NotFound as error:
        if not (expanded(asked.target) / MANIFEST).is_file():
            raise
        raise NotFound(
            f"{error}. If {asked.target} is the export of a tree that was erased, it still holds"
            " that tree's text, so delete the folder"
        ) from None


class _ExportSource(NamedTuple):
    """What an export reads from: the store's tables, the live engines and a progress callback."""

    tables: ProjectionStore
    alive: Container[str] | None
    progress: Callable[[int], None]


@contextmanager
def _source(
    store: str | None, root: str | None = None, target: Path | None = None
) -> Iterator[_ExportSource]:
    """Opens a consistent snapshot of the store, and shows a progress bar on a terminal."""
    from rich.progress import Progress

    terminal = Console(stderr=True)
    with (
        to_export(locate(store), root, target) as opened,
        Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bar,
    ):
        task = bar.add_task("Reading the log", total=opened.head())
        yield _ExportSource(opened, live_engines(opened), lambda at: bar.update(task, completed=at))


@contextmanager
def _database(store: str | None, contents: Contents) -> Iterator["QueryDatabase"]:
    """Loads the store's analytics tables into a temporary DuckDB database."""
    with requiring_extra("analytics", "this command"):
        from ..adapters.exporters.queries import database
    with database(contents) as opened:
        with _source(store) as source:
            opened.load(*source)
        yield opened
