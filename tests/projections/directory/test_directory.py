"""Tests the directory of agents: its order, its cost, its rebuilding and damaged entries."""

import asyncio
import json

import pytest

import retinue
from retinue.adapters.store.sql_tables import SqlTables
from retinue.adapters.store.sqlite import Sqlite
from retinue.domain.decisions.tool_calls import agent_tools
from retinue.testing import call
from support.script import Gate, Script, background, eventually, foreground
from support.stores import (
    agents,
    assert_projections_equal_a_refold,
    edit,
    events,
    rebuild_store,
    sql,
    unguard,
)

TREE = {
    "lead": [[background("a"), foreground("b"), background("c")], "Over."],
    "a": [[background("a1"), background("a2")], "The result of a."],
    "b": [background("b1"), "Over."],
}


def labels(rows):
    return [row.label for row in rows]


@pytest.mark.contract("LIST-1")
async def test_children_come_in_creation_order_and_descendants_in_pre_order(store, monkeypatch):
    async with retinue.open(store, model=Script(**TREE)) as engine:
        await (await engine.root("other")).delegate("Go.", label="elsewhere")
        lead = await engine.root("lead")
        await lead.run("Go.")
        monkeypatch.delattr(SqlTables, "stream")
        assert labels(await lead.list_agents()) == ["a", "b", "c"]
        everyone = await lead.list_agents("descendants")
        assert labels(everyone) == ["a", "a1", "a2", "b", "b1", "c"]
        assert labels(await lead.list_agents("descendants", after=everyone[1].id, limit=3)) == [
            "a2",
            "b",
            "b1",
        ]
        assert [row.has_children for row in everyone] == [True, False, False, True, False, False]
        assert list(agents(store)) == ["other", "elsewhere", "lead", *labels(everyone)]


@pytest.mark.contract("LIST-1")
async def test_a_page_a_cold_send_and_a_recovery_do_no_more_work_among_more_agents(
    path, monkeypatch
):
    """Counts the instructions of SQLite's virtual machine, and the rows that it hands back."""
    work, set_up = [0], Sqlite._set_up

    def counting(self, access):
        set_up(self, access)
        self._connection.set_progress_handler(lambda: work.__setitem__(0, work[0] + 1), 10)

    monkeypatch.setattr(Sqlite, "_set_up", counting)
    monkeypatch.setattr("retinue.adapters.store.sqlite.POLL_SECONDS", 3600)
    model, costs = Script(asker=[call("list_agents"), "Over."]), []
    for more in (300, 1024):
        async with retinue.open(path, model=model) as engine:
            lead = await engine.root("lead")
            await asyncio.gather(*(lead.delegate("Go.") for _ in range(more)))
            await lead.wait((child := await lead.spawn("Go.")).id)
        work[0] = 0
        async with retinue.open(path, model=model) as engine:
            await engine.recover()
            lead = await engine.root("lead")
            for scope in ("children", "descendants"):
                await lead.list_agents(scope, limit=10)
                await lead.list_agents(scope, after=child.id)
            await lead.result(await lead.send_message(child.id, "More."))
        costs.append(work[0])
    assert costs[1] < 1.3 * costs[0]


@pytest.mark.contract("LIST-2")
async def test_the_model_sees_continuable_agents_through_one_shots_and_no_results(
    path, monkeypatch
):
    monkeypatch.setattr(agent_tools, "PAGE", 3)

    def next_page(request):
        return call(
            "list_agents",
            scope="descendants",
            after=json.loads(request.messages[-1].parts[1].text)["next"],
        )

    model = Script(**TREE)
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
        asking = [
            [call("list_agents"), call("list_agents", scope="descendants")],
            next_page,
            "Over.",
        ]
        model.steps["lead"] = [None] * len(model.requests["lead"]) + asking
        await lead.run("Who is there?")
    texts = [result.text for result in model.results("lead")[-3:]]
    listed = [[agent["label"] for agent in json.loads(text)["agents"]] for text in texts]
    assert listed == [["a", "c"], ["a", "a1", "a2"], ["b1", "c"]]
    assert "The result of a." not in "".join(texts)


@pytest.mark.contract("LOG-4")
async def test_dropping_every_projection_and_snapshot_changes_no_answer(store):
    model = Script(**TREE)

    async def answers():
        async with retinue.open(store, model=model) as engine:
            lead = await engine.root("lead")
            keyed = [await lead.run(f"Prompt {n}.", key=str(n)) for n in range(40)]
            with retinue.read(store) as reader:
                return keyed, reader.agents(), reader.transcript("lead"), events(store)

    before = await answers()
    assert sql(store, "SELECT * FROM retinue_snapshots")
    assert await answers() == before
    assert_projections_equal_a_refold(store)
    for table in ("retinue_agents", "retinue_bookmarks", "retinue_snapshots"):
        sql(store, f"DROP TABLE {table}")
    with pytest.raises(retinue.StoreUnavailable, match="retinue rebuild"):
        agents(store)
    assert rebuild_store(store).agents == 7
    assert await answers() == before


def remove(store, stream, version):
    unguard(store)
    sql(
        store,
        "DELETE FROM {log} WHERE originator_id = ? AND originator_version = ?",
        stream,
        version,
    )


DAMAGE = {
    "edited": (lambda store, bad: edit(store, bad, 3, b"Go.", b"No."), "hash"),
    "garbled header": (
        lambda store, bad: edit(store, bad, 1, b'{"root"', b"\xff\x00"),
        "well-formed",
    ),
    "newer": (
        lambda store, bad: edit(store, bad, 2, b'"schema":1', b'"schema":2'),
        "newer version",
    ),
    "missing": (lambda store, bad: remove(store, bad, 4), "missing"),
}


@pytest.mark.contract("LIST-3")
@pytest.mark.parametrize("found_by", ["rebuild", "recovery"])
@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.slow
async def test_a_damaged_agent_is_one_row_and_holds_up_nobody(store, kind, found_by):
    gate = Gate()
    model = Script(lead=[[foreground("good"), foreground("bad")], "Over."], good=[gate], bad=[gate])
    async with retinue.open(store, model=model) as engine:
        message = await (await engine.root("lead")).submit("Go.")
        await eventually(lambda: len(model.requests) == 3)
    bad, (damage, named) = model.id_of("bad"), DAMAGE[kind]
    damage(store, bad)
    if found_by == "rebuild":
        assert rebuild_store(store).damaged == (bad,)
    gate.open()
    async with retinue.open(store, model=model) as engine:
        lead = await engine.root("lead")
        assert (await lead.result(message)).status == "completed"
        good_row, bad_row = await lead.list_agents()
        with pytest.raises(retinue.Damaged):
            await lead.wait(bad)
    assert (good_row.status, good_row.diagnostic, bad_row.id) == ("completed", None, bad)
    assert named in bad_row.diagnostic
    assert len(model.requests["bad"]) == 1
    assert [result.is_error for result in model.results("lead")] == [False, True]


@pytest.mark.contract("LIST-3")
async def test_a_corrupt_entry_is_one_row_until_a_rebuild_mends_it(store):
    async with retinue.open(store, model=Script(**TREE)) as engine:
        await (await engine.root("lead")).run("Go.")
    whole = agents(store)
    sql(store, "UPDATE retinue_agents SET state = ? WHERE id = ?", b"junk", whole["a"].id)
    damaged = agents(store)
    assert (damaged[""].id, damaged[""].depth) == (whole["a"].id, 1)
    assert "retinue rebuild" in damaged.pop("").diagnostic
    assert damaged == {label: row for label, row in whole.items() if label != "a"}
    rebuild_store(store)
    assert agents(store) == whole
