"""Builds a `Definition` from the fields of one file."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import TypeAdapter, ValidationError

from ...domain.errors import InvalidInput
from ...domain.values.base import JsonObject
from ...domain.values.definitions import Definition, Effort
from ...domain.values.model_settings import checked_settings
from ..config.guards import UNTRUSTED
from ..config.literal_secrets import refuse_secrets
from ..config.paths import PROGRAM_FOLDERS
from ..config.tables import folded
from . import programs
from .keys import KeyAndValue, by_key
from .notes import Notes
from .restrictions import delegated, restrictions
from .skills_and_memory import SkillsAndMemory

_BOOLEAN = TypeAdapter(bool)
_NAME: TypeAdapter[str] = TypeAdapter(Annotated[str, Definition.model_fields["name"]])
_LONGEST_NAME = 100
# These characters are spelt out, so that the names C, C++ and C# stay different.
_SPELT_OUT = {"+": "p", "#": "sharp"}
_NO_LIMIT = ("", "none", "false", "unlimited", "infinite", "infinity", "inherit")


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
            if key in ("name", "description", "prompt"):
                raise ValueError(f"{key} must be text")
            notes.warn(f"{key} is not honoured, as it is not text")
            return ""
        return redact((value or "").strip())

    disabled = _boolean(values, "disabled", False) or not _boolean(values, "enabled", True)
    if not text("description") and not disabled:
        raise ValueError("it has no description")
    if not text("prompt") and not disabled:
        notes.remark("it has no prompt (its body, or developer_instructions)")

    others = [f"subagent_{name}" for name in config.providers]
    own = restrictions(values, others, redact, notes)
    delegate = (
        delegated(values["delegate"], others, redact, notes) if "delegate" in values else None
    )
    isolation = folded(str(values.get("isolation") or "none"))
    if isolation == "remote":
        reason = "the agent runs on this machine, in a worktree and in the sandbox"
        notes.drop("setting", "isolation: remote", reason)
        isolation, own = "worktree", own.model_copy(update={"sandbox": True})

    configured = [server.name for server in config.mcp_servers]
    servers = programs.servers(values.get("mcpServers"), configured, redact, notes)
    hooks = programs.hooks(values.get("hooks"), notes, from_claude_code=_is_claude_codes(path))
    if not context.trusted:
        for hook in hooks:
            notes.drop("hook", str(hook), UNTRUSTED)
        for server in servers:
            notes.drop("server", server.name, UNTRUSTED)
        servers, hooks = (), ()
    refuse_secrets((), hooks, redact)

    required = programs.names("requiredMcpServers", values.get("requiredMcpServers"))
    result = Definition.model_validate(
        {
            **dict(own),
            "name": _name(text("name") or redact(path.stem), redact(path.stem), notes),
            "description": text("description"),
            "prompt": text("prompt"),
            "source": context.folder.source,
            "path": redact(str(path)),
            "delegate": delegate,
            "model": _model(text("model"), context, notes),
            "model_settings": _model_settings(values.get("modelSettings"), context, notes),
            "effort": _effort(text("effort").lower(), notes),
            "max_turns": _max_turns(values.get("maxTurns", ()), notes),
            "mcp_servers": servers,
            "required_mcp_servers": [redact(name) for name in required],
            "hooks": hooks,
            "skills": context.skills(_skill_names(values.get("skills"), notes), notes),
            "initial_prompt": text("initialPrompt") or None,
            "background": _background(values, notes),
            "isolation": None if isolation in ("", "none", "false") else isolation,
            "color": text("color") or None,
            "disabled": disabled,
        }
    )
    if (scope := text("memory").lower()) in ("", "none"):
        return result
    return result.model_copy(update={"memory": context.memory(scope, result.name, notes)})


def _is_claude_codes(path: Path) -> bool:
    """Returns whether a file belongs to Claude Code, which the nearest program's folder decides.

    A whole checkout may be inside `.claude`, because Claude Code keeps its worktrees there.
    """
    folders = (part for part in reversed(path.parts) if part in PROGRAM_FOLDERS)
    return next(folders, None) == ".claude"


def _boolean(values: Mapping[str, Any], key: str, default: bool) -> bool:
    try:
        return default if values.get(key) is None else _BOOLEAN.validate_python(values[key])
    except ValidationError:
        raise ValueError(f"{key} must be true or false") from None


def _background(values: Mapping[str, Any], notes: Notes) -> bool:
    try:
        return _boolean(values, "background", False)
    except ValueError:
        notes.warn("background is not honoured, as it is neither true nor false")
        return False


def _name(written: str, file_name: str, notes: Notes) -> str:
    """Returns the name of the agent type, with a hyphen for characters that a name cannot have.

    A changed name is reported, because a rule that uses the written name does not match it.
    """
    if _is_name(written):
        return written
    name = _usable(written) or _usable(file_name) or written
    reason = f"that cannot be a name here, so the type is called {name}, in rules too"
    notes.drop("setting", f"name: {written[:_LONGEST_NAME]}", reason)
    return name


def _usable(written: str) -> str:
    kept = "".join(
        each if _is_name(f"a{each}") else _SPELT_OUT.get(each, "/")
        for each in written[:_LONGEST_NAME]
    )
    name = re.sub(r" */[ /]*", "-", kept).lstrip(" .:-")
    return name[:_LONGEST_NAME].rstrip(" -")


def _is_name(text: str) -> bool:
    try:
        _NAME.validate_python(text)
    except ValidationError:
        return False
    return True


def _max_turns(given: Iterable[object], notes: Notes) -> int | None:
    """Returns the lowest of the values of `maxTurns`, or None if none of them sets a limit."""
    limits = []
    for written in (str(each).strip().lower() for each in given if each is not None):
        if written in _NO_LIMIT:
            continue
        if (limit := _whole_number(written)) > 0:
            limits.append(limit)
        else:
            notes.drop("setting", f"maxTurns: {limit}", "only a positive number sets a limit")
    return min(limits, default=None)


def _whole_number(written: str) -> int:
    """Reads a limit such as `10`, `10 turns`, `1e2` or `0x10`, and rounds it down."""
    first = written.split()[0]
    with suppress(ValueError, OverflowError):
        number = int(first, 16) if first.startswith("0x") else int(float(first))
        if abs(number) < 2**63:
            return number
    raise ValueError("max_turns must be a number")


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
    items = given if isinstance(given, list) else [given]
    if not all(isinstance(item, str | None) for item in items):
        notes.not_honoured("an item of skills that is not a name")
    names = ",".join(item for item in items if isinstance(item, str))
    return programs.names("skills", names)
