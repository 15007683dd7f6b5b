"""The writer: the one place in an engine where commands are decided and their events are stored.

**Group commit.** Syncing a transaction to disk takes far longer than deciding a command. So the
writer does not commit each command alone. While one transaction is being synced, new commands wait
in a queue, and the next transaction takes them all (up to `BATCH`). No timer is involved: a lone
command is committed at once, and batches grow with the load. One transaction, in
`transaction.py`, does this:

1. It takes the locks of its trees (see `tree_locks.py`), or on SQLite the store's one lock.
2. It applies the events that other engines have added to those trees (see `latest_view.py`).
3. It decides each waiting command in turn. A command sees the events of those before it.
4. It runs the agent loop for each agent that was affected. A worker also claims queued runs, and
   model calls that were waiting get their turn.
5. It lists the effects that those agents now need, and checks the waits on them.
6. It appends the events, updates the projections and syncs.

Only after the sync does the writer notify watchers, start effects and answer callers.
Nothing outside the log can therefore depend on an event that a crash might lose. Every decision
sees the latest state, so budgets and stops are exact, and no command is retried because of a
conflict.

**Failures.** A refused command has emitted nothing, so the rest of its batch is unaffected. If the
store fails, the writer discards its unit of work and decides the batch again. The failed attempt
may have been stored with only its acknowledgement lost, so the writer first looks for that
attempt's last row. An unexpected exception in a decision fails only that command or that run (see
`isolation.py`). Any other exception stops the engine, which then gives up its lease.

**Threads.** The database driver blocks, so write transactions run in one thread, the *store's
thread*. The unit of work and its caches are used only there. Reads have a second thread and their
own views, so that they never queue behind a transaction that waits for the lock. The rest of the
engine runs on the event loop.
"""

import asyncio
import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol, TypeVar

from ...domain.errors import EngineClosed, Outdated, RetinueError, StoreUnavailable, Unresponsive
from ..admission.controller import AdmissionController
from ..background import BackgroundTasks
from ..lookups import NotReady, until_ready
from ..ports import Ports
from . import transaction_thread
from .latest_view import Progress
from .pending_effects import PendingEffects
from .store_view import StoreView
from .transaction import Batch, Committer, Job, Wait, probe
from .transaction_thread import TransactionThread
from .tree_locks import NO_NEEDS, Needs, TreeBusy
from .unit_of_work import CommitResult, UnitOfWork
from .watchers import Watchers
from .worker_claims import RunClaimer, log_run_events

T = TypeVar("T")
log = logging.getLogger("retinue")

BATCH = 500
# Once a transaction has taken this long, new waits are tried with a read instead.
SLOW_COMMIT_SECONDS = 0.25
# A command fails once its tree has been locked for this long.
BUSY_LIMIT_SECONDS = 15.0
# An engine is a bystander once the log has grown this many times in a row without concerning it.
BYSTANDER_AFTER = 3


class CommitListener(Protocol):
    """The part of the engine that acts on each commit. It is called on the event loop."""

    def committed(
        self, all_pending: dict[str, PendingEffects | None], result: CommitResult
    ) -> None:
        """Gives each affected agent's effects, or None if this engine does not own a run of it."""

    def owned_runs(self) -> Iterable[str]: ...

    def works_in(self, root: str) -> bool:
        """Whether this engine owns a run in the tree. The store's thread calls this."""


