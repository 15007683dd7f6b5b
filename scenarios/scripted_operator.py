"""Acts as the operator of a scenario: sends its prompt, and takes each of its actions once."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..domain import events as e
from ..domain.decisions.delegation import Delegation
from ..domain.decisions.mail import Prompt
from ..domain.decisions.teams.membership import TeamMembership
from ..domain.decisions.tool_calls.approvals import ApprovalAnswer
from ..domain.errors import ApprovalSettled, BudgetExceeded, Refusal
from ..domain.ids import digest
from ..domain.values.base import JsonObject
from ..engine.commit.store_view import StoreView
from ..engine.ports import Model
from ..engine.runtime import Runtime
from ..projections.views.questions import open_questions
from .format import Action, Scenario
from .labels import LabelledAgents, labelled

# The first event of each of these actions holds the action's key.
_WITH_A_KEY = ("send", "resume", "delegate", "call", "team", "record", "signal")


class ScriptedOperator:
    """The operator of one tree. The log shows which actions were taken before a crash."""

    def __init__(
        self, scenario: Scenario, runtime: Runtime, agents: LabelledAgents, root: str, model: Model
    ) -> None:
        self._scenario, self._runtime, self._commands = scenario, runtime, runtime.commands
        self._agents, self._root, self._model = agents, root, model
        # The markers in the events of each label, and the version up to which those were read.
        self._done, self._read_until = Counter[tuple[str, str]](), Counter[str]()

    async def act(self) -> None:
        scenario = self._scenario
        prompt = self._prompt(scenario.prompt, digest("prompt"), scenario.output_schema)
        with suppress(BudgetExceeded):  # A fault may take longer than the deadline allows.
            await self._commands.send(e.OPERATOR, self._root, prompt)
        for index, action in enumerate(scenario.actions):
            with suppress(*([Refusal] if action.optional else [])):
                await self._act_when_due(index, action)

    def _prompt(self, text: str, key: str, schema: JsonObject | None = None) -> Prompt:
        sanitizer = self._runtime.sanitizer
        schema = None if schema is None else sanitizer.json_object(schema, "output_schema")
        return Prompt(parts=sanitizer.prompt([text]), output_schema=schema, key=key)

    async def _act_when_due(self, index: int, action: Action) -> None:
        """Waits for the action's condition and performs the action, unless it is already done."""
        agents, root, done = self._agents, self._root, partial(self._is_done, index)
        await agents.poll(lambda view: done(view) or agents.holds(root, action.when, view))
        await asyncio.sleep(action.seconds)
        if await self._runtime.query(done):
            return
        if action.verb in ("delegate", "call", "team", "record", "signal"):
            await self._act_as_the_root(action, _key(index))
        else:
            await self._act_on(await agents.agent_id(root, action.target), action, index)

    async def _act_as_the_root(self, action: Action, key: str) -> None:
        commands, root = self._commands, self._root
        arguments = await self._agents.resolve_labels(root, action.arguments)
        assert isinstance(arguments, dict)
        if action.delegate:
            prompt, label = self._prompt(action.message or "", key), action.delegate
            child = Delegation(
                route="continuable" if action.route == "teammate" else action.route,
                prompt=prompt,
                label=label,
                budget=action.budget,
                membership=TeamMembership(plan_required=True)
                if action.route == "teammate"
                else None,
            )
            await commands.delegate(root, child)
        elif action.call:
            await commands.call(root, action.call, arguments, key)
        elif action.signal:
            name, value = action.signal, self._stored(action.value)
            signal = e.SignalReceived(name=name, value=value, key=key, by=e.OPERATOR, to=None)
            await commands.signal(root, signal)
        elif action.team:
            member = await self._agents.agent_id(root, action.member)
            await commands.call_team_tool(root, member, action.team, arguments, key)
        else:
            step = e.RecordStarted(key=key, name=action.record or "", repeatable=True)
            await commands.record(root, step, partial(asyncio.sleep, 0, "recorded"))

    async def _act_on(self, target: str, action: Action, index: int) -> None:
        commands, root, done = self._commands, self._root, partial(self._is_done, index)
        if action.send:
            prompt = self._prompt(action.message or "", _key(index))
            prompt = prompt.model_copy(update={"steer": action.steer})
            await commands.send(e.OPERATOR, target, prompt)
        elif action.interrupt:
            await commands.interrupt(root, e.OPERATOR, target, unless=done)
        elif action.stop:
            await commands.stop(root, e.OPERATOR, target, unless=done)
        elif action.resume:
            await commands.resume(root, target, _key(index))
        elif action.budget:
            await commands.set_budget(target, action.budget.model_dump(exclude_unset=True))
        elif action.set_model:
            await commands.set_model(root, target, self._model, by_name=True)
        elif action.acknowledge:
            news = await self._runtime.query(lambda view: list(view.agent(target).inbox.news))
            await commands.acknowledge(target, news)
        elif action.remove_worktree:
            if kept := await self._runtime.query(lambda view: view.directory.get(target).worktree):
                removal = e.WorktreeRemoved(worktree=kept, commit=None, forced=True)
                await commands.remove_worktree([target], removal)
        elif action.answer:
            await self._answer_question(target, done, self._stored(action.value))
        else:
            arguments = self._stored(action.arguments) or None
            answer = ApprovalAnswer(bool(action.approve), e.OPERATOR, arguments=arguments)
            await self._answer_request(target, done, answer)

    def _stored(self, value: Any) -> Any:
        return self._runtime.sanitizer.json_object({"value": value}, "an action's value")["value"]

    async def _answer_question(
        self, target: str, done: Callable[[StoreView], bool], value: Any
    ) -> None:
        """Answers the oldest question of the agent."""

        def oldest(view: StoreView) -> str | None:
            asked = open_questions(view.store, target, view.now)
            own = (each.id for each in asked if each.agent_id == target)
            return None if done(view) else next(own, "")

        if (question_id := await self._runtime.query(oldest)) is not None:
            with suppress(ApprovalSettled):
                await self._commands.answer_question(self._root, question_id, value, e.OPERATOR)

    async def _answer_request(
        self, target: str, done: Callable[[StoreView], bool], answer: ApprovalAnswer
    ) -> None:
        approval_id = await self._runtime.query(
            lambda view: None if done(view) else view.directory.get(target).approval or ""
        )
        if approval_id is not None:
            with suppress(ApprovalSettled):
                await self._commands.answer(approval_id, answer)

    def _is_done(self, index: int, view: StoreView) -> bool:
        """Returns whether the log shows that this action, or a later action, was performed."""
        actions = self._scenario.actions
        for label in dict.fromkeys(action.target for action in actions):
            if entry := labelled(view.directory, self._root, label):
                events = view.history(entry.id, self._read_until[label], entry.version)
                self._done.update([(label, _marker_in(event, entry.id)) for event in events])
                self._read_until[label] = entry.version
        wanted: Counter[tuple[str, str]] = Counter()
        for later, action in enumerate(actions):
            wanted[marker := (action.target, _marker_of(later, action))] += 1
            if later >= index and self._done[marker] >= wanted[marker]:
                return True
        return False


def _key(index: int) -> str:
    return digest(f"action {index}")


def _marker_of(index: int, action: Action) -> str:
    """What the log has once the action is done. An action with no such event is safe to repeat."""
    if action.verb in _WITH_A_KEY:
        return _key(index)
    return "approval" if action.verb in ("approve", "deny") else action.verb


def _marker_in(event: e.DomainEvent, agent_id: str) -> str:
    """Returns what identifies the operator's action that caused this event of the agent.

    The marker is the action's key, or else its verb. Other events give an empty string.
    """
    match event:
        case e.MessageAccepted() | e.CallMade() | e.TeamCommanded() | e.RecordFinished():
            return event.key or ""
        case e.SignalReceived(key=str(key)):
            return key
        case e.RunHalted(by=e.OPERATOR, ending=ending) if ending.status == "interrupted":
            return "interrupt"
        case e.AgentStopped(by=e.OPERATOR, subtree=subtree) if subtree == agent_id:
            return "stop"
        case e.ApprovalAnswered(by=e.OPERATOR):
            return "approval"
        case e.WaitClosed(outcome="answered"):
            return "answer"
        case e.WorktreeRemoved():
            return "remove_worktree"
    return ""
