"""Tests what the store records, and how it protects the log."""

import hashlib
import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import retinue
from retinue.adapters.store.opening import open_store
from retinue.domain.events.codec import FORMAT, Row
from retinue.testing import call
from support.script import Script, background
from support.stores import events, on_postgres, sql

pytestmark = pytest.mark.contract("LOG-5")


@pytest.fixture
async def filled(store):
    model = Script(
        lead=[background("child"), "Over."], child=[call("report", message="Hi."), "Bye."]
    )
    async with retinue.open(store, model=model) as engine:
        await (await engine.root("lead")).run("Go.")
    return store


@pytest.mark.contract("LOG-1")
def test_every_spawn_descriptor_message_report_and_result_is_an_event(filled):
    types = [event.type for event in events(filled)]
    counted = ("agent.spawned", "agent.described", "message.accepted", "report.sent", "run.ended")
    assert [types.count(each) for each in counted] == [2, 2, 4, 1, 2]


@pytest.mark.contract("LOG-1")
def test_the_database_itself_refuses_to_change_an_event(filled):
    before = events(filled)
    statements = ["UPDATE {log} SET topic = 'x'", "DELETE FROM {log}"]
    if on_postgres(filled):
        statements += ["TRUNCATE {log}"]
    else:
        statements += [
            "REPLACE INTO {log} VALUES ('new', 1, 'x', 'x', 1)",
            f"REPLACE INTO {{log}} VALUES ('{before[0].stream}', 1, 'x', 'x', NULL)",
        ]
    for statement in statements:
        with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
            sql(filled, statement)
    assert events(filled) == before


@pytest.mark.contract("LOG-2")
def test_a_commit_is_synced_and_is_whole_or_absent(store):
    with closing(open_store(store, "create")) as opened:
        with pytest.raises(retinue.StoreUnavailable), opened.writing():
            opened.append([Row(1, "a", 1, "t", b"{}"), Row(2, "b", 1, "t", b"{}")])
            opened.append([Row(3, "b", 1, "t", b"{}")])
        with opened.writing() as position:
            assert position == 0
            settings = (
                {"SHOW synchronous_commit": "on"}
                if on_postgres(store)
                else {"PRAGMA synchronous": 2, "PRAGMA journal_mode": "wal"}
            )
            assert {query: opened.database.execute(query)[0][0] for query in settings} == settings


def test_each_hash_is_made_the_way_that_the_docs_say(filled):
    previous = {}
    for stream, version, topic, state in sql(
        filled, "SELECT originator_id, originator_version, topic, state FROM {log} ORDER BY 1, 2"
    ):
        envelope, body = state[: state.index(b',"hash":')], state[state.index(b'"data":') + 7 : -1]
        lines = [previous.get(stream, ""), stream, str(version), topic, envelope.decode()]
        text = "\n".join([*lines, hashlib.sha256(body).hexdigest()])
        previous[stream] = hashlib.sha256(text.encode()).hexdigest()
        assert json.loads(state)["hash"] == previous[stream]
    assert len(previous) == 2


async def refused(store, reason):
    with pytest.raises(retinue.StoreUnavailable, match=reason):
        retinue.read(store)
    with pytest.raises(retinue.StoreUnavailable, match=reason):
        async with retinue.open(store):
            pass


@pytest.mark.contract("LOG-6")
async def test_a_store_of_a_newer_format_is_refused_untouched(filled):
    sql(filled, "UPDATE retinue_format SET version = ?", FORMAT + 1)

    def content():
        return (
            sql(filled, "SELECT * FROM {log}") if on_postgres(filled) else Path(filled).read_bytes()
        )

    before = content()
    await refused(filled, f"format {FORMAT + 1}")
    assert content() == before


@pytest.mark.contract("LOG-6")
@pytest.mark.parametrize("kind", ["text", "one byte", "another database"])
async def test_a_file_that_is_no_store_is_refused_untouched(path, kind):
    if kind == "another database":
        sql(path, "CREATE TABLE recipes (name)")
    else:
        Path(path).write_text("Dear diary,\n" * 100 if kind == "text" else "x")
    before = Path(path).read_bytes()
    await refused(path, "not a Retinue store")
    assert Path(path).read_bytes() == before
    assert list(Path(path).parent.iterdir()) == [Path(path)]


@pytest.mark.contract("LOG-6")
def test_reading_creates_no_store(store):
    with pytest.raises(retinue.StoreUnavailable, match="no store"):
        retinue.read(store)
    if on_postgres(store):
        assert sql(store, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []
    else:
        assert not Path(store).exists()


@pytest.mark.contract("LOG-6")
async def test_a_new_store_is_private_to_its_user(tmp_path):
    async with retinue.open(tmp_path / "odd ?#% name.db") as engine:
        await engine.root("lead")
        assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 3


@pytest.mark.contract("LOG-9")
async def test_a_wrong_password_is_an_error_that_does_not_show_it(cluster):
    settings = conninfo_to_dict(cluster.new_database())
    url = "postgresql://{user}:hunter2-wrong@{host}:{port}/{dbname}".format(**settings)
    for wrong in (url, url + "?nonsense", url.replace("-wrong", "%zz")):
        with pytest.raises(retinue.RetinueError) as error:
            retinue.read(wrong)
        assert "hunter2" not in str(error.value)
