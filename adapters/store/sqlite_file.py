"""Checks a SQLite store's file, chooses how to open it, and notices when it is removed or replaced.

SQLite keeps two more files beside a store that is in use: the write-ahead log (`-wal`), and an
index that the connections share (`-shm`). Even a reader normally creates both.

Never open a store's file with `open()` in a process that uses the store. Closing any descriptor of
the file releases all the process's locks on it. This module therefore only asks for files' status.
"""

import os
from contextlib import suppress
from pathlib import Path

from ...domain.errors import Outdated, StoreUnavailable
from .database import Access, fault, no_store, not_a_store


class StoreFile:
    """The file of one connection to a SQLite store.

    A reader that may not write there cannot create the shared index, and so reads *unshared*: it
    takes no locks, and must see for itself whether a writer has changed the files.
    """

    def __init__(self, path: Path, access: Access) -> None:
        _prepare(path, access)
        self.path, self._access = path.resolve(), access
        self._wal, self._shm = (Path(f"{self.path}-{suffix}") for suffix in ("wal", "shm"))
        self.is_unshared = False
        self._states: tuple[object, ...] = ()
        self._identities: dict[Path, object] = {}

    def uri(self) -> str:
        """Returns the URI for a new connection. SQLite never creates a store through it."""
        may_write = all(
            os.access(each, os.W_OK, effective_ids=True) for each in (self.path, self.path.parent)
        )
        self._states = self._current_states()
        self.is_unshared = self._access == "read" and not may_write and not self._shm.exists()
        if not self.is_unshared:
            return f"{self.path.as_uri()}?mode=rw"
        # `immutable` would ignore the commits in the write-ahead log of a store that was copied.
        how = "vfs=unix-none" if self._wal.exists() else "immutable=1"
        return f"{self.path.as_uri()}?mode=ro&{how}"

    def identity(self) -> tuple[int, int] | None:
        """Returns the file's device and inode, which are the same under each of its names."""
        return _identity(self.path)

    def needs_new_connection(self) -> bool:
        """Whether a writer has touched the files since an unshared reader connected."""
        return self.is_unshared and self._current_states() != self._states

    def check_unchanged(self) -> None:
        """Raises `StoreUnavailable` if an unshared reader may have read pages of two moments."""
        if self.is_unshared and _state(self.path) != self._states[0]:
            raise StoreUnavailable(f"the store at {self.path} changed while it was read; try again")

    def remember(self) -> None:
        """Notes which files the connection has open for writing."""
        self._identities = {each: _identity(each) for each in (self.path, self._wal, self._shm)}

    def check_still_in_place(self) -> None:
        """Raises `Outdated` unless the store's path still leads to the files that are open.

        The system lets a process go on writing to a removed file, and then discards all of it.
        Without the shared index, two processes would also overwrite each other's commits.
        """
        for path, identity in self._identities.items():
            if _identity(path) != identity:
                raise Outdated(
                    f"{path} was removed or replaced while the store was open, so nothing more"
                    " can be stored; what that file held may be lost"
                )

    def _current_states(self) -> tuple[object, ...]:
        return _state(self.path), _state(self._wal), self._shm.exists()


def _identity(path: Path) -> tuple[int, int] | None:
    return (status := _status(path)) and (status.st_dev, status.st_ino)


def _state(path: Path) -> tuple[int, int, int] | None:
    return (status := _status(path)) and (status.st_ino, status.st_size, status.st_mtime_ns)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise fault(str(path), error) from None


def _prepare(path: Path, access: Access) -> None:
    """Checks a store's path. With the access "create", a missing file is made, with mode 600."""
    try:
        if path.is_dir():
            raise StoreUnavailable(
                f"{path} is a folder; a store is a file such as {path / 'store.db'}"
            )
        if access != "create" and not path.exists():
            raise no_store(str(path))
        # SQLite would treat a file of one byte as an empty database.
        if path.exists() and path.stat().st_size == 1:
            raise not_a_store(str(path))
        if not path.parent.is_dir():
            raise StoreUnavailable(
                f"cannot create a store at {path}: there is no folder {path.parent}"
            )
        # O_EXCL ensures that only a new file is opened, on which this process has no locks yet.
        if access == "create":
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except (OSError, ValueError) as error:
        raise fault(str(path), error) from None
