"""Keeps a subtree to `max_running` by queueing, under a budget with `when_full="queue"`.

Such a budget has `max_running` *places*, and its agent is their *holder*. A descendant's run needs
a place to call its model or to start a tool. A run that finds none free waits in the holder's
queue, which is part of the log and so survives a crash.

**No deadlock.** A run that only waits, for its children or for an approval, releases its place. The
run asks for a place again when it has work. So every place is held by a run that can make progress.

**Order.** Runs that have begun come first, then deeper agents, and otherwise the queue is in the
order of arrival. Work that has begun is thus finished before more is begun, and the number of open
worktrees and processes stays near `max_running`. The directory projection keeps that order.

**Nested budgets.** A run takes its places from the nearest holder upwards, and keeps the places
that it has while it waits for the next one. It therefore joins each queue at most once on its way.

The decision that frees a place also gives the place to the next run, in the same commit, whichever
engine owns that run.
"""

from collections.abc import Sequence
from contextlib import suppress

from ..aggregates.agent import Agent
from ..errors import Damaged
from ..events import PlaceReleased, PlaceRequested, PlaceTaken
from .context import AgentSummary, DecisionContext


def queue_if_full(context: DecisionContext, agent: Agent) -> None:
    """Puts a run that has just started, and so counts as holding its places, in a full queue."""
    for holder in context.lineage(agent.id)[1:]:
        if holder.queue_length or not _has_room(holder, wanted=0):
            return context.emit(agent, PlaceRequested(holder=holder.id))
    return None


def take(context: DecisionContext, agent: Agent) -> bool:
    """Whether the run may work. A run that has released its place asks for a place again."""
    if agent.phase.place == "released":
        _take_or_queue(context, agent, context.lineage(agent.id)[1:])
    return agent.phase.place == "held"


def release_if_only_waiting(context: DecisionContext, agent: Agent) -> None:
    """Releases the place of a run that the agent loop can take no further, unless it is at work."""
    turn = agent.turn
    if agent.phase.place != "held" or agent.at_work or agent.awaits_hook_or_resource:
        return
    if agent.live_run.ending or context.draining or (turn and (turn.deferred or turn.retry_at)):
        return
    release(context, agent)


def release(context: DecisionContext, agent: Agent) -> None:
    """Gives the run's places to the runs that are waiting for them."""
    holders = context.lineage(agent.id)[1:]
    if any(_places(holder) is not None for holder in holders):
        context.emit(agent, PlaceReleased())
        fill(context, holders)


def fill(context: DecisionContext, holders: Sequence[AgentSummary]) -> None:
    """Gives the free places of these holders to their queues. Holders come nearest first."""
    for at, holder in enumerate(holders):
        while holder.queue_length and _has_room(holder, wanted=1):
            if (first := context.first_in_queue(holder.id)) is None:
                break
            with suppress(Damaged):  # Finding an agent damaged also takes it out of the queue.
                _take_or_queue(context, context.agent(first.id), holders[at + 1 :])


def _take_or_queue(context: DecisionContext, agent: Agent, holders: Sequence[AgentSummary]) -> None:
    full = (each for each in holders if each.queue_length or not _has_room(each, wanted=1))
    holder = next(full, None)
    context.emit(agent, PlaceRequested(holder=holder.id) if holder else PlaceTaken())


def _has_room(holder: AgentSummary, *, wanted: int) -> bool:
    places = _places(holder)
    in_use = holder.live_descendants - holder.placeless_descendants
    return places is None or in_use + wanted <= places


def _places(holder: AgentSummary) -> int | None:
    """The number of the holder's places, or None if its budget does not queue."""
    budget = holder.budget
    return budget.max_running if budget and budget.when_full == "queue" else None
