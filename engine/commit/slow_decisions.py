"""Finds the decisions that take too long ever to be committed.

PostgreSQL cuts off a transaction that computes for too long. Retrying such a transaction would hold
its locks again and again, and so block its trees and its engine for ever.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

from ...domain.errors import InternalError

T = TypeVar("T")

# A decision is too slow once it has taken this much CPU time in this many retries of a transaction,
# and the store has failed those too. CPU time leaves out a slow database and a paused process.
SLOW_SECONDS, SLOW_RETRIES = 5.0, 2


class SlowDecisions:
    """The commands and agents whose decisions have been slow since the last commit."""

    def __init__(self) -> None:
        self.is_retrying = False
        self._slow_now: set[Hashable] = set()
        self._failed_attempts: Counter[Hashable] = Counter()

    def timed(self, subject: Hashable, decision: Callable[[], T]) -> T:
        """Makes a decision for a command or an agent, or raises if that has proved too slow.

        Reading the CPU clock is too costly to do all the time, so call this only if `is_retrying`.
        """
        if self._failed_attempts[subject] >= SLOW_RETRIES:
            raise InternalError(f"it took more than {SLOW_SECONDS:g} s, too long to commit")
        began = time.thread_time()
        try:
            return decision()
        finally:
            if time.thread_time() - began > SLOW_SECONDS:
                self._slow_now.add(subject)

    def store_failed(self) -> None:
        self.is_retrying = True
        self._failed_attempts.update(self._slow_now)
        self._slow_now.clear()

    def committed(self) -> None:
        self.is_retrying = False
        self._failed_attempts.clear()
        self._slow_now.clear()
