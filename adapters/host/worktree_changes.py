"""Checks whether a worktree holds any work, so that only an untouched worktree is removed.

The files are compared with an inventory that was taken when the worktree was made. `git status` is
not enough, because ignore rules, filters, index flags and settings can each hide a change from it.
Only new cache files are not work. `worktree_history.py` looks for work in the commits.
"""

import os
import stat
from collections.abc import Iterator
from hashlib import file_digest
from pathlib import Path

from ...domain.values.base import Value
from ...domain.values.resources import Checkout
from ..threads import in_thread
from .git import Git
from .worktree_history import work_in_history

INVENTORY = "retinue-inventory.json"
# The entries that a worktree's admin folder may hold when no operation, such as a merge, is in
# progress.
_IDLE_ADMIN_ENTRIES = frozenset(
    {"HEAD", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "commondir", "gitdir"}
    | {"index", "logs", "info", "reftable", "config.worktree", INVENTORY}
)
DELETED = "was deleted"
# The files that Python and its checkers leave behind just by running, which are nobody's work.
_CACHE_FOLDERS = (".pytest_cache", ".mypy_cache", ".ruff_cache")
CACHE_PATTERNS = ("**/__pycache__/*.pyc", *(f"**/{name}/**" for name in _CACHE_FOLDERS))


class Inventory(Value):
    """A record of a worktree's files at the time when the worktree was made.

    `files` maps each file's name to its kind, size and digest. Saving the inventory is the last
    step in making a worktree, so it also marks the worktree as complete.
    """

    checkout: Checkout
    files: dict[str, str]

    @classmethod
    async def take(cls, checkout: Checkout) -> "Inventory":
        def files() -> dict[str, str]:
            found = _files(Path(checkout.path))
            return {name: f"{shape} {_content(path)}" for name, shape, path in found}

        return cls(checkout=checkout, files=await in_thread(files))

    @classmethod
    def load(cls, admin: Path) -> "Inventory | None":
        file = admin / INVENTORY
        return cls.model_validate_json(file.read_bytes()) if file.exists() else None

    def save(self, admin: Path) -> None:
        draft = admin / f"{INVENTORY}.new"
        with draft.open("wb") as file:
            file.write(self.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(admin / INVENTORY)

    def differences(self, top: Path) -> Iterator[tuple[str, str]]:
        """Yields each file's name in which `top` differs from the inventory, and how it differs.

        A file that is new or has changed its size is never opened, because it may be a store in
        use.
        """
        unseen = dict(self.files)
        for name, shape, path in _files(top):
            if (before := unseen.pop(name, None)) is None:
                yield from () if is_cache(name) else [(name, "is new")]
            elif not before.startswith(f"{shape} ") or before != f"{shape} {_content(path)}":
                yield name, "has changed"
        yield from ((name, DELETED) for name in sorted(unseen))


def is_cache(name: str) -> bool:
    """Whether a file's path within a worktree matches one of the `CACHE_PATTERNS`."""
    *folders, file = name.split("/")
    is_bytecode = folders[-1:] == ["__pycache__"] and file.endswith(".pyc")
    return is_bytecode or any(folder in _CACHE_FOLDERS for folder in folders)


async def sign_of_work(inventory: Inventory, top: Path, admin: Path, token: str) -> str | None:
    """Returns the first reason to keep the worktree, or None if the worktree is untouched."""
    git = Git(top, token, admin)
    return (
        _in_progress(admin)
        or await work_in_history(git, inventory.checkout)
        or await in_thread(lambda: " ".join(next(inventory.differences(top), ())))
        or await _in_index(git, inventory.checkout.base)
    )


def _in_progress(admin: Path) -> str | None:
    """Looks for work in the admin folder: an unfinished operation, refs, or a missing reflog."""
    reftable = (admin / "reftable").is_dir()
    for entry in sorted(admin.iterdir()):
        if entry.name == "refs":
            if not reftable and any(path.is_file() for path in entry.rglob("*")):
                return "it has refs of its own"
        elif entry.name not in _IDLE_ADMIN_ENTRIES and not entry.name.startswith("sharedindex."):
            return f"git is holding state for it ({entry.name})"
    log = admin / "logs/HEAD"
    return None if reftable or (log.is_file() and log.stat().st_size) else "its reflog is gone"


async def _in_index(git: Git, base: str) -> str | None:
    """Looks for a staged change."""
    staged = await git(
        "diff-index", "--cached", "--name-only", "--ignore-submodules=none", base, "--"
    )
    return f"a change to {staged[0]} is staged" if staged else None


def _files(top: Path) -> Iterator[tuple[str, str, Path]]:
    """Yields the name, the mode and size, and the path of everything in `top` but ordinary folders.

    A folder is ordinary if its owner may read, write and enter it.
    """
    pending = [top]
    while pending:
        for path in sorted(pending.pop().iterdir()):
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_IRWXU == stat.S_IRWXU:
                pending.append(path)
            else:
                shape = f"{stat.filemode(status.st_mode)[:4]} {status.st_size}"
                yield escaped(path.relative_to(top)), shape, path


def _content(path: Path) -> str:
    """Returns a file's digest, or a symbolic link's target."""
    if path.is_symlink():
        return escaped(path.readlink())
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def escaped(path: Path) -> str:
    """Returns a path as valid Unicode, escaped so that different paths give different text."""
    return os.fsencode(path).replace(b"\\", b"\\\\").decode(errors="backslashreplace")
