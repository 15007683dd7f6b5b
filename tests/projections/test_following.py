import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import asdict
from itertools import islice

import pytest
from jsonschema import Draft202012Validator
from psycopg.conninfo import conninfo_to_dict

import retinue
from retinue.domain.events import EVENT_TYPES
from retinue.projections.schema import event_schema
from retinue.scenarios.format import library, load
from support import programs
from support.docs import page, samples
from support.script import Script, play
from support.stores import agents, events, on_postgres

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
    """If a type was meant to change: raise its schema_version, upcast, and publish this again."""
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
    exec(samples("docs/following.md", "python")[0], names := {})
    failed = await delegate(path, model=Script(**{"lead's child": [lambda request: 1 / 0]}))
    after = names["print_failures"](path, 0)
    assert names["print_failures"](path, after) == after
    assert capsys.readouterr().out == f"{failed.agent_id} model_error\n"


async def test_the_sample_projection_counts_each_response_once(store, tmp_path):
    exec(samples("docs/following.md", "python")[1], names := {})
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
