"""Defines `Recording`."""

import asyncio
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

from ...adapters.config.paths import expanded
from ...adapters.store.sqlite import MEMORY
from ...bootstrap.options import Options
from ...bootstrap.wiring import Assembly, assemble, real_ports
from ...branching.source import read_source
from ...domain.errors import InvalidInput, NotAllowed, NotFound
from ...domain.values.base import JsonObject
from ...engine.ports import Context, Tool, ToolOutput
from ...handles.arguments import as_id
from ..calling import outside_any_loop
from . import differences
from .answers import RecordedAnswers
from .new_ids import NewIds
from .rerun import Rerun


class Recording:
    """A recorded tree, to use as a test. It needs no model and no script.

    `source` is an evidence file or a store, which is read once and never changed. `root` names the
    tree if there are several. Call `check`, or pass the recording to `simulate`.
    """

    def __init__(self, source: str | os.PathLike[str], *, root: str | None = None) -> None:
        if not isinstance(source, str | os.PathLike):
            raise InvalidInput("a recording is made from the path of an evidence file, or a store")
        location = os.fspath(source)
        if "://" not in location and not expanded(location).is_file():
            raise NotFound(f"there is no file {location}; `retinue export tree` makes one")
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
        rerun = Rerun(self._tree, self._answers, open_options, NewIds(self._answers.uuids))
        if found := outside_any_loop(lambda: asyncio.run(self._compare(rerun, instructions))):
            raise AssertionError(f"{self._tree.name}: {found}")

    async def _compare(self, rerun: Rerun, instructions: str | None) -> str | None:
        async with assemble(real_ports(MEMORY, "create"), rerun.options) as assembly:
            if found := next(self._in_prompts(rerun, assembly, instructions), None):
                return found
            specs = [tool.spec for tool in rerun.tools]
            results = differences.ResultComparison(self._tree, self._answers, specs, rerun.new_ids)
            look = partial(assembly.runtime.query, results.read_new_results)

            async def until_different(
                tool: Tool, arguments: JsonObject, context: Context[Any]
            ) -> str | ToolOutput:
                results.workspaces.add(str(context.workspace or ""))
                if await look():
                    raise NotAllowed("The test has already found a difference.")
                return await tool.call(arguments, context)

            await (await rerun.start(assembly, until_different)).finish()
            return await look() or results.missing_call()

    def _in_prompts(self, rerun: Rerun, assembly: Assembly, text: str | None) -> Iterator[str]:
        sanitizer, roster = assembly.inputs.sanitizer, assembly.defaults.roster
        if text is not None:
            yield from differences.in_instructions(self._tree, sanitizer.text(text, "instructions"))
        if roster and rerun.options.get("definitions") is not None:
            yield from differences.in_agent_types(self._tree, roster.definitions)
        specs = [sanitizer.spec(tool.spec) for tool in rerun.tools]
        yield from differences.in_tools(rerun.recorded_tools, specs)
