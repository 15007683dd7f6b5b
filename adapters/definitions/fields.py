"""Builds a `Definition` from the fields of one file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from ...domain.errors import InvalidInput
from ...domain.values.base import JsonObject
from ...domain.values.definitions import Definition, Effort
from ...domain.values.model_settings import checked_settings
from ..config.literal_secrets import refuse_secrets
from . import programs
from .keys import KeyAndValue, by_key
from .notes import Notes
from .restrictions import check_names, delegated, restrictions
from .skills_and_memory import SkillsAndMemory

_BOOLEAN = TypeAdapter(bool)


def definition(
    path: Path, entries: Iterable[KeyAndValue], context: SkillsAndMemory, notes: Notes
) -> Definition:
    """Validates the fields of the file at `path`, and returns its definition.

    A bad field raises `ValueError`, and lesser problems are added to `notes`. If the file belongs
    to an untrusted project, its hooks and MCP servers are dropped.
    """
    values, config, redact = by_key(entries, notes), context.loaded.config, context.redact

    def text(key: str) -> str:
        if not isinstance(value := values.get(key), str | None):
            raise ValueError(f"{key} must be text")
        return redact((value or "").strip())

    disabled = _boolean(values, "disabled", False) or not _boolean(values, "enabled", True)
    for key, hint in (("description", ""), ("prompt", " (its body, or developer_instructions)")):
        if not text(key) and not disabled:
            raise ValueError(f"it has no {key}{hint}")

    own = restrictions(values)
    delegate = delegated(values["delegate"], notes) if "delegate" in values else None
    for each in filter(None, (own, delegate)):
        check_names(each, [f"subagent_{name}" for name in config.providers], redact, notes)

    configured = [server.name for server in config.mcp_servers]
    servers = programs.servers(values.get("mcpServers"), configured, notes)
    hooks = programs.hooks(values.get("hooks"), notes)
    if not context.trusted:
        if dropped := [key for key, has in (("hooks", hooks), ("mcpServers", servers)) if has]:
            notes.untrusted(" and ".join(dropped))
        servers, hooks = (), ()
    refuse_secrets(servers, hooks, redact)

    required = programs.names("requiredMcpServers", values.get("requiredMcpServers"))
    skills = [context.skill(name, notes) for name in _skill_names(values.get("skills"), notes)]
    isolation = text("isolation").lower()
    result = Definition.model_validate(
        {
            **dict(own),
            "name": text("name") or redact(path.stem),
            "description": text("description"),
            "prompt": text("prompt"),
            "source": context.folder.source,
            "path": redact(str(path)),
            "delegate": delegate,
            "model": _model(text("model"), context, notes),
            "model_settings": _model_settings(values.get("modelSettings"), context, notes),
            "effort": _effort(text("effort").lower(), notes),
            "max_turns": values.get("maxTurns"),
            "mcp_servers": servers,
            "required_mcp_servers": [redact(name) for name in required],
            "hooks": hooks,
            "skills": [skill for skill in skills if skill],
            "initial_prompt": text("initialPrompt") or None,
            "background": _boolean(values, "background", False),
            "isolation": None if isolation in ("", "none") else isolation,
            "color": text("color") or None,
            "disabled": disabled,
        }
    )
    if (scope := text("memory").lower()) in ("", "none"):
        return result
    return result.model_copy(update={"memory": context.memory(scope, result.name, notes)})


def _boolean(values: Mapping[str, Any], key: str, default: bool) -> bool:
    try:
        return default if values.get(key) is None else _BOOLEAN.validate_python(values[key])
    except ValidationError:
        raise ValueError(f"{key} must be true or false") from None


def _model(name: str, context: SkillsAndMemory, notes: Notes) -> str | None:
    """Resolves a definition's model. None means that the agent inherits its parent's model.

    Any definition may use an alias from `[models]`. Only a trusted definition may give a
    `provider:name` directly.
    """
    if name.casefold() in ("", "inherit"):
        return None
    if aliased := context.loaded.config.models.get(name.casefold()):
        return context.redact(aliased)
    provider, _, model = name.partition(":")
    if not (provider and model):
        notes.warn(
            f"the model {name[:100]} is not under [models] in retinue.toml, so the agent"
            " inherits its parent's model"
        )
    elif context.trusted:
        return name
    else:
        notes.untrusted(f"model {name[:100]}")
    return None


def _model_settings(given: object, context: SkillsAndMemory, notes: Notes) -> JsonObject:
    """Checks a definition's model settings. They can raise a call's cost, so they need trust."""
    if not given:
        return {}
    try:
        settings = checked_settings(given, context.redact)
    except InvalidInput as error:
        raise ValueError(str(error)) from None
    if not context.trusted:
        notes.untrusted("modelSettings")
    return settings if context.trusted else {}


def _effort(effort: str, notes: Notes) -> str | None:
    if effort in get_args(Effort):
        return effort
    if effort not in ("", "inherit"):
        notes.not_honoured(f"effort {effort[:60]}")
    return None


def _skill_names(given: object, notes: Notes) -> list[str]:
    if isinstance(given, dict):
        notes.not_honoured("skills as a table")
        return []
    return programs.names("skills", given)
