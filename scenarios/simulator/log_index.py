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
        self.facts = [LoggedEvent(e.position, e.stream, e.type, e.data or {}) for e in events]
        self.of: dict[str, list[LoggedEvent]] = defaultdict(list)
        self.by: dict[tuple[str, str], list[LoggedEvent]] = defaultdict(list)
        for fact in self.facts:
            self.of[fact.type].append(fact)
            self.by[fact.agent, fact.type].append(fact)
        self.headers = {fact.agent: fact.data for fact in self.of["agent.spawned"]}
        self._labels = {fact.agent: fact.data["label"] for fact in self.of["agent.described"]}

    def name(self, agent: str) -> str:
        return repr(self._labels.get(agent, agent))
