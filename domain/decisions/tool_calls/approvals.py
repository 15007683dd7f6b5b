"""Asking whether one call may be made. The request is in the log, and is answered once."""

from dataclasses import dataclass
from typing import NamedTuple

from ... import ids
from ...aggregates.agent import Agent
from ...aggregates.open_calls import Call
from ...errors import ApprovalSettled, NotFound
from ...events import ApprovalAnswered, ApprovalRequested, GrantAdded, index_keys
from ...presets.preset import Preset
from ...values.base import JsonObject
from ..context import Tree

# Who answered, when nobody did.
ENGINE = "retinue"
NO_APPROVER = "there is no approver"


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for an answer. `deadline` is in seconds since the Unix epoch."""

    id: str
    root_id: str
    agent_id: str
    tool: str
    arguments: JsonObject
    deadline: float | None
    label: str = ""
    rule: str = ""


class Answer(NamedTuple):
    approved: bool
    by: str
    reason: str | None = None
    always: bool = False


def pending(agent: Agent) -> Approval | None:
    call, asked = agent.due_call, agent.open_approval
    if call is None or asked is None or isinstance(call.arguments, str):
        return None
    rule = call.asked_because.rule if call.asked_because else ""
    return Approval(
        asked.id, agent.root, agent.id, call.name, call.arguments, asked.deadline, agent.label, rule
    )


def request(tree: Tree, agent: Agent, call: Call, preset: Preset) -> None:
    timeout = preset.approval_timeout
    asked = ApprovalRequested(
        id=ids.approval_id(agent.id, agent.version + 1),
        step=agent.steps - 1,
        call=call.index,
        deadline=None if timeout is None else tree.now + timeout,
        relayed=tree.relays(preset),
    )
    tree.emit(agent, asked)


def lapse(tree: Tree, agent: Agent, asked: ApprovalRequested, preset: Preset) -> None:
    """Denies the request if its time is up, or if nobody is there to answer it."""
    if asked.deadline is not None and tree.now >= asked.deadline:
        _deny(tree, agent, asked, "its deadline passed")
    elif not (preset.defer_approvals or asked.relayed or tree.has_approver()):
        _deny(tree, agent, asked, NO_APPROVER)


def withdraw(tree: Tree, agent: Agent) -> None:
    if asked := agent.open_approval:
        _deny(tree, agent, asked, "the call was cancelled")


def answer(tree: Tree, approval_id: str, given: Answer) -> str:
    """Returns the root of the agent that asked."""
    agent_id, version = ids.split_approval_id(approval_id)
    if not (tree.find(agent_id) and isinstance(tree.event(agent_id, version), ApprovalRequested)):
        raise NotFound(f"there is no approval {approval_id!r}")
    agent = tree.agent(agent_id)
    call, asked = agent.due_call, agent.open_approval
    if call is None or asked is None or asked.id != approval_id:
        raise ApprovalSettled(f"approval {approval_id} has been answered already")
    if asked.deadline is not None and tree.now >= asked.deadline:
        raise ApprovalSettled(f"the deadline of approval {approval_id} has passed")
    root = tree.agent(agent.root)
    judged = call.judged or call.asked_because
    grant = judged.grant if judged and given.approved and given.always else None
    tree.emit(
        agent, ApprovalAnswered(id=approval_id, **given._replace(always=bool(grant))._asdict())
    )
    if grant and not tree.bookmark(root.id, index_keys.grant(grant)):
        tree.emit(root, GrantAdded(grant=grant, approval=approval_id, by=given.by))
    return root.id


def _deny(tree: Tree, agent: Agent, asked: ApprovalRequested, reason: str) -> None:
    tree.emit(agent, ApprovalAnswered(id=asked.id, approved=False, by=ENGINE, reason=reason))
