"""The `simulate` command, which crashes scenarios and recordings, and checks their recovery."""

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
            help="The scenario files or evidence files to simulate. In place of a file, random:N"
            " and varied:N are random trees that are generated from the number N.  [default: the"
            " scenarios that come with Retinue]",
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
            help="Also simulate this many random trees of each of the two kinds, for each seed."
            f"  [default: {RANDOM_TREES}, or 0 if you name files]",
        ),
    ] = None,
    faults: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,NAME",
            help="Also try each of these faults at every place, alone and with the crashes:"
            " tool-error, tool-timeout, tool-lost-answer, model-busy, model-refusal, commit-error,"
            " commit-lost-answer, store-down, freeze, shutdown.",
        ),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="N,N",
            help="Simulate only the run with these crashes and faults, as a violation prints them."
            " Use this option to repeat a failure.",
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
    app: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:ATTR",
            help="Really run these tools in an evidence file's tree. Every other tool answers from"
            " the record. If ATTR is a function, it is called for each simulated run.",
        ),
    ] = None,
    coverage: Annotated[
        bool,
        typer.Option(
            "--coverage", help="List the event types and table transitions that no run reached."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Crash scenarios or recorded runs, and check the recovery.

    Each scenario runs once for each crash point, such as just before or after a commit, a model
    call or a tool call. After the recovery, the command checks that no work was lost or wrongly
    repeated. A failed check is called a violation, and makes the exit status 1.
    """
    from ..scenarios.format import library
    from ..scenarios.simulator.explore import Search
    from ..scenarios.simulator.plans import STORE_FAULTS, as_faults, as_plan
    from ..scenarios.simulator.report import Report
    from ..testing import Recording, simulation  # The other commands start faster without it.
    from ..testing.scenario_program import GENERATORS, is_recording, load_scenario

    sources = files or [str(path) for path in library()]
    recordings = {source for source in sources if is_recording(source)}
    for source in sources:
        Recording(source) if source in recordings else load_scenario(source)
    if store and not kill:
        raise InvalidInput(
            "--store goes with --kill; without --kill, the store is always in memory"
        )
    if branch and kill:
        raise InvalidInput("--branch simulates its crashes, so it does not go with --kill")
    if recordings and (branch or kill):
        raise InvalidInput("--branch and --kill take scenarios, and no evidence file")
    if app and not recordings:
        raise InvalidInput("--app goes with an evidence file; a scenario has its own tools")
    only = None if at is None else as_plan(at.split(","))
    searches = [Search(crashes, as_faults(faults.split(",") if faults else ()), only)]
    if not (files or kill or faults or only) and crashes:
        searches.append(Search(0, frozenset(STORE_FAULTS)))

    def job(source: str, seed: int, search: Search) -> Callable[[], Report]:
        if kill:
            return partial(simulation.kill_scenario, source, store, search)
        if source in recordings:
            return partial(simulation.simulate_recording, source, seed, search, app)
        simulated = simulation.simulate_branch if branch else simulation.simulate_scenario
        return partial(simulated, source, seed, search)

    trees = (0 if files else RANDOM_TREES) if random is None else random
    jobs = [
        job(source, each, search)
        for each in range(seed, seed + seeds)
        for source in (
            *(f"{kind}:{each * trees + n}" for kind in GENERATORS for n in range(trees)),
            *sources,
        )
        for search in searches
    ]
    report = Report()
    for part in _with_progress(jobs):
        known = len(report.violations)
        report.add(part)
        for violation in () if as_json else report.violations[known:]:
            print(printable(str(violation)), end="\n\n", flush=True)
    if as_json:
        print_json(report)
    else:
        _print(report, lists_unreached=coverage)
    if report.violations:
        raise typer.Exit(FAILED)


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


def _print(report: "Report", *, lists_unreached: bool) -> None:
    from ..scenarios.simulator.coverage import summary, unreached

    for heading, unit, counts in (
        ("kind of crash point", "crashes", report.by_kind),
        ("fault", "times", {name: times for name, times in report.faults.items() if times}),
    ):
        table = Table(heading, box=None, pad_edge=False, header_style="bold")
        table.add_column(unit, justify="right")
        for name, times in counts.items():
            table.add_row(name, f"{times:,}")
        if counts:
            console().print(table, "")
    for line in unreached(report.reached) if lists_unreached else ():
        print(f"not reached: {line}")
    print(summary(report.reached))
    print(
        f"Simulated runs: {report.runs:,}. Crashes: {report.crash_points:,}. Violations:"
        f" {len(report.violations)}."
    )
