"""Parses the fields that restrict an agent: its tools, its permission mode and its sandbox.

A part of these fields is left out or replaced only if the agent gets no more authority by that.
Anything else that is ambiguous raises `ValueError`.
"""

from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any

from ...domain.decisions.tool_calls.dispatch import AGENT_TOOLS
from ...domain.values.authority import MODES, PermissionMode, stricter
from ...domain.values.definitions import MEMORY_TOOLS, Restrictions
from ...domain.values.permission_rules import READERS, WRITERS, parse_rule
from ...domain.values.tools import WAITING_TOOLS
from ..config.claude_rules import counterparts, nearest_mode
from ..config.tables import folded
from .keys import PERMISSION_KEYS, KeyAndValue, by_key, canonical
from .notes import Notes
from .rule_lists import allowed, denied

BUILT_IN_TOOLS = (
    *(*READERS, *WRITERS, "Bash", *MEMORY_TOOLS, *WAITING_TOOLS),
    *(*AGENT_TOOLS, "structured_output"),
)

_DELEGATE_FIELDS = "tools, disallowedTools, permissionMode or sandbox"
# The values of Codex's `sandbox_mode`, each with the restrictions that it stands for.
_SANDBOX_MODES: dict[str, dict[str, object]] = {
    "readonly": {"permission_mode": "plan"},
    "workspacewrite": {"sandbox": True},
    "dangerfullaccess": {},
}


def restrictions(
    values: Mapping[str, Any], others: Collection[str], redact: Callable[[str], str], notes: Notes
) -> Restrictions:
    """Builds the restrictions from a definition's values, which are the result of `by_key`.

    `others` names the tools that the configuration adds to the built-in tools. If a key is given
    several times, all of its values bind.
    """
    known = (*BUILT_IN_TOOLS, *others)
    lists = [allowed(each, redact, notes) for each in values.get("tools", ())]
    denials = [denied(each, known, redact, notes) for each in values.get("disallowedTools", ())]
    modes = [
        _mode(each, notes) for each in values.get("permissionMode", ()) if each not in (None, "")
    ]
    written = Restrictions.model_validate(
        {
            "tools": _common([each for each in lists if each is not None]),
            "disallowed_tools": list(dict.fromkeys(chain.from_iterable(denials))),
            "permission_mode": stricter(*modes) if modes else None,
            "sandbox": values.get("sandbox") or False,
        }
    )
    _check_rules(written, known, redact, notes)
    for each in values.get("sandbox_mode", ()):
        if (codex := _SANDBOX_MODES.get(folded(str(each)))) is None:
            raise ValueError(
                "sandbox_mode must be read-only, workspace-write or danger-full-access"
            )
        written = written.model_copy(update=codex)
    return written


def delegated(
    given: object, others: Collection[str], redact: Callable[[str], str], notes: Notes
) -> Restrictions:
    """Parses the `delegate` field, which holds the restrictions for the agent's children."""
    if not isinstance(given, dict):
        raise ValueError(f"delegate holds {_DELEGATE_FIELDS}")
    for key in given:
        if canonical(key) not in PERMISSION_KEYS:
            raise ValueError(f"delegate has no field {key[:60]}; it holds {_DELEGATE_FIELDS}")
    values = by_key((KeyAndValue(*each) for each in given.items()), notes)
    return restrictions(values, others, redact, notes)


def _mode(written: object, notes: Notes) -> PermissionMode:
    mode = nearest_mode(written)
    if mode is None:
        raise ValueError(f"permission_mode must be one of {', '.join(MODES)}")
    if mode.lower() != (name := folded(str(written))):
        notes.warn(f"permissionMode {name} is read as {mode}, the nearest mode that is not wider")
    return mode


def _common(lists: list[list[str]]) -> list[str] | None:
    """Returns the rules that are in all of the lists, or None if there is no list."""
    if not lists:
        return None
    common = set(lists[0]).intersection(*lists[1:])
    return [rule for rule in lists[0] if rule in common]


def _check_rules(
    given: Restrictions, known: Collection[str], redact: Callable[[str], str], notes: Notes
) -> None:
    """Warns about tools that Retinue does not know. Raises `ValueError` if a rule has a secret."""
    listed, denials = given.tools or (), given.disallowed_tools
    if any(redact(rule) != rule for rule in (*listed, *denials)):
        raise ValueError("a rule holds a secret")
    unknown_tools = dict.fromkeys(
        rule.tool
        for rule in map(parse_rule, (*listed, *(d for d in denials if not counterparts(d))))
        if not rule.tool.startswith("mcp__") and not any(map(rule.names, known))
    )
    if unknown_tools:
        notes.remark(
            "these tools are not built in, so their rules have no effect unless you register"
            f" the tools: {', '.join(unknown_tools)}"
        )
