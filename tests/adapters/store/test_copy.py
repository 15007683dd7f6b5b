"""Tests `retinue copy`, which moves a store to another SQLite file or PostgreSQL database."""

import asyncio
import re
import signal
from contextlib import closing
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import retinue
from retinue.adapters.store.copying import copy_store
from retinue.adapters.store.opening import open_store
from retinue.domain.events.codec import FORMAT
from support import bakery, copies
from support.golden import LOGS, assert_it_passes_every_audit, restore
from support.logs import SAMPLES
from support.model_server import MODELS, ModelServer
from support.script import Script, wait_for
from support.stores import agents, edit, events, on_postgres, sql, unguard

pytestmark = pytest.mark.contract("SVC-9")
slow = pytest.mark.slow


@pytest.fixture
def new_store(request, tmp_path):
    """A function that returns the location for a new store of the kind "sqlite" or "postgres"."""
    numbers = count()

    def new(kind):
        if kind == "postgres":
            return request.getfixturevalue("cluster").new_database()
        return str(tmp_path / f"new-{next(numbers)}.db")

    return new


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=slow)])
def target(request, new_store):
    return new_store(request.param)


@pytest.fixture
def other_path(new_store):
    return new_store("sqlite")


@pytest.fixture
def server():
    with ModelServer(lambda seen: "Done.") as running:
        yield running


def copy(source, target):
    return copy_store(source, target, lambda stage, done: None)


def log_of(store):
    _, position = LOGS[on_postgres(store)]
    columns = f"{position}, originator_id, originator_version, topic, state"
    return sql(store, f"SELECT {columns} FROM {{log}} ORDER BY 1")


def can_be_written(store):
    try:
        open_store(store, "write").close()
    except retinue.StoreUnavailable:
        return False
    return True


def talk(store, name="lead", prompt="Go.", turns=1):
    """Adds a finished tree to the store, and returns its root's id."""

    async def run():
        async with retinue.open(store, model=Script()) as engine:
            root = await engine.root(name)
            for _ in range(turns):
                await root.run(prompt)
            return root.id

    return asyncio.run(run())


def paused_before(step, cli, source, target):
    process = cli.fork(copies.pause_before, step, source, target)
    wait_for((cli.folder / "paused").exists)
    return process


def resume(cli, process):
    (cli.folder / "paused").unlink()
    return process.wait()


def test_the_copy_takes_over_from_its_source(path, other_path):
    talk(path)
    before = log_of(path)
    copied = copy(path, other_path)
    assert (log_of(other_path), copied.events, copied.problems) == (before, len(before), ())
    assert (can_be_written(path), can_be_written(other_path)) == (False, True)
    talk(other_path)
    assert copy(path, other_path) == copied
    assert len(log_of(other_path)) > len(before)


@slow
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_every_position_and_hash_is_kept_with_erased_trees_too(cli, store, target, name):
    digest, before = restore(name, store)["digest"], log_of(store)
    listed = agents(store)
    done = cli("copy", target, "--store", store, "--json")
    assert (done.json["digest"], done.json["events"]) == (digest, len(before))
    assert "Copying the events" in done.err
    assert log_of(target) == log_of(store) == before
    assert agents(target) == agents(store) == listed
    assert events(target, "tree.erased")
    assert_it_passes_every_audit(target, digest)
    assert sql(store, "SELECT version FROM retinue_format") == [(FORMAT,)]


def test_gaps_between_positions_are_kept(path, target):
    talk(path)
    unguard(path)
    sql(path, "UPDATE {log} SET rowid = rowid * 1000")
    assert copy(path, target).problems == ()
    assert log_of(target) == log_of(path)
    talk(target)


