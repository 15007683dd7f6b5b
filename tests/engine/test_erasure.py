"""Tests erasing a tree from the store."""

import asyncio
import base64
import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

import retinue
from retinue.adapters.store import sqlite
from retinue.adapters.store.opening import open_store
from retinue.domain.events.codec import erase_body
from retinue.testing import ScriptedModel, call, simulate
from retinue.web.timeline import Timeline
from support.docs import PROJECT
from support.script import Gate, Script, background
from support.stores import (
    agents,
    assert_projections_equal_a_refold,
    edit,
    events,
    on_postgres,
    rebuild_store,
    sql,
)

pytestmark = pytest.mark.contract("APP-8")

NAME = "Zebedee"
PICTURE = NAME.encode() * 3_000


@retinue.tool(effect="read")
async def look_up(ctx: retinue.Context, who: str) -> str:
    return f"{who} of {ctx.metadata}"


def respond(request):
    asked = request.messages[0].text
    if request.step:
        return f"Dear {asked}"
    return [call("look_up", who=asked), *([] if "!" in asked else [background(asked, f"{asked}!")])]


async def fill(engine, name, turns=1):
    lead = await engine.root(name, instructions=f"Serve {name}.", metadata={"name": name})
    for turn in range(turns):
        await lead.run(
            [name, retinue.Attachment(name.encode() * 3_000, "image/png")], key=str(turn)
        )
    return lead


def opened(store):
    return retinue.open(store, model=ScriptedModel(respond), tools=[look_up])


def holds_the_name(store):
    if on_postgres(store):
        tables = sql(store, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        rows = [sql(store, f"SELECT * FROM {table}") for (table,) in tables]
        samples = sql(store, "SELECT pg_stats::text FROM pg_stats WHERE schemaname = 'public'")
        stored = repr([rows, samples]).encode()
    else:
        stored = b"".join(file.read_bytes() for file in Path(store).parent.glob("store.db*"))
    forms = NAME.encode(), NAME.encode().hex().encode(), base64.urlsafe_b64encode(PICTURE)[:56]
    return any(form in stored for form in forms)


def verified(store, expect=None):
    with retinue.read(store) as reader:
        return reader.verify(expect)


async def test_nothing_of_the_tree_is_left_and_the_rest_is_whole(store):
    async with opened(store) as engine, opened(store) as other:
        lead, kept = await asyncio.gather(fill(engine, NAME, turns=40), fill(engine, "Kept", 2))
        stale = await other.root(NAME)
        if on_postgres(store):
            sql(store, "ANALYZE")
        before, earlier = events(store), verified(store)
        assert sql(store, "SELECT * FROM retinue_snapshots")
        assert holds_the_name(store)

        erasure = await engine.erase(NAME, by="officer", reason="ticket 7")
        after = events(store)
        assert [each for each in after if each.root == kept.id] == [
            each for each in before if each.root == kept.id
        ]
        assert {each.data is None for each in after[:-1] if each.root == lead.id} == {True}
        assert not holds_the_name(store)
        for handle in (lead, stale):
            with pytest.raises(retinue.NotFound):
                await handle.submit("Hello?")
        assert (await kept.run("Go on.")).status == "completed"
        with pytest.raises(retinue.NotFound):
            await other.root(NAME, create=False)
        assert (await other.root(NAME)).id != lead.id

    assert (erasure.by, erasure.reason, erasure.agents) == ("officer", "ticket 7", 2)
    found = verified(store, earlier.digest)
    assert (found.problems, found.erased) == ((), (erasure,))
    assert_projections_equal_a_refold(store)
    with retinue.read(store) as reader, reader.at(before[-1].position) as past:
        assert {row.root_id for row in past.agents()} == {kept.id}
        assert reader.replay().ok


async def test_a_tree_is_erased_only_once_it_has_stopped(path):
    async with retinue.open(path, model=Script(child=[gate := Gate()])) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await gate.reached.wait()
        before = events(path)
        for target, error in [
            (lead, retinue.StillRunning),
            (child.id, retinue.InvalidInput),
            ("nobody", retinue.NotFound),
        ]:
            with pytest.raises(error):
                await engine.erase(target)
        assert events(path) == before
        await lead.stop()
        # What is decided in the same transaction is erased with the rest.
        await asyncio.gather(lead.set_budget(max_agents=1), engine.erase(lead))
    assert [event.type for event in events(path) if event.data] == ["tree.erased"]
    assert (agents(path), verified(path).problems) == ({}, ())


@pytest.mark.parametrize("blanks", [slice(None), slice(1), slice(-1, None), slice(3, 4)])
async def test_bodies_that_are_blanked_with_no_erasure_on_record_fail(store, blanks):
    async with opened(store) as engine:
        await fill(engine, NAME)
    with closing(open_store(store, "write")) as direct, direct.writing():
        direct.blank([erase_body(row) for row in direct.log(0, 1_000)[blanks]])
    rebuild_store(store)
    assert "blanked" in " ".join(problem.reason for problem in verified(store).problems)


async def test_a_blank_can_be_neither_altered_nor_filled_in(store):
    async with opened(store) as engine:
        await engine.erase(lead := await fill(engine, NAME))
    with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
        edit_unguarded = "UPDATE {log} SET state = ? WHERE originator_version = 1"
        sql(store, edit_unguarded, b'{"forged":"","erased":"' + b"0" * 64 + b'"}')
    edit(store, lead.id, 2, b'"cause":"open"', b'"cause":"send"')
    assert (lead.id, 2) in [(each.stream, each.version) for each in verified(store).problems]


async def test_a_damaged_tree_can_be_erased(path):
    async with opened(path) as engine:
        lead = await fill(engine, NAME)
    edit(path, lead.id, 2, b'{"root"', NAME.encode())
    async with opened(path) as engine:
        await engine.erase(lead.id)
    assert not holds_the_name(path)


async def test_files_that_a_reader_kept_from_being_cleared_are_cleared_at_the_next_open(
    path, monkeypatch
):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.2)
    async with opened(path) as engine:
        await fill(engine, NAME)
        reader = open_store(path, "read")
        with reader.reading(), pytest.raises(retinue.StoreUnavailable, match="still hold"):
            reader.head()
            await engine.erase(NAME)
    with closing(reader):
        async with opened(path):
            assert not holds_the_name(path)


