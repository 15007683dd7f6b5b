"""Runs a recorded tree again on an engine, with the tools that a test gives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from ...bootstrap.options import Options, with_app, with_listed_definitions
from ...bootstrap.python_types import agent_types_in
from ...bootstrap.wiring import Assembly
from ...branching.run import Change, RunningBranch, plan_for
from ...branching.source import SourceTree
from ...branching.terms import BranchChoices
from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.errors import InvalidInput
from ...domain.presets.branching import with_flags_of
from ...domain.values.authority import Policy
from ...domain.values.branches import BranchTerms
from ...domain.values.results import Result
from ...domain.values.tools import ToolSpec
from ...engine.ports import Tool
from ...handles.arguments import as_tools
from .stand_ins import RecordedAnswers, RecordedTool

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
        new_ids: dict[str, str],
        *,
        asks_the_model: bool = False,
    ) -> None:
        given = with_listed_definitions(with_app(given))
        if given.get("for_root"):
            raise InvalidInput(
                "a recording has one root, so pass its tools and deps, and no for_root"
            )
        of_types = (
            t for each in agent_types_in(given.get("definitions")) for t in each.tools or ()
        )
        own = as_tools(given.get("tools") or ())
        self.tools = [*own, *as_tools([t for t in of_types if not isinstance(t, str)])]
        if (builtin := next((t for t in own if t.spec.builtin), None)) and not given.get(
            "workspace"
        ):
            raise InvalidInput(f"{builtin.spec.name} really runs, so name a workspace for it")
        # Nothing that the record says may start a program, wherever the record comes from.
        self._source = replace(source, is_evidence=True)
        self._answers, self._new_ids, self._asks_the_model = answers, new_ids, asks_the_model
        model = source.presets[source.root.preset].model or "recorded"
        # The recorded run was allowed to make the calls that run again.
        allowing = Policy(allow=tuple(dict.fromkeys(t.spec.name for t in self.tools)))
        self.options = cast(
            Options,
            {name: value for name, value in given.items() if name not in _FROM_THE_RECORD}
            | {"model": answers.model(model), "tools": own, "approver": _approve}
            | {"policy": given.get("policy") or allowing},
        )

    @property
    def recorded_tools(self) -> list[ToolSpec]:
        """The specs of the program's tools and the built-in tools, with the latest last."""
        specs = (spec for preset in self._source.presets.values() for spec in preset.tools)
        return [spec for spec in specs if not (spec.is_of_the_engine or spec.mcp)]

    async def start(self, assembly: Assembly, tools: Sequence[Tool]) -> RunningBranch:
        """Makes the branch on this engine's store, or takes it up again after a crash.

        `tools` are the tools that really run: `self.tools`, or wrappers around them.
        """
        source, catalog, specs = self._source, assembly.runtime.catalog, [t.spec for t in tools]
        catalog.add(source.root.id, None, list(self._stand_ins(tools)))
        for name in filter(None, {preset.model for preset in source.presets.values()}):
            catalog.add(source.root.id, self._answers.model(name))
        change = Change(model=self._answers.model("recorded") if self._asks_the_model else None)
        first_commit = next(record.position for record in source.records if record.last)
        choices = BranchChoices(first_commit, effects="run", rerun=tuple(specs))
        run = RunningBranch(plan_for(source, choices, change, self.options), assembly, self.options)
        await run.start(change, names_workspace=bool(self.options.get("workspace")))
        return run

    async def result(self, assembly: Assembly) -> Result[Any] | None:
        """The result of the root's last run, or None if the root has only delegated."""
        return await assembly.runtime.query(lambda view: view.agent(self._source.root.id).result)

    def _stand_ins(self, tools: Sequence[Tool]) -> Iterator[Tool]:
        terms = BranchTerms(id="", rerun=tuple(tool.spec for tool in tools))
        latest = {(spec.builtin, spec.name): spec for spec in self.recorded_tools}
        for recorded in latest.values():
            present = terms.rerun_as(recorded)
            real = next((tool for tool in tools if tool.spec == present), None)
            yield RecordedTool(with_flags_of(present, recorded), real, self._answers, self._new_ids)


async def _approve(approval: Approval) -> bool:
    """Approves every call, because a call that the recorded run did not make is not made here."""
    return True
