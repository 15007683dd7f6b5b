"""Judges whether a refusal in unknown words means that the request was too long.

A wrong "yes" replaces a history with a summary for nothing. A wrong "no" fails every later turn,
because each turn repeats the history. So the answer is "yes" in two cases:

- The request is larger than any that the endpoint has answered with these settings, and nothing
  else is a likely cause: the same tools have been answered, or there are no settings or MCP tools.
- The agent's previous turn got no answer either. This is tried once.

Such a request is first sent once more as it is, because the refusal may not be repeated. The
summary's request then tests the diagnosis. If the server refuses a small request too, no summary is
made, and the original request fails with the server's words when it is sent again.
"""

from dataclasses import dataclass

from ...domain.values.messages import BYTES_PER_TOKEN
from ...domain.values.model_calls import FailureKind, Request
from ...projections.conversation.summaries import SMALLEST_ROOM
from .bounded_map import BoundedMap
from .digests import digest
from .outgoing import Outgoing

_SMALLEST_BYTES = (SMALLEST_ROOM + 100) * BYTES_PER_TOKEN
_MOST_DIAGNOSES = 4


@dataclass(slots=True)
class _Refusals:
    """The unexplained refusals that one agent has had since its last answer."""

    last_size: int = 0
    was_repeated: bool = False
    diagnoses: int = 0
    summary_bytes: int | None = None


class OverflowJudge:
    """Compares the sizes of the requests that one endpoint refuses with those that it answered."""

    def __init__(self) -> None:
        self._largest: BoundedMap[str, int] = BoundedMap()
        self._answered_tools: BoundedMap[tuple[str, str], bool] = BoundedMap()
        self._refusals: BoundedMap[str, _Refusals] = BoundedMap()

    def answered(self, outgoing: Outgoing) -> None:
        request, settings = outgoing.request, _settings_digest(outgoing.request)
        self._largest.put(settings, max(outgoing.size, self._largest.get(settings) or 0))
        self._answered_tools.put((settings, outgoing.tools_digest), True)
        if not request.summarising:
            self._refusals.pop(request.agent_id)
        elif refusals := self._refusals.get(request.agent_id):
            refusals.summary_bytes = None

    def summary_bytes(self, request: Request) -> int | None:
        """The length to which this request must be cut, if it is for a summary and was refused."""
        refusals = self._refusals.get(request.agent_id) if request.summarising else None
        return refusals.summary_bytes if refusals else None

    def judge(self, outgoing: Outgoing) -> FailureKind:
        request, settings = outgoing.request, _settings_digest(outgoing.request)
        refusals = self._refusals.setdefault(request.agent_id, _Refusals())
        largest = self._largest.get(settings)
        if request.summarising:
            return _judge_summary(outgoing, refusals, largest)
        size, previous = outgoing.size, refusals.last_size
        refusals.last_size = size
        can_summarise = len(outgoing.messages) > 1 and outgoing.sizes[-1] >= _SMALLEST_BYTES
        if not can_summarise or refusals.diagnoses >= _MOST_DIAGNOSES:
            return "permanent"
        is_larger = size > (largest or 0)
        if refusals.diagnoses:
            # Another summary makes sense only if the last one helped, or there is a new message.
            too_long = is_larger and not 0.9 * previous <= size <= previous
        else:
            is_known_good = (settings, outgoing.tools_digest) in self._answered_tools
            is_plain = not request.settings and not any(tool.mcp for tool in request.tools)
            too_long = (is_larger and (is_known_good or is_plain)) or outgoing.follows_a_failure
        if too_long and not refusals.was_repeated:
            refusals.was_repeated = True
            return "adjusted"
        refusals.diagnoses += too_long
        return "context-full" if too_long else "permanent"


def _judge_summary(outgoing: Outgoing, refusals: _Refusals, largest: int | None) -> FailureKind:
    """Judges a refused request for a summary.

    The engine makes such a request only a quarter smaller each time. If the server has never
    answered, it may be refusing everything, so the request is cut much faster to find that out.
    """
    if outgoing.sizes[-1] > 1.1 * _SMALLEST_BYTES:
        if largest is None:
            refusals.summary_bytes = max(outgoing.sizes[-1] // 4, _SMALLEST_BYTES * 3 // 4)
            return "adjusted"
        if outgoing.size > largest:
            return "context-full"
    refusals.summary_bytes = None
    return "permanent"


def _settings_digest(request: Request) -> str:
    return digest(request.effort, request.settings)
