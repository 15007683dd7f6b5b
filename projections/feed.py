"""Events as followers see them: plain JSON, readable without knowing their types."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import from_json

from ..domain.records import Row, is_blank
from ..domain.values import JsonObject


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
    with suppress(ValueError, KeyError, TypeError):
        state = from_json(row.state)
        if is_blank(row):
            del state["erased"], state["last"]
            state["data"] = None
        else:
            del state["data"]["salt"], state["last"]
        return Event(
            position=row.position, stream=row.stream, version=row.version, type=row.type, **state
        )
    return Event(row.position, "", row.stream, row.version, row.type, 0, "", "", "", "", None)
