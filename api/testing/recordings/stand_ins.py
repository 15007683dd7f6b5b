"""The tools that stand in for the recorded ones, and run the tools under test."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

from ...domain import events as e
from ...domain import ids
from ...domain.errors import NotAllowed
from ...domain.values.base import JsonObject
from ...domain.values.tools import ToolSpec
from ...engine.ports import Context, CutShort, Tool, ToolOutput
from .answers import NO_ANSWER, CallInRecording, RecordedAnswers
from .new_ids import NewIds, in_key_order

# A function that calls a tool under test, and may watch that call or refuse it.
RealCall: TypeAlias = Callable[[Tool, JsonObject, Context[Any]], Awaitable[str | ToolOutput]]


class OverlappingCalls:
    """Keeps calls that overlap as far apart as they began in the recording.

    The recorded model takes no time, so a later call would otherwise overtake an earlier one.
    """

    def __init__(self) -> None:
        # For each running call, by the event of its end: the loop's time less the recorded time.
        self._running: dict[asyncio.Event, float] = {}

    @asynccontextmanager
    async def in_its_turn(self, call: CallInRecording) -> AsyncIterator[None]:
        for ended, offset in list(self._running.items()):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(call.began + offset):
                    await ended.wait()
        self._running[own := asyncio.Event()] = asyncio.get_running_loop().time() - call.began
        try:
            yield
        finally:
            own.set()
            del self._running[own]


class RecordedTool:
    """A `Tool` that answers from the record, or that runs `real` wherever the recorded tool ran."""

    def __init__(
        self,
        spec: ToolSpec,
        real: Tool | None,
        call_real: RealCall,
        answers: RecordedAnswers,
        new_ids: NewIds,
        overlapping: OverlappingCalls,
    ) -> None:
        self.spec, self._real, self._calls = spec, real, answers.calls
        self._call_real = call_real
        self._new_ids, self._overlapping = new_ids, overlapping
        # The simulator looks for crash points in the module that a tool comes from.
        self.__module__ = real.__module__ if real else ""

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        # The tool gets the key of the recorded call, because its result may depend on that key.
        key = ids.without_branch(context.idempotency_key)
        recorded = self._calls.get(key, CallInRecording())
        if self._real is None or not recorded.is_of_a_tool:
            return _as_recorded(recorded.result)
        given = self._new_ids.with_new_ids(to_json(recorded.rewritten or arguments).decode())
        context = replace(context, idempotency_key=key)
        async with self._overlapping.in_its_turn(recorded):
            output = await self._call_real(self._real, from_json(given), context)
        if (result := recorded.result) and result.outcome == "unknown":
            raise CutShort
        output = ToolOutput(output) if isinstance(output, str) else output
        text = self._new_ids.with_old_ids(output.text, recorded.made_ids)
        has_returned = result and (result.outcome == "ok" or recorded.own_text != result.text)
        if has_returned and in_key_order(text) == in_key_order(recorded.own_text):
            return _as_recorded(result)._replace(attachments=output.attachments)
        return output._replace(text=text)


def _as_recorded(result: e.ToolFinished | None) -> ToolOutput:
    if result and result.outcome == "unknown":
        raise CutShort
    if result is None or result.outcome != "ok":
        # The model reads the text of one of Retinue's errors with nothing added.
        raise NotAllowed(result.text if result else NO_ANSWER)
    return ToolOutput(result.text, result.attachments)
