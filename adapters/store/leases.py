"""Which engines are alive: a lease in a side table, and on this host, the process itself."""

import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from threading import Event, Thread

import psutil

from ...domain.errors import StoreUnavailable
from .sql import SqlStore

LEASE_SECONDS = 15.0
RENEWALS_PER_LEASE = 5
RETRY_SECONDS = 0.25


class Leases:
    """Renews from a thread of its own, so a tool that blocks the event loop costs no run."""

    def __init__(self, store: SqlStore, lease_seconds: float = LEASE_SECONDS) -> None:
        self._store, self._database, self._lease_seconds = store, store.database, lease_seconds
        self._threads: dict[str, tuple[Thread, socket.socket, Event]] = {}
        self._renewed_at, self._grace_until = math.inf, 0.0

    def join(self, engine: str, on_change: Callable[[int | None], None]) -> None:
        self._renew(engine)
        (wake_sender, wake_receiver), stopping = socket.socketpair(), Event()
        work = partial(self._renew_and_watch, engine, on_change, wake_receiver, stopping)
        self._threads[engine] = (
            Thread(target=work, name="retinue-lease", daemon=True),
            wake_sender,
            stopping,
        )
        self._threads[engine][0].start()

    def leave(self, engine: str) -> None:
        if running := self._threads.pop(engine, None):
            thread, wake_sender, stopping = running
            stopping.set()
            with wake_sender:
                wake_sender.shutdown(socket.SHUT_WR)  # A forked child may hold it open too.
                thread.join()
            with suppress(StoreUnavailable), self._store.writing():
                # One that has only just run out may be renewed yet.
                long_expired = f"expires < {self._database.clock} - {LEASE_SECONDS}"
                self._database.execute(
                    f"DELETE FROM retinue_engines WHERE id = ? OR {long_expired}", (engine,)
                )

    def alive(self) -> frozenset[str]:
        """What kept us from renewing may have kept the others too, so they get a turn to do so."""
        in_grace_period = self._is_overdue() or time.monotonic() < self._grace_until
        unexpired = "" if in_grace_period else f" WHERE expires > {self._database.clock}"
        leases = self._database.execute(
            f"SELECT id, host, pid, started FROM retinue_engines{unexpired}"
        )
        return frozenset(
            engine
            for engine, host, pid, started in leases
            if host != _this_host() or _is_running(pid, started)
        )

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._renewed_at > self._lease_seconds / 2

    def _renew(self, engine: str) -> None:
        with self._store.writing():
            self._database.execute(
                f"INSERT INTO retinue_engines VALUES (?, ?, ?, ?, {self._database.clock} + ?)"
                " ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
                (
                    engine,
                    _this_host(),
                    os.getpid(),
                    _started(psutil.Process()),
                    self._lease_seconds,
                ),
            )
        if self._is_overdue():
            self._grace_until = time.monotonic() + self._lease_seconds / 2
        self._renewed_at = time.monotonic()

    def _renew_and_watch(
        self,
        engine: str,
        on_change: Callable[[int | None], None],
        wake_receiver: socket.socket,
        stopping: Event,
    ) -> None:
        renewed_at, seen = time.monotonic(), None
        with wake_receiver, closing(self._database.changes()) as changes:
            while True:
                position = changes.wait(unless=wake_receiver.fileno())
                if stopping.is_set():
                    return
                try:
                    if time.monotonic() - renewed_at > self._lease_seconds / RENEWALS_PER_LEASE:
                        self._renew(engine)
                        renewed_at = time.monotonic()
                    if position is None:
                        with self._store.reading():
                            position = self._store.head()
                except StoreUnavailable:
                    position = None
                    stopping.wait(RETRY_SECONDS)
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
