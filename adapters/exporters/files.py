"""Putting a finished file in its place, and saying why an export failed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...domain.errors import RetinueError


class ExportFailed(RetinueError):
    """The disk or the receiver did not take the export. It can be run again."""

    code = "export_failed"


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ExportFailed(f"cannot write to {target}: {error.strerror or error}") from None


def publish(draft: Path, final: Path) -> None:
    """Whole or not at all, and on disk before whatever is done next."""
    _sync(draft)
    draft.replace(final)
    _sync(final.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
