"""Creates a git worktree for an agent, and removes the worktree only if it holds no work.

`worktree_changes.py` decides whether there is work, and `worktree_files.py` does the removal.
"""

import os
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from ...domain.errors import InvalidInput, MissingDependency, NotFound, RetinueError
from ...domain.values.resources import Checkout, ReleaseOutcome
from ..config.paths import real
from ..workspace.no_follow import descend, replace_in
from ..workspace.worktree_paths import WORKTREE_NAME, WORKTREES, in_worktree, is_checkout
from .git import Git, Repository, find, pointer, repository_at
from .worktree_changes import Inventory, sign_of_work
from .worktree_files import WorktreeFiles, trash_of
from .worktree_history import branch_with_work, new_commits

_IGNORE = ".gitignore"
_DETAIL_CHARACTERS = 400


async def acquire(origin: Path, agent_id: str, known: Checkout | None, token: str) -> Checkout:
    """Creates a worktree at the HEAD of `origin`, or checks and returns the `known` worktree.

    `known` is the worktree that the log records for the agent, if any. If the user has removed
    that worktree with git, this makes a new one. Raises `NotFound` if it is gone in any other way.
    """
    _check_name(agent_id)
    try:
        if known and not await _was_cleaned_up(known, agent_id, token):
            return await _verify(known, agent_id, token)
        return await _make(real(origin), agent_id, token, known.generation + 1 if known else 0)
    except (MissingDependency, OSError, ValueError) as error:
        raise MissingDependency(f"a worktree of {origin} cannot be provided: {error}") from None


async def release(
    origin: Path, agent_id: str, known: Checkout | None, token: str
) -> ReleaseOutcome:
    """Removes the agent's worktree unless it holds work, and returns what happened.

    This function never raises, and is safe to repeat. If anything goes wrong, the worktree is kept.
    """
    checkout, commits = known, None
    try:
        _check_name(agent_id)
        worktree = await (
            _locate_known(known, agent_id, token)
            if known
            else _locate_unrecorded(origin, agent_id, token)
        )
        if worktree is None:
            return ReleaseOutcome(fate="released")
        inventory = _inventory(worktree)
        checkout = known or (inventory.checkout if inventory else None)
        reason = await _reason_to_keep(worktree, inventory, known)
        reason = reason or await worktree.clear(checkout.base if checkout else None)
        if reason and checkout and (admin := worktree.admin):
            git = Git(worktree.repository.main, token, admin)
            commits, checkout = await new_commits(git, checkout), await _located(git, checkout)
    except Exception as error:
        reason = f"it could not be checked or removed: {error}"
    if reason is None:
        return ReleaseOutcome(fate="released")
    detail = reason[:_DETAIL_CHARACTERS].encode(errors="replace").decode()
    return ReleaseOutcome(fate="kept", detail=detail, checkout=checkout, commits=commits)


async def _located(git: Git, checkout: Checkout) -> Checkout:
    """The checkout with the branch that holds its work, if git can tell."""
    with suppress(MissingDependency):
        return checkout.with_work_on(await branch_with_work(git, checkout))
    return checkout


async def _was_cleaned_up(known: Checkout, agent_id: str, token: str) -> bool:
    """Whether the worktree was removed with git, and its branch was deleted or has been merged."""
    if os.path.lexists(known.path):
        return False
    worktree = await _locate_known(known, agent_id, token)
    if worktree.admin:
        return False
    if (tip := await worktree.repository.tip_of(known.shown.branch)) is None:
        return True
    return tip != known.base and await worktree.repository.git.contains("HEAD", tip)


def _check_name(agent_id: str) -> None:
    if not WORKTREE_NAME.fullmatch(agent_id):
        raise InvalidInput(f"{agent_id[:100]!r} cannot name a worktree")


async def _locate_known(known: Checkout, agent_id: str, token: str) -> WorktreeFiles:
    """Locates the worktree that the log records, and checks that its path is this agent's."""
    inside = in_worktree(Path(known.path))
    if inside is None or (inside.name, inside.top) != (agent_id, Path(known.path)):
        raise NotFound(f"{known.path} is not this agent's worktree")
    if not (inside.main / ".git").exists():
        raise NotFound(f"the repository at {inside.main} has gone missing")
    return WorktreeFiles(await repository_at(inside.main, token), agent_id)


async def _locate_unrecorded(origin: Path, agent_id: str, token: str) -> WorktreeFiles | None:
    """Finds where an attempt that recorded no result would have put the worktree.

    Returns None if such an attempt cannot have left anything behind.
    """
    origin = real(origin)
    steps = (origin, *origin.parents)
    for step in steps:
        top = step.joinpath(*WORKTREES, agent_id)
        if os.path.lexists(top) or os.path.lexists(trash_of(top)):
            return WorktreeFiles(await repository_at(step, token), agent_id)
    checkout = next(filter(is_checkout, steps), None)
    if checkout is None:
        if not origin.exists():
            raise NotFound(f"{origin} has gone missing")
        return None
    try:
        return WorktreeFiles((await find(checkout, token)).repository, agent_id)
    except MissingDependency:
        # Only a linked worktree can have its main checkout in a folder that the loop above did not
        # search.
        if (checkout / ".git").is_dir() or in_worktree(checkout):
            return None
        raise


