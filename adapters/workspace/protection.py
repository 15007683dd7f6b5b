"""Decides which files in a workspace are protected: the store, policy files and git's own files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..config.default_store import kept_store
from ..config.paths import CACHE_SUFFIX, CONFIG_FILE, PROGRAM_FOLDERS, real
from .worktree_paths import WORKTREES, in_worktree

POLICY = frozenset({CONFIG_FILE, ".mcp.json", *PROGRAM_FOLDERS})
UNSEARCHED = POLICY | {".git"}
SQLITE_SUFFIXES = ("-wal", "-shm", "-journal", CACHE_SUFFIX)
PROTECTED = "holds the store or sets policy, so file tools leave it alone"


class Protection:
    """Recognises protected files by name, in any letter case, and by inode.

    It never opens a file. Closing a file releases every lock that the process holds on that file,
    so opening and closing the store even once would let other processes corrupt the store.
    """

    def __init__(self, root: Path, protected: Iterable[Path]) -> None:
        self._root = root
        files_and_folders = [*protected, *(real(root / name) for name in POLICY)]
        if kept := kept_store(root):
            files_and_folders.append(kept.parent)
        self._places = {
            Path(f"{place}{suffix}")
            for place in files_and_folders
            if not _key(root).startswith(_key(place))
            for suffix in ("", *(() if os.path.isdir(place) else SQLITE_SUFFIXES))  # noqa: PTH112
        }
        self._keys = {_key(place) for place in self._places}

    def objection(self, path: Path, *, writing: bool = False) -> str | None:
        """Returns why file tools may not use a path under the root, or None if they may."""
        relative, keys = path.relative_to(self._root), self._keys
        if inside := in_worktree(relative):
            if writing:
                return "is in another agent's worktree, which can only be read"
            home = self._root.joinpath(inside.main, *WORKTREES)
            relative, keys = inside.main / inside.rest, keys - {_key(home), _key(home.parent)}
        names = {part.casefold() for part in relative.parts}
        if policy := names & POLICY:
            return _why_policy(min(policy), names)
        if _key(path).startswith(tuple(keys)):
            return PROTECTED
        if _is_database(path):
            return "is part of a live database, which file tools leave alone"
        if writing and (".git" in names or path.is_relative_to(self._git)):
            return "belongs to git, so file tools do not change it"
        return None

    def is_linked(self, file: os.stat_result) -> bool:
        """Returns whether a file is a hard link to a protected file."""
        return file.st_nlink > 1 and any(os.path.samestat(file, each) for each in self._statuses)

    def has_unnamed_file_in(self, folder: Path) -> bool:
        """Returns whether a folder may hold a protected text file that is not known by its name.

        A command that searches the folder can be made to skip only binary files, such as the store,
        and the names in `UNSEARCHED`. A protected file with a hard link may have any name.
        """
        return any(file.st_nlink > 1 for file in self._statuses) or any(
            place.is_relative_to(folder)
            and not {part.casefold() for part in place.relative_to(folder).parts} & UNSEARCHED
            and os.path.lexists(place)
            and not _is_database(place)
            for place in self._places
        )

    @cached_property
    def _git(self) -> Path:
        return real(self._root / ".git")

    @cached_property
    def _statuses(self) -> list[os.stat_result]:
        statuses = []
        for place in self._places:
            for path in _files(place):
                with suppress(OSError):
                    statuses.append(path.stat())
        return statuses


def _why_policy(policy: str, names: set[str]) -> str:
    """Returns the objection to a path whose parts are `names`, one of which is `policy`."""
    if policy not in PROGRAM_FOLDERS:
        return "sets policy, so file tools leave it alone"
    if "skills" in names:
        return (
            f"is among the skills in {policy}. Only Read works there, and only in a folder that"
            " your instructions give for one of your skills"
        )
    return f"is in {policy}, which can hold files that set policy, so file tools leave it alone"


def _key(path: Path) -> str:
    """Returns a path in a form for prefix comparison: case-folded, and ending in a slash."""
    return f"{str(path).casefold().rstrip('/')}/"


def _files(place: Path) -> Iterator[Path]:
    """Yields the file at `place`, or all the files under that folder except those in worktrees."""
    if not os.path.isdir(place):  # noqa: PTH112
        yield place
    for folder, folders, files in os.walk(place):
        if Path(folder).parts[-2:] == WORKTREES:
            folders.clear()
        yield from (Path(folder, name) for name in files)


def _is_database(path: Path) -> bool:
    """Returns whether a file is part of the default store or of an open SQLite WAL database."""
    if path.name.lower().startswith("store.db"):
        folder = path.parent.name.lower()
        if folder == ".retinue" or (folder == "retinue" and _is_git_folder(path.parents[1])):
            return True
    database = str(path).rpartition("-")[0] if path.name.endswith(SQLITE_SUFFIXES) else path
    return os.path.lexists(f"{database}-wal")


def _is_git_folder(folder: Path) -> bool:
    return os.path.lexists(folder / "HEAD")
