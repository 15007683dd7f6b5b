"""Where agents' worktrees are kept in a checkout."""

import re
from pathlib import Path
from typing import NamedTuple

WORKTREES = (".retinue", "worktrees")
WORKTREE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class InWorktree(NamedTuple):
    """The path `main/.retinue/worktrees/name/rest`."""

    main: Path
    name: str
    rest: Path

    @property
    def top(self) -> Path:
        return self.main.joinpath(*WORKTREES, self.name)


def in_worktree(path: Path) -> InWorktree | None:
    """The innermost agent's worktree that a path is in, going by its text alone."""
    parts = path.parts
    for at in reversed(range(len(parts) - 2)):
        if parts[at : at + 2] == WORKTREES and WORKTREE_NAME.fullmatch(parts[at + 2]):
            return InWorktree(Path(*parts[:at]), parts[at + 2], Path(*parts[at + 3 :]))
    return None


def is_checkout(folder: Path) -> bool:
    """Not for an empty `.git`, such as the mount point that a killed sandbox leaves behind."""
    return (folder / ".git").is_file() or (folder / ".git" / "HEAD").exists()


def project_of(folder: Path) -> Path:
    """The top of the checkout that the folder is in, or else the folder."""
    return next(filter(is_checkout, (folder, *folder.parents)), folder)


def main_checkout(folder: Path) -> Path:
    """The project, or for a folder in an agent's worktree, the one that this was made from."""
    return inside.main if (inside := in_worktree(folder)) else project_of(folder)
