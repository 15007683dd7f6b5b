"""Requests for a person's or a program's approval of one tool call.

A request is an event, so it survives a crash. It can be answered only once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ... import ids
from ...aggregates.agent import Agent
from ...aggregates.open_calls import OpenCall
from ...errors import ApprovalSettled, NotFound, Unsupported
from ...events import ENGINE, ApprovalAnswered, ApprovalRequested, GrantAdded
from ...presets.preset import Preset
from ...values.base import JsonObject
from ...values.tools import ToolSpec
from ..context import DecisionContext, QueryContext
from . import grants

NO_APPROVER = "there is no approver"
# The answer with which an approver grants the rules in `Approval.similar`.
ALWAYS_SIMILAR = "always-similar"


@dataclass(frozen=True, slots=True)
class Approval:
    """A tool call that waits for approval.

    `deadline` is in seconds since the Unix epoch. `rule` says why the call needs approval.
    `workspace` is the folder in which the agent works, which may be in a worktree. For an everyday
    command, `similar` has the `allow` rules that the answer `"always-similar"` would grant.
    """

    id: str
    root_id: str
    agent_id: str
    tool: str
    arguments: JsonObject
    deadline: float | None
    label: str = ""
    rule: str = ""
    workspace: str | None = None
    similar: tuple[str, ...] = ()


class ApprovalAnswer(NamedTuple):
    """An answer to a request for approval.

    With `always`, it also covers such calls later on, and with `similar` too, the commands that the
    offered rules cover. `arguments` replace those of the call.
    """

    approved: bool
    by: str
    reason: str | None = None
    always: bool = False
    arguments: JsonObject | None = None
    similar: bool = False


def pending(agent: Agent, preset_with_id: Callable[[str], Preset]) -> Approval | None:
    """The agent's open request for approval, if it has one."""
    call, asked = agent.due_call, agent.open_approval
    if call is None or asked is None or isinstance(call.arguments, str):
        return None
    judged = call.asked_because
    return Approval(
        asked.id,
        agent.root,
        agent.id,
        asked.tool or call.name,
        call.arguments,
        asked.deadline,
        agent.label,
        judged.rule if judged else "",
        agent.worktree or preset_with_id(agent.open_turn.preset).workspace,
        judged.similar if judged else (),
    )


def request(
    context: DecisionContext, agent: Agent, call: OpenCall, spec: ToolSpec, preset: Preset
) -> None:
    timeout = preset.approval_timeout
    asked = ApprovalRequested(
        id=ids.approval_id(agent.id, agent.version + 1),
        step=agent.steps - 1,
        call=call.index,
        deadline=None if timeout is None else context.now + timeout,
        relayed=context.environment.relays(preset),
        tool=spec.name if call.name in spec.aliases else None,
    )
    context.emit(agent, asked)


def deny_if_unanswerable(
    context: DecisionContext, agent: Agent, asked: ApprovalRequested, preset: Preset
) -> None:
    """Denies the request if its time is up, or if nobody is there to answer it."""
    if asked.deadline is not None and context.now >= asked.deadline:
        _deny(context, agent, asked, "its deadline passed")
    elif not (preset.defer_approvals or asked.relayed or context.environment.has_approver()):
        _deny(context, agent, asked, NO_APPROVER)


def withdraw(context: DecisionContext, agent: Agent) -> None:
    """Denies the agent's open request, if it has one, because the call was cancelled."""
    if asked := agent.open_approval:
        _deny(context, agent, asked, "the call was cancelled")


def unanswered(context: QueryContext, approval_id: str) -> tuple[Agent, OpenCall]:
    """The agent and the call of a request. Raises a `Refusal` unless it can be answered now."""
    agent_id, version = ids.split_approval_id(approval_id)
    if not (
        context.find(agent_id) and isinstance(context.event(agent_id, version), ApprovalRequested)
    ):
        raise NotFound(f"there is no approval {approval_id!r}")
    agent = context.agent(agent_id)
    call, asked = agent.due_call, agent.open_approval
    if call is None or asked is None or asked.id != approval_id:
        raise ApprovalSettled(f"approval {approval_id} has been answered already")
    if asked.deadline is not None and context.now >= asked.deadline:
        raise ApprovalSettled(f"the deadline of approval {approval_id} has passed")
    return agent, call


def answer(context: DecisionContext, approval_id: str, given: ApprovalAnswer) -> str:
    """Records the answer to a request, and returns the root id of the agent that asked."""
    agent, call = unanswered(context, approval_id)
    if given.arguments is not None:
        check_changeable(call)
    root = context.agent(agent.root)
    judged = call.judged or call.asked_because
    granted: dict[str, str | None] = {}
    if judged and judged.grant and given.approved and given.always:
        offered = call.asked_because.similar if call.asked_because and given.similar else ()
        granted = {grants.id_for_rule(rule): rule for rule in offered} or {judged.grant: None}
    stored = given._replace(always=bool(granted), similar=any(granted.values()))
    context.emit(agent, ApprovalAnswered(id=approval_id, **stored._asdict()))
    for grant, rule in granted.items():
        if not grants.find(context, root.id, grant):
            context.emit(
                root, GrantAdded(grant=grant, approval=approval_id, by=given.by, rule=rule)
            )
    return root.id


def check_changeable(call: OpenCall) -> None:
    if call.from_provider:
        raise Unsupported("an outside agent makes its own call, so its arguments cannot be changed")


def _deny(context: DecisionContext, agent: Agent, asked: ApprovalRequested, reason: str) -> None:
    context.emit(agent, ApprovalAnswered(id=asked.id, approved=False, by=ENGINE, reason=reason))
