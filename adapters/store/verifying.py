"""Verifies a store, on two cores if the store is large.

This module is also the program that checks the second half. That program is started afresh and not
forked, because the caller may have threads and open connections.
"""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from ...projections.audit.verify import Verification, are_trees_intact, verify
from ...projections.tables import ProjectionStore
from ..cores import usable_cores
from .opening import open_store
from .sql import SqlStore, scratch_store

# For a shorter log, starting a second process would take longer than it saves.
FEWEST_EVENTS_SHARED = 100_000
_INTACT = b"intact"


def verify_here(
    tables: ProjectionStore, expect: str | None = None, *, only_streams: bool = False
) -> Verification:
    """Verifies a store in this process. The caller must have begun a read transaction."""
    with closing(scratch_store()) as scratch, scratch.writing():
        return verify(tables, scratch, expect, only_streams=only_streams)


def verify_store(store: SqlStore, expect: str | None = None) -> Verification:
    """Does as `verify_here`, with the help of a second process if that is faster.

    The second process begins to read later, so it checks at least the events that this one does. If
    either finds a fault, or the second fails, this process makes the whole check again.
    """
    location = store.database.location
    if location and store.head() >= FEWEST_EVENTS_SHARED and usable_cores() > 1:
        with suppress(OSError), _checking_trees(location) as helper:
            found = verify_here(store, expect, only_streams=True)
            if found.ok and helper.stdout and helper.stdout.read() == _INTACT:
                return found
    return verify_here(store, expect)


@contextmanager
def _checking_trees(location: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts the second process. Its arguments do not hold the location, which may be secret."""
    pipe, command = subprocess.PIPE, [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as helper:
        try:
            assert helper.stdin
            helper.stdin.write(os.fsencode(location).hex().encode() + b"\n")
            yield helper
        finally:
            helper.kill()


def _check_trees() -> None:
    def end_with_the_caller() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    location = os.fsdecode(bytes.fromhex(sys.stdin.readline()))
    threading.Thread(target=end_with_the_caller, daemon=True).start()
    gc.set_threshold(100_000)
    with (
        closing(open_store(location, "read")) as store,
        closing(scratch_store()) as scratch,
        scratch.writing(),
        store.reading(),
    ):
        is_intact = are_trees_intact(store, scratch)
    sys.stdout.buffer.write(_INTACT if is_intact else b"")


if __name__ == "__main__":
    _check_trees()
