"""Tests how the log is folded into the rows of the analytics tables."""

from collections import Counter
from contextlib import closing

import pytest

import retinue
from retinue import Usage
from retinue.adapters.store.opening import open_store
from retinue.projections.analytics import fold
from retinue.projections.analytics.rows import TABLES
from retinue.projections.tables import log_rows
from retinue.scenarios import format
from retinue.testing import Reply
from support.exports import ODD_TEXT, PHRASE, baked, bakery
from support.script import Script, play
from support.stores import agents, edit, events

pytestmark = pytest.mark.contract("DATA-2")

TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


def tabulated(store, *, afresh=False):
    """`afresh` is as if an export ended after every event."""
    with closing(open_store(store, "read")) as opened, opened.reading():
        folding, rows = fold.Tabulation(opened), []
        for row in log_rows(opened):
            rows += folding.settled(row)
            folding = fold.Tabulation(opened) if afresh else folding
        rows += folding.current(())
    return {name: [row for row in rows if type(row) is kind] for name, kind in TABLES.items()}


async def test_each_table_says_what_happened(store):
    tables = tabulated(await baked(store))
    label = {row.id: row.label for row in tables["agents"]}
    assert [(label[run.agent_id], run.status, run.output) for run in tables["runs"]] == [
        (f"broken {PHRASE}", "failed", None),
        ("scout", "completed", f"Found {PHRASE}."),
        ("buyer", "completed", f"Bought {PHRASE}."),
        ("lead", "completed", ODD_TEXT),
    ]
    assert Counter(call.outcome for call in tables["model_calls"]) == {"stop": 6, "failed": 1}
    [refused] = [call for call in tables["tool_calls"] if call.name == "weigh"]
    assert (refused.outcome, refused.arguments) == ("error", f'{{"what":"{PHRASE}"}}')
    assert [(row.kind, row.verdict, row.tool_call_id) for row in tables["decisions"]] == [
        ("gate", "ask", refused.id),
        ("approval", "deny", refused.id),
        ("gate", "deny", refused.id),
    ]
    told = {label[row.agent_id]: (row.kind, row.text) for row in tables["messages"]}
    assert told["buyer"] == ("prompt", f"Buy {PHRASE}.")
    assert [row.hash for row in tables["events"]] == [event.hash for event in events(store)]


async def test_what_has_not_ended_has_a_row_with_no_ending(path):
    async with bakery(path):
        tables = tabulated(path)
    lasting = {
        name: sum(row.ended_at is None for row in tables[name])
        for name in ("runs", "model_calls", "tool_calls")
    }
    assert lasting == {"runs": 3, "model_calls": 1, "tool_calls": 2}


async def test_streams_that_do_not_fit_in_memory_are_folded_again(path, monkeypatch):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        first = await lead.spawn("Go.")
        for _ in range(12):
            await lead.delegate("Go.")
        await lead.send_message(first.id, "More.")
        await lead.wait(first.id)
    roomy = tabulated(path)
    monkeypatch.setattr(fold, "STREAMS_IN_MEMORY", 10)
    assert tabulated(path) == roomy


async def test_a_child_of_another_loop_is_under_that_loops_call(path):
    async with retinue.open(path, model=Script()) as engine:
        tools = {tool.name: tool for tool in (await engine.root("lead")).tools()}
        for label in "ab":
            await tools["subagent"].call({"description": label, "prompt": "Go."})
    tables = tabulated(path)
    assert [run.parent_call_id for run in tables["runs"]] == [c.id for c in tables["tool_calls"]]
    assert len(tables["runs"]) == 2


async def test_a_damaged_event_keeps_its_place_and_stops_nothing(path):
    whole = tabulated(await baked(path))
    spoilt = events(path, "message.accepted", agents(path)["scout"].id)[0]
    edit(path, spoilt.stream, spoilt.version, b"{", b"<")
    tables = tabulated(path)
    assert [row.position for row in tables["events"] if row.data is None] == [spoilt.position]
    assert tables["runs"] == whole["runs"]


async def test_a_count_too_large_for_its_column_is_capped(path):
    model = Script(lead=[Reply("Done.", usage=Usage(2**70))])
    async with retinue.open(path, model=model) as engine:
        await (await engine.root("lead")).run("Go.")
    assert tabulated(path)["model_calls"][0].input_tokens == 2**63 - 1


@pytest.mark.slow
@pytest.mark.parametrize("file", format.library(), ids=lambda file: file.stem)
async def test_every_shipped_scenario_adds_up_wherever_an_export_stops(path, file):
    assert (await play(format.load(file), path)).ok
    tables = tabulated(path)
    assert tabulated(path, afresh=True) == tables
    ids = {name: [row[0] for row in rows] for name, rows in tables.items()}
    assert all(len(each) == len(set(each)) for each in ids.values())
    assert len(ids["runs"]) == len(events(path, "run.started"))
    assert {run.parent_call_id for run in tables["runs"]} <= {None, *ids["tool_calls"]}
    for agent in tables["agents"]:
        calls = [call for call in tables["model_calls"] if call.agent_id == agent.id]
        for name in TOKENS:
            assert sum(getattr(call, name) for call in calls) == getattr(agent, name)
