"""Joining a team, and what becomes of a member's tasks and requests when it stops."""

import re
from collections.abc import Iterable
from contextlib import suppress
from unicodedata import category

from ... import events as e
from ...aggregates.agent import Agent
from ...errors import Damaged, InvalidInput, LimitExceeded, NotAllowed
from ...values.base import Value
from ...values.results import Ending
from ...values.team_messages import Idle
from ..context import DecisionContext
from . import board, requests
from .messaging import LEAD, TeamActor, same_name

LONGEST_NAME = 64
_NAME = re.compile(r"\w(?:[\w .-]*\w)?")
_WELCOME = (
    "You are {name}, a teammate. Your team has a lead, perhaps other teammates, and a shared board"
    " of tasks. When you have nothing to do, end your turn: mail and new tasks will wake you."
)
_PLAN_FIRST = " You can change nothing until the lead has approved a plan that you submit."


class Membership(Value):
    plan_required: bool = False

    def welcome(self, name: str) -> str:
        return _WELCOME.format(name=name) + (_PLAN_FIRST if self.plan_required else "")


def check_admission(context: DecisionContext, parent: Agent, name: str) -> None:
    if parent.parent:
        raise NotAllowed("a team is flat: only its lead may call spawn_teammate")
    actor = TeamActor(context, parent, parent)
    actor.check_enabled()
    if len(name) > LONGEST_NAME or not _NAME.fullmatch("".join(filter(_is_no_mark, name))):
        raise InvalidInput(
            f"{name[:80]!r} cannot name a teammate: use 1 to 64 letters, digits or _, with spaces,"
            " dots or hyphens between them"
        )
    for taken in (LEAD, *actor.team.names.values()):
        if same_name(name, taken):
            raise InvalidInput(f"the name {taken} is taken in this team, whatever its case")
    if len(actor.team.names) >= (limit := actor.limits.teammates):
        raise LimitExceeded(f"the team is full: teammates is {limit}")


def _is_no_mark(character: str) -> bool:
    """Many scripts write their vowels as marks, which a regular expression takes for no letters."""
    return not category(character).startswith("M")


def enrol(context: DecisionContext, lead: Agent, agent: Agent, membership: Membership) -> None:
    TeamActor(context, lead, lead).open()
    context.emit(lead, e.TeammateAdded(agent=agent.id, name=agent.label))
    context.emit(agent, e.TeammateJoined())
    if membership.plan_required:
        context.emit(agent, e.PlanRequired())


def stand_down(context: DecisionContext, stopped: Iterable[Agent]) -> None:
    """For members that were stopped while idle. The others come to `after_run`."""
    actor = None
    for agent in stopped:
        if agent.in_a_team and agent.run is None and (actor := _lead_of(context, agent)):
            requests.withdraw(context, agent, "it was stopped")
            board.release_all(actor, agent.id, "stopped")
    if actor:
        board.offer_tasks(actor)


def after_run(context: DecisionContext, agent: Agent, ending: Ending) -> Idle | None:
    """Tasks are released only now, so that no two members ever work on one."""
    has_left = agent.phase.team == "left"
    if not ((has_left or agent.in_a_team) and (actor := _lead_of(context, agent))):
        return None
    released: tuple[int, ...] = ()
    if has_left:
        released = board.release_all(actor, agent.id, "left")
    elif ending.takes_subtree:
        killed = ending.status == "killed"
        requests.withdraw(context, agent, "it was stopped" if killed else "its run failed")
        released = board.release_all(actor, agent.id, "stopped" if killed else "failed")
    owns = tuple([task.id for task in actor.team.held_by(agent.id)])
    return Idle(state=agent.teammate_state, owns=owns, released=released)


def offer_work(context: DecisionContext, agent: Agent) -> None:
    """After any run in the tree, since that may have left a teammate idle or room for one."""
    if context.lineage(agent.id)[-1].leads and (actor := _lead_of(context, agent)):
        board.offer_tasks(actor)


def _lead_of(context: DecisionContext, agent: Agent) -> TeamActor | None:
    with suppress(Damaged):
        return TeamActor(context, lead := context.agent(agent.root), lead)
    return None
