"""The names under which some events can be found again without reading their stream."""

from .events import (
    CallMade,
    Event,
    GrantAdded,
    MessageAccepted,
    PresetStored,
    RecordFinished,
    RecordStarted,
    RosterStored,
    RunEnded,
    TeamCommanded,
)


def preset(preset_id: str) -> str:
    return f"preset:{preset_id}"


def message(key: str) -> str:
    return f"key:{key}"


def call(key: str) -> str:
    return f"call:{key}"


def record_begun(key: str) -> str:
    return f"begun:{key}"


def record(key: str) -> str:
    return f"record:{key}"


def command(key: str) -> str:
    return f"team:{key}"


def answer(message_id: str) -> str:
    return f"answer:{message_id}"


def roster(roster_id: str) -> str:
    return f"roster:{roster_id}"


def grant(key: str) -> str:
    return f"grant:{key}"


def names(event: Event) -> list[str]:
    if type(event) is MessageAccepted:
        return [message(event.key)] if event.key else []
    if type(event) is CallMade:
        return [call(event.key)] if event.key else []
    if type(event) is RecordStarted:
        return [record_begun(event.key)] if event.first else []
    if type(event) is RecordFinished:
        return [record(event.key)] if event.error is None else []
    if type(event) is TeamCommanded:
        return [command(event.key)] if event.key else []
    if type(event) is RunEnded:
        return [answer(message_id) for message_id in event.answers]
    if type(event) is RosterStored:
        return [roster(event.id)]
    if type(event) is GrantAdded:
        return [grant(event.grant)]
    return [preset(event.id)] if type(event) is PresetStored else []
