"""One recorded commit, as a cursor that each replayed event is compared with."""

from collections import deque
from collections.abc import Sequence
from typing import TypeVar

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.events.codec import Record
from ...domain.events.prose import without_prose
from ...domain.values.base import Value
from ...domain.versions.decision_rules import RULES, DecisionRules
from ..commit.unit_of_work import AddEvent
from .differences import describe_difference

E = TypeVar("E", bound=e.DomainEvent)


class Diverged(Exception):
    """The replay differs from the record. `replayed` is the event that it made instead, if any."""

    def __init__(self, reason: str, replayed: e.DomainEvent | None = None) -> None:
        super().__init__(reason)
        self.replayed = replayed


class RecordedCommit:
    """The events of the current commit that the replay has not reproduced yet."""

    def __init__(self) -> None:
        self.remaining: deque[Record] = deque()
        # How many events, of all the commits so far, matched in everything but their prose.
        self.reworded = 0
        # The stream of the first event of the command that is being replayed.
        self.command_stream = ""
        self._rules = RULES

    def load(self, records: Sequence[Record], rules: DecisionRules) -> None:
        """Moves on to the next commit, which these rules decided."""
        self.remaining, self._rules = deque(records), rules

    @property
    def due(self) -> e.DomainEvent | None:
        """The event that the replay must make next."""
        return self.remaining[0].event if self.remaining else None

    def first(self, kind: type[E]) -> E:
        """The first remaining event of this type."""
        for record in self.remaining:
            if isinstance(record.event, kind):
                return record.event
        raise Diverged(f"the recorded commit lacks the {kind.type} event that this event requires")

    def reproduce(self, agent: Agent, event: e.DomainEvent, add: AddEvent) -> None:
        """Adds the recorded event that is due. Raises `Diverged` if the given event differs."""
        if not self.remaining:
            raise Diverged(f"today's engine adds {event.type} after this event", event)
        record = self.remaining[0]
        if (record.stream, record.event.type) != (agent.id, event.type):
            raise Diverged(
                f"the log has {record.event.type} here, but today's engine emits {event.type} for"
                f" agent {agent.id} instead",
                event,
            )
        if account := getattr(record.event, "account", None):  # No decision gives the account.
            event = event.model_copy(update={"account": account})
        if any(getattr(record.event, name) != value for name, value in event):
            if not self.is_reworded(record.event, event):
                raise Diverged(describe_difference(record.event, event), event)
            self.reworded += 1
        add(agent, record.event)
        self.remaining.popleft()

    def is_reworded(self, recorded: Value, replayed: Value) -> bool:
        """Whether an older version wrote the commit, and the values differ only in their prose."""
        return self._rules is not RULES and without_prose(recorded) == without_prose(replayed)
