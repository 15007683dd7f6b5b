"""Closes the waits of tool calls. `durable_waits.py` explains how waits work."""

from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from .. import ids
from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..aggregates.waits import CallWait
from ..errors import Damaged
from ..events import SignalSettled, WaitClosed, WaitOpened, WaitOutcome
from .context import DecisionContext, QueryContext


class OpenWait(NamedTuple):
    """A wait that has no outcome yet, with the agent and the tool call that it belongs to."""

    agent: Agent
    call: OpenCall
    wait: CallWait

    def is_overdue(self, now: float) -> bool:
        return self.wait.deadline is not None and now >= self.wait.deadline


def open_waits(agent: Agent) -> list[OpenWait]:
    calls = agent.turn.with_waits() if agent.turn else ()
    return [OpenWait(agent, call, wait) for call, waits in calls for wait in waits.all_open()]


def find_open(agent: Agent, wait_id: str) -> OpenWait | None:
    for call, waits in agent.turn.with_waits() if agent.turn else ():
        if wait := waits.find_open(wait_id):
            return OpenWait(agent, call, wait)
    return None


def opening_of(context: QueryContext, wait_id: str) -> WaitOpened | None:
    """The event that opened the wait, if this is the id of a wait."""
    place = ids.split_wait_id(wait_id)
    event = context.event(*place) if place and context.find(place[0]) else None
    return event if isinstance(event, WaitOpened) and event.id == wait_id else None


def close(
    context: DecisionContext,
    waiting: OpenWait,
    outcome: WaitOutcome,
    signal: int | None = None,
    **fields: Any,
) -> WaitClosed:
    """Records a wait's outcome. `signal` is the version of the tree's signal that it takes."""
    agent, call, wait = waiting
    closed = WaitClosed(
        id=wait.id, step=agent.steps - 1, call=call.index, kind=wait.kind, outcome=outcome, **fields
    )
    context.emit(agent, closed)
    if wait.kind == "signal":
        with suppress(Damaged):  # A damaged root must not keep its descendants from ending.
            settled = SignalSettled(name=wait.subject or "", wait=wait.id, signal=signal)
            context.emit(context.agent(agent.root), settled)
    return closed


def close_what_is_over(context: DecisionContext, agent: Agent) -> None:
    """Closes the waits whose time is up, and those whose child can never close them.

    A child closes its wait in the commit that ends the child's run. If such a wait is still open
    and no descendant has a run, the child's events must be damaged.
    """
    turn = agent.open_turn
    for overdue in list(takewhile(lambda each: each.at <= context.now, turn.wait_deadlines)):
        call, waits = turn.with_waits_at(overdue.call)
        if wait := waits.find_open(overdue.wait_id):
            close(context, OpenWait(agent, call, wait), "elapsed")
    if agent.children and not context.lineage(agent.id)[0].live_descendants:
        for waiting in open_waits(agent):
            if waiting.wait.kind == "child":
                error = f"the record of agent {waiting.wait.subject} is damaged"
                close(context, waiting, "returned", error=error)


def child_ended(context: DecisionContext, parent: Agent, child: Agent) -> None:
    """Closes the wait for a child that a tool started, unless the tool's call has ended."""
    for call, waits in parent.turn.with_waits() if parent.turn else ():
        wait = waits.by_key.get(child.key or "")
        if wait and wait.state == "open" and wait.subject == child.id:
            close(context, OpenWait(parent, call, wait), "returned")


def cancel_all(context: DecisionContext, agent: Agent, call: OpenCall) -> list[str]:
    """Cancels the open waits of a call that is ending. Returns the children that they were for."""
    waits = call.waits.all_open() if call.waits else []
    for wait in waits:
        close(context, OpenWait(agent, call, wait), "cancelled")
    return [wait.subject for wait in waits if wait.kind == "child" and wait.subject]
