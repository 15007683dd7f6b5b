"""Computes what an imported call cost, from the list prices at the time of the call.

The prices are those of the `genai-prices` package. Its own calculation takes longer than all the
rest of reading a response, so this module takes the rates from the package and multiplies them
itself. The package also ignores a service tier or a tool that it has no price for, which would
give a cost that is too low. Here the cost is then unknown, and the reason is given.
"""

from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import genai_prices
from genai_prices.types import ModelInfo, TieredPrices, TimeOfDateConstraint

from ...domain.values.usage import NO_USAGE, Usage

# The settings of a call that change its rates, as pairs such as ("speed", "fast").
Terms: TypeAlias = tuple[tuple[str, str], ...]


class Charge(NamedTuple):
    """What one model call is billed for.

    `input_tokens` includes both cache counts, and `cache_write_tokens` includes the tokens that
    were `cached_for_an_hour`. `unlisted` names something else that is billed at an unknown price.
    """

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cached_for_an_hour: int = 0
    web_searches: int = 0
    terms: Terms = ()
    unlisted: str | None = None


class _Rates(NamedTuple):
    """A model's prices in dollars for each unit, for calls with more than `above` input tokens."""

    above: int
    input: float
    cache_read: float
    cache_write: float
    output: float
    cache_write_for_an_hour: float | None
    web_search: float | None
    request: float


class _Unpriced(Exception):
    """Raised when a cost cannot be known. The message gives the reason."""


def priced(charge: Charge, model: str | None, time: float) -> tuple[Usage, str | None]:
    """Returns the call's usage with its cost, and the reason if the cost is unknown."""
    if not (charge.input_tokens or charge.output_tokens or charge.web_searches):
        return NO_USAGE, None
    try:
        return Usage(*charge[:4], _cost(charge, model, time)), None
    except _Unpriced as reason:
        return Usage(*charge[:4], None), str(reason)


def _cost(charge: Charge, model: str | None, time: float) -> float:
    total_input, read, written, output, for_an_hour, searches, terms, unlisted = charge
    if model is None:
        raise _Unpriced("the log does not name the model")
    for rates in _rates(model, terms, time - time % _steady_seconds(model)):
        if total_input > rates.above:
            break
    if read + written > total_input or for_an_hour > written:
        raise _Unpriced("its token counts contradict each other")
    if for_an_hour and rates.cache_write_for_an_hour is None:
        unlisted = "one-hour cache writes"
    if searches and rates.web_search is None:
        unlisted = "web searches"
    if unlisted:
        raise _unlisted(model, f" with {unlisted}")
    cost = (
        (total_input - read - written) * rates.input
        + read * rates.cache_read
        + (written - for_an_hour) * rates.cache_write
        + for_an_hour * (rates.cache_write_for_an_hour or 0)
        + output * rates.output
        + searches * (rates.web_search or 0)
        + rates.request
    )
    return round(cost, 12)


@lru_cache(256)
def _steady_seconds(model: str) -> int:
    """Returns for how long the model's prices stay the same: a minute, or a day in UTC."""
    if listed := _listing(model):
        conditional = listed.prices if isinstance(listed.prices, list) else []
        constraints = [each.constraint for each in conditional]
        constraints += [each.constraint for each in listed.price_variants or ()]
        if any(isinstance(each, TimeOfDateConstraint) for each in constraints):
            return 60
    return 86_400


@lru_cache(256)
def _rates(model: str, terms: Terms, time: float) -> tuple[_Rates, ...]:
    """Returns the rates at a time, with those for the longest inputs first."""
    if (listed := _listing(model)) is None:
        raise _unlisted(model)
    when, context = datetime.fromtimestamp(time, UTC), dict(terms)
    if terms and not any(
        variant.when == context and (not variant.constraint or variant.constraint.active(when))
        for variant in listed.price_variants or ()
    ):
        settings = " and ".join(f"{name} {value[:60]}" for name, value in terms)
        raise _unlisted(model, f" with {settings} on the day of the call")
    prices = vars(listed.get_prices(when, context))
    tiered = (price for price in prices.values() if isinstance(price, TieredPrices))
    starts = {-1, *(tier.start for price in tiered for tier in price.tiers)}
    return tuple(_rates_above(start, prices) for start in sorted(starts, reverse=True))


def _rates_above(start: int, prices: dict[str, Decimal | TieredPrices | None]) -> _Rates:
    def rate(name: str) -> float | None:
        if isinstance(price := prices.get(name), TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1]
        return None if price is None else float(price) / (1e6 if name.endswith("mtok") else 1e3)

    fresh, read, written = (
        rate("input_mtok") or 0,
        rate("cache_read_mtok"),
        rate("cache_write_mtok"),
    )
    return _Rates(
        above=start,
        input=fresh,
        cache_read=fresh if read is None else read,
        cache_write=fresh if written is None else written,
        output=rate("output_mtok") or 0,
        cache_write_for_an_hour=rate("cache_write_1h_mtok"),
        web_search=rate("web_searches_kcount"),
        request=rate("requests_kcount") or 0,
    )


@lru_cache(256)
def _listing(model: str) -> ModelInfo | None:
    try:
        return genai_prices.calc_price(genai_prices.Usage(), model).model
    except LookupError:
        return None


def _unlisted(model: str, condition: str = "") -> _Unpriced:
    return _Unpriced(f"genai-prices has no price for {model[:200]}{condition}")
