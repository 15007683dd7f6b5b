"""Chooses the runs that a worker takes.

A worker claims a run in the transaction in which it learns of the run, so the same commit already
holds the run's first model request.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions import placement
from ...domain.decisions.runs import missing_for_takeover, preset_in_force, take_over
from ...domain.events.codec import Record
from ...projections.directory.entries import Entry, end_of_tree
from ...projections.tables import Selection
from .unit_of_work import UnitOfWork

log = logging.getLogger("retinue.worker")

# How often a worker looks again at a run that it could not take, since a folder may have appeared.
RETRY_SECONDS = 10.0
SMALLEST_PAGE = 20
_LOGGED = (e.RunClaimed, e.RunAbandoned, e.RunDeclined, e.RunSuspended, e.RunReleased, e.RunEnded)
_FACTS = {"run", "reason", "status", "error_code"}


class RunClaimer:
    """Claims unowned remote runs for as long as the worker has free slots.

    Only a run that is calling a model or a tool uses a slot. A parent that waits for its children
    therefore never keeps them from running. Nor does a run that waits for its model's turn use a
    slot. So that one worker does not claim all such runs, it passes over a tree that already has as
    many of them here as the worker has slots.
    """

    def __init__(self, concurrency: int, redact: Callable[[str], str]) -> None:
        self._concurrency, self._redact = concurrency, redact
        self._at_work: set[str] = set()
        self._cannot_run: set[str | None] = set()
        self._due, self._has_passed_over, self._retry_at = True, False, 0.0

    def look_again(self, unit: UnitOfWork) -> None:
        """Makes the next `take` search for runs. No event announces that a run's owner has died."""
        self._due = True
        self._count(unit, unit.hold(self._at_work))
        if unit.now >= self._retry_at:
            self._cannot_run, self._retry_at = set(), unit.now + RETRY_SECONDS

    def take(self, unit: UnitOfWork, waiting_in: Callable[[str], int]) -> None:
        """Claims runs until the slots are full or no run is left.

        This loops, because a claimed run may start waiting at once, or may queue other runs.
        `waiting_in` counts a tree's model calls that are waiting in this worker.
        """
        self._due, self._has_passed_over = self._due or self._has_passed_over, False
        while not unit.draining:
            self._due = self._due or bool(unit.scheduler.trees_to_check)
            unit.scheduler.trees_to_check.clear()
            self._count(unit, unit.scheduler.touched)
            if not self._due or (room := self._concurrency - len(self._at_work)) <= 0:
                return
            candidates = self._candidates(unit, max(room, SMALLEST_PAGE), waiting_in)
            while room and (hints := list(islice(candidates, room))):
                room -= sum(self._took(unit, entry) for entry in self._still_free(unit, hints))
            self._due = not room
            unit.advance_woken()

    def _candidates(
        self, unit: UnitOfWork, page: int, waiting_in: Callable[[str], int]
    ) -> Iterator[Entry]:
        """The runs that have no live owner and could work now, with the oldest tree first."""
        free = Selection(awake=True, not_owned_by=unit.alive(), not_in_a_queue=True, limit=page)
        entries = unit.directory.select(free)
        while entry := next(entries, None):
            if waiting_in(entry.root) >= self._concurrency or unit.why_busy(entry.root):
                self._has_passed_over = True
                entries = unit.directory.select(replace(free, after=end_of_tree(entry)))
            elif entry.run not in self._cannot_run and (
                entry.placement == "remote" or not entry.parent
            ):
                yield entry

    def _still_free(self, unit: UnitOfWork, hints: list[Entry]) -> list[Entry]:
        """Locks the trees of these runs, and returns the runs that nobody took before that."""
        held = unit.hold(hint.id for hint in hints)
        self._has_passed_over |= len(held) < len(hints)
        awake = [each for each in map(unit.find, held) if each and each.run and each.due is None]
        alive = unit.alive() if any(each.engine for each in awake) else ()
        return [
            each
            for each in awake
            if not each.ticket and (each.suspended or each.engine not in alive)
        ]

    def _count(self, unit: UnitOfWork, agent_ids: Iterable[str]) -> None:
        for agent_id in agent_ids:
            entry = unit.directory.find(agent_id)
            if entry and entry.engine == unit.engine and entry.activity == "running":
                self._at_work.add(agent_id)
            else:
                self._at_work.discard(agent_id)

    def _took(self, unit: UnitOfWork, entry: Entry) -> bool:
        """Takes the run if this worker can, and otherwise records why it cannot."""
        if (took := unit.for_agent(self._take_or_decline, entry)) is False:
            self._cannot_run.add(entry.run)
        return bool(took)

    def _take_or_decline(self, unit: UnitOfWork, agent: Agent) -> bool | None:
        """Returns None for a woken root whose own engine is alive, and so will take it back."""
        if preset_in_force(unit, agent).placement != "remote":
            return False
        is_woken_root = agent.id == agent.root and agent.phase.owner == "queued"
        if is_woken_root and agent.live_run.released_by in unit.alive() - {unit.engine}:
            return None
        if missing := missing_for_takeover(unit, agent):
            decline(unit, agent, missing, self._redact)
        else:
            unit.decide("recover", lambda _: take_over(unit, agent))
        return not missing


def decline(
    unit: UnitOfWork, agent: Agent, missing: Iterable[str], redact: Callable[[str], str]
) -> None:
    """Records what this engine lacks to take a run, so that the run's row says why it waits."""
    who = "a worker" if unit.engine_kind == "worker" else "an engine"
    reason = redact(f"{who} on {unit.environment.host} lacks {'; '.join(missing)}")
    unit.decide("recover", lambda _: placement.decline(unit, agent, reason))


def log_run_events(written: Iterable[Record]) -> None:
    """Writes a line to the worker's log for each event that changes a run's owner or ends a run."""
    for record in written:
        if isinstance(record.event, _LOGGED):
            facts = record.event.model_dump(include=_FACTS, exclude_none=True)
            log.info(record.event.type, extra={"facts": {"agent": record.stream, **facts}})
