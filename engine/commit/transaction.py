"""Decides one batch of commands under the locks of their trees, and commits their events.

Everything here runs in the store's thread. `writer.py` explains the steps of a transaction.
"""

import asyncio
import contextvars
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...domain.errors import Damaged, InternalError, InvalidInput, Outdated, Refusal, Unstorable
from ...domain.events.codec import Row, hash_of
from ..admission.controller import AdmissionController
from ..lookups import NotReady, ask_on_behalf_of
from ..store_port import Store
from .isolation import DecideAgain, affects_every_tree
from .latest_view import Progress
from .pending_effects import PendingEffects, pending_effects
from .store_view import StoreView
from .tree_locks import NO_NEEDS, Needs, TreeBusy
from .unit_of_work import CommitResult, UnitOfWork
from .worker_claims import RunClaimer


@dataclass(slots=True, eq=False)
class Job:
    """A queued command.

    The outcome of an effect has no `future`, because nobody waits for its answer. Its `agent_id`
    names the agent whose run cannot go on without the outcome. `caller` holds the context
    variables of whoever waits for the answer.
    """

    cause: str
    command: Callable[[UnitOfWork], Any]
    future: asyncio.Future[Any] | None
    since: float
    agent_id: str | None = None
    caller: contextvars.Context | None = None
    needs: Needs = NO_NEEDS
    # If the command made its transaction roll back, this is its answer in the next attempt.
    held_back: Exception | None = None


@dataclass(slots=True, eq=False)
class Wait:
    """A caller's wait until `condition` gives an answer. `probed` is true once it was tried."""

    agent_id: str
    condition: Callable[[StoreView], Any]
    future: asyncio.Future[Any]
    since: float
    probed: bool = False


@dataclass(slots=True)
class Batch:
    """The jobs of one transaction, and what came of them.

    If the only reason for the batch is that the log has grown, `announced` is its last position.
    """

    jobs: list[Job]
    touched: list[str]
    announced: int | None = None
    # The jobs that were taken out of this batch, and belong at the start of the next.
    left_over: list[Job] = field(default_factory=list)
    answers: list[tuple[Job, Any]] = field(default_factory=list)
    ended_waits: list[tuple[Wait, Any]] = field(default_factory=list)
    pending: dict[str, PendingEffects | None] = field(default_factory=dict)
    result: CommitResult = field(default_factory=CommitResult)
    # The last row of an attempt that was not acknowledged, and whether that row was found stored.
    unconfirmed: Row | None = None
    stored: bool = False
    last_tried: float = 0


