"""The conditions that a program can wait for.

Each condition returns None while it does not hold.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Damaged, NotFound
from ..events import (
    ONE_SHOT,
    REQUESTS,
    MessageAccepted,
    ModelFailed,
    ModelResponded,
    RunEnded,
    index_keys,
)
from ..values.base import JsonObject
from ..values.messages import text_of
from ..values.results import Result
from .context import QueryContext

# A result, and the schema that its structured value was asked to fit.
ResultWithSchema = tuple[Result[Any], JsonObject | None]
PARKED = (
    "the message is unread, because the agent's previous run did not complete;"
    " the agent will read it after its next prompt or follow-up"
)


def in_tree(context: QueryContext, root: str, agent_id: str) -> Agent:
    """The agent, if it is in this root's tree. Otherwise raises `NotFound`."""
    if context.lineage(agent_id)[-1].id != root:
        raise NotFound(f"there is no agent {agent_id} in this tree")
    return context.agent(agent_id)


def last_result(context: QueryContext, agent_id: str) -> Result[Any] | None:
    """The result of the agent's last run, unless the agent has a run now."""
    with suppress(Damaged):
        agent = context.agent(agent_id)
        return None if agent.run else agent.result
    return None


def quiet(context: QueryContext, agent_id: str) -> Literal[True] | None:
    """True if neither the agent nor any of its descendants has a run."""
    summary = context.lineage(agent_id)[0]
    return True if summary.activity in ("ready", "done") and not summary.live_descendants else None


def ended(context: QueryContext, agent_id: str, since: int) -> Literal[True] | None:
    """True if the run that the agent had at version `since` is over."""
    agent = context.agent(agent_id)
    return True if agent.run is None or agent.run_ended_at > since else None


def settled(context: QueryContext, agent_id: str, since: int) -> ResultWithSchema | None:
    """The agent's result once it has dealt with all the mail that it had at version `since`."""
    agent = context.agent(agent_id)
    if agent.run and agent.settled_at <= since:
        return None
    if agent.result is None:
        raise NotFound(f"agent {agent_id} has never run, so it has no result")
    return agent.result, agent.output_schema


def answered(context: QueryContext, root: str, message_id: str) -> ResultWithSchema | None:
    """The result of the run that read this prompt or follow-up.

    If the message is still unread because the agent is parked, the result has the code `parked`.
    """
    agent_id, version = ids.split_message_id(message_id)
    agent = in_tree(context, root, agent_id)
    if agent.run and (message_id in agent.inbox.orders or message_id in agent.run.answers):
        return None
    message = context.event(agent_id, version)
    if not isinstance(message, MessageAccepted) or message.kind not in REQUESTS:
        raise NotFound(f"there is no prompt or follow-up {message_id!r}")
    end = context.indexed_event(agent_id, index_keys.answer(message_id))
    if agent.inbox.holds(message_id) and agent.result:
        if agent.route in ONE_SHOT:  # Its only run was cut short before it read this message.
            return agent.result, None
        if agent.result.status == "failed" and agent.turn_ended_at < version:
            return agent.result, None  # The message's run failed before it began a turn.
        return replace(
            agent.result, output="", structured=None, error_code="parked", diagnostic=PARKED
        ), None
    if not isinstance(end, RunEnded):
        return settled(context, agent_id, version)
    match end.output_at and context.event(agent_id, end.output_at):
        case ModelResponded(parts=parts):
            output = text_of(parts)
        case ModelFailed(text=text):
            output = text
        case _:
            output = ""
    schema = agent.output_schema if agent.parent else message.output_schema
    return end.result(agent_id, output), schema
