"""Wakes the resting runs of the whole store when their time has come."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from ...domain.errors import StoreUnavailable
from ...projections.tables import Selection
from ..commit.unit_of_work import UnitOfWork
from ..commit.writer import Writer

# A run that is due and could not be woken, as during an outage, is tried again after this long.
RETRY_SECONDS = 1.0


class Alarm:
    """One timer for the earliest deadline of all resting runs. It never polls the store.

    Every engine that runs agents has an alarm. A run is woken under its tree's lock, so only
    the first alarm to ring for it does anything.
    """

    def __init__(self, writer: Writer, now: Callable[[], float], due: float) -> None:
        self._writer, self._now, self._due = writer, now, due
        self._changed = asyncio.Event()

    def ring_by(self, time: float) -> None:
        if time < self._due:
            self._due = time
            self._changed.set()

    def check_the_clock(self) -> None:
        """Rings if the time has come. The event loop's timers stand still while a laptop sleeps."""
        if self._now() >= self._due:
            self._changed.set()

    async def ring_when_due(self) -> None:
        while (seconds := self._due - self._now()) > 0:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(seconds, 0.001) if seconds < math.inf else None):
                    await self._changed.wait()
        self._due = math.inf
        due = self._now() + RETRY_SECONDS
        try:
            with suppress(StoreUnavailable):  # The writer has logged it.
                due = await self._writer.execute("wake", _wake_due_runs)
        finally:
            self.ring_by(due)


def _wake_due_runs(unit: UnitOfWork) -> float:
    """Wakes one page of the runs that are due, and returns when to ring next."""
    due = [
        entry.id for entry in unit.directory.page(Selection(due_by=unit.now, soonest_first=True))
    ]
    unit.directory.load(due)
    unit.wake_all(due)
    emitted = unit.emitted
    unit.advance_woken()
    soonest = unit.directory.page(Selection(due_by=unit.now, soonest_first=True, limit=1))
    is_stuck = unit.emitted == emitted and any(entry.id in due for entry in soonest)
    return unit.now + RETRY_SECONDS if is_stuck else unit.directory.first_due()
