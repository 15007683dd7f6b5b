"""Reads the configuration files and the agent definitions that apply to a workspace."""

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
    """The configuration and the agent definitions that were read for an engine.

    `found` is the result of the search for definitions. `folders` holds the folders or files of
    definitions that the caller named.
    """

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
        """Returns the fields of `RootSettings` that come from these files."""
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

    def urgent_warnings(self) -> list[str]:
        """Returns the warnings to show when work starts. `retinue definitions` shows the others."""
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
    """Reads the configuration and searches for agent definitions.

    Without a workspace, the user's and the project's files are not read. The files that the caller
    names, the managed files and the plugins' definitions are still read.
    """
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
