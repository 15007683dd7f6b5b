"""Tests that a listing which is printed a page at a time says what a whole listing would."""

import json
from dataclasses import replace

import pytest
from pydantic_core import to_jsonable_python
from rich.console import Console

import retinue
from retinue.cli import agent_table
from retinue.cli.readers import styler
from retinue.handles.reader import pages_of_trees
from retinue.json_lines import indented_list
from retinue.projections.directory.entries import Entry
from support.script import Script


def root(number, **fields):
    return replace(Entry(f"{number:08}", "", "", label=f"root {number}").shown(None), **fields)


def listed(*pages):
    lines = agent_table.listing(pages, 200, lambda text, style: text)
    return [line for page in lines for line in page]


async def test_a_page_ends_where_a_tree_ends(store):
    async with retinue.open(store, model=Script()) as engine:
        for name, children in (("a", 0), ("b", 3), ("c", 1), ("d", 0)):
            lead = await engine.root(name)
            for _ in range(children):
                await lead.delegate("Go.")
    with retinue.read(store) as reader:
        pages = list(pages_of_trees(reader, 2))
        assert [row for page in pages for row in page] == reader.agents()
    assert all(page[0].parent_id is None for page in pages)
    assert len(pages) > 1 and all(len(page) >= 2 for page in pages[:-1])


def test_later_pages_keep_the_columns_and_the_notes_come_last():
    waiting = {"waiting_for": "a signal", "usage": retinue.Usage(10**9, cost_usd=1.0)}
    first, second = root(1, label="a long label", **waiting), root(2, diagnostic="Broken.")
    third = root(3, waiting_for="a signal")
    assert listed([first], [second], [third]) == listed([first, second, third])
    assert listed([first], [second], [third])[-2:] == [
        "00000002: Broken.",
        "00000001 and 1 more: waiting for a signal",
    ]


def test_a_page_that_adds_a_column_repeats_the_heading():
    lines = listed([root(1)], [root(2, usage=retinue.Usage(1, cost_usd=0.5))])
    assert [line.split()[-1] for line in lines] == ["tokens", "0", "cost", "$0.5000"]


@pytest.mark.parametrize("color_system", ["standard", None])
def test_a_listing_is_styled_as_a_table_is(color_system):
    terminal = Console(force_terminal=True, color_system=color_system, width=200)
    rows = [root(1, status="failed"), root(2, parent_id="00000001", label="修复")]
    with terminal.capture() as table:
        terminal.print(agent_table.tree(rows, 200))
    [lines] = agent_table.listing([rows], 200, styler(terminal))
    assert lines == table.get().splitlines()


@pytest.mark.parametrize(
    "pages",
    [[], [[root(1)]], [[root(1, label="é\x7f🍞\n"), root(2)], [root(3, metadata={"n": 10**30})]]],
)
def test_the_json_of_pages_is_that_of_one_list(pages):
    rows = to_jsonable_python([row for page in pages for row in page])
    assert "".join(indented_list(pages)) == json.dumps(rows, indent=2) + "\n"
