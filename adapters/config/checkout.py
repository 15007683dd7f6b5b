"""Answers the questions about a git checkout on which the place of the default store depends."""

import os
from contextlib import suppress
from pathlib import Path

from ..git_calls import git_options, run_git
from .paths import real

GIT_SECONDS = 30.0


def git_folder(top: Path) -> Path | None:
    """Returns the repository's git folder if `top` is the top of its main checkout, or else None.

    In a submodule, `.git` is a file that names the git folder. A linked worktree has such a file
    too, but the folder that it names contains `commondir`.
    """
    git = top / ".git"
    with suppress(OSError, ValueError):
        if git.is_file():
            git = top / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
        if (git / "HEAD").exists() and not (git / "commondir").exists():
            return real(git)
    return None


def is_tracked(top: Path, file: Path) -> bool:
    return bool(_git(top, "ls-files", "--", str(file)))


def is_stashed(top: Path, file: Path) -> bool:
    """Returns whether any stash holds the file as an untracked or ignored file."""
    # Git keeps those files in the third parent of a stash's commit.
    return any(
        _git(top, "ls-tree", f"{stash}^3", "--", str(file))
        for stash in _git(top, "rev-list", "--walk-reflogs", "refs/stash", "--").split()
    )


def exclude(git: Path, pattern: str) -> None:
    """Makes the repository with this git folder ignore a pattern, without a `.gitignore`."""
    (git / "info").mkdir(exist_ok=True)
    with (git / "info" / "exclude").open("a+", errors="replace") as file:
        file.seek(0)
        if pattern not in file.read().splitlines():
            file.write(f"\n{pattern}\n")


def _git(top: Path, *arguments: str) -> str:
    """Returns what git prints on stdout, which is nothing if git fails or is not installed.

    Raises `TimeoutError` if git does not answer, because the answer is then unknown.
    """
    # Inside a git hook, variables such as GIT_DIR may name another repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = run_git(["git", *git_options(), *arguments], top, env, GIT_SECONDS)
    except TimeoutError:
        raise
    except OSError:
        return ""
    return done.stdout.decode(errors="replace")
