"""Holds one MCP client open, and turns the SDK's failures into Retinue's errors."""

import asyncio
import logging
from pathlib import Path

import anyio
import mcp
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from ...domain.errors import MissingDependency, RetinueError, explain
from ...domain.values.base import JsonObject
from ...domain.values.messages import truncate
from ...domain.values.tools import McpServer, ToolSpec
from ...engine.ports import Confinement, ToolOutput
from .mcp_http import HttpLink
from .mcp_stdio import StdioLink
from .mcp_tools import (
    DESCRIPTION_BYTES,
    MalformedToolFilter,
    attachments_of,
    list_tools,
    result_text,
)
from .placeholders import Placeholders

SILENCE_SECONDS = 600.0
CAUSE_BYTES = 1024

# The SDK logs what servers send, so its records are kept out of the application's logs. The SDK's
# session uses a logger named just "client", which other code may use too, so that logger is
# filtered by source file.
_SDK = str(Path(mcp.__file__).parent)
logging.getLogger("client").addFilter(lambda record: not record.pathname.startswith(_SDK))
for _name in ("mcp.client", "mcp.shared"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class McpSession:
    """A `Connection` that uses the MCP SDK's client.

    A dedicated asyncio task holds the client open, because an anyio context must be exited by the
    task that entered it.
    """

    def __init__(self, server: McpServer, confinement: Confinement) -> None:
        self.tools: tuple[ToolSpec, ...] = ()
        self.instructions = ""
        self._server = server
        self._placeholders = Placeholders()
        self._link = (
            HttpLink(server, self._placeholders)
            if server.url
            else StdioLink(server, confinement, self._placeholders)
        )
        self._client: Client | None = None
        self._cause = ""
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.timeout)
        self._connect_finished = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(), name=f"retinue-mcp-{server.name}")

    @property
    def alive(self) -> bool:
        return self._client is not None and not self._cause and not self._link.ended

    async def open(self) -> None:
        """Waits until the tools are listed. Raises `MissingDependency` if connecting fails."""
        try:
            await self._connect_finished.wait()
        except asyncio.CancelledError:
            await self.close()
            raise
        if self._client is None:
            raise MissingDependency(self._error_message("is not available", self._cause))

    async def call(self, name: str, arguments: JsonObject) -> ToolOutput:
        if self._client is None or not self.alive:
            raise RetinueError(self._error_message("is gone", self._cause))
        silence = asyncio.timeout(SILENCE_SECONDS)

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            silence.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)

        try:
            async with silence:
                result = await self._client.call_tool(
                    name, arguments, progress_callback=on_progress
                )
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._cause = self._cause or _describe(error)
            raise RetinueError(self._error_message("is gone", self._cause)) from None
        except Exception as error:
            silent = f"it was silent for {SILENCE_SECONDS:g} s"
            cause = silent if silence.expired() else _describe(error)
            raise RetinueError(self._error_message(f"failed at {name}", cause)) from None
        text = self._placeholders.hide(result_text(result))
        if result.is_error:
            raise RetinueError(text or f"The tool {name} failed and gave no reason.")
        return ToolOutput(text, attachments_of(result))

    async def close(self) -> None:
        self._cause = self._cause or "the connection was closed"
        self._scope.cancel()
        await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        """Connects, lists the tools, and then keeps the client open until `close` or a failure."""
        try:
            async with self._link.open() as transport:
                with self._scope:
                    hide = self._placeholders.hide
                    middleware = [MalformedToolFilter(self._server.name, hide)]
                    async with Client(
                        transport, cache=None, validate_tool_results=False, middleware=middleware
                    ) as client:
                        self.tools = await list_tools(client, self._server.name, hide)
                        self.instructions = truncate(
                            hide(client.instructions or ""), DESCRIPTION_BYTES
                        )
                        self._client, self._scope.deadline = client, float("inf")
                        self._connect_finished.set()
                        await anyio.sleep_forever()
            if self._client is None and not self._link.ended:
                self._cause = f"it listed no tools within {self._server.timeout:g} s"
        except Exception as error:
            self._cause = self._cause or _describe(error)
        finally:
            self._cause = self._cause or "the connection was closed"
            self._connect_finished.set()

    def _error_message(self, what: str, cause: str) -> str:
        cause = truncate(self._placeholders.hide(self._link.ended or cause), CAUSE_BYTES)
        return f"The MCP server {self._server.name} {what}: {cause}{self._link.evidence()}"


def _describe(error: BaseException) -> str:
    """Describes an error without repeating a parser's own message.

    A parser quotes a truncated piece of its input, and redaction would not recognise a secret that
    was cut in two.
    """
    match error:
        case BaseExceptionGroup():
            return _describe(error.exceptions[0])
        case ConnectionClosedError(__cause__=BaseException() as cause):
            return _describe(cause)
        case ValidationError():
            return f"its answer is not valid MCP ({explain(error)})"
        case MCPError(code=types.PARSE_ERROR):
            return "its answer is not valid MCP"
        case MCPError() | RetinueError():
            return str(error)
        case _:
            return f"{type(error).__name__}: {error}".removesuffix(": ")
