"""Tests what an evidence file holds, and that everything which reads a store reads it too."""

import json
import shutil
from dataclasses import replace

import pytest

import retinue
from retinue.adapters.evidence import exporting
from support.evidence import fill_shop, open_shop, passes_retinue, passes_the_script, read_lines
from support.golden import restore
from support.script import Gate, Script
from support.stores import edit, events, sql, unguard

pytestmark = pytest.mark.contract("EVD-1")


def export(store, root, file, **options):
    with retinue.read(store) as reader:
        return reader.export_tree(root, file, **options)


async def test_the_file_has_the_stored_bytes_of_one_tree_and_nothing_of_another(store, tmp_path):
    roots, file = await fill_shop(store, "north", "south"), tmp_path / "north.jsonl"
    written = export(store, "north", file)
    header, *lines, closing = read_lines(file)
    stored = sql(store, "SELECT originator_id, originator_version, topic, state FROM {log}")
    own = [each for each in events(store) if each.root == roots["north"]]
    assert [each["position"] for each in lines] == [each.position for each in own]
    assert {(*list(each.values())[1:4], each["state"].encode()) for each in lines} <= set(stored)
    assert list(lines[0]) == ["position", "stream", "version", "type", "state"]
    assert "state" not in header | closing
    assert (closing["events"], closing["digest"]) == (len(own), written.digest)
    assert (written.root_id, written.agents, written.signed_by) == (roots["north"], 2, None)
    assert not [word for word in ("south", roots["south"]) if word in file.read_text("ascii")]
    assert file.stat().st_mode & 0o777 == 0o600
    with retinue.read(file) as reader:
        assert reader.verify(written.digest).ok


def test_a_reader_answers_from_the_file_as_it_does_from_the_store(shop):
    def answers(reader):
        [root, clerk] = reader.agents("north")
        return (
            *(root, clerk, reader.transcript(clerk.id), reader.request(clerk.id, 1)),
            *(reader.explain(clerk.id, 0), reader.cite(root.id), reader.changes(root.id)),
            reader.replay(root.id),
            list(reader.events(agent=clerk.id)),
        )

    with retinue.read(shop.store) as store, retinue.read(shop.file) as file:
        assert answers(file) == answers(store)
        [asked] = file.events(type="approval.requested")
        with file.at(asked.position) as past:
            assert [each.tool for each in past.approvals()] == ["refund"]


@pytest.mark.slow
def test_every_reading_command_takes_the_file_and_no_command_changes_it(shop, cli):
    file = shutil.copy(shop.file, cli.folder / "north.jsonl")
    cli.env["RETINUE_STORE"] = "north.jsonl"
    assert "clerk" in cli("agents").out
    assert "pay 10" in cli("show", "clerk").out
    assert "no divergence" in cli("audit", "replay", "--deny", "other").out
    assert cli("stats", "--json").json[0]["cost_usd"] == 1
    assert cli("export", "html", "page.html", "--json").json["agents"] == 2
    for command in (("stop", "north"), ("erase", "north", "--yes"), ("rebuild",)):
        assert "an evidence file can only be read" in cli(*command, status=3).err
    assert file.read_bytes() == shop.file.read_bytes()
    assert sorted(each.name for each in cli.folder.iterdir()) == ["north.jsonl", "page.html"]


@pytest.mark.contract("FMT-1")
@pytest.mark.parametrize(
    "name",
    ["format-1-crashed", *(pytest.param(f"format-{n}", marks=pytest.mark.slow) for n in "12")],
)
def test_every_tree_of_a_golden_store_exports_and_verifies(shop, store, tmp_path, name):
    restore(name, store)
    checkpoint, formats = tmp_path / "checkpoint", sql(store, "SELECT * FROM retinue_format")
    with retinue.read(store) as reader:
        reader.checkpoint(checkpoint, sign=shop.key)
        assert reader.verify(checkpoint=checkpoint, public_key=shop.public_key).ok
        for root in (row.id for row in reader.agents() if row.parent_id is None):
            file = tmp_path / f"{root}.jsonl"
            reader.export_tree(root, file, sign=shop.key, checkpoint=checkpoint)
            assert passes_the_script(file, shop.public_key)
            with retinue.read(file) as exported:
                assert exported.verify(public_key=shop.public_key).ok
                assert exported.replay().ok
    assert sql(store, "SELECT * FROM retinue_format") == formats


