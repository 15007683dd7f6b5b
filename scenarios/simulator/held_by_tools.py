"""Frees the locks and transactions that a real process would take with it when it dies.

A simulated process shares its objects with the next one. Without this module, a correct tool that
was crashed inside a `with lock:` block would wait for itself after the restart.
"""

import inspect
import sqlite3
import threading
from contextlib import suppress
from copy import copy
from types import FrameType
from typing import Any

# A lock is looked for this many attributes away from a variable, as in `ctx.deps.orders.lock`.
ATTRIBUTES_FOLLOWED = 4
_THREAD_LOCK = type(threading.Lock())


class AsyncioLocks:
    """The asyncio locks and semaphores that tools have used, each with its state before that."""

    def __init__(self) -> None:
        self._unused: dict[object, dict[str, Any]] = {}

    def add(self, lock: object) -> None:
        if lock not in self._unused:
            self._unused[lock] = {
                name: copy(v) for name, v in vars(lock).items() if name != "_loop"
            }

    def reset(self) -> None:
        for lock, state in self._unused.items():
            vars(lock).clear()
            vars(lock).update({name: copy(value) for name, value in state.items()})

    def unbind(self) -> None:
        """Lets the next process wait for the locks, which asyncio ties to their first loop."""
        for lock in self._unused:
            vars(lock).pop("_loop", None)


class Transactions:
    """The SQLite connections that one tool call has used."""

    def __init__(self) -> None:
        self._was_idle: dict[sqlite3.Connection, bool] = {}

    def note_use(self, used: object) -> None:
        """Takes any object whose built-in method is about to be called."""
        database = used.connection if isinstance(used, sqlite3.Cursor) else used
        if isinstance(database, sqlite3.Connection) and database not in self._was_idle:
            with suppress(sqlite3.ProgrammingError):  # The connection is closed.
                self._was_idle[database] = not database.in_transaction

    def roll_back(self) -> None:
        """Undoes the transactions that the call has begun."""
        for database, was_idle in self._was_idle.items():
            with suppress(sqlite3.ProgrammingError):
                if was_idle:
                    database.rollback()


def release_thread_locks(frame: FrameType) -> None:
    """Releases each `threading.Lock` that the frame's code can name.

    Python reports no event when a `with` statement takes such a lock.
    """
    names = frame.f_code.co_names
    found = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    for _ in range(ATTRIBUTES_FOLLOWED + 1):
        for each in found:
            if isinstance(each, _THREAD_LOCK) and each.locked():
                each.release()
        attributes = (_attribute(each, name) for each in found for name in names)
        found = list({id(each): each for each in attributes}.values())


def _attribute(owner: object, name: str) -> object:
    """The attribute, or None. No property is run."""
    value = inspect.getattr_static(owner, name, None)
    return getattr(owner, name, None) if inspect.ismemberdescriptor(value) else value
