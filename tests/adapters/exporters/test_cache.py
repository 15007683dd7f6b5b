"""The cache from which `stats` and `sql` answer, and which only reads what is new in the log."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

import retinue
from retinue.adapters.exporters import cache
from retinue.adapters.exporters.queries import Watcher
from retinue.adapters.store.cache_folder import cache_folder, remove_cache
from retinue.adapters.store.opening import open_store
from retinue.adapters.store.sql import SqlStore
from retinue.projections.analytics import fold
from retinue.projections.analytics.rows import TABLES
from retinue.projections.as_of import commits
from retinue.projections.directory.fold import Directory
from retinue.projections.rebuild import refold
from retinue.testing import call
from support import programs
from support.exports import PHRASE, baked, bakery, killed_in_the_cache, queried
from support.golden import restore
from support.script import Script, wait_for

pytestmark = pytest.mark.contract("OBS-2")


def tables(store, **options):
    with queried(store, **options) as ask:
        return {table: ask(f"FROM {table} ORDER BY ALL") for table in TABLES}


def assert_the_cache_is_right(store):
    warnings = []
    assert tables(store, watcher=Watcher(warn=warnings.append)) == tables(store, cached=False)
    assert warnings == []


def folder_of(store):
    with closing(open_store(store, "read")) as opened:
        return cache_folder(opened.database)


def file_of(store):
    [file] = folder_of(store).glob(f"*/{cache.FILE}")
    return file


@pytest.fixture
def rows_read(monkeypatch):
    """Collects the position of every row that is read from a store."""
    positions = []

    def counting(method):
        def read(*arguments):
            rows = method(*arguments)
            positions.extend(row.position for row in rows)
            return rows

        return read

    for name in ("log", "stream"):
        monkeypatch.setattr(SqlStore, name, counting(getattr(SqlStore, name)))
    return positions


@pytest.mark.slow
def test_a_cache_that_grows_with_a_log_of_every_event_equals_a_new_one(path, tmp_path, monkeypatch):
    monkeypatch.setattr(fold, "LONG_STREAM", 5)
    restore("format-2", golden := str(tmp_path / "golden.db"))
    with closing(open_store(golden, "read")) as source, source.reading():
        batches = [rows for rows, _ in commits(source)]
    with closing(open_store(path, "create")) as growing:
        for number, rows in enumerate(batches):
            with growing.writing():
                growing.append(rows)
                directory = Directory(growing)
                for row in rows:
                    refold(directory, row)
                directory.flush()
            if number % 23 == 0:
                with queried(path):
                    pass
    assert_the_cache_is_right(path)


async def test_a_repeat_reads_only_the_new_events_even_of_a_long_agent(
    store, monkeypatch, rows_read
):
    monkeypatch.setattr(fold, "LONG_STREAM", 20)
    async with retinue.open(store, model=Script(lead=[*[call("absent")] * 10, "Done."])) as engine:
        lead = await engine.root("lead", metadata={"customer": "old"})
        await lead.delegate("Go.", label="child")
        await lead.run("Go.")
        head = len(tables(store)["events"])
        rows_read.clear()
        tables(store)
        assert set(rows_read) == {head}
        await (await engine.root("lead", metadata={"customer": "new"})).run("Again.")
    rows_read.clear()
    assert {row["metadata"] for row in tables(store)["agents"]} == {'{"customer":"new"}'}
    assert len({position for position in rows_read if position < head}) <= 1  # The root's preset.
    assert_the_cache_is_right(store)


@pytest.mark.slow
async def test_open_calls_end_and_a_dead_engines_run_is_stranded_with_no_new_event(path, cli):
    async with bakery(path):
        assert_the_cache_is_right(path)
    assert_the_cache_is_right(path)
    engine = cli.fork(programs.hold_a_model_call, path)
    wait_for(lambda: "running" in [row["activity"] for row in tables(path)["agents"]])
    engine.kill()
    assert [row["activity"] for row in tables(path)["agents"]].count("stranded") == 1


@pytest.mark.parametrize("how", ["erase", "archive"])
async def test_an_erasure_removes_the_cache(store, tmp_path, how):
    assert PHRASE in str(tables(await baked(store)))
    folder = folder_of(store)
    assert list(folder.iterdir()) and folder.stat().st_mode & 0o077 == 0
    async with retinue.open(store) as engine:
        if how == "erase":
            await engine.erase("lead", by="dpo")
        else:
            await engine.archive(tmp_path / "archive", older_than="0s")
    assert not folder.exists()
    assert PHRASE not in str(tables(store))


async def test_a_cache_that_an_erasure_did_not_reach_is_emptied_by_its_next_use(path, tmp_path):
    tables(await baked(path))
    elsewhere = (folder := folder_of(path)).rename(tmp_path / "elsewhere")
    async with retinue.open(path) as engine:
        await engine.erase("lead", by="dpo")
    elsewhere.rename(folder)
    assert PHRASE.encode() in file_of(path).read_bytes()
    assert PHRASE not in str(tables(path))
    assert not any(PHRASE.encode() in file.read_bytes() for file in folder.glob("*/*"))


async def test_a_cache_that_is_removed_during_an_update_does_not_mix_with_the_next(
    path, monkeypatch
):
    def remove_and_fill_again(position, head):
        if position == 20 and not filled:
            with closing(open_store(path, "read")) as opened:
                remove_cache(opened.database)
            filled.append(tables(path))

    monkeypatch.setattr(cache, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(fold, "EVENTS_AT_A_TIME", 20)
    filled, warnings = [], []
    found = tables(await baked(path), watcher=Watcher(remove_and_fill_again, warnings.append))
    assert filled == [found] == [tables(path)]
    assert "the cache cannot be used" in warnings[0]


@pytest.mark.parametrize("change", ["another store", "another version", "a damaged file"])
async def test_a_cache_that_does_not_fit_is_started_anew(path, monkeypatch, change):
    tables(await baked(path))
    if change == "another store":
        Path(path).unlink()
        await baked(path)
    elif change == "another version":
        monkeypatch.setattr(cache, "REVISION", -1)
    else:
        file_of(path).write_bytes(b"Not a database." * 1000)
    positions = []
    tables(path, watcher=Watcher(lambda position, head: positions.append(position)))
    assert positions[0] == fold.EVENTS_AT_A_TIME
    assert_the_cache_is_right(path)


async def test_a_store_that_can_have_no_cache_is_read_whole_with_a_warning(path, monkeypatch):
    await baked(path)
    warnings, owner = [], os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    assert len(tables(path, watcher=Watcher(warn=warnings.append))["agents"]) == 4
    assert "belongs to another user" in warnings[0]
    assert not Path(f"{path}-analytics").exists()


@pytest.mark.slow
async def test_a_killed_update_is_finished_by_the_next_one(path, cli):
    await baked(path)
    for batches in (1, 2):
        killed = cli.fork(killed_in_the_cache, batches, "stats", "--store", path).wait()
        assert killed.status == -signal.SIGKILL
    assert_the_cache_is_right(path)


@pytest.mark.slow
async def test_an_open_query_keeps_its_moment_and_holds_no_other_command_up(path, cli):
    count = "SELECT count(*) AS n FROM agents"
    with queried(await baked(path)) as ask:
        async with retinue.open(path) as engine:
            await engine.root("another")
        others = [cli.start("sql", count, "--json", "--store", path) for _ in range(2)]
        assert [each.wait().json for each in others] == [[{"n": 5}]] * 2
        assert not any("whole log" in each.err for each in others)
        assert ask(count) == [{"n": 4}]


@pytest.mark.slow
async def test_no_cache_leaves_no_file(path, cli):
    cli.env["RETINUE_NO_CACHE"] = "1"
    assert cli("stats", "--json", "--store", await baked(path)).json[0]["agents"] == 4
    assert not Path(f"{path}-analytics").exists()
