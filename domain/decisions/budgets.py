"""Every budget check. An agent is held to its own budget and to those of all its ancestors.

The checks take an agent's *lineage*, in which each ancestor carries the totals of its subtree. They
are made in these places:

- Before a child is created, against its ancestors' budgets: `delegation._check_limits`. The child's
  own budget is first checked at its first model call.
- Before a root's prompt or a child's follow-up is accepted: `mail.send`.
- Before a teammate is woken: `teams.messaging.TeamActor.check_can_wake`.
- Before each model call: `model_calls.request`.
- Before an outside provider starts, and whenever it reports usage:
  `provider_turn.take_next_action`.
- When the time is up: `agent_loop.take_next_action`.

A budget that queues keeps to `max_running` through `places` instead.

Separately, `check_enforceable` refuses a limit on cost that could not be measured. `delegation` and
`roots` call it whenever an agent gets a budget or a model.

In a branch, a reused answer counts with what the source paid for it, so a budget runs out where it
would have in a real run. A deadline binds only once its holder's subtree has left the source. Until
then the subtree only waits for its turn in the source's order, and repeats the recorded timeouts.

Decisions run under their tree's lock, so the totals are exact even with many engines. A model
call's usage is known only afterwards, so the calls that are in progress can exceed a limit on
tokens or cost. Notices and reports are never refused because of a budget.
"""

from collections.abc import Sequence

from ..aggregates.agent import Agent
from ..errors import BudgetExceeded, Unsupported
from ..events import BudgetSet
from ..presets.preset import Preset
from ..values.base import JsonObject
from ..values.model_terms import price_for
from ..values.usage import Budget
from .context import AgentSummary, DecisionContext, QueryContext


def set_budget(
    context: DecisionContext, agent: Agent, budget: Budget, deadline: float | None = None
) -> None:
    """Records a budget. Its `max_seconds` counts from now, unless a `deadline` is given to keep."""
    if deadline is None and budget.max_seconds is not None:
        deadline = context.now + budget.max_seconds
    context.emit(agent, BudgetSet(budget=budget, deadline=deadline))


def amended(holder: AgentSummary, bounds: JsonObject) -> Budget:
    """The agent's budget with these limits changed, and the other limits as they are."""
    return (holder.budget or Budget()).model_copy(update=bounds)


def check_enforceable(
    context: QueryContext, root: str, preset: Preset, *budgets: Budget | None
) -> None:
    """Refuses a limit on cost if the cost of an agent with this preset cannot be measured.

    A branch may not have the model at hand. If a new call there has no price, its run fails.
    """
    if preset.branch:
        return
    capped = any(budget and budget.max_cost_usd is not None for budget in budgets)
    if capped and preset.outside:
        raise Unsupported(f"max_cost_usd cannot be held: {preset.outside.name} spends by itself")
    for name in context.environment.unpriced(root, preset.model) if capped and preset.model else ():
        if not price_for(preset.prices, (name, preset.model)):
            raise Unsupported(
                f"max_cost_usd cannot be held: the price of {name} is not known; give it in prices"
            )


def deadline(lineage: Sequence[AgentSummary]) -> float | None:
    """The earliest time at which a budget of the lineage runs out."""
    earliest = None
    for each in lineage:
        if each.deadline and _is_timed(each):
            earliest = min(each.deadline, earliest or each.deadline)
    return earliest


def _is_timed(holder: AgentSummary) -> bool:
    return holder.subtree_has_left_source or not holder.in_branch


def is_as_in_source(lineage: Sequence[AgentSummary]) -> bool:
    """Whether every budget of a branch's agent has been used just as it was in the source."""
    return not any(holder.budget and holder.subtree_has_left_source for holder in lineage)


def why_exhausted(lineage: Sequence[AgentSummary], now: float) -> str | None:
    """The reason that a budget allows no more model calls, or None if all budgets allow them.

    The reason is that the time, the tokens or the cost are used up, or that a call had no price.
    """
    for holder in lineage:
        if (budget := holder.budget) is None:
            continue
        spent = holder.tree_usage
        if holder.in_branch:
            spent += holder.tree_reused
        if holder.deadline is not None and now >= holder.deadline and _is_timed(holder):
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
    """Raises `BudgetExceeded` if a budget's time, tokens or cost are used up."""
    if reason := why_exhausted(lineage, now):
        raise BudgetExceeded(reason)


def check_room(ancestors: Sequence[AgentSummary], *, new_agent: bool, runs: int = 1) -> None:
    """Raises `BudgetExceeded` if there is no room under `max_running` or `max_agents`.

    A budget that queues has room for any number of runs, unless it has no place at all.
    """
    for holder in ancestors:
        if (budget := holder.budget) is None:
            continue
        if new_agent and budget.max_agents is not None and holder.descendants >= budget.max_agents:
            raise BudgetExceeded(_used_up(holder, "max_agents", budget.max_agents))
        if budget.when_full == "queue" and budget.max_running:
            continue
        if budget.max_running is not None and holder.live_descendants + runs > budget.max_running:
            raise BudgetExceeded(_used_up(holder, "max_running", budget.max_running))


def _used_up(holder: AgentSummary, name: str, bound: float | None) -> str:
    return f"the budget of {holder.label!r} is used up: {name} is {bound}"
