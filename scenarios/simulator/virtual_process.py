"""The simulated processes of a trial, and what each crash and fault does to them."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from random import Random
from typing import Any, NoReturn

from ...adapters.store.sql import SqlStore, scratch_store
from ...domain.errors import StoreUnavailable
from ...domain.events import RunReleased
from ...engine.ports import Ports
from ...projections.tables import Selection
from ..fake_host import Worktrees
from .held_by_tools import AsyncioLocks
from .inside_tools import WatchedCall
from .instrumentation import HANG_SECONDS, Parts, ProgramSession, WatchedHost, watched
from .locking_store import LockingStore
from .notes import Note
from .plans import STORE_FAULTS, TAKEOVER, TIMING_ONLY, TREE_LOCKS, OutsideFault, Plan
from .trial import INSIDE_A_TOOL, Chooser, PlanFollower, Trial
from .virtual_loop import Clock, Halted, VirtualLoop
from .watched_store import watched_store

# The virtual clock starts at this Unix time.
EPOCH = 1_767_225_600.0
# With seed 0, work in a thread takes this many virtual seconds. Other seeds vary the time.
TICK = 0.0001
# With seeds other than 0, these are the probabilities that the store fails at a commit's crash
# point, that such a failure starts an outage, and that a crash is a freeze.
STORE_FAULT, OUTAGE, FREEZE = 0.03, 0.1, 0.25
# An outage and the fault `freeze` both last longer than the writer retries a failing store.
OUTAGE_SECONDS, FREEZE_SECONDS = 5.0, 5.0
# During the fault `store-down`, a transaction takes this long to fail, and callers come this often.
SLOW_FAILURE_SECONDS, CALLER_SECONDS = 1.0, 0.4
# A process that is frozen inside a transaction keeps the locks of its trees for this long.
FROZEN_LOCK_SECONDS = 0.12
# By this long after the last commit, every engine has swept the store.
SECONDS_UNTIL_ASLEEP = 2.0


class World:
    """What the processes of one trial share: the clock, the store and the random generator."""

    def __init__(self, seed: int, plan: Plan, choose: Chooser | None) -> None:
        self.clock, self.trial = Clock(), Trial(seed)
        self.follower = PlanFollower(plan, self.trial, choose)
        self.store, self.random, self.locks = scratch_store(), Random(seed), AsyncioLocks()
        self.varies_timing, self._adds_faults = seed != 0, TIMING_ONLY not in plan
        self.locks_trees, self.frozen_locks = TREE_LOCKS in plan, dict[str, float]()
        self.processes: list[VirtualProcess] = []
        # The processes that have not died or exited.
        self._living: list[VirtualProcess] = []
        self.position = 0
        # The log's position, since when it has been there, and `is_asleep` once that is known.
        self._sleep: tuple[int, float, bool | None] = 0, 0.0, None
        # When the latest outage ends, whether it makes failures slow, and how long faults have
        # taken.
        self.outage_ends, self.fails_slowly, self.delays = 0.0, False, 0.0

    @property
    def has_failed_for_long(self) -> bool:
        """Whether the store may have failed for longer than the writer retries it.

        One freeze is not enough, because the writer's patience begins with the first failure.
        """
        failures = sum(each.what in STORE_FAULTS for each in self.trial.made)
        return bool(self.outage_ends) or (failures > 1 and self.trial.has_made("freeze"))

    def is_asleep(self) -> bool:
        """Whether no run has been awake for a while, in a trial in which a run has rested.

        An engine's regular sweeps then find nothing, so the clock may jump past them.
        """
        position, since, is_asleep = self._sleep
        if position != self.position:
            position, since, is_asleep = self.position, self.clock.now, None
        elif is_asleep is None and self.clock.now > since + SECONDS_UNTIL_ASLEEP:
            awake = self.store.entries(Selection(awake=True, limit=1))
            is_asleep = not awake and bool(self.store.log(0, 1, [RunReleased.type]))
        self._sleep = position, since, is_asleep
        return bool(is_asleep)

    def add(self, process: "VirtualProcess") -> None:
        self.locks.unbind()
        self.processes.append(process)
        self._living = [each for each in self.processes if each.state not in ("dead", "exited")]

    def running_loops(self) -> list[VirtualLoop]:
        for process in self._living:
            if process.state == "frozen":
                process.thaw_if_replaced()
        return [each.loop for each in self.running()]

    def running(self) -> list["VirtualProcess"]:
        return [each for each in self._living if each.state in ("alive", "thawed")]

    def committed(self, writer: "VirtualProcess") -> None:
        """Tells the engines that the log has grown, as the store's notifications would.

        The process that made the commit is told only if it has several engines.
        """
        self.position = writer.position
        for process in self._living:
            alone = process is writer and len(process.engines) == 1
            for on_change in () if alone or process.state == "dead" else process.engines.values():
                on_change(self.position)

    def latency(self) -> float:
        """Returns the delay, in virtual seconds, for work in a thread or for an effect's output."""
        if not self.varies_timing:
            return TICK
        return self.random.choice((1, 1, 5, 30)) * TICK * self.random.random()

    def seeded_store_fault(self) -> str | None:
        """Returns "failure" or "outage" if the seed makes the store fail now."""
        if not (self.varies_timing and self.random.random() < STORE_FAULT):
            return None
        is_outage = not self.outage_ends and self.random.random() < OUTAGE
        return ("outage" if is_outage else "failure") if self._adds_faults else None

    def seeded_freeze(self) -> bool:
        return self.varies_timing and self.random.random() < FREEZE and self._adds_faults

    def close(self) -> None:
        for process in self.processes:
            process.state = "exited"
            process.loop.shut_down()
            if process.main.done() and not process.main.cancelled():
                process.main.exception()
        self.locks.reset()
        self.store.close()


