"""Gives the results of a call's waits to its tool in the order in which the waits closed.

A tool may act on whichever of two waits ends first. When that tool runs again, both results are in
the log already. If both came back at once, the race could have another winner, and the tool would
act twice. So every attempt gets the results one at a time, in the order of the log.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush
from itertools import count

from ...domain.aggregates.waits import Closing
from .tool_tasks import AnyTask

# After each result, the tool gets this many turns of the event loop to react. A result passes
# through `asyncio.wait` or `gather` in about three.
TURNS_TO_REACT = 20
# A result is held back for at most this long while the tool works and may yet ask for an earlier
# one. The tool might never ask, because a deploy has changed it.
PATIENCE_SECONDS, LOOK_AGAIN_SECONDS = 1.0, 0.005


class ResultOrder:
    """The order of one attempt's results.

    `only_waits` says whether the tool can do nothing until one of these tasks, or one that is
    blocked in an open wait, goes on.
    """

    def __init__(self, only_waits: Callable[[Collection[AnyTask]], bool]) -> None:
        self._only_waits, self._loop = only_waits, asyncio.get_running_loop()
        # The versions of the results that the tool has not had yet, oldest first.
        self._expected, self._closings_seen = deque[int](), 0
        self._asked: list[tuple[int, int, AnyTask, asyncio.Future[None]]] = []
        self._arrivals = count()
        self._next_look: asyncio.Handle | None = None

    def expect(self, closings: Sequence[Closing], length: int) -> None:
        new = closings[self._closings_seen : length]
        self._expected += (each.version for each in new if each.has_result)
        self._closings_seen += len(new)

    def turn_of(self, version: int, task: AnyTask) -> asyncio.Future[None]:
        """A future that ends when the task may have the result that was stored at this version."""
        turn = self._loop.create_future()
        heappush(self._asked, (version, next(self._arrivals), task, turn))
        if self._next_look is None:
            self._give_next()
        return turn

    def holds_one_from_before(self, version: int) -> bool:
        """Whether the tool has yet to get a result that was stored before this version."""
        return bool(self._expected) and self._expected[0] < version

    def cancel(self) -> None:
        if self._next_look:
            self._next_look.cancel()
        while self._asked:
            heappop(self._asked)[-1].cancel()

    def _give_next(self, seconds_held: float = 0) -> None:
        self._next_look = None
        while self._asked and self._asked[0][-1].cancelled():
            heappop(self._asked)
        if not self._asked:
            return
        version, _, _, turn = self._asked[0]
        passes_one = self.holds_one_from_before(version)
        if passes_one and seconds_held < PATIENCE_SECONDS and not self._is_stuck():
            held = seconds_held + LOOK_AGAIN_SECONDS
            self._next_look = self._loop.call_later(LOOK_AGAIN_SECONDS, self._give_next, held)
            return
        heappop(self._asked)
        while self._expected and self._expected[0] <= version:
            self._expected.popleft()
        turn.set_result(None)
        self._let_the_tool_react(TURNS_TO_REACT)

    def _is_stuck(self) -> bool:
        return self._only_waits({task for _, _, task, turn in self._asked if not turn.done()})

    def _let_the_tool_react(self, turns: int) -> None:
        if turns:
            self._next_look = self._loop.call_soon(self._let_the_tool_react, turns - 1)
        else:
            self._give_next()
