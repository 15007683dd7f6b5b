"""Runs an import in this process or, if it is large, in several processes.

Trees do not refer to each other, so each process takes whole trees and writes to the store itself.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from functools import partial

from ..adapters.cores import usable_cores
from ..adapters.host.account import this_account
from ..adapters.host.local import LocalHost
from ..adapters.store.leases import Leases
from ..adapters.store.opening import open_store
from ..bootstrap.options import sanitizer_for
from ..domain.errors import InternalError
from ..domain.events.imported_items import ForeignLog
from ..engine.importing.importer import Imported, combined, import_logs, import_share
from ..engine.importing.trees import LogTrees
from ..engine.ports import Ports
from .shared import rare_garbage_collections

# Each process holds the write lock for about a quarter of its time, so more would only wait.
MOST_PROCESSES = 4
# With fewer shares, starting the processes would take longer than they save.
FEWEST_SHARES = 4

Progress = Callable[[int, int], None]


@contextmanager
def importer(location: str, logs: Sequence[ForeignLog]) -> Iterator[Callable[[Progress], Imported]]:
    """Provides the function that imports the logs, and reports the logs and events so far.

    The processes may be forked, so enter the block with no store open and no other thread running.
    """
    shares, rest = LogTrees(logs).shares()
    if len(shares) < FEWEST_SHARES or (cores := usable_cores()) == 1 or location == ":memory:":
        yield partial(_import_here, location, logs)
        return
    # The extra process uses a core while another process waits for the lock or the disk.
    pool = ProcessPoolExecutor(min(cores + 1, MOST_PROCESSES), initializer=_end_with_the_parent)

    def finish(progress: Progress) -> Imported:
        parts, read, events = [], 0, 0
        for share, part in zip(shares, results, strict=True):
            parts.append(part)
            progress(read := read + len(share), events := events + part.events)
        last = _import_here(location, rest, lambda more, new: progress(read + more, events + new))
        return combined([*parts, last])

    try:
        results = pool.map(partial(_import_share, location), shares)
        yield finish
    except BrokenProcessPool:
        raise InternalError(
            "a process of the import was killed; run the same command again to continue"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _ports(location: str) -> Iterator[Ports]:
    with rare_garbage_collections(), closing(open_store(location, "create")) as store:
        host, account = LocalHost(), this_account()
        yield Ports(store, Leases(store), Executor(), time.time, os.urandom, host, account=account)


def _import_here(location: str, logs: Sequence[ForeignLog], progress: Progress) -> Imported:
    with _ports(location) as ports:
        return import_logs(ports, sanitizer_for({}), logs, progress)


def _import_share(location: str, logs: Sequence[ForeignLog]) -> Imported:
    with _ports(location) as ports:
        return import_share(ports, sanitizer_for({}), logs)


def _end_with_the_parent() -> None:
    """Leaves Ctrl-C to the command's own process, and ends this process if that one is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
