"""Parses the MCP servers and hooks of a definition, in Claude Code's and Codex's formats."""

from collections.abc import Callable, Collection
from functools import partial

from ...domain.values.hooks import Hook
from ...domain.values.tools import McpServer
from ..config.documents import cause
from ..config.hook_tables import read_hooks
from ..config.literal_secrets import refuse_secrets
from ..config.mcp_servers import read_server
from ..config.tables import as_list, folded
from .keys import restriction_meant
from .notes import Notes


class _Misplaced(Exception):
    """The error for a restriction that was written inside a server or a hook."""


def names(key: str, given: object) -> list[str]:
    """Parses a list of names, or one comma-separated string. `key` is for the error message."""
    items = given.split(",") if isinstance(given, str) else [] if given is None else given
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must be a list of names")
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def servers(
    given: object, configured: Collection[str], redact: Callable[[str], str], notes: Notes
) -> tuple[McpServer, ...]:
    """Returns the MCP servers that the `mcpServers` field defines.

    An item that is only a name refers to a server in the configuration. Such an item adds no
    server, and causes a warning if the name is not in `configured`. A server that cannot be used is
    left out, because the agent then only has fewer tools.
    """
    found: dict[str, McpServer] = {}
    for item in as_list(given):
        if not isinstance(item, dict):
            for name in names("mcpServers", item):
                if name not in configured:
                    notes.warn(f"no MCP server {name[:60]} is configured")
            continue
        for name, table in item.items():
            try:
                if name in found:
                    raise ValueError("it is given twice")
                if server := read_server(name, table, partial(_report_key, notes)):
                    refuse_secrets([server], (), redact)
                    found[name] = server
                else:
                    notes.drop("server", name[:60], "it is disabled", is_expected=True)
            except _Misplaced as error:
                raise ValueError(f"the MCP server {name[:60]}: {error}") from None
            except ValueError as error:
                notes.drop("server", name[:60], cause(error))
    return tuple(found.values())


def hooks(given: object, notes: Notes, *, from_claude_code: bool) -> tuple[Hook, ...]:
    """Returns the hooks of the `hooks` field that can take effect. A malformed hook is an error."""
    try:
        found = list(
            read_hooks(given, partial(_report_key, notes), from_claude_code=from_claude_code)
        )
    except _Misplaced as error:
        raise ValueError(f"hooks: {error}") from None
    for unused in (each for each in found if not isinstance(each, Hook)):
        if unused.is_mistake:
            raise ValueError(f"hooks: {unused.reason}")
        notes.drop("hook", unused.text, unused.reason)
    return tuple(dict.fromkeys(each for each in found if isinstance(each, Hook)))


def _report_key(notes: Notes, key: str, value: object, where: str) -> None:
    """Warns about an unsupported key, or raises `_Misplaced` if the key resembles a restriction.

    In TOML, a key that is written below a table's header belongs to that table. A restriction that
    was meant for the whole definition can therefore end up in a server's or a hook's table.
    """
    is_a_switch = folded(key) in ("enabled", "disabled")
    if not is_a_switch and value != ["*"] and (meant := restriction_meant(key, value)):
        raise _Misplaced(f"{key} has no effect here; is {meant} misspelt or misplaced?")
    notes.not_honoured(f"{key} {where}")
