"""Tests archiving old trees, and what the analytics say about them afterwards."""

import json
import os
import random
import re
import shutil
import signal
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest

import retinue
from retinue.adapters.store.sqlite import Sqlite
from retinue.handles import archiving
from retinue.testing import Reply, call
from support.evidence import fill_shop, killed_at_step, new_key, open_shop, passes_retinue
from support.golden import restore
from support.script import Gate, Script, foreground
from support.stores import agents, assert_projections_equal_a_refold, edit, events, on_postgres

pytestmark = pytest.mark.contract("EVD-4")
NOW = {"older_than": timedelta(0)}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


def trees(store):
    """The events that still have their bodies, by root."""
    found = {}
    for each in events(store):
        if each.data is not None and each.type != "tree.erased":
            found.setdefault(each.root, []).append(each)
    return found


def reasons(done):
    return {each.label: each.reason for each in done.skipped}


async def test_old_trees_move_into_signed_files_and_the_store_is_scrubbed_once(
    store, folder, tmp_path, monkeypatch, caplog
):
    old = await fill_shop(store, *(f"Zebedee {number}" for number in range(5)))
    cutoff, (key, public_key) = time.time(), new_key(tmp_path / "key")
    await fill_shop(store, "young")
    before, progress, vacuums, execute = trees(store), [], [], Sqlite.execute

    def counting(self, statement, *parameters):
        vacuums.extend([statement] * (statement == "VACUUM"))
        return execute(self, statement, *parameters)

    monkeypatch.setattr(Sqlite, "execute", counting)
    monkeypatch.setattr("retinue.handles.engine.time", SimpleNamespace(time=lambda: cutoff + 3600))
    monkeypatch.setattr(archiving, "TREES_IN_A_BATCH", 2)
    async with open_shop(store) as engine:
        listed = await engine.archive(folder, older_than="1h", dry_run=True)
        assert (trees(store), folder.exists()) == (before, False)
        done = await engine.archive(
            folder,
            older_than="1h",
            sign=key,
            by="cron",
            reason="retention",
            progress=lambda *counts: progress.append(counts),
        )
    assert {each.label: each.root_id for each in done.archived} == old
    assert [replace(each, digest=None) for each in done.archived] == list(listed.archived)
    assert (set(agents(store)), progress) == ({"young", "clerk"}, [(at, 5) for at in range(6)])
    for each in done.archived:
        assert events(each.path) == before[each.root_id]
        assert passes_retinue(each.path, public_key)
    with retinue.read(store) as reader:
        found = reader.verify()
    assert found.ok
    assert [(each.by, each.reason, each.digest) for each in found.erased] == [
        ("cron", "retention", each.digest) for each in done.archived
    ]
    assert "idempotency keys" in caplog.text
    with pytest.raises(retinue.NotFound, match="erased or archived"):
        events(store, agent=done.archived[0].root_id)
    assert_projections_equal_a_refold(store)
    if not on_postgres(store):
        assert len(vacuums) == 1
        assert not [each for each in tmp_path.glob("store.db*") if b"Zebedee" in each.read_bytes()]


async def test_a_tree_with_a_run_unread_mail_or_a_kept_worktree_is_skipped(
    path, folder, repository
):
    model = Script(
        busy=[gate := Gate()], writer=[call("Write", file_path="a", content=""), "Done."]
    )
    policy = retinue.Policy(mode="acceptEdits")
    async with retinue.open(
        path, model=model, tools=["Write"], workspace=repository, policy=policy
    ) as engine:
        await (await engine.root("busy")).submit("Go.")
        await gate.reached.wait()
        mailed = await engine.root("mailed")
        await mailed.wait((await mailed.spawn("Go.")).id)
        keeping = await engine.root("keeping")
        [kept] = (await keeping.delegate("Go.", label="writer", isolation="worktree")).worktrees

        done = await engine.archive(folder, **NOW)
        assert reasons(done) == {
            "busy": "it has a run",
            "mailed": "'mailed' has unread mail",
            "keeping": f"'writer' has kept the worktree {kept.path}",
        }
        assert (done.archived, list(folder.iterdir())) == ((), [])
        assert not any(each.failed for each in done.skipped)

        listed = await engine.archive(folder, include_unread=True, dry_run=True, **NOW)
        assert [each.label for each in listed.archived] == ["mailed"]
        await mailed.acknowledge(*(mail.id for mail in await mailed.inbox()))
        shutil.rmtree(kept.path)
        assert list(reasons(await engine.archive(folder, **NOW))) == ["busy"]
    assert list(agents(path)) == ["busy"]


