"""The folder that file tools are confined to."""

import os
import stat
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path

from ...domain.errors import InvalidInput, MissingDependency, NotAllowed, NotFound

# A search enters these only when it starts inside one.
GENERATED = frozenset(
    {".venv", "venv", "node_modules", "__pycache__", ".tox", ".nox"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")


class Workspace:
    """Turns a model's paths into files, and refuses any that lead out of the folder."""

    def __init__(self, root: Path | None) -> None:
        if root is None:
            raise MissingDependency("This agent has no workspace, so it cannot use file tools.")
        self._root = Path(os.path.realpath(root))

    def resolve(self, name: str | Path) -> Path:
        """The real path of something that exists. A refusal does not tell what exists outside."""
        try:
            path = Path(os.path.realpath(self._root / name))
            if not path.is_relative_to(self._root):
                raise NotAllowed(f"{name} is outside the workspace.")
            if _is_database(path):
                raise NotAllowed(
                    f"{name} is part of a live database, which file tools leave alone."
                )
            path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"{name} does not exist in the workspace.") from None
        except OSError as error:
            raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
        except ValueError:
            raise InvalidInput(f"{name!r} is not a valid path.") from None
        return path

    def name(self, path: Path) -> str:
        """How a path is shown: relative, and valid Unicode whatever its bytes are."""
        return os.fsencode(path.relative_to(self._root).as_posix()).decode(errors="replace")

    def open(self, name: str | Path) -> TextIOWrapper:
        """A regular text file, with its BOM and its style of line ending out of sight."""
        path = self.resolve(name)
        try:
            mode = path.stat().st_mode
            if stat.S_ISDIR(mode):
                raise InvalidInput(f"{name} is a folder. List it with Glob.")
            if not stat.S_ISREG(mode):
                raise InvalidInput(f"{name} is not a regular file.")
            file = open(path, "rb", opener=_open_as_checked)  # noqa: SIM115
        except OSError as error:
            raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
        if b"\0" in file.peek():
            file.close()
            raise InvalidInput(f"{name} is a binary file, not UTF-8 text.")
        return TextIOWrapper(file, encoding="utf-8-sig", errors="replace")

    def walk(self, start: Path, depth: int | None = None) -> Iterator[Path]:
        """The regular files at or under a resolved path, in order. Enters no linked folder."""
        if ".git" in start.relative_to(self._root).parts:
            return
        pending = [(start, start.is_dir(), 0)]
        while pending:
            path, is_folder, level = pending.pop()
            if not is_folder:
                if self._is_listed(path):
                    yield path
            elif level != depth:
                pending += (
                    (Path(entry), entry.is_dir(follow_symlinks=False), level + 1)
                    for entry in reversed(_entries(path))
                )

    def _is_listed(self, path: Path) -> bool:
        try:
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                return self.resolve(path).is_file()
            return stat.S_ISREG(mode) and not _is_database(path)
        except (OSError, InvalidInput, NotAllowed, NotFound):
            return False


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a search looks at in a folder, ordered so that whole paths come out sorted."""
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if e.name != ".git" and e.name not in GENERATED]
    except OSError:
        return []
    return sorted(kept, key=lambda e: e.name + "/" * e.is_dir(follow_symlinks=False))


def _is_database(path: Path) -> bool:
    """Whether this is the default store, or any SQLite database that is open in WAL mode.

    It goes by names alone, because closing a file drops every lock that the process holds on it:
    one look inside would let other processes corrupt the store.
    """
    if path.parent.name.lower() == ".retinue" and path.name.lower().startswith("store.db"):
        return True
    database = str(path).rpartition("-")[0] if path.name.endswith(SQLITE_SUFFIXES) else path
    return os.path.lexists(f"{database}-wal")


def _open_as_checked(path: str, flags: int) -> int:
    """Neither follows a link nor waits on a pipe that has just taken the file's place."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
