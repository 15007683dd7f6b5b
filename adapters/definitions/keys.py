"""The keys of a definition, however they are spelt, and those that must not be misspelt."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from .notes import Notes

PERMISSION_KEYS = ("tools", "disallowedTools", "permissionMode", "sandbox", "sandbox_mode")
# Losing one of these would leave the agent freer than its author meant.
_RESTRICTING = (
    *PERMISSION_KEYS,
    *("delegate", "hooks", "isolation", "maxTurns", "requiredMcpServers", "disabled", "enabled"),
)
_OTHERS = (
    *("name", "description", "prompt", "model", "effort", "mcpServers", "skills"),
    *("initialPrompt", "memory", "background", "color"),
)
_SYNONYMS = {
    "allowedtools": "tools",
    "developerinstructions": "prompt",
    "modelreasoningeffort": "effort",
    "colour": "color",
}
_COMMON_MISTAKES = {
    "mode": "permissionMode",
    "readonly": "permissionMode",
    "deny": "disallowedTools",
}


class KeyAndValue(NamedTuple):
    key: str
    value: Any


def folded(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).casefold()


_KNOWN = {folded(key): key for key in (*_RESTRICTING, *_OTHERS)} | _SYNONYMS
_RESTRICTING_BY_SPELLING = {
    spelling: key for spelling, key in _KNOWN.items() if key in _RESTRICTING
}


def canonical(key: str) -> str | None:
    return _KNOWN.get(folded(key))


def restriction_like(key: str) -> str | None:
    """The restricting key that this one is, or nearly is."""
    spelling = folded(key)[:60]
    close = get_close_matches(spelling, _RESTRICTING_BY_SPELLING, n=1, cutoff=0.8)
    if close:
        return _RESTRICTING_BY_SPELLING[close[0]]
    return (
        "tools or disallowedTools" if spelling.endswith("tools") else _COMMON_MISTAKES.get(spelling)
    )


def by_key(entries: Iterable[KeyAndValue], notes: Notes) -> dict[str, Any]:
    """The values under their canonical keys. Raises `ValueError` rather than lose a restriction."""
    values: dict[str, Any] = {}
    for written, value in entries:
        key = canonical(written)
        if key is None:
            if meant := restriction_like(written):
                raise ValueError(f"{written[:60]} is not a field; did you mean {meant}?")
            for inner in value if isinstance(value, dict) else ():
                if canonical(inner) in PERMISSION_KEYS:
                    raise ValueError(f"{inner} is misplaced: write it above [{written[:60]}]")
            notes.not_honoured(f"the field {written[:60]}")
        elif key not in values:
            values[key] = value
        elif key in _RESTRICTING:
            raise ValueError(f"{key} is given twice")
        else:
            notes.warn(f"{key} is given twice; the first counts")
    return values
