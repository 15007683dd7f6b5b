"""Adds up what a tree spent, for the record that stays in the log when the tree is archived."""

from collections import Counter, defaultdict

from ...domain.values.archives import Spending
from ..directory.fold import Directory
from ..tables import ProjectionStore, log_rows
from .agent_fold import MOST_TOKENS, USAGE_COUNTS
from .fold import Tabulation
from .rows import ModelCallRow


def spending(tables: ProjectionStore) -> tuple[Spending, ...]:
    """Sums the log's rows of `model_calls` by agent type and model.

    The calls that a branch copied or reused are not its spending.
    """
    tabulation, directory = Tabulation(tables), Directory(tables)
    counts = defaultdict[tuple[str | None, str | None], Counter[str]](Counter)
    costs = defaultdict[tuple[str | None, str | None], float](float)
    for row in log_rows(tables):
        for call in tabulation.settled(row):
            if isinstance(call, ModelCallRow) and not call.from_source:
                key = directory.get(call.agent_id).agent_type, call.model
                counts[key].update({name: getattr(call, name) for name in USAGE_COUNTS})
                counts[key].update(unpriced_calls=int(call.cost_usd is None))
                costs[key] += call.cost_usd or 0
    return tuple(
        Spending(
            agent_type=key[0],
            model=key[1],
            cost_usd=round(costs[key], 12),
            **{name: min(count, MOST_TOKENS) for name, count in counted.items()},
        )
        for key, counted in counts.items()
    )
