"""Reads the work in a kept worktree as one commit, and compares or merges that commit.

The work is what the agent committed, together with what it left uncommitted. Reading it changes no
file, index or branch: the uncommitted part becomes a commit that no branch points to. A merge is
first made in git's object store alone, so a conflict leaves both checkouts as they were.
"""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ...domain.errors import MissingDependency, NotFound, Unsupported
from ...domain.values.results import Worktree
from ..config.paths import real
from ..workspace.worktree_paths import in_worktree, is_checkout, project_of
from .git import AUTHOR, Git, find, repository_at
from .worktree_changes import CACHE_PATTERNS, is_cache
from .worktree_files import WorktreeFiles

# What each entry of an admin folder shows that git is in the middle of.
_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}
_PLAIN_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True, slots=True)
class FileFigures:
    """A file that the work changes. A binary file has no counts of lines."""

    path: str
    added: int | None
    removed: int | None


class Target(NamedTuple):
    """The checkout into which work would be merged, with its current commit and branch."""

    git: Git
    head: str
    branch: str
    operation: str | None


class TrialMerge(NamedTuple):
    """The tree that a merge would give, and the files in which the two sides conflict."""

    tree: str
    conflicts: tuple[str, ...]


class Comparison(NamedTuple):
    """What merging the work into a target would bring. `base` is where the two sides parted."""

    base: str
    commits: int
    files: tuple[FileFigures, ...]
    trial: TrialMerge
    is_merged: bool


@dataclass(frozen=True, slots=True)
class Work:
    """The work of one worktree. `commit` holds all of it that git can merge.

    `head` is the worktree's own commit, and `snapshot` is that commit with the uncommitted changes.
    Both are None if only the branch is left. `left_out` names the files that no commit can hold,
    such as ignored files. `operation` names a merge or the like that was left unfinished.
    """

    files: WorktreeFiles
    branch: str
    commit: str
    head: str | None = None
    snapshot: str | None = None
    left_out: tuple[str, ...] = ()
    operation: str | None = None

    @property
    def has_uncommitted(self) -> bool:
        return self.snapshot != self.head

    @property
    def git(self) -> Git:
        return self.files.repository.git


async def locate(kept: Worktree) -> WorktreeFiles:
    """The parts of a recorded worktree. Raises `NotFound` if its repository is not here."""
    inside = in_worktree(Path(kept.path))
    if inside is None or not is_checkout(inside.main):
        raise NotFound(f"the repository of the worktree {kept.path} is not on this machine")
    return WorktreeFiles(await repository_at(inside.main, ""), inside.name)


async def read_work(files: WorktreeFiles, branch: str, message: str) -> Work | None:
    """Reads the work, or returns None if neither the folder nor the branch is left.

    `branch` is the branch that the result named. `message` is for a commit of uncommitted changes.
    """
    tip, admin = await files.repository.tip_of(branch), files.admin
    if not os.path.lexists(files.top):
        return Work(files, branch, tip) if tip else None
    if admin is None or real(files.top) != files.top:
        raise NotFound(f"{files.top} is no longer a git worktree of {files.repository.main}")
    git = Git(files.top, "", admin)
    [head], current = await git("rev-parse", "HEAD"), await git.current_branch()
    snapshot, left_out = await _snapshot(git, admin, head, message)
    commit = snapshot
    if tip is None or await git.contains(head, tip):
        branch = current or branch
    elif snapshot == head:  # The agent has left the branch that holds its work.
        commit = tip
    elif (trial := await try_merge(git, tip, snapshot)).conflicts:
        raise Unsupported(f"the uncommitted changes in {files.top} conflict with {branch}")
    else:
        commit = await _commit(git, trial.tree, (tip, snapshot), message)
    return Work(files, branch, commit, head, snapshot, left_out, await _operation(git))


async def target_for(files: WorktreeFiles, folder: Path) -> Target:
    """The checkout that contains the folder, if that is another checkout of the same repository.

    Otherwise the target is the repository's main checkout.
    """
    repository = files.repository
    found = await find(real(folder), "") if is_checkout(project_of(folder)) else None
    if not found or found.repository.common != repository.common or found.git.folder == files.top:
        found = await find(repository.main, "")
    if found.head is None:
        raise Unsupported(f"the checkout {found.git.folder} has no commit")
    branch = await found.git.current_branch() or "HEAD"
    return Target(found.git, found.head, branch, await _operation(found.git))


async def compare(work: Work, target: Target) -> Comparison:
    git = work.git
    bases = await git("merge-base", target.head, work.commit, allowed=(1,))
    if not bases:
        raise Unsupported(f"{work.branch} has no history in common with {target.branch}")
    trial = await try_merge(git, target.head, work.commit)
    committed = work.head if work.commit == work.snapshot else work.commit
    [count] = await git("rev-list", "--count", f"{target.head}..{committed}", "--")
    files = await _changed_files(git, bases[0], work.commit)
    return Comparison(bases[0], int(count), files, trial, await adds_nothing(git, trial, target))


