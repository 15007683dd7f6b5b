"""Parses an MCP server's settings, in the formats of Retinue, Claude Code and Codex."""

from typing import Literal

from pydantic import ConfigDict, Field

from ...domain.values.base import Value
from ...domain.values.tools import McpServer, Seconds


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