async def test_a_tree_that_is_used_during_its_export_stays_and_goes_whole_later(
    store, folder, monkeypatch
):
    roots, in_thread = await fill_shop(store, "north"), archiving.in_thread

    async def used_meanwhile(export):
        exported = await in_thread(export)
        async with open_shop(store) as other:
            await (await other.root("north")).run("One more thing.")
        return exported

    async with open_shop(store) as engine:
        with monkeypatch.context() as patched:
            patched.setattr(archiving, "in_thread", used_meanwhile)
            done = await engine.archive(folder, **NOW)
        assert reasons(done) == {"north": "it was used while it was being exported"}
        before = trees(store)[roots["north"]]
        [archived] = (await engine.archive(folder, **NOW)).archived
    assert events(archived.path) == before


async def test_a_tree_that_cannot_be_exported_stays_and_fails_the_command(path, folder, cli):
    roots = await fill_shop(path, "damaged", "blocked", "fine")
    answer = next(
        each for each in events(path, "approval.answered") if each.root == roots["damaged"]
    )
    edit(path, answer.stream, answer.version, b"on-call", b"manager")
    folder.mkdir()
    (taken := folder / f"{roots['blocked']}.jsonl").write_text("Another store's tree.")
    done = cli(
        "archive", folder, "--older-than", "0d", "--yes", "--store", path, "--json", status=1
    )
    assert [each["label"] for each in done.json["archived"]] == ["fine"]
    assert {each["label"] for each in done.json["skipped"] if each["failed"]} == {
        "damaged",
        "blocked",
    }
    assert set(trees(path)) == {roots["damaged"], roots["blocked"]}
    assert (taken.read_text(), len(list(folder.iterdir()))) == ("Another store's tree.", 2)
    assert "keys of erased trees are forgotten" in done.err


async def test_no_tree_is_erased_if_its_file_does_not_read_back(path, folder, monkeypatch):
    await fill_shop(path, "north")
    before, sync = trees(path), os.fsync

    def lose_the_end(descriptor):
        for draft in folder.glob(".*.draft"):
            os.truncate(draft, 5_000)
        sync(descriptor)

    async with open_shop(path) as engine:
        monkeypatch.setattr(os, "fsync", lose_the_end)
        [skipped] = (await engine.archive(folder, **NOW)).skipped
    assert (skipped.failed, trees(path), list(folder.iterdir())) == (True, before, [])


@pytest.mark.parametrize("age", ["90", "6m", "-1d", "", "soon", 90, timedelta(-1), "9" * 400 + "d"])
async def test_an_age_that_could_be_misread_is_refused(folder, age):
    async with retinue.open(":memory:") as engine:
        with pytest.raises(retinue.InvalidInput, match="is not an age"):
            await engine.archive(folder, older_than=age)
        assert (await engine.archive(folder, older_than=" 99999Y ")).archived == ()


def test_the_command_asks_first_and_a_dry_run_leaves_an_older_store_as_it_is(cli, path, folder):
    restore("format-1", path)
    before, command = (
        Path(path).read_bytes(),
        ("archive", folder, "--older-than", "0s", "--store", path),
    )
    assert "pass --yes" in cli(*command, status=2).err
    assert "cannot read the key" in cli(*command, "--yes", "--sign", "absent", status=2).err
    assert "must be a path" in cli("archive", "", *command[2:], "--dry-run", status=2).err
    listed = cli(*command, "--dry-run").out
    assert "Would archive talker" in listed and "Skipped asking" in listed
    assert (Path(path).read_bytes(), folder.exists()) == (before, False)


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_killed_at_random_it_never_loses_a_tree(store, folder, cli, tmp_path):
    await fill_shop(store, *(f"Zebedee {number}" for number in range(12)))
    before, chance = trees(store), random.Random(1)
    command = ("archive", str(folder), "--older-than", "0s", "--yes", "--store", store)
    statuses = []
    while 0 not in statuses:
        statuses += [cli.fork(killed_at_step, chance.randint(1, 45), *command).wait().status]
        stored = trees(store)
        filed = {file.stem: events(file) for file in folder.glob("*.jsonl")}
        assert filed | stored == stored | filed == before
        assert statuses[-1] in (0, -signal.SIGKILL)
    assert (stored, len(statuses) > 10) == ({}, True)
    assert len(list(folder.iterdir())) == 12
    assert cli("audit", "verify", "--store", store, "--json").json["ok"]
    assert not [each for each in tmp_path.glob("store.db*") if b"Zebedee" in each.read_bytes()]


