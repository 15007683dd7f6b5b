"""Defines `simulate`, and adapts programs and scenarios for the crash simulator.

The simulator itself is in `retinue.scenarios.simulator`.
"""

import asyncio
import inspect
import logging
import os
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, Unpack

from ..adapters.store.sql import open_store, scratch_store
from ..bootstrap.options import Options
from ..domain.errors import InvalidInput
from ..handles.engine import Engine
from ..projections.audit.verify import verify
from ..projections.tables import ProjectionStore, Selection
from ..scenarios import format
from ..scenarios.simulator import real_kill, virtual
from ..scenarios.simulator.explore import Plan, Trial, explore
from ..scenarios.simulator.instrumentation import Parts, ProgramSession
from ..scenarios.simulator.report import Report, Violation
from .branch_simulation import BranchProgram
from .scenario_program import assemble_from, scenario_program

Program: TypeAlias = Callable[[Engine], Awaitable[Any]]

# How many virtual seconds a program has to finish, after each start or restart.
PROGRAM_HORIZON = 7200.0


def simulate(
    program: Program | str | os.PathLike[str],
    *,
    check: Callable[..., object] | None = None,
    setup: Callable[[], object] | None = None,
    seeds: int | Iterable[int] = 1,
    crashes: int = 1,
    at: Sequence[int] | None = None,
    horizon: float | None = None,
    **open_options: Unpack[Options],
) -> Report:
    """Crashes a program at every crash point, restarts it each time, and checks the outcome.

    Returns a `Report` that lists the violations. Call its `raise_for_violations()` to fail a test.
    This function is synchronous, but you may also call it in an async test.

    - `program` is an async function that takes an `Engine`, or the path of a scenario. The function
      starts from its first line after each crash, so give a `key` to its calls of the engine.
    - `setup` is called before each simulated run. Use it to reset whatever your tools change.
    - `check` is called after each simulated run, with the program's return value if it takes an
      argument. It reports a violation by raising an exception or by returning False.
    - `seeds` is how many seeds to try, counting from 0, or a list of seeds. Every seed except 0
      adds other faults, such as failed commits.
    - `crashes` is how many crashes one simulated run has.
    - `at` lists crash points. The simulator then makes only the run that crashes at these points.
    - `horizon` is how many virtual seconds the program has to finish after each start or restart.
    - The other options are passed to `retinue.open`.

    Raises `InvalidInput` if `model` is a name, because a simulation has no network, or if you pass
    `setup`, `check` or options of `open` with a scenario.
    """
    numbers = range(seeds) if isinstance(seeds, int) else list(seeds)
    if not numbers or crashes < 0:
        raise InvalidInput("simulate needs at least one seed, and crashes cannot be negative")
    if isinstance(open_options.get("model"), str):
        raise InvalidInput("a simulation has no network, so its model must be a ScriptedModel")
    if not callable(program) and (check or setup or open_options):
        raise InvalidInput(
            "a scenario has its own model, tools and expectations, so simulate takes no check,"
            " setup or options of open() with it"
        )
    if (tools := open_options.get("tools")) is not None and not isinstance(tools, str):
        # The tools may be an iterator, and every restart of the program reads them again.
        open_options["tools"] = list(tools)
    only = None if at is None else tuple(at)

    def one_seed(seed: int) -> Report:
        if not callable(program):
            return simulate_scenario(os.fspath(program), seed, crashes, only, horizon)
        subject = virtual.SimulatedProgram(
            _session(program, open_options),
            partial(_call_sync_or_async, setup or tuple),
            partial(_run_check, check),
            horizon or PROGRAM_HORIZON,
        )
        name = getattr(program, "__name__", "program")
        command = f"simulate({name}, ..., seeds=[{seed}], at={{}})".format
        with _silence_engine_log():
            return explore(
                name,
                seed,
                partial(virtual.run, subject, seed),
                lambda plan: command(list(plan)),
                crashes=crashes,
                only=only,
            )

    report = Report()
    for seed in numbers:
        report.add(_outside_any_loop(partial(one_seed, seed)))
    return report


