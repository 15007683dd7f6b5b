"""Parses the MCP servers and hooks of a definition, in Claude Code's and Codex's formats."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from ...domain.values.tools import Hook, McpServer
from ..config.documents import cause
from ..config.mcp_servers import ServerTable
from .keys import folded, restriction_like
from .notes import Notes

_SERVER_KEYS = {folded(key): key for key in ServerTable.model_fields}
_EVENTS = {
    "pretooluse": "PreToolUse",
    "posttooluse": "PostToolUse",
    "stop": "Stop",
    "subagentstop": "Stop",
}


def names(key: str, given: object) -> list[str]:
    """Parses a list of names, or one comma-separated string. `key` is for the error message."""
    items = given.split(",") if isinstance(given, str) else [] if given is None else given
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must be a list of names")
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def servers(given: object, configured: Collection[str], notes: Notes) -> tuple[McpServer, ...]:
    """Returns the MCP servers that the `mcpServers` field defines.

    An item that is only a name refers to a server in the configuration. Such an item adds no
    server, and causes a warning if the name is not in `configured`.
    """
    found: dict[str, McpServer] = {}
    for item in _as_list(given):
        if not isinstance(item, dict):
            for name in names("mcpServers", item):
                if name not in configured:
                    notes.warn(f"no MCP server {name[:60]} is configured")
            continue
        for name, table in item.items():
            try:
                if name in found:
                    raise ValueError("it is given twice")
                if server := _server(name, table, notes):
                    found[name] = server
            except ValueError as error:
                raise ValueError(f"the MCP server {name[:60]}: {cause(error)}") from None
    return tuple(found.values())


def hooks(given: object, notes: Notes) -> tuple[Hook, ...]:
    """Returns the command hooks of the `hooks` field, and warns about other kinds of hook."""
    try:
        return tuple(dict.fromkeys(_hooks(given, notes)))
    except ValueError as error:
        raise ValueError(f"hooks: {cause(error)}") from None


def _server(name: str, given: object, notes: Notes) -> McpServer | None:
    """Parses one server. Returns None if the server is disabled or needs an unsupported feature."""
    table, unsupported = _table(given, "it must be a table with a command or a url"), []
    if table.get("type") in ("sse", "ws", "sdk"):
        unsupported.append(f"type {table.pop('type')}")
    # Retinue does not support these tool filters. Starting the server without its filter would
    # offer the tools that the filter hides, so the server is left out.
    unsupported += [
        key for key in ("enabledtools", "disabledtools") if table.pop(key, None) is not None
    ]
    _report_unsupported_keys(table, _SERVER_KEYS, f"of the MCP server {name[:60]}", notes)
    if unsupported:
        what = ", ".join(unsupported).replace("tools", "_tools")
        notes.warn(f"the MCP server {name[:60]} is left out: {what} is not honoured")
        return None
    written = ServerTable.model_validate(
        {key: table[each] for each, key in _SERVER_KEYS.items() if table.get(each) is not None}
    )
    return written.server(name) if written.enabled else None


def _hooks(given: object, notes: Notes) -> Iterator[Hook]:
    events = {} if given is None else given
    if not isinstance(events, dict):
        raise ValueError("write each hook under its event, such as PreToolUse")
    for written, groups in events.items():
        event = _EVENTS.get(folded(written))
        if event is None:
            for close in get_close_matches(folded(written)[:60], _EVENTS, n=1, cutoff=0.85):
                raise ValueError(f"{written[:60]} is not an event; did you mean {_EVENTS[close]}?")
            _report_unsupported_keys({written: groups}, (), "among the hooks' events", notes)
            continue
        for each in _as_list(groups):
            group = _table(each, f"{written} must be a list of matchers with their hooks")
            inner = _as_list(group.pop("hooks")) if "hooks" in group else None
            matcher = group.pop("matcher", None) or "*"
            if inner is not None:
                _report_unsupported_keys(group, (), f"of a {written} matcher", notes)
            for item in [group] if inner is None else inner:
                hook = _table(item, "a hook must have a type and a command")
                kind = str(hook.pop("type", "command")).lower()
                if kind in ("prompt", "agent", "http", "mcp_tool"):
                    notes.not_honoured(f"a {written} hook of type {kind}")
                    continue
                if kind != "command":
                    raise ValueError(f"{kind[:60]} is not a type of hook; write type: command")
                _report_unsupported_keys(
                    hook, ("command", "timeout"), f"of a {written} hook", notes
                )
                kept = {key: hook[key] for key in ("command", "timeout") if key in hook}
                yield Hook.model_validate({"event": event, "matcher": matcher, **kept})


def _as_list(given: object) -> list[Any]:
    return [] if given is None else given if isinstance(given, list) else [given]


class _Table(dict[str, Any]):
    """A dict whose keys are normalised by `folded`. `written` has each key's original spelling."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__({folded(key): value for key, value in given.items()})
        self.written = {folded(key): key for key in given}


def _table(given: object, expected: str) -> _Table:
    """Converts `given` to a `_Table`. `expected` is the error message if it is not a dict."""
    if not isinstance(given, dict):
        raise ValueError(expected)
    if len(table := _Table(given)) < len(given):
        raise ValueError("a key is given twice")
    return table


def _report_unsupported_keys(
    table: dict[str, Any], supported: Collection[str], where: str, notes: Notes
) -> None:
    """Warns about each unsupported key, or raises `ValueError` if the key resembles a restriction.

    In TOML, a key that is written below a table's header belongs to that table. A restriction that
    was meant for the whole definition can therefore end up in a server's or a hook's table.
    """
    spellings = table.written if isinstance(table, _Table) else {}
    for key in (spellings.get(key, key)[:60] for key in table if key not in supported):
        if meant := restriction_like(key):
            raise ValueError(f"{key} has no effect here; is {meant} misspelt or misplaced?")
        notes.not_honoured(f"{key} {where}")