@pytest.mark.contract("EVD-5")
@pytest.mark.slow
async def test_an_archived_trees_tokens_and_cost_still_count(path, folder, cli):
    await fill_shop(path, "north")
    usage = retinue.Usage(7, 1, 2, 3, None, estimated_calls=1)
    model = Script(unpriced=[Reply([foreground("child")], usage=usage), "Done."])
    kinds = [retinue.AgentType(name="helper", description="Helps.", instructions="Help.")]
    async with retinue.open(path, model=model, definitions=kinds) as engine:
        await (root := await engine.root("unpriced")).run("Go.")
        await root.delegate("Go.", agent_type="helper")

    def spent():
        groups = {"root_id": "root", "agent_type": "agent-type", "model": "model"}
        options = [(), *(("--by", by) for by in groups.values())]
        rows = [row for by in options for row in cli("stats", *by, "--store", path, "--json").json]
        kept = re.compile(
            "|".join([*groups, "cost_usd", ".*_tokens", "(unpriced|estimated)_calls"])
        )
        return [{key: row[key] for key in row if kept.fullmatch(key)} for row in rows]

    before = spent()
    async with retinue.open(path) as engine:
        assert len((await engine.archive(folder, **NOW)).archived) == 2
    assert spent() == before
    assert (before[0]["cost_usd"], before[0]["unpriced_calls"] > 0) == (1, True)
    assert "also cover 2 archived trees" in cli("stats", "--store", path).out


@pytest.mark.contract("EVD-5")
@pytest.mark.parametrize("form", ["jsonl", pytest.param("parquet", marks=pytest.mark.slow)])
@pytest.mark.slow
async def test_an_export_warns_of_erased_text_until_it_is_purged(path, cli, form):
    def export(*flags):
        done = cli("export", form, "tables", *flags, "--store", path, "--json")
        assert ("--purge-erased" in done.err) == bool(done.json["erased_trees"])
        return done.json["erased_trees"]

    def text():
        return str(duckdb.sql(f"FROM '{cli.folder}/tables/events/0*.{form}'").fetchall())

    await fill_shop(path, "Zebedee", "north")
    export()
    await fill_shop(path, "unseen")
    async with retinue.open(path) as engine:
        await engine.erase("unseen")
        assert export() == 0
        await engine.erase("Zebedee")
    assert (export(), export(), "Zebedee" in text()) == (1, 1, True)
    assert (export("--purge-erased"), export()) == (0, 0)
    assert ("Zebedee" in text(), "north" in text()) == (False, True)
    assert len(list((cli.folder / "tables").glob("events/0*"))) == 1


@pytest.mark.contract("EVD-5")
async def test_the_folder_of_one_tree_that_was_erased_is_said_to_hold_its_text(path, cli):
    await fill_shop(path, "north")
    cli(*(command := ("export", "jsonl", "tables", "--root", "north", "--store", path)))
    async with retinue.open(path) as engine:
        await engine.erase("north")
    assert "still holds that tree's text" in cli(*command, "--purge-erased", status=2).err


@pytest.mark.contract("EVD-5")
async def test_a_folder_from_the_first_release_is_continued_and_can_be_purged(path, cli):
    await fill_shop(path, "Zebedee")
    command, tables = ("export", "jsonl", "tables", "--store", path), cli.folder / "tables"
    cli(*command)
    async with retinue.open(path) as engine:
        await engine.erase("Zebedee")
    cli(*command)
    manifest = json.loads((tables / "export.json").read_text())
    del manifest["text"]["archived"], manifest["root"]
    del manifest["erased_trees"], manifest["erasures_until"]
    (tables / "export.json").write_text(json.dumps(manifest))
    shutil.rmtree(tables / "archived")
    assert "still holds text of 1 erased tree" in cli(*command).err
    cli(*command, "--purge-erased")
    assert not [each for each in tables.rglob("*.*") if "Zebedee" in each.read_text()]
