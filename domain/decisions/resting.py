"""Lets a run that only waits give up its engine, and wakes the run when it has work again.

A run *rests* from `run.released` until `run.woken`. It has no owner in that time, so no engine
holds anything for it, and a restart has nothing to take over. A run may rest if it waits only for
the waits of resting tools, for a deferred approval, and for descendants that rest too.

The directory notes when a resting run is *due*: at its next deadline, or as soon as an event gives
it something to do. The engine that commits such an event wakes the run in the same commit, and
every engine wakes the runs whose deadline has come. A woken run is queued like a new one, so it
goes to an engine that has its model and its tools.

A run keeps its engine while it holds processes, an MCP client or a station, because those live in
that engine. The runs of a branch never rest, because one engine keeps them in their source's order.
"""

from ..aggregates.agent import Agent
from ..aggregates.run_state import Turn
from ..events import RunReleased
from . import places
from .agent_loop import may_overlap, next_wake_time
from .context import DecisionContext
from .runs import missing_for_takeover, take_over
from .toolsets import toolset_for


def release_if_only_waiting(context: DecisionContext, agent: Agent) -> None:
    """Gives the run up if nothing but a wait or a deadline can give it work."""
    until = next_wake_time(context, agent)
    if _only_waits(context, agent) and (until is None or until > context.now):
        if agent.phase.place == "held":
            places.release(context, agent)
        context.emit(agent, RunReleased(run=agent.live_run.id, until=until))


def claim_if_possible(context: DecisionContext, agent: Agent) -> None:
    """Takes a run that has just been woken, if this is a program's engine that can run it."""
    is_free = context.engine_kind == "program" and not context.draining
    is_free = is_free and context.environment.is_supplied(agent.root)
    if is_free and agent.phase.owner == "queued" and not missing_for_takeover(context, agent):
        take_over(context, agent)


def _only_waits(context: DecisionContext, agent: Agent) -> bool:
    summary = context.lineage(agent.id)[0]
    if summary.in_branch or summary.resting_descendants < summary.live_descendants:
        return False
    if agent.live_run.ending or agent.phase.place == "requested" or agent.launched:
        return False
    if agent.awaits_hook_or_resource or any(r.kind != "worktree" for r in agent.ledger.held()):
        return False
    if agent.turn is None:
        return bool(summary.live_descendants) and not agent.has_work
    return _calls_only_wait(context, agent, agent.turn)


def _calls_only_wait(context: DecisionContext, agent: Agent, turn: Turn) -> bool:
    """Whether every open call waits. A closing engine has not started the calls that could."""
    if turn.running or not turn.has_open_calls or turn.due_to_wake():
        return False
    for call in (*turn.watching.values(), *turn.delegated.values()):
        if context.lineage(call.awaits or "")[0].activity in ("ready", "done"):
            return False
    preset = context.preset(agent.root, turn.preset)
    if asked := agent.open_approval:
        is_asked = asked.relayed or context.environment.has_approver()
        return preset.defer_approvals and not is_asked
    return not (turn.pending and may_overlap(context, turn, toolset_for(agent, preset)))