class VirtualProcess:
    """A `SimulatedProcess` that runs on a `VirtualLoop`. It is also its engines' `Liveness` port.

    `state` is "alive", "dead" (killed), "frozen", "thawed" or "exited". A frozen process counts as
    dead. It thaws once its runs have been taken over, and then continues with everything that it
    was about to do. `die_in_tool` is called when the process is killed inside a tool's own code.
    """

    def __init__(
        self,
        world: World,
        session: ProgramSession,
        worktrees: Worktrees,
        die_in_tool: Callable[[], NoReturn],
    ) -> None:
        self.state, self.is_shutting_down = "alive", False
        self.position, self.replaced, self.failed_at = 0, False, -1.0
        self.read_up_to = 0
        self.deciding: list[Callable[[], None]] = []
        self.during_outage: list[Callable[[], object]] = []
        self.engines: dict[str, Callable[[int | None], None]] = {}
        self.open_calls: dict[WatchedCall, None] = {}
        self.loop = VirtualLoop(world.clock, world.latency)
        self._world, self._die_in_tool = world, die_in_tool
        self._thaw_checked = self._last_read_at = -1
        self._store = self._new_store()
        ports = Ports(
            watched_store(self, self._store),
            self,
            Executor(),
            lambda: EPOCH + world.clock.now,
            world.random.randbytes,
            WatchedHost(self, worktrees),
        )
        is_after_crash = any(each.replaced or each.is_shutting_down for each in world.processes)
        parts = watched(self, nullcontext(ports), is_after_crash=is_after_crash)
        self.main = self.loop.create_task(_awaited(session, parts))
        world.add(self)

    def is_over(self) -> bool:
        return self.state != "alive" or self.main.done()

    def note(self, note: Note) -> None:
        if self.state != "exited":
            self._world.trial.notes.append(note)

    # The store.

    def _new_store(self) -> SqlStore:
        def report(problem: str) -> None:
            self.note(Note("violation", self.position, detail=problem))

        world, database = self._world, self._world.store.database
        if not world.locks_trees:
            return SqlStore(database)
        return LockingStore(
            database, world.random, world.frozen_locks, lambda: world.clock.now, report
        )

    def transaction_point(self, *, writes: bool) -> None:
        world = self._world
        if world.fails_slowly and world.clock.now < world.outage_ends:
            self.loop.delay_outcome(SLOW_FAILURE_SECONDS)
            self._fail("a simulated outage")
        # Of the reads between two commits, only the first is a place for a freeze.
        if not writes and self.engines and self._last_read_at != world.position:
            self._last_read_at = world.position
            self._freeze_if_planned("in a read")

    def commit_point(self, kind: str, first_event: str, *, committed: bool) -> None:
        world, what = self._world, "after a commit" if committed else "before a commit"
        site = f"{what} of {first_event}"
        if committed:
            world.committed(self)
        elif world.clock.now < world.outage_ends:
            self._fail("a simulated outage")
        if self._crashes(kind, what, site):
            if self.state == "dead":
                raise Halted
            if not committed:
                held = self._store.held if isinstance(self._store, LockingStore) else None
                until = world.clock.now + FROZEN_LOCK_SECONDS
                world.frozen_locks |= dict.fromkeys(held or (), until)
                self._fail("the store cut off a frozen client")
            return
        seeded, follower = world.seeded_store_fault(), world.follower
        fault = "an acknowledgement is lost" if committed else "a commit fails"
        name = "commit-lost-answer" if committed else "commit-error"
        if follower.fault_at("store-down", site, by_seed=seeded == "outage"):
            fault = f"{fault}, and the store is down"
            self._take_store_down(slowly=seeded != "outage")
        elif not follower.fault_at(name, site, by_seed=seeded == "failure"):
            self._freeze_if_planned(what, site)
            return
        self._note_fault(fault)
        self._fail(fault)

    def _take_store_down(self, *, slowly: bool) -> None:
        world = self._world
        world.outage_ends, world.fails_slowly = world.clock.now + OUTAGE_SECONDS, slowly
        for turn in range(1, int(OUTAGE_SECONDS / CALLER_SECONDS)) if slowly else ():
            for give_command in self.during_outage:
                self.loop.call_later(turn * CALLER_SECONDS, give_command)

    def _freeze_if_planned(self, what: str, site: str = "") -> None:
        """Pauses the process in its transaction, until the store has cut it off."""
        if self.state == "alive" and self._world.follower.fault_at("freeze", site or what):
            self._note_fault(f"frozen for {FREEZE_SECONDS:g} s {what}, and cut off by the store")
            self.failed_at = self._world.clock.now
            self._world.clock.now += FREEZE_SECONDS
            raise StoreUnavailable("the store cut off a frozen client")

    def _fail(self, reason: str) -> NoReturn:
        self.failed_at = self._world.clock.now
        raise StoreUnavailable(reason)

    # Effects.

    async def effect_point(self, kind: str, what: str) -> None:
        if self._crashes(kind, what, what):
            # The loop is halted, so this resumes only after a thaw or at the end of the trial.
            await asyncio.sleep(0)
            if self.state == "exited":
                raise asyncio.CancelledError
        elif self._world.varies_timing and kind == "output":
            await asyncio.sleep(self._world.latency())

    def has_fault(self, name: OutsideFault, what: str) -> bool:
        if self.state != "alive" or not self._world.follower.fault_at(name, what):
            return False
        self._note_fault(what)
        self._world.delays += HANG_SECONDS if name == "tool-timeout" else 0
        return True

    @contextmanager
    def inside_tool(self, name: str, module: str) -> Iterator[None]:
        call = WatchedCall(name, module, self._world.locks, self._point_inside_tool)
        self.open_calls[call] = None
        try:
            with call.running():
                yield
        finally:
            del self.open_calls[call]

    def _point_inside_tool(self, call: WatchedCall, what: str) -> None:
        follower = self._world.follower
        if self.state == "alive" and follower.crash_at(INSIDE_A_TOOL, what, inside_tool=True):
            self._stop("dead", what)
            self._die_in_tool()

    # Crashes.

    def _crashes(self, kind: str, what: str, site: str) -> bool:
        """Counts a crash point, and returns whether the process was killed or frozen there."""
        world = self._world
        if self.state != "alive":
            return False
        if not (planned := world.follower.crash_at(kind, site)):
            if not self.is_shutting_down and world.follower.fault_at("shutdown", site):
                self._note_fault(f"told to shut down {what}")
                self.is_shutting_down = True
                self.loop.call_soon(self.main.cancel)
            return False
        if world.seeded_freeze() or planned == TAKEOVER:
            world.trial.made[-1] = world.trial.made[-1]._replace(what=TAKEOVER)
            self._stop("frozen", what)
        else:
            self._stop("dead", what)
        return True

    def _stop(self, state: str, what: str) -> None:
        self.state, self.replaced, self.loop.halted = state, True, True
        self._note_fault(f"{'frozen' if state == 'frozen' else 'killed'} {what}")
        if state == "dead":
            self._world.locks.reset()
            for call in self.open_calls:
                call.release()

    def thaw_if_replaced(self) -> None:
        """Resumes this frozen process if its engines no longer own any run."""
        world = self._world
        if self._thaw_checked != world.position:
            self._thaw_checked = world.position
            live = world.store.entries(Selection(awake=True))
            if all(row.owner not in self.engines for row in live):
                self.state, self.loop.halted = "thawed", False
                self._note_fault("the frozen process thaws")

    def _note_fault(self, what: str) -> None:
        self.note(Note("fault", self._world.position, detail=what))

    # The `Liveness` port.

    def join(
        self, engine: str, on_change: Callable[[int | None], None], is_bystander: Callable[[], bool]
    ) -> None:
        self.engines[engine] = on_change

    def leave(self, engine: str) -> None:
        self.engines.pop(engine, None)

    def alive(self) -> frozenset[str]:
        return frozenset(engine for each in self._world.running() for engine in each.engines)


async def _awaited(session: ProgramSession, parts: Parts) -> Any:
    return await session(parts)
