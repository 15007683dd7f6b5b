"""How a new child joins its parent's team."""

import re
from unicodedata import category

from ... import events as e
from ...aggregates.agent import Agent
from ...errors import InvalidInput, LimitExceeded, NotAllowed
from ..context import DecisionContext
from ..delegation import Membership
from .messaging import LEAD, TeamActor, same_name

LONGEST_NAME = 64
_NAME = re.compile(r"\w(?:[\w .-]*\w)?")
_WELCOME = (
    "You are {name}, a teammate. Your team has a lead, perhaps other teammates, and a shared board"
    " of tasks. When you have nothing to do, end your turn: mail and new tasks will wake you."
)
_PLAN_FIRST = " You can change nothing until the lead has approved a plan that you submit."


class TeamMembership(Membership):
    """A request that a new child joins its parent's team as a teammate."""

    plan_required: bool = False

    def check_admission(self, context: DecisionContext, parent: Agent, name: str) -> None:
        if parent.parent:
            raise NotAllowed("a team is flat: only its lead may call spawn_teammate")
        lead = TeamActor(context, parent, parent)
        lead.check_enabled()
        if len(name) > LONGEST_NAME or not _NAME.fullmatch("".join(filter(_is_no_mark, name))):
            raise InvalidInput(
                f"{name[:80]!r} cannot name a teammate: use 1 to 64 letters, digits or _, with"
                " spaces, dots or hyphens between them"
            )
        for taken in (LEAD, *lead.team.names.values()):
            if same_name(name, taken):
                raise InvalidInput(f"the name {taken} is taken in this team, whatever its case")
        if len(lead.team.names) >= (limit := lead.limits.teammates):
            raise LimitExceeded(f"the team is full: teammates is {limit}")

    def enrol(self, context: DecisionContext, parent: Agent, child: Agent) -> str:
        TeamActor(context, parent, parent).open()
        context.emit(parent, e.TeammateAdded(agent=child.id, name=child.label))
        context.emit(child, e.TeammateJoined())
        if self.plan_required:
            context.emit(child, e.PlanRequired())
        return _WELCOME.format(name=child.label) + (_PLAN_FIRST if self.plan_required else "")


def _is_no_mark(character: str) -> bool:
    """Whether the character is not a combining mark.

    Many scripts write their vowels as marks, and a regular expression does not count a mark as a
    letter. Marks are therefore left out before a name is checked.
    """
    return not category(character).startswith("M")
