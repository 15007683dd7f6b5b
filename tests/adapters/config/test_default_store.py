"""Tests that the default store survives git, and that its path goes on naming it."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import retinue
from retinue.adapters.config.default_store import store_file
from retinue.adapters.store.opening import open_store
from retinue.testing import call
from support.model_server import Call, ModelServer
from support.repositories import make_repository, sh
from support.script import Script
from support.stores import agents

pytestmark = pytest.mark.contract("FLT-8")

DEFAULT, KEPT = ".retinue/store.db", ".git/retinue/store.db"
TIDYING = ["git clean -fdX", "git clean -ffdx", "git stash --all"]


@pytest.fixture(autouse=True)
def in_the_repository(repository, monkeypatch):
    monkeypatch.chdir(repository)


def add_root(name, store=DEFAULT):
    async def add():
        async with retinue.open(store, model=Script()) as engine:
            await engine.root(name)

    asyncio.run(add())


def roots(store=DEFAULT):
    return sorted(agents(store))


def plain_store(name="old"):
    """Leaves a store as a plain file at the default path, as an earlier release does."""
    Path(".retinue").mkdir(exist_ok=True)
    add_root(name, ".retinue/made.db")
    Path(".retinue/made.db").rename(DEFAULT)


def files(folder):
    return sorted(Path(folder).rglob("*"))


@pytest.mark.parametrize("command", TIDYING)
@pytest.mark.slow
def test_a_run_whose_agent_tidies_the_checkout_is_in_the_log(cli, repository, command):
    cli.folder = repository
    with ModelServer(
        lambda seen: "Tidy." if seen.step else [Call("Bash", {"command": command})]
    ) as server:
        cli.env |= server.env
        cli("spawn", "Go.", "--label", "tidier", "--model", "openai-chat:m", "--allow", "Bash")
    assert not os.path.lexists(DEFAULT)
    for store in ((), ("--store", DEFAULT)):
        rows = cli("agents", "--json", *store).json
        assert [(row["label"], row["status"]) for row in rows[1:]] == [("tidier", "completed")]


@pytest.mark.parametrize("command", [*TIDYING[:2], "rm -r .retinue"])
def test_reading_writes_nothing_and_writing_puts_the_link_back(repository, command, caplog):
    add_root("first")
    assert not caplog.text
    sh(repository, command)
    before = files(repository)
    assert roots() == ["first"]
    assert files(repository) == before
    add_root("second")
    assert roots() == ["first", "second"]
    assert Path(DEFAULT).resolve() == repository / KEPT
    assert f"To start with an empty store, remove {repository}/.git/retinue" in caplog.text
    assert sh(repository, "git status --porcelain") == ""


def test_a_stash_can_be_popped_after_the_store_was_written_to(repository):
    add_root("first")
    sh(repository, "git stash --all; echo more >>notes.txt; git stash")
    add_root("second")
    sh(repository, "mkdir -p .retinue/agent-memory-local; : >.retinue/agent-memory-local/a.md")
    assert sh(repository, "git status --porcelain") == ""
    sh(repository, "git stash pop; git stash pop")
    assert Path(DEFAULT).is_symlink() and roots() == ["first", "second"]


def test_the_link_is_put_back_once_the_stash_is_dropped(repository):
    add_root("first")
    sh(repository, "git stash --all; git stash drop")
    add_root("second")
    assert Path(DEFAULT).is_symlink() and Path(".retinue/.gitignore").exists()


def test_a_plain_store_in_a_stash_is_not_replaced_silently(repository, caplog):
    plain_store()
    sh(repository, "git stash --all")
    add_root("new")
    assert "is in a git stash" in caplog.text
    sh(repository, "git stash pop")
    assert roots() == ["old"]
    assert f"another store at {repository / KEPT}" in caplog.text


@pytest.mark.parametrize("access", ["read", "write"])
def test_only_creating_prepares_for_a_missing_store(repository, access):
    before = files(repository)
    with pytest.raises(retinue.StoreUnavailable, match=f"no store at {DEFAULT}"):
        open_store(DEFAULT, access)
    assert files(repository) == before


def test_removing_the_kept_folder_starts_afresh():
    add_root("first")
    shutil.rmtree(".git/retinue")
    add_root("second")
    assert roots() == ["second"]


def test_a_copied_project_has_its_own_store(repository, tmp_path):
    add_root("first")
    copy = shutil.copytree(repository, tmp_path / "copy", symlinks=True)
    add_root("second", copy / DEFAULT)
    assert (roots(), roots(copy / DEFAULT)) == (["first"], ["first", "second"])


def test_a_link_to_nothing_is_explained():
    add_root("first")
    shutil.rmtree(".git")
    with pytest.raises(retinue.StoreUnavailable, match="which does not exist"):
        add_root("second")


def test_a_submodule_keeps_its_store_in_its_own_git_folder(repository, tmp_path):
    library = make_repository(tmp_path / "library")
    sh(repository, f"git -c protocol.file.allow=always submodule add -q {library} sub")
    add_root("inner", f"sub/{DEFAULT}")
    sh(repository / "sub", "git clean -ffdx")
    assert roots(f"sub/{DEFAULT}") == roots(".git/modules/sub/retinue/store.db") == ["inner"]


@pytest.mark.parametrize("origin", [".", "../bare.git"])
@pytest.mark.slow
def test_a_linked_worktree_finds_the_shared_store_after_a_clean(cli, repository, origin):
    sh(repository, f"git clone -q --bare . ../bare.git; git -C {origin} worktree add -q ../linked")
    cli.folder = repository.with_name("linked")
    with ModelServer(lambda seen: "Fine.") as server:
        cli.env |= server.env
        cli("run", "Go.", "--model", "openai-chat:m", "--root", "lead")
    sh(repository, "git clean -ffdx; git -C ../linked clean -ffdx")
    assert [row["label"] for row in cli("agents", "--json").json] == ["lead"]


def test_a_store_from_before_git_init_is_moved_by_the_next_writer(tmp_path):
    (folder := tmp_path / "later").mkdir()
    add_root("first", store := folder / DEFAULT)
    store.chmod(0o640)
    sh(folder, "git init -q")
    assert roots(store) == ["first"] and not store.is_symlink()
    open_store(store, "write").close()
    assert store.stat().st_mode & 0o777 == 0o640
    sh(folder, "git clean -ffdx")
    assert roots(store) == ["first"]
    assert files(folder / ".git/retinue") == [folder / KEPT]


@pytest.mark.parametrize(
    "choice",
    [
        f"mv {DEFAULT} ../own.db; ln -s ../../own.db {DEFAULT}",
        "mv .retinue ../own; ln -s ../own .retinue",
        f"ln {DEFAULT} ../own.db",
        f"git add -f {DEFAULT}",
        f"mkdir .git/retinue; : >{KEPT}-wal",
    ],
)
def test_a_store_stays_if_the_user_has_placed_it_or_its_new_place_is_not_clear(repository, choice):
    plain_store()
    sh(repository, choice)
    place = Path(DEFAULT).resolve()
    add_root("new")
    assert Path(DEFAULT).resolve() == place and roots() == ["new", "old"]
    assert not Path(KEPT).exists()


def test_another_programs_database_is_not_moved():
    Path(".retinue").mkdir()
    with closing(sqlite3.connect(DEFAULT)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
    content = Path(DEFAULT).read_bytes()
    with pytest.raises(retinue.StoreUnavailable, match="not a Retinue store"):
        add_root("new")
    assert not Path(DEFAULT).is_symlink() and Path(DEFAULT).read_bytes() == content


HOLDER = f"""
import sqlite3, sys
store = sqlite3.connect("{DEFAULT}", isolation_level=None)
store.executescript("CREATE TABLE late (x); INSERT INTO late VALUES (7)")
print(flush=True)
sys.stdin.read()
"""


def test_a_store_in_use_stays_and_is_later_moved_with_its_write_ahead_log():
    plain_store()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        add_root("meanwhile")
        holder.kill()
    assert not Path(DEFAULT).is_symlink() and Path(f"{DEFAULT}-wal").stat().st_size
    add_root("new")
    assert Path(DEFAULT).is_symlink() and roots() == ["meanwhile", "new", "old"]
    with closing(sqlite3.connect(DEFAULT)) as store:
        assert store.execute("SELECT x FROM late").fetchall() == [(7,)]


def test_a_store_that_this_process_reads_is_not_moved():
    plain_store()
    with retinue.read(DEFAULT) as reader:
        add_root("new")
        assert len(reader.agents()) == 2 and not Path(DEFAULT).is_symlink()


def test_a_connection_from_before_the_move_cannot_write_to_the_old_file():
    plain_store()
    with closing(sqlite3.connect(DEFAULT, isolation_level=None)) as late:
        add_root("new")
        with pytest.raises(sqlite3.OperationalError):
            late.executescript("PRAGMA journal_mode = WAL; CREATE TABLE late (x)")
    assert roots() == ["new", "old"]


# The script dies just before the line of the move that its argument counts to.
KILLED_MOVE = f"""
import os, sys
from retinue.adapters.config.default_store import store_file
def trace(frame, event, argument):
    global left
    if frame.f_code.co_filename.endswith("store_move.py"):
        if (left := left - (event == "line")) < 0:
            os._exit(9)
        return trace
