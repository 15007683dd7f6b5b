"""The `export` commands, which write the log as evidence, tables, traces or a web page."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from ..adapters.config.paths import expanded
from ..adapters.evidence.opening import open_to_read, to_export
from ..adapters.exporters.files import FolderInUse
from ..adapters.exporters.folder import JSON_LINES, MANIFEST, Exported, TableFormat, export_tables
from ..adapters.store.one_tree import TreeStore, live_engines
from ..domain.errors import InvalidInput, NotFound, requiring_extra
from ..projections.analytics.rows import TABLES
from ..projections.tables import ProjectionStore
from . import text_tables
from .display import printable
from .evidence import tree
from .progress import reading_progress
from .shared import AsJson, OnlyRoot, StoreOption, locate, note, print_json
from .text_tables import counted
from .ui import html

# While an export follows the log, the rows of up to this many events stay in the `current` files.
EVENTS_HELD_BACK = 10_000
FOLLOW_SECONDS = 0.25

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

Follow = Annotated[
    bool, typer.Option("--follow", help="Keep the folder up to date until you press Ctrl-C.")
]


class _TableExport(NamedTuple):
    """The options that both exports of tables have."""

    target: Path
    no_text: bool
    root: str | None
    purge_erased: bool
    follow: bool


export.command()(tree)


@export.command()
def parquet(
    target: TargetArgument,
    no_text: NoText = False,
    root: OnlyRoot = None,
    purge_erased: PurgeErased = False,
    follow: Follow = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write the analytics tables as Parquet files.

    The files are TARGET/<table>/*.parquet.
    """
    with requiring_extra("analytics", "Parquet"):
        from ..adapters.exporters.parquet import parquet
    with parquet() as form:
        _export(form, _TableExport(target, no_text, root, purge_erased, follow), store, as_json)


@export.command()
def jsonl(
    target: TargetArgument,
    no_text: NoText = False,
    root: OnlyRoot = None,
    purge_erased: PurgeErased = False,
    follow: Follow = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write the analytics tables as JSON Lines files.

    The files are TARGET/<table>/*.jsonl.
    """
    _export(JSON_LINES, _TableExport(target, no_text, root, purge_erased, follow), store, as_json)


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


def _export(form: TableFormat, asked: _TableExport, store: str | None, as_json: bool) -> None:
    with _warning_of_a_lost_tree(asked):
        if asked.follow:
            _follow(form, asked, store, as_json)
        else:
            _report(_export_once(form, asked, store), asked.target, as_json)


def _export_once(
    form: TableFormat, asked: _TableExport, store: str | None, held_back: int = 0
) -> Exported:
    with _source(store, asked.root) as (tables, alive, progress):
        return export_tables(
            tables,
            alive,
            expanded(asked.target),
            form,
            dict.fromkeys(TABLES, not asked.no_text),
            progress,
            root=tables.root_id if isinstance(tables, TreeStore) else None,
            purge_erased=asked.purge_erased,
            held_back=held_back,
        )


def _follow(form: TableFormat, asked: _TableExport, store: str | None, as_json: bool) -> None:
    """Exports whenever the store has changed, and once more after Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    added, erased_trees = Counter[str](), 0
    try:
        for number in _changes(locate(store)):
            done = (
                _export_in_turn(form, asked, store) if number else _export_once(form, asked, store)
            )
            added.update(done.added)
            if not number:
                note(f"{asked.target} is up to date, and follows the log until you press Ctrl-C.")
            if done.erased_trees > erased_trees:
                _warn_of_erased_text(done, asked.target)
            erased_trees = done.erased_trees
    except KeyboardInterrupt:
        if not added:
            raise
    done = _export_once(form, asked, store)
    added.update(done.added)
    _report(replace(done, added=dict(added)), asked.target, as_json)


def _export_in_turn(form: TableFormat, asked: _TableExport, store: str | None) -> Exported:
    """Updates a followed folder. If another export, such as a purge, has the folder, this waits."""
    is_waiting = False
    while True:
        with suppress(FolderInUse):
            return _export_once(form, asked, store, EVENTS_HELD_BACK)
        if not is_waiting:
            note(f"Waiting for another export, which is writing to {asked.target}.")
        is_waiting = True
        time.sleep(FOLLOW_SECONDS)


def _changes(location: str) -> Iterator[int]:
    """Yields 0, and then the next number whenever the log or the set of live engines has changed.

    The pause is as long as the caller took, so that following uses at most half of a core.
    """
    numbers, seen = count(), None
    with closing(open_to_read(location)) as store:
        while True:
            with store.reading():
                before, seen = seen, (store.head(), live_engines(store))
            began = time.monotonic()
            if seen != before:
                yield next(numbers)
            time.sleep(max(FOLLOW_SECONDS, time.monotonic() - began) if before else 0)


def _warn_of_erased_text(done: Exported, target: Path) -> None:
    note(
        f"warning: {target} still holds text of {counted(done.erased_trees, 'erased tree')}."
        " Export again with --purge-erased to remove it."
    )


def _report(done: Exported, target: Path, as_json: bool) -> None:
    if done.erased_trees:
        _warn_of_erased_text(done, target)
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
    with to_export(locate(store), root, target) as opened, reading_progress() as show:
        head = opened.head()
        yield _ExportSource(opened, live_engines(opened), lambda at: show(at, head))
