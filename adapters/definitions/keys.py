"""Maps the keys in a definition file to their canonical names, and detects misspelt keys.

Letter case, spaces, hyphens and underscores in a key do not matter. An unknown key normally causes
only a warning, but it is an error if it resembles a key that restricts the agent.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from ..config.tables import folded
from .notes import Notes

PERMISSION_KEYS = ("tools", "disallowedTools", "permissionMode", "sandbox", "sandbox_mode")
# If one of these keys were ignored, the agent could do more than its author intended.
_RESTRICTING = (
    *PERMISSION_KEYS,
    *("delegate", "hooks", "isolation", "maxTurns", "requiredMcpServers", "disabled", "enabled"),
)
# One of these keys may have several different values, because it is clear how they all can bind.
_REPEATABLE = ("tools", "disallowedTools", "permissionMode", "sandbox_mode", "maxTurns")
_OTHERS = (
    *("name", "description", "prompt", "model", "effort", "mcpServers", "skills"),
    *("initialPrompt", "memory", "background", "color", "modelSettings"),
)
_SYNONYMS = {
    "allowedtools": "tools",
    "developerinstructions": "prompt",
    "modelreasoningeffort": "effort",
    "colour": "color",
}
# Words that are not keys, each with the restricting key that the author probably meant.
_COMMON_MISTAKES = {
    "mode": "permissionMode",
    "readonly": "permissionMode",
    "deny": "disallowedTools",
}
# Keys that resemble a restricting key, but only describe the agent.
_DESCRIPTIVE = re.compile(
    r"[bl]ooks|delegate[sd](to|by|from)|(mcp|required|recommended|optional|related|preferred"
    r"|suggested|primary|secondary|external|extra|additional|custom|cli|dev|build|test)tools"
)
# A value of the key `mode` that resembles one of these words may be meant as a permission mode.
_MODE_WORDS = (
    *("plan", "planning", "dontask", "ask", "default", "manual", "acceptedits", "auto"),
    *("readonly", "read", "safe", "strict", "restricted", "sandboxed"),
)


class KeyAndValue(NamedTuple):
    """One field of a definition file, with its key as the author wrote it."""

    key: str
    value: Any


_KNOWN = {folded(key): key for key in (*_RESTRICTING, *_OTHERS)} | _SYNONYMS
_RESTRICTING_BY_SPELLING = {
    spelling: key for spelling, key in _KNOWN.items() if key in _RESTRICTING
}


def canonical(key: str) -> str | None:
    """Returns the standard spelling of a key, or None if the key is unknown."""
    return _KNOWN.get(folded(key))


def restricts(key: str) -> bool:
    """Returns whether a key is a spelling of a field that restricts the agent."""
    return canonical(key) in _RESTRICTING


def restriction_like(key: str) -> str | None:
    """Returns the restricting key that `key` matches or resembles, or None if there is none."""
    spelling = folded(key)[:60]
    if _DESCRIPTIVE.fullmatch(spelling):
        return None
    close = get_close_matches(spelling, _RESTRICTING_BY_SPELLING, n=1, cutoff=0.8)
    if close:
        return _RESTRICTING_BY_SPELLING[close[0]]
    return (
        "tools or disallowedTools" if spelling.endswith("tools") else _COMMON_MISTAKES.get(spelling)
    )


def restriction_meant(key: str, value: object) -> str | None:
    """Like `restriction_like`, but returns None if the value shows that nothing is restricted.

    Other programs have fields such as `mode: subagent` and `readonly: false`.
    """
    word = folded(str(value)).strip("\"'") if isinstance(value, str | bool) else ""
    if folded(key) == "mode" and word and not get_close_matches(word[:60], _MODE_WORDS, n=1):
        return None
    if (folded(key), word) in (("readonly", "false"), ("enabled", "true"), ("disabled", "false")):
        return None
    return restriction_like(key)


def refuse_misplaced(name: str, table: object) -> None:
    """Raises `ValueError` if a TOML table holds a restriction that was meant for the whole file."""
    for inner in table if isinstance(table, dict) else ():
        if canonical(inner) in PERMISSION_KEYS:
            raise ValueError(f"{inner} is misplaced: write it above [{name[:60]}]")


def by_key(entries: Iterable[KeyAndValue], notes: Notes) -> dict[str, Any]:
    """Returns the values of the fields under their canonical keys.

    A key in `_REPEATABLE` gets the list of all its values. Raises `ValueError` if a restriction
    could be lost, because its key is misspelt, has conflicting values, or is in an unknown table.
    """
    values: dict[str, Any] = {}
    for written, value in entries:
        key = canonical(written)
        if key is None:
            if meant := restriction_meant(written, value):
                raise ValueError(f"{written[:60]} is not a field; did you mean {meant}?")
            refuse_misplaced(written, value)
            notes.not_honoured(f"the field {written[:60]}")
        elif key in _REPEATABLE:
            if key in values and key != "disallowedTools":
                notes.warn(f"{key} is given twice; the agent is held to both values")
            values.setdefault(key, []).append(value)
        elif key not in values:
            values[key] = value
        elif key in _RESTRICTING and value != values[key]:
            raise ValueError(f"{key} is given twice")
        else:
            notes.warn(f"{key} is given twice; the first value is used")
    return values
