"""Searching the transcripts of a store."""

from contextlib import closing

import pytest

import retinue
from retinue.adapters.store import sql_tables
from retinue.adapters.store.opening import open_store
from retinue.projections.directory.fold import Directory
from retinue.projections.directory.listing import resolve_root
from retinue.projections.views.search import search
from retinue.scenarios import format
from retinue.testing import call
from support.exports import ODD_TEXT, PHRASE, baked
from support.script import Script, play
from support.stores import agents, events

pytestmark = pytest.mark.contract("OBS-3")


def found(store, text, root=None, **options):
    with closing(open_store(store, "read")) as opened, opened.reading():
        tree = root and resolve_root(Directory(opened), root)
        return search(opened, text, root=tree, **options)


async def told(store, **prompts):
    async with retinue.open(store, model=Script()) as engine:
        for name, prompt in prompts.items():
            await (await engine.root(name)).run(prompt)
    return store


async def test_a_hit_names_its_agent_and_position_and_the_newest_is_first(store, monkeypatch):
    monkeypatch.setattr(sql_tables, "_SEARCHED_AT_ONCE", 20)
    monkeypatch.setattr(sql_tables, "_FOUND_AT_ONCE", 2)
    await told(await baked(store), other=f"More {PHRASE}.")
    hits, log = found(store, PHRASE.upper()), {event.position: event for event in events(store)}
    kinds = {"message.accepted", "model.responded", "model.failed", "tool.finished", "run.ended"}
    having = [at for at, event in log.items() if event.type in kinds and PHRASE in str(event.data)]
    assert [hit.position for hit in hits] == having[::-1]
    rows = {row.id: row for row in agents(store).values()}
    for hit in hits:
        row = rows[log[hit.position].stream]
        assert (hit.agent_id, hit.root_id, hit.label) == (row.id, row.root_id, row.label)
        assert PHRASE in hit.text
    assert found(store, PHRASE, limit=3) == hits[:3]
    assert found(store, PHRASE, "lead", limit=3) == hits[1:4]


async def test_any_text_is_found_as_text_and_in_any_case(store):
    prompts = {
        "quoted": 'Say "hi"\nto C:\\Users',
        "wild": "100% of a_b!",
        "tame": "100 of aXb",
        "german": "Grüße aus ÖSTERREICH",
        "russian": "Привет, мир",
        "japanese": "請求書を送る",
    }
    await told(store, **prompts)
    for text, label in {
        '"HI"\nto c:\\users': "quoted",
        "0% of a_b!": "wild",
        "a_b": "wild",
        "österreich": "german",
        "ПРИВЕТ": "russian",
        "求書": "japanese",
    }.items():
        assert [hit.label for hit in found(store, text)] == [label], text


async def test_a_teams_tasks_are_found(path):
    [file] = (each for each in format.library() if each.stem == "program-leads-a-team")
    await play(format.load(file), path)
    log = {event.position: event.type for event in events(path)}
    assert "task.created" in [log[hit.position] for hit in found(path, "polish")]
    assert "task.completed" in [log[hit.position] for hit in found(path, "drafted.")]


async def test_what_no_transcript_shows_is_not_found(path):
    image = retinue.Attachment(b"\x89PNG\0" + b"hidden" * 9, "image/png")
    model = Script(lead=[call("absent", colour=[{"shade": "ochre"}, 4711]), "Done."])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.run(["Look.", image])
    for text in ("salt", "commit", "parts", "tool_call", "image/png", lead.id):
        assert found(path, text) == [], text
    assert [len(found(path, text)) for text in ("ochre", "4711")] == [1, 1]


async def test_a_long_text_is_cut_round_the_match_and_an_erased_tree_has_no_hit(path):
    await told(path, lead=f"{'a' * 500} needle {'z' * 500}")
    [hit] = found(path, "Needle")
    assert hit.text == f"…{'a' * 59} needle {'z' * 59}…"
    async with retinue.open(path) as engine:
        await engine.erase("lead", by="dpo")
    assert found(path, "needle") == []


@pytest.mark.slow
async def test_the_command_prints_hits_as_text_and_says_if_there_are_more(path, cli):
    cli.env["RETINUE_STORE"] = await baked(path)
    [hit] = cli("search", "drop table", "--json").json
    assert (list(hit), hit["text"]) == (
        ["agent_id", "root_id", "label", "position", "text"],
        ODD_TEXT,
    )
    assert "\x1b" not in cli("search", "drop table").out
    assert "more hits than these 2" in cli("search", PHRASE, "--limit", 2, "--root", "lead").err
    assert "No transcript" in cli("search", "nougat").err
    cli("export", "tree", "lead", "lead.jsonl")
    assert cli("search", "drop table", "--store", "lead.jsonl", "--json").json == [hit]
    for text, why in ((" ", "give the text"), ("x" * 1001, "longer than")):
        assert why in cli("search", text, status=2).err
