"""What this engine owes an agent after a commit, as values that can leave the store's thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from ...domain.aggregates.agent import Agent
from ...domain.aggregates.resources import Resource
from ...domain.decisions.agent_loop import alarm
from ...domain.decisions.outcomes import Intent, open_intents
from ...domain.decisions.runs import preset_in_force
from ...domain.decisions.tool_calls.approvals import Approval, pending
from ...domain.decisions.tool_calls.permissions import hooks_at_the_end
from ...domain.decisions.toolsets import Offer, for_request, offer
from ...domain.events import Cut
from ...domain.ids import call_id
from ...domain.presets.preset import Preset
from ...domain.presets.providers import ProviderSpec, asked_about
from ...domain.values.base import JsonObject
from ...domain.values.messages import Message
from ...domain.values.model_calls import Request
from ...domain.values.permission_rules import Subject
from ...domain.values.resources import Checkout
from ...domain.values.tools import Hook, ToolSpec
from ...projections.conversation.summaries import asked
from ..ports import Host, Site
from .unit_of_work import Head

_PROGRAMS = ("processes", "mcp")


@dataclass(slots=True)
class ModelCall:
    """The request is the first `length` of `messages`, which may grow before it is built."""

    intent: Intent
    root: str
    label: str
    step: int
    attempt: int
    offer: Offer
    messages: list[Message]
    length: int
    cut: Cut | None

    def request(self) -> Request:
        preset = self.offer.preset
        return Request(
            self.intent.agent,
            self.label,
            self.step,
            self.attempt,
            preset.model or "",
            self.offer.instructions,
            tuple(self.messages[: self.length]),
            tuple(self.offer.tools.values()),
            preset.effort,
            self.cut is not None,
        )


@dataclass(slots=True)
class Place:
    """Where an effect happens. `token` is that of the resource that owns what it starts."""

    root: str
    agent_id: str
    label: str
    preset: Preset
    workspace: str | None
    token: str

    def site(self, host: Host) -> Site:
        preset = self.preset
        return Site(
            None if self.workspace is None else Path(self.workspace),
            self.token,
            preset.env,
            any(layer.sandbox for layer in (*host.managed(), *preset.layers)),
            (*host.protected, *map(Path, preset.protected)),
            preset.definition.memory if preset.definition else None,
        )


@dataclass(slots=True)
class ToolRun:
    """`subjects` are what the gate took the call to act on, and `client` a token for MCP."""

    intent: Intent
    place: Place
    spec: ToolSpec
    arguments: JsonObject
    idempotency_key: str
    output_schema: JsonObject | None
    subjects: tuple[Subject, ...]
    client: str | None


@dataclass(slots=True)
class HookRun:
    """Before the call of `spec`, or with none, at the end of a run."""

    intent: Intent
    place: Place
    hooks: list[Hook]
    spec: ToolSpec | None
    facts: JsonObject


@dataclass(slots=True)
class Question:
    intent: Intent
    approval: Approval


@dataclass(slots=True)
class Provision:
    """A resource to acquire or release. `resource` is a copy, since the original moves on."""

    intent: Intent
    place: Place
    resource: Resource
    checkout: Checkout | None


@dataclass(slots=True)
class OutsideRun:
    intent: Intent
    place: Place
    spec: ProviderSpec
    prompt: str


Wanted: TypeAlias = ModelCall | OutsideRun | ToolRun | HookRun | Question | Provision


@dataclass(slots=True)
class Duty:
    """While `halting`, the effects that can be are cancelled. `tokens` mark the run's programs."""

    root: str
    halting: bool
    effects: list[Wanted]
    alarm: float | None
    tokens: Sequence[str]


