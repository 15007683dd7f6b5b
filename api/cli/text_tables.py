"""Formats statistics and query results as plain-text tables."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rich.cells import cell_len, set_cell_size

from .display import LABEL_WIDTH, SHORT_ID, one_line

Figures: TypeAlias = Mapping[str, Any]

CELL_WIDTH = 80
_OUTCOMES = (
    *("completed", "failed", "killed", "interrupted", "lost"),
    *("length", "refusal", "unanswered"),
    *("error", "cancelled", "unknown"),
)


def grid(headings: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool]) -> str:
    """Lays out rows in aligned columns. `right` says which columns are aligned to the right.

    No column is narrowed to fit the terminal, because a truncated number is misleading.
    """
    lines = [headings, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, width: int, to_the_right: bool) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if to_the_right else cell + gap

    return "\n".join("  ".join(map(padded, line, widths, right)).rstrip() for line in lines)


def answer(columns: Sequence[str], rows: Sequence[Figures]) -> str:
    """Formats the rows that a SQL query returned."""
    numeric = [any(type(row[name]) in (int, float) for row in rows) for name in columns]
    cells = [[_cell(row[name]) for name in columns] for row in rows]
    return grid([_cut(name, CELL_WIDTH) for name in columns], cells, numeric)


def summary(rows: Sequence[Figures]) -> str:
    """Formats one grouping of `retinue stats`. There must be at least one row."""
    shown = [each for each in _SUMMARY if each[1] in rows[0]]
    return grid(
        [heading for heading, _, _ in shown],
        [[show(row, key) for _, key, show in shown] for row in rows],
        [show not in (_name, _id, _outcomes) for _, _, show in shown],
    )


def totals(row: Figures) -> str:
    """Formats the totals for the whole store, with which `retinue stats` begins."""
    counts = ("roots", "agents", "runs", "model_calls", "tool_calls")
    cached = f"{row['cache_read_tokens']:,} from the cache"
    cached += f", which is {_share(row, 'cache_hit_rate')}" if row["cache_read_tokens"] else ""
    lines = {
        "Work": ", ".join(counted(row[key], key[:-1].replace("_", " ")) for key in counts),
        "Runs": _outcomes(row, "runs") or "none has ended",
        "Tokens": f"{row['input_tokens']:,} in ({cached}), {row['output_tokens']:,} out",
        "Cost": _cost(row, "cost_usd"),
    }
    if archived := row["archived_roots"]:
        lines["Work"] += f"; the tokens and cost also cover {counted(archived, 'archived tree')}"
    if estimated := row["estimated_calls"]:
        lines["Tokens"] += f" (estimated for {counted(estimated, 'call')})"
    if unpriced := row["unpriced_calls"]:
        lines["Cost"] += f" ({counted(unpriced, 'call')} with no price)"
    if unanswered := row["unanswered_calls"]:
        lines["Cost"] += f"; {counted(unanswered, 'call')} got no answer, and may have cost more"
    return "\n".join(f"{name:<8}{text}" for name, text in lines.items())


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as "1 agent" or "2 agents"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def and_more(others: int) -> str:
    """Returns the words that follow the first items of a list, such as " and 3 more"."""
    return f" and {others:,} more" if others > 0 else ""


def short_label(label: str) -> str:
    return _cut(label, LABEL_WIDTH)


def _cell(value: object) -> str:
    if value is None:
        return "NULL"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _cut(text, CELL_WIDTH)


def _cut(text: str, width: int) -> str:
    line = one_line(text)
    return line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"


def _name(row: Figures, key: str) -> str:
    if row[key] in (None, ""):
        return "(archived)" if row.get("archived") else "(none)"
    # The end of a path is what tells projects apart, so a project is never cut short.
    return one_line(row[key]) if key == "project" else short_label(_cell(row[key]))


def _id(row: Figures, key: str) -> str:
    return one_line(row[key][:SHORT_ID])


def _count(row: Figures, key: str) -> str:
    return f"{row[key]:,}"


def _cost(row: Figures, key: str) -> str:
    is_partial = row["unpriced_calls"] or row["unanswered_calls"]
    mark = "≥" if is_partial else "~" if row["estimated_calls"] else ""
    return "?" if row[key] is None else f"{mark}${row[key]:,.4f}"


def _share(row: Figures, key: str) -> str:
    return "-" if row[key] is None else f"{row[key]:.0%}"


def _duration(row: Figures, key: str) -> str:
    if (seconds := row[key]) is None:
        return "-"
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _outcomes(row: Figures, key: str) -> str:
    return ", ".join(f"{row[name]:,} {name}" for name in _OUTCOMES if row.get(name))


# The columns of a summary. Each has a heading, the key that a grouping's rows must have for the
# column to appear, and the function that formats the cell.
_SUMMARY: list[tuple[str, str, Callable[[Figures, str], str]]] = [
    ("root", "label", _name),
    ("id", "root_id", _id),
    ("agent type", "agent_type", _name),
    ("day", "day", _name),
    ("project", "project", _name),
    ("metadata", "metadata", _name),
    ("model", "model", _name),
    ("tool", "tool", _name),
    ("agents", "agents", _count),
    ("calls", "calls", _count),
    ("tokens in", "input_tokens", _count),
    ("cached", "cache_hit_rate", _share),
    ("tokens out", "output_tokens", _count),
    ("cost", "cost_usd", _cost),
    ("time", "seconds", _duration),
    ("median time", "median_seconds", _duration),
    ("runs", "runs", _outcomes),
    ("problems", "calls", _outcomes),
]
