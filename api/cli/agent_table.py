"""Draws agents as a tree, with the notes that go below the tree."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from ..projections.directory.entries import ITS_MODEL, AgentRow
from .display import SHORT_ID, STYLES, cost_figure, one_line, token_figure
from .tree_layout import TreeColumn, lay_out, row_starts


def tree(rows: Sequence[AgentRow], width: int, *, of_the_past: bool = False) -> Text:
    """Draws agents as a tree, with the columns that fit. The rows must be in pre-order.

    A tree `of_the_past` has no columns for the mode and the activity.
    """
    ids = TreeColumn("id", [Text(row.id[:SHORT_ID], "dim") for row in rows])
    mode = TreeColumn("mode", [Text(_mode(row)) for row in rows])
    activity = _states("activity", [_activity(row) for row in rows])
    result = _states("last result", [_last_result(row) for row in rows])
    state = _states("state", [_state(row) for row in rows])
    spending = [TreeColumn("tokens", [Text(token_figure(row.usage)) for row in rows], True)]
    if any(row.usage.cost_usd for row in rows):
        spending.append(TreeColumn("cost", [Text(cost_figure(row.usage)) for row in rows], True))
    widest = [[mode, activity, result], [activity, result]]
    choices = [[ids, *states, *spending] for states in ([[result]] if of_the_past else widest)]
    choices += [[ids, state, *spending], [ids, state, spending[-1]], [ids, state]]
    links = [(row.id, row.parent_id) for row in rows]
    return Text("\n").join(lay_out(row_starts(links, [row.label for row in rows]), choices, width))


def _states(heading: str, words: Sequence[str]) -> TreeColumn:
    return TreeColumn(heading, [Text(word, STYLES.get(word, "")) for word in words])


def _mode(row: AgentRow) -> str:
    return row.mode if row.placement == "local" else f"{row.mode}, {row.placement}"


def _last_result(row: AgentRow) -> str:
    damaged = row.diagnostic and row.activity == "done" and row.status not in ("failed", "lost")
    return "damaged" if damaged else row.status or ""


def _state(row: AgentRow) -> str:
    """The activity of an agent that has a run, and otherwise its last result."""
    is_idle = row.activity in ("ready", "done")
    return (is_idle and _last_result(row)) or _activity(row)


def _activity(row: AgentRow) -> str:
    return "awaiting-model" if (row.waiting_for or "").startswith(ITS_MODEL) else row.activity


def waits(rows: Sequence[AgentRow], most: int | None = None) -> list[str]:
    """Returns a line for each reason that agents are held up for, with the commonest first."""
    reasons = Counter(row.waiting_for for row in rows if row.waiting_for)
    first_id = {row.waiting_for: row.id for row in reversed(rows)}
    return [
        f"{first_id[reason][:SHORT_ID]}{f' and {count - 1:,} more' if count > 1 else ''}:"
        f" waiting for {one_line(reason)}"
        for reason, count in reasons.most_common(most)
    ]


def diagnostics(rows: Sequence[AgentRow]) -> list[str]:
    """Returns a line for each agent that has a diagnostic which `waits` does not repeat."""
    return [
        f"{row.id[:SHORT_ID]}: {one_line(row.diagnostic)}"
        for row in rows
        if row.diagnostic and row.diagnostic not in (row.waiting_for or "")
    ]
