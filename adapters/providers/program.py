"""Runs an outside agent's process until it has ended, and reports faults as `ProviderFailure`."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from ...domain.presets.providers import ProviderFailure, ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.results import StopReason
from ...engine.inputs.redaction import SHORTEST_FROM_ENVIRONMENT, Redactor
from ...engine.ports import Task
from ..host.line_process import LineProcess

FIRST_WORD_SECONDS = 60.0
MOST_UNREAD = 1000


class AgentProcess(LineProcess):
    """A connection to an outside agent's program, which exchanges one JSON object per line.

    If the adapter sets `cancel_message`, that message is sent to the program when the run is
    cancelled.
    """

    def __init__(self, task: Task, spec: ProviderSpec) -> None:
        passed = [task.env.get(name, "") for name in spec.env]
        hidden = [value for value in passed if len(value) >= SHORTEST_FROM_ENVIRONMENT]
        super().__init__("JSON", Redactor(hidden, os.environ))
        self.cancel_message: JsonObject | None = None
        self._task, self._silence = task, spec.silence_seconds
        self._unread: asyncio.Queue[JsonObject | None] = asyncio.Queue()
        self._gone: asyncio.Future[None] = self._loop.create_future()

    def send(self, message: JsonObject) -> None:
        self.write(json.dumps(message))

    async def receive(self) -> JsonObject:
        """Returns the next message. Raises `ProviderFailure` if the program ends or is silent."""
        limit = self._silence if self._got_valid_line else min(self._silence, FIRST_WORD_SECONDS)
        if self._unread.empty():
            self._stdout.resume_reading()
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                if (message := await self._unread.get()) is not None:
                    return message
        raise self.failure(self.ended or f"it was silent for {limit:g} s")

    async def ask(self, tool: str, arguments: Mapping[str, Any]) -> bool:
        """Asks for permission through `Task.ask`, and returns False if the program ends meanwhile.

        The time spent waiting for the answer does not count towards the program's silence limit.
        """
        question = asyncio.ensure_future(self._task.ask(tool, arguments))
        try:
            either: list[asyncio.Future[Any]] = [question, self._gone]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return question.done() and question.result()
        finally:
            question.cancel()

    def failure(self, cause: str, stop_reason: StopReason = "error") -> ProviderFailure:
        """Builds a redacted error from `cause`, any invalid output, and the program's stderr."""
        return ProviderFailure(f"{self._hide(cause)}{self.evidence()}", stop_reason)

    def handle_line(self, line: str) -> None:
        if not isinstance(message := json.loads(line), dict):
            raise ValueError
        self._unread.put_nowait(message)
        if self._unread.qsize() > MOST_UNREAD and not self._exited.done():
            self._stdout.pause_reading()

    def handle_end(self) -> None:
        self._unread.put_nowait(None)
        self._gone.set_result(None)


@asynccontextmanager
async def launch(
    task: Task, spec: ProviderSpec, argv: Sequence[str], env: Mapping[str, str] | None = None
) -> AsyncIterator[AgentProcess]:
    """Runs an outside agent's program for the duration of the `async with` block.

    `env` holds default variables, which `task.env` overrides. An error in the block that suggests a
    malformed message, such as a `KeyError`, becomes a `ProviderFailure`.
    """
    if spec.cwd and not os.path.isdir(task.workspace or ""):  # noqa: PTH112
        raise ProviderFailure(
            f"the cwd of provider {spec.name} is {task.workspace}, and there is no such folder"
        )
    program = AgentProcess(task, spec)
    async with program.running(argv, task.workspace, {**(env or {}), **task.env}):
        try:
            yield program
        except asyncio.CancelledError:
            if program.cancel_message:
                program.send(program.cancel_message)
            raise
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"it sent a message that was not understood ({type(error).__name__}: {error})"
            raise program.failure(cause[:1000]) from None
