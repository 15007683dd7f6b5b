"""Builds git's options and starts git, for every adapter that needs git.

A repository's configuration can name programs that git then runs, and an agent may have written
that configuration. So every call turns off the hooks and the file system monitor.
"""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# The variables that say where the user's configuration of git is.
GIT_CONFIGURATION = (
    *("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)
_NO_PROGRAMS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=")


def git_options(
    settings: Iterable[str] = (), admin: Path | None = None, top: Path | None = None
) -> list[str]:
    """Returns the options that come before git's command. Each setting is `name=value`.

    With `admin`, git uses that folder for the checkout at `top`, and does not search for a `.git`.
    """
    options = [word for setting in (*_NO_PROGRAMS, *settings) for word in ("-c", setting)]
    return [*options, f"--git-dir={admin}", f"--work-tree={top}"] if admin else options


def run_git(
    argv: Sequence[str], folder: Path, env: Mapping[str, str], seconds: float
) -> subprocess.CompletedProcess[bytes]:
    """Runs a command line of git with no input, and blocks until git exits.

    Raises `TimeoutError` after `seconds`, and another `OSError` if git cannot be started.
    """
    try:
        return subprocess.run(
            argv, cwd=folder, env=env, input=b"", capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"git did not answer within {seconds:g} s") from None
