"""Runs one trial on virtual time, with simulated processes that share a store in memory."""

import asyncio
import contextvars
import math
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NoReturn

from ...adapters.store.verifying import verify_here
from ...domain.errors import StoreUnavailable
from ...projections.directory.fold import Directory
from ...projections.tables import ProjectionStore, log_rows
from ...projections.views.events import public_event
from ..fake_host import Worktrees
from . import checker
from .coverage import reached_by
from .instrumentation import ProgramSession
from .plans import Plan
from .trial import Chooser, Trial
from .virtual_loop import Halted, VirtualLoop, abandoning_async_generators, outside_this_task
from .virtual_process import VirtualProcess, World

# A trial that exceeds either of these two limits is reported as never going quiet.
MAX_EVENTS = 20_000
MAX_CALLBACKS = 1_000_000
# After this many rounds of callbacks, the clock advances even though a loop is still busy.
BUSY_ROUNDS = 500
# After the program has returned, thawed processes get this long to finish.
THAWED_GRACE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class SimulatedProgram:
    """A program to simulate, together with the functions that prepare and check each trial.

    `judge` yields the problems that it finds. It receives the program's return value, the store,
    and the trial. `horizon` is the number of virtual seconds within which each process must finish.
    """

    session: ProgramSession
    prepare: Callable[[], object]
    judge: Callable[[Any, ProjectionStore, Trial], Iterable[str]]
    horizon: float
    worktrees: Worktrees = "untouched"


def run(subject: SimulatedProgram, seed: int, plan: Plan, choose: Chooser | None = None) -> Trial:
    """Runs the program with the plan's crashes and faults and those of `seed`, and checks it."""
    subject.prepare()
    with abandoning_async_generators(), closing(world := World(seed, plan, choose)):
        _TrialRunner(subject, world).run()
    return world.trial


