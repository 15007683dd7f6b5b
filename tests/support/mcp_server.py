"""A real MCP server for tests.

As a script, it serves on stdio. With `--http`, it serves on loopback and prints its URL.
"""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


def stdio_server(name="calc", **fields):
    """Returns the configuration that starts this server on stdio."""
    from retinue.domain.values.tools import McpServer

    return McpServer(name=name, command=(sys.executable, __file__), **fields)


@contextmanager
def http_server(cwd):
    """Starts this server on HTTP in the folder `cwd`, and yields its URL and its process."""
    command = [sys.executable, __file__, "--http"]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.kill()


def _build():
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server = MCPServer("calc", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    @server.tool()
    def note(text: str) -> str:
        """Appends a line to notes.txt."""
        with Path("notes.txt").open("a") as notes:
            notes.write(text + "\n")
        return "noted"

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def env(name: str) -> str:
        """Gives an environment variable."""
        return os.environ.get(name, "unset")

    @server.tool()
    def fail() -> str:
        """Always fails."""
        raise ToolError("it broke")

    @server.tool()
    async def hang() -> str:
        """Never answers. The file `hanging` holds the server's process id until it is cancelled."""
        Path("hanging").write_text(str(os.getpid()))
        try:
            return await asyncio.Future()
        finally:
            Path("hanging").unlink(missing_ok=True)

    return server


def _serve_http():
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    config = uvicorn.Config(_build().streamable_http_app(), log_level="critical")
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    _serve_http() if "--http" in sys.argv else _build().run()
