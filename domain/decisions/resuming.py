"""The command that resumes a failed, interrupted or stopped run. See `continuations`."""

from typing import NamedTuple

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Damaged, Unsupported
from ..events import ONE_SHOT, AgentDescribed
from . import budgets, continuations, delegation, mail
from .context import DecisionContext, QueryContext


class Resumption(NamedTuple):
    """What to wait for after a resume: the answer to a message, or else the agent's result."""

    agent_id: str
    message_id: str | None


def resume(context: DecisionContext, agent_id: str, key: str | None) -> Resumption:
    """Has the agent go on from its last step. If the key was used before, finds that request.

    If a one-shot child already has later attempts, the latest of those is resumed, or is the
    answer if it needs no resuming. A new key never joins a running attempt, because nothing would
    record that key.
    """
    agent = context.agent(agent_id)
    if agent.route not in ONE_SHOT:
        return Resumption(agent.id, continuations.resume_by_message(context, agent, key))
    if agent.call is not None:
        raise Unsupported(
            f"a {'tool' if agent.key else 'model'} started {agent.label!r}"
            " and has been given its result;"
            f" resume its parent, {agent.parent}, or send that agent a message"
        )
    while context.find(next_id := _id_after(context, agent)):
        agent = context.agent(next_id)
    earlier = agent.id if key else None
    while earlier:
        if continuations.first_message(context, earlier).key == key:
            return Resumption(earlier, None)
        earlier = continuations.header_of(context, earlier).retry_of
    if agent.id == agent_id or continuations.is_resumable(agent) or (key and agent.run):
        agent = _start_attempt(context, agent, next_id, key)
    return Resumption(agent.id, None)


def _id_after(context: QueryContext, attempt: Agent) -> str:
    """The id of the attempt that follows this one, which may not exist yet."""
    parent, key = attempt.parent or "", continuations.header_of(context, attempt.id).key
    if key is None:
        return ids.resumed_child_id(attempt.id)
    number = delegation.attempts_with(context, parent, key).index(attempt.id) + 1
    return ids.keyed_child_id(parent, key, number + 1)


def _start_attempt(
    context: DecisionContext, earlier: Agent, child_id: str, key: str | None
) -> Agent:
    """Starts an attempt with the preset and the budget that the earlier attempt had."""
    inherited, request = continuations.next_attempt(context, earlier)
    parent, preset = context.agent(earlier.root), context.preset(earlier.root, earlier.preset)
    budget, descriptor = context.lineage(earlier.id)[0].budget, context.event(earlier.id, 2)
    if not isinstance(descriptor, AgentDescribed):
        raise Damaged(f"the descriptor of agent {earlier.id} is missing")
    delegation.check_limits(context, parent, context.preset(parent.id, parent.preset), None)
    delegation.check_runnable(context, parent, preset, budget)
    changes = {"ordinal": parent.children + 1, "retry_of": earlier.id, "preset": preset.id}
    header = continuations.header_of(context, earlier.id).model_copy(update=changes | inherited)
    schema = continuations.first_message(context, earlier.id).output_schema
    child = delegation.create_child(context, parent, child_id, header, descriptor)
    mail.accept(context, child, "prompt", parent.id, key=key, output_schema=schema, **request)
    if budget:
        budgets.set_budget(context, child, budget)
    return child
