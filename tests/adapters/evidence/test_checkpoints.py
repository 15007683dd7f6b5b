"""Tests what a checkpoint catches in a store, and what an evidence file proves with one."""

import re

import pytest

import retinue
from retinue.adapters.store.copying import copy_store
from support.evidence import (
    fill_shop,
    new_key,
    open_shop,
    passes_retinue,
    passes_the_script,
    read_lines,
    with_fresh_hashes,
    write_lines,
)
from support.stores import edit, events, rebuild_store, rehash, sql, unguard

pytestmark = pytest.mark.contract("EVD-3")


@pytest.fixture
async def roots(store, checkpoint, shop):
    """The ids of three trees of the store, which are all in the checkpoint."""
    made = await fill_shop(store, "north", "south", "west")
    with retinue.read(store) as reader:
        reader.checkpoint(checkpoint, sign=shop.key)
    return made


@pytest.fixture
def checkpoint(tmp_path):
    return tmp_path / "monday.jsonl"


def verified(store, checkpoint=None, **options):
    with retinue.read(store) as reader:
        return reader.verify(checkpoint=checkpoint, **options)


def delete(store, doomed):
    unguard(store)
    for each in doomed:
        where = "originator_id = ? AND originator_version = ?"
        sql(store, f"DELETE FROM {{log}} WHERE {where}", each.stream, each.version)
    rebuild_store(store)


async def go_on(store, *names):
    async with open_shop(store) as engine:
        for name in names:
            await (await engine.root(name)).run("More.")


@pytest.mark.parametrize(
    "change", ["an approver's name", "an approved command", "a tree", "a tail"]
)
async def test_an_insiders_change_is_caught_and_located(shop, store, roots, checkpoint, change):
    own = [each for each in events(store) if each.root == roots["south"]]
    answer = next(each for each in own if each.type == "approval.answered")
    stream, reason = answer.stream, "was changed"
    if change == "an approver's name":
        edit(store, stream, answer.version, b"on-call", b"manager")
        rehash(store, stream)
    elif change == "an approved command":
        asked = next(each for each in own if "pay 10" in str(each.data))
        edit(store, stream, asked.version, b"pay 10", b"pay 99")
        rehash(store, stream)
    elif change == "a tree":
        delete(store, own)
        stream, reason = None, "was removed"
    else:
        delete(store, [each for each in own if each.commit == own[-1].commit])
        stream, reason = roots["south"], "was cut"
    await go_on(store, "north", "east", *["south"] * (reason == "was changed"))
    assert verified(store).ok
    [problem] = verified(store, checkpoint, public_key=shop.public_key).problems
    assert (problem.root, problem.stream) == (roots["south"], stream)
    assert reason in problem.reason


async def test_two_events_that_changed_places_are_caught(path, checkpoint):
    await fill_shop(path, "north")
    with retinue.read(path) as reader:
        reader.checkpoint(checkpoint)
    logged = events(path)
    one, other = next(
        (first.position, second.position)
        for first, second, third in zip(logged, logged[1:], logged[2:], strict=False)
        if first.type == "run.ended"
        and first.commit == third.commit
        and first.stream != second.stream
    )
    unguard(path)
    for old, new in ((one, 999), (other, one), (999, other)):
        sql(path, "UPDATE {log} SET rowid = ? WHERE rowid = ?", new, old)
    assert "another order" in verified(path, checkpoint).problems[-1].reason


async def test_later_events_are_accepted_and_later_erasures_are_listed(
    shop, store, roots, checkpoint
):
    async with open_shop(store) as engine:
        await engine.erase("west")
    with retinue.read(store) as reader:
        made = reader.checkpoint(checkpoint, sign=shop.key)
    assert (made.trees, made.events) == (3, len(events(store)))
    await go_on(store, "north", "east")
    found = verified(store, checkpoint, public_key=shop.public_key, no_erasures=True)
    assert (found.ok, found.erased, found.checkpoint) == (True, (), made)

    async with open_shop(store) as engine:
        since = [await engine.erase(name) for name in ("south", "east")]
    found = verified(store, checkpoint)
    assert (found.ok, list(found.erased)) == (True, since)
    problems = verified(store, checkpoint, no_erasures=True).problems
    assert [each.root for each in problems] == [each.root_id for each in since]
    assert len(verified(store, no_erasures=True).problems) == 3


@pytest.mark.parametrize("disguise", ["another spelling", "another root"])
async def test_an_erasure_cannot_be_hidden_from_a_checkpoint(store, roots, checkpoint, disguise):
    async with open_shop(store) as engine:
        hidden, other = [(await engine.erase(name)).root_id for name in ("north", "south")]
    *_, before, erased = (each for each in events(store) if each.stream == hidden)
    old, new = (hidden, other) if disguise == "another root" else ('"schema":', '"schema": ')
    edit(store, hidden, erased.version, old.encode(), new.encode())
    rehash(store, hidden, after=before)
    for found in (verified(store), verified(store, checkpoint)):
        assert hidden in [each.root for each in found.problems]


async def test_a_checkpoint_is_replaced_only_if_nothing_is_lost(shop, store, roots, checkpoint):
    await go_on(store, "north")
    with retinue.read(store) as reader:
        with pytest.raises(retinue.InvalidInput, match="with no signature"):
            reader.checkpoint(checkpoint)
        assert reader.checkpoint(checkpoint, sign=shop.key).events == len(events(store))
        delete(store, [each for each in events(store) if each.root == roots["west"]])
        with pytest.raises(retinue.InvalidInput, match="still holds"):
            reader.checkpoint(checkpoint, sign=shop.key)


