"""Keeps questions whose answers may be slow, such as those to the file system, out of the lock.

A decision sometimes needs a fact that only the machine has: whether a folder exists, where a path
leads, or whether a model can be connected. The answer usually takes microseconds, but a network
folder can hang, and connecting a model can import a large library. Meanwhile the decision would
hold the transaction's locks, and so stop every tree of its engine, or of its store.

So code that asks such a question calls `look_up`. Inside one of an engine's transactions, the
question is then answered in another thread. A transaction waits `WAIT_SECONDS` for all its lookups
together. After that, `look_up` raises `NotReady`, and the writer commits without the work that
needed the answer. That work is decided again when the answer has come.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..domain.errors import InternalError, StoreUnavailable

T = TypeVar("T")

WAIT_SECONDS = 0.5
# A lookup that has no answer after this long fails the work that needs it.
LIMIT_SECONDS = 20.0
# The answers of work that has not come back for this long are dropped.
KEEP_SECONDS = 60.0


class NotReady(Exception):
    """A lookup has no answer yet. Ask again when `answer` is done, or after `seconds`."""

    def __init__(self, answer: Future[Any], seconds: float) -> None:
        super().__init__()
        self.answer, self.seconds = answer, seconds


async def until_ready(not_ready: NotReady) -> None:
    """Waits until a slow lookup is worth asking again."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()

    def notify(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(ready.set)

    not_ready.answer.add_done_callback(notify)
    timer = loop.call_later(not_ready.seconds, ready.set)
    try:
        await ready.wait()
    finally:
        timer.cancel()


class _Lookup(NamedTuple):
    """A question that has been asked: its future answer, and the monotonic time of asking."""

    answer: Future[Any]
    asked_at: float


_Answers: TypeAlias = dict[Hashable, _Lookup]


class Lookups:
    """The lookups of the transactions that run in one thread.

    An answer lasts for one transaction. The exception is for an *asker*, such as a command or an
    agent, whose work had to wait. That work repeats all its lookups when it is decided again, so
    its answers are kept until it has been committed.
    """

    def __init__(self, threads: Executor) -> None:
        self._threads = threads
        # The lookups of this transaction, and the earlier lookups that still have no answer.
        self._shared: _Answers = {}
        # For each asker that has had to wait: when it last asked, and its lookups.
        self._kept: dict[Hashable, tuple[float, _Answers]] = {}
        # What each asker has used in this transaction, and the askers that have to wait.
        self._used: dict[Hashable, _Answers] = {}
        self._waiting: set[Hashable] = set()
        self._seconds_left = WAIT_SECONDS
        self.asker: Hashable = None

    @contextmanager
    def in_transaction(self, asker: Hashable) -> Iterator[None]:
        """Makes `look_up` use this object during the `with` block."""
        self._shared = {key: each for key, each in self._shared.items() if not each.answer.done()}
        self._used, self._waiting, self._seconds_left, self.asker = {}, set(), WAIT_SECONDS, asker
        token = _current.set(self)
        try:
            yield
            for finished in self._used:
                self._kept.pop(finished, None)
        finally:
            _current.reset(token)
            if self._waiting or self._kept:
                now = time.monotonic()
                self._kept |= {each: (now, self._used[each]) for each in self._waiting}
                self._kept = {
                    each: kept for each, kept in self._kept.items() if now - kept[0] < KEEP_SECONDS
                }

    def answer(self, what: str, key: Hashable, question: Callable[[], T]) -> T:
        _, kept = self._kept.get(self.asker, (0, {}))
        lookup = kept.get(key) or self._shared.get(key) or self._ask(key, question)
        used = self._used.setdefault(self.asker, {})
        used[key] = lookup
        if lookup.answer.done():
            if isinstance(lookup.answer.exception(), OSError):  # A fault of the host may pass.
                kept.pop(key, None)
                del used[key]
            answer: T = lookup.answer.result()
            return answer
        if (seconds := lookup.asked_at + LIMIT_SECONDS - time.monotonic()) <= 0:
            raise InternalError(f"{what} has not finished in {LIMIT_SECONDS:g} s")
        self._waiting.add(self.asker)
        raise NotReady(lookup.answer, seconds)

    def _ask(self, key: Hashable, question: Callable[[], T]) -> _Lookup:
        """Starts a lookup, and waits for its answer for as long as the transaction still may."""
        try:
            lookup = self._shared[key] = _Lookup(self._threads.submit(question), time.monotonic())
        except RuntimeError as error:  # The host may have threads to spare again soon.
            raise StoreUnavailable(f"the store cannot be used now: {error}") from error
        wait([lookup.answer], max(self._seconds_left, 0))
        self._seconds_left -= time.monotonic() - lookup.asked_at
        return lookup


_current: ContextVar[Lookups | None] = ContextVar("lookups", default=None)


def ask_on_behalf_of(asker: Hashable) -> None:
    """Names the command or the agent that the transaction's next lookups are for."""
    if lookups := _current.get():
        lookups.asker = asker


def look_up(what: str, question: Callable[[], T], key: Hashable = None) -> T:
    """Calls `question` and returns its answer. In a transaction, this may raise `NotReady`.

    `what` describes the question for error messages, as in "looking for the folder /work". Two
    calls are the same question if they have the same `what` and the same `key`.
    """
    lookups = _current.get()
    return lookups.answer(what, (what, key), question) if lookups else question()
