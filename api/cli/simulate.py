"""The `simulate` command, which crashes scenarios and checks their recovery."""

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
            metavar="FILE",
            help="The scenario files to simulate. In place of a file, random:N is the random"
            " tree generated from the number N.  [default: the scenarios that come with"
            " Retinue]",
        ),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Start from this seed. A seed decides which other faults happen besides the"
            " crashes, such as failed commits and store outages. Seed 0 adds no other"
            " faults.",
        ),
    ] = 0,
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Try this many seeds, counting up from --seed.")
    ] = 1,
    crashes: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Crash each simulated run this many times. With 2, every pair of crash points"
            " is tried, so the recovery is crashed too.",
        ),
    ] = 1,
    random: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Also simulate this many randomly generated trees for each seed."
            f"  [default: {RANDOM_TREES}, or 0 if you name files]",
        ),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="N,N",
            help="Simulate only the run that crashes at these numbered crash points. Use this"
            " option to repeat a failure.",
        ),
    ] = None,
    kill: Annotated[
        bool,
        typer.Option(
            "--kill",
            help="Kill real processes with SIGKILL, on a real store, instead of simulating the"
            " crashes.",
        ),
    ] = False,
    branch: Annotated[
        bool,
        typer.Option(
            "--branch",
            help="Play each scenario once, and crash a branch of its tree instead. Each seed"
            " chooses where to cut the tree, or which agent to change.",
        ),
    ] = False,
    store: Annotated[
        str | None,
        typer.Option(
            "--store",
            metavar="STORE",
            help="Use this store for --kill. Every simulated run adds a tree to the store."
            "  [default: a temporary file]",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Crash scenarios at every point, and check the recovery.

    Each scenario runs once for each crash point, such as just before or after a commit, a model
    call or a tool call. After the recovery, the command checks that no work was lost or wrongly
    repeated. A failed check is called a violation, and makes the exit status 1.
    """
    from ..scenarios.format import library
    from ..scenarios.simulator.report import Report
    from ..testing import simulation  # The other commands start faster without it.
    from ..testing.scenario_program import RANDOM, load_scenario

    sources = files or [str(path) for path in library()]
    for source in sources:
        load_scenario(source)
    if store and not kill:
        raise InvalidInput(
            "--store goes with --kill; without --kill, the store is always in memory"
        )
    if branch and kill:
        raise InvalidInput("--branch simulates its crashes, so it does not go with --kill")
    simulated = simulation.simulate_branch if branch else simulation.simulate_scenario
    only = None if at is None else _parse_crash_points(at)
    trees = (0 if files else RANDOM_TREES) if random is None else random
    jobs = [
        partial(simulation.kill_scenario, source, store, crashes, only)
        if kill
        else partial(simulated, source, each, crashes, only)
        for each in range(seed, seed + seeds)
        for source in (*(f"{RANDOM}{each * trees + n}" for n in range(trees)), *sources)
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


def _parse_crash_points(text: str) -> tuple[int, ...]:
    if not all(point.strip().isdecimal() for point in text.split(",")):
        raise InvalidInput(f"--at takes the numbers of crash points, such as 12,5, not {text!r}")
    return tuple(map(int, text.split(",")))


def _with_progress(jobs: Sequence[Callable[[], "Report"]]) -> Iterator["Report"]:
    """Runs the jobs on every core with a progress bar, and yields their reports in order."""
    import gc
    import multiprocessing
    import operator
    import signal

    from rich.progress import Progress

    stderr, workers = Console(stderr=True), min(len(jobs), os.cpu_count() or 1)
    gc.freeze()  # Otherwise each worker's garbage collector would keep scanning imported objects.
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
    table = Table("kind of crash point", box=None, pad_edge=False, header_style="bold")
    table.add_column("crashes", justify="right")
    for kind, crashes in report.by_kind.items():
        table.add_row(kind, f"{crashes:,}")
    console().print(table)
    print(
        f"\nSimulated runs: {report.runs:,}. Crashes: {report.crash_points:,}. Violations:"
        f" {len(report.violations)}."
    )
