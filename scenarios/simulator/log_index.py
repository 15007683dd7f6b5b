"""A finished log as plain JSON, indexed for the checkers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...projections.views.events import Event


class LoggedEvent(NamedTuple):
    position: int
    agent: str
    type: str
    data: dict[str, Any]


class LogIndex:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = [LoggedEvent(e.position, e.stream, e.type, e.data or {}) for e in events]
        self.of: dict[str, list[LoggedEvent]] = defaultdict(list)
        self.by: dict[tuple[str, str], list[LoggedEvent]] = defaultdict(list)
        for event in self.events:
            self.of[event.type].append(event)
            self.by[event.agent, event.type].append(event)
        self.headers = {event.agent: event.data for event in self.of["agent.spawned"]}
        self._labels = {event.agent: event.data["label"] for event in self.of["agent.described"]}

    def name(self, agent: str) -> str:
        return repr(self._labels.get(agent, agent))
