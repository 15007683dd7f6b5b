"""Defines `Recording`."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from ...adapters.store.sqlite import MEMORY
from ...bootstrap.options import Options
from ...bootstrap.wiring import Assembly, assemble, real_ports
from ...branching.source import read_source
from ...domain.errors import InvalidInput, NotAllowed
from ...domain.values.base import JsonObject
from ...engine.ports import Context, Tool, ToolOutput
from ...handles.arguments import as_id
from ..calling import outside_any_loop
from . import differences
from .rerun import Rerun
from .stand_ins import RecordedAnswers


class Recording:
    """A recorded tree, to use as a test. It needs no model and no script.

    `source` is an evidence file or a store, which is read once and never changed. `root` names the
    tree if there are several. Call `check`, or pass the recording to `simulate`.
    """

    def __init__(self, source: str | os.PathLike[str], *, root: str | None = None) -> None:
        location = source if isinstance(source, str) else Path(source)
        self._tree = read_source(location, None if root is None else as_id(root), None)
        self._answers = RecordedAnswers(self._tree)

    def __repr__(self) -> str:
        return f"<Recording of {self._tree.root.label!r} in {self._tree.name}>"

    def check(self, *, instructions: str | None = None, **open_options: Unpack[Options]) -> None:
        """Runs today's tools against the recorded responses, and compares them with the record.

        Raises `AssertionError` with a diff at the first difference. Only what you pass is run and
        compared: `tools`, the root's `instructions`, and the agent types in `definitions`. Every
        other tool answers from the record. The other options, such as `deps`, are those of
        `retinue.open`. This method is synchronous, but you may also call it in an async test.
        """
        __tracebackhide__ = True
        if not isinstance(instructions, str | None):
            raise InvalidInput("instructions must be text")
        rerun = Rerun(self._tree, self._answers, open_options, {})
        if found := outside_any_loop(lambda: asyncio.run(self._compare(rerun, instructions))):
            raise AssertionError(f"{self._tree.name}: {found}")

    async def _compare(self, rerun: Rerun, instructions: str | None) -> str | None:
        async with assemble(real_ports(MEMORY, "create"), rerun.options) as assembly:
            if found := next(self._in_prompts(rerun, assembly, instructions), None):
                return found
            workspace = assembly.defaults.workspace
            results = differences.ResultComparison(self._tree, self._answers, workspace)
            look = partial(assembly.runtime.query, results.read_new_results)
            run = await rerun.start(assembly, partial(_UntilDifferent, look=look))
            await run.finish()
            return await look() or results.missing_call([tool.spec for tool in rerun.tools])

    def _in_prompts(self, rerun: Rerun, assembly: Assembly, text: str | None) -> Iterator[str]:
        sanitizer, roster = assembly.inputs.sanitizer, assembly.defaults.roster
        if text is not None:
            yield from differences.in_instructions(self._tree, sanitizer.text(text, "instructions"))
        if roster and rerun.options.get("definitions") is not None:
            yield from differences.in_agent_types(self._tree, roster.definitions)
        specs = [sanitizer.spec(tool.spec) for tool in rerun.tools]
        yield from differences.in_tools(rerun.recorded_tools, specs)


class _UntilDifferent:
    """Wraps a real tool, so that it does not run once `look` has found a difference."""

    def __init__(self, tool: Tool, look: Callable[[], Awaitable[str | None]]) -> None:
        self._tool, self._look, self.spec = tool, look, tool.spec

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        if await self._look():
            raise NotAllowed("The test has already found a difference.")
        return await self._tool.call(arguments, context)
