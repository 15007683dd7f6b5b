"""Notes which of a step's tool calls have changed, so that a transaction looks at no other call.

A model may make a thousand calls in one step, and each may end in a transaction of its own. If
every transaction looked at every open call, the step would cost a million looks.

These notes only save work. Whenever an agent has no notes, all of its calls are looked at. So any
event whose consequences are not known here simply discards the notes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.outcomes import Intent

# Each of these events can change only the call that it names.
_OF_ONE_CALL = frozenset(
    {e.ToolStarted, e.ToolFinished, e.ToolJudged, e.ToolSuspended, e.ToolWoken}
    | {e.WaitOpened, e.WaitClosed, e.ChildAdded, e.HookStarted, e.HookFinished}
)
_OF_NO_CALL = frozenset(
    {e.MessageAccepted, e.ReportSent, e.ApprovalRequested, e.ApprovalAnswered, e.PresetStored}
    | {e.SignalAwaited, e.SignalReceived, e.SignalSettled, e.GrantAdded}
)


@dataclass(slots=True)
class _Listing:
    """The effects of a run as they were last listed, and the calls that have changed since."""

    calls: dict[int, Intent] = field(default_factory=dict)
    others: list[Intent] = field(default_factory=list)
    changed: set[int] = field(default_factory=set)


class ChangedCalls:
    """One unit of work's notes on the agents that have several open calls."""

    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}
        # For each agent that watches descendants: those of them that may have settled.
        self._settled: dict[str, set[str]] = {}

    def note_event(self, agent_id: str, event: e.DomainEvent) -> None:
        if agent_id not in self._listings and agent_id not in self._settled:
            return
        if type(event) in _OF_ONE_CALL:
            listing, call = self._listings.get(agent_id), vars(event)["call"]
            if listing and call is not None:
                listing.changed.add(call)
            if type(event) is e.ToolStarted and event.awaits and agent_id in self._settled:
                self._settled[agent_id].add(event.awaits)
        elif type(event) not in _OF_NO_CALL:
            self.forget(agent_id)

    def note_end_of_run(self, lineage: Sequence[str]) -> None:
        """Takes the ids of an agent whose run has ended, and of its ancestors."""
        for agent_id in lineage if self._settled else ():
            if (settled := self._settled.get(agent_id)) is not None:
                settled.update(lineage)

    def forget(self, agent_id: str) -> None:
        self._listings.pop(agent_id, None)
        self._settled.pop(agent_id, None)

    def forget_all(self) -> None:
        self._listings, self._settled = {}, {}

    def take_settled(self, agent: Agent) -> Collection[str] | None:
        """Does as `DecisionContext.newly_settled`."""
        settled, self._settled[agent.id] = self._settled.get(agent.id), set()
        return settled

    def changed_since_listing(self, agent: Agent) -> list[int] | None:
        """The indexes of the calls whose effects must be listed again, or None for all calls."""
        return sorted(listing.changed) if (listing := self._listings.get(agent.id)) else None

    def note_listing(self, agent: Agent, intents: Sequence[Intent]) -> list[Intent] | None:
        """Takes the intents that have just been listed, and returns those that they replace.

        Returns None if they replace all of the run's intents.
        """
        replaced = None
        if listing := self._listings.get(agent.id):
            calls = (listing.calls.pop(index, None) for index in listing.changed)
            replaced = [*listing.others, *filter(None, calls)]
            listing.others, listing.changed = [], set()
        elif len(intents) > 1:
            listing = self._listings[agent.id] = _Listing()
        else:
            return None
        for intent in intents:
            if intent.kind is None and intent.call is not None:
                listing.calls[intent.call] = intent
            else:
                listing.others.append(intent)
        return replaced
