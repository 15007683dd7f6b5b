"""Tests reading and upgrading an older store, and handling projections of another version."""

import asyncio
import re
import signal

import pytest

import retinue
from retinue.adapters.store.opening import open_store
from retinue.domain.events.codec import FORMAT
from support import programs
from support.docs import samples
from support.golden import restore
from support.script import Gate, Script, foreground
from support.stores import agents, edit, events, on_postgres, rehash, sql
from support.unfinished import Program

READING = [
    *("agents", "agents --at 300", "show waiting", "team crew", "events", "approvals"),
    *("audit verify", "audit replay", "audit request waiting", "audit explain persona"),
    *("audit cite types", "stats", "export jsonl tables", "export html page.html"),
]


def content(store):
    """Every table with its rows."""
    names = (
        "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        if on_postgres(store)
        else "SELECT name FROM sqlite_master WHERE type = 'table'"
    )
    return {name: sorted(sql(store, f"SELECT * FROM {name}")) for (name,) in sql(store, names)}


def format_of(store):
    return sql(store, "SELECT version FROM retinue_format")


def as_another_version_would_store_them(store):
    """The projections have another version, and what they hold would be misread."""
    sql(store, "UPDATE retinue_projections SET version = 'another'")
    for agent_id, state in sql(store, "SELECT id, state FROM retinue_agents"):
        renamed = state.replace(b'"label"', b'"title"').replace(b"live_descendants", b"busy")
        sql(store, "UPDATE retinue_agents SET state = ? WHERE id = ?", renamed, agent_id)


@pytest.mark.contract("FMT-2")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1-crashed", "format-2-crashed"])
def test_commands_that_only_read_leave_an_older_store_as_it_is(cli, store, name):
    restore(name, store)
    if name == "format-2-crashed":
        as_another_version_would_store_them(store)
    before = content(store)
    for command in READING:
        assert cli(*command.split(), "--store", store).out
    dry_run = cli("recover", "--dry-run", "--json", "--store", store, status=1)
    # This engine has no model. In format 2, the run that awaits an approval rests and needs none.
    assert len(dry_run.json["skipped"]) == (24 if name == "format-1-crashed" else 23)
    assert content(store) == before


@pytest.mark.contract("FMT-2")
@pytest.mark.slow
def test_a_mistyped_name_does_not_upgrade_a_store(cli, path):
    restore("format-1-crashed", path)
    for command in ("stop X", "interrupt X", "erase X", "send X Go.", "set-model X openai:gpt-4o"):
        assert "'X'" in cli(*command.split(), "--store", path, status=2).err
    assert format_of(path) == [(1,)]


@pytest.mark.contract("FMT-2")
async def test_the_first_engine_upgrades_a_store_and_rewrites_no_event(store, caplog):
    restore("format-1-suspended", store)
    before = content(store)

    async def open_an_engine():
        async with retinue.open(store):
            pass

    await asyncio.gather(open_an_engine(), open_an_engine())
    log = "retinue_events" if on_postgres(store) else "stored_events"
    assert (format_of(store), content(store)[log]) == ([(FORMAT,)], before[log])
    assert caplog.text.count(f"upgraded from format 1 to format {FORMAT}") == 1


@pytest.mark.contract("FMT-2")
@pytest.mark.slow
def test_migrate_is_safe_to_kill_and_to_repeat(cli, store):
    assert "no store" in cli("migrate", "--store", store, status=3).err
    restore("format-1-suspended", store)
    before = content(store)
    assert cli.fork(programs.die_before_an_upgrade_commits, store).wait().status == -signal.SIGKILL
    assert content(store) == before
    done = cli("migrate", "--json", "--store", store).json
    assert (done["from_format"], done["format"], format_of(store)) == (1, FORMAT, [(FORMAT,)])
    after = content(store)
    assert f"has format {FORMAT} already" in cli("migrate", "--store", store).out
    assert content(store) == after


@pytest.mark.contract("FMT-2", "FMT-3")
@pytest.mark.slow
async def test_migrate_keeps_the_documented_roles_working(cli, cluster):
    def as_role(name):
        return re.sub("//.*@", f"//{name}:of-the-test@", superuser)

    superuser, [grants] = cluster.new_database(), samples("docs/guides/deployment.md", "sql")
    sql(superuser, "CREATE ROLE migration_owner LOGIN PASSWORD 'of-the-test'")
    sql(superuser, "GRANT CREATE ON SCHEMA public TO migration_owner")
    restore("format-1-suspended", owner := as_role("migration_owner"))
    # Format 1 lacks these tables, so the upgrade has to give the engine its privileges there.
    grants = re.sub(", retinue_(model_limits|root_metadata)", "", grants)
    grants = re.sub(r"\b(engine|auditor)\b", r"migration_\1", grants)
    sql(superuser, grants.replace("LOGIN", "LOGIN PASSWORD 'of-the-test'"))
    engine, auditor = as_role("migration_engine"), as_role("migration_auditor")

    for migrating in (owner, superuser):
        before = content(superuser)
        for command in ("worker", "recover", "migrate"):
            assert (
                "run `retinue migrate` as the owner"
                in cli(command, "--store", engine, status=3).err
            )
        assert cli("audit", "verify", "--json", "--store", auditor).json["ok"]
        assert content(superuser) == before

        cli("migrate", "--store", migrating)
        async with Program(holding=False).open(engine) as opened:
            assert (await (await opened.root("presets")).delegate("Go.")).status == "completed"
        limits = {"*": retinue.ModelLimit(concurrency=1)}
        async with retinue.open(engine, model=Script(), model_limits=limits) as opened:
            assert (await (await opened.root("limited")).run("Go.")).status == "completed"
            for plan in ("free", "pro"):
                await opened.root("limited", metadata={"plan": plan})
            assert await opened.roots(metadata={"plan": "free"}) == []
        assert cli("audit", "verify", "--json", "--store", auditor).json["ok"]
        as_another_version_would_store_them(superuser)

    owners = sql(superuser, "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'")
    assert owners == [("migration_owner",)]


