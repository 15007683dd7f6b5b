"""Runs one trial on virtual time, with simulated processes that share a store in memory."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from random import Random
from typing import Any

from ...adapters.store.sql import open_store, scratch_store
from ...adapters.store.sqlite import MEMORY
from ...domain.errors import StoreUnavailable
from ...engine.ports import Ports
from ...projections.audit.verify import verify
from ...projections.tables import ProjectionStore, Selection, log_rows
from ...projections.views.events import public_event
from ..fake_host import Worktrees
from . import checker
from .explore import Plan, Trial
from .instrumentation import Note, Parts, ProgramSession, WatchedHost, WatchedStore, watched
from .virtual_loop import Clock, Halted, VirtualLoop

# The virtual clock starts at this Unix time.
EPOCH = 1_767_225_600.0
# A trial that exceeds either of these two limits is reported as never going quiet.
MAX_EVENTS = 20_000
MAX_CALLBACKS = 1_000_000
# After this many rounds of callbacks, the clock advances even though a loop is still busy.
BUSY_ROUNDS = 500
# With seed 0, work in a thread takes this many virtual seconds. Other seeds vary the time.
TICK = 0.0001
# With seeds other than 0, these are the probabilities that the store fails at a commit's crash
# point, that such a failure starts an outage, and that a crash is a freeze.
STORE_FAULT, OUTAGE, FREEZE = 0.03, 0.1, 0.25
OUTAGE_SECONDS = 5.0
# After the program has returned, thawed processes get this long to finish.
THAWED_GRACE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class SimulatedProgram:
    """A program to simulate, together with the functions that prepare and check each trial.

    `judge` yields the problems that it finds. It receives the program's return value, the store,
    and whether the trial could have had crashes or other faults. `horizon` is the number of virtual
    seconds within which each process must finish.
    """

    session: ProgramSession
    prepare: Callable[[], object]
    judge: Callable[[Any, ProjectionStore, bool], Iterable[str]]
    horizon: float
    worktrees: Worktrees = "untouched"


def run(subject: SimulatedProgram, seed: int, plan: Plan) -> Trial:
    """Runs the program with the crashes in `plan` and the faults of `seed`, and checks the log."""
    subject.prepare()
    world = _World(seed, plan)
    with closing(world):
        value = world.run_program(subject)
        trial, store = world.trial, world.store
        trial.events = [public_event(row) for row in log_rows(store)]
        finished = not trial.problems
        trial.problems += checker.violations(trial.events, trial.notes)
        if finished:
            with closing(scratch_store()) as scratch:
                trial.problems += [
                    f"verify: {each.reason}" for each in verify(store, scratch).problems
                ]
            trial.problems += subject.judge(value, store, bool(seed or plan))
        return trial


class _World:
    """The state of one trial: the clock, the store, the random generator and all the processes."""

    def __init__(self, seed: int, plan: Plan) -> None:
        self.clock, self.trial = Clock(), Trial()
        self.store = open_store(MEMORY, "create")
        self.random = Random(seed)
        self.adds_faults, self.plan = seed != 0, plan
        self.processes: list[_VirtualProcess] = []
        self.position, self.outage_ends = 0, 0.0
        self._callbacks = 0

    def run_program(self, subject: SimulatedProgram) -> Any:
        """Runs the program, and starts it again after each crash or outage, until it returns.

        Returns the program's value, or None if a problem ends the trial first.
        """
        while not self.trial.problems:
            process = _VirtualProcess(self, subject)
            self.processes.append(process)
            self._run_until(process.is_over, subject.horizon)
            if process.state != "alive" or self.trial.problems:
                continue
            process.state = "exited"
            error = (
                asyncio.CancelledError() if process.main.cancelled() else process.main.exception()
            )
            if error and self.outage_ends and _is_outage(error):
                self.clock.now = max(self.clock.now, self.outage_ends)
            elif error:
                self.trial.problems.append(f"the program raised {error!r}")
            else:
                self._check_exit(process)
                if self._wait_for_thawed_processes(subject.horizon):
                    return process.main.result()
                self.clock.now = max(self.clock.now, self.outage_ends)
        return None

    def close(self) -> None:
        for process in self.processes:
            process.state = "exited"
            process.loop.shut_down()
            if process.main.done() and not process.main.cancelled():
                process.main.exception()
        self.store.close()

    def committed(self, writer: "_VirtualProcess") -> None:
        """Tells the engines that the log has grown, as the store's notifications would.

        The process that made the commit is told only if it has several engines.
        """
        self.position = writer.position
        for process in self.processes:
            alone = process is writer and len(process.engines) == 1
            for on_change in () if alone or process.state == "dead" else process.engines.values():
                on_change(self.position)

    def latency(self) -> float:
        """Returns the delay, in virtual seconds, for work in a thread or for an effect's output."""
        return (
            self.random.choice((1, 1, 5, 30)) * TICK * self.random.random()
            if self.adds_faults
            else TICK
        )

    def _run_until(self, done: Callable[[], bool], horizon: float) -> None:
        """Runs the loops and advances the clock until `done()` is true.

        If that takes too much time or work, a problem is added to the trial instead.
        """
        deadline, busy_rounds = self.clock.now + horizon, 0
        while not done():
            for process in self.processes:
                process.thaw_if_replaced()
            loops = [p.loop for p in self.processes if p.state in ("alive", "thawed")]
            if ran := sum(loop.run_ready() for loop in loops):
                self._callbacks += ran
                busy_rounds += 1
            # A task that spins on sleep(0) must not stop the clock, because other tasks are waiting
            # for their timers.
            if not ran or busy_rounds > BUSY_ROUNDS:
                busy_rounds = 0
                timers = [at for loop in loops if (at := loop.next_timer()) is not None]
                self.clock.now = max(self.clock.now, min(timers, default=deadline + 1))
            if self.clock.now > deadline:
                return self.trial.problems.append(f"the tree was not quiet after {horizon:g} s")
            if self.position > MAX_EVENTS or self._callbacks > MAX_CALLBACKS:
                return self.trial.problems.append("the tree never goes quiet: it is still busy")
        return None

    def _wait_for_thawed_processes(self, horizon: float) -> bool:
        """Gives thawed processes time to finish, and returns False if an outage ended any of them.

        A thawed process may still be waiting to retry the commit that its freeze interrupted. If an
        outage ends the process, it leaves unfinished work as a crash does, so the program has to be
        started again.
        """
        start, thawed = self.clock.now, [each for each in self.processes if each.state == "thawed"]

        def over() -> bool:
            late = self.clock.now > max(start, self.outage_ends) + THAWED_GRACE_SECONDS
            return late or all(each.main.done() for each in thawed)

        self._run_until(over, horizon)
        ended = [each for each in thawed if each.main.done() and not each.main.cancelled()]
        for each in ended:
            each.state = "exited"
        return not any(_is_outage(error) for each in ended if (error := each.main.exception()))

    def _check_exit(self, process: "_VirtualProcess") -> None:
        """Reports any task or lease that the process left behind, and any error on any loop."""
        while process.loop.run_ready():
            pass
        for task in process.loop.unfinished():
            self.trial.problems.append(
                f"a task outlived its engine: {task.get_coro()!r}".split(" at 0x")[0]
            )
        if process.engines:
            self.trial.problems.append("the engine's lease was never given up")
        self.trial.problems += [error for each in self.processes for error in each.loop.errors]


