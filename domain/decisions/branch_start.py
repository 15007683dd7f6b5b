"""The command that turns a copy of a tree into a branch."""

from collections.abc import Iterable, Iterator

from ..aggregates.agent import Agent
from ..events import AgentBranched, BudgetSet, SourceStored, TreeBranched
from ..presets.branching import with_change
from ..values.branches import AgentChange
from . import branches
from .context import DecisionContext
from .runs import take_over
from .stored_presets import store_preset

_PAGE = 500


def begin(
    context: DecisionContext, root_id: str, origin: TreeBranched, record: Iterable[SourceStored]
) -> None:
    """Stores the source's later events, and parts every agent from the source's machine.

    The caller appends the copied events in the same transaction. No engine ever sees the copy
    without this commit, and so none can end the processes that the copied events name.
    """
    root = context.agent(root_id)
    context.emit(root, origin)
    for page in record:
        context.emit(root, page)
    paused = round(max(context.now - origin.time, 0), 6)
    for agent in (root, *_descendants(context, root_id)):
        change = branches.change_for(context, root_id, agent.id, agent.label)
        _part_from_source(context, agent, change, paused)
        holder = context.lineage(agent.id)[0]
        if holder.budget and holder.deadline and agent.phase.life != "done":
            context.emit(agent, BudgetSet(budget=holder.budget, deadline=holder.deadline + paused))
        if agent.run:
            take_over(context, agent)


def _descendants(context: DecisionContext, root_id: str) -> Iterator[Agent]:
    after = None
    while page := context.below(root_id, "descendants", after, _PAGE, continuable=False):
        yield from (context.agent(each.id) for each in page)
        after = page[-1].id


def _part_from_source(
    context: DecisionContext, agent: Agent, change: AgentChange | None, paused: float
) -> None:
    if change is None:
        return context.emit(agent, AgentBranched(paused=paused))

    def changed(preset_id: str) -> str:
        preset = with_change(context.preset(agent.root, preset_id), change)
        store_preset(context, context.agent(agent.root), preset)
        return preset.id

    parted = AgentBranched(
        paused=paused,
        preset=changed(agent.preset),
        turn_preset=changed(agent.turn.preset) if agent.turn else None,
        prompt=change.prompt,
    )
    changes_its_turn = agent.turn and agent.turn.preset != parted.turn_preset
    context.emit(agent, parted)
    if changes_its_turn:
        branches.leave_source(context, agent, "it was changed")
    return None