async def test_a_checkpoint_holds_for_a_copy_and_for_other_positions(
    store, roots, checkpoint, tmp_path
):
    copy_store(store, copy := str(tmp_path / "copy.db"), lambda stage, done: None)
    assert verified(copy, checkpoint).ok
    unguard(copy)
    sql(copy, "UPDATE {log} SET rowid = rowid + 5000")
    assert verified(copy, checkpoint).ok


async def test_a_tree_that_the_projections_hide_is_still_in_the_checkpoint(path, checkpoint):
    roots = await fill_shop(path, "north")
    sql(path, "DELETE FROM retinue_agents")
    with retinue.read(path) as reader:
        assert reader.checkpoint(checkpoint).trees == 1
        assert {each.root for each in reader.verify().problems} == {roots["north"]}


def test_the_checkpoint_holds_no_content_and_any_change_to_it_is_a_problem(shop, checkpoint):
    header, *trees, closing = read_lines(shop.checkpoint)
    assert [each["root"] for each in trees] == sorted(shop.roots.values())
    assert "north" not in shop.checkpoint.read_text()
    for lines, reason in (
        ([*trees[1:], closing], "do not match"),
        ([*trees[1:], closing | {"trees": 2}], "do not match"),
        ([trees[0] | {"events": 1}, *trees[1:], closing], "do not match"),
        ([trees[0], *trees, closing], "line 3: this tree is repeated"),
        (trees, "line 4: .*cut"),
        ([], "line 1: .*cut"),
        ([*trees, closing | {"time": closing["time"].replace("2", "1", 1)}], "after it was signed"),
    ):
        [problem] = verified(shop.store, write_lines(checkpoint, [header, *lines])).problems
        assert re.search(reason, problem.reason)
    write_lines(checkpoint, [header | {"note": "more"}, *trees, closing])
    assert "line 1" in verified(shop.store, checkpoint).problems[0].reason
    for wrong in (shop.file, checkpoint.with_name("absent")):
        with pytest.raises(retinue.InvalidInput, match=r"not a checkpoint|cannot read"):
            verified(shop.store, wrong)


def test_with_a_public_key_a_missing_or_foreign_signature_is_a_problem(shop, checkpoint, tmp_path):
    def reasons(checkpoint):
        found = verified(shop.store, checkpoint, public_key=shop.public_key)
        return " ".join(each.reason for each in found.problems)

    assert "a store has no signature" in reasons(None)
    for key, reason in ((None, "is not signed"), (new_key(tmp_path / "key")[0], "another key")):
        with retinue.read(shop.store) as reader:
            reader.checkpoint(checkpoint, sign=key)
        assert reason in reasons(checkpoint)


async def test_an_empty_store_has_a_checkpoint_which_replaces_no_other_file(path, checkpoint, shop):
    await fill_shop(path)
    with retinue.read(path) as reader:
        assert reader.checkpoint(checkpoint).trees == 0
        for target in (path, shop.file, shop.key):
            with pytest.raises(retinue.InvalidInput, match=r"store itself|is not a checkpoint"):
                reader.checkpoint(target)
    assert verified(shop.store, checkpoint).ok


async def test_a_grown_tree_proves_its_start_and_reveals_no_other(
    shop, store, roots, checkpoint, tmp_path
):
    before, file = sum(each.root == roots["north"] for each in events(store)), tmp_path / "north"
    at = events(store, "model.responded", "north")[0].position
    await go_on(store, "north", "east")
    with retinue.read(store) as reader:
        written = reader.export_tree("north", file, sign=shop.key, checkpoint=checkpoint)
        with pytest.raises(retinue.NotFound, match="not in the checkpoint"):
            reader.export_tree("east", tmp_path / "east", checkpoint=checkpoint)
        with pytest.raises(retinue.InvalidInput, match="earlier checkpoint or a later moment"):
            reader.export_tree("north", tmp_path / "early", checkpoint=checkpoint, at=at)
        reader.export_tree("east", tmp_path / "east")
        reader.checkpoint(later := tmp_path / "later")
        reader.export_tree("north", tmp_path / "early", at=at)
    assert "needs an earlier checkpoint" in verified(tmp_path / "early", later).problems[0].reason
    assert written.events > written.checkpoint.events == before
    assert not [name for name in ("south", "west") if roots[name] in file.read_text()]
    assert passes_retinue(file, shop.public_key) and passes_the_script(file, shop.public_key)
    assert verified(file).checkpoint == verified(file, checkpoint).checkpoint == written.checkpoint
    assert "not in the checkpoint" in verified(tmp_path / "east", checkpoint).problems[0].reason


async def test_the_holder_of_the_key_cannot_export_a_changed_tree_under_the_old_root(
    shop, store, roots, checkpoint, tmp_path
):
    answer = next(
        each for each in events(store, "approval.answered") if each.root == roots["north"]
    )
    with retinue.read(store) as reader:
        reader.export_tree("north", honest := tmp_path / "honest", checkpoint=checkpoint)
    edit(store, answer.stream, answer.version, b"on-call", b"manager")
    rehash(store, answer.stream)
    with retinue.read(store) as reader:
        with pytest.raises(retinue.Damaged, match="was changed since the checkpoint"):
            reader.export_tree("north", forged := tmp_path / "forged", checkpoint=checkpoint)
        reader.export_tree("north", forged)
    write_lines(forged, with_fresh_hashes([read_lines(honest)[0], *read_lines(forged)[1:]]))
    with pytest.raises(retinue.Damaged, match=r"line 1: .* was changed since the checkpoint"):
        retinue.read(forged)
    assert not passes_the_script(forged)
