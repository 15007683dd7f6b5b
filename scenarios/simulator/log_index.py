"""Indexes a finished log, as plain JSON, for the checkers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...projections.views.events import Event


class LoggedEvent(NamedTuple):
    """One event, reduced to the fields that the checkers read."""

    position: int
    agent: str
    type: str
    data: dict[str, Any]


class LogIndex:
    """The events of a log in order, with indexes.

    `of` groups the events by type, and `by` groups them by agent and type. `headers` holds the data
    of each agent's `agent.spawned` event.
    """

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
        """Returns the agent's label in quotes, or its id if it has no label."""
        return repr(self._labels.get(agent, agent))
