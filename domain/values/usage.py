"""Tokens and money spent, and the budgets that bound them."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from .base import Value, added


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens and the money that model calls have used.

    `input_tokens` includes both cache counts. `cost_usd` is None if the price of any call was
    unknown. `unanswered_calls` counts the model calls that failed or were cut short. Their cost is
    unknown, so the other figures do not include it. `estimated_calls` counts the calls for which
    the server reported no tokens, so that the other figures include an estimate.
    """

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    unanswered_calls: int = 0
    estimated_calls: int = added(0)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if self is NO_USAGE:
            return other
        mine, theirs = self.cost_usd, other.cost_usd
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            None if mine is None or theirs is None else round(mine + theirs, 12),
            self.unanswered_calls + other.unanswered_calls,
            self.estimated_calls + other.estimated_calls,
        )


NO_USAGE = Usage()
UNANSWERED = Usage(unanswered_calls=1)


class Budget(Value):
    """Limits on an agent's whole subtree. A limit that is None does not apply.

    `max_agents` and `max_running` count descendants. The limits on tokens and cost include the
    agent's own usage, over its whole life. `max_seconds` runs on the wall clock from the moment
    that the budget is set.

    `when_full` says what happens to a child past `max_running`. With `"refuse"`, starting the child
    raises `BudgetExceeded`. With `"queue"`, the child is accepted and waits for a place, and an
    agent that only waits for others does not count as running.
    """

    max_agents: NonNegativeInt | None = None
    max_running: NonNegativeInt | None = None
    max_tokens: NonNegativeInt | None = None
    max_seconds: NonNegativeFloat | None = None
    max_cost_usd: NonNegativeFloat | None = None
    when_full: Literal["refuse", "queue"] = added("refuse")
