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

**The grace period.** A renewal waits for no tree, but it does wait while the whole store is
locked. A database outage, or a process that holds that lock for a long time, thus stops all engines
from renewing. They must not all declare each other dead afterwards. So an engine ignores expiry
times while its own last renewal is more than half a lease old, and for half a lease after such a
late renewal succeeds. The other engines can renew in that time. The process check still applies.

**Sleep.** When a laptop wakes, the wall clock has jumped and every lease has expired, although no
process has died. So the age of an engine's own renewal is measured on the wall clock too, which
starts the grace period and an early renewal. And an engine that sees the expired lease of a running
process on its own host gives that process a third of a lease to renew it. A process that has been
stopped by a signal gets no such time.

**A wrong answer is safe for the log.** Liveness only decides when an engine may try a takeover. The
takeover commits a new run id under the tree's lock, and any outcome for the old run is refused from
then on, even if the old engine turns out to be alive.

The thread that renews the lease has a second job: it watches the log's last position, and tells the
engine when the position has changed.
"""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Event
from typing import NamedTuple

import psutil

from ...domain.errors import EngineClosed, StoreUnavailable
from ...engine.background import repeat_in_thread
from .sql import SqlStore

LEASE_SECONDS = 15.0
RENEWALS_PER_LEASE = 5
RETRY_SECONDS = 0.25
# The log counts as quiet when nothing has been committed for this long.
QUIET_SECONDS = 3.0
# An engine looks this rarely at a log that is quiet, or that grows without concerning it.
QUIET_LOOK_SECONDS, BYSTANDER_LOOK_SECONDS = 0.1, 0.15


class _Lease(NamedTuple):
    """A row of `retinue_engines`. `overdue` is the time since it expired, or is negative."""

    engine: str
    host: str
    pid: int
    started: float
    expires: float
    overdue: float


class _Moment(NamedTuple):
    """A time on two clocks. The monotonic clock stands still while the machine sleeps."""

    monotonic: float
    wall: float

    @staticmethod
    def now() -> "_Moment":
        return _Moment(time.monotonic(), time.time())

    def age(self) -> float:
        return max(time.monotonic() - self.monotonic, time.time() - self.wall)


class Leases:
    """The engine's `Liveness`, which keeps leases in the store.

    A reader can call `alive` without having joined, and then holds no lease.
    """

    def __init__(self, store: SqlStore, lease_seconds: float = LEASE_SECONDS) -> None:
        self._store, self._lease_seconds = store, lease_seconds
        self._threads: dict[str, _LeaseThread] = {}
        self._renewed_at: _Moment | None = None
        # These are monotonic times. The second holds when each lease was first seen to be expired
        # although its process was running.
        self._grace_until = 0.0
        self._suspected: dict[tuple[str, float], float] = {}

    def join(
        self, engine: str, on_change: Callable[[int | None], None], is_bystander: Callable[[], bool]
    ) -> None:
        started = _started(psutil.Process())
        self._renew(engine, started)
        self._threads[engine] = _LeaseThread(
            self._store,
            self._lease_seconds / RENEWALS_PER_LEASE,
            lambda: self._renew(engine, started),
            on_change,
            is_bystander,
        )
        # A command such as `retinue recover` looks for orphans only once, so it must know by then
        # whether a process with an expired lease has only been asleep.
        while self._is_any_late():
            time.sleep(RETRY_SECONDS)

    def leave(self, engine: str) -> None:
        """Stops renewing the engine's lease and deletes it, along with long-expired leases."""
        if thread := self._threads.pop(engine, None):
            thread.stop()
            with suppress(StoreUnavailable), self._store.writing_side_tables():
                # A lease that has only just expired is kept, because its engine may still renew it.
                old = [each for each in self._leases() if each.overdue > LEASE_SECONDS]
                ended = [engine, *(each.engine for each in old if not self._is_alive(each))]
                self._store.database.execute_later(
                    f"DELETE FROM retinue_engines WHERE id IN ({', '.join('?' * len(ended))})",
                    ended,
                )

    def alive(self) -> frozenset[str]:
        """Returns the ids of the engines that are alive. Call it inside a transaction."""
        return frozenset(lease.engine for lease in self._leases() if self._is_alive(lease))

    def _leases(self) -> list[_Lease]:
        database = self._store.database
        overdue = f"CAST({database.clock} - expires AS DOUBLE PRECISION)"
        query = f"SELECT id, host, pid, started, expires, {overdue} FROM retinue_engines"
        return [_Lease(*row) for row in database.execute(query)]

    def _is_alive(self, lease: _Lease) -> bool:
        """Whether the lease's engine counts as alive.

        An expired lease counts during the grace period, because whatever delayed this engine's
        renewal may have delayed the other engines' renewals too.
        """
        if lease.overdue < 0 or self._is_overdue() or time.monotonic() < self._grace_until:
            return _process_status(lease) != psutil.STATUS_DEAD
        return self._is_only_late(lease)

    def _is_only_late(self, lease: _Lease) -> bool:
        """Whether an expired lease is of a running process on this host that may yet renew it."""
        if not self._renewed_at or _process_status(lease) != psutil.STATUS_RUNNING:
            return False
        since = self._suspected.setdefault((lease.engine, lease.expires), time.monotonic())
        return time.monotonic() - since < self._lease_seconds / 3

    def _is_any_late(self) -> bool:
        with self._store.reading():
            late = [self._is_only_late(lease) for lease in self._leases() if lease.overdue >= 0]
        return any(late)

    def _is_overdue(self) -> bool:
        """Returns whether this engine's last renewal is more than half a lease old."""
        return self._renewed_at is not None and self._renewed_at.age() > self._lease_seconds / 2

    def _renew(self, engine: str, started: float) -> None:
        """Creates or extends the engine's lease, and starts a grace period if this is overdue."""
        with self._store.writing_side_tables():
            database = self._store.database
            database.execute_later(
                f"INSERT INTO retinue_engines VALUES (?, ?, ?, ?, {database.clock} + ?)"
                " ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
                (engine, _this_host(), os.getpid(), started, self._lease_seconds),
            )
        if self._is_overdue():
            self._grace_until = time.monotonic() + self._lease_seconds / 2
        self._renewed_at = _Moment.now()


