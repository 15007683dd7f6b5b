"""Creating a root, and changing the settings of a stored agent."""

from ..aggregates.agent import Agent
from ..errors import MissingDependency, Unsupported
from ..events import (
    ONE_SHOT,
    AgentDescribed,
    AgentSpawned,
    PresetChanged,
    PresetStored,
    RosterStored,
)
from ..presets.preset import Preset
from ..values.definitions import Roster
from ..values.usage import Budget
from . import budgets
from .context import DecisionContext
from .stored_presets import store_preset, store_roster


def create_root(
    context: DecisionContext, root_id: str, name: str, preset: Preset, roster: Roster
) -> Agent:
    root = Agent(root_id, root_id)
    agent_type = preset.definition.name if preset.definition else None
    context.emit(
        root, AgentSpawned(parent=None, depth=0, ordinal=0, route="root", preset=preset.id)
    )
    context.emit(
        root, AgentDescribed(label=name, mode="root", provider=None, agent_type=agent_type)
    )
    context.emit(root, RosterStored(id=roster.id, roster=roster))
    context.emit(root, PresetStored(id=preset.id, preset=preset))
    return root


def configure(
    context: DecisionContext, root: Agent, preset: Preset, roster: Roster, budget: Budget | None
) -> None:
    """Records what differs. The same `max_seconds` again does not restart its clock."""
    if preset.id != root.preset:
        store_roster(context, root, roster)
        store_preset(context, root, preset)
        context.emit(root, PresetChanged(preset=preset.id))
    if budget is not None and budget != context.lineage(root.id)[0].budget:
        change_budget(context, root.id, budget, restart=False)


def change_budget(
    context: DecisionContext, agent_id: str, budget: Budget, *, restart: bool
) -> None:
    """Unless told to `restart` it, a clock runs on for as long as `max_seconds` stays the same."""
    agent, holder = context.agent(agent_id), context.lineage(agent_id)[0]
    runs_on = not restart and holder.budget and holder.budget.max_seconds == budget.max_seconds
    budgets.check_enforceable(context, agent.root, context.preset(agent.root, agent.preset), budget)
    budgets.set_budget(context, agent, budget, holder.deadline if runs_on else None)
    context.listener.capacity_changed(context, agent)


def change_model(context: DecisionContext, agent_id: str, model: str, *, lasting: bool) -> None:
    """One that is `lasting` stays when the root is opened again as it was before."""
    agent = context.agent(agent_id)
    agent.check_not_imported()
    preset = context.preset(agent.root, agent.preset)
    if preset.outside or agent.route in ONE_SHOT:
        raise Unsupported(f"agent {agent.id} is one-shot, so it has no next turn for another model")
    given = preset.overruled or preset.model
    overrules = lasting and agent.parent is None and model != given
    changed = preset.with_changes(model=model, overruled=given if overrules else "")
    above = [each.budget for each in context.lineage(agent_id)]
    budgets.check_enforceable(context, agent.root, changed, *above)
    if agent.placement != "local" and (
        missing := context.environment.missing_elsewhere(agent.root, changed)
    ):
        raise MissingDependency(f"where the agent runs, it would lack {'; '.join(missing)}")
    if changed is not preset:
        store_preset(context, context.agent(agent.root), changed)
        context.emit(agent, PresetChanged(preset=changed.id))
