"""Reads the configuration files and the agent definitions that apply to a workspace."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ..adapters.config.loader import Config, LoadedConfig, load_config
from ..adapters.config.paths import expanded, real
from ..adapters.config.project_instructions import read_instructions
from ..adapters.config.with_claude_code import with_claude_code
from ..adapters.definitions.sources import Discovery, discover
from ..adapters.workspace.worktree_paths import project_of
from ..domain.errors import InvalidInput
from ..domain.values.briefing import Briefing
from ..domain.values.definitions import Roster
from ..handles.agent_types import AgentType
from .python_types import agent_types_in, entries_of

PathLike: TypeAlias = str | os.PathLike[str]
DefinitionLike: TypeAlias = PathLike | AgentType[Any]
ConfigLike: TypeAlias = PathLike | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ProjectFiles:
    """The configuration and the agent definitions that were read for an engine.

    `found` is the result of the search for definitions. `folders` holds the folders or files of
    definitions that the caller named, and any others that the configuration does not protect.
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
        config, claude_code = self.config, self.loaded.claude_code
        return {
            "roster": self.roster,
            "hooks": config.hooks,
            "mcp_servers": config.mcp_servers,
            "env": config.env,
            "protected": tuple(map(str, (*self.loaded.files, *self.folders))),
            "defer_approvals": config.defer_approvals,
            "approval_timeout": config.approval_timeout,
            "claude_code_rules": claude_code and claude_code.rules,
        }

    def urgent_warnings(self) -> list[str]:
        """Returns the warnings to show when work starts. `retinue definitions` shows the others."""
        failed = [f"{each.path} is not used: {each.reason}" for each in self.found.failed]
        return [*self.loaded.warnings, *failed, *self.found.needs_trust]


def read_briefing(
    workspace: Path | None, project: ProjectFiles | None, redact: Callable[[str], str]
) -> Briefing:
    """Builds a briefing with the instructions of the workspace's project, if there is one."""
    if workspace is None or project is None:
        return Briefing.of(())
    trusted = project.loaded.trusted
    return Briefing.of(read_instructions(project_of(workspace), workspace, redact, trusted=trusted))


def read_project_files(
    workspace: Path | None,
    config: ConfigLike | None,
    definitions: Iterable[DefinitionLike] | None,
    redact: Callable[[str], str],
    *,
    trust_project: bool = False,
    claude_settings: bool = False,
) -> ProjectFiles:
    """Reads the configuration and searches for agent definitions.

    Without a workspace, the user's and the project's files are not read. The files that the caller
    names, the managed files and the plugins' definitions are still read. `claude_settings` says
    whether to read Claude Code's settings, if no configuration says so.
    """
    if isinstance(definitions, str | os.PathLike):
        definitions = [definitions]
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise InvalidInput("config must be the path of a file, or a dict of the same keys")
    try:
        listed = list(definitions or ())
        paths = [expanded(each) for each in listed if not isinstance(each, AgentType)]
    except TypeError:
        raise InvalidInput("definitions must be a list of folders, files or AgentTypes") from None
    project, user = workspace and project_of(workspace), workspace is not None
    loaded = load_config(project, config, trust_project=trust_project, user=user)
    if workspace:
        loaded = with_claude_code(loaded, workspace, redact, by_default=claude_settings)
    found = discover(
        loaded, paths, list(map(entries_of, agent_types_in(listed))), user=user, redact=redact
    )
    named = [path.resolve() for path in paths]
    # A role of Codex's may be in a file that lies in no folder of definitions.
    files = (real(each.path) for each in found.active if each.path)
    others = [file for file in files if not any(map(file.is_relative_to, (*loaded.files, *named)))]
    return ProjectFiles(loaded, found, (*named, *others))
