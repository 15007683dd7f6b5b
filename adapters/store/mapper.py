"""Lets a program that uses the eventsourcing library follow the log with that library's tools."""

from typing import Any

from eventsourcing.persistence import JSONTranscoder, Mapper, Notification, StoredEvent

from ...domain.errors import Unsupported
from ...domain.events.codec import Row
from ...projections.views.events import Event, public_event


class EventMapper(Mapper[str]):
    """Return it from `Application.construct_mapper`. Only a notification has a `position`."""

    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_domain_event(self, stored_event: StoredEvent) -> Event:
        position = stored_event.id if isinstance(stored_event, Notification) else 0
        stream, version = str(stored_event.originator_id), stored_event.originator_version
        return public_event(Row(position, stream, version, stored_event.topic, stored_event.state))

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        raise Unsupported("only a Retinue engine may append to its log")
