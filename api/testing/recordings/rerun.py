"""Runs a recorded tree again on an engine, with the tools that a test gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from ...bootstrap.options import Options, with_app, with_lists
from ...bootstrap.python_types import agent_types_in
from ...bootstrap.wiring import Assembly
from ...branching.run import Change, RunningBranch, plan_for
from ...branching.source import SourceTree
from ...branching.terms import BranchChoices
from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.errors import InvalidInput
from ...domain.presets.branching import with_flags_of
from ...domain.values.authority import Policy
from ...domain.values.definitions import Definition
from ...domain.values.results import Result
from ...domain.values.tools import ToolSpec
from ...engine.ports import Tool
from ...handles.arguments import as_tools
from .answers import RecordedAnswers
from .new_ids import NewIds
from .stand_ins import OverlappingCalls, RealCall, RecordedTool

# The record takes the place of these options, so a test may pass all the options of its program.
_FROM_THE_RECORD = ("app", "model", "model_settings", "model_limits", "providers", "placement")


class Rerun:
    """A recorded tree with today's options. `options` are those to build the engine from.

    With `asks_the_model`, each request goes to the recorded model, which can then be given faults.
    """

    def __init__(
        self,
        source: SourceTree,
        answers: RecordedAnswers,
        given: Options,
        new_ids: NewIds,
        *,
        asks_the_model: bool = False,
    ) -> None:
        given = with_lists(with_app(given))
        if given.get("for_root"):
            raise InvalidInput(
                "a recording has one root, so pass its tools and deps, and no for_root"
            )
        own = as_tools(given.get("tools") or ())
        builtin = next((tool.spec.name for tool in own if tool.spec.uses_the_workspace), None)
        if builtin and not given.get("workspace"):
            raise InvalidInput(f"{builtin} really runs, so name a workspace for it")
        self._own, self._of_types = own, dict(_tools_of_types(given))
        self.tools = [*own, *(tool for tools in self._of_types.values() for tool in tools)]
        # Nothing that the record says may start a program, wherever the record comes from.
        self._source = replace(source, is_evidence=True)
        self._answers, self.new_ids, self._asks_the_model = answers, new_ids, asks_the_model
        model = source.presets[source.root.preset].model or "recorded"
        # The recorded run was allowed to make the calls that run again.
        allowing = Policy(allow=tuple(dict.fromkeys(t.spec.name for t in self.tools)))
        self.options = cast(
            Options,
            {name: value for name, value in given.items() if name not in _FROM_THE_RECORD}
            | {"model": answers.model(model), "tools": own, "approver": _approve}
            | {"policy": given.get("policy") or allowing},
        )

    @cached_property
    def recorded_tools(self) -> list[ToolSpec]:
        """The specs of the program's tools and the built-in tools, with the latest last."""
        specs = (spec for preset in self._source.presets.values() for spec in preset.tools)
        return [spec for spec in specs if not (spec.is_of_the_engine or spec.mcp)]

    def unrecorded_tools(self) -> list[str]:
        """The names of the given tools that take the place of no recorded tool."""
        used = [self._real_tool(spec) for spec in self.recorded_tools]
        return [tool.spec.name for tool in self.tools if tool not in used]

    async def start(self, assembly: Assembly, call_real: RealCall) -> RunningBranch:
        """Makes the branch on this engine's store, or takes it up again after a crash."""
        source, catalog, rerun = self._source, assembly.runtime.catalog, list[ToolSpec]()
        types, overlapping = {each.owner: each for each in source.definitions}, OverlappingCalls()
        for spec in {(s.owner, s.builtin, s.name): s for s in self.recorded_tools}.values():
            if real := self._real_tool(spec):
                rerun.append(with_flags_of(real.spec, spec))
            present = rerun[-1] if real else spec
            tool = RecordedTool(present, real, call_real, self._answers, self.new_ids, overlapping)
            if spec.owner in types:
                catalog.add_for_type(types[spec.owner], None, [tool])
            else:
                catalog.add(source.root.id if spec.owner else None, None, [tool])
        for name in filter(None, {preset.model for preset in source.presets.values()}):
            catalog.add(source.root.id, self._answers.model(name))
        change = Change(model=self._answers.model("recorded") if self._asks_the_model else None)
        first_commit = next(record.position for record in source.records if record.last)
        choices = BranchChoices(first_commit, effects="run", rerun=tuple(rerun))
        run = RunningBranch(plan_for(source, choices, change, self.options), assembly, self.options)
        await run.start(change, names_workspace=bool(self.options.get("workspace")))
        return run

    async def result(self, assembly: Assembly) -> Result[Any] | None:
        """The result of the root's last run, or None if the root has only delegated."""
        return await assembly.runtime.query(lambda view: view.agent(self._source.root.id).result)

    def _real_tool(self, recorded: ToolSpec) -> Tool | None:
        """The given tool that takes the place of a recorded one.

        A tool in `tools` stands for an agent type's tool only if the root had none of that name.
        """
        of_its_type = self._of_types.get(recorded.owner, [])
        is_shadowed = recorded.is_of_an_agent_type and any(
            each.name == recorded.name and not each.is_of_an_agent_type
            for each in self.recorded_tools
        )
        for tool in (*of_its_type, *([] if is_shadowed else self._own)):
            if tool.spec.builtin == recorded.builtin and {*tool.spec.names} & {*recorded.names}:
                return tool
        return None


def _tools_of_types(options: Options) -> Iterator[tuple[str, list[Tool]]]:
    """Yields the `owner` and the functions of each `AgentType` in the options."""
    for each in agent_types_in(options.get("definitions")):
        functions = [tool for tool in each.tools or () if not isinstance(tool, str)]
        yield Definition.model_construct(name=each.name).owner, as_tools(functions)


async def _approve(approval: Approval) -> bool:
    """Approves every call, because a call that the recorded run did not make is not made here."""
    return True
