"""What happens to a team when one of its members is stopped or ends a run."""

from collections.abc import Iterable
from contextlib import suppress

from ...aggregates.agent import Agent
from ...errors import Damaged
from ...values.results import Ending
from ...values.team_messages import Idle
from ..context import DecisionContext
from . import board, requests
from .messaging import TeamActor


class TeamListener:
    """The `LifecycleListener` that releases a member's tasks and offers them to other members."""

    def agents_stopped(self, context: DecisionContext, agents: Iterable[Agent]) -> None:
        """Releases the tasks of idle members. `run_ended` does that for a member with a run."""
        lead = None
        for agent in agents:
            if agent.in_a_team and agent.run is None and (lead := _lead_of(context, agent)):
                requests.withdraw(context, agent, "it was stopped")
                board.release_all(lead, agent.id, "stopped")
        if lead:
            board.offer_tasks(lead)

    def run_ended(self, context: DecisionContext, agent: Agent, ending: Ending) -> Idle | None:
        """Releases the tasks of a member that has left, failed or been stopped.

        The tasks are not released before the run has ended, so two members never work on one task.
        """
        has_left = agent.phase.team == "left"
        if not ((has_left or agent.in_a_team) and (lead := _lead_of(context, agent))):
            return None
        released: tuple[int, ...] = ()
        if has_left:
            released = board.release_all(lead, agent.id, "left")
        elif ending.stops_subtree:
            killed = ending.status == "killed"
            requests.withdraw(context, agent, "it was stopped" if killed else "its run failed")
            released = board.release_all(lead, agent.id, "stopped" if killed else "failed")
        owns = tuple([task.id for task in lead.team.held_by(agent.id)])
        return Idle(state=agent.teammate_state, owns=owns, released=released)

    def capacity_changed(self, context: DecisionContext, agent: Agent) -> None:
        """Offers open tasks, because a teammate may now be idle or the budget may have room."""
        if context.lineage(agent.id)[-1].leads and (lead := _lead_of(context, agent)):
            board.offer_tasks(lead)


def _lead_of(context: DecisionContext, agent: Agent) -> TeamActor | None:
    """The root of the agent's tree as an actor, or None if the root is damaged."""
    with suppress(Damaged):
        return TeamActor(context, lead := context.agent(agent.root), lead)
    return None
