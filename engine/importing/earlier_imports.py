"""Reads what earlier imports have counted, so that a copy of it is not counted again."""

from array import array
from collections.abc import Callable, MutableSequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from ...domain.errors import Damaged
from ...domain.events import ImportReached, ModelResponded, UsageAdded
from ...domain.events.codec import decode_row
from ...projections.tables import log_rows, stream_rows
from ..store_port import Store


@dataclass(slots=True)
class EarlierImport:
    """What a store holds of one agent's log.

    `last_line` is the last line that has been stored. `response_tokens` reads from the store, which
    must still be open, how many tokens were counted for the responses. The other fields are
    explained in `ImportReached`.
    """

    root: str
    response_tokens: Callable[[], Set[int]]
    last_line: int = 0
    identified: int | None = None
    digests: MutableSequence[int] = field(default_factory=lambda: array("Q"))
    origins: tuple[str, ...] = ()


def earlier_imports(store: Store) -> dict[str, EarlierImport]:
    """Returns what the store holds of each imported log, by the id of the log's agent."""
    found: dict[str, EarlierImport] = {}
    with store.reading():
        for row in log_rows(store, types=[ImportReached.type]):
            # An erased tree counts nothing, and damage is reported when its log is imported.
            with suppress(Damaged):
                reached = (record := decode_row(row)).event
                assert isinstance(reached, ImportReached)
                if (earlier := found.get(record.stream)) is None:
                    tokens = cache(partial(_response_tokens, store, record.stream))
                    earlier = found[record.stream] = EarlierImport(record.root, tokens)
                earlier.last_line = max(reached.said, reached.heard)
                earlier.identified, earlier.origins = reached.identified, reached.origins
                earlier.digests.extend(int(each, 16) for each in reached.identities)
    return found


def _response_tokens(store: Store, agent: str) -> set[int]:
    """Returns the total tokens of each response, before and after each addition to its usage."""
    totals, total = set(), 0
    with store.reading(), suppress(Damaged):
        for row in stream_rows(store, agent):
            if row.type in (ModelResponded.type, UsageAdded.type):
                event = decode_row(row).event
                assert isinstance(event, ModelResponded | UsageAdded)
                total = event.usage.total_tokens + (total if isinstance(event, UsageAdded) else 0)
                totals.add(total)
    return totals