@slow
async def test_a_killed_program_goes_on_in_the_copy_and_repeats_no_effect(
    cli, store, target, repository, tmp_path
):
    (tmp_path / "hold").touch()
    (effects := tmp_path / "effects").touch()
    program = cli.fork(copies.bake, store, repository)
    wait_for(lambda: "baker-2" in effects.read_text())
    assert "has a live engine" in cli("copy", target, "--store", store, status=2).err
    program.kill()
    (tmp_path / "hold").unlink()

    digest = cli("copy", target, "--store", store, "--json").json["digest"]
    with pytest.raises(retinue.StoreUnavailable, match="has moved to"):
        await bakery.bake(store, repository)
    result = await bakery.bake(target, repository)
    assert (result.status, result.output) == ("completed", "Sold.")
    assert Path(result.worktrees[0].path, "bread.txt").read_text() == "rye"
    # Only the model call that the kill interrupted is made again.
    assert effects.read_text().split() == [
        *("lead-0", "baker-0", "paid", "baker-1", "baker-2", "baker-2", "lead-1")
    ]
    assert_it_passes_every_audit(target, digest)


@slow
def test_a_moved_store_is_read_but_never_written(cli, store, other_path, new_store, server):
    talk(store)
    copy(store, other_path)
    before = log_of(store)
    cli.env |= server.env | {"RETINUE_STORE": store, "RETINUE_MODEL": MODELS["chat"]}
    for command in ("agents", "show lead", "audit verify"):
        assert cli(*command.split()).err.count(f"has moved to {other_path}") == 1
    unused = new_store("sqlite")
    for command in (
        *(["run", "Go."], ["recover"], ["worker"], ["migrate"], ["rebuild"], ["stop", "lead"]),
        *(["import", SAMPLES / "claude-code/single"], ["erase", "lead", "--yes"], ["copy", unused]),
    ):
        assert f"has moved to {other_path}" in cli(*command, status=3).err.splitlines()[-1]
    assert (log_of(store), Path(unused).exists()) == (before, False)


def test_a_writer_without_a_lease_is_stopped_by_the_move(store, other_path):
    talk(store)
    with closing(open_store(store, "write")) as opened:
        copy(store, other_path)
        with pytest.raises(retinue.StoreUnavailable, match="has moved to"), opened.writing():
            pass


@slow
def test_a_move_can_be_taken_back(store, other_path):
    digest = restore("format-1-crashed", store)["digest"]
    copy(store, other_path)
    sql(store, "DELETE FROM retinue_move")
    talk(store, "newcomer")
    assert_it_passes_every_audit(store, digest)


def test_an_empty_store_moves_into_an_empty_store_and_on(store, target, other_path):
    for each in (store, target):
        open_store(each, "create").close()
    assert copy(store, target).events == 0
    with pytest.raises(retinue.StoreUnavailable, match="has moved to"):
        copy(target, store)
    talk(target)
    assert copy(target, other_path).events == len(log_of(target))


async def test_a_live_engine_on_either_store_is_refused_and_not_disturbed(store, other_path):
    async with retinue.open(store, model=Script()) as engine:
        with pytest.raises(retinue.RetinueError, match="has a live engine"):
            copy(store, other_path)
        assert not Path(other_path).exists()
        open_store(other_path, "create").close()
        with pytest.raises(retinue.RetinueError, match="has a live engine"):
            copy(other_path, store)
        assert (await (await engine.root("lead")).run("Go.")).status == "completed"
    assert can_be_written(other_path)


def test_a_target_with_events_is_refused_and_not_even_upgraded(path, target):
    talk(path)
    restore("format-1-crashed", target)
    with pytest.raises(retinue.InvalidInput, match="is not empty"):
        copy(path, target)
    assert (sql(target, "SELECT version FROM retinue_format"), can_be_written(path)) == (
        [(1,)],
        True,
    )


@slow
def test_what_is_no_source_or_no_target_is_refused(cli, path, other_path):
    assert "no store" in cli("copy", other_path, "--store", path, status=3).err
    assert not Path(other_path).exists() and not Path(path).exists()
    talk(path)
    (notes := cli.folder / "notes.txt").write_text("Buy flour.")
    sql(database := str(cli.folder / "shop.db"), "CREATE TABLE loaves (kind)")
    for file in (notes, Path(database)):
        before = file.read_bytes()
        assert "not a Retinue store" in cli("copy", file, "--store", path, status=3).err
        assert file.read_bytes() == before
    for source, to in ((path, ":memory:"), (path, "./:memory:"), (":memory:", other_path)):
        assert ":memory:" in cli("copy", to, "--store", source, status=2).err
    cli("copy", "", "--store", path, status=2)
    cli("copy", cli.folder, "--store", path, status=3)
    assert can_be_written(path)


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_store_is_not_copied_to_itself_under_any_name(store, tmp_path, is_empty):
    open_store(store, "create").close() if is_empty else talk(store)
    alias = f"{store}?options=-csearch_path%3Dpublic"
    if not on_postgres(store):
        Path(alias := str(tmp_path / "link.db")).symlink_to(store)
    for name in (store, alias):
        with pytest.raises(retinue.InvalidInput, match="the same store"):
            copy(store, name)
    assert can_be_written(store)


