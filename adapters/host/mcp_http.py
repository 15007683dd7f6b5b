"""Connects to an MCP server over streamable HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client

from ...domain.values.tools import McpServer
from .line_process import MESSAGE_BYTES
from .placeholders import Placeholders


class HttpLink:
    """The transport to an MCP server at a URL.

    It records the HTTP status of the last POST for error messages, because the SDK discards the
    status. `ended` exists to match `StdioLink`, and is always empty.
    """

    ended = ""

    def __init__(self, server: McpServer, placeholders: Placeholders) -> None:
        self._server, self._fill = server, placeholders.fill
        self._status = 200

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transport]:
        url = self._fill(self._server.url or "")
        async with httpx2.AsyncClient(
            headers={
                name: self._fill(value, name).strip()
                for name, value in self._server.headers.items()
            },
            timeout=httpx2.Timeout(self._server.timeout, read=None),
            event_hooks={"response": [self._record_status]},
        ) as http:
            yield streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=MESSAGE_BYTES,
                keep_open_on_network_error=True,
            )

    def evidence(self) -> str:
        return f" (HTTP status {self._status})" if self._status >= 300 else ""

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code
