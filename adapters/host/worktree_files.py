"""The folder, admin entry and branch of one agent's worktree, and how to remove what is there.

The folder is the first thing to be made and, under another name, the last to go. So whatever a
kill leaves behind can be found, and a removal that has begun is known to have been decided.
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
from .worktree_changes import reflog


@dataclass(frozen=True, slots=True)
class WorktreeFiles:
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
        return f"retinue/{self.name}"

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def admin(self) -> Path | None:
        return self.repository.admin_of(self.top)

    async def clear(self, base: str | None = None, head: str | None = None) -> str | None:
        """Removes it all, but for a branch that may hold work, of which it says why.

        A branch holds none if it never left `base` or where we made it, or if `head` has it all.
        """
        if os.path.lexists(self.top):
            await _delete(self.trash)
            self.top.rename(self.trash)
        async with self.repository.locked():
            self._remove_admin()
            reason = await self._remove_branch(base, head)
        await _delete(self.trash)
        return reason

    def _remove_admin(self) -> None:
        """Also one that leads nowhere, because git was killed as it made it."""
        admins = self.repository.common / "worktrees"
        for admin in list(admins.glob(f"{self.name}*")):
            ours = pointer(admin / "gitdir") in (self.top / ".git", admin)
            if ours and re.fullmatch(r"\d*", admin.name.removeprefix(self.name)):
                (admin / "gitdir").unlink(missing_ok=True)
                shutil.rmtree(admin)
        with suppress(OSError):
            admins.rmdir()

    async def _remove_branch(self, base: str | None, head: str | None) -> str | None:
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
        """Deletes a branch that is only a file, under its own lock.

        Git would also lock `packed-refs`, and a kill would leave that lock in everyone's way.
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
    return top.with_name(f".{top.name}.removing")


async def _delete(folder: Path) -> None:
    if os.path.lexists(folder):
        await in_thread(lambda: shutil.rmtree(folder))
