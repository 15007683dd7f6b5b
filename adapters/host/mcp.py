"""Connects to MCP servers.

The MCP SDK is an optional dependency. Only the `mcp_*` modules import it, and `connect` loads them
on first use.
"""

from functools import partial
from importlib import import_module
from typing import Protocol

from ...domain.errors import MissingDependency
from ...domain.values.base import JsonObject
from ...domain.values.tools import McpServer, ToolSpec
from ...engine.ports import Confinement, ToolOutput
from ..threads import in_thread


class Connection(Protocol):
    """A connection to one MCP server, which any asyncio task may use and close.

    The connection must be closed even when it is no longer `alive`.
    """

    @property
    def tools(self) -> tuple[ToolSpec, ...]: ...

    @property
    def instructions(self) -> str: ...

    @property
    def alive(self) -> bool: ...

    async def call(self, name: str, arguments: JsonObject) -> ToolOutput:
        """Calls a tool and returns its result. `name` is the server's name for the tool."""

    async def close(self) -> None: ...


async def connect(server: McpServer, confinement: Confinement) -> Connection:
    """Connects to a server and lists its tools.

    On failure, raises `MissingDependency` and leaves nothing running.
    """
    try:
        # The import takes about a second, so it runs in a thread, where it does not block other
        # agents.
        await in_thread(partial(import_module, "mcp"))
        from .mcp_session import McpSession
    except ImportError:
        raise MissingDependency(
            f"The MCP server {server.name} needs the MCP SDK: pip install 'retinue[mcp]'"
        ) from None
    session = McpSession(server, confinement)
    await session.open()
    return session
