"""Works out how a run that did not complete goes on from its last step.

A run's result never changes, so the run is not opened again. Resuming is a new request, with a run
and a result of its own. A run always closes its turn and its tool calls before it ends, so the
conversation is complete, and the request usually adds nothing to it.

A root or a continuable child gets that request as a message. A one-shot child can have no second
run, so a new *attempt* starts with its conversation and its worktree.
"""

from typing import Any

from ..aggregates.agent import Agent
from ..errors import Damaged, StillRunning, Unsupported
from ..events import OPERATOR, AgentSpawned, KeptWorktree, MessageAccepted, Seed, index_keys
from ..values.messages import Text
from ..values.results import Result
from . import mail
from .context import DecisionContext, QueryContext

# The versions that a child's first message can have. The header and the descriptor come before it,
# and for a teammate up to two more events.
_FIRST_MESSAGE = range(3, 6)
# The request's text if the model had the last word, because a vendor needs something to answer.
GO_ON = "Your work was cut short. Go on from where you stopped, and give your complete answer."
# An attempt is told this, because the children of the earlier attempt are not its own.
OUT_OF_REACH = (
    "The agents that you started have all ended, and you can no longer reach them."
    " Use what they have told you, and start new agents only for work that is still undone."
)


def header_of(context: QueryContext, agent_id: str) -> AgentSpawned:
    if not isinstance(header := context.event(agent_id, 1), AgentSpawned):
        raise Damaged(f"the first event of agent {agent_id} is missing")
    return header


def first_message(context: QueryContext, child_id: str) -> MessageAccepted:
    for version in _FIRST_MESSAGE:
        if isinstance(event := context.event(child_id, version), MessageAccepted):
            return event
    raise Damaged(f"the prompt of agent {child_id} is missing")


def is_resumable(agent: Agent) -> bool:
    return not agent.run and agent.result is not None and agent.result.status != "completed"


def result_to_resume(context: QueryContext, agent: Agent) -> Result[Any]:
    """The result of the agent's last run. Raises a `Refusal` unless that run can be resumed."""
    agent.check_not_imported()
    if agent.run:
        raise StillRunning(f"{agent.label!r} is still at work, so there is nothing to resume")
    if agent.result is None or agent.result.status == "completed":
        how = "completed its last run" if agent.result else "has never run"
        raise Unsupported(f"{agent.label!r} {how}, so there is nothing to resume")
    if context.preset(agent.root, agent.preset).outside:
        raise Unsupported(f"an outside provider ran {agent.label!r}, so it cannot be resumed")
    return agent.result


def resume_by_message(context: DecisionContext, agent: Agent, key: str | None) -> str:
    """Resumes a root or a continuable child, and returns the id of the request."""
    first = key and context.indexed_event(agent.id, index_keys.message(key))
    if isinstance(first, MessageAccepted):
        return first.id
    result = result_to_resume(context, agent)
    mail.check_can_receive(context, agent)
    # A child keeps its output type from run to run, and each of a root's prompts has its own.
    fields, schema, kind = _going_on(agent, result), agent.output_schema, mail.request_kind(agent)
    request = context.event(agent.id, agent.request_at) if agent.request_at else None
    if agent.ended_before_its_request:
        fields = {"parts": (), "resumes": result.run_id}
        schema = next(iter(agent.inbox.orders.values())).output_schema or schema
    elif isinstance(request, MessageAccepted):
        fields = _again(request) if agent.request_was_discarded else fields
        schema = schema if agent.parent else request.output_schema
    return mail.accept(context, agent, kind, OPERATOR, key=key, output_schema=schema, **fields)


def next_attempt(context: QueryContext, earlier: Agent) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of the header, and of the first message, of an attempt that resumes a child."""
    result, ledger = result_to_resume(context, earlier), earlier.ledger
    worktree = None
    if ledger.checkout and ledger.host:
        maker = ledger.made_by or earlier.id
        worktree = KeptWorktree(checkout=ledger.checkout, host=ledger.host, made_by=maker)
    if not earlier.began_turn:
        header = {"seed": header_of(context, earlier.id).seed, "worktree": worktree}
        return header, _again(first_message(context, earlier.id))
    seed = Seed(
        stream=earlier.id,
        version=earlier.turn_ended_at,
        replaced_at=earlier.replaced_by_turn_end,
        unread=(*earlier.inbox.news, *earlier.inbox.orders),
        steps=earlier.steps,
        attempts=earlier.attempts,
        steered_by=(*earlier.steered_by, *earlier.inbox.orders),
    )
    request = _going_on(earlier, result)
    if earlier.has_background_children:
        request["parts"] += (Text(text=OUT_OF_REACH),)
    return {"seed": seed, "worktree": worktree}, request


def _going_on(agent: Agent, result: Result[Any]) -> dict[str, Any]:
    parts = (Text(text=GO_ON),) if agent.has_last_word else ()
    return {"parts": parts, "resumes": result.run_id, "structured": agent.structured}


def _again(request: MessageAccepted) -> dict[str, Any]:
    """The fields that repeat a request which the agent never came to read."""
    return {name: getattr(request, name) for name in ("parts", "preface", "resumes", "structured")}
