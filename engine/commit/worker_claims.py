"""Which runs a worker takes. It decides in the transaction in which it learns of them."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...domain import events as e
from ...domain.decisions import placement
from ...domain.decisions.runs import lacks, preset_in_force, take_over
from ...domain.errors import Damaged
from ...domain.events.codec import Record
from ...projections.directory.entries import Entry
from ...projections.tables import Selection
from .unit_of_work import Head

log = logging.getLogger("retinue.worker")

# How often a run that was beyond this worker is looked at again, for a folder may have appeared.
RETRY_SECONDS = 10.0
SMALLEST_PAGE = 20
_LOGGED = (e.RunClaimed, e.RunAbandoned, e.RunDeclined, e.RunSuspended, e.RunEnded)
_FACTS = {"run", "reason", "status", "error_code"}


class Claims:
    """Only runs that are at work take up room, so no parent keeps its children from running."""

    def __init__(self, concurrency: int, redact: Callable[[str], str]) -> None:
        self._concurrency, self._redact = concurrency, redact
        self._at_work: set[str] = set()
        self._beyond_us: set[str | None] = set()
        self._due, self._retry_at = True, 0.0

    def look_again(self, head: Head) -> None:
        """For runs whose owner has died, which no event tells of."""
        self._due = True
        self._count(head, list(self._at_work))
        if head.now >= self._retry_at:
            self._beyond_us, self._retry_at = set(), head.now + RETRY_SECONDS

    def take(self, head: Head) -> None:
        """A run that is taken may at once come to wait, or queue others, so it goes round."""
        while not head.draining:
            self._due = self._due or bool(head.orphaned)
            head.orphaned.clear()
            self._count(head, head.touched)
            if not self._due or (room := self._concurrency - len(self._at_work)) <= 0:
                return
            page = max(room, SMALLEST_PAGE)
            free = Selection(live=True, not_owned_by=head.alive(), limit=page)
            for entry in head.directory.select(free):
                if not (room := room - self._took(head, entry)):
                    break
            self._due = not room
            head.settle()

    def _count(self, head: Head, agent_ids: Iterable[str]) -> None:
        for agent_id in agent_ids:
            entry = head.directory.find(agent_id)
            if entry and entry.engine == head.engine and entry.activity == "running":
                self._at_work.add(agent_id)
            else:
                self._at_work.discard(agent_id)

    def _took(self, head: Head, entry: Entry) -> bool:
        if entry.run in self._beyond_us or (entry.parent and entry.placement != "remote"):
            return False
        with suppress(Damaged):
            agent = head.agent(entry.id)
            if preset_in_force(head, agent).placement == "remote":
                if not (missing := lacks(head, agent)):
                    head.decide("recover", lambda _: take_over(head, agent))
                    return True
                reason = self._redact(f"a worker on {head.host} lacks {'; '.join(missing)}")
                head.decide("recover", lambda _: placement.decline(head, agent, reason))
        self._beyond_us.add(entry.run)
        return False


def report(written: Iterable[Record]) -> None:
    for record in written:
        if isinstance(record.event, _LOGGED):
            facts = record.event.model_dump(include=_FACTS, exclude_none=True)
            log.info(record.event.type, extra={"facts": {"agent": record.stream, **facts}})
