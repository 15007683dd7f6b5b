"""Counts and prices the tokens of a response."""

from contextlib import suppress
from dataclasses import replace

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from ...domain.values.messages import BYTES_PER_TOKEN
from ...domain.values.usage import Usage
from .outgoing import Outgoing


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
