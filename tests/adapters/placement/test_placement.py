"""Tests children in every placement, with real processes, tmux, git and PostgreSQL."""

import asyncio
import os
import shutil
import signal
import threading
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil
import pytest

import retinue
from retinue.testing import ScriptedModel
from support import placed
from support.placed import APP, start_worker
from support.repositories import working_in
from support.script import eventually, wait_for
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.slow
POLICY = retinue.Policy(allow=["Write", "Bash(echo *)"], deny=["Write(secret.txt)"])


@pytest.fixture(autouse=True)
def in_the_repository(repository, monkeypatch):
    monkeypatch.chdir(repository)


@pytest.fixture(params=["local", "process", "pane", "remote"])
def place(request, cli):
    """Readies a store for the placement, and returns that."""
    if request.param == "pane":
        request.getfixturevalue("tmux")

    def ready(store):
        if request.param == "remote":
            cli.env["SOME_TOKEN"] = "hunter2-hunter2"
            start_worker(cli, store)
        return request.param

    return ready


async def small_sums(approval):
    return approval.arguments["amount"] < 100


async def holder(lead, signals, **options):
    """A child in the middle of a tool call, and the process that it is in."""
    child = await lead.spawn(str(signals), label="holder", **options)
    held = await eventually(lambda: (signals / "held").exists() and (signals / "held").read_text())
    return child, int(held)


def put_on_path(monkeypatch, folder, name, script):
    """Makes a shell script the first program of this name on the PATH."""
    (program := folder / "bin" / name).parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")


def replays(cli, store):
    return all(
        cli("audit", each, "--json", "--store", store).json["ok"] for each in ("replay", "verify")
    )


@pytest.mark.contract("PLC-1", "PLC-5")
async def test_a_child_gets_the_same_results_and_decisions_wherever_it_runs(
    place, cluster, repository, cli, monkeypatch
):
    monkeypatch.setenv("LEAKED", "leaked")
    placement = place(store := cluster.new_database())

    async def child(lead, route, isolation):
        label = f"tester {route} {isolation}"
        started = await getattr(lead, route)("Go.", label=label, isolation=isolation)
        result = started if route == "delegate" else await lead.wait(started.id)
        _, *others = result.output.splitlines()
        folder = Path(result.worktrees[0].path) if isolation else repository
        assert (folder / f"{label}.txt").read_text() == "written"
        assert (repository / f"{label}.txt").exists() == (not isolation)
        return result.status, [line.split(": ")[-1].split(" was ")[-1] for line in others if line]

    options = {"policy": POLICY, "approver": small_sums, "secrets": ["hunter2-hunter2"]}
    async with retinue.open(store, app=APP, placement=placement, **options) as engine:
        lead = await engine.root("lead")
        ways = product(["delegate", "start_job", "spawn"], [None, "worktree"])
        outcomes = await asyncio.gather(*(child(lead, *way) for way in ways))
        assert {row.placement for row in await lead.list_agents()} == {placement}
        assert working_in(repository) == []
    told = [
        "the policy denies Write(secret.txt)",
        "said [REDACTED]",
        "Paid 1.",
        "denied by small_sums",
    ]
    assert outcomes == [("completed", told)] * 6
    assert_projections_equal_a_refold(store)
    assert replays(cli, store)


@pytest.mark.contract("PLC-1", "PLC-5")
async def test_a_child_is_interrupted_messaged_and_stopped_wherever_it_runs(
    place, path, repository
):
    async with retinue.open(path, app=APP, placement=place(path)) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Sleep.", label="sleeper")
        await eventually(lambda: events(path, "model.requested"))
        await lead.interrupt(child.id)
        assert (await lead.wait(child.id)).status == "interrupted"
        assert (await lead.result(await lead.send_message(child.id, "Hi."))).output == "Heard Hi."
        await lead.send_message(child.id, "Sleep.")
        await lead.stop(child.id)
        assert [mail.status for mail in await lead.inbox()] == [
            "interrupted",
            "completed",
            "killed",
        ]
        assert working_in(repository) == []


@pytest.mark.contract("PLC-1", "ISO-1")
async def test_each_descendant_has_a_process_of_its_own_with_the_apps_deps(path, cli):
    async with retinue.open(path, app=APP) as engine:
        lead = await engine.root("lead", metadata={"customer": 7})
        result = await lead.delegate("1", label="parent", placement="process")
    assert result.output.count("shop {'customer': 7}") == 2
    said = [event.data["text"] for event in events(path, "tool.finished")]
    pids = {int(text.split()[0]) for text in said if text[0].isdigit()}
    assert len(pids - {os.getpid()}) == 2
    shown = cli("show", "parent", "--json", "--store", path).json["resources"]
    assert [(each["kind"], each["state"]) for each in shown[2:]] == [("process", "released")]


