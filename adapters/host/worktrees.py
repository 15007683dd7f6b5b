"""Gives an agent a git worktree of its own, and takes it back only if it holds no work."""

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

_IGNORE = ".gitignore"
_DETAIL_CHARACTERS = 400


async def acquire(origin: Path, agent_id: str, known: Checkout | None, token: str) -> Checkout:
    """A new worktree at `origin`'s HEAD, or the `known` one if it is still there."""
    _check_name(agent_id)
    try:
        if known:
            return await _verify(known, agent_id, token)
        return await _make(real(origin), agent_id, token)
    except (MissingDependency, OSError, ValueError) as error:
        raise MissingDependency(f"a worktree of {origin} cannot be provided: {error}") from None


async def release(
    origin: Path, agent_id: str, known: Checkout | None, token: str
) -> ReleaseOutcome:
    """Never raises, and may be repeated: whatever goes wrong keeps the worktree."""
    checkout = known
    try:
        _check_name(agent_id)
        slot = await (_known(known, agent_id, token) if known else _seek(origin, agent_id, token))
        if slot is None:
            return ReleaseOutcome(fate="released")
        inventory = _inventory(slot)
        checkout = known or (inventory.checkout if inventory else None)
        reason = await _reason_to_keep(slot, inventory, known)
        reason = reason or await slot.clear(checkout.base if checkout else None)
    except Exception as error:
        reason = f"it could not be checked or removed: {error}"
    if reason is None:
        return ReleaseOutcome(fate="released")
    detail = reason[:_DETAIL_CHARACTERS].encode(errors="replace").decode()
    return ReleaseOutcome(fate="kept", detail=detail, checkout=checkout)


def _check_name(agent_id: str) -> None:
    if not WORKTREE_NAME.fullmatch(agent_id):
        raise InvalidInput(f"{agent_id[:100]!r} cannot name a worktree")


async def _known(known: Checkout, agent_id: str, token: str) -> WorktreeFiles:
    inside = in_worktree(Path(known.path))
    if inside is None or (inside.name, inside.top) != (agent_id, Path(known.path)):
        raise NotFound(f"{known.path} is not this agent's worktree")
    if not (inside.main / ".git").exists():
        raise NotFound(f"the repository at {inside.main} has gone missing")
    return WorktreeFiles(await repository_at(inside.main, token), agent_id)


async def _seek(origin: Path, agent_id: str, token: str) -> WorktreeFiles | None:
    """Where an attempt would have put the worktree. None if it can have left nothing."""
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
        # Only a linked worktree has its main checkout somewhere that was not looked at above.
        if (checkout / ".git").is_dir() or in_worktree(checkout):
            return None
        raise


async def _verify(known: Checkout, agent_id: str, token: str) -> Checkout:
    for folder in (known.path, known.workspace):
        if not Path(folder).is_dir() or os.path.realpath(folder) != folder:
            raise NotFound(f"the worktree's folder {folder} has gone missing")
    slot = await _known(known, agent_id, token)
    if not _is_attached(slot):
        raise NotFound(f"{known.path} is no longer a git worktree of {slot.repository.main}")
    return known


def _is_attached(slot: WorktreeFiles) -> bool:
    """Whether the folder and the repository still lead to each other."""
    admin = slot.admin
    return (
        admin is not None
        and not slot.top.is_symlink()
        and pointer(slot.top / ".git", "gitdir: ") == admin
        and pointer(admin / "commondir") == slot.repository.common
    )


def _inventory(slot: WorktreeFiles) -> Inventory | None:
    admin = slot.admin
    return Inventory.load(admin) if admin else None


async def _reason_to_keep(
    slot: WorktreeFiles, inventory: Inventory | None, known: Checkout | None
) -> str | None:
    admin = slot.admin
    if not os.path.lexists(slot.top):
        return "its folder has gone missing" if admin and not slot.trash.exists() else None
    if inventory is None:
        half_made = not known and (admin or not _holds_files(slot.top))
        return None if half_made else "the record of how it began is gone"
    if known and known != inventory.checkout:
        return "it is not the worktree that was recorded"
    if admin is None or not _is_attached(slot):
        return "its link to the repository has changed"
    return await sign_of_work(inventory, slot.top, admin, slot.repository.token)


async def _make(origin: Path, agent_id: str, token: str) -> Checkout:
    if not origin.is_dir():
        raise MissingDependency("that folder does not exist")
    repository, git, head = await find(origin, token)
    if head is None:
        raise MissingDependency("its repository has no commit yet")
    slot = WorktreeFiles(repository, agent_id)
    if real(slot.top.parent) != slot.top.parent:
        raise MissingDependency(f"{slot.top.parent} is behind a link")
    inventory = _inventory(slot)
    if inventory and slot.top.exists() and await _reason_to_keep(slot, inventory, None):
        return await _verify(inventory.checkout, agent_id, token)
    if slot.admin is None and _holds_files(slot.top):
        slot.top.rename(slot.top.with_name(f".{agent_id}.found-{token_hex(4)}"))
    checkout = Checkout(
        path=str(slot.top),
        workspace=str(slot.top / origin.relative_to(git.folder)),
        branch=slot.branch,
        base=head,
    )
    made = [folder for folder in slot.top.parents[:2] if not folder.exists()]
    try:
        await _check_out(slot, git, checkout, has_work=bool(await slot.clear(head=head)))
    except Exception:
        with suppress(RetinueError, OSError):
            await slot.clear()
        with suppress(RetinueError, OSError):
            await _remove_if_unused(repository, made)
        raise
    return checkout


async def _check_out(
    slot: WorktreeFiles, origin: Git, checkout: Checkout, *, has_work: bool
) -> None:
    """A branch that has work is carried on with. Only the quick part holds the lock."""
    start = (slot.branch,) if has_work else ("--no-track", "-b", slot.branch, checkout.base)
    async with slot.repository.locked():
        slot.top.parent.mkdir(parents=True, exist_ok=True)
        ignore = slot.top.with_name(_IGNORE)
        if not ignore.is_file() or ignore.read_bytes() != b"*\n":
            with descend(slot.repository.main, slot.top.parent) as folder:
                replace_in(folder, _IGNORE, b"*\n", None)
        slot.top.mkdir()
        await origin("worktree", "add", "--quiet", "--no-checkout", slot.top, *start)
    admin = slot.admin
    if admin is None:
        raise MissingDependency("git did not record it")
    git = Git(slot.top, origin.token, admin)
    await git("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    if os.path.realpath(checkout.workspace) != checkout.workspace:
        raise MissingDependency("that folder is a link in the last commit")
    Path(checkout.workspace).mkdir(parents=True, exist_ok=True)
    (await Inventory.take(checkout)).save(admin)


async def _remove_if_unused(repository: Repository, folders: list[Path]) -> None:
    async with repository.locked():
        for folder in folders:
            if folder.name == WORKTREES[1] and list(folder.glob("*")) == [folder / _IGNORE]:
                (folder / _IGNORE).unlink()
            with suppress(OSError):
                folder.rmdir()


def _holds_files(top: Path) -> bool:
    if top.is_symlink() or not top.is_dir():
        return os.path.lexists(top)
    return any(entry.name != ".git" or entry.is_dir() for entry in top.iterdir())
