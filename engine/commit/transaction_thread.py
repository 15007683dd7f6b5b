"""Runs an engine's transactions in a thread, and retries them while the store is unavailable."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import TypeVar

from ...domain.errors import Outdated, StoreUnavailable, Unresponsive
from ..background import is_lack_of_descriptors
from ..lookups import Lookups, NotReady, until_ready
from ..queued_timeouts import QueuedTimeouts

T = TypeVar("T")

# How long a failing store is retried before the callers get an error.
RETRY_LIMIT_SECONDS = 3.0
RETRY_SECONDS = 0.2


class TransactionThread:
    """A thread in which transactions run one after another, because the database driver blocks.

    `check_open` raises an error once the engine has closed. Without `helper_threads`, a lookup is
    answered in the transaction's own thread.
    """

    def __init__(
        self, thread: Executor, helper_threads: Executor | None, check_open: Callable[[], None]
    ) -> None:
        self._thread, self._check_open = thread, check_open
        self._lookups = Lookups(helper_threads) if helper_threads else None
        self._loop = asyncio.get_running_loop()
        self._timeouts = QueuedTimeouts()

    async def run(self, transaction: Callable[[], T]) -> T:
        """Runs a transaction until it succeeds, or the store has failed for the retry limit.

        The limit starts at the first failure, because this process may have been paused before
        that. A store that was `Unresponsive` has failed for all the time that it was waited for.
        """
        began, deadline = self._loop.time(), math.inf
        while True:
            self._check_open()
            try:
                return await self._loop.run_in_executor(
                    self._thread, self._attempt, transaction, self._timeouts.latest
                )
            except NotReady as not_ready:
                await until_ready(not_ready)
                continue
            except StoreUnavailable as error:
                if isinstance(error, Unresponsive):
                    deadline = min(deadline, began + RETRY_LIMIT_SECONDS)
                if self._loop.time() >= deadline or isinstance(error, Outdated):
                    raise
                deadline = min(deadline, self._loop.time() + RETRY_LIMIT_SECONDS)
            await asyncio.sleep(RETRY_SECONDS)

    def _attempt(self, transaction: Callable[[], T], known_timeout: Unresponsive | None) -> T:
        try:
            with (
                self._timeouts.unless_timed_out_since(known_timeout),
                self._lookups.in_transaction(transaction) if self._lookups else nullcontext(),
            ):
                return transaction()
        except OSError as error:
            if is_lack_of_descriptors(error):
                raise StoreUnavailable(f"the store cannot be used now: {error}") from error
            raise
