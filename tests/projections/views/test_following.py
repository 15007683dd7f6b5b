"""Tests following the log from another program, and the published schema of its events."""

import asyncio
import json
import runpy
import sqlite3
from contextlib import closing, suppress
from dataclasses import asdict
from itertools import islice

import psycopg
import pytest
from jsonschema import Draft202012Validator
from psycopg.conninfo import conninfo_to_dict

import retinue
from retinue.domain.events import EVENT_TYPES
from retinue.projections.views.event_schema import event_schema
from retinue.scenarios.format import library, load
from support import programs
from support.docs import EXAMPLES, page, run_example, samples
from support.golden import restore
from support.script import PATIENCE, Script, eventually, play
from support.stores import agents, events, on_postgres, sql

pytestmark = pytest.mark.contract("DATA-1")


async def delegate(store, name="lead", model=None):
    async with retinue.open(store, model=model or Script()) as engine:
        return await (await engine.root(name)).delegate("Go.", label=f"{name}'s child")


@pytest.mark.slow
async def test_a_follower_that_keeps_resuming_beside_three_writers_gets_each_event_once(store, cli):
    await delegate(store)
    writers = [cli.fork(programs.delegate_until_refused, store, n, 20, 60) for n in "abc"]
    (cli.folder / "go").touch()
    seen = []
    while sum(event.type == "run.ended" for event in seen) < 61:
        with retinue.read(store) as reader:
            seen += islice(reader.follow(seen[-1].position if seen else 0, timeout=30), 1)
            seen += islice(reader.follow(seen[-1].position, timeout=0), 36)
    assert [writer.wait().status for writer in writers] == [0, 0, 0]
    assert seen == events(store)


async def test_a_follower_of_one_agent_waits_for_what_that_does_next(path):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await lead.wait(child.id)
        with retinue.read(path) as reader:
            ends = reader.follow(agent="child", type="run.ended", timeout=30)
            first, second = next(ends), asyncio.create_task(asyncio.to_thread(next, ends))
            await lead.delegate("Another.")
            await lead.send_message(child.id, "More.")
            assert [first, await second] == events(path, "run.ended", "child")


def test_the_published_schema_is_that_of_the_events(cli):
    """docs/internals/changing.md says how a type may change. Then publish the schema again."""
    published = json.loads(page("docs/event.schema.json"))
    assert published == event_schema() == cli("events", "--schema").json
    Draft202012Validator.check_schema(published)
    assert EVENT_TYPES.keys() <= published["$defs"].keys()


@pytest.mark.slow
async def test_the_events_of_every_scenario_fit_the_schema_and_an_altered_one_does_not(tmp_path):
    found = {}
    for number, file in enumerate(library()):
        await play(load(file), store := str(tmp_path / f"{number}.db"))
        for event in events(store):
            found[event.type, *(value is None for value in event.data.values())] = asdict(event)
    validator = Draft202012Validator(event_schema())
    assert [event for event in found.values() if not validator.is_valid(event)] == []
    assert len({shape[0] for shape in found}) > 50
    ended = next(event for event in found.values() if event["type"] == "run.ended")
    assert not validator.is_valid(ended | {"data": ended["data"] | {"status": "fine"}})


async def test_the_sample_follower_resumes(path, capsys):
    exec(samples("docs/guides/following.md", "python")[0], names := {})
    failed = await delegate(path, model=Script(**{"lead's child": [lambda request: 1 / 0]}))
    after = names["print_failures"](path, 0)
    assert names["print_failures"](path, after) == after
    assert capsys.readouterr().out == f"{failed.agent_id} model_error\n"


async def test_the_sample_projection_counts_each_response_once(store, tmp_path):
    exec(samples("docs/guides/following.md", "python")[1], names := {})
    if on_postgres(store):
        settings = {f"POSTGRES_{k.upper()}": value for k, value in conninfo_to_dict(store).items()}
        connection = {"PERSISTENCE_MODULE": "eventsourcing.postgres", **settings}
    else:
        connection = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": store}
    for name in ("one", "two"):
        await delegate(store, name)
        names["catch_up"](connection, view := str(tmp_path / "view.db"))
    with closing(sqlite3.connect(view)) as database:
        counted = dict(database.execute("SELECT * FROM tokens"))
    children = [row for row in agents(store).values() if row.depth]
    assert counted == {row.root_id: row.usage.output_tokens for row in children}
    assert all(counted.values())
    env = {"ORIGINATOR_ID_TYPE": "text", "CREATE_TABLE": "no", **connection}
    with closing(names["Retinue"](env)) as log:
        header = next(log.events.get(children[0].id))
    assert (header.originator_id, header.originator_version) == (children[0].id, 1)


@pytest.mark.contract("FMT-6")
@pytest.mark.parametrize("store_made_by", ["today's code", "format 1"])
async def test_a_projection_runner_receives_each_event_as_it_is_committed(cluster, store_made_by):
    example, url = runpy.run_path(str(EXAMPLES / "projection.py")), cluster.new_database()
    if store_made_by == "format 1":
        restore("format-1-suspended", url)
    await delegate(url, "before")
    listeners = "SELECT 1 FROM pg_stat_activity WHERE query = ? AND state = 'idle'"
    with example["runner"](url) as runner:
        for name in ("before", "one", "two"):
            if name != "before":
                await eventually(lambda: sql(url, listeners, 'LISTEN "retinue_events"'))
                await delegate(url, name)
            runner.wait(events(url, "model.responded")[-1].position, timeout=PATIENCE)
            child = agents(url)[f"{name}'s child"]
            counted = sql(url, "SELECT output FROM tokens WHERE root = ?", child.root_id)
            assert counted == [(child.usage.output_tokens,)] != [(0,)]


@pytest.mark.contract("FMT-6")
async def test_the_example_projection_can_be_killed_and_run_again(cluster, cli):
    def total():
        with suppress(psycopg.errors.UndefinedTable):
            return sql(url, "SELECT count(*), sum(output) FROM tokens")

    tokens = (await delegate(url := cluster.new_database(), "0")).usage.output_tokens
    for trees in (2, 3):
        running = cli.fork(run_example, "projection", url)
        await delegate(url, str(trees))
        await eventually(lambda trees=trees: total() == [(trees, trees * tokens)])
        running.kill()


async def test_the_json_lines_of_events_are_exact_and_ascii(cli, path):
    odd = {"huge": 10**400, "text": "\x00\x1b\x7f\x9b\u202e é \U0001f35e", "tiny": 1e-320}
    async with retinue.open(path) as engine:
        await engine.root("lead", metadata=odd)
        await engine.root("\x7f")
    lines = cli("events", "--json", "--store", path).out.splitlines()
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert [json.loads(line) for line in lines] == [asdict(event) for event in events(path)]
    assert json.loads(lines[3])["data"]["preset"]["metadata"] == odd