def simulate_scenario(
    source: str, seed: int, crashes: int, only: Plan | None = None, horizon: float | None = None
) -> Report:
    """Crash-tests a scenario with one seed, on a virtual clock.

    If `only` is given, the simulator makes only the run that crashes at those points.
    """
    with scenario_program(source) as program, _silence_engine_log():
        subject = program.subject(horizon)
        command = partial(_repeat_command, source, f"--seed {seed}")
        return explore(
            program.name,
            seed,
            partial(virtual.run, subject, seed),
            command,
            crashes=crashes,
            only=only,
        )


def simulate_branch(source: str, seed: int, crashes: int, only: Plan | None = None) -> Report:
    """Plays a scenario once, and crash-tests the branch of its tree that the seed chooses."""
    with scenario_program(source) as program, _silence_engine_log():
        run = partial(virtual.run, BranchProgram.for_seed(program, seed).subject(None), seed)
        command = partial(_repeat_command, source, f"--branch --seed {seed}")
        return explore(program.name, seed, run, command, crashes=crashes, only=only)


def kill_scenario(source: str, store: str | None, crashes: int, only: Plan | None = None) -> Report:
    """Crash-tests a scenario by killing real processes, and then verifies the store.

    Each run has its own root in `store`, or in a temporary SQLite file if `store` is None.
    """
    with (
        scenario_program(source) as program,
        _silence_engine_log(),
        TemporaryDirectory(prefix="retinue-") as folder,
    ):
        location = store or str(Path(folder, "store.db"))

        def run(plan: Plan) -> Trial:
            program.root_name = f"{format.ROOT}-{os.urandom(6).hex()}"
            return real_kill.run(program.session, program.judge, location, plan, program.worktrees)

        command = partial(_repeat_command, source, "--kill --store STORE" if store else "--kill")
        report = explore(program.name, 0, run, command, crashes=crashes, only=only)
        with (
            closing(open_store(location, "read")) as opened,
            closing(scratch_store()) as scratch,
            opened.reading(),
        ):
            problems = tuple(f"verify: {each.reason}" for each in verify(opened, scratch).problems)
    if problems:
        report.violations.append(Violation(program.name, 0, (), problems, (), command(None)))
    return report


def _repeat_command(source: str, flags: str, plan: Plan | None) -> str:
    """Returns the `retinue simulate` command that repeats the run with this plan of crashes."""
    where = "" if plan is None else f" --at {','.join(map(str, plan))}" if plan else " --crashes 0"
    return f"retinue simulate {shlex.quote(source)} {flags}{where}"


def _session(program: Program, options: Options) -> ProgramSession:
    """Returns the function that the simulator calls at each start or restart of the program.

    That function runs the program on a new engine. It then recovers every tree, and waits until no
    agent has a run.
    """

    async def session(parts: Parts) -> Any:
        async with assemble_from(parts, options) as assembly:
            value = await program(assembly.engine)
            runtime = assembly.runtime
            await runtime.recoverer.recover()
            for root in await runtime.query(
                lambda view: list(view.directory.select(Selection(parent="")))
            ):
                await runtime.waits.quiet(root.id)
            return value

    return session


def _call_sync_or_async(function: Callable[..., object], *arguments: object) -> object:
    value = function(*arguments)
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def _run_check(
    check: Callable[..., object] | None, value: Any, tables: ProjectionStore, faults: bool
) -> Iterator[str]:
    """Calls the user's `check`, and yields a problem if it raises an exception or returns False."""
    if check is None:
        return
    try:
        verdict = (
            _call_sync_or_async(check, value)
            if inspect.signature(check).parameters
            else _call_sync_or_async(check)
        )
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `pytest.fail` raises an error that is not an `Exception`.
        yield f"the check failed: {type(error).__name__}: {error}"
    else:
        if verdict is False:
            yield "the check returned False"


@contextmanager
def _silence_engine_log() -> Iterator[None]:
    """Suppresses the engine's warnings, which would only report the simulated faults."""
    levels = {each: each.level for each in map(logging.getLogger, ("retinue", "retinue.models"))}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _outside_any_loop(work: Callable[[], Report]) -> Report:
    """Calls `work`, in another thread if an event loop is running in this thread.

    The simulator runs its own event loops, and a thread can run only one loop at a time.
    """
    if asyncio._get_running_loop() is None:
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()
