"""The record that remains after a tree has been erased."""

from dataclasses import dataclass

from ...domain.events import TreeErased
from ...domain.events.codec import Record
from ...domain.values.accounts import Account


@dataclass(frozen=True, slots=True)
class Erasure:
    """The record of one erased tree: who erased it, when and why.

    `agents` and `events` count the agents and events whose content was removed. `account` has
    the `user` and `host` of a command line that erased the tree. If the tree was archived, `digest`
    is that of its evidence file.
    """

    root_id: str
    position: int
    time: str
    by: str
    reason: str | None
    agents: int
    events: int
    account: Account | None = None
    digest: str | None = None


def erasure_of(record: Record) -> Erasure:
    event = record.event
    assert isinstance(event, TreeErased)
    return Erasure(
        record.root,
        record.position,
        record.time,
        event.by,
        event.reason,
        event.agents,
        event.events,
        event.account,
        event.archive.digest if event.archive else None,
    )
