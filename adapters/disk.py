"""Syncs files and folders to disk, and locks folders against other processes."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def descriptor_of(path: Path) -> Iterator[int]:
    """Opens a file or a folder for reading. Leaving the block releases any lock on it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Takes the exclusive lock unless another descriptor holds it, and returns whether it did."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync(*paths: Path) -> None:
    for path in paths:
        with descriptor_of(path) as descriptor:
            os.fsync(descriptor)
