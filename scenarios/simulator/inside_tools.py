"""Finds the crash points inside a tool: before and after each `await`, and at `crash_point()`.

An `await` need not suspend anything. The fake services of a test usually return at once, where the
real ones would wait for a network. So the event loop cannot show where a tool awaits. Python's
profiling hook can: it reports each coroutine that is entered or left. The hook is set only while a
callback runs that belongs to a tool call.
"""

import asyncio
import inspect
import sqlite3
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dis import opmap
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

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


class ToolLocks:
    """The asyncio locks and semaphores that tools have used.

    A real process takes its locks with it when it dies. A simulated process shares its objects with
    the next one, so `reset` puts each lock back as it was before its first use.
    """

    def __init__(self) -> None:
        self._unused: dict[object, dict[str, Any]] = {}

    def add(self, lock: object) -> None:
        if lock not in self._unused:
            self._unused[lock] = {name: copy(value) for name, value in _state_of(lock)}

    def reset(self) -> None:
        for lock, state in self._unused.items():
            vars(lock).clear()
            vars(lock).update({name: copy(value) for name, value in state.items()})


def _state_of(lock: object) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in vars(lock).items() if name != "_loop")


class WatchedCall:
    """One call of a tool, which reports each crash point in the tool's own code to `on_point`.

    The tool's own code is the package that defines the tool, and all that is not an installed
    library. `place` is the file and line of the latest point.
    """

    def __init__(
        self,
        name: str,
        module: str,
        locks: ToolLocks,
        on_point: Callable[["WatchedCall", str], None],
    ) -> None:
        self.name, self.place, self.is_open = name, "", True
        self._module, self._locks, self._on_point = module, locks, on_point
        self._passes = Counter[tuple[CodeType, int, str]]()
        self._entered, self._on_a_future = set[FrameType](), set[FrameType]()
        self._is_suspending = False
        self._databases: dict[sqlite3.Connection, bool] = {}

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
        code = frame.f_code
        self._passes[key := (code, frame.f_lasti, what)] += 1
        if self.is_open and self._passes[key] <= PASSES_OF_A_LINE:
            self.place = f"{Path(code.co_filename).name}:{frame.f_lineno}"
            self._on_point(self, f"inside {self.name}, {what} at {self.place}")

    def roll_back(self) -> None:
        """Undoes the SQLite transactions that the call has begun, as its process's death would."""
        for database, was_idle in self._databases.items():
            with suppress(sqlite3.ProgrammingError):  # The tool has closed the connection.
                if was_idle:
                    database.rollback()

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """The profiling hook."""
        if event == "c_call":
            self._note_database(getattr(argument, "__self__", None))
        elif frame.f_code.co_flags & inspect.CO_COROUTINE:
            if event == "call":
                self._enter(frame)
            elif event == "return":
                self._leave(frame)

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

    def _leave(self, frame: FrameType) -> None:
        if frame.f_code.co_code[frame.f_lasti] not in _SUSPENDING:
            self._entered.discard(frame)
            self._reach_if_own(frame.f_back, "after the await")
        elif not self._is_suspending:
            # This is the innermost coroutine, so it awaits a future, for which there is no event.
            self._is_suspending = True
            self._on_a_future.add(frame)
            self._reach_if_own(frame, "before the await")

    def _reach_if_own(self, frame: FrameType | None, what: str) -> None:
        if frame is None:
            return
        module = frame.f_globals.get("__name__", "")
        if (package := module.partition(".")[0]) == "retinue":
            is_own = module == self._module
        else:
            is_installed = frame.f_code.co_filename.startswith(_LIBRARIES)
            is_own = not is_installed or package == self._module.partition(".")[0]
        if is_own:
            self.reach(frame, what)

    def _note_database(self, used: object) -> None:
        database = used.connection if isinstance(used, sqlite3.Cursor) else used
        if isinstance(database, sqlite3.Connection) and database not in self._databases:
            with suppress(sqlite3.ProgrammingError):
                self._databases[database] = not database.in_transaction
