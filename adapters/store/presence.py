"""Which engines are alive: a lease in a side table, and on this host, the process itself."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Event, Thread

import psutil

from ...domain.errors import StoreUnavailable
from .sql import SqlStore

LEASE_SECONDS = 15.0
POLL_SECONDS = 0.025


class Leases:
    """Renews from a thread of its own, so a tool that blocks the event loop costs no run."""

    def __init__(self, store: SqlStore, lease_seconds: float = LEASE_SECONDS) -> None:
        self._store, self._database, self._lease = store, store.database, lease_seconds
        self._left = Event()
        self._attending: tuple[str, Thread] | None = None

    def join(self, engine: str, on_change: Callable[[int | None], None]) -> None:
        self._renew(engine)
        thread = Thread(
            target=self._attend, args=(engine, on_change), name="retinue-lease", daemon=True
        )
        self._attending = engine, thread
        thread.start()

    def leave(self) -> None:
        self._left.set()
        if self._attending:
            engine, thread = self._attending
            thread.join()
            with suppress(StoreUnavailable), self._store.writing():
                self._database.execute(
                    f"DELETE FROM retinue_engines WHERE id = ? OR expires < {self._database.clock}",
                    (engine,),
                )

    def alive(self) -> frozenset[str]:
        leases = self._database.execute(
            "SELECT id, host, pid, started FROM retinue_engines WHERE expires >"
            f" {self._database.clock}"
        )
        return frozenset(
            engine
            for engine, host, pid, started in leases
            if host != _this_host() or _is_running(pid, started)
        )

    def _renew(self, engine: str) -> None:
        with self._store.writing():
            self._database.execute(
                f"INSERT INTO retinue_engines VALUES (?, ?, ?, ?, {self._database.clock} + ?)"
                " ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
                (engine, _this_host(), os.getpid(), _started(psutil.Process()), self._lease),
            )

    def _attend(self, engine: str, on_change: Callable[[int | None], None]) -> None:
        renewed, seen = time.monotonic(), None
        while not self._left.wait(POLL_SECONDS):
            try:
                if time.monotonic() - renewed > self._lease / 5:
                    self._renew(engine)
                    renewed = time.monotonic()
                with self._store.reading():
                    position: int | None = self._store.head()
            except StoreUnavailable:
                position = None
                self._left.wait(10 * POLL_SECONDS)
            if position is None or position != seen:
                on_change(seen := position)


@cache
def _this_host() -> str:
    """Differs wherever process ids do: between machines, boots and containers."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)


def _started(process: psutil.Process) -> float:
    """Seconds after boot, which a change of the wall clock does not move."""
    return process.create_time() - psutil.boot_time()


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return abs(_started(process) - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:  # Another user's process: its lease decides.
        return True
