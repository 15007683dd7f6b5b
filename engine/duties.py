"""What this engine owes an agent after a commit, as values that can leave the store's thread."""

from dataclasses import dataclass

from ..domain.agent import Agent
from ..domain.messages import Message
from ..domain.offers import Offer, offer
from ..domain.outcomes import Intent, open_intents
from ..domain.presets import Preset
from ..domain.requests import Request
from ..domain.tools import ToolSpec
from ..domain.turns import alarm
from ..domain.values import JsonObject
from .head import Head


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

    def request(self) -> Request:
        preset = self.offer.preset
        return Request(
            self.intent.agent,
            self.label,
            self.step,
            self.attempt,
            preset.model or "",
            preset.system_prompt,
            tuple(self.messages[: self.length]),
            tuple(self.offer.tools.values()),
        )


@dataclass(slots=True)
class ToolRun:
    intent: Intent
    root: str
    preset: Preset
    spec: ToolSpec
    arguments: JsonObject
    idempotency_key: str
    output_schema: JsonObject | None


@dataclass(slots=True)
class Duty:
    """While `halting`, the effects are to be cancelled instead of carried out."""

    root: str
    halting: bool
    effects: list[ModelCall | ToolRun]
    alarm: float | None


def duty(head: Head, agent: Agent) -> Duty:
    effects = [_effect(head, agent, intent) for intent in open_intents(agent)]
    return Duty(agent.root, agent.live_run.ending is not None, effects, alarm(head, agent))


def _effect(head: Head, agent: Agent, intent: Intent) -> ModelCall | ToolRun:
    turn = agent.open_turn
    offered = offer(agent, head.preset(agent.root, turn.preset))
    if intent.call is None:
        messages = head.conversations.of(agent).messages
        return ModelCall(
            intent,
            agent.root,
            agent.label,
            agent.steps,
            turn.attempts,
            offered,
            messages,
            len(messages),
        )
    call = turn.running[intent.call]
    assert isinstance(call.arguments, dict)
    return ToolRun(
        intent,
        agent.root,
        offered.preset,
        offered.tools[call.name],
        call.arguments,
        f"{agent.id}-s{agent.steps - 1}-c{call.index}",
        agent.output_schema,
    )
