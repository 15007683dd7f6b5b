"""Reads what a response of Claude Code is billed for, from the `usage` of its lines.

The counts at the top of `usage` leave out some of the calls that the vendor made to produce the
response. Those are listed in `usage.iterations`: calls to an advisor, summaries of the context, and
attempts that one model declined before another model answered. The list also has the *answering*
calls, whose sum the top-level counts should be. Each call is priced by itself, because the rates
depend on the length of one call's input.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from ...domain.events.imported_items import ImportedUsage
from ...domain.values.base import JsonObject
from ...domain.values.usage import NO_USAGE, Usage
from .prices import Charge, Terms, priced
from .records import MALFORMED, MAX_TOKENS, Recent, optional, string, token_sum, tokens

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
_COUNTS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_ANSWERING = ("message", "fallback_message")
_UNREADABLE = "an iteration that cannot be read"
_UNNAMED = "(unknown)"


class _Iteration(NamedTuple):
    """One entry of `usage.iterations`. `kind` is None for an answering call."""

    kind: str | None
    model: str | None
    charge: Charge


@dataclass(slots=True)
class _NestedCall:
    """What has been reported so far for one call that the top-level counts omit."""

    kind: str
    model: str | None
    charge: Charge
    usage: Usage = NO_USAGE


@dataclass(slots=True)
class _Billed:
    """What has been reported for one response so far.

    `charge` and `usage` cover all the answering calls. `answering` holds those that were listed.
    """

    charge: Charge
    usage: Usage = NO_USAGE
    answering: tuple[Charge, ...] = ()
    nested: tuple[_NestedCall, ...] = ()


class ClaudeUsage:
    """The usage that one agent's lines have reported.

    Each line of a response repeats the response's usage, whose counts may have grown.
    """

    def __init__(self) -> None:
        self._billed: Recent[str, _Billed] = Recent()
        self._latest: tuple[str, object] | None = None

    def added_by(
        self, number: int, time: float, response: str, record: JsonObject
    ) -> list[ImportedUsage]:
        """Returns the usage that a line adds to the earlier lines of the same response."""
        used, model = record["message"].get("usage"), optional(record["message"]["model"])
        if not used or (response, used) == self._latest:
            return []
        charge, listed = _top_and_iterations(used, model, optional(record.get("requestedModel")))
        self._latest, items = (response, used), []
        if billed := self._billed.get(response):
            billed.charge = _larger(billed.charge, charge)
        else:
            billed = self._billed[response] = _Billed(charge)
        if listed:
            answering = tuple(call.charge for call in listed if call.kind is None)
            billed.answering = max(
                answering, billed.answering, key=lambda each: sum(map(_size, each))
            )
        usage, unpriced = _priced_answer(billed, model, time)
        if usage is not NO_USAGE and usage != billed.usage:
            items.append(ImportedUsage(number, time, _increase(billed.usage, usage), unpriced))
            billed.usage = usage
        for call in _update_nested(billed, listed) if listed else ():
            usage, unpriced = priced(call.charge, call.model, time)
            if usage != call.usage:
                added, call.usage = _increase(call.usage, usage), usage
                items.append(ImportedUsage(number, time, added, unpriced, call.model or _UNNAMED))
        return items


def total_tokens(message: JsonObject) -> int:
    """Returns the tokens of all the calls that one line reports, or 0 if its usage is malformed."""
    used: Any = message.get("usage")
    total = token_sum(used, _COUNTS)
    try:
        if not (iterations := used.get("iterations")):
            return total
        if len(iterations) == 1 and iterations[0].get("type") == "message":
            return max(total, token_sum(iterations[0], _COUNTS))
        charge, listed = _top_and_iterations(used, optional(message.get("model")), None)
    except MALFORMED:
        return total
    return min(_size(charge) + sum(_size(call.charge) for call in listed if call.kind), MAX_TOKENS)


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


def _top_and_iterations(
    used: JsonObject, model: str | None, requested: str | None
) -> tuple[Charge, list[_Iteration]]:
    """Returns the charge for all the answering calls together, and the calls that are listed."""
    charge = _charge(used, _terms(used))
    if not (entries := used.get("iterations")):
        return charge, []
    entries = entries if isinstance(entries, list) else [None]
    objects = (each for each in entries if isinstance(each, dict))
    fallback = next((each for each in objects if each.get("type") == "fallback_message"), None)
    listed = []
    for entry in entries:
        try:
            listed.append(_iteration(entry, fallback, charge.terms, model, requested))
        except MALFORMED:
            charge = charge._replace(unlisted=_UNREADABLE)
    if answering := [call.charge for call in listed if call.kind is None]:
        charge = _larger(charge, reduce(_together, answering))
    return charge, listed


def _iteration(
    entry: JsonObject,
    fallback: JsonObject | None,
    terms: Terms,
    model: str | None,
    requested: str | None,
) -> _Iteration:
    kind, named, charge = (
        optional(entry.get("type")),
        optional(entry.get("model")),
        _charge(entry, terms),
    )
    if kind == "advisor_message":
        # Fast mode is a setting of the model that consults the advisor.
        ordinary_speed = tuple(term for term in terms if term[0] != "speed")
        return _Iteration(kind, named, charge._replace(terms=ordinary_speed))
    if kind is None:
        if named not in (None, model):
            charge = charge._replace(unlisted="an iteration of another model that has no type")
    elif kind not in _ANSWERING:
        return _Iteration(kind, named or model, charge)
    elif fallback and entry is not fallback and named != (fallback.get("model") or model):
        # Whether such an attempt is billed depends on why the model declined.
        if not charge.output_tokens:
            charge = charge._replace(unlisted="an attempt that was declined before any output")
        return _Iteration(kind, named or requested, charge)
    return _Iteration(None, model, charge)


def _priced_answer(billed: _Billed, model: str | None, time: float) -> tuple[Usage, str | None]:
    """Prices each answering call. The last one gets whatever only the top-level counts show."""
    rest, usage, reason = billed.charge, NO_USAGE, None
    if len(billed.answering) < 2:
        return priced(rest, model, time)
    for call in billed.answering[:-1]:
        # The top-level counts may be alone in saying which cache writes were for an hour.
        later_writes = rest.cache_write_tokens - call.cache_write_tokens
        for_an_hour = max(call.cached_for_an_hour, rest.cached_for_an_hour - later_writes)
        part = call._replace(cached_for_an_hour=for_an_hour, terms=rest.terms)
        rest = _together(rest, part, -1)
        used, unpriced = priced(part, model, time)
        usage, reason = usage + used, reason or unpriced
    used, unpriced = priced(rest, model, time)
    return usage + used, reason or unpriced


def _update_nested(billed: _Billed, listed: list[_Iteration]) -> list[_NestedCall]:
    """Merges a line's nested calls into those of the earlier lines, and returns those calls.

    A call has no id, and a later line may list it at another place. It is recognised by its kind,
    its model and its input tokens or, if its input has grown, by its order among the rest.
    """
    unmatched, updated = list(billed.nested), []
    waiting = [call for call in listed if call.kind]
    for needs_same_input in (True, False):
        calls, waiting = waiting, []
        for call in calls:
            for place, known in enumerate(unmatched):
                if (
                    known.kind == call.kind
                    and known.model in (call.model, None)
                    and (
                        not needs_same_input
                        or known.charge.input_tokens == call.charge.input_tokens
                    )
                ):
                    known.model, known.charge = call.model, _larger(known.charge, call.charge)
                    updated.append(unmatched.pop(place))
                    break
            else:
                waiting.append(call)
    new = [_NestedCall(string(call.kind), call.model, call.charge) for call in waiting]
    billed.nested += tuple(new)
    return updated + new


def _size(charge: Charge) -> int:
    return charge.input_tokens + charge.output_tokens


def _together(one: Charge, other: Charge, sign: int = 1) -> Charge:
    """Returns the sum of each count, or the difference if `sign` is -1."""
    total_input, read, written, output, for_an_hour, searches = (
        mine + sign * theirs for mine, theirs in zip(one[:6], other[:6], strict=True)
    )
    extras = one.terms, one.unlisted or other.unlisted
    return Charge(total_input, read, written, output, for_an_hour, searches, *extras)


def _larger(one: Charge, other: Charge) -> Charge:
    """Returns the larger of each count, and the terms that either charge has."""
    fresh = max(each.input_tokens - sum(each[1:3]) for each in (one, other))
    read, written, output, for_an_hour, searches = map(max, one[1:6], other[1:6])
    extras = other.terms or one.terms, other.unlisted or one.unlisted
    return Charge(fresh + read + written, read, written, output, for_an_hour, searches, *extras)


def _increase(before: Usage, now: Usage) -> Usage:
    if before is NO_USAGE:
        return now
    return Usage(
        now.input_tokens - before.input_tokens,
        now.cache_read_tokens - before.cache_read_tokens,
        now.cache_write_tokens - before.cache_write_tokens,
        now.output_tokens - before.output_tokens,
        now.cost_usd and round(now.cost_usd - (before.cost_usd or 0), 12),
    )
