"""Runs an MCP server as a child process, and connects to its standard input and output."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import pairwise
from typing import Self

import anyio
from mcp import types
from mcp.client import Transport
from mcp.shared.message import SessionMessage

from ...domain.values.tools import McpServer
from ...engine.ports import Confinement
from .line_process import LineProcess
from .placeholders import Placeholders
from .processes import environment
from .reaper import LAUNCH


class StdioLink(LineProcess):
    """The transport to an MCP server that runs as a child process.

    It replaces the SDK's stdio transport, which hides the exit status and buffers a line of any
    length.
    """

    def __init__(
        self, server: McpServer, confinement: Confinement, placeholders: Placeholders
    ) -> None:
        super().__init__("MCP", placeholders.hide)
        self._server, self._confinement, self._placeholders = server, confinement, placeholders

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transport]:
        env = environment(self._confinement.env, self._confinement.token)
        fill, words = self._placeholders.fill, self._server.command
        given = {name: fill(value, name) for name, value in self._server.env.items()}
        # The word before an argument may be the option that names it, as in `--token ${NAME}`.
        command = [
            fill(word, before if before[:1] == "-" else "")
            for before, word in pairwise(("", *words))
        ]
        self._received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](
            math.inf
        )
        with self._received, incoming:
            env |= given | {LAUNCH: env[LAUNCH]}
            async with self.running(command, self._confinement.workspace, env):
                yield nullcontext((incoming, _Outgoing(self)))

    def handle_line(self, line: str) -> None:
        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._received.send_nowait(SessionMessage(message))

    def handle_end(self) -> None:
        self._received.close()


class _Outgoing:
    """The stream to which the SDK writes the messages for the server."""

    def __init__(self, link: StdioLink) -> None:
        self._link = link

    async def send(self, item: SessionMessage, /) -> None:
        self._link.write(item.message.model_dump_json(by_alias=True, exclude_unset=True))

    async def aclose(self) -> None:
        """Does nothing, because `StdioLink` closes the pipe."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
