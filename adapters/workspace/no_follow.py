"""File operations that never follow a symbolic link, even one that appears while they run."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def descend(root: Path, folder: Path, *, make: bool = False) -> Iterator[int]:
    """Opens `folder` one path component at a time from `root`, and yields its descriptor.

    With `make`, missing folders are created, but never the root itself.
    """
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
    """Opens a file for reading in the folder whose descriptor is `folder`.

    If a link or a named pipe has just replaced the file, the call neither follows the link nor
    blocks on the pipe.
    """
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def replace_in(folder: int, name: str, content: bytes, old: os.stat_result | None) -> None:
    """Writes a file atomically in the folder whose descriptor is `folder`.

    `old` is the status of the file that is being replaced, if any. The new file gets that file's
    mode, without setuid and setgid, and its owner if the system allows that.
    """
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
