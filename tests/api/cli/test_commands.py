import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

import retinue
from retinue.scenarios.format import library
from support.model_server import MODELS, ModelServer
from support.script import Gate, Script, background, foreground, wait_for
from support.stores import agents, edit, events

RETINUE = Path(sys.executable).parent / "retinue"
HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b[bold red]text\r"


@pytest.fixture
async def filled(cli, path):
    model = Script(
        lead=[[background("twin"), foreground("twin"), background(HOSTILE, HOSTILE)], HOSTILE]
    )
    async with retinue.open(path, model=model) as engine:
        await (await engine.root("lead")).run("Go.")
    cli.env["RETINUE_STORE"] = path
    return path


def test_the_demo_kills_a_real_process_and_finishes_its_tree(tmp_path):
    demo = subprocess.run(
        [RETINUE, "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    _, after_the_kill, finished = re.split(r"\n[23]\. ", demo.stdout)
    assert (after_the_kill.count("stranded"), finished.count("completed")) == (3, 7)
    assert "stone-and-stream at 19.90" in finished and "hill-dairy at 74.00" in finished
    assert "all verified" in finished and "no divergence" in finished
    assert (demo.stderr, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.slow
def test_the_json_has_the_promised_keys(cli, filled):
    rows = cli("agents", "--json").json
    assert [row["label"] for row in rows] == ["lead", "twin", "twin", HOSTILE]
    assert " ".join(rows[0]) == (
        "id parent_id root_id depth label agent_type mode provider placement activity status"
        " stop_reason has_children usage worktree external_id diagnostic waiting_for started_at"
        " updated_at metadata"
    )
    assert " ".join(cli("show", "lead", "--json").json["results"][0]) == (
        "agent_id run_id status stop_reason output structured error_code diagnostic usage worktrees"
        " steered_with"
    )
    lines = cli("events", "--json").out.splitlines()
    assert len(lines) == len(events(filled))
    assert (
        " ".join(json.loads(lines[0]))
        == "position root stream version type schema time commit cause hash data"
    )
    assert [row["id"] for row in cli("agents", rows[1]["id"][:6], "--json").json] == [rows[1]["id"]]


@pytest.mark.contract("DATA-6")
@pytest.mark.parametrize(
    "command",
    [
        ["agents"],
        ["show", "lead"],
        ["show", HOSTILE],
        ["events"],
        ["audit", "request", HOSTILE],
        ["audit", "explain", HOSTILE],
        ["audit", "cite", "lead"],
    ],
    ids=range(7),
)
def test_what_agents_wrote_is_shown_and_never_obeyed(cli, filled, command):
    out = cli(*command).out
    assert not set(out) & set("\x1b\x07\x9b\r")
    assert "[bold red]" in out


async def test_events_can_be_filtered_and_followed(cli, filled):
    last = events(filled, "run.ended", "lead")[0]
    filtered = cli(
        "events", "--agent", "lead", "--type", "run.ended", "--after", last.position - 1, "--json"
    )
    assert filtered.json["hash"] == last.hash
    following = cli.start("events", "--follow", "--after", last.position - 1)
    wait_for(lambda: following.out)
    async with retinue.open(filled) as engine:
        await engine.root("another")
    wait_for(lambda: following.out.count("\n") == 5)
    assert following.signal(2).wait().status == 130


@pytest.mark.contract("LOG-4", "LIST-3")
@pytest.mark.slow
def test_rebuild_changes_nothing_and_names_what_is_damaged(cli, filled):
    before = cli("agents", "--json").out
    assert cli("rebuild", "--json").json == {
        "events": len(events(filled)),
        "agents": 4,
        "damaged": [],
    }
    assert cli("agents", "--json").out == before
    bad = agents(filled)[HOSTILE].id
    edit(filled, bad, 3, b'{"root"', b"junk")
    assert bad in cli("rebuild", status=1).err
    assert cli("agents").out.count("damaged") == 1
    assert cli("events").out.count("(unreadable)") == 1
    assert "cannot be read" in cli("show", bad, status=1).err


@pytest.mark.contract("LOG-6", "LOG-8")
@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        (["run", "Go."], 2, "--model"),
        (["run", "Go.", "--model", "gpt-4o"], 2, "names no provider"),
        (["run", "Go.", "--model", "nobody:gpt"], 2, "nobody"),
        (["run", "Go.", "--model", MODELS["anthropic"]], 2, "ANTHROPIC_API_KEY"),
        (["run", "", "--model", MODELS["chat"]], 2, "empty"),
        (["run", "-", "--model", MODELS["chat"]], 2, "message_bytes"),
        (["run", "Go.", "--model", MODELS["chat"], "--app", "absent:tools"], 2, "absent"),
        (["run", "Go.", "--model", MODELS["chat"], "--store", "absent/store.db"], 3, "no folder"),
        (["run", "Go.", "--model", MODELS["chat"], "--store", "."], 3, "is a folder"),
        (["run", "Go.", "--model", MODELS["chat"], "--store", "mysql://db/x"], 2, "postgresql://"),
        (["run", "Go.", "--model", MODELS["chat"], "--root", " "], 2, "name"),
        (["run", "Go.", "--model", MODELS["chat"], "--key", ""], 2, "key"),
        (["run", "Go.", "--model", "openai-chat:home-made", "--max-cost", "1"], 2, "price"),
        (["spawn", "Go.", "--model", MODELS["chat"], "--provider", "nobody"], 2, "nobody"),
        (["spawn", "Go.", "--model", MODELS["chat"], "--label", ""], 2, "label"),
        (["spawn", "Go.", "--model", MODELS["chat"], "--max-agents", "0"], 2, "room"),
        (["run", "Go.", "--model", MODELS["chat"], "--store", "host=db password=x"], 2, "URL"),
        (["scenario", "absent.yaml"], 2, "absent.yaml"),
        *(([command], 3, "no store") for command in ("agents", "events", "rebuild", "recover")),
        *(([command, "x"], 3, "no store") for command in ("show", "stop", "interrupt")),
        (["send", "x", "Hello."], 3, "no store"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
@pytest.mark.slow
def test_bad_input_gets_one_line_and_creates_nothing(cli, arguments, status, named):
    with ModelServer(lambda seen: "Never asked.") as server:
        cli.env |= {
            name: value for name, value in server.env.items() if name != "ANTHROPIC_API_KEY"
        }
        failed = cli(*arguments, status=status, stdin=b"x" * 5_000_000 if "-" in arguments else b"")
    assert (failed.out, failed.err.count("\n"), list(cli.folder.iterdir())) == ("", 1, [])
    assert named in failed.err


def test_a_wrong_url_is_status_three_and_hides_its_password(cli, cluster):
    url = cluster.new_database()
    failed = cli("agents", "--store", url + "_absent", status=3)
    assert "does not exist" in failed.err and url.split("@")[0] not in failed.err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        *(([command, "nobody"], "no agent") for command in ("agents", "show", "stop", "interrupt")),
        (["send", "nobody", "Hello."], "no agent"),
        (["send", "twin", "Hello."], "several agents"),
        (["send", "lead", "Hello."], "scripted"),
        (["events", "--type", "run.over"], "run.ended"),
    ],
)
def test_an_unknown_or_unusable_agent_changes_nothing(cli, filled, arguments, named):
    before = events(filled)
    assert named in cli(*arguments, status=2).err
    assert events(filled) == before


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.mark.contract("LOG-6")
def test_the_default_store_ignores_itself_and_is_shared_by_worktrees(cli, tmp_path):
    main = cli.folder
    git(main, "init")
    git(main, "commit", "--allow-empty", "-m", "Start")
    git(main, "worktree", "add", tmp_path / "linked")
    cli.folder = tmp_path / "linked" / "deep"
    cli.folder.mkdir()
    with ModelServer(lambda seen: "Fine.") as server:
        cli.env |= server.env
        cli("run", "Go.", "--model", MODELS["chat"], "--root", "lead")
    cli.folder = main
    assert [row["label"] for row in cli("agents", "--json").json] == ["lead"]
    assert git(main, "status", "--porcelain") == ""


def test_scenario_reports_each_file_and_fails_if_one_does(cli, path):
    good = next(file for file in library() if file.stem == "background-child")
    (bad := cli.folder / "bad.yaml").write_text(
        good.read_text().replace("finder: completed", "finder: failed")
    )
    report = cli("scenario", good, bad, "--store", path, "--json", status=1).json
    assert [verdict["ok"] for verdict in report["scenarios"]] == [True, False]
    assert len(events(path, "agent.spawned")) == 4


def test_run_shows_the_live_tree_on_a_terminal(cli):
    ours, theirs = pty.openpty()
    screen = bytearray()

    def respond(seen):
        while b"thinking" not in screen:
            screen.extend(os.read(ours, 4096))
        return "The answer."

    with ModelServer(respond) as server:
        command = [RETINUE, "run", "Go.", "--model", MODELS["chat"], "--root", "lead"]
        env = cli.env | server.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
        run = subprocess.run(
            command, cwd=cli.folder, env=env, stdout=subprocess.PIPE, stderr=theirs, check=True
        )
    os.close(theirs)
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen.extend(chunk)
    os.close(ours)
    assert run.stdout == b"The answer.\n"
    assert re.search(rb"lead.*thinking.*lead.* 15 .*completed", bytes(screen), re.DOTALL)


def test_an_empty_git_folder_above_is_no_repository(cli):
    (cli.folder.parent / ".git").mkdir()
    assert f"{cli.folder}/.retinue/store.db" in cli("agents", status=3).err


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out == f"retinue {version('retinue')}\n"


async def test_interrupt_says_that_a_one_shot_child_must_be_stopped_instead(cli, path):
    async with retinue.open(path, model=Script(job=[gate := Gate()])) as engine:
        await (await engine.root("lead")).start_job("Go.", label="job")
        await gate.reached.wait()
    assert (
        "cannot be interrupted. Use `retinue stop`" in cli("interrupt", "job", "--store", path).out
    )
    assert "has no turn to interrupt" in cli("interrupt", "lead", "--store", path).out
