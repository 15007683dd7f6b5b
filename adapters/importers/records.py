"""What the readers share: taking fields from records that may hold anything."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from ...domain.events.imported_items import ImportedItem, UnreadableLine
from ...domain.values.results import Ending, StopReason
from .lines import JsonLine

K = TypeVar("K")
V = TypeVar("V")

# How many ids of one file are kept, to know a repeated record by.
IDS_KEPT = 100_000
# Far more than a label shows, so that a secret which begins in it is still whole when redacted.
LABEL_SOURCE = 2_000
MAX_TOKENS = 10**12
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError)

_ERROR_CODES = {"max-tokens": "max_tokens", "refusal": "refusal"}


class Recent(dict[K, V]):
    """It forgets the older half when it is full."""

    def __setitem__(self, key: K, value: V) -> None:
        if len(self) >= 2 * IDS_KEPT:
            for old in list(self)[:IDS_KEPT]:
                del self[old]
        super().__setitem__(key, value)


def translated(
    lines: Iterable[JsonLine | UnreadableLine],
    translate: Callable[[JsonLine], Iterable[ImportedItem]],
) -> Iterator[ImportedItem]:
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
    """A first pass over a file. What is wrong with a line is reported when it is translated."""
    for line in lines:
        if isinstance(line, JsonLine):
            with suppress(*MALFORMED):
                note(line)


def unknown(line: JsonLine, kind: str | None = None) -> UnreadableLine:
    return UnreadableLine(line.number, f"unknown record type {_quoted_type(line, kind)}")


def _quoted_type(line: JsonLine, kind: str | None = None) -> str:
    kind = kind or line.record["type"]
    return repr(kind) if len(kind) <= 60 else "(too long to show)"


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def optional(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def tokens(value: object) -> int:
    if value is None:
        return 0
    if type(value) is not int or not 0 <= value <= MAX_TOKENS:
        raise ValueError
    return value


def seconds(iso: str) -> float:
    moment = datetime.fromisoformat(iso)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def plain(content: Any) -> str:
    """The text of a string or of a list of blocks. Any other block is only named."""
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"({block['type']})") for block in content or ())


def failed(diagnostic: str, stop_reason: StopReason = "error") -> Ending:
    """The diagnostic is left whole, since it must be redacted before it is cut."""
    code = _ERROR_CODES.get(stop_reason, "model_error")
    return Ending(status="failed", stop_reason=stop_reason, error_code=code, diagnostic=diagnostic)
