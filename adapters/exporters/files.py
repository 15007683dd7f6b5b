"""Writes export files so that each appears complete or not at all, and reports write errors."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ...domain.errors import InvalidInput, RetinueError
from ..disk import descriptor_of, sync, try_lock


class ExportFailed(RetinueError):
    """The export could not be written to disk or delivered to its receiver. It can be run again."""

    code = "export_failed"


class FolderInUse(InvalidInput):
    """Another command is writing to the folder."""


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    """Turns an `OSError` inside the block into an `ExportFailed` that names the target."""
    try:
        yield
    except OSError as error:
        raise ExportFailed(f"cannot write to {target}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path, may_replace: Callable[[Path], bool], what: str) -> Iterator[BinaryIO]:
    """Yields a draft file for its owner alone, which becomes `path` if the block completes.

    An existing file is replaced only if it is empty or `may_replace` accepts it. `what` describes
    such a file for the error.
    """
    with writing_to(path):
        if path.exists() and not (
            path.is_file() and (not path.stat().st_size or may_replace(path))
        ):
            raise InvalidInput(f"{path} exists and is not {what}; name a new file")
        # The name is always the same, so that the next attempt removes what a killed one has left.
        draft = path.with_name(f".{path.name}.draft")
        draft.unlink(missing_ok=True)
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                yield file
            publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def locked_folder(target: Path, user: str) -> Iterator[None]:
    """Creates a folder if needed, and locks it. `user` is the command that may hold the lock."""
    check_is_no_file(target, user)
    new_folders = [each for each in (target, *target.parents) if not each.exists()]
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in new_folders:
        sync(each.parent)
    with descriptor_of(target) as descriptor:
        if not try_lock(descriptor):
            raise FolderInUse(f"another {user} is writing to {target}; let it finish")
        yield


def check_is_no_file(folder: Path, user: str) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InvalidInput(f"{folder} is a file; the {user} goes into a folder")


def sync_file(file: BinaryIO) -> None:
    file.flush()
    sync(Path(file.name))


def publish(draft: Path, final: Path) -> None:
    """Renames a finished file atomically, and syncs it to disk before returning."""
    sync(draft)
    draft.replace(final)
    sync(final.parent)
