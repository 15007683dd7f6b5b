"""The command that crashes scenarios."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table

from ..domain.errors import InvalidInput
from .display import printable
from .readers import console
from .shared import FAILED, AsJson, print_json

if TYPE_CHECKING:
    from ..scenarios.simulator.report import Report

RANDOM_TREES = 2


def simulate(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...", help="Scenario files, or random:N.  [default: the shipped library]"
        ),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="The first seed. 0 has no faults but the crashes."),
    ] = 0,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds to try.")] = 1,
    crashes: Annotated[
        int, typer.Option(min=0, metavar="N", help="Crashes in one run: 2 tries every pair.")
    ] = 1,
    random: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help=f"Random trees for each seed.  [default: {RANDOM_TREES}, or 0 with files]",
        ),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="N,N", help="Make just the run that crashes at these points."),
    ] = None,
    kill: Annotated[
        bool, typer.Option("--kill", help="Use real processes, SIGKILL and a real store.")
    ] = False,
    store: Annotated[
        str | None,
        typer.Option(
            "--store",
            metavar="STORE",
            help="For --kill. It gains a tree for every run.  [default: a temporary file]",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Crash scenarios at every point. Checks that nothing is lost or repeated."""
    from ..scenarios.format import library
    from ..scenarios.simulator.report import Report
    from ..testing import simulation  # The other commands start faster without it.

    sources = files or [str(path) for path in library()]
    for source in sources:
        simulation.load_scenario(source)
    if store and not kill:
        raise InvalidInput("--store goes with --kill; on virtual time the store is in memory")
    only = None if at is None else _plan(at)
    trees = (0 if files else RANDOM_TREES) if random is None else random
    jobs = [
        partial(simulation.kill_scenario, source, store, crashes, only)
        if kill
        else partial(simulation.simulate_scenario, source, each, crashes, only)
        for each in range(seed, seed + seeds)
        for source in (*(f"{simulation.RANDOM}{each * trees + n}" for n in range(trees)), *sources)
    ]
    report = Report()
    for part in _with_progress(jobs):
        report.add(part)
        for violation in () if as_json else part.violations:
            print(printable(str(violation)), end="\n\n", flush=True)
    if as_json:
        print_json(report)
    else:
        _print(report)
    if report.violations:
        raise typer.Exit(FAILED)


def _plan(text: str) -> tuple[int, ...]:
    if not all(point.strip().isdecimal() for point in text.split(",")):
        raise InvalidInput(f"--at takes the numbers of crash points, such as 12,5, not {text!r}")
    return tuple(map(int, text.split(",")))


def _with_progress(jobs: Sequence[Callable[[], "Report"]]) -> Iterator["Report"]:
    """Runs the jobs on every core, and gives their reports in order."""
    import gc
    import multiprocessing
    import operator
    import signal

    from rich.progress import Progress

    stderr, workers = Console(stderr=True), min(len(jobs), os.cpu_count() or 1)
    gc.freeze()  # Or each worker would search all that was imported, again and again.
    with (
        multiprocessing.get_context("fork").Pool(
            workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)
        ) as pool,
        Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as progress,
    ):
        task, crashed = progress.add_task("Crashing", total=len(jobs)), 0
        for report in pool.imap(operator.call, jobs):
            crashed += report.crash_points
            progress.update(task, advance=1, description=f"{crashed:,} crashes")
            yield report


def _print(report: "Report") -> None:
    table = Table("crash point", box=None, pad_edge=False, header_style="bold")
    table.add_column("crashes", justify="right")
    for kind, crashes in report.by_kind.items():
        table.add_row(kind, f"{crashes:,}")
    console().print(table)
    print(
        f"\nRuns: {report.runs:,}. Crashes: {report.crash_points:,}. Violations:"
        f" {len(report.violations)}."
    )
