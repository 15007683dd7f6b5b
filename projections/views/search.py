"""Finds a text in the transcripts of a store, newest first and whatever its letter case.

There is no index, because an index would slow every commit and would keep erased text. The database
scans the stored bytes for a fragment of the text, and only the events that it finds are decoded.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from itertools import groupby, islice
from typing import Protocol

from pydantic_core import to_json

from ...domain import events as e
from ...domain.errors import Damaged, InvalidInput
from ...domain.events.codec import Row, decode_row
from ...domain.values.messages import Text, ToolCall
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..tables import ProjectionStore, Selection, stream_rows

LONGEST_TEXT = 1_000
# An excerpt has up to this many characters on each side of the match.
CONTEXT_CHARACTERS = 60

# The fields that a transcript shows, for each type of event.
_SHOWN: dict[str, tuple[str, ...]] = {
    e.MessageAccepted.type: ("parts",),
    e.ModelResponded.type: ("parts",),
    e.ModelFailed.type: ("text", "error"),
    e.ContextReplaced.type: ("summary",),
    e.ProviderProgressed.type: ("part",),
    e.ProviderAsked.type: ("name", "arguments"),
    e.ProviderFinished.type: ("text", "error"),
    e.ToolFinished.type: ("text",),
    e.CallMade.type: ("name", "arguments", "text"),
    e.WaitOpened.type: ("text",),
    e.WaitClosed.type: ("value", "error"),
    e.RecordFinished.type: ("value", "error"),
    e.ApprovalAnswered.type: ("reason",),
    e.RunEnded.type: ("diagnostic",),
    e.TaskCreated.type: ("subject", "description"),
    e.TaskUpdated.type: ("subject", "description"),
    e.TaskCompleted.type: ("result",),
    e.PlanApproved.type: ("reason",),
    e.PlanRefused.type: ("reason",),
}


@dataclass(frozen=True, slots=True)
class Hit:
    """An event that has the text. `text` is an excerpt round the event's first match."""

    agent_id: str
    root_id: str
    label: str
    position: int
    text: str


class SearchableStore(ProjectionStore, Protocol):
    """A store whose database can scan the bodies of events."""

    def rows_containing(self, fragment: str, types: Sequence[str]) -> Iterator[Row]:
        """Yields the rows of these types whose stored body has the fragment, newest first.

        The case of ASCII letters is ignored.
        """


def search(
    tables: SearchableStore, text: str, *, root: Entry | None = None, limit: int = 50
) -> list[Hit]:
    """Returns the newest events that have the text, in the whole store or in one tree."""
    if not text.strip():
        raise InvalidInput("give the text to search for")
    if len(text) > LONGEST_TEXT:
        raise InvalidInput(f"the text to search for is longer than {LONGEST_TEXT:,} characters")
    directory, text = Directory(tables), text.encode(errors="replace").decode()
    if root is None:
        rows = tables.rows_containing(_stored_fragment(text), list(_SHOWN))
        return list(islice(_hits(rows, text, directory), limit))
    agents = directory.select(Selection(within=root.path))
    rows = (row for entry in agents for row in stream_rows(tables, entry.id) if row.type in _SHOWN)
    return nlargest(limit, _hits(rows, text, directory), key=lambda hit: hit.position)


def _as_stored(text: str) -> str:
    """Returns the text as it stands within a JSON string."""
    return to_json(text)[1:-1].decode()


def _stored_fragment(text: str) -> str:
    """The longest part of the text that a database can find in any letter case."""
    runs = groupby(text, key=lambda each: each.isascii() or each.lower() == each.upper())
    return _as_stored(max(("".join(run) for is_safe, run in runs if is_safe), key=len, default=""))


def _hits(rows: Iterable[Row], text: str, directory: Directory) -> Iterator[Hit]:
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    # A field's name ends with a quote and a colon. Within a string, that quote would be escaped.
    stored = re.compile(rf'{re.escape(_as_stored(text).casefold())}(?!\w*":)')
    may_be_ascii = text.casefold().isascii()
    for row in rows:
        # These checks take a fraction of the time that decoding does.
        if not may_be_ascii and row.state.isascii():
            continue
        if not stored.search(row.state.decode(errors="replace").casefold()):
            continue
        with suppress(Damaged):
            record = decode_row(row)
            texts = _texts([getattr(record.event, name) for name in _SHOWN[row.type]])
            match = next(filter(None, map(pattern.search, texts)), None)
            if match and (entry := directory.find(row.stream)):
                yield Hit(entry.id, entry.root, entry.label, row.position, _excerpt(match))


def _texts(value: object) -> Iterator[str]:
    """Yields each text and number within a field. Attachments and reasoning are left out."""
    match value:
        case str() | int() | float():
            yield str(value)
        case dict():
            yield from _texts(list(value.values()))
        case list() | tuple():
            for each in value:
                yield from _texts(each)
        case Text():
            yield value.text
        case ToolCall():
            yield from _texts([value.name, value.arguments])


def _excerpt(match: re.Match[str]) -> str:
    start, end = max(match.start() - CONTEXT_CHARACTERS, 0), match.end() + CONTEXT_CHARACTERS
    return f"{'…' * bool(start)}{match.string[start:end]}{'…' * (end < len(match.string))}"
