"""The writer: the one place in an engine where commands are decided and their events are stored.

**Group commit.** Syncing a transaction to disk takes far longer than deciding a command. So the
writer does not commit each command alone. While one transaction is being synced, new commands wait
in a queue, and the next transaction takes them all (up to `BATCH`). No timer is involved: a lone
command is committed at once, and batches grow with the load. One transaction, in `_transact`, does
this:

1. It takes the store's write lock.
2. It applies the events that other engines have added since its last transaction.
3. It decides each waiting command in turn. A command sees the events of those before it.
4. It runs the agent loop for each agent that was affected. A worker also claims queued runs.
5. It lists the effects that those agents now need, and checks the waits on them.
6. It appends the events, updates the projections and syncs.

Only after the sync does the writer, in `_run`, notify watchers, start effects and answer callers.
Nothing outside the log can therefore depend on an event that a crash might lose. Every decision
sees the latest state, so budgets and stops are exact, and no command is retried because of a
conflict.

**Failures.** A refused command has emitted nothing, so the rest of its batch is unaffected. If the
store fails, the writer discards its unit of work and decides the batch again. The failed attempt
may have been stored with only its acknowledgement lost, so the writer first looks for that
attempt's last row. Any other exception is a bug, and closes the engine.

**Threads.** The database driver blocks, so transactions run in one thread, the *store's thread*.
Decisions, aggregates and caches are used only there. The rest of the engine runs on the event loop.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from ...domain.errors import (
    Damaged,
    EngineClosed,
    Outdated,
    Refusal,
    RetinueError,
    StoreUnavailable,
)
from ...domain.events.codec import Row, hash_of
from ..ports import Ports
from .pending_effects import PendingEffects, pending_effects
from .store_view import StoreView
from .unit_of_work import CommitResult, UnitOfWork
from .watchers import Watchers
from .worker_claims import RunClaimer, log_run_events

T = TypeVar("T")
log = logging.getLogger("retinue")

BATCH = 500
# How long the writer retries a failing store before its callers get an error. The outcomes of
# effects stay queued until the store is back.
RETRY_LIMIT_SECONDS = 3.0
RETRY_SECONDS = 0.2


class CommitListener(Protocol):
    """The part of the engine that acts on each commit. It is called on the event loop."""

    def committed(
        self, all_pending: dict[str, PendingEffects | None], trees_to_check: Iterable[str]
    ) -> None:
        """Gives each affected agent's effects, or None if this engine does not own a run of it.

        `trees_to_check` holds the roots of the trees in which work may be waiting for this engine.
        """

    def owned_runs(self) -> Iterable[str]: ...


@dataclass(slots=True, eq=False)
class _Job:
    """A command or a wait. `future` is None if nobody waits for the answer."""

    cause: str
    command: Callable[[UnitOfWork], Any]
    future: asyncio.Future[Any] | None
    since: float


@dataclass(slots=True)
class _Batch:
    """The jobs of one transaction, and what came of them."""

    jobs: list[_Job]
    touched: list[str]
    answers: list[tuple[_Job, Any]] = field(default_factory=list)
    ended_waits: list[tuple[_Job, Any]] = field(default_factory=list)
    pending: dict[str, PendingEffects | None] = field(default_factory=dict)
    result: CommitResult = field(default_factory=CommitResult)
    # The last row of an attempt that was not acknowledged, and whether that row was found stored.
    unconfirmed: Row | None = None
    stored: bool = False
    last_tried: float = 0


class Writer:
    """One engine's queue of commands, and the task that commits them in batches."""

    def __init__(
        self,
        ports: Ports,
        new_view: Callable[[], StoreView],
        new_unit: Callable[[int], UnitOfWork],
        position: int,
        listener: CommitListener,
        claimer: RunClaimer | None,
    ) -> None:
        self.draining = False
        self.position, self.watchers = position, Watchers(position)
        self._ports, self._listener, self._claimer = ports, listener, claimer
        self._new_view, self._new_unit = new_view, new_unit
        # The furthest position that the store has announced. If it is ahead of this writer, a
        # transaction is needed even with no command, to catch up.
        self._announced_position: float = 0
        self._unit = self._new_unit(position)
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[_Job] = deque()
        self._touched: dict[str, None] = {}
        self._waits: dict[str, dict[_Job, None]] = {}
        self._due = asyncio.Event()
        self._closed: Exception | None = None
        self._batch = _Batch([], [])
        self._task = self._loop.create_task(self._run(), name="retinue-writer")
        # An event loop that is shutting down may cancel the task before the engine is closed.
        closed = EngineClosed("the engine was closed; unfinished work stays in the store")
        self._task.add_done_callback(lambda _: self._shut(closed))

    async def execute(self, cause: str, command: Callable[[UnitOfWork], T]) -> T:
        """Queues a command. Returns its answer, or raises its refusal, after the commit.

        Cancelling the wait does not cancel the command.
        """
        future: asyncio.Future[T] = self._new_future()
        self._jobs.append(_Job(cause, command, future, self._loop.time()))
        self._due.set()
        return await future

    def enqueue(self, cause: str, command: Callable[[UnitOfWork], None]) -> None:
        """Queues a command without waiting.

        This is for outcomes, which must be safe to decide twice.
        """
        self._jobs.append(_Job(cause, command, None, self._loop.time()))
        self._due.set()

    async def wait_for(self, agent_id: str, probe: Callable[[UnitOfWork], T | None]) -> T:
        """Calls `probe` now and whenever the agent changes, until its answer is not None."""
        future: asyncio.Future[T] = self._new_future()
        wait = _Job("wait", probe, future, self._loop.time())
        waits = self._waits.setdefault(agent_id, {})
        waits[wait] = None
        self.touch(agent_id)
        try:
            return await future
        finally:
            del waits[wait]
            if not waits:
                del self._waits[agent_id]

    def touch(self, agent_id: str) -> None:
        """Has the next transaction advance the agent and check the waits on it."""
        self._touched[agent_id] = None
        self._due.set()

    def log_advanced(self, position: int | None) -> None:
        """Notes the log's new last position. None means that the store has stopped answering."""
        if position is None or position > self.position:
            self._announced_position = max(
                self._announced_position, math.inf if position is None else position
            )
            self._due.set()

    async def read(self, query: Callable[[StoreView], T]) -> T:
        """Calls a function with a view of the store as it is now.

        This does not take the write lock.
        """

        def reading() -> T:
            with self._ports.store.reading():
                return query(self._new_view())

        return await self._with_retries(reading)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def check_open(self) -> None:
        """Raises the error with which the writer has stopped, if it has."""
        if self._closed:
            raise self._closed

    def _new_future(self) -> asyncio.Future[Any]:
        self.check_open()
        return self._loop.create_future()

    async def _run(self) -> None:
        while True:
            await self._due.wait()
            await asyncio.sleep(0)  # Effects that the last commit started may have answers ready.
            jobs = [self._jobs.popleft() for _ in range(min(BATCH, len(self._jobs)))]
            batch = self._batch = _Batch(jobs, list(self._touched))
            self._touched.clear()
            if not self._jobs:
                self._due.clear()
            behind, self._announced_position = self._announced_position > self.position, 0
            # The announcement was of this writer's own last commit.
            if not (jobs or batch.touched or behind):
                continue
            try:
                await self._with_retries(partial(self._transact, batch))
            except Outdated as error:
                self._give_up(batch, error)
                self._stop_working(error)
                # Only a newer version can continue these runs, and it must see this lease end.
                leave = partial(self._ports.liveness.leave, self._unit.engine)
                return await self._loop.run_in_executor(self._ports.store_thread, leave)
            except StoreUnavailable as error:
                self._give_up(batch, error)
            except Exception as error:
                log.exception("the engine has failed and takes no more commands")
                return self._stop_working(EngineClosed(f"the engine has failed: {error!r}"))
            else:
                if self._claimer:
                    log_run_events(batch.result.records)
                self.watchers.publish(batch.result.watched_rows, self.position)
                self._listener.committed(batch.pending, batch.result.trees_to_check)
                for job, answer in (*batch.answers, *batch.ended_waits):
                    _resolve(job, answer)

    async def _with_retries(self, transaction: Callable[[], T]) -> T:
        """Runs a transaction in the store's thread, and retries it while the store is unavailable.

        The time limit starts at the first failure, because this process may have been paused before
        that.
        """
        deadline = math.inf
        while not self._closed:
            try:
                return await self._loop.run_in_executor(self._ports.store_thread, transaction)
            except StoreUnavailable as error:
                if self._loop.time() >= deadline or isinstance(error, Outdated):
                    raise
                deadline = min(deadline, self._loop.time() + RETRY_LIMIT_SECONDS)
            await asyncio.sleep(RETRY_SECONDS)
        raise self._closed

    def _give_up(self, batch: _Batch, error: StoreUnavailable) -> None:
        """Fails the commands and waits for which the store stayed unavailable.

        Outcomes stay queued. So does a command that arrived after the last attempt began, because
        the store may be back by now.
        """
        log.warning("the store is unavailable: %s", error)
        if batch.stored:
            for job, answer in batch.answers:
                _resolve(job, answer)
        elif batch.unconfirmed:
            error = StoreUnavailable(f"{error} (the last commit may or may not have been stored)")
        jobs = [*batch.jobs, *self._jobs]
        self._jobs = deque(
            job for job in jobs if job.future is None or job.since > batch.last_tried
        )
        for job in (*jobs, *self._all_waits()):
            if job.since <= batch.last_tried:
                _resolve(job, error)
        self._touched |= dict.fromkeys(batch.touched)
        if self._jobs or self._touched or batch.unconfirmed:
            self.log_advanced(None)

    def _stop_working(self, error: RetinueError) -> None:
        """Fails every caller, and cancels the effects of all the runs that this engine owns."""
        self._shut(error)
        self._listener.committed(dict.fromkeys(self._listener.owned_runs()), ())

    def _shut(self, error: RetinueError) -> None:
        self._closed = self._closed or error
        self.watchers.close()
        for job in (*self._batch.jobs, *self._jobs, *self._all_waits()):
            _resolve(job, self._closed)

    def _all_waits(self) -> list[_Job]:
        return [wait for waits in self._waits.values() for wait in waits]

    # The rest runs in the store's thread.

    def _transact(self, batch: _Batch) -> None:
        unit, store = self._unit, self._ports.store
        batch.last_tried = self._loop.time()
        try:
            with store.writing() as last_position:
                if row := batch.unconfirmed:
                    batch.stored = batch.stored or [hash_of(row)] == [
                        hash_of(found) for found in store.log(row.position - 1, 1)
                    ]
                unit.begin(last_position, draining=self.draining, watched=self.watchers.of_root)
                if not batch.stored:
                    batch.answers = [(job, _answer(unit, job)) for job in batch.jobs]
                self._advance_and_collect(unit, batch)
                batch.result = unit.write()
                batch.unconfirmed = batch.result.last_row
            self.position = unit.position
            unit.evict()
        except BaseException:
            self._unit = self._new_unit(self.position)
            raise

    def _advance_and_collect(self, unit: UnitOfWork, batch: _Batch) -> None:
        for agent_id in batch.touched:
            unit.scheduler.wake(agent_id)
        unit.advance_woken()
        if self._claimer:
            self._claimer.take(unit)
        batch.pending = {
            agent_id: unit.if_owned(pending_effects, agent_id)
            for agent_id in list(unit.scheduler.touched)
        }
        batch.ended_waits = [
            (wait, answer)
            for agent_id in batch.pending
            for wait in tuple(self._waits.get(agent_id, ()))
            if (answer := _answer(unit, wait)) is not None
        ]


def _answer(unit: UnitOfWork, job: _Job) -> Any:
    """Decides a job. Returns what the command returned, or the refusal that it raised."""
    emitted = unit.emitted
    try:
        return unit.decide(job.cause, job.command)
    except Refusal as refusal:
        if unit.emitted > emitted and not isinstance(refusal, Damaged):
            raise RuntimeError(f"{job.cause} was refused after it had begun") from refusal
        return refusal
    # The command met an agent that a newer version wrote. The other commands can go on.
    except Outdated as error:
        if unit.emitted > emitted or job.future is None:
            raise
        return error


def _resolve(job: _Job, answer: Any) -> None:
    if job.future is None or job.future.done():
        return
    if isinstance(answer, Exception):
        job.future.set_exception(answer)
    else:
        job.future.set_result(answer)
