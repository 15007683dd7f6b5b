"""Tracks which agents and trees need attention because of the events of a transaction."""

import contextvars
import math

from ...domain import events as e
from ...domain.events.codec import Record
from .changed_calls import ChangedCalls
from .store_view import StoreView

# After another engine has written one of these events, a run may be waiting for this engine.
_MAY_NEED_AN_OWNER = (e.RunSuspended, e.RunHalted, e.ApprovalAnswered)
# The events for which `note_event` does more than to wake their own agent.
_CONCERNS_OTHERS = frozenset(
    {e.RunEnded, e.RunReleased, e.RunWoken, e.RunStarted, e.PlaceTaken}
    | {e.MessageAccepted, e.TreeErased, e.BudgetSet}
)


class Scheduler:
    """The work lists of a `UnitOfWork`. Each list is a dict, which serves as an ordered set."""

    def __init__(self) -> None:
        # The agents whose loop must run again, because something that they depend on has changed.
        self.woken: dict[str, None] = {}
        # The agents that this transaction has loaded, changed or woken. Their effects and the waits
        # on them are looked at again before the commit.
        self.touched: dict[str, None] = {}
        # The trees in which a run, or a request for approval, may be waiting for this engine.
        self.trees_to_check: dict[str, None] = {}
        # The trees that no live engine can make progress in, each with the reason.
        self.stuck: dict[str, str] = {}
        # The agents whose runs have ended, in this engine or in another.
        self.ended: list[str] = []
        # The roots of the trees that have been erased, by this engine or by another.
        self.erased: list[str] = []
        # The trees in which a run has been released, and the earliest deadline of those runs.
        self.trees_at_rest: dict[str, None] = {}
        self.first_due = math.inf
        # The roots of the branches that this transaction has made.
        self.new_branches: set[str] = set()
        # The context variables of the program's call that is being decided. Each request that the
        # call makes gets them, under its agent's id and its version.
        self.caller: contextvars.Context | None = None
        self.callers: dict[str, dict[int, contextvars.Context]] = {}
        self.calls = ChangedCalls()

    def begin(self) -> None:
        """Starts the lists of a new transaction. An agent stays woken until it is advanced."""
        self.touched, self.trees_to_check, self.stuck, self.ended = {}, {}, {}, []
        self.erased, self.callers, self.new_branches = [], {}, set()
        self.trees_at_rest, self.first_due = {}, math.inf

    def wake(self, agent_id: str) -> None:
        self.woken[agent_id] = self.touched[agent_id] = None

    def take_woken(self) -> dict[str, None]:
        """Returns the woken agents, and empties that list."""
        woken, self.woken = self.woken, {}
        return woken

    def note_event(self, record: Record, view: StoreView) -> None:
        """Wakes the agents that an event affects, whichever engine wrote the event."""
        event, stream = record.event, record.stream
        self.woken[stream] = self.touched[stream] = None
        self.calls.note_event(stream, event)
        if type(event) not in _CONCERNS_OTHERS:
            return
        if type(event) is e.RunEnded:
            self.ended.append(stream)
            lineage = [entry.id for entry in view.lineage(stream)]
            self.calls.note_end_of_run(lineage)
            for agent_id in lineage:
                self.wake(agent_id)
        elif type(event) is e.RunReleased:
            self.first_due = min(self.first_due, event.until or math.inf)
            for ancestor in view.lineage(stream)[1:]:
                self.wake(ancestor.id)
        elif type(event) is e.RunWoken:
            self.trees_to_check[record.root] = None
        elif (type(event) is e.RunStarted and event.engine is None) or (
            type(event) is e.PlaceTaken and view.directory.get(stream).engine is None
        ):
            if view.engine_kind == "worker" or view.directory.get(stream).placement != "remote":
                self.trees_to_check[record.root] = None
        elif type(event) is e.MessageAccepted and self.caller and event.kind in e.REQUESTS:
            self.callers.setdefault(stream, {})[record.version] = self.caller
        elif type(event) is e.TreeErased:
            self.erased.append(stream)
        elif type(event) is e.BudgetSet and view.directory.get(stream).live_descendants:
            for descendant in view.wakeable(stream):
                self.wake(descendant.id)

    def note_other_engines_event(self, record: Record, view: StoreView) -> None:
        """Does as `note_event`, and notes the tree if the other engine has left work in it."""
        self.note_event(record, view)
        event = record.event
        is_for_our_approver = (type(event) is e.ApprovalRequested and event.relayed) or (
            type(event) is e.RunReleased and view.environment.has_approver()
        )
        if type(event) in _MAY_NEED_AN_OWNER or is_for_our_approver:
            self.trees_to_check[record.root] = None
