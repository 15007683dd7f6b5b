"""Parses an MCP server's settings, in the formats of Retinue, Claude Code and Codex."""

from collections.abc import Collection
from typing import Literal

from pydantic import ConfigDict, Field

from ...domain.values.base import Value
from ...domain.values.tools import McpServer, Seconds
from .tables import FoldedTable, UnknownKey, folded


class ServerTable(Value):
    """One MCP server as a file describes it, with the keys of all three formats."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http"] | None = None
    command: str | tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    url: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    env_vars: tuple[str, ...] = ()
    headers: dict[str, str] = Field(default_factory=dict)
    http_headers: dict[str, str] = Field(default_factory=dict)
    env_http_headers: dict[str, str] = Field(default_factory=dict)
    bearer_token_env_var: str | None = None
    timeout: Seconds | None = None
    startup_timeout_sec: Seconds | None = None
    startup_timeout_ms: float | None = None
    required: bool = False
    enabled: bool = True
    disabled: bool = False

    @property
    def is_on(self) -> bool:
        return self.enabled and not self.disabled

    def server(self, name: str) -> McpServer:
        """Converts the table to an `McpServer`, in which variables become `${NAME}` references."""
        program = (self.command,) if isinstance(self.command, str) else self.command
        headers = self.headers | self.http_headers
        headers |= {key: f"${{{variable}}}" for key, variable in self.env_http_headers.items()}
        if self.bearer_token_env_var:
            headers["Authorization"] = f"Bearer ${{{self.bearer_token_env_var}}}"
        seconds = self.timeout or self.startup_timeout_sec or (self.startup_timeout_ms or 0) / 1000
        return McpServer(
            name=name,
            command=(*program, *self.args) if any(program) else (),
            url=self.url,
            env={variable: f"${{{variable}}}" for variable in self.env_vars} | self.env,
            headers=headers,
            timeout=seconds or McpServer.model_fields["timeout"].default,
            required=self.required,
        )


_KEYS = {folded(key): key for key in ServerTable.model_fields}
# These keys of other programs hide some of a server's tools.
_TOOL_FILTERS = (
    *("enabledtools", "disabledtools", "includetools", "excludetools"),
    *("allowedtools", "deniedtools"),
)


def read_server(
    name: str, given: object, report: UnknownKey, ignored: Collection[str] = ()
) -> McpServer | None:
    """Parses a server from another program's file, and returns None if the server is disabled.

    Raises `ValueError` with the reason if Retinue cannot use the server as it is described.
    """
    table = FoldedTable(given, "it must be a table with a command or a url")
    table.report_others((*_KEYS, *_TOOL_FILTERS), f"of the MCP server {name[:60]}", report)
    if table.get("type") in ("sse", "ws", "sdk"):
        raise ValueError(f"Retinue does not support the type {table['type']}")
    # Starting the server without its filter would offer the tools that the filter hides.
    for key in _TOOL_FILTERS:
        hides_nothing = table.get(key) == [] and key.startswith(("dis", "ex", "de"))
        if table.get(key) is not None and not hides_nothing:
            raise ValueError(f"{table.written[key]} is not honoured; use rules to choose its tools")
    written = ServerTable.model_validate(
        {
            key: table[each]
            for each, key in _KEYS.items()
            if table.get(each) is not None and key not in ignored
        }
    )
    return written.server(name) if written.is_on else None
