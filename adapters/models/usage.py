"""Counts and prices the tokens of a response, and notices when a count shows a cut prompt."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from ...domain.values.messages import BYTES_PER_TOKEN, Message
from ...domain.values.usage import Usage
from .bounded_map import BoundedMap
from .outgoing import Outgoing

log = logging.getLogger("retinue.models")

# No server has a context this small, so a lower count is wrong for another reason.
_SMALLEST_CONTEXT = 500


def is_priced(model: Model) -> bool:
    empty = ai.ModelResponse([], provider_name=model.system, provider_url=model.base_url)
    return _cost(empty, model) is not None


def usage_of(response: ai.ModelResponse, outgoing: Outgoing, model: Model) -> Usage:
    """Returns the server's counts, with an estimate for each count that is missing or zero."""
    used = response.usage
    if used.cache_read_tokens > used.input_tokens > 0:  # The count leaves the cached tokens out.
        used = replace(used, input_tokens=used.input_tokens + used.cache_read_tokens)
        response = replace(response, usage=used)
    output_tokens = used.output_tokens or _estimate_output(response)
    estimated = not used.input_tokens or output_tokens != used.output_tokens
    if estimated:
        used = RequestUsage(
            input_tokens=used.input_tokens or max(outgoing.tokens, used.cache_read_tokens, 1),
            cache_read_tokens=used.cache_read_tokens,
            cache_write_tokens=used.cache_write_tokens,
            output_tokens=output_tokens,
        )
        response = replace(response, usage=used)
    return Usage(
        input_tokens=used.input_tokens,
        cache_read_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
        output_tokens=used.output_tokens,
        cost_usd=_cost(response, model),
        estimated_calls=int(estimated),
    )


def _estimate_output(response: ai.ModelResponse) -> int:
    size = 0
    for part in response.parts:
        if isinstance(part, ai.TextPart | ai.ThinkingPart):
            size += len(part.content.encode(errors="replace"))
        elif isinstance(part, ai.ToolCallPart):
            size += len(f"{part.tool_name}{part.args}".encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)


def _cost(response: ai.ModelResponse, model: Model) -> float | None:
    """Returns the cost of a response in US dollars, or None if the model has no known price.

    The price is looked up by the model name in the response, and then by the requested name.
    """
    for name in dict.fromkeys((response.model_name, model.model_name)):
        with suppress(LookupError, ValueError):
            return float(replace(response, model_name=name).cost().total_price)
    return None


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
