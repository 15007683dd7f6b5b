"""Defines `simulate`, and the searches that `retinue simulate` runs.

The simulator itself is in `retinue.scenarios.simulator`.
"""

import json
import logging
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from ..adapters.store.opening import open_store
from ..adapters.store.verifying import verify_here
from ..bootstrap.options import Options, load_app
from ..domain.errors import InvalidInput
from ..scenarios import format
from ..scenarios.simulator import real_kill, virtual
from ..scenarios.simulator.explore import Explorer, Search
from ..scenarios.simulator.plans import FaultName, Plan, as_faults, as_plan
from ..scenarios.simulator.report import Report, Violation
from ..scenarios.simulator.trial import Trial
from .branch_simulation import branch_subjects
from .calling import outside_any_loop, silence_engine_log
from .recordings.recording import Recording
from .scenario_program import is_recording, scenario_program
from .user_program import AfterCrash, Program, UserProgram, checked_options

log = logging.getLogger("retinue")


def simulate(
    program: Program | Recording | str | os.PathLike[str],
    *,
    check: Callable[..., object] | None = None,
    setup: Callable[[], object] | None = None,
    seeds: int | Iterable[int] = 1,
    crashes: int = 1,
    faults: Iterable[FaultName] = (),
    after_crash: AfterCrash | None = None,
    at: Sequence[int | str] | None = None,
    horizon: float | None = None,
    **open_options: Unpack[Options],
) -> Report:
    """Crashes a program at every crash point, restarts it each time, and checks the outcome.

    Returns a `Report` that lists the violations. Call its `raise_for_violations()` to fail a test.
    This function is synchronous, but you may also call it in an async test.

    - `program` is an async function that takes an `Engine`, a `Recording`, or the path of a
      scenario or an evidence file. The function starts from its first line after each crash, so
      give a `key` to its calls of the engine.
    - `setup` is called before each simulated run. Use it to reset whatever your tools change.
    - `check` is called after each simulated run, with the program's return value if it takes an
      argument. It reports a violation by raising an exception or by returning False.
    - `seeds` is how many seeds to try, counting from 0, or a list of seeds. Every seed except 0
      adds other faults, such as failed commits.
    - `crashes` is how many crashes one simulated run has.
    - `faults` names faults, such as `"tool-error"`. Each is tried at every place where it can
      happen, alone and together with the crashes.
    - `after_crash` holds the options of `open` that a deploy changes while the program is down. It
      may also be a function, which is called after each crash and may return such options.
    - `at` lists crashes and faults as `Repeat it:` prints them. Only that run is then made.
    - `horizon` is how many virtual seconds the program has to finish after each start or restart.
    - The other options are passed to `retinue.open`.

    Raises `InvalidInput` if `model` is a name, because a simulation has no network, or if you pass
    `setup`, `check`, `after_crash` or options of `open` with a scenario.
    """
    numbers = range(seeds) if isinstance(seeds, int) else list(seeds)
    if not numbers or crashes < 0:
        raise InvalidInput("simulate needs at least one seed, and crashes cannot be negative")
    search = Search(crashes, as_faults(faults), None if at is None else as_plan(at))
    user = None
    if isinstance(program, str | os.PathLike) and is_recording(os.fspath(program)):
        program = Recording(program)
    if isinstance(program, str | os.PathLike):
        if check or setup or open_options or after_crash:
            raise InvalidInput(
                "a scenario has its own model, tools and expectations, so simulate takes no check,"
                " setup, after_crash or options of open() with it"
            )
        one_seed = partial(simulate_scenario, os.fspath(program), search=search, horizon=horizon)
    else:
        checked = partial(checked_options, needs_model=callable(program))
        deploy = after_crash if callable(after_crash) else checked(after_crash or {})
        options = checked(open_options)
        user = UserProgram(program, options, deploy, setup, check, bool(search.model_faults))
        user.check_tools_are_recorded()
        name = getattr(program, "__name__", "program" if callable(program) else "recording")
        kept = [] if callable(program) else search.model_faults
        run = partial(virtual.run, user.subject(horizon))
        one_seed = partial(
            _explore, Explorer(name, run, partial(_repeat_call, name, kept)), search=search
        )
    report = Report()
    for seed in numbers:
        report.add(outside_any_loop(partial(one_seed, seed)))
    if user and user.error_of_deploy:
        raise user.error_of_deploy
    for unused in () if report.violations or at is not None else sorted(search.faults):
        if not report.faults[unused]:
            log.warning("the fault %s was never made, because no run had a place for it", unused)
    return report


