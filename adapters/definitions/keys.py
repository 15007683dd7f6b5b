"""Maps the keys in a definition file to their canonical names, and detects misspelt keys.

Letter case, spaces, hyphens and underscores in a key do not matter. An unknown key normally causes
only a warning, but it is an error if it resembles a key that restricts the agent.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from .notes import Notes

PERMISSION_KEYS = ("tools", "disallowedTools", "permissionMode", "sandbox", "sandbox_mode")
# If one of these keys were ignored, the agent could do more than its author intended.
_RESTRICTING = (
    *PERMISSION_KEYS,
    *("delegate", "hooks", "isolation", "maxTurns", "requiredMcpServers", "disabled", "enabled"),
)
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


class KeyAndValue(NamedTuple):
    """One field of a definition file, with its key as the author wrote it."""

    key: str
    value: Any


def folded(key: str) -> str:
    """Normalises a key for comparison: case-folded, with no spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", key).casefold()


_KNOWN = {folded(key): key for key in (*_RESTRICTING, *_OTHERS)} | _SYNONYMS
_RESTRICTING_BY_SPELLING = {
    spelling: key for spelling, key in _KNOWN.items() if key in _RESTRICTING
}


def canonical(key: str) -> str | None:
    """Returns the standard spelling of a key, or None if the key is unknown."""
    return _KNOWN.get(folded(key))


def restriction_like(key: str) -> str | None:
    """Returns the restricting key that `key` matches or resembles, or None if there is none."""
    spelling = folded(key)[:60]
    close = get_close_matches(spelling, _RESTRICTING_BY_SPELLING, n=1, cutoff=0.8)
    if close:
        return _RESTRICTING_BY_SPELLING[close[0]]
    return (
        "tools or disallowedTools" if spelling.endswith("tools") else _COMMON_MISTAKES.get(spelling)
    )


def by_key(entries: Iterable[KeyAndValue], notes: Notes) -> dict[str, Any]:
    """Returns the values of the fields under their canonical keys.

    Raises `ValueError` if a restriction could be lost, because its key is misspelt, is given twice,
    or is inside an unknown table.
    """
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
            notes.warn(f"{key} is given twice; the first value is used")
    return values