class _TrialRunner:
    """Starts the processes of one trial, runs their loops, and checks what they leave."""

    def __init__(self, subject: SimulatedProgram, world: World) -> None:
        self._subject, self._world, self._trial = subject, world, world.trial
        self._callbacks, self._is_checked = 0, False
        self._variables = contextvars.copy_context()
        self._error: BaseException | None = None

    def run(self) -> None:
        value = self._run_program()
        if self._error:
            raise self._error
        if not self._is_checked:
            self._check(value)

    def _go_on_without_returning(self) -> NoReturn:
        """Runs the rest of the trial from within the code of a tool whose process has died there.

        An exception would run the tool's `finally` and `except` blocks, which a crash does not. So
        the tool's frames stay on the stack, and are unwound only when the trial has been checked.
        """
        try:
            with outside_this_task():
                # Python reports no profiling events from within the hook, unless it is told to.
                sys.call_tracing(self._variables.copy().run, (self.run,))
        except BaseException as error:
            self._error = error
        self._is_checked = True
        for process in self._world.processes:
            process.state, process.loop.halted = "exited", True
        raise Halted

    def _check(self, value: Any) -> None:
        trial, store = self._trial, self._world.store
        trial.missed = self._world.follower.remaining
        rows = list(log_rows(store))
        trial.events = list(map(public_event, rows))
        finished = not trial.problems
        trial.problems += checker.violations(trial.events, trial.notes)
        if finished:
            found = verify_here(store).problems
            trial.problems += [f"verify: {each.reason}" for each in found]
            trial.reached = set() if found else reached_by(rows)
            trial.problems += self._subject.judge(value, store, trial)

    def _run_program(self) -> Any:
        """Runs the program, and starts it again after each crash or outage, until it returns.

        Returns the program's value, or None if a problem ends the trial first.
        """
        world, subject = self._world, self._subject
        while not (self._trial.problems or self._is_checked):
            process = VirtualProcess(
                world, subject.session, subject.worktrees, self._go_on_without_returning
            )
            self._run_until(process.is_over)
            if process.state != "alive" or self._trial.problems:
                continue
            process.state = "exited"
            error = (
                asyncio.CancelledError() if process.main.cancelled() else process.main.exception()
            )
            if error and world.has_failed_for_long and _is_outage(error):
                world.clock.now = max(world.clock.now, world.outage_ends)
            elif process.is_shutting_down and process.main.cancelled():
                self._check_exit(process)
            elif error:
                self._trial.problems.append(f"the program raised {error!r}")
            else:
                self._check_exit(process)
                if self._wait_for_thawed_processes():
                    return process.main.result()
                world.clock.now = max(world.clock.now, world.outage_ends)
        return None

    def _run_until(self, done: Callable[[], bool]) -> None:
        """Runs the loops and advances the clock until `done()` is true.

        If that takes too much time or work, a problem is added to the trial instead.
        """
        world, clock, horizon = self._world, self._world.clock, self._subject.horizon
        # The time that faults take does not count, nor the time for which every run sleeps.
        limit, busy_rounds = clock.now + horizon - world.delays, 0
        while not done():
            loops = world.running_loops()
            ran = sum([loop.run_ready() for loop in loops])
            if self._is_checked:
                return None
            self._callbacks, busy_rounds = self._callbacks + ran, busy_rounds + 1
            deadline = limit + world.delays
            # A task that spins on sleep(0) must not stop the clock, because other tasks are waiting
            # for their timers.
            if not ran or busy_rounds > BUSY_ROUNDS:
                busy_rounds = 0
                self._advance_the_clock(loops, deadline + 1)
            if clock.now > limit + world.delays:
                return self._report_stuck(f"the tree was not quiet after {horizon:g} s")
            if world.position > MAX_EVENTS or self._callbacks > MAX_CALLBACKS:
                return self._report_stuck("the tree never goes quiet: it is still busy")
        return None

    def _advance_the_clock(self, loops: list[VirtualLoop], latest: float) -> None:
        """Moves on to the next timer. While every run rests, that skips the regular sweeps."""
        world = self._world
        soonest = _next_timer(loops, skips_routine=True) if world.is_asleep() else None
        if soonest is not None and Directory(world.store).first_due() < math.inf:
            world.delays += max(soonest - world.clock.now, 0)
        soonest = soonest or _next_timer(loops, skips_routine=False)
        world.clock.now = max(world.clock.now, latest if soonest is None else soonest)

    def _report_stuck(self, problem: str) -> None:
        calls = (call for call in self._world.processes[-1].open_calls if call.place)
        waits = dict.fromkeys(f"{call.name} still waits at {call.place}" for call in calls)
        self._trial.is_stuck = True
        self._trial.problems.append("; ".join([problem, *waits]))

    def _wait_for_thawed_processes(self) -> bool:
        """Gives thawed processes time to finish, and returns False if an outage ended any of them.

        A thawed process may still be waiting to retry the commit that its freeze interrupted. If an
        outage ends the process, it leaves unfinished work as a crash does, so the program has to be
        started again.
        """
        world = self._world
        start, thawed = world.clock.now, [p for p in world.processes if p.state == "thawed"]

        def over() -> bool:
            late = world.clock.now > max(start, world.outage_ends) + THAWED_GRACE_SECONDS
            return late or all(each.main.done() for each in thawed)

        self._run_until(over)
        ended = [each for each in thawed if each.main.done() and not each.main.cancelled()]
        for each in ended:
            each.state = "exited"
        return not any(_is_outage(error) for each in ended if (error := each.main.exception()))

    def _check_exit(self, process: VirtualProcess) -> None:
        """Reports any task or lease that the process left behind, and any error on any loop."""
        problems = self._trial.problems
        while process.loop.run_ready():
            pass
        for task in process.loop.unfinished():
            problems.append(f"a task outlived its engine: {task.get_coro()!r}".split(" at 0x")[0])
        if process.engines:
            problems.append("the engine's lease was never given up")
        problems += [error for each in self._world.processes for error in each.loop.errors]


def _next_timer(loops: list[VirtualLoop], *, skips_routine: bool) -> float | None:
    timers = (loop.next_timer(skips_routine=skips_routine) for loop in loops)
    return min((at for at in timers if at is not None), default=None)


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_outage, error.exceptions))
    return isinstance(error, StoreUnavailable)