class _VirtualProcess:
    """A `SimulatedProcess` that runs on a `VirtualLoop`. It is also its engines' `Liveness` port.

    `state` is "alive", "dead" (killed), "frozen", "thawed" or "exited". A frozen process counts as
    dead. It thaws once its runs have been taken over, and then continues with everything that it
    was about to do.
    """

    def __init__(self, world: _World, subject: SimulatedProgram) -> None:
        self.state = "alive"
        self.position, self.replaced = 0, False
        self.engines: dict[str, Callable[[int | None], None]] = {}
        self.loop = VirtualLoop(world.clock, world.latency)
        self._world, self._thaw_checked = world, -1
        crashed = len(world.trial.crashed)
        self._crash_at = world.plan[crashed] if crashed < len(world.plan) else None
        store = WatchedStore(self, world.store.database)
        ports = Ports(
            store,
            self,
            Executor(),
            lambda: EPOCH + world.clock.now,
            world.random.randbytes,
            WatchedHost(self, subject.worktrees),
        )
        self.main = self.loop.create_task(
            _awaited(subject.session, watched(self, nullcontext(ports)))
        )

    def is_over(self) -> bool:
        return self.state != "alive" or self.main.done()

    def note(self, note: Note) -> None:
        if self.state != "exited":
            self._world.trial.notes.append(note)

    def commit_point(self, kind: str, *, committed: bool) -> None:
        world, what = self._world, "after a commit" if committed else "before a commit"
        if committed:
            world.committed(self)
        elif world.clock.now < world.outage_ends:
            raise StoreUnavailable("a simulated outage")
        if self._crashes(kind, what):
            if self.state == "dead":
                raise Halted
            if not committed:
                raise StoreUnavailable("the store cut off a frozen client")
        elif world.adds_faults and world.random.random() < STORE_FAULT:
            fault = "an acknowledgement is lost" if committed else "a commit fails"
            if not world.outage_ends and world.random.random() < OUTAGE:
                fault = f"{fault}, and the store is down"
                world.outage_ends = world.clock.now + OUTAGE_SECONDS
            self.note(Note("fault", world.position, detail=fault))
            raise StoreUnavailable(fault)

    async def effect_point(self, kind: str, what: str) -> None:
        if self._crashes(kind, what):
            # The loop is halted, so this resumes only after a thaw or at the end of the trial.
            await asyncio.sleep(0)
            if self.state == "exited":
                raise asyncio.CancelledError
        elif self._world.adds_faults and kind == "output":
            await asyncio.sleep(self._world.latency())

    def thaw_if_replaced(self) -> None:
        """Resumes this process if it is frozen and its engines no longer own any run."""
        world = self._world
        if self.state == "frozen" and self._thaw_checked != world.position:
            self._thaw_checked = world.position
            if all(
                row.owner not in self.engines for row in world.store.entries(Selection(live=True))
            ):
                self.state, self.loop.halted = "thawed", False
                self.note(Note("fault", world.position, detail="the frozen process thaws"))

    def _crashes(self, kind: str, what: str) -> bool:
        """Counts a crash point, and returns whether the process was killed or frozen there."""
        world, trial = self._world, self._world.trial
        if self.state != "alive":
            return False
        if trial.points != self._crash_at:
            trial.points += 1
            return False
        trial.crashed.append(kind)
        trial.points = 0
        self.replaced = True
        freezes = world.adds_faults and world.random.random() < FREEZE
        self.state, self.loop.halted = "frozen" if freezes else "dead", True
        self.note(
            Note("fault", world.position, detail=f"{'frozen' if freezes else 'killed'} {what}")
        )
        return True

    def join(self, engine: str, on_change: Callable[[int | None], None]) -> None:
        self.engines[engine] = on_change

    def leave(self, engine: str) -> None:
        self.engines.pop(engine, None)

    def alive(self) -> frozenset[str]:
        living = (each for each in self._world.processes if each.state in ("alive", "thawed"))
        return frozenset(engine for process in living for engine in process.engines)


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_outage, error.exceptions))
    return isinstance(error, StoreUnavailable)


async def _awaited(session: ProgramSession, parts: Parts) -> Any:
    return await session(parts)
