"""Tests the listing of roots, and the report on an engine's health."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pytest

import retinue
from retinue.adapters.store import selections
from retinue.engine import health
from support.script import Gate, Script, eventually
from support.stores import assert_projections_equal_a_refold, rebuild_store, sql

pytestmark = pytest.mark.contract("SVC-8")


async def names(engine, **conditions):
    return "".join(row.label for row in await engine.roots(**conditions))


@pytest.mark.parametrize("counted", [1, 3, 100])
async def test_roots_are_listed_by_metadata_and_by_their_trees_last_event(
    store, monkeypatch, counted
):
    monkeypatch.setattr(selections, "ROWS_COUNTED", counted)
    async with retinue.open(store, model=Script()) as engine:
        for number, name in enumerate("abcdef"):
            await engine.root(
                name, metadata={"odd": number % 2 == 1, "in": {"eu": number < 4, "n": "'"}}
            )
        await engine.root("g")
        cutoff = datetime.now(UTC)
        await (await engine.find("b")).delegate("Go.")
        await (await engine.find("e")).run("Go.")
        in_eu = {"in": {"n": "'", "eu": True}}
        assert await names(engine) == await names(engine, metadata={}) == "abcdefg"
        assert await names(engine, metadata={"odd": True}) == "bdf"
        assert await names(engine, metadata={"odd": True} | in_eu) == "bd"
        assert (
            await names(engine, metadata={"odd": 1})
            == await names(engine, metadata={"x": None})
            == ""
        )
        for time in (
            cutoff,
            cutoff.timestamp(),
            cutoff.astimezone(timezone(timedelta(hours=5))).isoformat(),
        ):
            assert await names(engine, updated_since=time) == "be"
            assert await names(engine, updated_before=time) == "acdfg"
        assert await names(engine, updated_before=cutoff, metadata=in_eu, limit=2) == "ac"
        [b] = await engine.roots(updated_since=cutoff, metadata=in_eu)
        [child] = await (await engine.find("b")).list_agents()
        assert b.started_at < child.started_at < child.updated_at == b.updated_at
        assert (b.metadata["odd"], child.metadata) == (True, {})
        assert await names(engine, updated_since=b.updated_at, after=b.id) == "e"
    assert_projections_equal_a_refold(store)


async def test_a_listing_follows_changed_metadata_and_pages_past_an_erased_root(store):
    async with retinue.open(store) as engine:
        for name, plan in zip("abcaa", ("free", "free", "free", "paid", "free"), strict=True):
            await engine.root(name, metadata={"plan": plan})
        await engine.root("b", metadata={"plan": "paid"})
        for _ in range(2):
            listed = [await names(engine, metadata={"plan": plan}) for plan in ("free", "paid")]
            assert listed == ["ac", "b"]
            rebuild_store(store)
        erased, after = "", None
        while page := await engine.roots(after=after, limit=1):
            await engine.erase(after := page[0].id)
            erased += page[0].label
    assert (erased, sql(store, "SELECT * FROM retinue_root_metadata")) == ("abc", [])


async def test_verify_notices_a_root_that_a_listing_would_miss(path):
    async with retinue.open(path) as engine:
        await engine.root("a", metadata={"plan": "free"})
    sql(path, "DELETE FROM retinue_root_metadata")
    with retinue.read(path) as reader:
        assert "retinue_root_metadata" in reader.verify().problems[0].reason


@pytest.mark.parametrize(
    "wrong",
    [
        {"limit": 0},
        {"metadata": []},
        {"updated_before": "soon"},
        {"updated_since": []},
        {"after": 1},
    ],
)
async def test_a_malformed_condition_is_refused(wrong):
    async with retinue.open(":memory:") as engine:
        with pytest.raises(retinue.InvalidInput):
            await engine.roots(**wrong)
        with pytest.raises(retinue.NotFound):
            await engine.roots(after="nobody")


async def test_health_lists_the_runs_that_an_engine_has_left_and_not_those_at_work(path):
    async with retinue.open(path, model=Script(lead=[gate := Gate()])) as engine:
        await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
        assert await engine.health() == retinue.Health(True, True, (), ())
    closed = await engine.health()
    assert (closed.can_work, "was closed" in closed.problems[0]) == (False, True)
    async with retinue.open(path, model=Script()) as engine:
        left = await engine.health()
        assert left.problems == ("no engine has taken the run of 'lead' over yet",)
        await engine.recover()
        assert (await engine.health()).ok


async def test_health_answers_while_the_store_is_locked(path):
    async with retinue.open(path) as engine:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            locked = await engine.health(timeout=0.2)
        assert (
            locked.problems[0]
            == "this engine cannot write to the store: there was no answer in 0.2 s"
        )
        assert (locked.can_work, (await engine.health()).ok) == (False, True)


async def test_health_reports_a_loop_that_has_stopped(monkeypatch):
    monkeypatch.setattr(health, "SILENT_SECONDS", 0.05)
    async with retinue.open(":memory:") as engine:
        engine._runtime._sweeper.cancel()

        async def problems():
            return "".join((await engine.health()).problems).count("this engine has not") == 2

        await eventually(problems)
