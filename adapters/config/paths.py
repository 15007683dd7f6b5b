"""Locates the folders in which the user and a project keep their Retinue files."""

import os
from os import PathLike
from pathlib import Path

from platformdirs import user_config_path

from ...domain.errors import InvalidInput

CONFIG_FILE = "retinue.toml"
# The folders in which Retinue, Claude Code and Codex keep their files, highest precedence first.
PROGRAM_FOLDERS = (".retinue", ".claude", ".codex")
# `stats` and `sql` keep a SQLite store's tables in a folder that has this after the store's name.
CACHE_SUFFIX = "-analytics"


def expanded(path: str | PathLike[str]) -> Path:
    """Expands a leading `~` as a shell does: `~name` is unchanged if there is no such user."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def as_path(given: object, what: str) -> Path:
    """Checks a path that a program has passed, and expands a leading `~`."""
    if not isinstance(given, str | PathLike) or not str(given).strip() or "\0" in str(given):
        raise InvalidInput(f"{what} must be a path")
    return expanded(given)


def real(path: str | PathLike[str]) -> Path:
    """Resolves all links in a path. Unlike `Path.resolve`, it does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def user_folder() -> Path:
    return user_config_path("retinue")


def unread_user_files() -> list[Path]:
    """Returns the user's files that are in their place for Linux, but are not read here."""
    on_linux = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "retinue")
    return [
        on_linux / name
        for name in (CONFIG_FILE, "agents", "skills")
        if os.access(on_linux / name, os.F_OK)
        and real(on_linux / name) != real(user_folder() / name)
    ]


def user_roots() -> tuple[Path, ...]:
    """Returns the user's folders that can hold `agents` and `skills`, highest precedence first."""
    return user_folder(), Path.home() / ".claude", Path.home() / ".codex"


def project_roots(project: Path | None) -> tuple[Path, ...]:
    """Returns a project's folders that can hold `agents` and `skills`, highest precedence first."""
    return tuple(project / name for name in PROGRAM_FOLDERS) if project else ()
