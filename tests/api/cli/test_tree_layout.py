"""Tests how the live tree and the table of agents fit into each width."""

import re
from dataclasses import replace

import pytest
from rich.cells import cell_len

from retinue import Usage
from retinue.cli import agent_table
from retinue.cli.progress_table import frame
from retinue.projections.directory.entries import Entry
from retinue.projections.views.doing import Doing
from retinue.projections.views.progress import AgentProgress, TreeProgress

HOSTILE = "\x1b[2J[bold]\u202e\nx"
LABELS = ("lead", "修复价格表" * 9, "🍞 bread " * 9, HOSTILE, "")
DOINGS = (
    Doing("needs an answer"),
    Doing("awaiting-model"),
    Doing("waiting", "for 2 children"),
    Doing("Bash", f"pytest {HOSTILE} {'测试' * 90}", since=0, is_tool=True),
)
PRICED, UNPRICED = Usage(12_000, cost_usd=0.042), Usage(12_000, cost_usd=None)


def chain(length):
    """Agents of which each is the parent of the next."""
    rows = []
    for n in range(length):
        entry = Entry(f"{n:08x}" * 4, "root", "", rows[-1].id if rows else None, n)
        row = replace(entry.shown(None), label=LABELS[n % 5], usage=UNPRICED if n else PRICED)
        rows.append(replace(row, activity="awaiting-approval" if n % 2 else "running"))
    return rows


def drawn(rows, width, hidden=0):
    shown = [AgentProgress(row, row.parent_id, DOINGS[n % 4], 75) for n, row in enumerate(rows)]
    progress = TreeProgress(3700, shown, len(rows) + hidden, len(rows), PRICED, has_branch=False)
    return [line.plain for line in frame(progress, width)]


@pytest.mark.parametrize("depth", [4, 30])
@pytest.mark.parametrize("width", [40, 41, 47, 60, 79, 80, 120, 200])
def test_ids_and_states_are_whole_and_aligned_at_every_width(width, depth):
    rows = chain(depth)
    live, table = drawn(rows, width), agent_table.tree(rows, width).plain.split("\n")
    for lines, states in (
        (live, [DOINGS[n % 4].state for n in range(depth)]),
        (table, [row.activity for row in rows]),
    ):
        assert max(map(cell_len, lines)) <= width
        assert not re.search("[\x00-\x1f\u202e]", "".join(lines))
        for line, row, state in zip(lines[1:], rows, states, strict=False):
            before, _, after = line.partition(f"  {row.id[:8]}  ")
            assert (cell_len(before), state in after) == (lines[0].index("  id "), True), line


@pytest.mark.parametrize(
    ("width", "headings"),
    [
        (160, "agent id time own tokens own cost doing"),
        (80, "agent id time own cost doing"),
        (60, "agent id time doing"),
        (40, "agent id doing"),
    ],
)
def test_the_least_useful_columns_go_first(width, headings):
    assert drawn(chain(4), width)[0].split() == headings.split()


def test_a_row_has_its_times_and_its_cost_or_else_its_tokens():
    _, first, second, _, last, totals = drawn(chain(4), 80, hidden=7)
    assert "1m15s   $0.0420" in first and "1m15s   12k tok" in second
    assert re.search(r"Bash pytest .*… \(1h01m\)$", last)
    assert totals == "total: 12,000 tokens · $0.0420 · 4 of 11 unfinished · 7 not shown"


def test_markup_from_a_model_stays_text():
    assert drawn(chain(4), 200)[4].count(r"\x1b[2J[bold]\u202e x") == 2
