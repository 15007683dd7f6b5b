"""The tool that a scenario describes under `tools`."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..domain.errors import OutcomeUnknown, WaitTimeout
from ..domain.values.base import JsonObject
from ..domain.values.tools import ToolSpec
from ..engine.ports import Context
from .format import FakeTool, FakeWait


class ScriptedTool:
    """A `Tool` that behaves as a `FakeTool` describes."""

    def __init__(self, name: str, fake: FakeTool, hang: Callable[[str], Any]) -> None:
        self._fake, self._hang = fake, hang
        self.spec = ToolSpec(
            name=name,
            description="A scripted tool.",
            parameters={"type": "object"},
            effect=fake.effect,
            idempotent=fake.idempotent,
            needs_approval=fake.needs_approval,
        )

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str:
        results = await self._wait(context) if self._fake.waits else []
        await asyncio.sleep(self._fake.seconds)
        if self._fake.hang:
            await self._hang(context.agent_id)
        if self._fake.raises is not None:
            raise RuntimeError(self._fake.raises)
        return " ".join([self._fake.returns, *results])

    async def _wait(self, context: Context[Any]) -> list[str]:
        groups: list[list[FakeWait]] = []
        for wait in self._fake.waits:
            groups.append([*groups.pop(), wait] if wait.together and groups else [wait])
        results = []
        with context._tracking_tasks():
            for group in groups:
                results += await asyncio.gather(*(_result_of(wait, context) for wait in group))
        return results


async def _result_of(wait: FakeWait, context: Context[Any]) -> str:
    try:
        if wait.ask is not None:
            return await context.ask(wait.ask, timeout=wait.timeout)
        if wait.receive is not None:
            return str(await context.receive(wait.receive, timeout=wait.timeout))
        if wait.delegate is not None:
            return (await context.delegate("Go.", label=wait.delegate)).output
        if wait.record is not None:
            return await context.record(wait.record, _step, idempotent=wait.idempotent)
        await context.sleep(wait.sleep or 0)
    except (WaitTimeout, OutcomeUnknown) as error:
        return error.code
    return "slept"


async def _step() -> str:
    return await asyncio.sleep(0.001, "recorded")
