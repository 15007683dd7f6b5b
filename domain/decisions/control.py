"""Interrupt, stop and failure.

Each halts runs from the top; `turns.advance` then winds them down.
"""

from collections.abc import Iterator
from contextlib import suppress

from ..aggregates.agent import Agent
from ..errors import Damaged, NotAllowed
from ..events import ONE_SHOT, OPERATOR, AgentStopped, RunClaimed, RunHalted
from ..values.results import INTERRUPTED, KILLED, Ending
from .context import Tree
from .mail import start_run
from .teams import membership


def interrupt(tree: Tree, by: str, agent_id: str) -> bool:
    """Ends the agent's current turn. Says whether there was one to end."""
    if tree.find(agent_id) is None:
        return False
    check_ancestor(tree, by, agent_id)
    agent = tree.agent(agent_id)
    agent.check_own()
    busy = agent.run and not agent.run.ending and (agent.turn or agent.has_work)
    if not busy or agent.route in ONE_SHOT:
        return False
    _halt(tree, agent, INTERRUPTED, by)
    for call in list(agent.turn.delegated.values()) if agent.turn else []:
        if call.awaits:
            _stop_all(tree, _subtree(tree, call.awaits), call.awaits, agent.id)
    return True


def stop(tree: Tree, by: str, agent_id: str) -> dict[str, int]:
    """Stops a subtree. Returns the agents whose runs have yet to end, each with its version."""
    check_ancestor(tree, by, agent_id)
    agents = _subtree(tree, agent_id)
    for agent in agents[:1]:
        agent.check_own()
    _stop_all(tree, agents, agent_id, by)
    return {agent.id: agent.version for agent in agents if agent.run}


def fail(tree: Tree, agent: Agent, ending: Ending) -> None:
    if agent.live_run.ending is None:
        _halt(tree, agent, ending, None)
        stop_below(tree, agent)


def stop_below(tree: Tree, agent: Agent) -> None:
    _stop_all(tree, list(_descendants(tree, agent.id)), agent.id, agent.id)


def check_ancestor(tree: Tree, by: str, agent_id: str) -> None:
    ancestors = tree.lineage(agent_id)[1:]
    if by != OPERATOR and all(ancestor.id != by for ancestor in ancestors):
        raise NotAllowed(f"agent {agent_id} is not a descendant of agent {by}")


def _subtree(tree: Tree, agent_id: str) -> list[Agent]:
    with suppress(Damaged):
        return [tree.agent(agent_id), *_descendants(tree, agent_id)]
    return list(_descendants(tree, agent_id))


def _descendants(tree: Tree, agent_id: str) -> Iterator[Agent]:
    for standing in tree.wakeable(agent_id):
        with suppress(Damaged):  # One bad branch must not keep the others running.
            yield tree.agent(standing.id)


def _stop_all(tree: Tree, agents: list[Agent], subtree: str, by: str) -> None:
    for agent in agents:
        # Notices stay: they are the only word that the agent gets of how its children ended.
        discarded = agent.inbox.all_but_notices()
        working = agent.run and not (agent.run.ending and agent.run.ending.takes_subtree)
        at_rest = agent.parked and not (discarded or working or agent.in_a_team)
        if at_rest or agent.phase.life == "done":
            continue
        if agent.route == "root" and agent.run is None and agent.inbox.orders:
            start_run(tree, agent)  # Only a run can give the discarded prompts their result.
            working = True
        tree.emit(agent, AgentStopped(subtree=subtree, by=by, discarded=discarded))
        if working:
            _halt(tree, agent, KILLED, by)
    membership.stand_down(tree, agents)


def _halt(tree: Tree, agent: Agent, ending: Ending, by: str | None) -> None:
    run = agent.live_run
    tree.emit(agent, RunHalted(run=run.id, ending=ending, by=by))
    if run.engine is None:  # Winding down needs no model and no tool, so any engine can do it.
        tree.emit(agent, RunClaimed(run=run.id, engine=tree.engine))
