"""Tests the keys of each command's JSON. `json_keys.txt` may gain lines, but never lose one."""

import json
import signal
from pathlib import Path

import pytest
import typer

from retinue.cli import application
from retinue.scenarios.format import library
from support.docs import PROJECT
from support.golden import restore
from support.model_server import MODELS, Call, ModelServer
from support.placed import start_worker
from support.repositories import make_repository
from support.script import wait_for
from support.stores import edit, events
from support.viewer import Served

pytestmark = pytest.mark.slow

# Under these keys is a user's own JSON, or an event's body, which has a schema of its own.
NOT_OURS = {"arguments", "data", "metadata", "parameters", "recorded", "replayed", "structured"}
NOT_OURS |= {"schema"}
NO_JSON_OF_ITS_OWN = {"mcp", "sql"}
CLERK = "---\nname: clerk\ndescription: Counts.\n---\nCount.\n"
FULL_CLERK = """---
name: clerk
description: Counts.
memory: project
mcpServers: [{books: {command: serve}}]
hooks: {Stop: [{hooks: [{type: command, command: check}]}]}
---
Count.
"""


def keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            if key not in NOT_OURS and not path.endswith(".changed_arguments[]"):
                yield from keys(inner, f"{path}.{key}")


def commands(command, *words):
    below = getattr(command, "commands", {})
    found = [each for word, inner in below.items() for each in commands(inner, *words, word)]
    is_one_too = words and getattr(command, "invoke_without_command", False)
    return [*found, " ".join(words)] if is_one_too or not found else found


class Collected:
    """Runs commands with --json, and keeps a line for each key that they print."""

    def __init__(self, cli):
        self.cli, self.lines = cli, set()

    def __call__(self, command, *arguments, status=0):
        out = self.cli(*command.split(), *arguments, "--json", status=status).out
        values = map(json.loads, out.splitlines() if command == "events" else [out])
        self.add(command, *(values := list(values)))
        return values[0]

    def add(self, command, *values):
        self.lines |= {f"{command}: {key}" for value in values for key in keys(value)}


def read_a_store(run):
    for agent in ("talker", "hooks", "stopper", "isolated", "long-conversation"):
        store = "unfinished.db" if agent in ("stopper", "isolated") else "finished.db"
        run("show", agent, "--store", store)
        run("audit request", agent, "--store", store)
    for store in ("unfinished.db", "finished.db"):
        run.cli.env["RETINUE_STORE"] = store
        for command in ("agents", "events", "approvals", "audit verify", "stats"):
            run(command)
        run("team", "crew")
    for by in ("root", "agent-type", "model", "tool", "day", "project", "metadata.customer"):
        run("stats", "--by", by)
    run("search", "e")
    for form in ("jsonl", "parquet", "otlp", "html"):
        run(f"export {form}", form)
    run("audit explain", "held clerk", "--store", "unfinished.db")
    run("audit explain", "grant", "--call", "0", "--store", "unfinished.db")
    run("audit cite", "types", "--store", "unfinished.db")
    run(
        "audit replay",
        "--deny",
        "refund",
        "--deny",
        "publish",
        "--store",
        "unfinished.db",
        status=1,
    )
    sign, checked = ("--sign", "key"), ("--checkpoint", "checkpoint")
    run("audit keygen", "key")
    run("audit checkpoint", "checkpoint", *sign)
    run("export tree", "talker", "talker.jsonl", *sign, *checked)
    run("audit verify", *checked)
    served = Served(run.cli, "finished.db")
    run.add("ui", served.process.json)


def change_a_store(run):
    run.cli.env["RETINUE_STORE"] = "unfinished.db"
    run("migrate")
    run("recover", "--dry-run", status=1)
    first, second = run("approvals")
    run("approve", first["id"])
    run("deny", second["id"])
    run("interrupt", "reader")
    run("stop", "waiting")
    run("erase", "retried", "--yes")
    run("rebuild")
    run("audit verify")
    (empty := run.cli.folder / "empty.jsonl").touch()
    run("import", PROJECT / "tests/data/logs/claude-code/single", empty)
    run("archive", "archive", "--older-than", "0s", "--yes")
    run("copy", "copied.db")


def respond(seen):
    write = Call("Write", {"file_path": "new", "content": "New."})
    commit = Call("Bash", {"command": "git commit --allow-empty -m New"})
    return [write, commit] if (seen.prompt, seen.step) == ("Commit.", 0) else "Done."


