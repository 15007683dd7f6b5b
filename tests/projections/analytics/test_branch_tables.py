"""Tests that the tables, `stats`, traces and archives charge a branch only for its own calls."""

import json
from contextlib import closing

import pytest

import retinue
from retinue.adapters.exporters import folder, otlp, stats
from retinue.adapters.store.opening import open_store
from retinue.domain.errors import InvalidInput
from retinue.projections.analytics import fold
from retinue.projections.analytics.fold import Tabulation
from retinue.projections.analytics.rows import TABLES, ModelCallRow, ToolCallRow
from retinue.projections.tables import log_rows
from support.branched_bakery import PRICE, Bakery, changed_buyer, end_of_commit
from support.exports import Receiver, export, queried
from support.script import Script
from support.stores import agents, events

pytestmark = pytest.mark.contract("BRN-4")


def calls(store):
    """Returns the model calls and tool calls, which an export from any position must agree on."""
    with closing(open_store(store, "read")) as tables, tables.reading():
        whole = Tabulation(tables)
        rows = [each for row in log_rows(tables) for each in whole.settled(row)]
        assert rows == [
            each for row in log_rows(tables) for each in Tabulation(tables).settled(row)
        ]
    return ([row for row in rows if type(row) is kind] for kind in (ModelCallRow, ToolCallRow))


def assert_only_own_calls_count(store, bakery):
    model_calls, tool_calls = calls(store)
    own = [row for row in model_calls if not row.from_source]
    assert len(own) == bakery.model_calls
    assert sum(row.cost_usd for row in model_calls) == PRICE * bakery.model_calls
    for agent in agents(store).values():
        rows = [row for row in model_calls if row.agent_id == agent.id]
        assert sum(row.input_tokens for row in rows) == agent.usage.input_tokens
    ran = [row for row in tool_calls if not row.from_source]
    assert sorted(row.name for row in ran if row.name != "subagent") == sorted(bakery.ran)
    branched = events(store, "tree.branched")[-1].time
    assert all(row.started_at >= branched for row in (*own, *ran))


async def test_stats_counts_no_copied_or_reused_call(path):
    bakery, branch = await changed_buyer(path)
    with queried(branch) as ask:
        scope = stats.StatsScope()
        found = {by: ask(scope.by(by)) for by in stats.GROUPINGS} | {"all": ask(scope.total())}
        assert ask(scope.left_out()) == [{"copied": 2, "reused": 4, "archived": 0}]
    assert bakery.model_calls == 4
    for by in ("all", "root", "agent-type", "model"):
        [row] = found[by]
        assert (row["input_tokens"], row["cost_usd"]) == (400, 4 * PRICE)
        assert row["calls" if by == "model" else "model_calls"] == 4
    assert found["all"][0]["tool_calls"] == 4
    assert {row["tool"]: row["calls"] for row in found["tool"]} == {
        "subagent": 2,
        "weigh": 1,
        "pay": 1,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [{}, {"reread": True}, {"change": retinue.Change(instructions="Hurry."), "effects": "run"}],
)
async def test_a_cut_at_any_commit_leaves_only_the_branchs_own_calls(path, arguments):
    source = await Bakery(needs_approval=True).bake(path)
    for at in {event.commit: event.position for event in events(source)}.values():
        bakery = Bakery(needs_approval=True)
        assert_only_own_calls_count(await bakery.branch(source, at, at=at, **arguments), bakery)


@pytest.mark.slow
async def test_a_branch_of_a_branch_pays_for_nothing_of_the_first_branch(path):
    _, first = await changed_buyer(path)
    bakery = Bakery()
    second = await bakery.branch(first, at=end_of_commit(first, "tool.finished", "buyer"))
    assert len(events(second, "tree.branched")) == 2
    assert_only_own_calls_count(second, bakery)