@slow
def test_the_mark_names_the_schema_and_no_password_is_shown_or_stored(cli, cluster):
    talk(source := cluster.new_database())
    sql(source, "CREATE SCHEMA second")
    target, password = f"{source}?options=-csearch_path%3Dsecond", urlsplit(source).password
    said = [
        cli("copy", source, target, status=2),
        cli("copy", source, "--store", source, status=2),
        cli("copy", source + "_missing", "--store", source, status=3),
        cli(
            "copy",
            f"postgresql://127.0.0.1:{cluster.port}/{password}@db",
            "--store",
            source,
            status=3,
        ),
        cli("copy", source.replace(password, f"1@{password}"), "--store", source, status=2),
        cli("copy", target, "--store", source),
        cli("copy", target, "--store", source, "--json"),
        cli("recover", "--store", source, status=3),
    ]
    assert "search_path%3Dsecond" in said[-1].err
    marks = [sql(each, "SELECT * FROM retinue_move") for each in (source, target)]
    assert password not in repr([marks, [(each.out, each.err) for each in said]])


@slow
def test_a_role_that_may_not_mark_the_source_is_refused_at_once(cli, cluster, path):
    talk(owner := cluster.new_database())
    sql(owner, "CREATE ROLE copy_auditor LOGIN PASSWORD 'of-the-test'")
    sql(owner, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO copy_auditor")
    auditor = re.sub("//.*@", "//copy_auditor:of-the-test@", owner)
    assert "as the owner" in cli("copy", path, "--store", auditor, status=3).err
    assert not Path(path).exists()


@slow
def test_a_damaged_event_is_reported_and_copied_as_it_is(cli, store, target):
    damaged, _ = talk(store, "damaged", "Rye."), talk(store, "sound")
    [message] = events(store, "message.accepted", damaged)
    edit(store, damaged, message.version, b"Rye.", b"\xff\x00")
    done = cli("copy", target, "--store", store, status=1)
    assert "Moved" in done.out and f"{damaged} v{message.version}" in done.err
    assert log_of(target) == log_of(store)
    talk(target, "sound")


@slow
def test_lost_events_that_a_copy_would_hide_are_refused_until_a_rebuild(cli, path, other_path):
    talk(path)
    whole = log_of(path)[-1][0]
    talk(path)
    unguard(path)
    sql(path, "DELETE FROM {log} WHERE rowid > ?", whole)
    assert "this event is missing" in cli("copy", other_path, "--store", path, status=1).err
    assert (can_be_written(path), can_be_written(other_path)) == (True, False)
    cli("rebuild", "--store", path)
    cli("copy", other_path, "--store", path)


@slow
def test_a_source_whose_file_is_corrupt_is_not_moved(cli, path, other_path):
    talk(path, turns=20)
    [(page, size)] = sql(
        path, "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = '{log}'"
    )
    with Path(path).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "malformed" in cli("copy", other_path, "--store", path, status=3).err
    assert sql(path, "SELECT * FROM retinue_move") == []


@slow
def test_a_copy_that_differs_from_its_source_is_never_opened(cli, path, other_path):
    root = talk(path)
    copying = paused_before("_compare_events", cli, path, other_path)
    edit(other_path, root, 1, b'"root"', b'"toor"')
    assert (resume(cli, copying).status, "at position 1" in copying.err) == (1, True)
    assert (can_be_written(path), can_be_written(other_path)) == (True, False)


@slow
@pytest.mark.parametrize(
    "kinds", [("sqlite", "postgres"), ("postgres", "sqlite"), ("sqlite", "sqlite")], ids="-".join
)
def test_a_copy_that_is_killed_at_any_commit_is_finished_by_the_same_command(cli, new_store, kinds):
    seen = set()
    for number in count():
        source, target = map(new_store, kinds)
        talk(source)
        status = cli.fork(copies.die_before_a_commit, source, target, number).wait().status
        writable = can_be_written(source), can_be_written(target)
        assert writable != (True, True) or log_of(target) == []
        seen.add(writable)
        digest = cli("copy", target, "--store", source, "--json").json["digest"]
        assert (log_of(target), can_be_written(source)) == (log_of(source), False)
        assert_it_passes_every_audit(target, digest)
        if status != -signal.SIGKILL:
            break
    assert (status, seen) == (0, {(True, True), (True, False), (False, False), (False, True)})


@slow
async def test_an_engine_that_starts_on_the_source_keeps_it(cli, store, target):
    await asyncio.to_thread(talk, store)
    copying = paused_before("_close_source", cli, store, target)
    async with retinue.open(store, model=Script()) as engine:
        assert (resume(cli, copying).status, "was not moved" in copying.err) == (3, True)
        await (await engine.root("lead")).run("More.")
    assert not can_be_written(target)
    cli("copy", target, "--store", store)
    assert log_of(target) == log_of(store)


@slow
@pytest.mark.parametrize("step", ["_compare_events", "_close_source"])
def test_a_tree_that_is_erased_during_the_copy_is_erased_in_the_target(cli, path, target, step):
    talk(path, prompt="A secret recipe.")
    copying = paused_before(step, cli, path, target)
    cli("erase", "lead", "--yes", "--store", path)
    assert (resume(cli, copying).status, "was not moved" in copying.err) == (3, True)
    cli("copy", target, "--store", path)
    assert log_of(target) == log_of(path)
    assert on_postgres(target) or b"secret recipe" not in Path(target).read_bytes()


@slow
@pytest.mark.parametrize("step", ["_append_events", "_open_target"])
def test_an_unfinished_copy_cannot_be_used(cli, path, target, step):
    talk(path)
    copying = paused_before(step, cli, path, target)
    for command in ("worker", "recover", "agents"):
        assert "is an unfinished copy" in cli(command, "--store", target, status=3).err
    assert "is an unfinished copy" in cli("copy", "third.db", "--store", target, status=3).err
    assert resume(cli, copying).status == 0


@slow
def test_an_unfinished_copy_is_kept_from_another_source(cli, path, other_path, target):
    talk(path)
    talk(other_path)
    copying = paused_before("_open_target", cli, path, target)
    assert copying.signal(signal.SIGTERM).wait().status == 130
    assert "is not empty" in cli("copy", target, "--store", other_path, status=2).err
    cli("copy", target, "--store", path)
    assert (log_of(target), can_be_written(other_path)) == (log_of(path), True)


@slow
@pytest.mark.parametrize("to_the_same_target", [True, False])
def test_of_two_copies_at_once_only_one_moves_the_store(
    cli, path, other_path, target, to_the_same_target
):
    talk(path)
    first = paused_before("_close_source", cli, path, target)
    cli("copy", target if to_the_same_target else other_path, "--store", path)
    assert resume(cli, first).status == 3
    assert [can_be_written(each) for each in (path, target, other_path)] == [
        *(False, to_the_same_target, not to_the_same_target)
    ]


@slow
def test_a_target_that_is_deleted_during_the_copy_leaves_the_source_open(cli, path, other_path):
    talk(path)
    copying = paused_before("_close_source", cli, path, other_path)
    Path(other_path).unlink()
    assert (resume(cli, copying).status, can_be_written(path)) == (3, True)


@slow
def test_large_events_are_not_held_in_memory_together(cli, path, target):
    async def fill():
        async with retinue.open(path, model=Script()) as engine:
            for number in range(400):
                await (await engine.root(f"root-{number}")).run("rye " * 50_000)

    asyncio.run(fill())
    assert Path(path).stat().st_size > 80_000_000
    assert int(cli.fork(copies.print_peak_memory, path, target).wait().out) < 35_000_000