class _LeaseThread:
    """The thread that calls `renew` at intervals, and watches the log's last position.

    It calls `on_change` with each new position, and with None when the store is unavailable.
    """

    def __init__(
        self,
        store: SqlStore,
        interval: float,
        renew: Callable[[], None],
        on_change: Callable[[int | None], None],
        is_bystander: Callable[[], bool],
    ) -> None:
        self._store, self._interval = store, interval
        self._renew, self._on_change, self._is_bystander = renew, on_change, is_bystander
        self._renewed_at = _Moment.now()
        self._seen: int | None = None
        self._changed_at = time.monotonic()
        self._changes, self._stopping = store.database.changes(), Event()
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._thread = repeat_in_thread("lease", self._renew_and_watch, self._stopping)

    def stop(self) -> None:
        self._stopping.set()
        with self._wake_sender, self._wake_receiver:
            # Closing is not enough to wake the thread, because a forked child process may also hold
            # the socket open.
            self._wake_sender.shutdown(socket.SHUT_WR)
            self._thread.join()
        self._changes.close()

    def _renew_and_watch(self) -> None:
        if time.monotonic() - self._changed_at > QUIET_SECONDS:
            apart = QUIET_LOOK_SECONDS
        else:
            apart = BYSTANDER_LOOK_SECONDS if self._is_bystander() else 0
        position = self._changes.wait(unless=self._wake_receiver.fileno(), seconds_apart=apart)
        if self._stopping.is_set():
            return
        try:
            if is_due := self._renewed_at.age() > self._interval:
                self._renew()
                self._renewed_at = _Moment.now()
            if position is None:
                position = self._store.poll_head()
        except StoreUnavailable:
            position = None
            self._stopping.wait(RETRY_SECONDS)
        if position != self._seen:
            self._changed_at = time.monotonic()
        if position is None or position != self._seen or is_due:
            try:
                self._on_change(position)
            except EngineClosed:  # Nothing runs the engine any more, so its lease must expire.
                self._stopping.set()
            self._seen = position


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


def _process_status(lease: _Lease) -> str | None:
    """Returns whether the process that wrote a lease is running, stopped or dead.

    Returns None if that cannot be known, and the lease alone decides. The process may be on another
    host or belong to another user, or this process may have run out of file descriptors.
    """
    if lease.host != _this_host():
        return None
    try:
        process = psutil.Process(lease.pid)
        status, is_the_same = process.status(), abs(_started(process) - lease.started) < 2
    except psutil.NoSuchProcess:
        return psutil.STATUS_DEAD
    except (psutil.AccessDenied, OSError):
        return None
    if status == psutil.STATUS_ZOMBIE or not is_the_same:
        return psutil.STATUS_DEAD
    return psutil.STATUS_STOPPED if status == psutil.STATUS_STOPPED else psutil.STATUS_RUNNING
