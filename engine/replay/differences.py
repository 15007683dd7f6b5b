"""Says in plain words how the event that a replay made differs from the recorded event."""

from collections.abc import Iterator
from itertools import islice, takewhile
from operator import eq

from pydantic_core import to_json

from ...domain import events as e

DIFFERENCES_NAMED = 3
# Of a long value, this many characters are shown, from a little before the first difference.
SHOWN, LEAD_IN = 120, 30


def describe_difference(recorded: e.DomainEvent, replayed: e.DomainEvent) -> str:
    """Describes two unequal events of one type."""
    found = _differences("", recorded.model_dump(mode="json"), replayed.model_dump(mode="json"))
    first = list(islice(found, DIFFERENCES_NAMED + 1))
    if isinstance(recorded, e.ModelRequested) and [path for path, *_ in first] == ["fingerprint"]:
        return (
            f"the request for step {recorded.step} does not match its fingerprint: the messages,"
            " instructions or tools that the log holds are not those that the model was sent"
        )
    named = [_sentence(*each) for each in first[:DIFFERENCES_NAMED]]
    return "; ".join(named) + ("; and more differs" if first[DIFFERENCES_NAMED:] else "")


def _differences(path: str, old: object, new: object) -> Iterator[tuple[str, object, object]]:
    """Yields the path and both values of each smallest part in which two JSON values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}" if path else key, old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{path}[{index}]", old_item, new_item)
    elif old != new:
        yield path, old, new


def _sentence(path: str, old: object, new: object) -> str:
    recorded, replayed = to_json(old).decode(), to_json(new).decode()
    is_long = max(len(recorded), len(replayed)) > SHOWN
    alike = sum(takewhile(bool, map(eq, recorded, replayed)))
    start = max(alike - LEAD_IN, 0) if is_long else 0
    return (
        f"its {path[:SHOWN]} is {_excerpt(recorded, start)} in the log, but today's engine makes it"
        f" {_excerpt(replayed, start)}"
    )


def _excerpt(text: str, start: int) -> str:
    return "…" * (start > 0) + text[start : start + SHOWN] + "…" * (len(text) > start + SHOWN)
