"""Connects to MCP servers. The SDK is an extra, so only the modules behind this one import it."""

from functools import partial
from importlib import import_module
from typing import Protocol

from ...domain.errors import MissingDependency
from ...domain.values.base import JsonObject
from ...domain.values.tools import McpServer, ToolSpec
from ...engine.ports import Confinement
from ..threads import in_thread


class Connection(Protocol):
    """Any task may use it and close it. It must be closed even when it is no longer `alive`."""

    @property
    def tools(self) -> tuple[ToolSpec, ...]: ...

    @property
    def alive(self) -> bool: ...

    async def call(self, name: str, arguments: JsonObject) -> str:
        """`name` is the server's own name for the tool."""

    async def close(self) -> None: ...


async def connect(server: McpServer, confinement: Confinement) -> Connection:
    """A connection with its tools listed, or `MissingDependency` and nothing left running."""
    try:
        # The import takes a second, for which other agents should not have to stand still.
        await in_thread(partial(import_module, "mcp"))
        from .mcp_session import McpSession
    except ImportError:
        raise MissingDependency(
            f"The MCP server {server.name} needs the MCP SDK: pip install 'retinue[mcp]'"
        ) from None
    session = McpSession(server, confinement)
    await session.open()
    return session
