"""Tests exported folders of Parquet and JSON Lines, as other programs read them."""

import fcntl
import json
import os
import re
import shutil
import signal

import duckdb
import pytest

import retinue
from retinue.adapters.exporters import folder
from retinue.adapters.exporters.parquet import parquet
from retinue.domain.errors import InvalidInput
from retinue.projections.analytics import fold
from retinue.projections.analytics.rows import TABLES, columns
from support.docs import page
from support.exports import PHRASE, baked, bakery, export, killed_at
from support.script import Script

pytestmark = pytest.mark.contract("DATA-2")

FIGURES = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "cost_usd")


@pytest.fixture
def target(tmp_path):
    return tmp_path / "it's [an] export"


def ask(target, query):
    """`{table}` stands for that table's files."""
    pattern = str(target).replace("'", "''").replace("[", "[[]")
    with duckdb.connect(config={"threads": 1}) as connection:
        files = {name: f"'{pattern}/{name}/*.parquet'" for name in TABLES}
        return connection.execute(query.format(**files)).fetchall()


def everything(target):
    each = (f"SELECT '{name}', to_json(t) FROM {{{name}}} t" for name in TABLES)
    return sorted(ask(target, " UNION ALL ".join(each)))


def lines(target):
    return {
        name: sorted(
            line for file in (target / name).iterdir() for line in file.read_bytes().splitlines()
        )
        for name in TABLES
    }


def assert_totals_match(target, listed):
    expected = {row["id"]: [row["usage"][name] for name in FIGURES] for row in listed}
    assert sum(figures[0] for figures in expected.values()) > 500
    sums = ", ".join(f"if(count({name}) = count(*), sum({name}), NULL)" for name in FIGURES)
    for query in (
        f"SELECT id, {', '.join(FIGURES)} FROM {{agents}}",
        f"SELECT agent_id, {sums} FROM {{model_calls}} GROUP BY 1",
    ):
        assert {agent: figures for agent, *figures in ask(target, query)} == expected
    ended = ask(target, "SELECT agent_id, status FROM {runs}")
    assert sorted(ended) == sorted((row["id"], row["status"]) for row in listed)


@pytest.mark.slow
async def test_duckdb_gets_the_totals_of_agents_also_after_a_kill(store, cli, tmp_path):
    """The export that is killed brings one up to date that was made in mid-run."""
    early, whole = tmp_path / "early", tmp_path / "whole"
    with parquet() as form:
        async with bakery(store):
            export(store, early, form)
        export(store, whole, form)
    assert_totals_match(whole, listed := cli("agents", "--json", "--store", store).json)
    command = ("export", "parquet", str(early), "--store", store)
    assert cli.fork(killed_at, 18, *command).wait().status == -signal.SIGKILL
    assert everything(early) != everything(whole)
    cli(*command)
    assert_totals_match(early, listed)
    assert everything(early) == everything(whole)


@pytest.mark.slow
async def test_a_kill_at_any_sync_doubles_no_row_and_the_next_export_loses_none(
    path, target, tmp_path, monkeypatch
):
    """A copy of the folder is what a kill at that moment would leave."""
    async with bakery(path):
        export(path, target)
    left = []
    monkeypatch.setattr(folder, "PART_BYTES", 1)
    monkeypatch.setattr(fold, "EVENTS_AT_A_TIME", 10)
    monkeypatch.setattr(
        os, "fsync", lambda _: left.append(shutil.copytree(target, tmp_path / str(len(left))))
    )
    export(path, target)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    assert len(left) > 40
    for copy in left:
        for rows in lines(copy).values():
            keys = [next(iter(json.loads(row).values())) for row in rows]
            assert len(keys) == len(set(keys))
        export(path, copy)
        assert lines(copy) == lines(target)


async def test_a_later_export_adds_only_what_is_new(store, target, tmp_path):
    async with bakery(store):
        first = export(store, target)
    parts = {file: file.stat().st_mtime_ns for file in target.glob("*/0*")}
    second, third = export(store, target), export(store, target)
    assert (first.current["runs"], second.added["runs"], second.current["runs"]) == (3, 3, 0)
    assert second.added["events"] == second.position - first.position
    assert not any(third.added.values())
    assert parts == {file: file.stat().st_mtime_ns for file in parts} != {}
    export(store, tmp_path / "at once")
    assert lines(target) == lines(tmp_path / "at once")


async def test_an_empty_store_gives_typed_tables(path, target):
    async with retinue.open(path):
        with parquet() as form:
            export(path, target, form)
    for name in TABLES:
        described = [row[:2] for row in ask(target, f"DESCRIBE FROM {{{name}}}")]
        assert described == [(column.name, column.type) for column in columns(name)]


@pytest.mark.slow
async def test_a_text_of_megabytes_arrives_whole(path, target):
    async with retinue.open(path, model=Script(lead=["é\0\n" * 700_000])) as engine:
        answer = (await (await engine.root("lead")).run("Go.")).output
    with parquet() as form:
        export(path, target, form)
    assert len(answer) > 2_000_000
    assert ask(target, "SELECT output = repeat(e'é' || chr(0) || chr(10), 700000) FROM {runs}") == [
        (True,)
    ]


@pytest.mark.slow
async def test_without_text_a_planted_phrase_is_in_no_file(path, cli, target):
    """Parquet is compressed, so its rows are searched as well."""
    async with bakery(path):
        with parquet() as form:
            export(path, target, form)
        for form in ("parquet", "jsonl", "otlp"):
            cli("export", form, form, "--store", path, "--no-text")
    with_text, without = everything(target), everything(cli.folder / "parquet")
    with_phrase = {table for table, row in with_text if PHRASE in row}
    assert with_phrase == TABLES.keys() - {"decisions", "archived", "waits"}
    assert len(without) == len(with_text) and PHRASE not in str(without)
    files = [file for file in cli.folder.rglob("*") if file.is_file()]
    assert len(files) > 20
    assert [file for file in files if PHRASE.encode() in file.read_bytes()] == []


async def test_a_folder_that_would_end_up_mixed_is_refused_and_left_alone(path, target, tmp_path):
    def refused(why, *arguments, **options):
        before = lines(target)
        with pytest.raises(InvalidInput, match=why):
            export(*arguments, **options)
        assert lines(target) == before

    export(await baked(path), target)
    refused("with text", path, target, text=False)
    refused("another store", await baked(str(tmp_path / "other.db")), target)
    refused("is a file", path, target / "export.json")
    with parquet() as form:
        refused("holds a jsonl export", path, target, form)
    fcntl.flock(held := os.open(target, os.O_RDONLY), fcntl.LOCK_EX)
    refused("another export is writing", path, target)
    os.close(held)
    (target / "runs/00000001.jsonl").unlink()
    refused("is missing the file runs/", path, target)
    (target / "export.json").write_text("{")
    refused("did not write", path, target)
    (target / "export.json").unlink()
    refused("has events in it", path, target)


def test_the_manual_lists_every_column_with_its_type():
    sections = re.findall(
        r"^### `(\w+)`\n(.*?)(?=^#)", page("docs/guides/analytics.md"), re.M | re.S
    )
    assert {
        table: [
            (name, kind, bool(is_text))
            for names, kind, is_text in re.findall(r"^\| (`.*?`) \| (\w+)(, text)? \|", body, re.M)
            for name in re.findall(r"\w+", names)
        ]
        for table, body in sections
    } == {table: list(columns(table)) for table in TABLES}
