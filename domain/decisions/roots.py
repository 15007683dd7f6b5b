"""Opens a root, and changes the budget or the model of a stored agent."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..aggregates.agent import Agent
from ..errors import MissingDependency, NotFound, Unsupported
from ..events import (
    ONE_SHOT,
    AgentDescribed,
    AgentSpawned,
    PresetChanged,
    PresetStored,
    RosterStored,
)
from ..presets import composition
from ..presets.preset import OwnSetting, Preset
from ..values.definitions import Roster
from ..values.usage import Budget
from . import budgets, placement, places
from .context import DecisionContext, QueryContext
from .own_settings import keeping_own, unexplained_settings
from .root_settings import RootSettings
from .stored_presets import read_roster, store_preset, store_roster


@dataclass(frozen=True, slots=True)
class RootPlan:
    """The root that opening a name would give: its id, and the preset and roster it would have."""

    id: str
    name: str
    preset: Preset
    roster: Roster
    # True until the root's MCP servers have listed their tools, which the preset still lacks.
    awaits_tools: bool
    # The preset that the root has now, or None if the root is new.
    stored: Preset | None = None
    # The settings that a lookup keeps only because a root of format 1 may have been given them.
    unexplained: Sequence[OwnSetting] = ()


def plan_root(
    context: QueryContext,
    name: str,
    settings: RootSettings,
    new_id: str,
    *,
    create: bool = True,
    tools_discovered: bool = False,
) -> RootPlan:
    """Lays the settings over the stored root of this name, or over the defaults if there is none.

    A new root gets `new_id`, and is refused unless `create` is true.
    """
    found = context.root_named(name)
    if not (found or create):
        raise NotFound(f"there is no root {name[:80]!r}")
    root_id, root = (found.id, context.agent(found.id)) if found else (new_id, None)
    stored = context.preset(root_id, root.preset) if root else None
    roster = settings.roster_or(read_roster(context, root_id, stored) if stored else None)
    managed = tuple(context.environment.managed())
    unexplained = unexplained_settings(stored, settings) if stored and not create else []
    settings = keeping_own(settings, stored, is_lookup=not create)
    draft = settings.applied_to(stored, roster).with_changes(managed=managed)
    preset = composition.for_root(draft, roster, None)
    awaits_tools = bool(preset.mcp_servers) and not tools_discovered
    if not awaits_tools:
        preset = composition.for_root(draft, roster, root.ledger.listings if root else {})
    if settings.placement not in (None, "local"):
        placement.check_possible(context, root_id, preset)
    return RootPlan(root_id, name, preset, roster, awaits_tools, stored, unexplained)


def open_root(context: DecisionContext, plan: RootPlan, budget: Budget | None) -> None:
    """Creates the planned root if it is new, and records whichever of its settings have changed.

    While the plan awaits tools, only the root is created: the root must exist to own the MCP
    clients. The caller then has the servers list their tools, and plans and opens the root again.
    """
    budgets.check_enforceable(context, plan.id, plan.preset, budget)
    root = context.agent(plan.id) if context.find(plan.id) else _create_root(context, plan)
    if plan.awaits_tools:
        return
    metadata = plan.preset.metadata
    if plan.preset.id != root.preset or metadata != context.lineage(root.id)[0].metadata:
        store_roster(context, root, plan.roster)
        store_preset(context, root, plan.preset)
        is_listed = metadata == context.lineage(root.id)[0].metadata
        changed = PresetChanged(preset=plan.preset.id, metadata=None if is_listed else metadata)
        context.emit(root, changed)
    if budget is not None and budget != context.lineage(root.id)[0].budget:
        change_budget(context, root.id, budget, restart=False)


def _create_root(context: DecisionContext, plan: RootPlan) -> Agent:
    root, preset, roster = Agent(plan.id, plan.id), plan.preset, plan.roster
    agent_type = preset.definition.name if preset.definition else None
    context.emit(
        root, AgentSpawned(parent=None, depth=0, ordinal=0, route="root", preset=preset.id)
    )
    context.emit(
        root, AgentDescribed(label=plan.name, mode="root", provider=None, agent_type=agent_type)
    )
    context.emit(root, RosterStored(id=roster.id, roster=roster))
    context.emit(root, PresetStored(id=preset.id, preset=preset))
    return root


def change_budget(
    context: DecisionContext, agent_id: str, budget: Budget, *, restart: bool
) -> None:
    """Replaces an agent's budget.

    If `max_seconds` stays the same, the deadline stays too, unless `restart` is true.
    """
    agent, holder = context.agent(agent_id), context.lineage(agent_id)[0]
    if agent.phase.life == "done":
        raise Unsupported(f"agent {agent.id} is one-shot and has ended, so it needs no budget")
    runs_on = not restart and holder.budget and holder.budget.max_seconds == budget.max_seconds
    budgets.check_enforceable(context, agent.root, context.preset(agent.root, agent.preset), budget)
    budgets.set_budget(context, agent, budget, holder.deadline if runs_on else None)
    places.fill(context, context.lineage(agent_id))
    context.listener.capacity_changed(context, agent)


def change_model(context: DecisionContext, agent_id: str, model: str, *, lasting: bool) -> None:
    """Changes an agent's model from its next turn.

    With `lasting`, a root keeps the new model when it is reopened, unless the program then passes a
    different model from the one that it passed before.
    """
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
