"""What the files around a workspace say: its configuration and its agent definitions."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ..adapters.config.loader import Config, LoadedConfig, load_config
from ..adapters.config.paths import expanded
from ..adapters.definitions.sources import Discovery, discover
from ..adapters.workspace.worktree_paths import project_of
from ..domain.errors import InvalidInput
from ..domain.values.definitions import Roster

PathLike: TypeAlias = str | os.PathLike[str]
ConfigLike: TypeAlias = PathLike | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ProjectFiles:
    loaded: LoadedConfig
    found: Discovery
    folders: tuple[Path, ...]

    @property
    def config(self) -> Config:
        return self.loaded.config

    @property
    def roster(self) -> Roster:
        return Roster(definitions=self.found.active)

    def settings(self) -> dict[str, Any]:
        config = self.config
        return {
            "roster": self.roster,
            "hooks": config.hooks,
            "mcp_servers": config.mcp_servers,
            "env": config.env,
            "protected": tuple(map(str, (*self.loaded.files, *self.folders))),
            "defer_approvals": config.defer_approvals,
            "approval_timeout": config.approval_timeout,
        }

    def alarms(self) -> list[str]:
        """What somebody who is starting work should know. `retinue definitions` says the rest."""
        failed = [f"{each.path} is not used: {each.reason}" for each in self.found.failed]
        return [*self.loaded.warnings, *failed, *self.found.needs_trust]


def read_project_files(
    workspace: Path | None,
    config: ConfigLike | None,
    definitions: Iterable[PathLike] | None,
    redact: Callable[[str], str],
    *,
    trust_project: bool = False,
) -> ProjectFiles:
    """Without a workspace, nothing is read but what is named and what is managed."""
    if isinstance(definitions, str | os.PathLike):
        definitions = [definitions]
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise InvalidInput("config must be the path of a file, or a dict of the same keys")
    try:
        paths = [expanded(each) for each in definitions or ()]
    except TypeError:
        raise InvalidInput("definitions must be a list of folders or files") from None
    project, user = workspace and project_of(workspace), workspace is not None
    loaded = load_config(project, config, trust_project=trust_project, user=user)
    found = discover(loaded, paths, user=user, redact=redact)
    return ProjectFiles(loaded, found, tuple(path.resolve() for path in paths))
