"""Draws the README's chart from the table of results in benchmarks.md."""

import re
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).parents[1] / "reference/benchmarks.md"
CHART = PAGE.parents[1] / "images/benchmarks.svg"
ROW = re.compile(
    r"^\| (Retinue|DBOS|LangGraph) \| (SQLite|PostgreSQL) \| ([\d,]+) \| ([\d,]+) \|", re.MULTILINE
)
COLUMNS = ("One at a time", "50 at a time")
LEFT, COLUMN, LONGEST, LINE = 180, 290, 220, 24


def rates() -> dict[tuple[str, str], list[int]]:
    return {
        (store, system): [int(cell.replace(",", "")) for cell in cells]
        for system, store, *cells in ROW.findall(PAGE.read_text())
    }


def text(x: float, y: int, words: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{words}</text>'


def shapes() -> Iterator[str]:
    """Yields the SVG elements of the chart. Both columns of bars use the same scale."""
    table, y = rates(), 56
    scale = LONGEST / max(map(max, table.values()))
    yield text(16, 28, "Durable delegations a second", "bold")
    yield from (text(LEFT + n * COLUMN, y, title) for n, title in enumerate(COLUMNS))
    for (store, system), row in table.items():
        ours = system == "Retinue"
        y += LINE + 8 * ours
        if ours:
            yield text(16, y, store)
        yield text(102, y, system, "bold" if ours else "normal")
        for n, rate in enumerate(row):
            x, width, fill = LEFT + n * COLUMN, rate * scale, "#2563eb" if ours else "#9ca3af"
            yield f'<rect x="{x}" y="{y - 13}" width="{width:.0f}" height="16" fill="{fill}"/>'
            yield text(x + width + 6, y, f"{rate:,}")


def chart() -> str:
    lines = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="236"'
        ' font-family="sans-serif" font-size="13" fill="#111827">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        *shapes(),
        "</svg>\n",
    )
    return "\n".join(lines)


if __name__ == "__main__":
    CHART.write_text(chart())
