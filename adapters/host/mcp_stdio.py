"""An MCP server as a child process, and the evidence of why it failed."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from typing import Self, cast

import anyio
from mcp import types
from mcp.client import Transport
from mcp.shared.message import SessionMessage

from ...domain.errors import MissingDependency
from ...domain.tools import McpServer
from ...engine.ports import Site
from .placeholders import Placeholders
from .processes import environment, kept, reap
from .reaper import LAUNCH

MESSAGE_BYTES = 16 << 20
MOST_JUNK_LINES = 1000
GRACE_SECONDS = 1.0
TAIL_CHARACTERS = 2000
# Far more than is shown, so that a secret is whole when it is looked for.
_KEPT_BYTES = 64 << 10
_LAST_WORDS_SECONDS = 0.5


class StdioLink(asyncio.SubprocessProtocol):
    """In place of the SDK's own, which hides the exit status and buffers a line without limit."""

    def __init__(self, server: McpServer, site: Site, placeholders: Placeholders) -> None:
        self.ended = ""
        self._server, self._site, self._placeholders = server, site, placeholders
        self._loop = asyncio.get_running_loop()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._line, self._stderr = bytearray(), b""
        self._junk, self._junk_lines = b"", 0
        self._spoke = self._stopping = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Transport]:
        # The site's token also marks the agent's other processes, which must outlive this one.
        own = secrets.token_hex(8)
        env = environment(self._site.env, f"{self._site.token} {own}")
        given = {name: self._placeholders.fill(value) for name, value in self._server.env.items()}
        self._heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](
            math.inf
        )
        with self._heard, incoming:
            try:
                process, _ = await self._loop.subprocess_exec(
                    lambda: self,
                    *kept(self._server.command),
                    cwd=self._site.workspace,
                    env={**env, **given, LAUNCH: env[LAUNCH]},
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise MissingDependency(f"it cannot be started: {error}") from None
            stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
            with closing(process):
                try:
                    yield nullcontext((incoming, _Outgoing(stdin)))
                finally:
                    stdin.close()
                    await self._stop(own)

    def evidence(self) -> str:
        text = ""
        if junk := self._shown(self._junk)[:200]:
            text += f"\nIt wrote something that is not MCP: {junk}"
        if tail := self._shown(self._stderr)[-TAIL_CHARACTERS:]:
            text += f"\nIts standard error ends: {tail}"
        return text

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_KEPT_BYTES:]
            return
        for piece in data.splitlines(keepends=True):
            if self.ended or self._stopping:
                return
            self._line += piece
            if len(self._line) > MESSAGE_BYTES:
                self._end(f"it sent a message of more than {MESSAGE_BYTES >> 20} MiB")
            elif piece.endswith(b"\n"):
                line, self._line = self._line, bytearray()
                self._receive(line)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._loop.call_later(_LAST_WORDS_SECONDS, self._end)

    def process_exited(self) -> None:
        self._exited.set_result(None)
        self._loop.call_later(_LAST_WORDS_SECONDS, self._end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _receive(self, line: bytearray) -> None:
        try:
            text = line.decode(errors="replace")
            message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
        except ValueError:
            self._junk = self._junk or bytes(line.strip()[:_KEPT_BYTES])
            self._junk_lines += 1
            if self._junk_lines >= MOST_JUNK_LINES:
                self._end("it does not speak MCP")
        else:
            self._junk, self._junk_lines, self._spoke = b"", 0, True
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                self._heard.send_nowait(SessionMessage(message))

    def _end(self, cause: str = "") -> None:
        if self.ended or self._stopping:
            return
        status = self._process.get_returncode()
        exited = "it closed its output" if status is None else f"it exited with status {status}"
        self.ended = cause or exited
        self._heard.close()
        if cause and (stdout := self._process.get_pipe_transport(1)):
            stdout.close()

    async def _stop(self, token: str) -> None:
        self._stopping = True
        if self._spoke:
            await asyncio.wait([self._exited], timeout=GRACE_SECONDS)
        await reap(token, GRACE_SECONDS)
        if not self._exited.done():  # In its first instant a process shows no token.
            with suppress(ProcessLookupError):
                self._process.kill()
            await asyncio.wait([self._exited], timeout=GRACE_SECONDS)
            await reap(token, GRACE_SECONDS)

    def _shown(self, data: bytes) -> str:
        return self._placeholders.hide(data.decode(errors="replace")).strip()


class _Outgoing:
    def __init__(self, pipe: asyncio.WriteTransport) -> None:
        self._pipe = pipe

    async def send(self, item: SessionMessage, /) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        if not self._pipe.is_closing():
            self._pipe.write(line.encode())

    async def aclose(self) -> None:
        """The link closes the pipe."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
