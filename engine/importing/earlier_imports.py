"""Reads what earlier imports have counted, so that a copy of it is not counted again."""

from array import array
from collections.abc import MutableSequence
from contextlib import suppress
from dataclasses import dataclass, field

from ...domain.errors import Damaged
from ...domain.events import ImportReached
from ...domain.events.codec import decode_row
from ...projections.tables import log_rows
from ..ports import Store


@dataclass(slots=True)
class EarlierImport:
    """What a store holds of one agent's log. The fields are explained in `ImportReached`."""

    root: str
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
                earlier = found.setdefault(record.stream, EarlierImport(record.root))
                earlier.identified, earlier.origins = reached.identified, reached.origins
                earlier.digests.extend(int(each, 16) for each in reached.identities)
    return found