async def write_patch(work: Work, comparison: Comparison, file: Path) -> None:
    form = ("--unified=3", "--src-prefix=a/", "--dst-prefix=b/")
    await work.git(*_PLAIN_DIFF, *form, f"--output={file}", comparison.base, work.commit, "--")


async def merge(work: Work, target: Target, comparison: Comparison, message: str) -> str:
    """Merges work that has no conflicts, and returns the target's new commit.

    Git refuses, and changes nothing, if the merge would overwrite the target's uncommitted changes.
    The worktree's uncommitted changes are then committed on its branch as they were merged, so that
    they do not conflict with their own later versions in a second merge.
    """
    commit = work.commit
    if comparison.base != target.head:
        commit = await _commit(work.git, comparison.trial.tree, (target.head, commit), message)
    options = ("--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash")
    await target.git("merge", *options, commit)
    if work.snapshot and work.has_uncommitted:
        await Git(work.files.top, "", work.files.admin)("reset", "--quiet", work.snapshot, "--")
    return commit


async def adds_nothing(git: Git, trial: TrialMerge, target: Target) -> bool:
    """Whether a merge would leave the target's files as they are, as it does after a squash."""
    return not trial.conflicts and [trial.tree] == await git("rev-parse", f"{target.head}^{{tree}}")


async def _snapshot(git: Git, admin: Path, head: str, message: str) -> tuple[str, tuple[str, ...]]:
    """Commits the worktree's files through a copy of its index. Also names what is left out."""
    with TemporaryDirectory(prefix="retinue-index-") as folder:
        copied = replace(git, variables={"GIT_INDEX_FILE": f"{folder}/index"})
        if (admin / "index").exists():
            shutil.copy2(admin / "index", folder)  # Git compares the files' times with the index's.
        await copied("add", "--update", allowed=(1,))
        excluded = (f":(exclude,glob){pattern}" for pattern in CACHE_PATTERNS)
        await copied("add", "--all", "--no-warn-embedded-repo", "--", ".", *excluded, allowed=(1,))
        [tree] = await copied("write-tree")
        others = await copied.fields(
            "ls-files", "-z", "--others", "--directory", "--no-empty-directory"
        )
    left_out = [name for name in others if not _holds_only_caches(git.folder, name)]
    changes = await git.fields("diff-tree", "-r", "-z", head, tree)
    for modes, name in zip(changes[::2], changes[1::2], strict=True):
        left_out += [f"{name}/"] if modes.split()[1] == _SUBMODULE_MODE else []
    left_out += ["its submodules"] if (admin / "modules").exists() else []
    return await _commit(git, tree, (head,), message) if changes else head, tuple(left_out)


def _holds_only_caches(top: Path, name: str) -> bool:
    path = top / name
    if path.is_symlink() or not path.is_dir():
        return is_cache(name)
    files = (each for each in path.rglob("*") if each.is_symlink() or not each.is_dir())
    return all(is_cache(each.relative_to(top).as_posix()) for each in files)


async def _operation(git: Git) -> str | None:
    """Names what the checkout is in the middle of, if anything."""
    for entry, operation in _OPERATIONS.items():
        if git.admin and (git.admin / entry).exists():
            return operation
    return "a merge" if await git("ls-files", "--unmerged") else None


async def _commit(git: Git, tree: str, parents: Iterable[str], message: str) -> str:
    """Makes a commit in the user's name, without moving any branch."""
    [name] = await git("config", "--default", AUTHOR, "user.name")
    [email] = await git("config", "--default", "retinue@localhost", "user.email")
    identity = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
    identity |= {f"GIT_{role}_EMAIL": email for role in ("AUTHOR", "COMMITTER")}
    options = (word for parent in parents for word in ("-p", parent))
    [commit] = await replace(git, variables=identity)("commit-tree", *options, "-m", message, tree)
    return commit


async def try_merge(git: Git, ours: str, theirs: str) -> TrialMerge:
    options = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z")
    try:
        tree, *conflicts = await git.fields("merge-tree", *options, ours, theirs, allowed=(1,))
    except MissingDependency as error:
        raise MissingDependency(f"{error} (this needs git 2.38 or later)") from None
    return TrialMerge(tree, tuple(conflicts))


async def _changed_files(git: Git, base: str, commit: str) -> tuple[FileFigures, ...]:
    fields, files = iter(await git.fields(*_PLAIN_DIFF, "--numstat", "-z", base, commit, "--")), []
    for field in fields:
        added, removed, path = field.split("\t", 2)
        if not path:  # The old and the new name of a renamed file follow.
            _, path = next(fields), next(fields)
        is_binary = added == "-"
        files.append(
            FileFigures(path, *((None, None) if is_binary else (int(added), int(removed))))
        )
    return tuple(files)
