"""Converts Claude Code's permission rules and modes to those that have the same effect here.

The functions for rules raise `ValueError` with the reason if a rule cannot take effect.
"""

import os
import re
from pathlib import Path

from ...domain.values.authority import MODES, PermissionMode
from ...domain.values.claude_code import COUNTERPARTS, mended_name
from ...domain.values.patterns import has_operator, path_matches
from ...domain.values.permission_rules import READERS, WRITERS, Rule, parse_rule
from .paths import real
from .tables import folded

# `manual` is Claude Code's other name for `default`. Its `auto` allows what `acceptEdits` allows,
# and lets a model judge the other calls, about which `acceptEdits` asks.
_NEAREST_MODES: dict[str, PermissionMode] = {
    **{mode.lower(): mode for mode in MODES},
    "manual": "default",
    "auto": "acceptEdits",
}
# A pattern on one of these tools is a path, so it also holds for the file tool here.
_FILE_TOOLS = {"MultiEdit": "Edit", "NotebookEdit": "Edit", "NotebookRead": "Read"}
# Claude Code reads these patterns as tests of one argument of the call.
_ON_AN_ARGUMENT = {
    "Bash": re.compile(r"(run_in_background|dangerouslyDisableSandbox|description|timeout):\S"),
    "subagent": re.compile(r"(model|isolation|run_in_background|description|prompt|name):"),
}


def nearest_mode(written: object) -> PermissionMode | None:
    """Returns the loosest mode here that allows no more than a mode of Claude Code does.

    Returns None if `written` is not a mode.
    """
    return _NEAREST_MODES.get(folded(written)) if isinstance(written, str) else None


def counterparts(denial: str) -> tuple[str, ...]:
    """Returns the deny rules that give a deny rule for a tool of Claude Code its effect here.

    A plain `MultiEdit` has no counterpart, because denying it leaves `Edit` in Claude Code too.
    """
    rule = parse_rule(denial)
    if rule.pattern and rule.tool in _FILE_TOOLS:
        return (str(Rule(_FILE_TOOLS[rule.tool], rule.pattern)),)
    return COUNTERPARTS.get(rule.tool, ())


def restricting_rules(written: object, base: Path | None = None) -> tuple[str, ...]:
    """Converts a `deny` or `ask` rule. The first of the resulting rules is the written one.

    `base` is the folder that a pattern such as `/secrets` starts from, if that is not the project.
    """
    rule = _parsed(written)
    if (test := _ON_AN_ARGUMENT.get(rule.tool)) and test.match(rule.pattern or ""):
        raise ValueError("Retinue has no rules on a single argument of a call")
    rules = [rule, *map(parse_rule, counterparts(str(rule)))]
    if rule.tool.startswith("mcp__"):
        server, separator, tool = rule.tool.removeprefix("mcp__").partition("__")
        mended = "*".join(map(mended_name, server.split("*")))
        rules.append(rule._replace(tool=f"mcp__{mended}{separator}{tool}"))
    for each in list(rules):
        if each.pattern and each.tool in (*READERS, *WRITERS):
            rules += [each._replace(pattern=path) for path in _same_paths(each.pattern, base)]
    return tuple(dict.fromkeys(str(parse_rule(str(each))) for each in rules))


def allowing_rule(written: object, workspace: Path, base: Path | None = None) -> str:
    """Converts an `allow` rule, so that it allows nothing that it does not allow in Claude Code."""
    rule = _parsed(written)
    name, pattern = str(written).strip().partition("(")[0].strip(), rule.pattern
    is_wild = "*" in name and not re.match(r"mcp__[^*]+__", name)
    if is_wild or name not in (rule.tool, "Agent", "Task") or (pattern and name == "Write"):
        raise ValueError("Claude Code does not apply it either")
    if (
        pattern
        and rule.tool == "Bash"
        and has_operator(pattern)
        and re.search(r"[*|>]", pattern.replace("2>&1", ""))
    ):
        raise ValueError("Claude Code matches each command of a line by itself")
    if pattern and rule.tool in (*READERS, *WRITERS):
        pattern = _unescaped(pattern).removeprefix("./")
        if absolute := _absolute(pattern, base):
            pattern = _within(absolute, workspace)
    return str(parse_rule(str(Rule(rule.tool, pattern))))


def _parsed(written: object) -> Rule:
    if not isinstance(written, str):
        raise ValueError("it is not text")
    return parse_rule(re.sub(r"^([^(]*)\(\*?\)$", r"\1", written.strip()))


def _same_paths(pattern: str, base: Path | None) -> list[str]:
    """Returns patterns for the further paths that a restricting pattern covers in Claude Code."""
    if pattern.startswith("!"):
        raise ValueError("Retinue has no exceptions to a deny or ask rule")
    if re.search(r"\{[^{}]*,[^{}]*\}", pattern):
        raise ValueError("braces are part of the name; write a rule for each name")
    pattern = _unescaped(pattern)
    if absolute := _absolute(pattern, base):
        return [f"/{absolute}"]
    # A single name matches at any depth, even with ./ before it or /** after it.
    name = pattern.removeprefix("./").removesuffix("/**").removesuffix("/")
    return [pattern] if "/" in name else [pattern, name]


def _unescaped(pattern: str) -> str:
    return re.sub(
        r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], pattern
    )


def _absolute(pattern: str, base: Path | None) -> str | None:
    """Returns the pattern as an absolute path, or None if it starts from the project."""
    if pattern.startswith("//"):
        return pattern[1:]
    if pattern.startswith("~/"):
        return f"{real(Path.home())}{pattern[1:]}"
    if pattern.startswith("/") and base:
        return f"{real(base)}{pattern}"
    return None


def _within(absolute: str, workspace: Path) -> str:
    """Converts an absolute pattern to one that starts from the workspace."""
    if absolute.startswith(f"{workspace}{os.sep}"):
        return absolute.removeprefix(str(workspace))
    if path_matches(absolute, str(workspace)):
        return "/**"
    if absolute.startswith("/**/"):
        return absolute
    raise ValueError("the file tools work only inside the workspace")
