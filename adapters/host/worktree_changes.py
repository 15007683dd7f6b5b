"""Checks whether a worktree holds any work, so that only an untouched worktree is removed.

The files are compared with an inventory that was taken when the worktree was made. `git status` is
not enough, because ignore rules, filters, index flags and settings can each hide a change from it.
Only new cache files are not work.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from hashlib import file_digest
from itertools import islice
from pathlib import Path

from ...domain.errors import MissingDependency
from ...domain.values.base import Value
from ...domain.values.changes import GitCommit, NewCommits
from ...domain.values.resources import Checkout
from ..threads import in_thread
from .git import Git

INVENTORY = "retinue-inventory.json"
# The entries that a worktree's admin folder may hold when no operation, such as a merge, is in
# progress.
_IDLE_ADMIN_ENTRIES = frozenset(
    {"HEAD", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "commondir", "gitdir"}
    | {"index", "logs", "info", "reftable", "config.worktree", INVENTORY}
)
BRANCH_PREFIX = "retinue/"
# The end of the name of a branch that holds the commits which an agent made on no branch.
DETACHED = "-detached"
DELETED = "was deleted"
COMMITS_LISTED = 200
REFLOG_COMMITS = 1_000
_MAKE_NO_COMMIT = ("checkout:", "reset:")
_SWITCH = "checkout: moving from "
_LEFT_ON_NO_BRANCH = re.compile(f"{_SWITCH}([0-9a-f]{{40,}}) to ")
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
        or await _in_history(git, inventory.checkout)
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


async def _in_history(git: Git, checkout: Checkout) -> str | None:
    """Looks for work in the history: commits, even undone ones, a change of branch, or a stash."""
    branch, ref = checkout.branch, f"refs/heads/{checkout.branch}"
    tips = await git("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)", ref, "refs/stash")
    if not any(tip.startswith(f"*{ref} ") for tip in tips):
        return f"it is no longer on {branch}"
    if f"*{ref} {checkout.base}" not in tips:
        return "it has new commits"
    moves = await reflog(git, "%H %gs", "HEAD", ref)
    if {move.partition(" ")[0] for move in moves} != {checkout.base}:
        return "its reflog holds other commits" if moves else "its reflog is gone"
    if any(_SWITCH in move and not move.endswith(f" {branch} to {branch}") for move in moves):
        return f"it has been off {branch}"
    if any(tip.startswith(" refs/stash ") for tip in tips):
        stashes = await reflog(git, "%s", "refs/stash")
        if any(stash.startswith((f"WIP on {branch}:", f"On {branch}:")) for stash in stashes):
            return "a stash was made in it"
    return None


async def _in_index(git: Git, base: str) -> str | None:
    """Looks for a staged change."""
    staged = await git(
        "diff-index", "--cached", "--name-only", "--ignore-submodules=none", base, "--"
    )
    return f"a change to {staged[0]} is staged" if staged else None


async def new_commits(git: Git, checkout: Checkout) -> NewCommits | None:
    """Lists the commits since the worktree's base, with those that it made and then left behind.

    Each `subject` is still the whole message, because a message must be redacted before it is cut.
    Returns None if git cannot list the commits, which is no reason to fail a release.
    """
    try:
        moves = await _moves(git)
        made = dict.fromkeys(id for id, how in moves if not how.startswith(_MAKE_NO_COMMIT))
        tips = ("HEAD", f"refs/heads/{checkout.branch}", *islice(made, REFLOG_COMMITS))
        ids = await git(
            "rev-list", "--date-order", f"^{checkout.base}", "--ignore-missing", *tips, "--"
        )
    except MissingDependency:
        return None
    latest, messages = ids[:COMMITS_LISTED][::-1], dict[str, str]()
    with suppress(MissingDependency):  # The messages may be too long to read.
        form = ("--no-walk", "--no-show-signature", "--format=%x00%H %B")
        for each in "\n".join(await git("log", *form, *latest, "--") if latest else ()).split("\0"):
            id, _, message = each.partition(" ")
            messages[id] = message
    commits = (GitCommit(id, messages.get(id, "")) for id in latest)
    return NewCommits(count=len(ids), latest=tuple(commits))


async def branch_with_work(git: Git, checkout: Checkout) -> str:
    """Finds the branch that has the commits which were made in the worktree.

    The current branch comes first and the worktree's own comes next, because any other branch may
    be an experiment that the agent gave up. If the commits are on no branch, this makes one.
    """
    own, current = checkout.branch, await git.current_branch()
    moves = await _moves(git)
    made = [
        id
        for id, how in moves
        if id != checkout.base and not how.startswith(_MAKE_NO_COMMIT) and "Fast-forward" not in how
    ]

    async def has_work(tip: str) -> bool:
        new = await git("rev-list", "--ignore-missing", tip, f"^{checkout.base}", "--")
        return not set(new).isdisjoint(made)

    if not made:
        return current or own
    if not current and await has_work("HEAD"):
        latest = "HEAD"
    else:
        for name in filter(None, (current, own)):
            if await has_work(f"refs/heads/{name}"):
                return name
        latest = made[0]
    holders = await branches_with(git, latest)
    if names := [name for name in holders if name == own or not name.startswith(BRANCH_PREFIX)]:
        return own if own in names else names[0]
    left_behind = [found[1] for _, how in moves if (found := _LEFT_ON_NO_BRANCH.match(how))]
    if latest != "HEAD" and latest not in left_behind:  # The agent has undone its commits.
        return current or own
    await git("update-ref", f"refs/heads/{own}{DETACHED}", latest)
    return own + DETACHED


async def branches_with(git: Git, commit: str) -> list[str]:
    """Lists the branches that contain a commit, the oldest tip first."""
    form = ("--format=%(refname:lstrip=2)", "--sort=committerdate")
    return await git("for-each-ref", *form, "--contains", commit, "refs/heads")


async def branches_visited(git: Git) -> set[str]:
    """The branches that have been checked out in the worktree."""
    switches = (how for _, how in await _moves(git) if how.startswith(_SWITCH))
    return {name for how in switches for name in how.removeprefix(_SWITCH).split(" to ")}


async def _moves(git: Git) -> list[tuple[str, str]]:
    """Lists the commits at which the worktree has been, and how it came to each, latest first."""
    return [move.partition(" ")[::2] for move in await reflog(git, "%H %gs", "HEAD")]


async def reflog(git: Git, fields: str, *refs: str) -> list[str]:
    return await git("log", "-g", "--no-show-signature", f"--format={fields}", *refs, "--")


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
