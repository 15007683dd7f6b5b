"""Tracks which engines are alive, so that the runs of a dead engine can be taken over.

Every run belongs to one engine, and an engine can die without recording that it has. Other engines
therefore need a way to tell a dead engine from a busy one. They use two signs: the engine's lease
and, where they can see it, the engine's process.

**The lease.** Each running engine has a row in the table `retinue_engines`, with its host, its
process id, the start time of its process, and an expiry time. A lease lasts 15 seconds by default,
and the engine renews it five times in that period, so a few late renewals do no harm. A dedicated
thread does the renewing, so a tool that blocks the event loop does not cost the engine its runs. An
engine that closes deletes its row. Expiry times are both set and compared on the database's clock.

**The process.** If a lease comes from the same host, we also look up its process. If the process
has exited, the engine is dead at once, however long its lease has left. The start time is compared
too, because the system reuses process ids. Two processes count as being on the same host only if a
process id means the same to both (see `_this_host`). This check can only show that an engine is
dead: a process that exists but is frozen still loses its lease.

An engine is thus alive if its lease has not expired and its process is not known to have ended. The
rule is the same for both databases, but it works out differently:

- On SQLite, all engines are on one machine, and the database's clock is that machine's wall clock.
  The process check normally detects a crash at once. The lease decides for a frozen engine, and for
  an engine in another container.
- On PostgreSQL, engines can be on many machines. The clock is the server's, so the machines' clocks
  need not agree. The crash of an engine on another machine is detected only when its lease expires.
  An engine's database connection plays no part in the decision.

**The grace period.** A renewal is a write transaction, so it needs the store's write lock. A
database outage, or a process that holds the lock for a long time, therefore stops all engines from
renewing. They must not all declare each other dead afterwards. So an engine ignores expiry times
while its own last renewal is more than half a lease old, and for half a lease after such a late
renewal succeeds. The other engines can renew in that time. The process check still applies.

**A wrong answer is safe for the log.** Liveness only decides when an engine may try a takeover. The
takeover commits a new run id under the write lock, and any outcome for the old run is refused from
then on, even if the old engine turns out to be alive.

The thread that renews the lease has a second job: it watches the log's last position, and tells the
engine when the position has changed.
"""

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
    """The engine's `Liveness`, which keeps leases in the store.

    A reader can call `alive` without having joined, and then holds no lease.
    """

    def __init__(self, store: SqlStore, lease_seconds: float = LEASE_SECONDS) -> None:
        self._store, self._database, self._lease_seconds = store, store.database, lease_seconds
        # For each engine that has joined: its thread, a socket that wakes the thread, and the event
        # that tells the thread to stop.
        self._threads: dict[str, tuple[Thread, socket.socket, Event]] = {}
        # These are monotonic times. Infinity means that no renewal is overdue before the first one.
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
        """Stops renewing the engine's lease and deletes it, along with long-expired leases."""
        if running := self._threads.pop(engine, None):
            thread, wake_sender, stopping = running
            stopping.set()
            with wake_sender:
                # Closing is not enough to wake the thread, because a forked child process may also
                # hold the socket open.
                wake_sender.shutdown(socket.SHUT_WR)
                thread.join()
            with suppress(StoreUnavailable), self._store.writing():
                # A lease that has only just expired is kept, because its engine may still renew it.
                long_expired = f"expires < {self._database.clock} - {LEASE_SECONDS}"
                self._database.execute(
                    f"DELETE FROM retinue_engines WHERE id = ? OR {long_expired}", (engine,)
                )

    def alive(self) -> frozenset[str]:
        """Returns the ids of the engines that are alive. Call it inside a transaction.

        Expired leases count during the grace period, because whatever delayed this engine's renewal
        may have delayed the other engines' renewals too.
        """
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
        """Returns whether this engine's last renewal is more than half a lease old."""
        return time.monotonic() - self._renewed_at > self._lease_seconds / 2

    def _renew(self, engine: str) -> None:
        """Creates or extends the engine's lease, and starts a grace period if this is overdue."""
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
        """Runs in the lease's thread: renews the lease and watches the log until `stopping` is set.

        Calls `on_change` with each new last position, and with None when the store is unavailable.
        """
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
    """Identifies the scope in which this process's id is meaningful.

    The result is the host name and, on Linux, the boot id and the PID namespace. It therefore
    differs between machines, between boots and between containers.
    """
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)


def _started(process: psutil.Process) -> float:
    """Returns a process's start time in seconds after boot, which clock changes do not affect."""
    return process.create_time() - psutil.boot_time()


def _is_running(pid: int, started: float) -> bool:
    """Returns whether the process that wrote a lease still runs, and its id has not been reused."""
    try:
        process = psutil.Process(pid)
        return abs(_started(process) - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    # The process belongs to another user and cannot be inspected, so its lease decides.
    except psutil.AccessDenied:
        return True
