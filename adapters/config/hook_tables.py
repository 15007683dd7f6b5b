"""Parses hooks in Claude Code's format, as its settings files and agent definitions hold them."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from ...domain.values.hooks import Hook
from .claude_rules import restricting_rules
from .documents import cause
from .tables import FoldedTable, UnknownKey, as_list, folded

_EVENTS = {
    "pretooluse": "PreToolUse",
    "posttooluse": "PostToolUse",
    "stop": "Stop",
    "subagentstop": "Stop",
}
_OTHER_TYPES = ("prompt", "agent", "http", "mcp_tool")
_KEYS = ("type", "command", "args", "if", "timeout", "shell", "async", "statusmessage")
# This is how long Claude Code lets a hook run, unless the hook sets its own `timeout`.
_CLAUDE_CODE_SECONDS = 600
_LONGEST_SECONDS = 86_400


class UnusedHook(NamedTuple):
    """A hook that cannot take effect, and the reason. `is_mistake` says if it is malformed."""

    text: str
    reason: str
    is_mistake: bool = False


def read_hooks(
    given: object, report: UnknownKey, *, from_claude_code: bool, in_settings: bool = False
) -> Iterator[Hook | UnusedHook]:
    """Yields each hook of a `hooks` table.

    In a settings file, `Stop` hooks are for the main agent, and `SubagentStop` hooks are for
    children. In a definition, both are for the agent that is defined.
    """
    if not isinstance(given, dict | None):
        yield UnusedHook("hooks", "write each hook under its event, such as PreToolUse", True)
        return
    for written, groups in (given or {}).items():
        name, event = written[:60], _EVENTS.get(folded(written))
        if event is None and not isinstance(groups, list | dict):
            report(name, groups, "among the hooks' events")
        fields: dict[str, object] = {
            "event": event,
            "dialect": "claude-code" if from_claude_code else "retinue",
        }
        if from_claude_code:
            fields["timeout"] = _CLAUDE_CODE_SECONDS
        if in_settings and event == "Stop":
            fields["agents"] = "main" if folded(written) == "stop" else "children"
        if event is None and not groups:
            yield _unknown_event(name)
        for group in as_list(groups):
            try:
                yield from _group(name, group, fields, report)
            except ValueError as error:
                yield UnusedHook(name, cause(error), True) if event else _unknown_event(name)


def _group(
    name: str, given: object, fields: dict[str, object], report: UnknownKey
) -> Iterator[Hook | UnusedHook]:
    """Yields the hooks that share one matcher."""
    group = FoldedTable(given, f"{name} must be a list of matchers with their hooks")
    matcher = group.pop("matcher", None) or "*"
    if "hooks" in group:
        group.report_others(("hooks",), f"of a {name} matcher", report)
    for item in as_list(group["hooks"]) if "hooks" in group else [group]:
        table = FoldedTable(item, "a hook must have a type and a command")
        kind = str(table.get("type", "command")).lower()
        what = table.get("command") or table.get("url") or f"a hook of type {kind}"
        text = f"{name}{'' if matcher == '*' else f'({matcher})'}: {what}"
        if unused := _why_unused(name, kind, table, fields["event"]):
            yield unused._replace(text=text)
            continue
        table.report_others(_KEYS, f"of a {name} hook", report)
        try:
            yield _hook(table, {**fields, "matcher": matcher})
        except ValueError as error:
            yield UnusedHook(text, cause(error), is_mistake=True)


def _why_unused(name: str, kind: str, table: FoldedTable, event: object) -> UnusedHook | None:
    if event is None:
        return _unknown_event(name)
    if kind in _OTHER_TYPES:
        return UnusedHook("", "Retinue runs only hooks of the type command")
    if kind != "command":
        return UnusedHook("", f"{kind[:60]} is not a type of hook; write type: command", True)
    if str(table.get("async")).lower() == "true":
        return UnusedHook("", "Retinue runs no hook in the background")
    if table.get("shell", "bash") != "bash":
        return UnusedHook("", "Retinue runs hooks only in Bash")
    if table.get("if") and event == "Stop":
        return UnusedHook("", "its `if` is about a tool call, so the hook would never run")
    return None


def _unknown_event(name: str) -> UnusedHook:
    for close in get_close_matches(folded(name), _EVENTS, n=1, cutoff=0.85):
        return UnusedHook(name, f"{name} is not an event; did you mean {_EVENTS[close]}?", True)
    return UnusedHook(name, "Retinue runs hooks only at PreToolUse, PostToolUse and Stop")


def _hook(table: FoldedTable, fields: dict[str, object]) -> Hook:
    fields |= {key: table[key] for key in ("command", "args", "timeout") if key in table}
    # Front matter gives a number as text. Any other text is left for `Hook` to refuse.
    if isinstance(timeout := fields.get("timeout"), int | float | str):
        with suppress(ValueError, OverflowError):
            fields["timeout"] = min(float(timeout), _LONGEST_SECONDS)
    if condition := table.get("if"):
        fields["only_if"] = restricting_rules(condition)
    return Hook.model_validate(fields)
