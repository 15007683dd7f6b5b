"""Says where `stats` and `sql` keep a store's analytics tables, and removes them for an erasure.

The cache holds the text of transcripts, so it lies where an erasure can find it. For SQLite, that
is beside the store. For PostgreSQL, it is in the user's cache folder, which an erasure reaches only
if that user makes the erasure on that machine. Any other cache is emptied when it is next used.

The tables lie in an inner folder with a random name. If the cache is removed while a command works
on it, that command's paths therefore lead nowhere, and never into the next cache.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from ...domain.errors import StoreUnavailable
from ...domain.ids import digest
from ..config.paths import CACHE_SUFFIX
from .database import Database
from .sqlite import Sqlite

_INNER = "tables-"


@contextmanager
def locked_cache(database: Database, on_wait: Callable[[], None]) -> Iterator[Path]:
    """Provides the folder for a store's tables, and locks it against other users of this function.

    The store must have a `location`. `on_wait` is called if the lock is taken. Raises `OSError` if
    this user cannot have a cache.
    """
    descriptor = os.open(outer := cache_folder(database), os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        names = [name for name in os.listdir(descriptor) if name.startswith(_INNER)]  # noqa: PTH208
        if not names:
            names.append(_INNER + os.urandom(8).hex())
            os.mkdir(names[0], dir_fd=descriptor)
        yield outer / names[0]
    finally:
        os.close(descriptor)


def cache_folder(database: Database) -> Path:
    """Returns the outer folder of a store's cache, and creates it if needed."""
    assert database.location
    if not isinstance(database, Sqlite):
        folder = _of_servers() / digest(database.address)
    elif Path(database.location).stat().st_uid == os.geteuid():
        folder = Path(database.location + CACHE_SUFFIX)
    else:
        raise PermissionError("the store belongs to another user, who could not erase the cache")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        raise PermissionError(f"{folder} is a link, or belongs to another user")
    return folder


def remove_cache(database: Database) -> None:
    """Removes a store's cache, and raises `StoreUnavailable` if that fails.

    One server has many addresses, so the caches of all PostgreSQL stores are removed together.
    """
    if not database.location:
        return
    is_file = isinstance(database, Sqlite)
    top = Path(database.location + CACHE_SUFFIX) if is_file else _of_servers()
    if not os.path.isdir(top):  # noqa: PTH112
        return
    try:
        for outer in [top] if is_file else filter(Path.is_dir, list(top.iterdir())):
            _remove_tables(outer)
    except OSError as error:
        raise StoreUnavailable(
            f"the cache in {top} still holds what was erased ({error}); delete that folder"
        ) from None


def _remove_tables(outer: Path) -> None:
    with suppress(FileNotFoundError):
        for inner in list(outer.iterdir()):
            # Once the folder has another name, a command that was writing to it can add no file.
            with suppress(FileNotFoundError):
                renamed = inner.rename(outer / f"removed-{os.urandom(8).hex()}")
                shutil.rmtree(renamed) if renamed.is_dir() else renamed.unlink()
    with suppress(OSError):  # A command may have begun a new cache.
        outer.rmdir()


def _of_servers() -> Path:
    return user_cache_path("retinue") / "postgresql"
