"""Puts messages into inboxes, and starts the runs that those messages need."""

from typing import Any

from .. import ids
from ..aggregates.agent import Agent
from ..errors import (
    AgentStopping,
    KeyConflict,
    LimitExceeded,
    MissingDependency,
    NotAllowed,
    Unsupported,
)
from ..events import (
    ONE_SHOT,
    OPERATOR,
    REQUESTS,
    MessageAccepted,
    MessageKind,
    ReportSent,
    RunStarted,
    index_keys,
)
from ..values.base import JsonObject, Value
from ..values.definitions import Definition
from ..values.messages import PromptPart, Text
from ..values.results import KILLED
from ..values.schemas import differ_only_in_wording
from . import budgets, placement, places
from .context import DecisionContext, QueryContext

# A steering message begins with this if the turn must end with a structured result.
RESULT_AGAIN = (
    "If you have already given your structured result, it no longer counts. Deal with the following"
    " message, and then give the result again, even if it is the same."
)


class Prompt(Value):
    """A request to an agent. `key` is the digest of the caller's idempotency key.

    With `steer`, the request joins the agent's open turn if there is one.
    """

    parts: tuple[PromptPart, ...]
    output_schema: JsonObject | None = None
    key: str | None = None
    by: str | None = None
    traceparent: str | None = None
    steer: bool = False

    def for_type(self, definition: Definition | None) -> "Prompt":
        """This prompt with the agent type's output schema, unless the prompt has its own."""
        if self.output_schema is not None or not definition or definition.output_schema is None:
            return self
        return self.model_copy(update={"output_schema": definition.output_schema})

    def check_repeats(self, first: MessageAccepted, definition: Definition | None) -> None:
        """Raises `KeyConflict` unless this prompt asks for what the key's first prompt did."""
        schema = self.for_type(definition).output_schema
        same_type = differ_only_in_wording(schema, first.output_schema)
        same_type |= first.steers and self.output_schema is None
        if self.parts != first.parts or not same_type:
            raise KeyConflict("this key was used before with another prompt or output type")


def send(context: DecisionContext, sender: str, recipient: str, prompt: Prompt) -> str:
    """Accepts a root's prompt or a child's follow-up, and returns the message's id."""
    agent = context.agent(recipient)
    agent.check_not_imported()
    if sender not in (OPERATOR, agent.parent):
        raise NotAllowed(f"only its direct parent may message agent {agent.id}")
    preset = context.preset(agent.root, agent.preset)
    first = prompt.key and context.indexed_event(agent.id, index_keys.message(prompt.key))
    if isinstance(first, MessageAccepted):
        prompt.check_repeats(first, None if agent.parent else preset.definition)
        return first.id
    if prompt.steer and preset.outside:
        raise Unsupported(f"an outside provider runs agent {agent.id}, so it cannot be steered")
    in_a_turn = agent.turn is not None and agent.live_run.ending is None
    steers = prompt.steer and in_a_turn
    if agent.route in ONE_SHOT and not steers:
        advice = ", but it can be steered" if in_a_turn and not preset.outside else ""
        raise Unsupported(f"agent {agent.id} is one-shot and takes no further messages{advice}")
    check_can_receive(context, agent)
    if agent.parent is None:
        prompt = _for_the_turn(agent, prompt) if steers else prompt.for_type(preset.definition)
    preface = None if agent.runs or not preset.definition else preset.definition.initial_prompt
    return accept(
        context,
        agent,
        request_kind(agent),
        sender,
        parts=prompt.parts,
        output_schema=prompt.output_schema,
        key=prompt.key,
        by=prompt.by,
        traceparent=prompt.traceparent,
        preface=RESULT_AGAIN if steers and agent.output_schema is not None else preface,
        steers=steers,
    )


def _for_the_turn(root: Agent, prompt: Prompt) -> Prompt:
    """A steering message with the output type of the turn, whose result the message shares."""
    given, schema = prompt.output_schema, root.output_schema
    if given is not None and not differ_only_in_wording(given, schema):
        raise Unsupported("a steering message cannot change the output type of the open turn")
    return prompt.model_copy(update={"output_schema": schema})


def request_kind(agent: Agent) -> MessageKind:
    return "prompt" if agent.route == "root" else "followup"


def check_can_receive(context: QueryContext, agent: Agent) -> None:
    """Raises a `Refusal` unless the agent can take another request now."""
    if agent.phase.team == "left":
        raise Unsupported(f"{agent.label!r} has left its team and takes no further messages")
    if context.preset(agent.root, agent.preset).model is None:
        raise MissingDependency(f"{agent.label!r} has no model: pass model= to open() or root()")
    lineage = context.lineage(agent.id)
    if (agent.run and agent.run.ending == KILLED) or any(above.stopping for above in lineage[1:]):
        raise AgentStopping(f"agent {agent.id} is being stopped; send again once it has ended")
    check_unread(context, agent, len(agent.inbox.orders))
    budgets.check_spending(lineage, context.now)
    if agent.run is None:
        budgets.check_room(lineage[1:], new_agent=False)


def report(context: DecisionContext, child: Agent, text: str, *, wake: bool) -> str:
    """Sends a child's report to its parent, and returns the message's id."""
    if child.parent is None:
        raise NotAllowed("a root has no parent to report to")
    parent = context.agent(child.parent)
    check_unread(context, parent, parent.inbox.reports)
    context.emit(
        child, ReportSent(to=parent.id, message=ids.message_id(parent.id, parent.version + 1))
    )
    parts = (Text(text=text),)
    return accept(
        context, parent, "report", child.id, parts=parts, sender_label=child.label, wake=wake
    )


def accept(
    context: DecisionContext, agent: Agent, kind: MessageKind, sender: str, **fields: Any
) -> str:
    """Puts a message in the inbox, and starts a run if the agent now has work. Returns the id."""
    message_id = ids.message_id(agent.id, agent.version + 1)
    if agent.new_prompt and kind in REQUESTS and fields["parts"] and not fields.get("resumes"):
        fields["parts"] = with_text(fields["parts"], agent.new_prompt)
    context.emit(agent, MessageAccepted(id=message_id, kind=kind, sender=sender, **fields))
    if agent.run is None and agent.has_work:
        start_run(context, agent)
    return message_id


def with_text(parts: tuple[PromptPart, ...], text: str) -> tuple[PromptPart, ...]:
    """A prompt with another text, and the same attachments."""
    return (Text(text=text), *(part for part in parts if part.type != "text"))


def start_run(context: DecisionContext, agent: Agent) -> None:
    """Starts a run.

    A program's engine owns the run if it can run the agent; otherwise it is queued. Whoever owns
    it, the run may have to wait for a place under `max_running`.
    """
    free = context.engine_kind == "program" and not context.draining
    preset = context.preset(agent.root, agent.preset)
    here = free and context.environment.is_supplied(agent.root)
    here = here and not placement.missing_to_run(context, agent, preset)
    run_id = ids.run_id(agent.id, agent.runs + 1)
    context.emit(agent, RunStarted(run=run_id, engine=context.engine if here else None))
    places.queue_if_full(context, agent)


def check_unread(context: QueryContext, agent: Agent, unread: int) -> None:
    """Refuses another message if the agent already has as many unread as its limits allow."""
    if unread >= (limit := context.preset(agent.root, agent.preset).limits.unread_messages):
        raise LimitExceeded(f"agent {agent.id} has too much mail: unread_messages is {limit}")
