"""The terms on which an account uses a model: its limits and its prices.

Users give both under a *pattern* of model names, such as `anthropic:*`.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, TypeAlias

from pydantic import Field

from .base import Value
from .usage import Usage

ModelPattern: TypeAlias = Annotated[str, Field(pattern=r"^\S(.*\S)?$", max_length=200)]
_Rate: TypeAlias = Annotated[float, Field(ge=0.001, le=1e15)]
_Dollars: TypeAlias = Annotated[float, Field(ge=0, le=1e9)]


class ModelLimit(Value):
    """The most that all the engines on a store may together ask of some models on one account.

    `concurrency` counts the calls in progress. `tokens_per_minute` counts input and output, except
    the input that is read from the vendor's cache. A limit that is None does not apply.
    """

    concurrency: int | None = Field(default=None, ge=1, le=10**9, strict=True)
    requests_per_minute: _Rate | None = None
    tokens_per_minute: _Rate | None = None


def strictest(first: ModelLimit, second: ModelLimit) -> ModelLimit:
    """The limit that has the lower of each of the two limits' values."""
    return ModelLimit(
        **{
            name: min(filter(None, (value, getattr(second, name))), default=None)
            for name, value in first
        }
    )


class Price(Value):
    """What a model costs, in US dollars for a million tokens.

    Tokens that are read from the cache, or written to it, cost the same as other input unless
    `cache_read` or `cache_write` is given.
    """

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None


def cost_of(usage: Usage, price: Price) -> float:
    """The cost of the usage's tokens, in US dollars."""
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    millionths = (
        max(usage.input_tokens - read - written, 0) * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    )
    return round(millionths / 1e6, 12)


def matches(pattern: str, name: str) -> bool:
    """Whether a model's name fits a pattern. Only `*` is special, and letter case is ignored."""
    literal = pattern.casefold().replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(name.casefold(), literal)


def price_for(prices: Mapping[str, Price] | None, names: Iterable[str | None]) -> Price | None:
    """The price of a model that has these names. The most exact pattern that matches wins."""
    found = [
        pattern
        for name in filter(None, names)
        for pattern in prices or ()
        if matches(pattern, name)
    ]
    best = max(found, key=lambda each: ("*" not in each, len(each)), default=None)
    return prices[best] if prices and best else None


def is_same_model(first: str, second: str) -> bool:
    """Whether two stored names mean the same vendor's model, given as a name or as an object."""

    def without_provider(name: str) -> str:
        return name.removeprefix("object:").split(":", 1)[-1]

    return without_provider(first) == without_provider(second)