@pytest.mark.contract("PLC-2")
async def test_a_pane_shows_its_transcript_on_a_server_that_is_not_the_users(
    path, tmux, tmp_path, monkeypatch
):
    tmux("-f", os.devnull, "new-session", "-d", "-s", "mine", "sleep 600")
    try:
        monkeypatch.setenv("TMUX", tmux("display", "-p", "#{socket_path},#{pid},0").strip())
        async with retinue.open(path, app=APP, placement="pane") as engine:
            lead = await engine.root("lead")
            child, _ = await holder(lead, tmp_path)
            ours = ("-L", f"retinue-{lead.id[:8]}")
            await eventually(lambda: "→ hold" in tmux(*ours, "capture-pane", "-p"))
            assert tmux("list-panes", "-a", "-F", "#{session_name}").split() == ["mine"]
            (tmp_path / "go").touch()
            assert (await lead.wait(child.id)).output == "Let go."
            await eventually(lambda: tmux(*ours, "list-sessions") == "")
    finally:
        tmux("kill-server")


@pytest.mark.contract("PLC-2")
async def test_a_pane_without_tmux_is_an_error(path, cli, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    cli.env["PATH"] = "/nowhere"
    assert "tmux" in cli("run", "1", "--app", APP, "--placement", "pane", status=2).err
    assert list(cli.folder.iterdir()) == []
    async with retinue.open(path, app=APP) as engine:
        with pytest.raises(retinue.MissingDependency, match="tmux"):
            await (await engine.root("lead")).delegate("Go.", placement="pane")


@pytest.mark.contract("RUN-1")
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"app": None, **placed.options}, "the tool whereabouts"),
        ({"tools": [os.getcwd]}, "the tool getcwd"),
        ({"deps": "another shop"}, "the deps"),
        ({"model": ScriptedModel(print, name="other")}, "the model other"),
        ({"model": ScriptedModel(print)}, "the model scripted"),
        ({"tools": [retinue.tool(name="pay")(os.getcwd)]}, "the tool pay"),
    ],
)
async def test_what_another_process_cannot_have_is_refused_before_the_spawn(path, options, named):
    async with retinue.open(path, **{"app": APP} | options) as engine:
        with pytest.raises(retinue.MissingDependency, match=named):
            await (await engine.root("lead")).delegate("Go.", placement="process")
    assert events(path, "child.added") == []


@pytest.mark.parametrize("placement", ["process", "remote"])
async def test_a_store_in_memory_has_no_other_places(placement):
    async with retinue.open(":memory:", app=APP) as engine:
        with pytest.raises(retinue.MissingDependency, match="store on disk"):
            await engine.root("lead", placement=placement)


@pytest.mark.parametrize(
    ("statement", "told"), [("raise OSError('not here')", "not here"), ("os._exit(1)", "ended")]
)
async def test_a_process_that_cannot_start_fails_the_run(path, repository, statement, told):
    name = f"fickle_{len(statement)}"
    source = f"import os\nfrom support.placed import options\nif os.getpid() != {os.getpid()}:"
    (repository / f"{name}.py").write_text(f"{source} {statement}")
    async with retinue.open(path, app=f"{name}:options") as engine:
        result = await (await engine.root("lead")).delegate("Go.", placement="process")
    assert (result.error_code, told in result.diagnostic) == ("placement_failed", True)
    assert (events(path, "model.requested"), working_in(repository)) == ([], [])


@pytest.mark.contract("REC-1", "REC-3")
async def test_a_killed_process_is_replaced_and_its_unsafe_call_is_not_repeated(
    path, tmp_path, cli
):
    async with retinue.open(path, app=APP) as engine:
        lead = await engine.root("lead")
        child, pid = await holder(lead, tmp_path, placement="process")
        os.kill(pid, signal.SIGKILL)
        assert "unknown" in (await lead.wait(child.id)).output
    assert (tmp_path / "held").read_text().split() == [str(pid)]
    assert len(events(path, "resource.released")) == 2
    assert replays(cli, path)


@pytest.mark.contract("REC-1", "REC-6", "ISO-2")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_process_finishes_its_tool_call_and_leaves_with_its_program(cli, path, tmp_path, number):
    cli.env["RETINUE_STORE"] = path
    first = cli.start(
        "spawn", tmp_path, "--label", "holder", "--app", APP, "--placement", "process"
    )
    wait_for(lambda: (tmp_path / "held").exists() and (tmp_path / "held").read_text())
    station = psutil.Process(int((tmp_path / "held").read_text()))
    first.signal(number)
    (tmp_path / "go").touch()
    first.wait()
    wait_for(lambda: not station.is_running() or station.status() == psutil.STATUS_ZOMBIE)

    cli("recover", "--app", APP)
    assert [event.data["outcome"] for event in events(path, "tool.finished")] == ["ok"]
    assert (agents(path)["holder"].status, working_in(cli.folder)) == ("completed", [])