def duty(head: Head, agent: Agent) -> Duty:
    effects = [
        _CHORES[intent.chore](head, agent, intent) if intent.chore else _step(head, agent, intent)
        for intent in open_intents(agent)
        if intent.chore != "approval" or _asks_here(head, agent)
    ]
    held = agent.ledger.held() if agent.ledger.resources else ()
    tokens = [each.id for each in held if each.kind in _PROGRAMS and each.state != "releasing"]
    return Duty(agent.root, agent.live_run.ending is not None, effects, alarm(head, agent), tokens)


def _asks_here(head: Head, agent: Agent) -> bool:
    relayed = head.role != "program" and agent.open_approval and agent.open_approval.relayed
    return head.has_approver() and not relayed


def provision(head: Head, agent: Agent, resource: Resource, preset: Preset) -> Provision:
    lent = agent.borrowed if agent.borrowed and head.reaches(agent.borrowed) else None
    origin = lent if resource.kind == "worktree" else agent.worktree
    place = Place(
        agent.root, agent.id, agent.label, preset, origin or preset.workspace, resource.id
    )
    run = agent.run.id if agent.run else ""
    intent = Intent(agent.id, run, resource.at, None, "resource")
    return Provision(intent, place, replace(resource), agent.ledger.checkout)


def _step(head: Head, agent: Agent, intent: Intent) -> ModelCall | ToolRun:
    turn = agent.open_turn
    preset = head.preset(agent.root, turn.preset)
    if intent.call is None:
        messages = asked(head.conversations.of(agent), turn.cut).messages
        return ModelCall(
            intent,
            agent.root,
            agent.label,
            agent.steps,
            agent.attempts,
            for_request(agent, preset, turn.cut, head.rules.wording),
            messages,
            len(messages),
            turn.cut,
        )
    call = turn.running[intent.call]
    assert isinstance(call.arguments, dict)
    spec = offer(agent, preset).tools[call.name]
    client = agent.ledger.find("mcp", preset.server(spec.mcp.server)) if spec.mcp else None
    return ToolRun(
        intent,
        _place(agent, preset),
        spec,
        call.arguments,
        call_id(agent.id, agent.steps - 1, call.index),
        agent.output_schema,
        call.judged.subjects if call.judged else (),
        client.id if client else None,
    )


def _place(agent: Agent, preset: Preset) -> Place:
    processes = agent.ledger.find("processes") if agent.ledger.resources else None
    workspace, token = agent.worktree or preset.workspace, processes.id if processes else ""
    return Place(agent.root, agent.id, agent.label, preset, workspace, token)


def _hooks(head: Head, agent: Agent, intent: Intent) -> HookRun:
    preset, run = preset_in_force(head, agent), agent.live_run
    if (call := agent.due_call) is None:
        status = run.ending.status if run.ending else "completed"
        facts = {"status": status, "last_assistant_message": run.output}
        return HookRun(intent, _place(agent, preset), hooks_at_the_end(agent, preset), None, facts)
    spec = asked_about(call.name) if preset.outside else offer(agent, preset).tools[call.name]
    hooks = [hook for hook in preset.all_hooks if hook.applies("PreToolUse", spec)]
    return HookRun(intent, _place(agent, preset), hooks, spec, {"tool_input": call.arguments})


def _question(head: Head, agent: Agent, intent: Intent) -> Question:
    approval = pending(agent)
    assert approval is not None
    return Question(intent, approval)


def _resource(head: Head, agent: Agent, intent: Intent) -> Provision:
    resource = next(each for each in agent.ledger.held() if each.at == intent.version)
    return provision(head, agent, resource, preset_in_force(head, agent))


def _outside(head: Head, agent: Agent, intent: Intent) -> OutsideRun:
    preset, prompt = preset_in_force(head, agent), head.conversations.of(agent).messages[0].text
    assert preset.outside is not None
    return OutsideRun(intent, _place(agent, preset), preset.outside, prompt)


_CHORES: dict[str, Callable[[Head, Agent, Intent], Wanted]] = {
    "hooks": _hooks,
    "approval": _question,
    "resource": _resource,
    "provider": _outside,
}
