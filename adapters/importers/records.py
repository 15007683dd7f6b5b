"""Helpers that the readers share, for taking fields from records that may be malformed.

A reader accesses a record as if it were well formed. `translated` and `first_pass` catch the errors
in `MALFORMED`, so that a bad record affects only its own line.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from ...domain.events.imported_items import ImportedItem, Location, UnreadableLine
from ...domain.values.results import Ending, StopReason
from .lines import JsonLine

K = TypeVar("K")
V = TypeVar("V")

# At least this many of a file's most recent ids are kept, to recognise repeated records.
IDS_KEPT = 100_000
# This many characters of a prompt are kept for its label. A label shows far fewer, but a secret
# that starts in the shown part must still be whole when it is redacted.
LABEL_SOURCE = 2_000
MAX_TOKENS = 10**12
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)

_ERROR_CODES = {"max-tokens": "max_tokens", "refusal": "refusal"}


class Recent(dict[K, V]):
    """A dictionary of bounded size, which drops the older half of its entries when it is full."""

    def __setitem__(self, key: K, value: V) -> None:
        if len(self) >= 2 * IDS_KEPT:
            for old in list(self)[:IDS_KEPT]:
                del self[old]
        dict.__setitem__(self, key, value)


def translated(
    lines: Iterable[JsonLine | UnreadableLine],
    translate: Callable[[JsonLine], Iterable[ImportedItem]],
) -> Iterator[ImportedItem]:
    """Yields the items of each line. A malformed record yields an `UnreadableLine`."""
    for line in lines:
        if isinstance(line, UnreadableLine):
            yield line
            continue
        try:
            yield from translate(line)
        except MALFORMED:
            yield UnreadableLine(line.number, f"a record of type {_quoted_type(line)} is malformed")


def first_pass(
    lines: Iterable[JsonLine | UnreadableLine], note: Callable[[JsonLine], None]
) -> None:
    """Calls `note` for each readable line of a file.

    Bad lines are ignored here, because they are reported when the file is translated.
    """
    for line in lines:
        if isinstance(line, JsonLine):
            try:
                note(line)
            except MALFORMED:
                continue


def unknown(line: JsonLine, kind: str | None = None) -> UnreadableLine:
    """Returns the item that reports a record of an unknown type."""
    return UnreadableLine(line.number, f"unknown record type {_quoted_type(line, kind)}")


def _quoted_type(line: JsonLine, kind: str | None = None) -> str:
    kind = kind or line.record["type"]
    return repr(kind) if len(kind) <= 60 else "(too long to show)"


def string(value: object) -> str:
    """Returns the value if it is a string, and raises `TypeError` otherwise."""
    if not isinstance(value, str):
        raise TypeError
    return value


def optional(value: object) -> str | None:
    """Returns the value if it is a non-empty string, and None otherwise."""
    return value if isinstance(value, str) and value else None


def located(project: object, git_branch: object = None) -> Location | None:
    """Returns the location that two fields of a record give, or None if both are missing."""
    location = Location(optional(project), optional(git_branch))
    return location if any(location) else None


def tokens(value: object) -> int:
    """Validates a token count. A missing count is 0, and an invalid count raises `ValueError`."""
    if value is None:
        return 0
    if type(value) is not int or not 0 <= value <= MAX_TOKENS:
        raise ValueError
    return value


def token_sum(usage: Any, names: Iterable[str]) -> int:
    """Returns the sum of the named counts, or 0 if the usage is missing or malformed."""
    try:
        return tokens(sum(filter(None, map(usage.get, names))))
    except MALFORMED:
        return 0


def seconds(iso: str) -> float:
    """Converts an ISO 8601 time to Unix seconds. A time without a zone is read as UTC."""
    moment = datetime.fromisoformat(iso)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def first_since(times: Sequence[float], start: float) -> float | None:
    """Returns the first of the sorted times that is not before `start`, if there is one."""
    at = bisect_left(times, start)
    return times[at] if at < len(times) else None


def plain(content: Any) -> str:
    """Returns the text of content that is a string or a list of blocks.

    A block without text is shown as its type in parentheses.
    """
    if isinstance(content, str):
        return content
    return "\n".join([block.get("text", f"({block['type']})") for block in content or ()])


def failed(diagnostic: str, stop_reason: StopReason = "error") -> Ending:
    """Returns the ending of a failed run.

    The diagnostic is not truncated here, because it must be redacted first.
    """
    code = _ERROR_CODES.get(stop_reason, "model_error")
    return Ending(status="failed", stop_reason=stop_reason, error_code=code, diagnostic=diagnostic)
