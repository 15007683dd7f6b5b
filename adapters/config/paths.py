"""Where the user and a project keep their files."""

import os
from os import PathLike
from pathlib import Path

from platformdirs import user_config_path

CONFIG_FILE = "retinue.toml"


def expanded(path: str | PathLike[str]) -> Path:
    """As a shell would: `~name` stays as it is if there is no such user."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def real(path: str | PathLike[str]) -> Path:
    """Unlike `Path.resolve`, this does not raise at a loop of links."""
    return Path(os.path.realpath(path))


def user_folder() -> Path:
    return user_config_path("retinue")


def user_roots() -> tuple[Path, ...]:
    """The folders that hold `agents` and `skills`, in order of precedence."""
    return user_folder(), Path.home() / ".claude", Path.home() / ".codex"


def project_roots(project: Path | None) -> tuple[Path, ...]:
    return tuple(project / name for name in (".retinue", ".claude", ".codex")) if project else ()
