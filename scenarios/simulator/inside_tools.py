"""Finds the crash points inside a tool: before and after each `await`, and at `crash_point()`.

An `await` need not suspend anything. The fake services of a test usually return at once, where the
real ones would wait for a network. So the event loop cannot show where a tool awaits. Python's
profiling hook can: it reports each coroutine that is entered or left. The hook is set only while a
callback runs that belongs to a tool call.
"""

import asyncio
import inspect
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dis import opmap
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from .held_by_tools import AsyncioLocks, Transactions, release_thread_locks

# A line that runs in a loop is a crash point only this many times in one call.
PASSES_OF_A_LINE = 10

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# A coroutine that is left at one of these instructions is only suspended.
_SUSPENDING = opmap["YIELD_VALUE"], opmap["RESUME"]
_ACQUIRING = asyncio.Lock.acquire.__code__, asyncio.Semaphore.acquire.__code__

CURRENT_CALL: ContextVar["WatchedCall | None"] = ContextVar("simulated_call", default=None)


def crash_point() -> None:
    """Marks a place in a tool at which the simulator also tries a crash.

    Use it between two changes that have no `await` between them, as in a plain function. Outside
    the simulator, it does nothing.
    """
    if call := CURRENT_CALL.get():
        call.reach(sys._getframe(1), "crash_point()")


class WatchedCall:
    """One call of a tool, which reports each crash point in the tool's own code to `on_point`.

    The tool's own code is the package that defines the tool, and all that is not an installed
    library. `place` is the file and line of the latest point.
    """

    def __init__(
        self,
        name: str,
        module: str,
        locks: AsyncioLocks,
        on_point: Callable[["WatchedCall", str], None],
    ) -> None:
        self.name, self.place, self.is_open = name, "", True
        self._module, self._locks, self._on_point = module, locks, on_point
        self._passes = Counter[tuple[CodeType, int, str]]()
        self._entered, self._on_a_future = set[FrameType](), set[FrameType]()
        self._is_suspending = False
        self._transactions = Transactions()
        self._frame: FrameType | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Makes this the current call of the running task, and of the tasks that it starts."""
        CURRENT_CALL.set(self)
        sys.setprofile(self.on_event)
        try:
            yield
        finally:
            self.is_open = False

    def reach(self, frame: FrameType, what: str) -> None:
        self._frame, code = frame, frame.f_code
        self._passes[key := (code, frame.f_lasti, what)] += 1
        if self.is_open and self._passes[key] <= PASSES_OF_A_LINE:
            self.place = f"{Path(code.co_filename).name}:{frame.f_lineno}"
            self._on_point(self, f"inside {self.name}, {what} at {self.place}")

    def release(self) -> None:
        """Frees what the call holds, as the death of its process would."""
        self._transactions.roll_back()
        frame = self._frame
        while frame and self._is_own(frame):
            release_thread_locks(frame)
            frame = frame.f_back

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """The profiling hook."""
        if event == "c_call":
            self._transactions.note_use(getattr(argument, "__self__", None))
        elif frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            if event == "call":
                self._enter(frame)
            elif event == "return":
                self._leave(frame, argument)

    def _enter(self, frame: FrameType) -> None:
        self._is_suspending = False
        if frame not in self._entered:
            self._entered.add(frame)
            if frame.f_code in _ACQUIRING:
                self._locks.add(frame.f_locals["self"])
            self._reach_if_own(frame.f_back, "before the await")
        elif frame in self._on_a_future:
            self._on_a_future.remove(frame)
            self._reach_if_own(frame, "after the await")

    def _leave(self, frame: FrameType, value: object) -> None:
        has_yielded = type(value).__name__ == "async_generator_wrapped_value"
        if has_yielded or frame.f_code.co_code[frame.f_lasti] not in _SUSPENDING:
            self._entered.discard(frame)
            self._reach_if_own(frame.f_back, "after the await")
        elif not self._is_suspending:
            # This is the innermost coroutine, so it awaits a future, for which there is no event.
            self._is_suspending = True
            self._on_a_future.add(frame)
            self._reach_if_own(frame, "before the await")

    def _reach_if_own(self, frame: FrameType | None, what: str) -> None:
        if frame and self._is_own(frame):
            self.reach(frame, what)

    def _is_own(self, frame: FrameType) -> bool:
        module: str = frame.f_globals.get("__name__") or ""
        if (package := module.partition(".")[0]) == "retinue":
            return module == self._module
        is_installed = frame.f_code.co_filename.startswith(_LIBRARIES)
        return not is_installed or package == self._module.partition(".")[0]