for left in map(int, sys.stdin):
    if not (child := os.fork()):
        sys.settrace(trace)
        store_file("{DEFAULT}", "write")
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.slow
def test_a_kill_at_any_line_of_the_move_loses_nothing(repository):
    plain_store()
    original = Path(DEFAULT).read_bytes()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLED_MOVE], **pipes) as mover:
        for line in range(1000):
            print(line, file=mover.stdin, flush=True)
            killed = int(mover.stdout.readline())
            if Path(DEFAULT).is_symlink():
                sh(repository, "git clean -ffdx")
            assert roots() == ["old"]
            open_store(DEFAULT, "create").close()
            assert Path(DEFAULT).is_symlink() and roots() == ["old"]
            if not killed:
                break
            sh(repository, "rm -r .retinue .git/retinue; mkdir .retinue")
            Path(DEFAULT).write_bytes(original)
    assert 20 < line < 999


@pytest.mark.parametrize("start", ["nothing", "plain", "cleaned"])
@pytest.mark.slow
def test_processes_that_start_at_once_share_one_store(cli, repository, start):
    if start != "nothing":
        plain_store()
    if start == "cleaned":
        store_file(DEFAULT, "write")
        sh(repository, "git clean -ffdx")
    cli.folder = repository
    with ModelServer(lambda seen: "Fine.") as server:
        cli.env |= server.env
        runs = [cli.start("run", "Go.", "--model", "openai-chat:m", "--root", n) for n in "abcd"]
        assert [run.wait().status for run in runs] == [0] * 4
    assert roots(KEPT) == [*"abcd", *["old"] * (start != "nothing")]


