"""The members of a team, and the mail between them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from unicodedata import normalize

from ...aggregates.agent import Agent
from ...aggregates.team import TeamState
from ...errors import Damaged, InvalidInput, LimitExceeded, NotAllowed, NotFound, Unsupported
from ...events import MailSent, TeamOpened
from ...presets.preset import Limits
from ...values.messages import Text
from ...values.team_messages import ControlEnvelope, Letter
from .. import budgets, mail
from ..context import DecisionContext

LEAD, EVERYONE = "lead", "*"


@dataclass(frozen=True, slots=True)
class TeamActor:
    """A member that is acting in its team. `by` is set when a program acts in the member's name."""

    context: DecisionContext
    agent: Agent
    lead: Agent
    by: str | None = None

    @property
    def team(self) -> TeamState:
        """The open team, or an empty team if none is open."""
        team = self.lead.team
        return team if team and not team.closed else TeamState()

    @property
    def leads(self) -> bool:
        return self.agent is self.lead

    @property
    def limits(self) -> Limits:
        return self.context.preset(self.lead.id, self.lead.preset).limits

    def name_of(self, agent_id: str) -> str:
        return self.team.names.get(agent_id, LEAD)

    def member(self, name: str) -> Agent:
        """The member with this id, or this name in any letter case.

        A teammate that left is refused.
        """
        names = {self.lead.id: LEAD} | self.team.names
        for agent_id, known in names.items():
            if same_name(name, known) or name == agent_id:
                if (agent := self.context.agent(agent_id)).phase.team == "left":
                    raise NotFound(f"{known} has left the team")
                return agent
        self.check_open()
        listed = ", ".join(names.values())
        raise NotFound(f"nobody in this team is named {name[:80]!r}; there are: {listed}")

    def teammates(self) -> Iterator[Agent]:
        """The teammates that have not left, in the order in which they joined."""
        for agent_id in self.team.names:
            with suppress(Damaged):
                if (agent := self.context.agent(agent_id)).is_teammate:
                    yield agent

    def check_enabled(self) -> None:
        if not self.context.preset(self.lead.id, self.lead.preset).team:
            raise Unsupported(
                f"{self.lead.label!r} leads no team: open it with team=True or --team"
            )

    def check_open(self) -> None:
        if self.lead.team is None:
            self.check_enabled()
        elif self.lead.team.closed:
            raise NotFound("the team is closed; the next teammate or task opens a new one")

    def open(self) -> None:
        if self.lead.team is None or self.lead.team.closed:
            self.context.emit(self.lead, TeamOpened())

    def check_message_limit(self) -> None:
        if self.team.sent.get(self.agent.id, 0) >= (limit := self.limits.team_messages):
            raise LimitExceeded(
                f"team_messages is {limit}: that many were sent with no task completed and no"
                " word from outside the team; end your turn"
            )

    def check_can_wake(self, recipients: Sequence[Agent]) -> None:
        """Raises `BudgetExceeded` unless the budgets allow a new run for each idle recipient."""
        woken = [each for each in recipients if each.parent and not (each.run or each.parked)]
        if woken:
            budgets.check_room(self.context.lineage(self.lead.id), new_agent=False, runs=len(woken))
        for each in woken:
            budgets.check_spending(self.context.lineage(each.id), self.context.now)

    def deliver(
        self, to: Agent, envelope: Letter | ControlEnvelope, text: str, *, wake: bool = True
    ) -> str:
        """Puts a message from this member in another member's inbox, and returns its id."""
        return mail.accept(
            self.context,
            to,
            "peer" if isinstance(envelope, Letter) else "control",
            self.agent.id,
            parts=(Text(text=text),),
            sender_label=self.name_of(self.agent.id),
            envelope=envelope,
            wake=wake,
            by=self.by,
        )


def actor_for(context: DecisionContext, agent: Agent, by: str | None = None) -> TeamActor:
    if agent.parent and not agent.is_teammate:
        raise NotAllowed(f"{agent.label!r} is not in a team, or has left it")
    return TeamActor(context, agent, context.agent(agent.root), by)


def same_name(one: str, other: str) -> bool:
    return len({normalize("NFKC", name).strip().casefold() for name in (one, other)}) == 1


def send(actor: TeamActor, to: str, text: str) -> list[tuple[Agent, str]]:
    """Sends mail to all its recipients or to none. Returns each recipient with its message's id."""
    if to.strip() == EVERYONE:
        to, members = EVERYONE, [actor.lead, *actor.teammates()]
    else:
        members = [actor.member(to)]
        to = actor.name_of(members[0].id)
    if not (recipients := [each for each in members if each is not actor.agent]):
        raise InvalidInput("this message would reach nobody but its sender")
    actor.check_message_limit()
    for recipient in recipients:
        mail.check_unread(actor.context, recipient, recipient.inbox.reports)
    actor.check_can_wake(recipients)
    sent = [(recipient, actor.deliver(recipient, Letter(to=to), text)) for recipient in recipients]
    messages = tuple([message_id for _, message_id in sent])
    actor.context.emit(actor.lead, MailSent(sender=actor.agent.id, messages=messages))
    return sent
