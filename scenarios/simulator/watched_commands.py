"""Wraps the engine's commands and waits, to note what they tell the program."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from ...domain.decisions import delegation, mail, resuming, waits
from ...domain.decisions.tool_calls.approvals import ApprovalAnswer
from ...domain.events import CallMade, RecordStarted
from ...engine.commands import Commands
from ...engine.commit.writer import Writer
from ...engine.ports import Model
from ...engine.waits import Waits
from ...projections.views.erasures import Erasure
from .notes import Note
from .process import SimulatedProcess, with_output_point
from .watched_writer import WatchedWriter


class WatchedCommands(Commands):
    """The engine's commands, with a note for each child and message that they acknowledge.

    A step that the program makes durable with `record` also gets a note and crash points.
    """

    def __init__(self, process: SimulatedProcess, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._process = process
        self._writer = cast(Writer, WatchedWriter(process, self._writer, self._calls))

    async def delegate(
        self, root: str, request: delegation.Delegation, model: Model | None = None
    ) -> str:
        await self._block_if_replaced()
        child = await super().delegate(root, request, model)
        self._process.note(Note("child", self._process.position, root, child))
        return child

    async def send(self, sender: str, recipient: str, prompt: mail.Prompt) -> str:
        await self._block_if_replaced()
        message = await super().send(sender, recipient, prompt)
        self._process.note(Note("message", self._process.position, recipient, message))
        return message

    async def resume(self, root: str, agent_id: str, key: str | None) -> resuming.Resumption:
        await self._block_if_replaced()
        agent_id, message = resumed = await super().resume(root, agent_id, key)
        process, position = self._process, self._process.position
        process.note(
            Note("message", position, agent_id, message)
            if message
            else Note("child", position, root, agent_id)
        )
        return resumed

    async def call(self, *arguments: Any, **options: Any) -> CallMade:
        await self._block_if_replaced()
        return await super().call(*arguments, **options)

    async def record(
        self, root: str, intent: RecordStarted, perform: Callable[[], Awaitable[Any]]
    ) -> Any:
        process, name = self._process, intent.name

        async def watched_perform() -> Any:
            position = process.position
            await process.effect_point("launch", f"before {name}")
            safety = "safe" if intent.repeatable else "unsafe"
            process.note(Note("record", position, root, intent.key, f"{safety} {name}"))
            return await with_output_point(process, perform_with_points(), f"after {name}")

        async def perform_with_points() -> Any:
            with process.inside_tool(name, ""):
                return await perform()

        await self._block_if_replaced()
        return await super().record(root, intent, watched_perform)

    async def erase(self, *arguments: Any, **options: Any) -> Erasure:
        await self._block_if_replaced()
        return await super().erase(*arguments, **options)

    async def interrupt(self, *arguments: Any, **options: Any) -> bool:
        await self._block_if_replaced()
        return await super().interrupt(*arguments, **options)

    async def stop(self, *arguments: Any, **options: Any) -> int:
        await self._block_if_replaced()
        return await super().stop(*arguments, **options)

    async def answer(self, approval_id: str, answer: ApprovalAnswer) -> None:
        await self._block_if_replaced()
        await super().answer(approval_id, answer)

    async def answer_question(self, *arguments: Any, **options: Any) -> None:
        await self._block_if_replaced()
        await super().answer_question(*arguments, **options)

    async def signal(self, *arguments: Any, **options: Any) -> None:
        await self._block_if_replaced()
        await super().signal(*arguments, **options)

    async def _block_if_replaced(self) -> None:
        """Blocks forever in a process that has been replaced.

        Only the newest process may give commands. After a thaw, the old process's engine continues
        its work, but its program must not.
        """
        if self._process.replaced:
            await asyncio.Event().wait()


class WatchedWaits(Waits):
    """The engine's waits, with a note for each result that they return to the program."""

    def __init__(self, process: SimulatedProcess, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._process = process

    async def wait(self, *arguments: Any, **options: Any) -> waits.ResultWithSchema:
        return self._note_result(await super().wait(*arguments, **options))

    async def result(self, *arguments: Any, **options: Any) -> waits.ResultWithSchema:
        return self._note_result(await super().result(*arguments, **options))

    def _note_result(self, answer: waits.ResultWithSchema) -> waits.ResultWithSchema:
        result, process = answer[0], self._process
        seen = max(process.position, process.read_up_to)
        process.note(Note("result", seen, result.agent_id, result.run_id, result.status))
        return answer
