"""What stays in the log about a tree that was archived, after its content has been erased."""

from .base import Value


class Spending(Value):
    """What the agents of one type spent on one model.

    `cost_usd` covers the calls that have a price, and `unpriced_calls` counts the other calls.
    """

    agent_type: str | None
    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float
    unpriced_calls: int
    estimated_calls: int


class Archive(Value):
    """The `digest` of an archived tree's evidence file, and what the tree `spent`."""

    digest: str
    spent: tuple[Spending, ...]
