"""Predicts whether an agent's next step will come in time to read this step from the cache."""

from dataclasses import dataclass

from .bounded_map import BoundedMap
from .outgoing import Outgoing

# A write costs 0.25 more and a read saves 0.9, so a write pays if this share of them is read.
_PAYING_SHARE = 0.25 / 0.9
_FEWEST_SIBLINGS = 3
_LATE_STEPS_IN_A_ROW = 2


@dataclass(slots=True)
class _StepOutcomes:
    """How many agents with the same tools and instructions went on after a step, or ended there."""

    went_on: int = 0
    ended: int = 0


@dataclass(slots=True)
class _LastStep:
    """An agent's latest step, and how many steps up to it came after the cache had expired."""

    number: int
    time: float
    late_in_a_row: int = 0


class NextStepForecast:
    """Learns from one endpoint's requests when a next step is unlikely. There are two signs:

    - The agent's siblings have mostly ended at this step, as when each reads a file and answers.
    - The agent's last steps were too far apart, as when a person answers every ten minutes.
    """

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._outcomes: BoundedMap[tuple[str, int], _StepOutcomes] = BoundedMap()
        self._last_steps: BoundedMap[str, _LastStep] = BoundedMap()

    def is_likely(self, outgoing: Outgoing, now: float) -> bool:
        """Notes the request, and returns whether a next step is likely to read it."""
        request = outgoing.request
        last = self._last_steps.setdefault(request.agent_id, _LastStep(request.step, now))
        if last.number != request.step:
            last.late_in_a_row = last.late_in_a_row + 1 if now - last.time > self._lifetime else 0
        last.number, last.time = request.step, now
        if last.late_in_a_row >= _LATE_STEPS_IN_A_ROW:
            return False
        seen = self._outcomes.get((outgoing.head_digest, request.step))
        if seen is None or seen.ended < _FEWEST_SIBLINGS or _has_answered_before(outgoing):
            return True
        return seen.went_on >= _PAYING_SHARE * (seen.went_on + seen.ended)

    def answered(self, outgoing: Outgoing, *, calls_tools: bool) -> None:
        seen = self._outcomes.setdefault(
            (outgoing.head_digest, outgoing.request.step), _StepOutcomes()
        )
        seen.went_on += calls_tools
        seen.ended += not calls_tools


def _has_answered_before(outgoing: Outgoing) -> bool:
    """Returns whether the agent is in a conversation, which goes on after an answer."""
    answers = [message for message in outgoing.messages if message.role == "assistant"]
    own = answers[-outgoing.request.step :]  # A fork has inherited the earlier ones.
    return any(all(part.type != "tool_call" for part in message.parts) for message in own)