async def test_a_viewer_that_is_open_forgets_the_tree(path):
    def shown():
        with closing(open_store(path, "read")) as store, store.reading():
            return timeline.since(store, "", 0).encoded().decode()

    with closing(Timeline()) as timeline:
        async with opened(path) as engine:
            await fill(engine, NAME)
            await fill(engine, "Kept")
            assert NAME in shown()
            await engine.erase(NAME)
        assert (NAME in shown(), "Kept" in shown()) == (False, True)


@pytest.mark.slow
def test_the_command_asks_first_and_an_import_brings_nothing_back(cli):
    logs = PROJECT / "tests/data/logs/claude-code/background"
    cli("import", logs)
    root, child, *_ = cli("agents", "--json").json
    assert "--yes" in cli("erase", root["id"], status=2).err
    assert "is not a root" in cli("erase", child["id"], "--yes", status=2).err
    cli("export", "jsonl", "tables")
    erasure = cli("erase", root["id"], "--by", "officer", "--yes", "--json").json
    assert "erased by 'officer'" in cli("audit", "verify").out
    again = cli("import", logs, "--json").json
    assert (again["events"], len(again["skipped"])) == (0, erasure["agents"])
    assert cli("export", "jsonl", "tables", "--json").json["current"]["agents"] == 0
    cli("export", "jsonl", "anew")
    rows = [json.loads(line) for line in (cli.folder / "anew/events/00000001.jsonl").open()]
    assert [row["type"] for row in rows if row["data"]] == ["tree.erased"]


def test_an_erasure_is_whole_or_absent_after_any_crash():
    async def program(engine):
        kept = await engine.root("kept")
        lead = await engine.root("lead")
        await lead.delegate("Go.", key="a")
        await engine.erase(lead)
        with suppress(retinue.NotFound):
            await engine.approvals("lead")
            return "still there"
        return (await kept.delegate("Go.", key="a")).status

    report = simulate(program, model=Script(), check=lambda status: status == "completed")
    report.raise_for_violations()


async def test_a_closed_engine_refuses_to_erase(path):
    async with retinue.open(path) as engine:
        lead = await engine.root("lead")
    with pytest.raises(retinue.EngineClosed):
        await engine.erase(lead)
    assert list(agents(path)) == ["lead"]