async def results_of(calls, store, workspace, **policy):
    model, tools = Script(lead=[calls, "Over."]), ["Read", "Write", "Bash"]
    policy = retinue.Policy(mode="bypassPermissions", **policy)
    options = {"model": model, "tools": tools, "policy": policy, "workspace": workspace}
    async with retinue.open(store, **options) as engine:
        await (await engine.root("lead")).run("Go.")
    return model.results("lead")


@pytest.mark.parametrize("store", [DEFAULT, ":memory:"])
@pytest.mark.parametrize("workspace", [".", ".."])
async def test_file_tools_leave_the_kept_store_alone(repository, store, workspace):
    open_store(DEFAULT, "create").close()
    names = [str(repository / f"{KEPT}{suffix}") for suffix in ("", "-wal")]
    calls = [call("Read", file_path=name) for name in names]
    calls += [call("Write", file_path=name, content="") for name in names]
    for result in await results_of(calls, store, workspace):
        assert result.is_error and "file tools leave" in result.text


async def test_the_sandbox_hides_the_kept_store_and_lets_no_other_take_its_path(
    repository, lacking
):
    if not shutil.which("bwrap"):
        lacking("bubblewrap")
    open_store(DEFAULT, "create").close()
    sh(repository, "git stash --all")
    commands = [f"grep -q SQLite {KEPT}", "rm -r .git/retinue", f"mkdir -p .retinue; : >{DEFAULT}"]
    calls = [call("Bash", command=command) for command in ("true", *commands)]
    results = await results_of(calls, DEFAULT, repository, sandbox=True)
    assert [result.is_error for result in results] == [False, True, True, True]
    assert roots() == ["lead"]


def test_a_git_that_does_not_answer_is_named_and_the_store_is_not_moved(monkeypatch):
    plain_store()
    monkeypatch.setattr("retinue.adapters.config.checkout.GIT_SECONDS", 0.2)
    Path(".git/index").unlink()
    os.mkfifo(".git/index")
    with pytest.raises(retinue.StoreUnavailable, match="git did not answer"):
        store_file(DEFAULT, "write")
    assert not Path(DEFAULT).is_symlink()
