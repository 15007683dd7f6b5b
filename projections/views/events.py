"""Events as followers of the log see them: plain JSON, readable without the event classes."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import from_json

from ...domain.events.codec import Row, is_blank, split_commit
from ...domain.values.base import JsonObject


@dataclass(frozen=True, slots=True)
class Event:
    """One event of the log. `data` is None if the event was erased or cannot be read."""

    position: int
    root: str
    stream: str
    version: int
    type: str
    schema: int
    time: str
    commit: str
    cause: str
    hash: str
    data: JsonObject | None

    @property
    def originator_id(self) -> str:
        """The stream, under the name that the eventsourcing library's event protocol requires."""
        return self.stream

    @property
    def originator_version(self) -> int:
        """The version, under the name that the eventsourcing library's event protocol requires."""
        return self.version


def public_event(row: Row) -> Event:
    """Converts a stored row to an `Event`, without checking the row's hash.

    Envelope keys that a later format has added are ignored. An unreadable row gives an event with
    an empty envelope and no data.
    """
    with suppress(ValueError, KeyError, TypeError):
        state = from_json(row.state)
        if (data := None if is_blank(row) else state["data"]) is not None:
            del data["salt"]
        commit, _rules = split_commit(state["commit"])
        return Event(
            row.position,
            state["root"],
            row.stream,
            row.version,
            row.type,
            state["schema"],
            state["time"],
            commit,
            state["cause"],
            state["hash"],
            data,
        )
    return Event(row.position, "", row.stream, row.version, row.type, 0, "", "", "", "", None)