@pytest.mark.contract("FMT-3")
async def test_an_engine_rebuilds_projections_of_another_version(store):
    model = Script(lead=[foreground("child"), "Over."], child=[gate := Gate("Rye.")])
    async with retinue.open(store, model=model) as engine:
        message = await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
    as_another_version_would_store_them(store)
    gate.open()
    async with retinue.open(store, model=model) as engine:
        assert (await (await engine.root("lead")).result(message)).output == "Over."
    [result] = model.results("lead")
    assert ("Rye." in result.text, result.is_error) == (True, False)


@pytest.mark.contract("FMT-3")
async def test_a_running_engine_stops_when_another_version_rebuilds_the_projections(store):
    async with retinue.open(store, model=Script()) as engine:
        lead = await engine.root("lead")
        as_another_version_would_store_them(store)
        before = events(store)
        for call in (lead.list_agents(), lead.delegate("Go."), lead.run("Go.")):
            with pytest.raises(retinue.StoreUnavailable, match="another version of Retinue"):
                await call
    assert events(store) == before


@pytest.mark.contract("FMT-3")
async def test_a_reader_folds_the_log_itself_while_another_version_writes(store):
    def read_beside_another_version():
        [(ours,)] = sql(store, "SELECT version FROM retinue_projections")
        sql(store, "UPDATE retinue_projections SET version = 'another'")
        sql(store, "UPDATE retinue_agents SET name = 'misfiled'")
        labels = [reader.agent(row.label).label for row in reader.agents()]
        sql(store, "UPDATE retinue_projections SET version = ?", ours)
        return labels

    async def write(name, erase=None):
        async with retinue.open(store, model=Script()) as engine:
            root = await engine.root(name)
            await root.delegate("Go.", label=f"{name}'s child")
            if erase:
                await engine.erase(erase)
            return root.id

    first = await write("one")
    with retinue.read(store) as reader:
        assert read_beside_another_version() == ["one", "one's child"]
        await write("two", erase=first)
        assert read_beside_another_version() == ["two", "two's child"]


@pytest.mark.contract("FMT-2")
async def test_a_reader_stops_when_its_store_is_upgraded_beyond_it(store):
    async with retinue.open(store) as engine:
        await engine.root("lead")
    with retinue.read(store) as reader:
        following = reader.follow()
        next(following)
        sql(store, "UPDATE retinue_format SET version = version + 1")
        with pytest.raises(retinue.StoreUnavailable, match="upgrade Retinue"):
            list(following)


@pytest.mark.contract("FMT-3")
async def test_an_older_engine_does_not_rebuild_what_it_cannot_read(path):
    async with retinue.open(path) as engine:
        root = (await engine.root("lead")).id
    edit(path, root, 4, b'"schema":1', b'"schema":2')
    rehash(path, root)
    as_another_version_would_store_them(path)
    before = content(path)
    with pytest.raises(retinue.StoreUnavailable, match="needs a newer version"):
        open_store(path, "write")
    assert content(path) == before


@pytest.mark.contract("FMT-3")
@pytest.mark.parametrize("heading", [b"", b"another\n"])
async def test_a_snapshot_of_another_version_is_ignored(store, heading):
    async with retinue.open(store, model=Script()) as engine:
        lead = await engine.root("lead")
        await asyncio.gather(*(lead.delegate("Go.", label="early") for _ in range(260)))
    [(snapshot,)] = sql(store, "SELECT state FROM retinue_snapshots")
    renamed = snapshot.partition(b"\n")[2].replace(b'"children"', b'"offspring"')
    sql(store, "UPDATE retinue_snapshots SET state = ?", heading + renamed)
    async with retinue.open(store, model=Script()) as engine:
        await (await engine.root("lead")).delegate("Go.", label="late")
    assert events(store, "agent.spawned", agents(store)["late"].id)[0].data["ordinal"] == 261
    with retinue.read(store) as reader:
        assert reader.verify().problems == ()