def branch_a_tree(run):
    run("branch", "coder", "--into", "same.db")
    run("branch", "coder", "--into", "changed.db", "--instructions", "Be brief.")
    run("diff", "coder", "--other-store", "changed.db")
    run("diff", "coder", "lead")
    for command in ("show", "audit explain", "audit changes"):
        run(command, "coder", "--store", "changed.db")


def run_agents(run):
    make_repository(run.cli.folder)
    run.cli.env["RETINUE_STORE"] = "new.db"
    with ModelServer(respond) as server:
        run.cli.env |= server.env | {"RETINUE_MODEL": MODELS["chat"]}
        run("run", "Go.", "--root", "lead")
        run("spawn", "Go.", "--label", "child")
        run("send", "child", "More.")
        run("send", "child", "Later.", "--no-wait")
        run("recover")
        run("send", "child", "At last.", "--no-wait")
        run("stop", "child")
        run("resume", "child")
        run("set-model", "lead", MODELS["chat"])
        changing = ("--isolation", "worktree", "--permission-mode", "acceptEdits")
        run("spawn", "Commit.", "--root", "coder", "--allow", "Bash(git *)", *changing)
        run("audit changes", "coder")
        branch_a_tree(run)
        run("run", "Commit.")
        [kept] = run("worktrees")
        for command in ("diff", "merge", "remove"):
            run(f"worktrees {command}", kept["agent_id"])
        worker = start_worker(run.cli, "new.db")
        run("spawn", "Go.", "--placement", "remote")
        wait_for(lambda: "run.ended" in worker.err)
        run.add("worker", *map(json.loads, worker.signal(signal.SIGTERM).wait().err.splitlines()))

    answer = events(store := str(run.cli.folder / "new.db"), "run.ended")[0]
    edit(store, answer.stream, answer.version, b'"completed"', b'"failed"')
    run("audit verify", status=1)
    run("audit replay", status=1)
    run("copy", "damaged.db", status=1)


def end_waits(run):
    app = ("--app", "support.waiting_programs:APP")
    run.cli.env |= {"RETINUE_STORE": "waits.db", "PYTHONPATH": str(PROJECT / "tests")}
    del run.cli.env["RETINUE_MODEL"]
    for kind, advice in (("question", "retinue answer"), ("refund", "retinue approve")):
        process = run.cli.start("run", kind, "--root", kind, "--defer-approvals", *app)
        wait_for(lambda process=process, advice=advice: advice in process.err)
        process.signal(signal.SIGINT).wait()
    run("branch", "question", "--into", "asking.db", "--effects", "run", *app, status=1)
    run("answer", run("questions")[0]["id"], "12")
    run("signal", "question", "delivered")
    run("approve", run("approvals")[0]["id"], "--arguments", '{"cents": 100}')
    run("recover", *app)
    for root in ("question", "refund"):
        run("show", root)
        run("audit explain", root, "--call", "0")


def use_no_store(run):
    del run.cli.env["RETINUE_STORE"]
    (folder := run.cli.folder / ".claude" / "agents").mkdir(parents=True)
    (folder / "clerk.md").write_text(FULL_CLERK)
    (folder / "twin.md").write_text(CLERK)
    (folder / "off.md").write_text(CLERK.replace("clerk", "off\ndisabled: true"))
    (folder / "broken.md").write_text("---\nname: broken\n")
    run("trust")
    run("definitions")
    run("definitions", "clerk")
    run("demo")
    [scenario] = [each for each in library() if each.stem == "structured-missing"]
    run("scenario", scenario)
    (wrong := run.cli.folder / "wrong.yaml").write_text(
        "{name: wrong, prompt: Go., agents: {root: [say: Done.]}, expect: {status: {root: failed}}}"
    )
    run("simulate", wrong, status=1)


def test_every_command_prints_the_keys_that_are_on_file(cli):
    restore("format-1", str(cli.folder / "finished.db"))
    restore("format-1-crashed", str(cli.folder / "unfinished.db"))
    run = Collected(cli)
    for use in (read_a_store, change_a_store, run_agents, end_waits, use_no_store):
        use(run)
    on_file = Path(__file__).with_name("json_keys.txt").read_text().splitlines()
    assert sorted(run.lines) == on_file
    every_command = set(commands(typer.main.get_command(application())))
    assert {line.partition(":")[0] for line in on_file} == every_command - NO_JSON_OF_ITS_OWN
