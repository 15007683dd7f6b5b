"""The keys under which some events are indexed, so they can be found without reading a stream.

The directory projection stores each key with its event's version. `QueryContext.indexed_event`
looks a key up.
"""

from collections.abc import Callable
from typing import Any

from . import (
    CallMade,
    DomainEvent,
    GrantAdded,
    MessageAccepted,
    PresetStored,
    RecordFinished,
    RecordStarted,
    RosterStored,
    RunEnded,
    SignalReceived,
    TeamCommanded,
)


def preset(preset_id: str) -> str:
    return f"preset:{preset_id}"


def message(key: str) -> str:
    """The key of a prompt or follow-up that was sent with this idempotency key."""
    return f"key:{key}"


def call(key: str) -> str:
    """The key of an external loop's call that was made with this idempotency key."""
    return f"call:{key}"


def record_begun(key: str) -> str:
    return f"begun:{key}"


def record(key: str) -> str:
    return f"record:{key}"


def command(key: str) -> str:
    """The key of a team command that was given with this idempotency key."""
    return f"team:{key}"


def signal(key: str) -> str:
    """The key of a signal that was sent with this idempotency key."""
    return f"signal:{key}"


def answer(message_id: str) -> str:
    """The key of the `run.ended` event that answers this message."""
    return f"answer:{message_id}"


def roster(roster_id: str) -> str:
    return f"roster:{roster_id}"


def grant(key: str) -> str:
    return f"grant:{key}"


def keys_of(event: DomainEvent) -> list[str]:
    of = _KEYS.get(type(event))
    return of(event) if of else []


_KEYS: dict[type[DomainEvent], Callable[[Any], list[str]]] = {
    MessageAccepted: lambda event: [message(event.key)] if event.key else [],
    CallMade: lambda event: [call(event.key)] if event.key else [],
    RecordStarted: lambda event: [record_begun(event.key)] if event.first else [],
    RecordFinished: lambda event: [record(event.key)] if event.error is None else [],
    TeamCommanded: lambda event: [command(event.key)] if event.key else [],
    SignalReceived: lambda event: [signal(event.key)] if event.key else [],
    RunEnded: lambda event: [answer(message_id) for message_id in event.answers],
    RosterStored: lambda event: [roster(event.id)],
    GrantAdded: lambda event: [grant(event.grant)],
    PresetStored: lambda event: [preset(event.id)],
}
INDEXED = frozenset(_KEYS)
