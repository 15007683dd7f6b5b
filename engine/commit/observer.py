"""Describes each transaction for the engine's `Telemetry`, as rows of the analytics tables.

Live spans and exported spans are thus made from the same rows. The observer works in the store's
thread, at the end of each transaction.
"""

import contextvars
from collections.abc import Iterable
from datetime import datetime

from ...domain import events as e
from ...domain.events.codec import Record, decode_row
from ...projections.analytics.activity import AgentActivity, AgentNames, QueuedFor, TimedRow
from ...projections.analytics.fold import Tabulation
from ...projections.directory.entries import Entry
from .isolation import affects_every_tree
from .store_view import StoreView

# The start of a time in a queue is looked for among this many of the agent's last events.
EVENTS_LOOKED_BACK = 100

_TAKES_A_RUN = e.RunStarted | e.RunClaimed | e.RunMoved
# For each event that ends a time in a queue: what the run was queued for, and since which events.
_QUEUES: dict[type[e.DomainEvent], tuple[QueuedFor, set[str]]] = {
    e.RunClaimed: ("engine", {e.RunStarted.type, e.RunWoken.type}),
    e.PlaceTaken: ("place", {e.PlaceRequested.type}),
}


class Observer:
    """Turns the events of each transaction into one `AgentActivity` for each agent."""

    def __init__(self) -> None:
        # When each agent that this engine runs began to wait for its model.
        self._deferred_at: dict[str, str] = {}
        # The agents whose runs this engine owned after their last transaction.
        self._owned: set[str] = set()
        # For each of those agents, the version and the traceparent of its request.
        self._traceparents: dict[str, tuple[int, str | None]] = {}

    def start_anew(self, view: StoreView) -> None:
        """Works with this unit from now on. What a failed transaction had folded is dropped."""
        self._view, self._tabulation = view, Tabulation(view.store)
        self._read: list[Record] = []
        self._callers: dict[tuple[str, int], contextvars.Context] = {}

    def note_read(self, record: Record) -> None:
        """Takes an event that the unit has read from the log, if it may concern this engine."""
        if (
            record.stream in self._owned
            or self._tabulation.knows(record.stream)
            or self._is_own(record)
            or self._takes_a_run(record.event)
            or isinstance(record.event, e.TreeErased)
        ):
            self._read.append(record)

    def note_caller(self, record: Record, caller: contextvars.Context) -> None:
        """Takes an event that a program's call is making, with the call's context variables."""
        is_resumed = isinstance(record.event, e.RunStarted) and record.cause == "resume"
        if is_resumed or isinstance(record.event, e.CallMade | e.RecordFinished):
            self._callers[record.stream, record.version] = caller

    def observe(self, written: list[Record]) -> list[AgentActivity]:
        """Describes the events that were read, and then these. Parents come first."""
        found: dict[str, AgentActivity] = {}
        read, self._read = self._read, []
        try:
            for record in (*read, *written):
                self._note(found, record)
            for activity in found.values():
                self._add_state(activity)
        except Exception as error:  # Telemetry never fails a transaction.
            if affects_every_tree(error):
                raise
            self._view.isolation.report("the telemetry of a transaction", error)
            self._tabulation = Tabulation(self._view.store)
        self._callers = {}
        return sorted(found.values(), key=lambda activity: activity.depth)

    def _note(self, found: dict[str, AgentActivity], record: Record) -> None:
        event, entry = record.event, self._view.find(record.stream)
        if entry is None or isinstance(event, e.TreeErased):
            self._tabulation = Tabulation(self._view.store)  # No fold keeps an erased tree's text.
            return
        if (activity := found.get(entry.id)) is None:
            names = AgentNames(entry.label, entry.agent_type, entry.provider)
            activity = found[entry.id] = AgentActivity(
                entry.id, names, entry.depth, self._owns(entry)
            )
        ended = [row for row in self._tabulation.fold(record) if isinstance(row, TimedRow)]
        activity.ended += ended
        if (caller := self._callers.get((entry.id, record.version))) is not None:
            activity.callers |= {row.id: caller for row in ended}
            if isinstance(event, e.RunStarted):
                activity.callers[event.run] = caller
        if self._takes_a_run(event):
            activity.taken_at = record.time
        if self._is_own(record):
            activity.written += ended
            activity.queued += self._times_in_queues(record)
            activity.recoveries += [event.reason] if isinstance(event, e.RunAbandoned) else []

    def _add_state(self, activity: AgentActivity) -> None:
        """Adds what is open now, and the trace that the agent's spans belong to."""
        entry, *ancestors = self._view.lineage(agent_id := activity.agent_id)
        if activity.is_owned:
            self._owned.add(agent_id)
        else:
            self._owned.discard(agent_id)
            self._deferred_at.pop(agent_id, None)
            self._traceparents.pop(agent_id, None)
        # A branch has copies of its source's requests, but no part in their traces.
        if (activity.is_owned or activity.taken_at) and not entry.in_branch:
            activity.traceparent = self._traceparent_of(entry)
            if activity.taken_at and not activity.traceparent:
                inherited = map(self._traceparent_of, ancestors)
                activity.inherited_trace = next(filter(None, inherited), None)
        if activity.is_owned:
            activity.open = list(self._tabulation.in_progress(entry))

    def _is_own(self, record: Record) -> bool:
        """An engine reads its own events only if their commit was stored and not acknowledged."""
        return record.commit.rpartition("-")[0] == self._view.engine

    def _takes_a_run(self, event: e.DomainEvent) -> bool:
        return isinstance(event, _TAKES_A_RUN) and event.engine == self._view.engine

    def _owns(self, entry: Entry) -> bool:
        return bool(entry.run) and entry.engine == self._view.engine and not entry.suspended

    def _times_in_queues(self, record: Record) -> Iterable[tuple[QueuedFor, float]]:
        kind = type(record.event)
        if kind is e.ModelDeferred:
            self._deferred_at.setdefault(record.stream, record.time)
        elif kind is e.ModelRequested and (since := self._deferred_at.pop(record.stream, None)):
            yield "model", _seconds_between(since, record.time)
        elif kind in _QUEUES:
            queued_for, starts = _QUEUES[kind]
            after = max(record.version - 1 - EVENTS_LOOKED_BACK, 0)
            earlier = self._view.store.stream(record.stream, after, record.version - 1 - after)
            if start := next((row for row in reversed(earlier) if row.type in starts), None):
                yield queued_for, _seconds_between(decode_row(start).time, record.time)

    def _traceparent_of(self, entry: Entry) -> str | None:
        """The traceparent of the request that the agent works on, or else will read first."""
        if entry.damage:
            return None
        agent = self._view.agent(entry.id)
        unread = (each.version for each in agent.inbox.orders.values())
        version = agent.request_at or next(unread, 0)
        known_at, traceparent = self._traceparents.get(entry.id, (0, None))
        if version != known_at:
            request = self._view.event(entry.id, version)
            traceparent = request.traceparent if isinstance(request, e.MessageAccepted) else None
        if entry.id in self._owned:
            self._traceparents[entry.id] = version, traceparent
        return traceparent


def _seconds_between(start: str, end: str) -> float:
    return max((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds(), 0)
