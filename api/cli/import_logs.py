"""The `import` command, which imports the logs of other agent programs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ..adapters.config.paths import expanded
from ..adapters.store.opening import open_store
from ..bootstrap.options import sanitizer_for
from ..domain.errors import NotFound
from ..engine.importing.earlier_imports import earlier_imports
from ..engine.importing.importer import Imported, Remark
from .import_processes import importer
from .import_report import print_imported, print_remarks
from .shared import (
    INTERRUPTED,
    AsJson,
    StoreOption,
    locate,
    note,
    print_json,
    rare_garbage_collections,
)

# If stderr is not a terminal, a line of progress is printed at this interval.
PROGRESS_SECONDS = 5.0


def import_(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="The log files or folders to import, such as ~/.claude/projects or"
            " ~/.codex/sessions.",
            readable=False,
        ),
    ],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Import logs of Claude Code, Codex or DeepSeek Harness."""
    try:
        done = import_paths(paths, store)
    except KeyboardInterrupt:
        note("Interrupted. Run the same command again to continue the import.")
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        added = {"agents": done.agents, "events": done.events}
        print_json(added | {"skipped": done.skipped, "warnings": done.warnings})
    else:
        print_imported(done, locate(store))
    print_remarks(done.skipped, done.warnings)


@rare_garbage_collections()
def import_paths(paths: Sequence[Path], store: str | None) -> Imported:
    """Finds the logs under the paths and imports them, showing progress on stderr."""
    from ..adapters.importers.finding import LogSearch

    search, sanitizer = LogSearch(map(expanded, paths)), sanitizer_for({})
    with _progress("Reading files", len(search.files)) as advance:
        for number, file in enumerate(search.files, 1):
            search.look_into(file)
            advance(number, 0)
    if not search.found:
        print_remarks(search.skipped, search.warnings)
        places = ", ".join(map(str, paths))
        raise NotFound(f"found no logs of Claude Code, Codex or DeepSeek Harness in {places}")
    with closing(open_store(location := locate(store), "create")) as opened:
        logs = search.logs(earlier_imports(opened))
    with importer(location, logs) as run, _progress("Importing agents", len(logs)) as advance:
        done = run(advance)

    def redacted(*remarks: Remark) -> tuple[Remark, ...]:
        return tuple(replace(each, path=sanitizer.redact(each.path)) for each in remarks)

    return replace(
        done,
        skipped=redacted(*search.skipped, *done.skipped),
        warnings=redacted(*search.warnings, *done.warnings),
    )


@contextmanager
def _progress(work: str, total: int) -> Iterator[Callable[[int, int], None]]:
    """Shows progress on stderr.

    Yields a callback that takes the number of items done and the number of events written.
    """
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    terminal, due = Console(stderr=True), time.monotonic() + PROGRESS_SECONDS
    columns = (work, BarColumn(), "{task.description}", TimeElapsedColumn())
    bar = Progress(*columns, console=terminal, transient=True)
    task = bar.add_task("", total=total)

    def advance(done: int, events: int) -> None:
        nonlocal due
        state = f"{done:,} of {total:,}" + (f", {events:,} events" if events else "")
        bar.update(task, completed=done, description=state)
        if not terminal.is_terminal and (time.monotonic() >= due or done == total):
            note(f"{work}: {state}")
            due = time.monotonic() + PROGRESS_SECONDS

    with bar if terminal.is_terminal else nullcontext():
        yield advance