@pytest.mark.slow
async def test_a_call_that_was_open_at_the_cut_is_reused_or_made_again_by_the_new_model(path):
    source = await Bakery().bake(path)
    at, buyer = end_of_commit(source, "model.requested", "buyer"), agents(source)["buyer"].id

    async def buyers_calls(name, **arguments):
        model_calls, _ = calls(await Bakery().branch(source, name, at=at, **arguments))
        return [row for row in model_calls if row.agent_id == buyer]

    assert [row.from_source for row in await buyers_calls("same")] == ["reused", "reused"]
    old, new = await buyers_calls("other", change=retinue.Change(agent="buyer", model=Script()))
    assert (old.from_source, old.outcome, new.from_source) == ("copied", "unanswered", None)
    assert new.model.startswith(f"{old.model}#")


@pytest.mark.slow
async def test_a_programs_recorded_step_is_reused_until_the_program_runs_one(path):
    async def record(store, key):
        async with retinue.open(store, model=Script()) as engine:
            await (await engine.root("lead")).record(key, lambda: key)

    for key in ("first", "second"):
        await record(path, key)
    await retinue.branch(
        path, "lead", into=f"{path}.branch", at=end_of_commit(path, "record.finished")
    )
    await record(f"{path}.branch", "third")
    _, tool_calls = calls(f"{path}.branch")
    assert [row.from_source for row in tool_calls] == ["copied", "reused", None]


@pytest.mark.slow
async def test_an_export_of_the_source_is_not_continued_from_its_branch(path, tmp_path):
    source = await Bakery().bake(path)
    export(source, tmp_path / "source")
    branch = await Bakery().branch(source, at=events(source)[-1].position)
    with pytest.raises(InvalidInput, match="another store"):
        export(branch, tmp_path / "source")


@pytest.mark.slow
async def test_an_export_that_stopped_before_the_cut_is_continued(path, tmp_path, monkeypatch):
    def stop_at_the_second_part(position):
        if position > 10:
            raise KeyboardInterrupt

    bakery, branch = await changed_buyer(path)
    monkeypatch.setattr(folder, "PART_BYTES", 1)
    monkeypatch.setattr(fold, "EVENTS_AT_A_TIME", 10)
    contents, target = dict.fromkeys(TABLES, True), tmp_path / "tables"
    with (
        closing(open_store(branch, "read")) as tables,
        tables.reading(),
        pytest.raises(KeyboardInterrupt),
    ):
        folder.export_tables(
            tables, (), target, folder.JSON_LINES, contents, stop_at_the_second_part
        )
    export(branch, target)
    files = (target / "model_calls").glob("*.jsonl")
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert {list(row)[-1] for row in rows} == {"from_source"}
    assert (len(rows), sum(row["cost_usd"] for row in rows)) == (8, PRICE * bakery.model_calls)


@pytest.mark.slow
async def test_a_branch_has_its_own_trace_and_usage_only_for_its_own_calls(path):
    def spans(store):
        with Receiver() as receiver, closing(open_store(store, "read")) as tables, tables.reading():
            otlp.export_traces(tables, receiver.url, "labels", 0, lambda position: None)
        return receiver.spans

    _, branch = await changed_buyer(path)
    assert len({span.trace_id for span in (*spans(path), *spans(branch))}) == 2
    chats = [
        {each.key for each in s.attributes} for s in spans(branch) if s.name.startswith("chat")
    ]
    marks = [("retinue.from_source" in keys, "gen_ai.usage.input_tokens" in keys) for keys in chats]
    assert sorted(marks) == [(False, True)] * 4 + [(True, False)] * 4


@pytest.mark.slow
async def test_an_archived_branch_keeps_only_its_own_spending(path, tmp_path, cli):
    bakery, branch = await changed_buyer(path)
    assert "Not counted: 2 calls that a branch copied" in cli("stats", "--store", branch).err
    async with retinue.open(branch) as engine:
        assert (await engine.archive(tmp_path / "archive", older_than="0s")).archived
    [total] = cli("stats", "--json", "--store", branch).json
    assert (total["archived_roots"], total["cost_usd"]) == (1, PRICE * bakery.model_calls)
