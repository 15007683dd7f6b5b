"""Translates the settings of Codex that a TOML definition may hold.

A role's file in Codex can hold any setting of Codex's `config.toml`. A setting that restricts the
agent becomes the field that does the same here. If there is no such field, the setting is reported.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ...domain.values.permission_rules import READERS, WRITERS
from ..config.tables import folded
from .keys import KeyAndValue, canonical, refuse_misplaced
from .notes import Notes

_NO_SUCH_SETTING = "Retinue has no such setting"
_NO_DELEGATION = KeyAndValue("disallowedTools", "subagent")
# The fields that stand for the switches of Codex when they are set to false.
_SWITCHES = {
    "features.shell_tool": KeyAndValue("disallowedTools", "Bash"),
    "features.multi_agent": _NO_DELEGATION,
    "features.collab": _NO_DELEGATION,
    "agents.enabled": _NO_DELEGATION,
}
# Codex's built-in permission profiles, each with the `sandbox_mode` that does the same.
_PROFILES = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}
_TABLES = ("tools", "features", "agents", "sandbox_workspace_write", "shell_environment_policy")
# The settings in those tables that limit an agent's children, and those that limit its commands.
_LIMITS_OF_CHILDREN = ("max_depth", "max_threads", "max_concurrent_threads_per_session")
_LIMITS_OF_COMMANDS = ("inherit", "exclude", "include_only", "filters", "exclude_tmpdir_env_var")
_TOOLS_HERE = tuple(map(folded, (*READERS, *WRITERS, "Bash", "Task", "Agent", "subagent")))


def entries(document: Mapping[str, Any], notes: Notes) -> Iterator[KeyAndValue]:
    """Yields the fields of a TOML definition, with the settings of Codex translated."""
    for key, value in document.items():
        if key in _TABLES and isinstance(value, dict):
            yield from _table(key, value, notes)
        elif key == "approval_policy":
            yield from _approval_policy(value, notes)
        elif key == "default_permissions":
            yield KeyAndValue("sandbox_mode", _sandbox_mode(value))
        elif key == "permissions" and _holds_profiles(value):
            notes.drop("setting", "[permissions]", "Retinue does not read permission profiles")
        elif key == "windows" and isinstance(value, dict):
            # Codex has a key `sandbox` in this table, which is not the field of that name.
            yield KeyAndValue(key, {inner: value[inner] for inner in value if inner != "sandbox"})
        else:
            yield KeyAndValue(key, value)


def restricting_settings(document: Mapping[str, Any]) -> Iterator[str]:
    """Names the settings in a Codex configuration that restrict agents, apart from its hooks."""
    for key, value in document.items():
        if key in ("sandbox_mode", "approval_policy", "default_permissions"):
            if value not in ("danger-full-access", ":danger-full-access"):
                yield _shown(key, value)
        elif key == "permissions":
            yield "[permissions]"
        elif key in _TABLES and isinstance(value, dict):
            yield from (
                _shown(f"{key}.{inner}", value[inner])
                for inner in value
                if _restricts(key, inner, value[inner])
            )


def _table(name: str, table: Mapping[str, Any], notes: Notes) -> Iterator[KeyAndValue]:
    refuse_misplaced(name, table)
    for key, value in table.items():
        path = f"{name}.{key[:60]}"
        if name == "tools" and (isinstance(value, list) or folded(key) in _TOOLS_HERE):
            raise ValueError("tools must be a list of rules, or one line of rules")
        if value is False and path in _SWITCHES:
            yield _SWITCHES[path]
        elif _restricts(name, key, value):
            notes.drop("setting", _shown(path, value), _NO_SUCH_SETTING)
        else:
            notes.not_honoured(f"the setting {path}")


def _restricts(table: str, key: str, value: object) -> bool:
    """Returns whether a setting in one of `_TABLES` takes something away from an agent."""
    if f"{table}.{key}" in _SWITCHES or key == "view_image":
        return value is False
    if table == "agents":
        return key in _LIMITS_OF_CHILDREN
    return key in _LIMITS_OF_COMMANDS and value not in (False, "all", [])


def _approval_policy(value: object, notes: Notes) -> Iterator[KeyAndValue]:
    """Translates `untrusted`, which asks before every change.

    The other policies say when a command may leave the sandbox, which no command does here.
    """
    if value == "untrusted":
        yield KeyAndValue("permissionMode", "default")
    elif value in ("on-request", "on-failure", "never") or isinstance(value, dict):
        reason = "the mode and the rules decide when Retinue asks"
        notes.drop("setting", _shown("approval_policy", value), reason)
    else:
        raise ValueError("approval_policy must be untrusted, on-request, on-failure or never")


def _sandbox_mode(profile: object) -> str:
    if not isinstance(profile, str) or profile not in _PROFILES:
        raise ValueError(
            "default_permissions names a profile whose limits Retinue cannot apply; use"
            " :read-only or :workspace, with rules in disallowedTools"
        )
    return _PROFILES[profile]


def _holds_profiles(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(profile, dict) and not canonical(name) for name, profile in value.items()
    )


def _shown(key: str, value: object) -> str:
    """Returns a setting as a warning names it. Only a short, simple value is included."""
    if isinstance(value, int):
        return f"{key} = {str(value).lower()}"
    return f"{key} = {value}" if isinstance(value, str) and len(value) <= 60 else key
