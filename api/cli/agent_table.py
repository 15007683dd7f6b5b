"""Draws agents as a tree, with the notes that go below the tree."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from rich.table import Table
from rich.text import Text

from ..projections.directory.entries import ITS_MODEL, AgentRow
from .display import LABEL_WIDTH, SHORT_ID, STYLES, cost_figure, one_line, token_figure


def tree(rows: Sequence[AgentRow]) -> Table:
    """Draws agents as a tree. The rows must be in pre-order."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("agent", "id", "mode", "activity", "last result"):
        table.add_column(heading, no_wrap=True)
    table.add_column("tokens", justify="right", no_wrap=True)
    priced = any(row.usage.cost_usd for row in rows)
    if priced:
        table.add_column("cost", justify="right", no_wrap=True)
    links = [(row.id, row.parent_id) for row in rows]
    for row, branches in zip(rows, tree_lines(links), strict=True):
        label = Text(one_line(row.label) or "?")
        label.truncate(LABEL_WIDTH, overflow="ellipsis")
        damaged = row.diagnostic and row.activity == "done" and row.status not in ("failed", "lost")
        status = "damaged" if damaged else row.status or ""
        table.add_row(
            Text.assemble((branches, "dim"), label),
            Text(row.id[:SHORT_ID], "dim"),
            row.mode if row.placement == "local" else f"{row.mode}, {row.placement}",
            Text(activity := _activity(row), STYLES.get(activity, "")),
            Text(status, STYLES.get(status, "")),
            token_figure(row.usage),
            *([cost_figure(row.usage)] if priced else []),
        )
    return table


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


def tree_lines(links: Sequence[tuple[Hashable, Hashable]]) -> Iterator[str]:
    """Yields the tree-drawing characters that go before each row's label.

    `links` has the key of each row and the key of its parent, in pre-order.
    """
    last_child = {parent: row for row, parent in links}
    indent: dict[Hashable, str] = {}
    for row, parent in links:
        if parent not in indent:
            indent[row] = ""
            yield ""
        else:
            is_last = last_child[parent] == row
            indent[row] = indent[parent] + ("   " if is_last else "│  ")
            yield indent[parent] + ("└─ " if is_last else "├─ ")


def diagnostics(rows: Sequence[AgentRow]) -> list[str]:
    """Returns a line for each agent that has a diagnostic which `waits` does not repeat."""
    return [
        f"{row.id[:SHORT_ID]}: {one_line(row.diagnostic)}"
        for row in rows
        if row.diagnostic and row.diagnostic not in (row.waiting_for or "")
    ]
