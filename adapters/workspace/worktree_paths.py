"""Works out from a path which checkout or which agent's worktree the path belongs to."""

import re
from pathlib import Path
from typing import NamedTuple

WORKTREES = (".retinue", "worktrees")
WORKTREE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class InWorktree(NamedTuple):
    """A path in an agent's worktree, split into the parts `main/.retinue/worktrees/name/rest`."""

    main: Path
    name: str
    rest: Path

    @property
    def top(self) -> Path:
        return self.main.joinpath(*WORKTREES, self.name)


def in_worktree(path: Path) -> InWorktree | None:
    """Splits a path at the innermost agent's worktree that contains it, or returns None.

    Only the text of the path is examined, and not the file system.
    """
    parts = path.parts
    for at in reversed(range(len(parts) - 2)):
        if parts[at : at + 2] == WORKTREES and WORKTREE_NAME.fullmatch(parts[at + 2]):
            return InWorktree(Path(*parts[:at]), parts[at + 2], Path(*parts[at + 3 :]))
    return None


def is_checkout(folder: Path) -> bool:
    """Returns whether a folder is the top of a git checkout.

    An empty `.git` folder does not count, because a killed sandbox can leave such a mount point
    behind.
    """
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()


def project_of(folder: Path) -> Path:
    """Returns the top of the checkout that contains the folder, or the folder if there is none."""
    return next(filter(is_checkout, (folder, *folder.parents)), folder)


def main_checkout(folder: Path) -> Path:
    """Returns the checkout that an agent's worktree belongs to, or else `project_of(folder)`."""
    return inside.main if (inside := in_worktree(folder)) else project_of(folder)
