"""Decides one batch of commands under the store's write lock, and commits their events.

Everything here runs in the store's thread. `writer.py` explains the steps of a transaction.
"""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...domain.errors import Damaged, InternalError, InvalidInput, Outdated, Refusal, Unstorable
from ...domain.events.codec import Row, hash_of
from ..admission.controller import AdmissionController
from ..lookups import NotReady, ask_on_behalf_of
from ..ports import Store
from .isolation import DecideAgain, affects_every_tree
from .pending_effects import PendingEffects, pending_effects
from .store_view import StoreView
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
    """The jobs of one transaction, and what came of them."""

    jobs: list[Job]
    touched: list[str]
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

    `waits` holds the writer's waits on each agent. `watched` says whether a root has watchers.
    """

    def __init__(
        self,
        store: Store,
        new_unit: Callable[[int], UnitOfWork],
        position: int,
        claimer: RunClaimer | None,
        admission: AdmissionController,
        waits: Mapping[str, Mapping[Wait, None]],
        watched: Mapping[str, object],
    ) -> None:
        self.position, self.draining = position, False
        self._store, self._new_unit, self._claimer = store, new_unit, claimer
        self._waits, self._watched, self._admission = waits, watched, admission
        self._unit = new_unit(position)
        self.engine, self.isolation = self._unit.engine, self._unit.isolation

    def commit(self, batch: Batch) -> None:
        """Commits the batch. After a fault in a decision, this decides the rest of it again."""
        while True:
            try:
                return self._attempt(batch)
            except BaseException as error:
                self._unit = self._new_unit(self.position)
                if not isinstance(error, DecideAgain):
                    self.isolation.slow.store_failed()
                    raise

    def _attempt(self, batch: Batch) -> None:
        unit, store = self._unit, self._store
        unit.environment.before_transaction()
        with store.writing() as last_position:
            if row := batch.unconfirmed:
                batch.stored = batch.stored or [hash_of(row)] == [
                    hash_of(found) for found in store.log(row.position - 1, 1)
                ]
            unit.begin(last_position, draining=self.draining, watched=self._watched)
            for agent_id in self._admission.begin(unit):
                unit.scheduler.wake(agent_id)
            if not batch.stored:
                batch.answers = [(job, self._decide(batch, job)) for job in batch.jobs]
            self._advance(batch)
            self._collect(batch)
            self._admission.save()
            batch.result = unit.write()
            batch.result.activities = unit.observe()
            batch.unconfirmed = batch.result.last_row
        self.position = unit.position
        self.isolation.committed(unit.scheduler.ended)
        self._admission.committed()
        unit.evict()

    def _decide(self, batch: Batch, job: Job) -> Any:
        """Decides a job. Returns what its command returned, or the error for its caller.

        The answer is a `NotReady` if the job must wait for a lookup.
        """
        if job.held_back:
            return job.held_back
        unit, emitted = self._unit, self._unit.emitted
        ask_on_behalf_of(job)
        unit.scheduler.caller = job.caller
        try:
            return self.isolation.slow.decide(job, partial(unit.decide, job.cause, job.command))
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
        for agent_id in batch.touched:
            unit.scheduler.wake(agent_id)
        for agent_id in self.isolation.needing_attention():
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
        batch.ended_waits = [
            (wait, answer)
            for agent_id in touched
            for wait in tuple(self._waits.get(agent_id, ()))
            if (answer := probe(unit, wait)) is not None
        ]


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