@pytest.mark.contract("FLT-2")
async def test_a_close_that_is_cancelled_ends_its_processes(path, tmp_path):
    pids = []

    async def work():
        async with retinue.open(path, app=APP, drain_timeout=3600) as engine:
            pids.append((await holder(await engine.root("lead"), tmp_path, placement="process"))[1])

    task = asyncio.create_task(work())
    await eventually(lambda: pids)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(pids[0]).status() == psutil.STATUS_ZOMBIE


@pytest.mark.contract("PLC-5")
async def test_a_process_that_its_tool_blocks_is_stopped_all_the_same(path, tmp_path, monkeypatch):
    monkeypatch.setattr("retinue.engine.recovery.recoverer.UNRESPONSIVE_SECONDS", 0)
    (tmp_path / "block").touch()
    async with retinue.open(path, app=APP, drain_timeout=0) as engine:
        lead = await engine.root("lead")
        child, pid = await holder(lead, tmp_path, placement="process")
        await lead.stop(child.id)
        assert ((await lead.wait(child.id)).status, psutil.pid_exists(pid)) == ("killed", False)


@pytest.mark.contract("ISO-2")
def test_a_process_that_its_tool_blocks_does_not_outlive_its_program(cli, path, tmp_path):
    (tmp_path / "block").touch()
    (cli.folder / "hasty.py").write_text(
        "from support import placed\noptions = placed.options | {'drain_timeout': 0}"
    )
    flags = "--label", "holder", "--app", "hasty:options", "--placement", "process"
    program = cli.start("spawn", tmp_path, *flags, "--store", path)
    wait_for(lambda: (tmp_path / "held").exists() and (tmp_path / "held").read_text())
    assert int((tmp_path / "held").read_text()) != program.pid
    program.kill()
    wait_for(lambda: working_in(cli.folder) == [])


@pytest.mark.contract("PLC-2")
async def test_a_pane_that_is_closed_finishes_its_tool_call_first(path, tmux, tmp_path):
    async with retinue.open(path, app=APP, placement="pane") as engine:
        lead = await engine.root("lead")
        child, _ = await holder(lead, tmp_path)
        tmux("-L", f"retinue-{lead.id[:8]}", "kill-pane")
        (tmp_path / "go").touch()
        assert (await lead.wait(child.id)).output == "Let go."


@pytest.mark.contract("PLC-5", "ISO-2")
@pytest.mark.parametrize("slow_program", ["tmux", "env"])
async def test_a_stop_ends_a_pane_that_is_still_opening(
    path, repository, tmux, tmp_path, monkeypatch, slow_program
):
    """Until `tmux` has opened the pane and `env` has run in it, no process carries the token."""
    began, go = tmp_path / "began", tmp_path / "go"
    delay = f"touch {began}; until [ -e {go} ]; do sleep 0.01; done; sleep 0.3"
    script = f'{delay}; exec {shutil.which(slow_program)} "$@"'
    put_on_path(monkeypatch, tmp_path, slow_program, script)
    try:
        async with retinue.open(path, app=APP, placement="pane") as engine:
            lead = await engine.root("lead")
            child = await lead.spawn("Sleep.", label="sleeper")
            await eventually(began.exists)
            stopping = asyncio.create_task(lead.stop(child.id))
            if slow_program == "tmux":
                await eventually(lambda: events(path, "run.halted"))
                go.touch()
            await stopping
            assert working_in(repository) == []
    finally:
        go.touch()


@pytest.mark.contract("PLC-2", "ISO-2")
async def test_the_end_of_the_last_pane_waits_for_a_slow_tmux_server(
    path, repository, tmux, tmp_path
):
    async with retinue.open(path, app=APP, placement="pane") as engine:
        lead = await engine.root("lead")
        child, pid = await holder(lead, tmp_path)
        pane = psutil.Process(pid)
        (server := pane.parent()).suspend()
        try:
            (tmp_path / "go").touch()
            await eventually(lambda: pane.status() == psutil.STATUS_ZOMBIE)
        finally:
            threading.Timer(0.3, server.resume).start()
        await lead.wait(child.id)
        assert working_in(repository) == []


async def test_a_tmux_that_does_not_answer_fails_the_run(path, repository, tmp_path, monkeypatch):
    monkeypatch.setattr("retinue.adapters.placement.panes.ANSWER_SECONDS", 0.1)
    put_on_path(monkeypatch, tmp_path, "tmux", "exec sleep 600")
    async with retinue.open(path, app=APP, placement="pane") as engine:
        result = await (await engine.root("lead")).delegate("Go.")
    assert result.error_code == "placement_failed"
    assert "tmux did not answer" in result.diagnostic
    assert working_in(repository) == []
