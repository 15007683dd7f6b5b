"""Holds an agent to its own budget and to those of all its ancestors."""

from collections.abc import Sequence

from ..aggregates.agent import Agent
from ..errors import BudgetExceeded, Unsupported
from ..events import BudgetSet
from ..presets.preset import Preset
from ..values.base import JsonObject
from ..values.usage import Budget
from .context import AgentSummary, DecisionContext, QueryContext


def set_budget(
    context: DecisionContext, agent: Agent, budget: Budget, deadline: float | None = None
) -> None:
    """Its clock starts now, unless there is a `deadline` to keep."""
    if deadline is None and budget.max_seconds is not None:
        deadline = context.now + budget.max_seconds
    context.emit(agent, BudgetSet(budget=budget, deadline=deadline))


def amended(holder: AgentSummary, bounds: JsonObject) -> Budget:
    return (holder.budget or Budget()).model_copy(update=bounds)


def check_enforceable(
    context: QueryContext, root: str, preset: Preset, *budgets: Budget | None
) -> None:
    capped = any(budget and budget.max_cost_usd is not None for budget in budgets)
    if capped and preset.outside:
        raise Unsupported(f"max_cost_usd cannot be held: {preset.outside.name} spends by itself")
    if capped and preset.model and not context.environment.priced(root, preset.model):
        raise Unsupported(f"max_cost_usd cannot be held: the price of {preset.model} is not known")


def deadline(lineage: Sequence[AgentSummary]) -> float | None:
    return min([holder.deadline for holder in lineage if holder.deadline], default=None)


def exhausted(lineage: Sequence[AgentSummary], now: float) -> str | None:
    """Says which budget allows no further model call, if one is used up."""
    for holder in lineage:
        if (budget := holder.budget) is None:
            continue
        spent = holder.tree_usage
        if holder.deadline is not None and now >= holder.deadline:
            return _used_up(holder, "max_seconds", budget.max_seconds)
        if budget.max_tokens is not None and spent.total_tokens >= budget.max_tokens:
            return _used_up(holder, "max_tokens", budget.max_tokens)
        if budget.max_cost_usd is not None:
            if spent.cost_usd is None:
                return f"max_cost_usd of {holder.label!r} cannot be held: a call had no price"
            if spent.cost_usd >= budget.max_cost_usd:
                return _used_up(holder, "max_cost_usd", budget.max_cost_usd)
    return None


def check_spending(lineage: Sequence[AgentSummary], now: float) -> None:
    if reason := exhausted(lineage, now):
        raise BudgetExceeded(reason)


def check_room(ancestors: Sequence[AgentSummary], *, new_agent: bool, runs: int = 1) -> None:
    """Refuses more runs below these ancestors if they would be too many."""
    for holder in ancestors:
        if (budget := holder.budget) is None:
            continue
        if new_agent and budget.max_agents is not None and holder.descendants >= budget.max_agents:
            raise BudgetExceeded(_used_up(holder, "max_agents", budget.max_agents))
        if budget.max_running is not None and holder.live_descendants + runs > budget.max_running:
            raise BudgetExceeded(_used_up(holder, "max_running", budget.max_running))


def _used_up(holder: AgentSummary, name: str, bound: float | None) -> str:
    return f"the budget of {holder.label!r} is used up: {name} is {bound}"
