"""File operations that follow no link, whatever is swapped in while they run."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def descend(root: Path, folder: Path, *, make: bool = False) -> Iterator[int]:
    """Opens a folder one step at a time from the root. `make` never makes the root itself."""
    descriptor = os.open(root, _FOLDER)
    try:
        for step in folder.relative_to(root).parts:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=descriptor)
            above, descriptor = descriptor, os.open(step, _FOLDER, dir_fd=descriptor)
            os.close(above)
        yield descriptor
    finally:
        os.close(descriptor)


def open_in(folder: int, name: str) -> int:
    """Neither follows a link nor waits on a pipe that has just taken the file's place."""
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def replace_in(folder: int, name: str, content: bytes, old: os.stat_result | None) -> None:
    """Puts the whole content in place or none of it, with the old file's mode and owner."""
    draft = f".retinue-{token_hex(8)}.tmp"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if old:
                with suppress(OSError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & ~(stat.S_ISUID | stat.S_ISGID))
            os.fsync(descriptor)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise
    with suppress(OSError):  # Some file systems cannot sync a folder.
        os.fsync(folder)
