"""Works out from recorded events what a tool asked of its waits."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions import durable_waits, wait_endings
from ...domain.decisions.delegation import Delegation
from ...domain.decisions.durable_waits import WaitRequest
from ...domain.decisions.outcomes import intent_of
from ..commit.store_view import StoreView
from ..commit.unit_of_work import UnitOfWork
from .recorded_commit import Diverged, RecordedCommit

# Before a reused closing come at most a cancelled step or a `signal.awaited`, and a `wait.opened`.
_MOST_EVENTS_OF_A_REUSE = 3


def command_of_a_tool(
    commit: RecordedCommit, view: StoreView, delegation: Callable[[], Delegation]
) -> Callable[[UnitOfWork], Any]:
    """The command with which a tool opened a wait, finished a step or gave a wait up."""
    record = commit.remaining[0]
    closed = record.event if isinstance(record.event, e.WaitClosed) else None
    # A step is cancelled only when it is begun again.
    if closed is None or (closed.kind, closed.outcome) == ("step", "cancelled"):
        opened = commit.first(e.WaitOpened)
        child = delegation() if opened.kind == "child" else None
    elif earlier := wait_endings.opening_of(view, closed.id):
        opened, child = earlier, None
    else:
        raise Diverged("this event closes a wait that was never opened")
    agent = view.agent(opened.id.partition("-")[0])
    intent = intent_of(agent, agent.open_turn.running[opened.call])
    if closed and not closed.reused and closed.id == opened.id:
        if closed.kind != "step":
            return lambda unit: durable_waits.withdraw(unit, intent, opened.key)
        value, error = closed.value, closed.error
        return lambda unit: durable_waits.finish_step(unit, intent, opened.id, value, error)
    request = WaitRequest(
        kind=opened.kind,
        key=opened.key,
        text=opened.text,
        output_schema=opened.output_schema,
        seconds=opened.seconds,
        idempotent=opened.repeatable,
        delegation=child,
        reopens=True,
    )
    return lambda unit: durable_waits.open_wait(unit, intent, request)


def tool_outcome(commit: RecordedCommit, stream: str) -> e.ToolFinished:
    """The stream's next result of a tool call."""
    for record in commit.remaining:
        if record.stream == stream and isinstance(record.event, e.ToolFinished):
            return record.event
    raise Diverged("the recorded commit lacks the tool.finished event that this event requires")


def reused_closing(commit: RecordedCommit, agent: Agent, key: str) -> e.WaitClosed | None:
    """The event with which a branch gave the wait that has this key its outcome in the source."""
    wait_ids = {each.wait.id for each in wait_endings.open_waits(agent) if each.wait.key == key}
    for record in islice(commit.remaining, _MOST_EVENTS_OF_A_REUSE):
        match record.event if record.stream == agent.id else None:
            case e.WaitOpened() as opened if opened.key == key:
                wait_ids.add(opened.id)
            case e.WaitClosed() as closed if closed.reused and closed.id in wait_ids:
                return closed
    return None
