"""Plays a scenario on an engine, by acting as its model, providers, tools and operator.

The player works out from the log which steps and actions are already done. After a crash, the
scenario can therefore simply be played again from the start.
"""

import asyncio
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from ..adapters.models.scripted import Reply, ScriptedModel
from ..adapters.tools.files import FILE_TOOLS
from ..domain import events as e
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.errors import InvalidInput
from ..domain.presets.providers import ProviderFailure
from ..domain.values.base import JsonObject
from ..domain.values.messages import ToolCall
from ..domain.values.model_calls import ModelFailure, Request
from ..domain.values.results import StopReason
from ..domain.values.usage import Usage
from ..engine.ports import Context, Task, Tool, ToolOutput
from ..engine.runtime import Runtime
from .fake_host import settings_of
from .format import ANY_LABEL, ROOT, Scenario, Step
from .labels import LabelledAgents
from .scripted_operator import ScriptedOperator
from .scripted_tool import ScriptedTool

SUMMARY = "A scripted summary."
_STOP_REASONS: dict[str, StopReason] = {"length": "max-tokens", "refusal": "refusal"}


def write_files(scenario: Scenario, workspace: Path) -> None:
    """Creates the scenario's `files` in the workspace."""
    try:
        for name, text in scenario.files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InvalidInput(f"the files of {scenario.name!r} cannot be written: {error}") from None


class Player:
    """Plays one scenario on one engine.

    `hanging` counts, for each agent id, the model calls and tool calls that are hanging as their
    script demands. The simulator passes in a counter that it keeps across restarts.
    """

    def __init__(
        self,
        scenario: Scenario,
        runtime: Runtime,
        root_name: str = ROOT,
        hanging: Counter[str] | None = None,
    ) -> None:
        self._scenario, self._runtime, self._root_name = scenario, runtime, root_name
        self._hanging: Counter[str] = Counter() if hanging is None else hanging
        self._agents = LabelledAgents(runtime, self._hanging)

    async def play(self, workspace: Path) -> str:
        """Runs the scenario until its tree is quiet, and returns the root's id."""
        scenario, runtime = self._scenario, self._runtime
        model, tools = await self.equip(workspace)
        settings = settings_of(scenario, model.name, tuple(tool.spec for tool in tools))
        opened = await runtime.commands.open_root(
            self._root_name, settings, scenario.budget, model, tools
        )
        root = opened.id
        await ScriptedOperator(scenario, runtime, self._agents, root, model).act()
        await runtime.waits.quiet(root)
        if scenario.erase:
            await runtime.commands.erase(lambda _: root, e.OPERATOR, None)
        return root

    async def equip(self, workspace: Path) -> tuple[ScriptedModel, list[Tool]]:
        """Gives the engine its approver, providers and limit. Returns the model and the tools."""
        scenario, runtime = self._scenario, self._runtime
        tools: list[Tool] = [
            ScriptedTool(name, fake, self._hang) for name, fake in scenario.tools.items()
        ]
        tools += [_InWorkspace(tool, workspace) for tool in FILE_TOOLS.values() if scenario.files]
        if scenario.approver not in (None, "defer"):
            runtime.catalog.approver = self.approver
        runtime.catalog.providers |= dict.fromkeys(scenario.providers, self)
        await runtime.limit_models({"*": scenario.model_limit} if scenario.model_limit else {})
        return ScriptedModel(self._respond), tools

    async def approver(self, approval: Approval) -> bool | Literal["always"]:
        """Answers a request for approval as the scenario's `approver` key says."""
        mode = self._scenario.approver
        return "always" if mode == "always" else mode == "approves"

    async def _respond(self, request: Request) -> Reply:
        """Acts as the model, and returns the scripted reply to a request."""
        if request.summarising:
            return Reply(SUMMARY)
        root = await self._agents.query(lambda view: view.directory.get(request.agent_id).root)
        steps = self._script(ROOT if request.agent_id == root else request.label)
        await self._wait_before_step(root, step := _step_for(request, steps))
        received = isinstance(step.hang, str) and any(
            step.hang in each.text for each in request.messages
        )
        if step.hang and not received:
            return Reply(step.say, pause=partial(self._hang, request.agent_id))
        if step.fail and (step.fail.times is None or request.attempt <= step.fail.times):
            failure = ModelFailure(step.fail.kind, "a scripted fault", step.fail.retry_after)
            return Reply(step.say, failure=failure)
        calls = [
            ToolCall(
                id="", name=name, arguments=await self._agents.resolve_labels(root, arguments or {})
            )
            for call in step.calls
            for name, arguments in call.items()
        ]
        usage = None if step.tokens is None else Usage(output_tokens=step.tokens, cost_usd=None)
        return Reply([step.say, *calls] if step.say else calls, step.finish, usage)

    async def run(self, task: Task) -> str:
        """Acts as an outside provider, and takes all the steps of the child's script in order.

        The provider asks for permission for each tool call.
        """
        entry = await self._agents.query(lambda view: view.directory.get(task.agent_id))
        task.identify(f"outside-{entry.label}")
        for step in (steps := self._script(entry.label)):
            await self._wait_before_step(entry.root, step)
            task.stream(step.say)
            if step.hang:
                await self._hang(entry.id)
            if step.fail or step.finish != "stop":
                raise ProviderFailure("a scripted fault", _STOP_REASONS.get(step.finish, "error"))
            task.spend(Usage(output_tokens=step.tokens or 0, cost_usd=None))
            task.say(step.say)
            for name, arguments in (pair for call in step.calls for pair in call.items()):
                if await task.ask(name, given := arguments if isinstance(arguments, dict) else {}):
                    task.did(name, given)
        return steps[-1].say

    def _script(self, label: str) -> list[Step]:
        if not (steps := self._scenario.agents.get(label) or self._scenario.agents.get(ANY_LABEL)):
            raise ModelFailure("permanent", f"the scenario has no script for {label!r}")
        return steps

    async def _wait_before_step(self, root: str, step: Step) -> None:
        if step.when:
            await self._agents.poll(partial(self._agents.holds, root, step.when))
        await asyncio.sleep(step.seconds)

    async def _hang(self, agent_id: str) -> None:
        """Blocks until it is cancelled. In the meantime, the agent is in the state `hanging`."""
        self._hanging[agent_id] += 1
        try:
            await asyncio.Event().wait()
        finally:
            self._hanging[agent_id] -= 1


def _step_for(request: Request, steps: list[Step]) -> Step:
    """Chooses the step that answers a request.

    Steps that are triggered by their `upon` text take priority over the sequence. If several are
    triggered, the first is used, with the tool calls of all of them.
    """
    new_messages = takewhile(
        lambda message: message.role != "assistant", reversed(request.messages)
    )
    received = "\n".join(message.text for message in new_messages)
    if reactions := [step for step in steps if step.upon and step.upon in received]:
        calls = [call for step in reactions for call in step.calls]
        return reactions[0].model_copy(update={"calls": calls})
    sequence = [step for step in steps if not step.upon]
    return sequence[min(request.step, len(sequence) - 1)]


class _InWorkspace:
    """Wraps a file tool so that it works in the scenario's temporary folder.

    Setting the folder as the root's workspace would store its random name in the log, and two runs
    could then never produce the same log.
    """

    def __init__(self, tool: Tool, workspace: Path) -> None:
        self._tool, self._workspace, self.spec = tool, workspace, tool.spec

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        return await self._tool.call(arguments, replace(context, workspace=self._workspace))
