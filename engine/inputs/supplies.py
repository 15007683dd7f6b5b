"""Gets a root's model, tools and deps from the program's `for_root`, and holds them for a while.

`for_root` may be slow, so no decision waits for it. A decision that needs a root's objects calls
`require`, which starts the call on the event loop and raises `NotReady`. The decision is then made
again when the answer is there, as after any slow lookup (see `lookups.py`).

An answer is held for as long as this engine owns a run in the root's tree, and otherwise for
`KEEP_SECONDS` at most. A failure is remembered for `RETRY_SECONDS`, in which the engine counts as
lacking the root's objects. Nothing is let go during a transaction, so a run that a transaction has
just taken cannot lose its objects before the runner holds them.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any, TypeAlias, TypedDict

from ...domain.errors import MissingDependency, RetinueError
from ...domain.values.base import JsonObject
from ..background import BackgroundTasks
from ..lookups import LIMIT_SECONDS, NotReady, until_ready
from ..ports import Model, Tool
from .registry import Registry
from .sanitizer import Sanitizer

KEEP_SECONDS = 5.0
RETRY_SECONDS = 2.0
# At most this many roots keep their objects once their work is done.
IDLE_ROOTS = 32
# A call stops counting after `SLOT_SECONDS`, so that calls which hang hold no other root up.
CALLS_AT_ONCE, SLOT_SECONDS = 100, 0.5
FAILURES_REMEMBERED = 1_000


class RootObjects(TypedDict, total=False):
    """An answer of `for_root`, once it has been checked."""

    model: Model
    tools: Sequence[Tool]
    deps: Any


# A function from a root's name and metadata to the root's objects.
Supplier: TypeAlias = Callable[[str, JsonObject], Awaitable[RootObjects]]
# A function from a root's id to the root's name and metadata.
DescribeRoot: TypeAlias = Callable[[str], Awaitable[tuple[str, JsonObject]]]


@dataclass(slots=True)
class Supply:
    """What one call of `for_root` gave: the objects, or else the `failure`.

    `serial` tells this call from earlier ones. `expires` is a time on the event loop's clock.
    """

    serial: int
    expires: float
    objects: RootObjects
    failure: str | None = None
    registry: Registry = field(default_factory=Registry)

    def __post_init__(self) -> None:
        self.registry.add(self.objects.get("model"), self.objects.get("tools", ()))


class Supplies:
    """The objects that `for_root` has supplied to one engine. Any thread may read them."""

    def __init__(self, supplier: Supplier, sanitizer: Sanitizer, describe: DescribeRoot) -> None:
        self._supplier, self._sanitizer, self._describe = supplier, sanitizer, describe
        self._loop, self._background = asyncio.get_running_loop(), BackgroundTasks()
        self._slots, self._serials = asyncio.Semaphore(CALLS_AT_ONCE), count(1)
        self._held: dict[str, Supply] = {}
        self._loading: dict[str, Future[None]] = {}
        # The held roots that have no work waiting, oldest first, and those that have expired.
        self._idle: dict[str, None] = {}
        self._expired: list[str] = []
        self._logged: set[tuple[str, str]] = set()
        # Each of these is called with a root's id when a call that `require` started has ended.
        self.listeners: list[Callable[[str], None]] = []

    def get(self, root: str) -> Supply | None:
        return self._held.get(root)

    def require(self, root: str) -> Supply:
        """The root's objects. Raises `NotReady`, or `MissingDependency` if `for_root` failed."""
        if (supply := self._held.get(root)) is None:
            loading: Future[None] = Future()
            if (known := self._loading.setdefault(root, loading)) is loading:
                self._loop.call_soon_threadsafe(self._start_loading, root)
            raise NotReady(known, LIMIT_SECONDS)
        if supply.failure:
            raise MissingDependency(supply.failure)
        return supply

    async def prepare(self, root: str, seconds: float) -> None:
        """Waits at most `seconds` for the root's objects, which a command is about to need."""
        self._idle.pop(root, None)
        with suppress(MissingDependency):
            try:
                self.require(root)
            except NotReady as not_ready:
                await until_ready(NotReady(not_ready.answer, seconds))

    async def call(self, name: str, metadata: JsonObject) -> Supply:
        """Calls `for_root` now. Whatever that raises becomes the supply's `failure`."""
        try:
            async with self._slot(), asyncio.timeout(LIMIT_SECONDS) as limit:
                objects = await self._supplier(name, metadata)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            late = f"it gave no answer in {LIMIT_SECONDS:g} s"
            reason = late if limit.expired() else self._sanitizer.diagnostic(error)
            self._log_once(name, reason, error)
            return self._failed(reason)
        return Supply(next(self._serials), self._loop.time() + KEEP_SECONDS, objects)

    def put(self, root: str, supply: Supply) -> None:
        """Holds the answer of `call`. A failure never replaces objects that a run may be using."""
        if not (supply.failure and root in self._held):
            self._held[root] = supply

    def rest(self, root: str) -> None:
        """Notes that the root has no more work here, so its objects are the first to go."""
        if root in self._held:
            self._idle[root] = None

    def forget(self, root: str) -> None:
        self._held.pop(root, None)
        self._idle.pop(root, None)

    def find_expired(self, in_use: Container[str]) -> bool:
        """Notes which supplies have expired, and returns whether `trim` has any to let go."""
        self._expired = [root for root in list(self._held) if self._has_expired(root, in_use)]
        return bool(self._expired)

    def trim(self, in_use: Container[str]) -> None:
        """Lets go of what has expired, or is over the limit. Call this between transactions."""
        while self._expired:
            if self._has_expired(root := self._expired.pop(), in_use):
                self.forget(root)
        while len(self._idle) > IDLE_ROOTS:
            del self._idle[root := next(iter(self._idle))]
            if root not in in_use:
                self.forget(root)

    async def close(self) -> None:
        await self._background.close()

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        await self._slots.acquire()
        release = cache(self._slots.release)  # Only the first call of this has an effect.
        timer = self._loop.call_later(SLOT_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    def _has_expired(self, root: str, in_use: Container[str]) -> bool:
        if (supply := self.get(root)) is None or supply.expires > self._loop.time():
            return False
        return bool(supply.failure) or root not in in_use

    def _start_loading(self, root: str) -> None:
        self._background.start("for-root", self._load(root))

    async def _load(self, root: str) -> None:
        try:
            self.put(root, await self.call(*await self._describe(root)))
        except RetinueError as error:  # The store is away, or the tree has been erased.
            self.put(root, self._failed(str(error)))
        finally:
            self._loading.pop(root).set_result(None)
        for listener in self.listeners:
            listener(root)

    def _failed(self, reason: str) -> Supply:
        expires = self._loop.time() + RETRY_SECONDS
        return Supply(next(self._serials), expires, {}, f"for_root failed: {reason}")

    def _log_once(self, name: str, reason: str, error: BaseException) -> None:
        if len(self._logged) >= FAILURES_REMEMBERED:
            self._logged.clear()
        if (name, reason) not in self._logged:
            self._logged.add((name, reason))
            self._sanitizer.log_traceback(logging.WARNING, f"for_root failed for {name!r}", error)
