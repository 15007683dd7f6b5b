"""The record that remains after a tree has been erased."""

from dataclasses import dataclass

from ...domain.events import TreeErased
from ...domain.events.codec import Record


@dataclass(frozen=True, slots=True)
class Erasure:
    """The record of one erased tree: who erased it, when and why.

    `agents` and `events` count the agents and events whose content was removed.
    """

    root_id: str
    position: int
    time: str
    by: str
    reason: str | None
    agents: int
    events: int


def erasure_of(record: Record) -> Erasure:
    event = record.event
    assert isinstance(event, TreeErased)
    return Erasure(record.root, record.position, record.time, **dict(event))
