"""Plays a scenario on an engine, by acting as its model, providers, tools and operator.

The player works out from the log which steps and actions are already done. After a crash, the
scenario can therefore simply be played again from the start.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from ..adapters.models.scripted import Reply, ScriptedModel
from ..adapters.tools.files import FILE_TOOLS
from ..domain import events as e
from ..domain.decisions.mail import Prompt
from ..domain.decisions.tool_calls.approvals import Approval, ApprovalAnswer
from ..domain.errors import ApprovalSettled, InvalidInput, NotFound
from ..domain.ids import digest
from ..domain.presets.providers import OWN_PROVIDERS, ProviderFailure
from ..domain.values.base import JsonObject
from ..domain.values.messages import ToolCall
from ..domain.values.model_calls import ModelFailure, Request
from ..domain.values.results import StopReason
from ..domain.values.tools import ToolSpec
from ..domain.values.usage import Usage
from ..engine.commit.store_view import StoreView
from ..engine.ports import Context, Task, Tool, ToolOutput
from ..engine.runtime import Runtime
from ..projections.directory.entries import Entry
from ..projections.directory.fold import Directory
from ..projections.tables import Selection
from .fake_host import settings_of
from .format import ANY_LABEL, ROOT, Action, Condition, FakeTool, Scenario, Step

SUMMARY = "A scripted summary."
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.002, 0.25
_STOP_REASONS: dict[str, StopReason] = {"length": "max-tokens", "refusal": "refusal"}


def write_files(scenario: Scenario, workspace: Path) -> None:
    """Creates the scenario's `files` in the workspace."""
    try:
        for name, text in scenario.files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InvalidInput(f"the files of {scenario.name!r} cannot be written: {error}") from None


def labelled(directory: Directory, root_id: str, label: str) -> Entry | None:
    """Returns the first agent of the tree that has this label.

    The label `root` always means the root, whatever the root's name is.
    """
    root = directory.get(root_id)
    if label == ROOT:
        return root
    return next(directory.select(Selection(within=root.path, name=digest(label))), None)


