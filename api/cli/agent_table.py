"""Draws agents as a tree, with the notes that go below the tree."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.text import Text

from ..projections.directory.entries import ITS_MODEL, AgentRow
from .display import SHORT_ID, STYLES, cost_figure, one_line, token_figure
from .text_tables import and_more
from .tree_layout import Layout, TreeColumn, lay_out, row_starts


def tree(rows: Sequence[AgentRow], width: int, *, of_the_past: bool = False) -> Text:
    """Draws agents as a tree, with the columns that fit. The rows must be in pre-order.

    A tree `of_the_past` has no columns for the mode and the activity.
    """
    return Text("\n").join(_layout(rows, width, of_the_past=of_the_past).texts())


def listing(
    pages: Iterable[Sequence[AgentRow]], width: int, styled: Callable[[str, str], str]
) -> Iterator[list[str]]:
    """Yields the lines of each page of whole trees as the page comes, and then the notes.

    A page cannot know what later pages need, so a column may widen from one page to the next. The
    heading is repeated only if a page has other columns than the page before it.
    """
    earlier: Layout | None = None
    noted: list[AgentRow] = []
    for rows in pages:
        layout = _layout(rows, width, earlier)
        lines = layout.strings(styled)
        yield lines[1:] if earlier and _headings(earlier) == _headings(layout) else lines
        earlier = layout
        noted += [row for row in rows if row.diagnostic or row.waiting_for]
    if noted:
        yield [*diagnostics(noted), *waits(noted)]


def _layout(
    rows: Sequence[AgentRow],
    width: int,
    earlier: Layout | None = None,
    *,
    of_the_past: bool = False,
) -> Layout:
    """Lays out the rows, with no column narrower than it is in the `earlier` layout."""
    widths = dict(zip(_headings(earlier), earlier.widths, strict=True)) if earlier else {}

    def column(
        heading: str, cells: list[str], style: str | dict[str, str] = "", *, is_figure: bool = False
    ) -> TreeColumn:
        return TreeColumn(heading, cells, style, is_figure, widths.get(heading, 0))

    ids = column("id", [row.id[:SHORT_ID] for row in rows], "dim")
    mode = column("mode", [*map(_mode, rows)])
    activity = column("activity", [*map(_activity, rows)], STYLES)
    result = column("last result", [*map(_last_result, rows)], STYLES)
    state = column("state", [*map(_state, rows, activity.cells, result.cells)], STYLES)
    usages = [row.usage for row in rows]
    spending = [column("tokens", [*map(token_figure, usages)], is_figure=True)]
    if "cost" in widths or any(usage.cost_usd for usage in usages):
        spending.append(column("cost", [*map(cost_figure, usages)], is_figure=True))
    widest = [[mode, activity, result], [activity, result]]
    choices = [[ids, *states, *spending] for states in ([[result]] if of_the_past else widest)]
    choices += [[ids, state, *spending], [ids, state, spending[-1]], [ids, state]]
    starts = row_starts([(row.id, row.parent_id) for row in rows], [row.label for row in rows])
    return lay_out(starts, choices, width, least_room=earlier.room if earlier else 0)


def _headings(layout: Layout) -> list[str]:
    return [column.heading for column in layout.columns]


def _mode(row: AgentRow) -> str:
    return row.mode if row.placement == "local" else f"{row.mode}, {row.placement}"


def _last_result(row: AgentRow) -> str:
    damaged = row.diagnostic and row.activity == "done" and row.status not in ("failed", "lost")
    return "damaged" if damaged else row.status or ""


def _state(row: AgentRow, activity: str, last_result: str) -> str:
    """The activity of an agent that has a run, and otherwise its last result."""
    is_idle = row.activity in ("ready", "done")
    return (is_idle and last_result) or activity


def _activity(row: AgentRow) -> str:
    return "awaiting-model" if (row.waiting_for or "").startswith(ITS_MODEL) else row.activity


def waits(rows: Sequence[AgentRow], most: int | None = None) -> list[str]:
    """Returns a line for each reason that agents are held up for, with the commonest first."""
    reasons = Counter(row.waiting_for for row in rows if row.waiting_for)
    first_id = {row.waiting_for: row.id for row in reversed(rows)}
    return [
        f"{first_id[reason][:SHORT_ID]}{and_more(count - 1)}: waiting for {one_line(reason)}"
        for reason, count in reasons.most_common(most)
    ]


def diagnostics(rows: Sequence[AgentRow]) -> list[str]:
    """Returns a line for each agent that has a diagnostic which `waits` does not repeat."""
    return [
        f"{row.id[:SHORT_ID]}: {one_line(row.diagnostic)}"
        for row in rows
        if row.diagnostic and row.diagnostic not in (row.waiting_for or "")
    ]