class Committer:
    """Runs one engine's write transactions, on a unit of work that it keeps between them.

    `waits` holds the writer's waits on each agent, and `watched` the roots that have watchers.
    `follows` says whether the engine runs an agent in a tree, or has a wait on the tree.
    """

    def __init__(
        self,
        store: Store,
        new_unit: Callable[[Progress], UnitOfWork],
        position: int,
        claimer: RunClaimer | None,
        admission: AdmissionController,
        waits: Mapping[str, Mapping[Wait, None]],
        watched: Container[str],
        follows: Callable[[str], bool],
    ) -> None:
        self.progress, self.draining = Progress(position), False
        # How many times in a row the log has grown by nothing that concerns this engine.
        self.times_unconcerned = 0
        self._store, self._new_unit, self._claimer = store, new_unit, claimer
        self._waits, self._watched, self._admission = waits, watched, admission
        self._follows = follows
        # The trees of an attempt that may or may not have been stored.
        self._uncertain: set[str] = set()
        self._start_anew()
        self.engine, self.isolation = self._unit.engine, self._unit.isolation

    @property
    def is_behind(self) -> bool:
        """Whether a transaction is needed to read a tree that was busy."""
        return self._unit.is_behind

    def commit(self, batch: Batch) -> None:
        """Commits the batch. After a fault in a decision, this decides the rest of it again."""
        while True:
            try:
                return None if self._is_only_news(batch) else self._attempt(batch)
            except BaseException as error:
                self._start_anew()
                if isinstance(error, TreeBusy):
                    self.isolation.stop_waiting_for(busy_trees=True)
                if not isinstance(error, DecideAgain):
                    self.isolation.slow.store_failed()
                    raise

    def _start_anew(self) -> None:
        unit = self._unit = self._new_unit(self.progress)
        unit.watched = self._watched
        unit.follows = lambda root: (
            root in self._watched or root in self._uncertain or self._follows(root)
        )

    def _is_only_news(self, batch: Batch) -> bool:
        """Whether a batch without any work needs no transaction, and so no lock."""
        # Another engine's commit may have made room for a model call that is waiting here.
        if batch.announced is None or self._uncertain or self._admission.next_look is not None:
            return False
        unit = self._unit
        unit.peek(batch.announced)
        if unit.is_behind or (self._claimer and unit.trees_with_news):
            return False
        batch.result = CommitResult(trees_to_check=tuple(unit.trees_with_news))
        unit.trees_with_news.clear()
        self.progress = unit.progress
        self.times_unconcerned += 1
        return True

    def _attempt(self, batch: Batch) -> None:
        unit = self._unit
        unit.environment.before_transaction()
        with self._transaction(batch):
            if row := batch.unconfirmed:
                batch.stored = batch.stored or [hash_of(row)] == [
                    hash_of(found) for found in self._store.stream(row.stream, row.version - 1, 1)
                ]
            unit.wake_all(self._admission.begin(unit))
            if not batch.stored:
                batch.answers = [(job, self._decide(batch, job)) for job in batch.jobs]
            self._advance(batch)
            self._collect(batch)
            self._admission.save()
            batch.result = unit.write()
            batch.result.activities = unit.observe()
            batch.unconfirmed = batch.result.last_row
            self._uncertain.update([record.root for record in batch.result.records if record.last])
        self.progress, self.times_unconcerned = unit.progress, 0
        self._uncertain.clear()
        self.isolation.committed(unit.scheduler.ended)
        self._admission.committed()
        unit.evict()

    @contextmanager
    def _transaction(self, batch: Batch) -> Iterator[None]:
        """Opens a transaction with the locks that the batch needs, and begins the unit of work.

        After an attempt whose outcome is unknown, only the whole store's lock shows that the server
        has finished with that attempt.
        """
        unit, locking = self._unit, self._store.tree_locking
        if locking is None or self._uncertain or (needs := _needs_of(batch)).whole_store:
            with self._store.writing() as last_position:
                unit.begin(last_position, draining=self.draining)
                yield
            return
        with locking.writing_trees(request := unit.first_request(needs)) as answer:
            unit.begin((request, answer), draining=self.draining)
            yield
        if locking.moved_up:
            unit.move_up(locking.moved_up)

    def _decide(self, batch: Batch, job: Job) -> Any:
        """Decides a job. Returns what its command returned, or the error for its caller.

        The answer is a `NotReady` if the job must wait for a lookup.
        """
        if job.held_back:
            return job.held_back
        unit, emitted = self._unit, self._unit.emitted
        if self.isolation.postponed and job.agent_id and (busy := unit.why_busy(job.agent_id)):
            return busy
        ask_on_behalf_of(job)
        unit.scheduler.caller = job.caller
        try:
            if not self.isolation.slow.is_retrying:
                return unit.decide(job.cause, job.command)
            return self.isolation.slow.timed(job, partial(unit.decide, job.cause, job.command))
        except BaseException as error:
            is_untouched = unit.emitted == emitted
            # The command met an agent that a newer version wrote. The other commands can go on.
            if isinstance(error, Outdated) and is_untouched and job.future:
                return error
            if affects_every_tree(error):
                raise
            if isinstance(error, Damaged) or (
                isinstance(error, Refusal | NotReady) and is_untouched
            ):
                return error
            job.held_back = error if isinstance(error, NotReady) else self._failure(job, error)
        # The later jobs move to the next batch, so that many faults in one batch do not make the
        # jobs before them be decided many times.
        end = batch.jobs.index(job) + 1
        batch.jobs, batch.left_over = batch.jobs[:end], batch.jobs[end:] + batch.left_over
        raise DecideAgain

    def _failure(self, job: Job, error: BaseException) -> Exception:
        """Reports an unexpected exception in a job, and returns the error for the job's caller."""
        if job.agent_id and (entry := self._unit.find(job.agent_id)):
            self.isolation.note_fault(entry, error)
            return InternalError()  # Nobody waits for an outcome's answer.
        if isinstance(error, Unstorable):
            return InvalidInput(str(error))
        reason = self.isolation.report(f"the command {job.cause!r}", error)
        return InternalError(f"nothing was changed, because {reason}")

    def _advance(self, batch: Batch) -> None:
        unit = self._unit
        unit.wake_all(batch.touched)
        for agent_id in unit.hold(self.isolation.needing_attention()):
            for entry in unit.lineage(agent_id) if unit.find(agent_id) else ():
                unit.scheduler.wake(entry.id)
        while True:
            unit.advance_woken()
            if self._claimer:
                self._claimer.take(unit, self._admission.waiting_in)
            if not (admitted := self._admission.give_turns(unit.scheduler.touched)):
                return
            for agent_id in admitted:
                unit.scheduler.wake(agent_id)

    def _collect(self, batch: Batch) -> None:
        """Lists the effects of the agents that the transaction touched, and the waits that end."""
        unit, isolation = self._unit, self.isolation
        touched = list(unit.scheduler.touched)
        batch.pending = {agent_id: unit.if_owned(pending_effects, agent_id) for agent_id in touched}
        # The effects of a postponed agent stay as they are.
        for agent_id in isolation.passed_over:
            batch.pending.pop(agent_id, None)
            unit.scheduler.calls.forget(agent_id)
        batch.ended_waits = [
            (wait, answer)
            for agent_id in touched
            for wait in tuple(self._waits.get(agent_id, ()))
            if (answer := probe(unit, wait)) is not None
        ]


def _needs_of(batch: Batch) -> Needs:
    all_needs = [job.needs for job in batch.jobs if job.needs is not NO_NEEDS]
    agents = [job.agent_id for job in batch.jobs if job.agent_id]
    return Needs(
        [*batch.touched, *agents, *(each for needs in all_needs for each in needs.agents)],
        [name for needs in all_needs for name in needs.root_names],
        [key for needs in all_needs for key in needs.bookmarks],
        any(needs.whole_store for needs in all_needs),
    )


def probe(view: StoreView, wait: Wait) -> Any:
    """Tries a wait. Returns its answer or its error, or None if the wait goes on."""
    wait.probed = True
    try:
        if (answer := wait.condition(view)) is None:
            view.check_none_set_aside(wait.agent_id)
    except (Refusal, Outdated, InternalError) as error:
        return error
    except Exception as error:
        if affects_every_tree(error):
            raise
        return InternalError(view.isolation.report(f"a wait on agent {wait.agent_id}", error))
    return answer