class Writer:
    """One engine's queue of commands, and the task that commits them in batches."""

    def __init__(
        self,
        ports: Ports,
        new_view: Callable[[], StoreView],
        new_unit: Callable[[Progress], UnitOfWork],
        position: int,
        listener: CommitListener,
        claimer: RunClaimer | None,
        admission: AdmissionController,
    ) -> None:
        self.watchers = Watchers(position)
        self._ports, self._new_view = ports, new_view
        self._listener, self._claimer, self._admission = listener, claimer, admission
        self._next_look: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[Job] = deque()
        self._touched: dict[str, None] = {}
        self._waits: dict[str, dict[Wait, None]] = {}
        self._awaited_trees: Counter[str] = Counter()
        # The jobs that wait for a slow lookup or a busy tree, and the lookups that a task awaits.
        self._postponed: list[Job] = []
        self._awaited_lookups: set[object] = set()
        self._lookup_is_ready = False
        # The furthest position that the store has announced. If it is ahead of this writer, a
        # transaction is needed even with no command, to catch up.
        self._announced_position: float = 0
        self._due = asyncio.Event()
        self._closed: Exception | None = None
        self._batch: Batch | None = None
        self._committer = Committer(
            ports.store,
            new_unit,
            position,
            claimer,
            admission,
            self._waits,
            self.watchers.of_root,
            lambda root: root in self._awaited_trees or listener.works_in(root),
        )
        self._writes, self._reads = (
            TransactionThread(thread, ports.helper_threads, self.check_open)
            for thread in (ports.store_thread, ports.read_thread or ports.store_thread)
        )
        self._background = BackgroundTasks()
        # An event loop that is shutting down may cancel the task before the engine is closed.
        closed = EngineClosed("the engine was closed; unfinished work stays in the store")
        self._background.start("writer", self._run()).add_done_callback(
            lambda _: self._shut(closed)
        )

    async def execute(
        self, cause: str, command: Callable[[UnitOfWork], T], needs: Needs = NO_NEEDS
    ) -> T:
        """Queues a command. Returns its answer, or raises its refusal, after the commit.

        Cancelling the wait does not cancel the command.
        """
        future: asyncio.Future[T] = self._new_future()
        now = self._loop.time()
        self._jobs.append(Job(cause, command, future, now, None, copy_context(), needs))
        self._due.set()
        return await future

    def enqueue(
        self, cause: str, command: Callable[[UnitOfWork], object], agent_id: str | None = None
    ) -> None:
        """Queues an outcome, which must be safe to decide twice, and does not wait.

        An outcome stays queued for as long as the store is unavailable. If its command raises an
        unexpected exception, the run of the agent `agent_id` fails.
        """
        self._jobs.append(Job(cause, command, None, self._loop.time(), agent_id))
        self._due.set()

    def fail_run(self, agent_id: str, error: BaseException) -> None:
        """Fails an agent's run because of an unexpected exception on the event loop."""

        def fault(unit: UnitOfWork) -> None:
            if entry := unit.find(agent_id):
                unit.isolation.note_fault(entry, error)

        self.enqueue("fault", fault, agent_id)

    async def wait_for(
        self, root: str, agent_id: str, condition: Callable[[StoreView], T | None]
    ) -> T:
        """Calls `condition` now and whenever the agent changes, until its answer is not None."""
        future: asyncio.Future[T] = self._new_future()
        wait = Wait(agent_id, condition, future, self._loop.time())
        waits = self._waits.setdefault(agent_id, {})
        waits[wait] = None
        self._awaited_trees[root] += 1
        self.touch(agent_id)
        try:
            return await future
        finally:
            del waits[wait]
            if not waits:
                del self._waits[agent_id]
            self._awaited_trees[root] -= 1
            if not self._awaited_trees[root]:
                del self._awaited_trees[root]

    def touch(self, agent_id: str) -> None:
        """Has the next transaction advance the agent and check the waits on it."""
        self._touched[agent_id] = None
        self._due.set()

    def log_advanced(self, position: int | None) -> None:
        """Notes the log's new last position. None means that it is unknown, as in an outage."""
        if position is None or position > self._committer.progress.position:
            self._announced_position = max(
                self._announced_position, math.inf if position is None else position
            )
            self._due.set()

    def is_bystander(self) -> bool:
        """Whether the latest commits of other engines have not concerned this one."""
        return self._committer.times_unconcerned >= BYSTANDER_AFTER

    def start_draining(self) -> None:
        """Makes the next transactions start no new work, because the engine is closing."""
        self._committer.draining = True

    async def read(self, query: Callable[[StoreView], T]) -> T:
        """Calls a function with a view of the store as it is now.

        This neither takes the write lock nor waits for a transaction that does.
        """

        def reading() -> T:
            with self._ports.store.reading():
                return query(self._new_view())

        return await self._reads.run(reading)

    async def read_beside_a_write(self, agent_id: str, query: Callable[[StoreView], T]) -> T:
        """Does as `read`, for a caller that writes to the agent's tree anyway.

        Each query of a read is a round trip to a database server. So there, the question goes to
        the next transaction, which has the tree cached and shares its round trips.
        """
        if self._ports.store.tree_locking:
            return await self.execute("wait", query, Needs([agent_id]))
        return await self.read(query)

    async def close(self) -> None:
        await self._background.close()

    def check_open(self) -> None:
        """Raises the error with which the writer has stopped, if it has."""
        if self._closed:
            raise self._closed

    def _new_future(self) -> asyncio.Future[Any]:
        self.check_open()
        return self._loop.create_future()

    async def _run(self) -> None:
        """Commits batches until the engine closes, or until it cannot go on."""
        try:
            while True:
                await self._due.wait()
                await asyncio.sleep(0)  # Effects that the last commit started may have answers.
                if batch := self._next_batch():
                    await self._commit(batch)
        except Outdated as error:
            log.warning("the engine has stopped: %s", error)
            self._shut(error)
        except Exception as error:
            log.exception("the engine has failed and takes no more commands")
            self._shut(EngineClosed(f"the engine has failed: {error!r}"))
        try:
            self._listener.committed(dict.fromkeys(self._listener.owned_runs()), CommitResult())
        finally:
            # Other engines take this engine's runs over as soon as its lease has ended.
            leave = partial(self._ports.liveness.leave, self._committer.engine)
            await self._loop.run_in_executor(self._ports.store_thread, leave)

    def _next_batch(self) -> Batch | None:
        """Takes the work of the next transaction from the queues. Returns None if there is none."""
        if self._lookup_is_ready:
            self._jobs.extendleft(reversed(self._postponed))
            self._touched |= dict.fromkeys(self._committer.isolation.end_postponements())
            self._postponed, self._lookup_is_ready = [], False
        jobs = [self._jobs.popleft() for _ in range(min(BATCH, len(self._jobs)))]
        batch = Batch(jobs, list(self._touched))
        self._touched.clear()
        if not self._jobs:
            self._due.clear()
        # An announcement may be of this writer's own last commit, which needs no transaction.
        announced, self._announced_position = self._announced_position, 0
        if jobs or batch.touched or announced == math.inf or self._committer.is_behind:
            return batch
        batch.announced = int(announced)
        return batch if announced > self._committer.progress.position else None

    async def _commit(self, batch: Batch) -> None:
        def attempt() -> None:
            batch.last_tried = self._loop.time()
            self._committer.commit(batch)

        def when_slow() -> None:
            self._background.start("reader", self._probe_while_held_up(batch))

        self._batch, timer = batch, self._loop.call_later(SLOW_COMMIT_SECONDS, when_slow)
        try:
            await self._writes.run(attempt)
        except StoreUnavailable as error:
            self._fail_callers(batch, error)
            if isinstance(error, Outdated):
                raise
            log.warning("%s", error)
        else:
            self._act_on(batch)
        finally:
            timer.cancel()
        self._batch = None
        self._look_at(self._admission.next_look)
        if self._committer.is_behind:
            self._due.set()
        for not_ready in self._committer.isolation.postponed.values():
            self._resume_when_ready(not_ready)

    def _look_at(self, time: float | None) -> None:
        """Has a transaction run at this time, when a waiting model call may get its turn."""
        if self._next_look:
            self._next_look.cancel()
        if time is not None:
            delay = max(time - self._ports.now(), 0.001)
            self._next_look = self._loop.call_later(delay, self.log_advanced, None)

    def _act_on(self, batch: Batch) -> None:
        """Notifies watchers, starts effects and answers callers, now that the batch is on disk."""
        if self._claimer:
            log_run_events(batch.result.records)
        self.watchers.publish(batch.result.rows, self._committer.progress)
        self._listener.committed(batch.pending, batch.result)
        self._answer_jobs(batch)
        for wait, answer in batch.ended_waits:
            _resolve(wait, answer)
        if batch.left_over:
            self._jobs.extendleft(reversed(batch.left_over))
            self._due.set()

    def _answer_jobs(self, batch: Batch) -> None:
        for job, answer in batch.answers:
            if isinstance(answer, TreeBusy) and self._has_waited_too_long(job):
                _resolve(job, Unresponsive("the tree stayed locked by another engine"))
            elif isinstance(answer, NotReady):
                job.held_back = None
                self._postponed.append(job)
                self._resume_when_ready(answer)
            else:
                _resolve(job, answer)

    def _has_waited_too_long(self, job: Job) -> bool:
        """Whether a job has a caller who must now be answered. An outcome waits for ever."""
        return bool(job.future) and self._loop.time() - job.since > BUSY_LIMIT_SECONDS

    def _resume_when_ready(self, not_ready: NotReady) -> None:
        """Has all postponed work decided again once this lookup has an answer."""

        async def resume() -> None:
            if isinstance(not_ready, TreeBusy) and not_ready.seconds:
                self._background.start("reader", self._probe_without_the_lock())
            await until_ready(not_ready)
            self._awaited_lookups.remove(not_ready.answer)
            self._lookup_is_ready = True
            self._due.set()

        if not_ready.answer not in self._awaited_lookups:
            self._awaited_lookups.add(not_ready.answer)
            self._background.start("lookup", resume())

    async def _probe_while_held_up(self, slow: Batch) -> None:
        while self._batch is slow:
            await self._probe_without_the_lock()
            await asyncio.sleep(SLOW_COMMIT_SECONDS)

    async def _probe_without_the_lock(self) -> None:
        """Tries each new wait with a read.

        A result that is already in the store thus reaches its caller although the tree is locked.
        """

        def look(waits: list[Wait], view: StoreView) -> list[tuple[Wait, Any]]:
            return [(wait, probe(view, wait)) for wait in waits]

        if waits := [wait for wait in self._all_waits() if not wait.probed]:
            with suppress(StoreUnavailable):  # The transaction will report the store's failure.
                for wait, answer in await self.read(partial(look, waits)):
                    if answer is not None:
                        _resolve(wait, answer)

    def _fail_callers(self, batch: Batch, error: StoreUnavailable) -> None:
        """Fails the commands and waits for which the store stayed unavailable.

        Outcomes stay queued. So does a command that has not been tried for long enough, because the
        store may be back by now.
        """
        came_by = batch.last_tried
        if isinstance(error, Unresponsive):
            came_by = max(came_by, self._loop.time() - transaction_thread.RETRY_LIMIT_SECONDS)
        if batch.stored:
            self._answer_jobs(batch)
        elif batch.unconfirmed:
            error = StoreUnavailable(f"{error} (the last commit may or may not have been stored)")
        jobs = [*(() if batch.stored else batch.jobs), *batch.left_over, *self._jobs]
        self._jobs = deque(job for job in jobs if job.future is None or job.since > came_by)
        asked: list[Job | Wait] = [*jobs, *self._all_waits()]
        for each in asked:
            if each.since <= came_by:
                _resolve(each, error)
        self._touched |= dict.fromkeys(batch.touched)
        if self._jobs or self._touched or batch.unconfirmed:
            self.log_advanced(None)

    def _shut(self, error: RetinueError) -> None:
        """Fails every caller, now and from now on."""
        self._closed = self._closed or error
        self._look_at(None)
        self.watchers.close()
        in_batch = (*self._batch.jobs, *self._batch.left_over) if self._batch else ()
        asked: list[Job | Wait] = [*in_batch, *self._jobs, *self._postponed, *self._all_waits()]
        for each in asked:
            _resolve(each, self._closed)

    def _all_waits(self) -> list[Wait]:
        return [wait for waits in self._waits.values() for wait in waits]


def _resolve(asked: Job | Wait, answer: Any) -> None:
    if asked.future is None or asked.future.done():
        return
    if isinstance(answer, Exception):
        asked.future.set_exception(answer)
    else:
        asked.future.set_result(answer)
