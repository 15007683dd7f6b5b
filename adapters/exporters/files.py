"""Moves finished export files into place, and reports write errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...domain.errors import RetinueError


class ExportFailed(RetinueError):
    """The export could not be written to disk or delivered to its receiver. It can be run again."""

    code = "export_failed"


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    """Turns an `OSError` inside the block into an `ExportFailed` that names the target."""
    try:
        yield
    except OSError as error:
        raise ExportFailed(f"cannot write to {target}: {error.strerror or error}") from None


def publish(draft: Path, final: Path) -> None:
    """Renames a finished file atomically, and syncs it to disk before returning."""
    _sync(draft)
    draft.replace(final)
    _sync(final.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
