"""Notices from a server's count of tokens that the server has cut a prompt short."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_ai.usage import RequestUsage

from ...domain.values.messages import BYTES_PER_TOKEN, Message
from .bounded_map import BoundedMap
from .outgoing import Outgoing

log = logging.getLogger("retinue.models")

# No server has a context this small, so a lower count is wrong for another reason.
_SMALLEST_CONTEXT = 500


class _CountedRequest(NamedTuple):
    """The server's count for an agent's latest request, and what that request held."""

    tokens: int
    messages: int
    digests: tuple[str, str]


class CutPromptWarning:
    """Warns once if a server counts far fewer tokens than it was sent, as Ollama does when it cuts.

    Tokenizers differ, so the count is compared with the number of words, which none goes below.
    A count that is a power of two is suspect sooner, because it is the usual size of a context.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._warned = False
        self._previous: BoundedMap[str, _CountedRequest] = BoundedMap()

    def check(self, outgoing: Outgoing, used: RequestUsage) -> None:
        # Some servers leave the cached tokens out of their count.
        counted = used.input_tokens + used.cache_read_tokens
        if self._warned or counted < _SMALLEST_CONTEXT:
            return
        fewest = _fewest_tokens(outgoing.messages) + _words(outgoing.instructions)
        is_a_context_size = counted.bit_count() == 1
        is_short = counted < 0.75 * outgoing.tokens and (
            is_a_context_size or counted < 0.75 * fewest
        )
        if is_short or (not used.cache_read_tokens and self._has_stalled(outgoing, counted)):
            self._warned = True
            log.warning(
                "The server of %s counted %d tokens in a prompt of about %d, so it has probably "
                "cut the prompt. Give the server a larger context, or set the limit context_tokens "
                "to the size of its context, so that Retinue summarises in time.",
                self._name,
                used.input_tokens,
                outgoing.tokens,
            )

    def _has_stalled(self, outgoing: Outgoing, counted: int) -> bool:
        """Returns whether the agent's conversation has grown, and the count has not."""
        agent, length = outgoing.request.agent_id, len(outgoing.messages)
        previous = self._previous.get(agent)
        digests = outgoing.head_digest, outgoing.digests[-1]
        self._previous.put(agent, _CountedRequest(counted, length, digests))
        if previous is None or previous.messages >= length or counted >= outgoing.tokens:
            return False
        if previous.digests != (outgoing.head_digest, outgoing.digests[previous.messages]):
            return False
        added = outgoing.messages[previous.messages :]
        # Servers drop the reasoning of earlier turns, which lowers the count for a new turn.
        if outgoing.reasoning and any(message.role == "user" for message in added):
            return False
        growth = _fewest_tokens(added)
        return growth >= 200 and counted - previous.tokens < growth / 4


def _fewest_tokens(messages: Sequence[Message]) -> int:
    return sum(_words(message.text) for message in messages)


def _words(text: str) -> int:
    return min(len(text.split()), len(text) // BYTES_PER_TOKEN)
