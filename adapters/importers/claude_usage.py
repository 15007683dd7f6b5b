"""Reads what a response of Claude Code is billed for, from the `usage` of its lines.

The counts at the top of `usage` leave out some of the calls that the vendor made to produce the
response. Those are listed in `usage.iterations`: calls to an advisor, summaries of the context, and
attempts that one model declined before another model answered.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain.events.imported_items import ImportedUsage
from ...domain.values.base import JsonObject
from ...domain.values.usage import NO_USAGE, Usage
from .prices import Charge, Terms, priced
from .records import Recent, optional, string, tokens

# The values of these fields of `usage` that mean the ordinary rates.
_ORDINARY = {
    "speed": ("standard",),
    "service_tier": ("standard",),
    "inference_geo": ("global", "not_available"),
}
# The package of prices has its own name for the batch tier.
_RENAMED = {("service_tier", "batch"): ("processing", "batch")}
# A fetched page is billed only as the input tokens that it adds.
_KNOWN_TOOLS = ("web_search_requests", "web_fetch_requests")
_ANSWERING = ("message", "fallback_message")
_UNNAMED = "(unknown)"


@dataclass(slots=True)
class _Billed:
    """What has been reported for one call so far."""

    charge: Charge
    usage: Usage


class ClaudeUsage:
    """The usage that one agent's lines have reported.

    Each line of a response repeats the response's usage, whose counts may have grown.
    """

    def __init__(self) -> None:
        # The key is a response's id, and the call's place in `iterations` if it is listed there.
        self._billed: Recent[tuple[str, int | None], _Billed] = Recent()
        self._latest: tuple[str, object] | None = None

    def added_by(
        self, number: int, time: float, response: str, record: JsonObject
    ) -> list[ImportedUsage]:
        """Returns the usage that a line adds to the earlier lines of the same response."""
        used, model = record["message"].get("usage"), optional(record["message"]["model"])
        if not used or (response, used) == self._latest:
            return []
        terms = _terms(used)
        calls: list[tuple[int | None, str | None, Charge]] = [(None, model, _charge(used, terms))]
        if iterations := used.get("iterations"):
            calls += _nested_calls(iterations, terms, model, optional(record.get("requestedModel")))
        self._latest, items = (response, used), []
        for place, called, charge in calls:
            usage, unpriced = self._add((response, place), charge, called, time)
            if usage is not NO_USAGE:
                nested_model = None if place is None else called or _UNNAMED
                items.append(ImportedUsage(number, time, usage, unpriced, nested_model))
        return items

    def _add(
        self, key: tuple[str, int | None], charge: Charge, model: str | None, time: float
    ) -> tuple[Usage, str | None]:
        before = self._billed.get(key)
        if before and (charge := _larger(before.charge, charge)) == before.charge:
            return NO_USAGE, None
        usage, unpriced = priced(charge, model, time)
        self._billed[key] = _Billed(charge, usage)
        return _increase(before.usage, usage) if before else usage, unpriced


def _terms(used: JsonObject) -> Terms:
    terms: Terms = ()
    for name, ordinary in _ORDINARY.items():
        if (value := used.get(name)) and value not in ordinary:
            terms += (_RENAMED.get((name, string(value)), (name, value)),)
    return terms


def _charge(used: JsonObject, terms: Terms) -> Charge:
    read = tokens(used.get("cache_read_input_tokens"))
    written = tokens(used.get("cache_creation_input_tokens"))
    for_an_hour, searches, unlisted = 0, 0, None
    if lifetimes := used.get("cache_creation"):
        for_an_hour = tokens(lifetimes.get("ephemeral_1h_input_tokens"))
    if tools := used.get("server_tool_use"):
        searches = tokens(tools.get("web_search_requests"))
        for name, count in tools.items():
            if count and name not in _KNOWN_TOOLS:
                unlisted = name[:60]
    total_input = tokens(used.get("input_tokens")) + read + written
    output = tokens(used.get("output_tokens"))
    return Charge(total_input, read, written, output, for_an_hour, searches, terms, unlisted)


def _nested_calls(
    iterations: list[JsonObject], terms: Terms, model: str | None, requested: str | None
) -> Iterator[tuple[int, str | None, Charge]]:
    """Yields the place, the model and the charge of each call that the top-level counts omit."""
    fallback = next((each for each in iterations if each["type"] == "fallback_message"), None)
    for place, call in enumerate(iterations):
        named = optional(call.get("model"))
        if call["type"] == "advisor_message":
            # Fast mode is a setting of the model that consults the advisor.
            yield place, named, _charge(call, tuple(term for term in terms if term[0] != "speed"))
        elif call["type"] not in _ANSWERING:
            yield place, named or model, _charge(call, terms)
        elif fallback and call is not fallback and named != (fallback.get("model") or model):
            charge = _charge(call, terms)
            # Whether such an attempt is billed depends on why the model declined.
            if not charge.output_tokens:
                charge = charge._replace(unlisted="an attempt that was declined before any output")
            yield place, named or requested, charge


def _larger(one: Charge, other: Charge) -> Charge:
    """Returns the larger of each count, and the terms that either charge has."""
    fresh = max(each.input_tokens - sum(each[1:3]) for each in (one, other))
    read, written, output, for_an_hour, searches = map(max, one[1:6], other[1:6])
    extras = other.terms or one.terms, other.unlisted or one.unlisted
    return Charge(fresh + read + written, read, written, output, for_an_hour, searches, *extras)


def _increase(before: Usage, now: Usage) -> Usage:
    return Usage(
        now.input_tokens - before.input_tokens,
        now.cache_read_tokens - before.cache_read_tokens,
        now.cache_write_tokens - before.cache_write_tokens,
        now.output_tokens - before.output_tokens,
        now.cost_usd and round(now.cost_usd - (before.cost_usd or 0), 12),
    )
