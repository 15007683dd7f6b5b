"""Events as followers see them: plain JSON, readable without knowing their types."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import from_json

from ...domain.events.codec import Row, is_blank, split_commit
from ...domain.values.base import JsonObject


@dataclass(frozen=True, slots=True)
class Event:
    """One event of the log. `data` is None if it was erased, or cannot be read."""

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
        """With `originator_version`, the event protocol of the eventsourcing library."""
        return self.stream

    @property
    def originator_version(self) -> int:
        return self.version


def public_event(row: Row) -> Event:
    """Passes over any key of the envelope that a later format has added."""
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