def cut_off(entry: Entry) -> bool:
    """Returns whether the agent is an outside provider's child that ended as `lost` or `killed`.

    Such a child ends in one of these ways when its engine crashes or closes.
    """
    return entry.provider not in (None, *OWN_PROVIDERS) and entry.status in ("lost", "killed")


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

    async def play(self, workspace: Path) -> str:
        """Runs the scenario until its tree is quiet, and returns the root's id."""
        scenario, runtime = self._scenario, self._runtime
        model, tools = await self.equip(workspace)
        settings = settings_of(scenario, model.name, tuple(tool.spec for tool in tools))
        opened = await runtime.commands.open_root(
            self._root_name, settings, scenario.budget, model, tools
        )
        root = opened.id
        await runtime.commands.send(
            e.OPERATOR, root, self._prompt(scenario.prompt, "prompt", scenario.output_schema)
        )
        for index, action in enumerate(scenario.actions):
            await self._act(root, index, action)
        await runtime.waits.quiet(root)
        return root

    async def equip(self, workspace: Path) -> tuple[ScriptedModel, list[Tool]]:
        """Gives the engine its approver, providers and limit. Returns the model and the tools."""
        scenario, runtime = self._scenario, self._runtime
        tools: list[Tool] = [
            _ScriptedTool(name, fake, self._hang) for name, fake in scenario.tools.items()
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

    def _prompt(self, text: str, key: str, schema: JsonObject | None = None) -> Prompt:
        sanitizer = self._runtime.sanitizer
        schema = None if schema is None else sanitizer.json_object(schema, "output_schema")
        return Prompt(parts=sanitizer.prompt([text]), output_schema=schema, key=digest(key))

    async def _act(self, root: str, index: int, action: Action) -> None:
        """Waits for the action's condition and performs the action, unless it is already done."""
        runtime, key = self._runtime, f"action {index}"
        done = partial(self._is_done, root, index)
        await self._poll(lambda view: done(view) or self._holds(root, action.when, view))
        await asyncio.sleep(action.seconds)
        if await runtime.query(done):
            return
        target = await self._agent_id(root, action.target)
        if action.message is not None:
            await runtime.commands.send(e.OPERATOR, target, self._prompt(action.message, key))
        elif action.interrupt:
            await runtime.commands.interrupt(root, e.OPERATOR, target, unless=done)
        elif action.stop:
            await runtime.commands.stop(root, e.OPERATOR, target, unless=done)
        elif action.resume:
            await runtime.commands.resume(root, target, digest(key))
        else:
            approval_id = await runtime.query(
                lambda view: None if done(view) else view.directory.get(target).approval or ""
            )
            if approval_id is not None:
                with suppress(ApprovalSettled):
                    await runtime.commands.answer(
                        approval_id, ApprovalAnswer(bool(action.approve), e.OPERATOR)
                    )

    def _is_done(self, root: str, index: int, view: StoreView) -> bool:
        """Returns whether the log shows that this action, or a later action, was performed."""
        actions = self._scenario.actions
        done: Counter[tuple[str, str]] = Counter()
        for label in dict.fromkeys(action.target for action in actions):
            if entry := labelled(view.directory, root, label):
                done.update(
                    (label, _action_marker(event, entry.id))
                    for event in view.history(entry.id, 0, entry.version)
                )
        wanted: Counter[tuple[str, str]] = Counter()
        for later, action in enumerate(actions):
            marker = digest(f"action {later}") if action.send or action.resume else _verb(action)
            wanted[action.target, marker] += 1
            if later >= index and done[action.target, marker] >= wanted[action.target, marker]:
                return True
        return False

    async def _respond(self, request: Request) -> Reply:
        """Acts as the model, and returns the scripted reply to a request."""
        if request.summarising:
            return Reply(SUMMARY)
        root = await self._runtime.query(lambda view: view.directory.get(request.agent_id).root)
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
            ToolCall(id="", name=name, arguments=await self._resolve_labels(root, arguments or {}))
            for call in step.calls
            for name, arguments in call.items()
        ]
        usage = None if step.tokens is None else Usage(output_tokens=step.tokens, cost_usd=None)
        return Reply([step.say, *calls] if step.say else calls, step.finish, usage)

    async def run(self, task: Task) -> str:
        """Acts as an outside provider, and takes all the steps of the child's script in order.

        The provider asks for permission for each tool call.
        """
        entry = await self._runtime.query(lambda view: view.directory.get(task.agent_id))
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
            await self._poll(partial(self._holds, root, step.when))
        await asyncio.sleep(step.seconds)

    async def _resolve_labels(self, root: str, arguments: JsonObject | str) -> JsonObject | str:
        """Replaces a label in a tool call's arguments with the id of the labelled agent.

        The label may be the value of `agent_id`, or the start of a `request_id` like `ada-plan1`.
        """
        if isinstance(arguments, str):
            return arguments
        with suppress(NotFound):
            if isinstance(label := arguments.get("agent_id"), str):
                return arguments | {"agent_id": await self._agent_id(root, label)}
            if isinstance(request := arguments.get("request_id"), str):
                label, _, which = request.rpartition("-")
                return arguments | {"request_id": f"{await self._agent_id(root, label)}-{which}"}
        return arguments

    async def _agent_id(self, root: str, label: str) -> str:
        if entry := await self._runtime.query(lambda view: labelled(view.directory, root, label)):
            return entry.id
        raise NotFound(f"no agent is labelled {label!r} yet; wait for it with `when`")

    async def _poll(self, predicate: Callable[[StoreView], bool]) -> None:
        pause = FIRST_POLL_SECONDS
        while not await self._runtime.query(predicate):
            await asyncio.sleep(pause := min(2 * pause, LONGEST_POLL_SECONDS))

    def _holds(self, root: str, condition: Condition, view: StoreView) -> bool:
        return all(
            self._is_in_state(labelled(view.directory, root, label), state)
            for label, state in condition.items()
        )

    def _is_in_state(self, entry: Entry | None, state: str) -> bool:
        if entry is None:
            return False
        if cut_off(entry):  # The child will never reach the state, so stop waiting for it.
            return True
        if state == "hanging":
            return self._hanging[entry.id] > 0
        if state == "working":
            return entry.run is not None
        return state == (entry.activity if entry.run else entry.status)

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


def _verb(action: Action) -> str:
    return "interrupt" if action.interrupt else "stop" if action.stop else "answer"


def _action_marker(event: e.DomainEvent, agent_id: str) -> str:
    """Returns what identifies the operator's action that caused this event of the agent.

    The marker is a message's key, or else the action's verb. Other events give an empty string.
    """
    match event:
        case e.MessageAccepted(key=str(key)):
            return key
        case e.RunHalted(by=e.OPERATOR, ending=ending) if ending.status == "interrupted":
            return "interrupt"
        case e.AgentStopped(by=e.OPERATOR, subtree=subtree) if subtree == agent_id:
            return "stop"
        case e.ApprovalAnswered(by=e.OPERATOR):
            return "answer"
    return ""


class _ScriptedTool:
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
        await asyncio.sleep(self._fake.seconds)
        if self._fake.hang:
            await self._hang(context.agent_id)
        if self._fake.raises is not None:
            raise RuntimeError(self._fake.raises)
        return self._fake.returns


class _InWorkspace:
    """Wraps a file tool so that it works in the scenario's temporary folder.

    Setting the folder as the root's workspace would store its random name in the log, and two runs
    could then never produce the same log.
    """

    def __init__(self, tool: Tool, workspace: Path) -> None:
        self._tool, self._workspace, self.spec = tool, workspace, tool.spec

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        return await self._tool.call(arguments, replace(context, workspace=self._workspace))
