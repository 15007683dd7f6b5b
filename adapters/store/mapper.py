"""Lets a program that uses the eventsourcing library follow the log with that library's tools."""

from typing import Any

from eventsourcing.persistence import JSONTranscoder, Mapper, Notification, StoredEvent

from ...domain.errors import Unsupported
from ...domain.events.codec import Row
from ...projections.views.events import Event, public_event


class EventMapper(Mapper[str]):
    """An eventsourcing `Mapper` that decodes stored events as Retinue's public `Event`s.

    Return it from `Application.construct_mapper`. It can only read. An event has its `position`
    only if it was read as a notification; otherwise the position is 0.
    """

    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_domain_event(self, stored_event: StoredEvent) -> Event:
        position = stored_event.id if isinstance(stored_event, Notification) else 0
        stream, version = str(stored_event.originator_id), stored_event.originator_version
        return public_event(Row(position, stream, version, stored_event.topic, stored_event.state))

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        raise Unsupported("only a Retinue engine may append to its log")
