"""Moves a SQLite store to another place and leaves a link, so that a kill loses nothing.

The steps are these, and the store is locked against every other connection throughout:

1. SQLite empties the write-ahead log into the store's file, and removes the log.
2. SQLite copies the store to `NAME.partial`, which is then renamed to `NAME.copied`.
3. The link replaces the old file. Until this step the old file is the store, and any copy is stale.
4. `NAME.copied` is renamed to `NAME`. After a kill, `finish_move` does this step.

The file is copied and not renamed because of a process that has opened the old file but has not
locked it yet. After a rename, that process would write to the same file through a second
write-ahead log, and corrupt the store. After a copy, SQLite refuses to write to the replaced file.
"""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from ..disk import sync
from .paths import CACHE_SUFFIX

_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"


def link_text(link: Path, target: Path) -> str:
    """Returns the text of a link to `target`. It is relative, so that the project can be moved."""
    return os.path.relpath(target, link.parent)


def move_store(old: Path, new: Path) -> None:
    """Moves a store to `new`, and puts a link at `old`.

    The store stays where it is if it is open anywhere, or if the copy fails. So does a file that is
    not a store, belongs to another user or has a second name.
    """
    status = old.stat()
    if status.st_uid != os.geteuid() or status.st_nlink != 1:
        return
    # SQLite would apply a write-ahead log that another store left at `new` to this store.
    if Path(f"{new}-wal").exists():
        return
    partial, link = new.with_name(f"{new.name}.partial"), new.with_name(f"{new.name}.link")
    try:
        with suppress(sqlite3.Error, OSError), closing(_connect(old)) as source:
            if not _lock_store(source):
                return
            for leftover in (partial, link):
                leftover.unlink(missing_ok=True)
            partial.touch(mode=0o600)
            with closing(_connect(partial)) as copy:
                copy.executescript(f"{_DURABLE}; PRAGMA journal_mode = OFF")
                source.backup(copy)
            for original, made in ((old, partial), (old.parent, new.parent)):
                os.chown(made, -1, original.stat().st_gid)
                shutil.copymode(original, made)
            partial.replace(_copied(new))
            shutil.rmtree(f"{old}{CACHE_SUFFIX}", ignore_errors=True)
            link.symlink_to(link_text(old, new))
            sync(new.parent, new.parent.parent)
            link.replace(old)
            sync(old.parent)
    finally:
        for leftover in (partial, link):
            leftover.unlink(missing_ok=True)
    if old.is_symlink():
        finish_move(new)
    elif old.exists():
        _copied(new).unlink(missing_ok=True)


def finish_move(new: Path) -> None:
    """Gives a complete copy its final name. Call this only when the old file is gone."""
    if _copied(new).exists() and not new.exists():
        _copied(new).replace(new)
        sync(new.parent)


def _copied(new: Path) -> Path:
    return new.with_name(f"{new.name}.copied")


def _connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)


def _lock_store(source: sqlite3.Connection) -> bool:
    """Locks a store until the connection closes. Returns False if the database is not a store.

    Raises `sqlite3.Error` if the store is in use: SQLite leaves WAL mode only when no other
    connection has the file open.
    """
    if not source.execute("SELECT 1 FROM sqlite_master WHERE name = 'retinue_format'").fetchall():
        return False
    source.executescript(_DURABLE)
    source.execute("PRAGMA locking_mode = EXCLUSIVE")
    source.execute("PRAGMA journal_mode = DELETE").fetchall()
    source.executescript("BEGIN EXCLUSIVE; COMMIT")
    # Another connection may have returned to WAL mode before the lock was taken.
    return source.execute("PRAGMA journal_mode").fetchall() == [("delete",)]