async def test_a_tree_at_work_is_not_shown_as_stranded(path, tmp_path):
    async with retinue.open(path, model=Script(lead=[gate := Gate()])) as engine:
        await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
        export(path, "lead", tmp_path / "lead.jsonl")
    with retinue.read(tmp_path / "lead.jsonl") as reader:
        assert [row.activity for row in reader.agents()] == ["running"]


def test_an_export_of_the_past_ends_with_a_whole_commit_and_says_so(shop, tmp_path):
    own = [each for each in events(shop.store) if each.root == shop.roots["north"]]
    answered = next(each for each in own if each.type == "approval.answered")
    before = [each for each in own if each.position < answered.position]
    written = export(shop.store, "north", tmp_path / "past", at=answered.position)
    with retinue.read(tmp_path / "past") as reader:
        assert (list(reader.events()), reader.verify().whole) == (before, False)
        reader.export_tree("north", tmp_path / "again")
    with retinue.read(shop.store) as reader, reader.at(answered.position) as past:
        assert past.export_tree("north", tmp_path / "view") == replace(
            written, path=str(tmp_path / "view")
        )
    assert (tmp_path / "again").read_bytes() == (tmp_path / "past").read_bytes()
    with retinue.read(shop.file) as reader:
        assert (reader.verify().whole, reader.verify(written.digest).ok) == (True, True)
    with pytest.raises(retinue.NotFound, match="had not begun"):
        export(shop.store, "north", tmp_path / "none", at="2001-01-01")


async def test_an_export_replaces_only_an_earlier_export_of_its_own_tree(path, tmp_path):
    await fill_shop(path, "north", "south")
    file, notes = tmp_path / "north.jsonl", tmp_path / "notes"
    first = export(path, "north", file)
    notes.write_text("Mine.")
    for root, target, reason in (
        ("south", file, "not an earlier export of this tree"),
        ("north", notes, "not an earlier export"),
        ("north", tmp_path, "not an earlier export"),
        ("north", path, "is the store itself"),
        (events(path, "child.added")[0].data["child"], tmp_path / "new", "is not a root"),
    ):
        with pytest.raises(retinue.InvalidInput, match=reason):
            export(path, root, target)
    async with open_shop(path) as engine:
        await (await engine.root("north")).run("More.")
    assert export(path, "north", file).events > first.events
    for store, reason in ((path, "with no later events"), (file, "the evidence file itself")):
        with pytest.raises(retinue.InvalidInput, match=reason):
            export(store, "north", file, at=events(file)[20].position)
    assert (passes_retinue(file), notes.read_text()) == (True, "Mine.")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("damage", ["edited", "not text", "cut"])
async def test_a_damaged_tree_is_not_exported(path, tmp_path, damage):
    await fill_shop(path, "north")
    if damage == "cut":
        unguard(path)
        last = [each for each in events(path) if each.commit == events(path)[-1].commit]
        sql(path, "DELETE FROM {log} WHERE rowid >= ?", last[0].position)
    else:
        [answer] = events(path, "approval.answered")
        edit(path, answer.stream, answer.version, b"on-", b"\xff" if damage == "not text" else b"x")
    with pytest.raises(retinue.Damaged, match=r"cannot be exported.*audit verify"):
        export(path, "north", tmp_path / "north.jsonl")
    assert not list(tmp_path.glob("*jsonl*"))


def test_an_event_that_no_reader_would_accept_is_refused(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "LINE_BYTES", 2_000)
    with pytest.raises(retinue.LimitExceeded, match="too large"):
        export(shop.store, "north", tmp_path / "north.jsonl")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_every_other_export_takes_one_root(shop, cli):
    cli.env["RETINUE_STORE"] = shop.store
    own = [each for each in events(shop.store) if each.root == shop.roots["north"]]
    assert cli("export", "html", "page.html", "--root", "north", "--json").json["agents"] == 2
    assert cli("export", "otlp", "traces", "--root", "north", "--json").json["traces"] == 1
    for form in ("jsonl", "parquet"):
        done = cli("export", form, form, "--root", "north", "--json").json
        assert (done["added"]["events"], done["current"]["agents"]) == (len(own), 2)
    rows = (cli.folder / "jsonl/events/00000001.jsonl").read_text().split("\n")[:-1]
    assert [json.loads(row)["position"] for row in rows] == [each.position for each in own]
    assert "holds only the tree" in cli("export", "jsonl", "jsonl", status=2).err
    cli("export", "jsonl", "of the file", "--store", shop.file)
    assert "holds only the tree" in cli("export", "jsonl", "of the file", status=2).err
    assert "no agent" in cli("export", "jsonl", "new", "--root", "east", status=2).err
