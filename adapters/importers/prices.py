"""Computes what an imported response cost, from the list prices on the day of the call."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache

import genai_prices

from ...domain.values.usage import NO_USAGE, Usage


def priced(usage: Usage, model: str | None, time: float, cached_for_an_hour: int = 0) -> Usage:
    """Returns the usage with its cost, which is None if the price cannot be determined.

    `cached_for_an_hour` is the number of cache-write tokens that went to the one-hour cache, which
    has a higher price.
    """
    if not usage.total_tokens:
        return NO_USAGE
    if model is None or not _is_listed(model):
        return replace(usage, cost_usd=None)
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=cached_for_an_hour or None,
        output_tokens=usage.output_tokens,
    )
    try:
        when = datetime.fromtimestamp(time, UTC)
        price = genai_prices.calc_price(counts, model, genai_request_timestamp=when)
    except ValueError:  # The counts contradict each other.
        return replace(usage, cost_usd=None)
    return replace(usage, cost_usd=float(price.total_price))


@lru_cache(256)
def _is_listed(model: str) -> bool:
    try:
        genai_prices.calc_price(genai_prices.Usage(), model)
    except LookupError:
        return False
    return True
