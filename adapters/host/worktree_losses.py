"""Works out what would be lost if a kept worktree and its branch were removed."""

from dataclasses import replace
from pathlib import Path

from ...domain.errors import NotFound
from ..threads import in_thread
from .git import Git
from .worktree_changes import DELETED, Inventory, escaped
from .worktree_history import BRANCH_PREFIX, branches_visited, branches_with
from .worktree_work import Target, Work, adds_nothing, try_merge


async def losses(work: Work, target: Target) -> list[str]:
    """Describes all that exists only in the worktree or on its branch, and is not merged."""
    repository, found = work.files.repository, []
    if not await _is_safe(work.commit, work, target):
        found.append(f"work that is not merged into {target.branch}")
    else:
        for other in (work.snapshot, await repository.tip_of(work.files.branch)):
            if other and not (
                await work.git.contains(work.commit, other) or await _is_safe(other, work, target)
            ):
                found.append(f"the commit {other[:12]}, which is not merged into {target.branch}")
    if work.operation:
        found.append(f"{work.operation} that is not finished")
    if names := (*work.left_out, *await _hidden_changes(work)):
        more = f" and {len(names) - 3:,} more" if names[3:] else ""
        found.append(f"files that git does not merge: {', '.join(names[:3])}{more}")
    return found


async def _hidden_changes(work: Work) -> list[str]:
    """Names the changed files that git overlooks, and the changes that exist only in the index.

    Git overlooks a file that is marked as unchanged, or that lies in the folder of a submodule.
    """
    top, admin = work.files.top, work.files.admin
    if not (admin and work.head and work.snapshot):
        return []
    if (inventory := Inventory.load(admin)) is None:
        raise NotFound("the record of how it began is gone")
    git, names = Git(top, "", admin), ("-z", "--name-only")
    seen = await git.fields("diff-tree", "-r", *names, inventory.checkout.base, work.snapshot)
    known = {escaped(Path(name)) for name in (*seen, *work.left_out)}
    hidden = [
        name
        for name, how in await in_thread(lambda: list(inventory.differences(top)))
        if how != DELETED and known.isdisjoint(map(str, (name, *Path(name).parents)))
    ]
    staged = await git.fields("diff-index", "--cached", *names, work.head, "--")
    uncommitted = set(await git.fields("diff-tree", "-r", *names, work.head, work.snapshot))
    return [*hidden, *(f"{name} (staged)" for name in staged if name not in uncommitted)]


async def _is_safe(commit: str, work: Work, target: Target) -> bool:
    """Whether the target has the commit's changes, or a branch of the user's has the commit."""
    git, admin = work.git, work.files.admin
    visited = await branches_visited(replace(git, admin=admin)) if admin else set()
    holders = set(await branches_with(git, commit)) - visited - {work.branch}
    if any(not name.startswith(BRANCH_PREFIX) for name in holders):
        return True
    if target.operation:  # The user may still abort it.
        return False
    return await adds_nothing(git, await try_merge(git, target.head, commit), target)
