"""Runs a program that exchanges one message per line over its standard input and output."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import cast

from ...domain.errors import MissingDependency
from .processes import reap, supervised, with_token
from .reaper import LAUNCH

MESSAGE_BYTES = 16 << 20
MOST_JUNK_LINES = 1000
GRACE_SECONDS = 1.0
TAIL_CHARACTERS = 2000
JUNK_CHARACTERS = 200
# This is far more than an error message shows, so that a secret is still whole when it is redacted.
_KEPT_BYTES = 64 << 10
# After the program exits or closes its output, how long to wait for its last output and exit
# status.
_DRAIN_SECONDS = 0.5


class LineProcess(asyncio.SubprocessProtocol, ABC):
    """The base class for a connection to a line-based program: an MCP server or an outside agent.

    `ended` is empty while messages can still arrive, and afterwards says why they stopped.
    `protocol` is the protocol's name for error messages. `hide` removes secrets from the output
    that `evidence` quotes.
    """

    def __init__(self, protocol: str, hide: Callable[[str], str]) -> None:
        self.ended = ""
        self._protocol, self._hide = protocol, hide
        self._loop = asyncio.get_running_loop()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._line, self._stderr = bytearray(), b""
        self._junk, self._junk_lines = b"", 0
        self._got_valid_line = self._stopping = False

    @abstractmethod
    def handle_line(self, line: str) -> None:
        """Handles one line of output. Raises `ValueError` if the line is not a valid message."""

    @abstractmethod
    def handle_end(self) -> None:
        """Is called once when no more lines will arrive, unless the program is being stopped."""

    @asynccontextmanager
    async def running(
        self, argv: Sequence[str], cwd: Path | None, env: Mapping[str, str]
    ) -> AsyncIterator[None]:
        """Runs the program under a supervisor for the duration of the `async with` block.

        Leaving the block closes the program's input, then terminates the program, then kills it,
        and waits until all its descendants have ended.
        """
        # The program gets a token of its own, because the tokens in `env` also mark the agent's
        # other processes, which must keep running when this program is stopped.
        own_token = secrets.token_hex(8)
        try:
            process, _ = await self._loop.subprocess_exec(
                lambda: self,
                *supervised(argv),
                cwd=cwd,
                env={**env, LAUNCH: with_token(env, own_token)},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise MissingDependency(f"it cannot be started: {error}") from None
        with closing(process):
            try:
                yield
            finally:
                await self._stop(own_token)

    def write(self, line: str) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(f"{line}\n".encode())

    def evidence(self) -> str:
        """Returns text to append to an error: any invalid output, and the end of standard error."""
        text = ""
        if junk := self._redacted(self._junk):
            start = junk[:JUNK_CHARACTERS]
            start = start if start == junk else f"{start.rpartition(' ')[0]} ..."
            text += f"\nIt wrote something that is not {self._protocol}: {start}"
        if stderr := self._redacted(self._stderr):
            tail = stderr[-TAIL_CHARACTERS:]
            tail = tail if tail == stderr else " ".join(["...", *tail.split(None, 1)[1:]])
            text += f"\nIts standard error ends: {tail}"
        return text

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        self._stdout = cast(asyncio.ReadTransport, self._process.get_pipe_transport(1))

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
            self._loop.call_later(_DRAIN_SECONDS, self._end)

    def process_exited(self) -> None:
        self._exited.set_result(None)
        self._loop.call_later(_DRAIN_SECONDS, self._end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _receive(self, line: bytearray) -> None:
        try:
            self.handle_line(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            self._junk = self._junk or bytes(line.strip()[:_KEPT_BYTES])
            self._junk_lines += 1
            if self._junk_lines >= MOST_JUNK_LINES:
                self._end(f"it does not speak {self._protocol}")
        else:
            self._junk, self._junk_lines, self._got_valid_line = b"", 0, True

    def _end(self, cause: str = "") -> None:
        """Records why no more lines will arrive: `cause`, or else how the program ended."""
        if self.ended or self._stopping:
            return
        status = self._process.get_returncode()
        exited = "it closed its output" if status is None else f"it exited with status {status}"
        self.ended = cause or exited
        self.handle_end()
        if cause:
            self._stdout.close()

    async def _stop(self, token: str) -> None:
        self._stopping = True
        self._stdin.close()
        if self._got_valid_line:
            await asyncio.wait([self._exited], timeout=GRACE_SECONDS)
        await reap(token, GRACE_SECONDS)
        # A process that has only just started shows no token yet, so the reaper may have missed it.
        if not self._exited.done():
            with suppress(ProcessLookupError):
                self._process.kill()
            await asyncio.wait([self._exited], timeout=GRACE_SECONDS)
            await reap(token, GRACE_SECONDS)

    def _redacted(self, data: bytes) -> str:
        return self._hide(data.decode(errors="replace")).strip()
