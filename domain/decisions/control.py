"""Ends runs early, by an interrupt, a stop or a failure.

None of these ends a run at once, and the engine that decides them need not own the run:

1. The decision emits `run.halted` for each run, from the top of the subtree down. That also parks
   the agent. A stop first emits `agent.stopped`, which discards all unread messages except notices.
2. Each run's owner sees the halt, and its `EffectRunner.reconcile` cancels the run's model call or
   tool calls. Each cancelled effect records an outcome.
3. `agent_loop._wind_down` closes the remaining calls and the turn, runs the `Stop` hooks, releases
   the resources and emits the result.

If a halted run has no live owner, any engine may take it over to do steps 2 and 3.
"""

from collections.abc import Iterator
from contextlib import suppress

from ..aggregates.agent import Agent
from ..errors import Damaged, NotAllowed
from ..events import ONE_SHOT, OPERATOR, AgentStopped, RunClaimed, RunHalted, RunWoken
from ..values.results import INTERRUPTED, KILLED, Ending
from .context import DecisionContext, QueryContext
from .mail import start_run


def interrupt(context: DecisionContext, by: str, agent_id: str) -> bool:
    """Ends the agent's current turn, and returns whether it did.

    The agent's foreground children are stopped, and its background children continue. A one-shot
    child is never interrupted, because it could have no next turn.
    """
    if context.find(agent_id) is None:
        return False
    check_ancestor(context, by, agent_id)
    agent = context.agent(agent_id)
    agent.check_not_imported()
    busy = agent.run and not agent.run.ending and (agent.turn or agent.has_work)
    if not busy or agent.route in ONE_SHOT:
        return False
    _halt(context, agent, INTERRUPTED, by)
    for call in list(agent.turn.delegated.values()) if agent.turn else []:
        if call.awaits:
            _stop_all(context, _subtree(context, call.awaits), call.awaits, agent.id)
    return True


def stop(context: DecisionContext, by: str, agent_id: str) -> dict[str, int]:
    """Stops a subtree. Returns the agents whose runs have yet to end, each with its version."""
    check_ancestor(context, by, agent_id)
    agents = _subtree(context, agent_id)
    for agent in agents[:1]:
        agent.check_not_imported()
    _stop_all(context, agents, agent_id, by)
    return {agent.id: agent.version for agent in agents if agent.run}


def fail(context: DecisionContext, agent: Agent, ending: Ending) -> None:
    """Halts the run with this ending and stops its descendants. A halted run stays as it is."""
    if agent.live_run.ending is None:
        _halt(context, agent, ending, None)
        stop_below(context, agent)


def stop_below(context: DecisionContext, agent: Agent) -> None:
    _stop_all(context, list(_descendants(context, agent.id)), agent.id, agent.id)


def check_ancestor(context: QueryContext, by: str, agent_id: str) -> None:
    """Raises `NotAllowed` unless `by` is the operator or an ancestor of the agent."""
    ancestors = context.lineage(agent_id)[1:]
    if by != OPERATOR and all(ancestor.id != by for ancestor in ancestors):
        raise NotAllowed(f"agent {agent_id} is not a descendant of agent {by}")


def _subtree(context: QueryContext, agent_id: str) -> list[Agent]:
    with suppress(Damaged):
        return [context.agent(agent_id), *_descendants(context, agent_id)]
    return list(_descendants(context, agent_id))


def _descendants(context: QueryContext, agent_id: str) -> Iterator[Agent]:
    for summary in context.wakeable(agent_id):
        with suppress(Damaged):  # A damaged agent must not keep the others from being stopped.
            yield context.agent(summary.id)


def _stop_all(context: DecisionContext, agents: list[Agent], subtree: str, by: str) -> None:
    for agent in agents:
        # Notices stay, because only they tell the agent how its children ended.
        discarded = agent.inbox.all_but_notices()
        working = agent.run and not (agent.run.ending and agent.run.ending.stops_subtree)
        at_rest = agent.parked and not (discarded or working or agent.in_a_team)
        if at_rest or agent.phase.life == "done":
            continue
        if agent.route == "root" and agent.run is None and agent.inbox.orders:
            start_run(context, agent)  # Only a run can give the discarded prompts their result.
            working = True
        context.emit(agent, AgentStopped(subtree=subtree, by=by, discarded=discarded))
        if working:
            _halt(context, agent, KILLED, by)
    context.listener.agents_stopped(context, agents)


def _halt(context: DecisionContext, agent: Agent, ending: Ending, by: str | None) -> None:
    run = agent.live_run
    context.emit(agent, RunHalted(run=run.id, ending=ending, by=by))
    if run.engine is None:  # Winding down needs no model and no tool, so any engine can do it.
        claim(context, agent)


def wake(context: DecisionContext, agent: Agent) -> None:
    """Queues the run if it is resting."""
    if agent.phase.owner == "resting":
        context.emit(agent, RunWoken(run=agent.live_run.id))


def claim(context: DecisionContext, agent: Agent) -> None:
    """Makes this engine the owner of a run that has nothing in progress."""
    wake(context, agent)
    context.emit(agent, RunClaimed(run=agent.live_run.id, engine=context.engine))
