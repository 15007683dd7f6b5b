"""Says where `stats` and `sql` keep a store's analytics tables, and removes them for an erasure.

The cache holds the text of transcripts, so it lies where an erasure can find it. For SQLite, that
is beside the store. For PostgreSQL, it is in the user's cache folder, which an erasure reaches only
if that user makes the erasure on that machine. Any other cache is emptied when it is next used.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from ...domain.errors import StoreUnavailable
from ...domain.ids import digest
from ..config.paths import CACHE_SUFFIX
from .database import Database
from .sqlite import Sqlite


def cache_folder(database: Database) -> Path:
    """Creates the folder of a store's cache if needed. The store must have a `location`.

    Raises `OSError` if this user cannot have a cache.
    """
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
    folder = Path(database.location + CACHE_SUFFIX) if is_file else _of_servers()
    try:
        if os.path.isdir(folder):  # noqa: PTH112
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
    except OSError as error:
        raise StoreUnavailable(
            f"the cache in {folder} still holds what was erased ({error}); delete that folder"
        ) from None


def _of_servers() -> Path:
    return user_cache_path("retinue") / "postgresql"