def simulate_scenario(
    source: str, seed: int, search: Search, horizon: float | None = None
) -> Report:
    """Crash-tests a scenario with one seed, on a virtual clock."""
    with scenario_program(source) as program:
        run, command = partial(virtual.run, program.subject(horizon)), repeat_command(source)
        return _explore(Explorer(program.name, run, command), seed, search)


def simulate_recording(source: str, seed: int, search: Search, app: str | None = None) -> Report:
    """Crash-tests an evidence file with the tools of an app, which is loaded for each trial."""
    user = UserProgram(Recording(source), {}, has_model_faults=bool(search.model_faults))

    def load() -> None:
        user.options = load_app(app)

    load()
    user.check_tools_are_recorded()
    user.setup = load
    run = partial(virtual.run, user.subject(None))
    flags = {"--app": app or "", "--faults": ",".join(search.model_faults)}
    command = repeat_command(source, *(each for pair in flags.items() if pair[1] for each in pair))
    return _explore(Explorer(Path(source).name, run, command), seed, search)


def simulate_branch(source: str, seed: int, search: Search) -> Report:
    """Plays a scenario once, and crash-tests the branch of its tree that the seed chooses."""
    with scenario_program(source) as program:
        subject = branch_subjects(program)

        def run(seed: int, plan: Plan) -> Trial:
            return virtual.run(subject(seed), seed, plan)

        return _explore(
            Explorer(program.name, run, repeat_command(source, "--branch")), seed, search
        )


def kill_scenario(source: str, store: str | None, search: Search) -> Report:
    """Crash-tests a scenario by killing real processes, and then verifies the store.

    Each run has its own root in `store`, or in a temporary SQLite file if `store` is None.
    """
    if search.faults or not all(isinstance(item, int) for item in search.only or ()):
        raise InvalidInput("--kill makes no faults, and no crashes inside a tool")
    with scenario_program(source) as program, TemporaryDirectory(prefix="retinue-") as folder:
        location = store or str(Path(folder, "store.db"))
        start = ["retinue", "simulate", source, "--kill", *(["--store", "STORE"] if store else [])]

        def run(seed: int, plan: Plan) -> Trial:
            program.root_name = f"{format.ROOT}-{os.urandom(6).hex()}"
            return real_kill.run(program.session, program.judge, location, plan, program.worktrees)

        explorer = Explorer(program.name, run, lambda _, plan: shlex.join([*start, *_where(plan)]))
        report = _explore(explorer, 0, search)
        with closing(open_store(location, "read")) as opened, opened.reading():
            problems = tuple(f"verify: {each.reason}" for each in verify_here(opened).problems)
    if problems:
        report.violations.append(Violation(program.name, 0, (), problems, (), shlex.join(start)))
    return report


def _explore(explorer: Explorer, seed: int, search: Search) -> Report:
    with silence_engine_log():
        return explorer.explore(seed, search)


def _repeat_call(name: str, faults: list[str], seed: int, plan: Plan) -> str:
    """The `faults` are named because, with them, a recording has other crash points."""
    given = f" faults={json.dumps(faults)}," if faults else ""
    return f"simulate({name}, ...,{given} seeds=[{seed}], at={json.dumps(plan)})"


def repeat_command(source: str, *flags: str) -> Callable[[int, Plan], str]:
    """Returns the function that gives the `retinue simulate` command for a seed and a plan."""
    return lambda seed, plan: shlex.join(
        ["retinue", "simulate", source, *flags, "--seed", str(seed), *_where(plan)]
    )


def _where(plan: Plan) -> list[str]:
    return ["--at", ",".join(map(str, plan))] if plan else ["--crashes", "0"]
