"""`export --follow`, which keeps a folder of tables up to date."""

import json
import signal
from contextlib import closing

import pytest

import retinue
from retinue.adapters.exporters import folder
from retinue.adapters.exporters.files import locked_folder
from retinue.adapters.store.opening import open_store
from retinue.projections.analytics.rows import TABLES
from support.exports import PHRASE, baked, export
from support.script import Script, eventually
from support.stores import events

pytestmark = pytest.mark.contract("OBS-2")


def rows(target, table):
    files = sorted((target / table).glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def everything(target):
    return {table: sorted(map(str, rows(target, table))) for table in TABLES}


async def test_new_rows_are_held_in_the_current_files_until_there_are_enough(path, tmp_path):
    target, parts = tmp_path / "tables", []
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        for _ in range(8):
            await lead.delegate("Go.")
            with closing(open_store(path, "read")) as opened, opened.reading():
                contents = dict.fromkeys(TABLES, True)
                folder.export_tables(opened, (), target, folder.JSON_LINES, contents, held_back=30)
            positions = [row["position"] for row in rows(target, "events")]
            assert positions == [event.position for event in events(path)]
            parts.append(len(list(target.glob("events/0*"))))
    assert parts[0] == 0 and 2 <= parts[-1] <= 3
    export(path, target), export(path, tmp_path / "at once")
    assert everything(target) == everything(tmp_path / "at once")


@pytest.mark.slow
async def test_the_command_follows_the_log_until_ctrl_c(store, cli, tmp_path):
    target = tmp_path / "tables"
    async with retinue.open(store, model=Script()) as engine:
        await engine.root("first")
    following = cli.start("export", "jsonl", target, "--follow", "--json", "--store", store)
    await eventually(lambda: "follows the log" in following.err)
    with locked_folder(target, "export"):
        await baked(store)
        await eventually(lambda: "Waiting for another export" in following.err)
    await eventually(lambda: len(rows(target, "runs")) == 4)
    await eventually(lambda: all(row["status"] for row in rows(target, "runs")))
    assert following.signal(signal.SIGINT).wait().status == 0
    assert following.json["added"]["events"] == following.json["position"] == len(events(store))
    export(store, tmp_path / "at once")
    assert everything(target) == everything(tmp_path / "at once")


@pytest.mark.slow
async def test_a_following_export_purges_an_erased_tree_if_it_was_asked_to(path, cli, tmp_path):
    target = tmp_path / "tables"
    options = "--follow", "--purge-erased", "--store", await baked(path)
    following = cli.start("export", "jsonl", target, *options)
    await eventually(lambda: "follows the log" in following.err)
    async with retinue.open(path) as engine:
        await engine.erase("lead", by="dpo")
    await eventually(lambda: not rows(target, "agents"))
    assert following.signal(signal.SIGTERM).wait().status == 0
    assert PHRASE not in str(everything(target))
