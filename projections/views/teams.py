"""Shows a team to people and programs: its members, its task board and its unread messages."""

from dataclasses import dataclass
from functools import partial

from ...domain import ids
from ...domain.aggregates.agent import Agent
from ...domain.aggregates.team import TeamState
from ...domain.decisions.teams import board
from ...domain.decisions.teams.board import TeamTask
from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.errors import Damaged
from ...domain.events import MessageAccepted
from ...domain.values.messages import text_of
from ...domain.values.team_messages import TeammateState
from ..directory.fold import Directory
from ..resume import load_agent, read_event
from ..tables import ProjectionStore
from .mailbox import Mail, unread

UNREAD_SHOWN = 100


@dataclass(frozen=True, slots=True)
class Teammate:
    """One member of a team, other than the lead.

    `planning` is true while the teammate still needs to have a plan approved. `state` is None if
    the teammate's record is damaged.
    """

    name: str
    agent_id: str
    state: TeammateState | None
    planning: bool
    open_requests: tuple[str, ...]
    unread: tuple[Mail, ...]


@dataclass(frozen=True, slots=True)
class TeamStatus:
    """The state of a root's latest team.

    `unread` holds the lead's unread messages. For each inbox, only the oldest 100 messages are
    shown.
    """

    lead_id: str
    closed: bool
    teammates: tuple[Teammate, ...]
    tasks: tuple[TeamTask, ...]
    unread: tuple[Mail, ...]


def read_team(tables: ProjectionStore, lead: Agent) -> TeamStatus:
    team = lead.team or TeamState()
    return TeamStatus(
        lead.id,
        team.closed,
        tuple([_teammate(tables, agent_id, name) for agent_id, name in team.names.items()]),
        tuple([read_task(tables, lead, task_id) for task_id in team.tasks]),
        tuple(unread(tables, lead, UNREAD_SHOWN)),
    )


def read_task(tables: ProjectionStore, lead: Agent, task_id: int) -> TeamTask:
    team = lead.team or TeamState()
    return board.public_task(team, board.find(team, task_id), partial(read_event, tables, lead.id))


def pending_plan(tables: ProjectionStore, agent: Agent) -> Approval | None:
    """Returns the plan that the agent has submitted as an `Approval`, if it awaits an answer."""
    if (request := agent.open_plan) is None:
        return None
    message = read_event(tables, *ids.split_message_id(agent.plan_message))
    plan = {"plan": text_of(message.parts) if isinstance(message, MessageAccepted) else ""}
    rule = "it changes nothing until a plan is approved"
    return Approval(request, agent.root, agent.id, "submit_plan", plan, None, agent.label, rule)


def _teammate(tables: ProjectionStore, agent_id: str, name: str) -> Teammate:
    try:
        agent = load_agent(tables, Directory(tables).get(agent_id))
    except Damaged:
        return Teammate(name, agent_id, None, False, (), ())
    return Teammate(
        name,
        agent_id,
        agent.teammate_state,
        agent.phase.plan != "free",
        tuple(agent.open_requests),
        tuple(unread(tables, agent, UNREAD_SHOWN)),
    )