async def _verify(known: Checkout, agent_id: str, token: str) -> Checkout:
    """Returns `known` if that worktree is still usable, and otherwise raises `NotFound`."""
    for folder in (known.path, known.workspace):
        if not Path(folder).is_dir() or os.path.realpath(folder) != folder:
            raise NotFound(
                f"the worktree's folder {folder} has gone missing; after `retinue worktrees remove"
                f" {agent_id}`, the agent gets a new one"
            )
    worktree = await _locate_known(known, agent_id, token)
    if not _is_attached(worktree):
        raise NotFound(f"{known.path} is no longer a git worktree of {worktree.repository.main}")
    # An attempt that recorded no result may have replaced a worktree that the user had removed.
    made = _inventory(worktree)
    return made.checkout if made and made.checkout.generation > known.generation else known


def _is_attached(worktree: WorktreeFiles) -> bool:
    """Returns whether the worktree's folder and the repository still point to each other."""
    admin = worktree.admin
    return (
        admin is not None
        and not worktree.top.is_symlink()
        and pointer(worktree.top / ".git", "gitdir: ") == admin
        and pointer(admin / "commondir") == worktree.repository.common
    )


def _inventory(worktree: WorktreeFiles) -> Inventory | None:
    admin = worktree.admin
    return Inventory.load(admin) if admin else None


async def _reason_to_keep(
    worktree: WorktreeFiles, inventory: Inventory | None, known: Checkout | None
) -> str | None:
    admin = worktree.admin
    if not os.path.lexists(worktree.top):
        return "its folder has gone missing" if admin and not worktree.trash.exists() else None
    if inventory is None:
        half_made = not known and (admin or not _holds_files(worktree.top))
        return None if half_made else "the record of how it began is gone"
    if known and known.with_work_on(known.branch) != inventory.checkout:
        return "it is not the worktree that was recorded"
    if admin is None or not _is_attached(worktree):
        return "its link to the repository has changed"
    return await sign_of_work(inventory, worktree.top, admin, worktree.repository.token)


async def _make(origin: Path, agent_id: str, token: str, generation: int) -> Checkout:
    """Creates the worktree, after dealing with anything that an earlier attempt left behind.

    An earlier worktree that holds work is reused. Unknown files in its place are moved aside.
    """
    if not origin.is_dir():
        raise MissingDependency("that folder does not exist")
    repository, git, head = await find(origin, token)
    if head is None:
        raise MissingDependency("its repository has no commit yet")
    worktree = WorktreeFiles(repository, agent_id)
    if real(worktree.top.parent) != worktree.top.parent:
        raise MissingDependency(f"{worktree.top.parent} is behind a link")
    async with repository.locked():  # A user's removal of the earlier worktree holds the lock.
        inventory = _inventory(worktree)
    if inventory and worktree.top.exists() and await _reason_to_keep(worktree, inventory, None):
        return await _verify(inventory.checkout, agent_id, token)
    if worktree.admin is None and _holds_files(worktree.top):
        worktree.top.rename(worktree.top.with_name(f".{agent_id}.found-{token_hex(4)}"))
    checkout = Checkout(
        path=str(worktree.top),
        workspace=str(worktree.top / origin.relative_to(git.folder)),
        branch=worktree.branch,
        base=head,
        generation=generation,
    )
    made = [folder for folder in worktree.top.parents[:2] if not folder.exists()]
    try:
        await _check_out(worktree, git, checkout, has_work=bool(await worktree.clear(head=head)))
    except Exception:
        with suppress(RetinueError, OSError):
            await worktree.clear()
        with suppress(RetinueError, OSError):
            await _remove_if_unused(repository, made)
        raise
    return checkout


async def _check_out(
    worktree: WorktreeFiles, origin: Git, checkout: Checkout, *, has_work: bool
) -> None:
    """Adds the worktree, checks its files out, and saves its inventory.

    With `has_work`, the worktree continues on the existing branch. The repository's lock is held
    only while the worktree is added, and not during the slower checkout of the files.
    """
    start = (worktree.branch,) if has_work else ("--no-track", "-b", worktree.branch, checkout.base)
    async with worktree.repository.locked():
        worktree.top.parent.mkdir(parents=True, exist_ok=True)
        ignore = worktree.top.with_name(_IGNORE)
        if not ignore.is_file() or ignore.read_bytes() != b"*\n":
            with descend(worktree.repository.main, worktree.top.parent) as folder:
                replace_in(folder, _IGNORE, b"*\n", None)
        worktree.top.mkdir()
        await origin("worktree", "add", "--quiet", "--no-checkout", worktree.top, *start)
    admin = worktree.admin
    if admin is None:
        raise MissingDependency("git did not record it")
    git = Git(worktree.top, origin.token, admin)
    await git("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    if os.path.realpath(checkout.workspace) != checkout.workspace:
        raise MissingDependency("that folder is a link in the last commit")
    Path(checkout.workspace).mkdir(parents=True, exist_ok=True)
    (await Inventory.take(checkout)).save(admin)


async def _remove_if_unused(repository: Repository, folders: list[Path]) -> None:
    """Removes the parent folders that a failed attempt created, unless they are now in use."""
    async with repository.locked():
        for folder in folders:
            if folder.name == WORKTREES[1] and list(folder.glob("*")) == [folder / _IGNORE]:
                (folder / _IGNORE).unlink()
            with suppress(OSError):
                folder.rmdir()


def _holds_files(top: Path) -> bool:
    """Returns whether there is anything at `top` other than an empty folder or its `.git` file."""
    if top.is_symlink() or not top.is_dir():
        return os.path.lexists(top)
    return any(entry.name != ".git" or entry.is_dir() for entry in top.iterdir())
