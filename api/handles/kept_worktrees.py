"""Lists, compares, merges and removes kept worktrees, for the command line."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from ..adapters.host import worktree_work
from ..adapters.host.worktree_files import WorktreeFiles, trash_of
from ..adapters.host.worktree_losses import losses
from ..adapters.host.worktree_work import Comparison, FileFigures, Target, Work
from ..domain.decisions.kept_worktrees import in_use
from ..domain.errors import MissingDependency, NotAllowed, NotFound, Refusal, Unsupported
from ..domain.events import WorktreeRemoved
from ..projections.views.kept_worktrees import WorktreeOwner

WorktreeState: TypeAlias = Literal["in-use", "unmerged", "conflicts", "merged", "unreadable"]
READ_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class WorktreeRow:
    """A kept worktree, and what merging it into the branch `into` would bring.

    `commits` and `files` count from where the two parted. `left_out` names the files that a merge
    would not bring, such as ignored files. If git cannot read the worktree, `problem` says why.
    """

    agent_id: str
    root_id: str
    label: str
    path: str
    branch: str
    state: WorktreeState
    updated_at: str
    into: str | None = None
    commits: int = 0
    uncommitted: bool = False
    files: tuple[FileFigures, ...] = ()
    conflicts: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    problem: str | None = None


class Compared(NamedTuple):
    """A worktree's work, held against the checkout into which it would be merged."""

    row: WorktreeRow
    work: Work
    target: Target
    comparison: Comparison


class Removal(NamedTuple):
    """A worktree that was removed. `commit` holds its work, and `lost` says what was not merged."""

    commit: str | None
    lost: tuple[str, ...]


async def rows(owners: Sequence[WorktreeOwner], folder: Path) -> list[WorktreeRow]:
    """Describes these worktrees, without those that the user has removed with git."""
    turns = asyncio.Semaphore(READ_AT_ONCE)

    async def row(owner: WorktreeOwner) -> WorktreeRow | None:
        async with turns:
            try:
                found = await _compare(owner, folder)
            except (Refusal, OSError) as error:
                return replace(_row(owner, "unreadable"), problem=str(error))
        if found is None and owner.is_being_removed:
            return replace(_row(owner, "unreadable"), problem="its removal was cut short")
        return found and found.row

    return list(filter(None, await asyncio.gather(*map(row, owners))))


def has_a_folder(owner: WorktreeOwner) -> bool:
    """Whether the worktree, or a part of it that was being deleted, is still on the disk."""
    path = Path(owner.worktree.path)
    return path.exists() or trash_of(path).exists()


async def compared(owner: WorktreeOwner, folder: Path) -> Compared:
    """Compares the work with the checkout at `folder`, or else with the main checkout."""
    if (found := await _compare(owner, folder)) is None:
        raise NotFound(f"the worktree and the branch of {owner.label!r} have been removed")
    return found


async def merge(owner: WorktreeOwner, folder: Path) -> tuple[WorktreeRow, str | None]:
    """Merges the work. Returns its row as it was, and the new commit if there was a merge."""
    _check_unused(owner)
    row, work, target, comparison = await compared(owner, folder)
    if work.operation:
        raise Unsupported(
            f"the worktree {row.path} is in the middle of {work.operation}. Have {owner.label!r}"
            " finish that, or finish it there yourself"
        )
    if target.operation:
        raise Unsupported(
            f"your checkout is in the middle of {target.operation}; finish that first"
        )
    if row.state != "unmerged":
        return row, None
    try:
        return row, await worktree_work.merge(work, target, comparison, _message("Merge", owner))
    except MissingDependency as error:
        raise Unsupported(f"the work of {owner.label!r} was not merged: {error}") from None


async def remove(
    owner: WorktreeOwner,
    folder: Path,
    record: Callable[[WorktreeRemoved], Awaitable[None]],
    *,
    force: bool,
) -> Removal:
    """Removes the worktree and its branch, once `record` has committed the intent.

    The repository's lock keeps a run that starts meanwhile from making its new worktree too early.
    """
    _check_unused(owner)
    files = await worktree_work.locate(owner.worktree)
    async with files.repository.locked():
        removal = await _what_would_be_lost(owner, files, folder)
        if removal.lost and not (force or owner.is_being_removed):
            raise NotAllowed(
                f"the worktree of {owner.label!r} holds {', and '.join(removal.lost)}. Nothing was"
                " removed. Take what you need first, or pass --force to discard it"
            )
        forced = bool(removal.lost)
        await record(WorktreeRemoved(worktree=owner.worktree, commit=removal.commit, forced=forced))
        await files.discard()
    return removal


def _check_unused(owner: WorktreeOwner) -> None:
    if owner.is_in_use:
        raise in_use(owner.label, owner.agent_id)


async def _what_would_be_lost(owner: WorktreeOwner, files: WorktreeFiles, folder: Path) -> Removal:
    try:
        if (work := await _read(owner, files)) is None:
            return Removal(None, ())
        target = await worktree_work.target_for(files, folder)
        return Removal(work.commit, tuple(await losses(work, target)))
    except (Refusal, OSError) as error:
        return Removal(None, (f"files that could not be checked ({error})",))


async def _compare(owner: WorktreeOwner, folder: Path) -> Compared | None:
    files = await worktree_work.locate(owner.worktree)
    if (work := await _read(owner, files)) is None:
        return None
    target = await worktree_work.target_for(files, folder)
    comparison = await worktree_work.compare(work, target)
    conflicts = comparison.trial.conflicts
    state: WorktreeState = "conflicts" if conflicts else "unmerged"
    row = replace(
        _row(owner, "merged" if comparison.is_merged else state),
        branch=work.branch,
        into=target.branch,
        commits=comparison.commits,
        uncommitted=work.has_uncommitted,
        files=comparison.files,
        conflicts=conflicts,
        left_out=work.left_out,
    )
    return Compared(row, work, target, comparison)


async def _read(owner: WorktreeOwner, files: WorktreeFiles) -> Work | None:
    message = _message("Commit what was left of", owner)
    return await worktree_work.read_work(files, owner.worktree.branch, message)


def _row(owner: WorktreeOwner, state: WorktreeState) -> WorktreeRow:
    kept, state = owner.worktree, "in-use" if owner.is_in_use else state
    return WorktreeRow(
        owner.agent_id, owner.root_id, owner.label, kept.path, kept.branch, state, owner.updated_at
    )


def _message(verb: str, owner: WorktreeOwner) -> str:
    label = "".join(filter(str.isprintable, " ".join(owner.label.split())))
    return f'{verb} the work of "{label}"\n\nRetinue-Agent: {owner.agent_id}'
