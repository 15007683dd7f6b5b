"""Locates and removes the parts of an agent's worktree: its folder, admin folder and branch.

The order of the steps makes a crash safe. The folder is created first, so anything that a killed
process leaves behind can be found from the folder. A removal starts by renaming the folder to its
`trash` name, and deletes it last. So a folder with that name shows that the removal was already
decided.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..threads import in_thread
from ..workspace.worktree_paths import WORKTREES
from .git import AUTHOR, Repository, pointer
from .worktree_history import BRANCH_PREFIX, DETACHED, reflog


@dataclass(frozen=True, slots=True)
class WorktreeFiles:
    """The paths and the branch of the worktree called `name`, whether or not they exist.

    `top` is the worktree's folder, and `trash` is that folder's path while it is being removed.
    """

    repository: Repository
    name: str

    @property
    def top(self) -> Path:
        return self.repository.main.joinpath(*WORKTREES, self.name)

    @property
    def trash(self) -> Path:
        return trash_of(self.top)

    @property
    def branch(self) -> str:
        return BRANCH_PREFIX + self.name

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def admin(self) -> Path | None:
        return self.repository.admin_of(self.top)

    async def clear(self, base: str | None = None, head: str | None = None) -> str | None:
        """Removes the folder, the admin folder and the branch, unless the branch may hold work.

        Returns the reason if the branch is kept, and otherwise None. A branch holds no work if it
        never moved from `base` or from the commit at which Retinue created it, or if `head`
        contains all its commits.
        """
        await self._move_to_trash()
        async with self.repository.locked():
            self._remove_admin()
            reason = await self._remove_branch(base, head)
        await _delete(self.trash)
        return reason

    async def discard(self) -> None:
        """Removes the folder, the admin folder and Retinue's branches, with any work in them.

        The caller holds the repository's lock. A branch that is checked out elsewhere stays.
        """
        await self._move_to_trash()
        self._remove_admin()
        git, fields = self.repository.git, "--format=%(refname) %(worktreepath)"
        for line in await git("for-each-ref", fields, self.ref, self.ref + DETACHED):
            ref, _, user = line.partition(" ")
            if not user:
                await git("update-ref", "--no-deref", "-d", ref)
        await _delete(self.trash)

    async def _move_to_trash(self) -> None:
        if os.path.lexists(self.top):
            await _delete(self.trash)
            self.top.rename(self.trash)

    def _remove_admin(self) -> None:
        """Removes the admin folder, even one that points nowhere because git was killed early."""
        admins = self.repository.common / "worktrees"
        for admin in list(admins.glob(f"{self.name}*")):
            ours = pointer(admin / "gitdir") in (self.top / ".git", admin)
            if ours and re.fullmatch(r"\d*", admin.name.removeprefix(self.name)):
                (admin / "gitdir").unlink(missing_ok=True)
                shutil.rmtree(admin)
        with suppress(OSError):
            admins.rmdir()

    async def _remove_branch(self, base: str | None, head: str | None) -> str | None:
        """Deletes the branch and its reflog, or returns the reason why the branch must be kept."""
        git, common = self.repository.git, self.repository.common
        with suppress(FileNotFoundError, NotADirectoryError):
            (common / f"{self.ref}.lock").unlink()
        fields = "--format=%(refname) %(objectname) %(worktreepath)"
        for ref, tip, user in (
            line.split(" ", 2) for line in await git("for-each-ref", fields, self.ref)
        ):
            if ref != self.ref:
                continue
            if user:
                return f"its branch is checked out at {user}"
            if not await self._holds_no_work(tip, base, head):
                return "its branch has commits"
            if not self._unlink_branch(tip):
                await git("update-ref", "--no-deref", "-d", self.ref, tip)
        if not (common / self.ref).exists():
            with suppress(OSError):
                (common / "logs" / self.ref).unlink()
        for folder in (common, common / "logs"):
            with suppress(OSError):
                (folder / self.ref).parent.rmdir()
        return None

    async def _holds_no_work(self, tip: str, base: str | None, head: str | None) -> bool:
        git = self.repository.git
        moves = await reflog(git, "%H %gn", self.ref)
        commits = {tip, *(move.partition(" ")[0] for move in moves)}
        if commits == {base} or moves == [f"{tip} {AUTHOR}"] * max(len(moves), 1):
            return True
        return head is not None and not await git("rev-list", "-1", *commits, f"^{head}", "--")

    def _unlink_branch(self, tip: str) -> bool:
        """Deletes the branch directly if it is only a loose ref file, and returns whether it did.

        This takes only the branch's own lock. Git would also lock `packed-refs`, and if git were
        killed, that lock would stay behind and block other git commands.
        """
        file, packed = (self.repository.common / name for name in (self.ref, "packed-refs"))
        if not file.is_file():
            return False
        lock = file.with_name(f"{file.name}.lock")
        lock.touch(exist_ok=False)
        try:
            is_packed = packed.exists() and f" {self.ref}\n".encode() in packed.read_bytes()
            if is_packed or file.read_text().strip() != tip:
                return False
            file.unlink()
            return True
        finally:
            lock.unlink()


def trash_of(top: Path) -> Path:
    """Returns the path to which a worktree's folder is renamed before it is deleted."""
    return top.with_name(f".{top.name}.removing")


async def _delete(folder: Path) -> None:
    if os.path.lexists(folder):
        await in_thread(lambda: shutil.rmtree(folder))
