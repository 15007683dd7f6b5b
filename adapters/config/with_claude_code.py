"""Adds Claude Code's settings to Retinue's own configuration, or reports that they are unread."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...domain.errors import InvalidInput
from .claude_settings import (
    ClaudeSettings,
    UnreadableSettings,
    read_claude_settings,
    settings_files,
)
from .guards import Guard, overlaid_guards
from .loader import LoadedConfig
from .merge_policies import joined
from .paths import real

_NOT_READ = 'Claude Code\'s settings are not read; pass config={"claude_settings": True}'
_TURNED_OFF = "claude_settings is false"


def with_claude_code(
    loaded: LoadedConfig, workspace: Path, redact: Callable[[str], str], *, by_default: bool
) -> LoadedConfig:
    """Returns the configuration with Claude Code's settings, if they are to be read.

    `by_default` decides that unless a configuration sets `claude_settings`. Retinue's own servers
    replace those of the same name.
    """
    workspace = real(workspace)
    project, config = loaded.project or workspace, loaded.config
    files = settings_files(project, workspace)
    server_files = [folder / ".mcp.json" for folder in dict.fromkeys((project, workspace))]

    if not (by_default if config.claude_settings is None else config.claude_settings):
        is_off = config.claude_settings is False
        own = [each for each in files if each.folder or is_off]
        try:
            unread = read_claude_settings(own, server_files, workspace, redact, trusted=True).guards
        except UnreadableSettings as error:
            unread = [Guard("setting", "permissions", str(error.path))]
        reason = _TURNED_OFF if is_off else _NOT_READ
        guards = [
            replace(each, reason=reason, is_expected=is_off or each.kind in ("allow", "server"))
            for each in unread
        ]
        off = ClaudeSettings() if is_off else None
        return replace(loaded, guards=(*loaded.guards, *guards), claude_code=off)

    try:
        found = read_claude_settings(files, server_files, workspace, redact, trusted=loaded.trusted)
    except UnreadableSettings as error:
        raise InvalidInput(str(error)) from None
    servers = found.servers | {server.name: server for server in config.mcp_servers}
    changes = {
        "hooks": joined(config.hooks, tuple(found.hooks)),
        "mcp_servers": tuple(servers.values()),
    }
    return replace(
        loaded,
        config=config.model_copy(update=changes),
        files=joined(loaded.files, tuple(real(each.path) for each in files if not each.folder)),
        guards=tuple(overlaid_guards(found.guards, loaded.guards)),
        claude_code=found,
    )
