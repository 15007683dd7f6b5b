"""Tests what the log says about changed files, commits and the people who ran commands."""

import os
import pwd
import socket
from hashlib import sha256

import pytest

import retinue
from retinue.adapters.host import worktree_history
from retinue.testing import call
from support.docs import PROJECT
from support.golden import restore
from support.repositories import sh
from support.script import Gate, Script, eventually, foreground
from support.stores import events

pytestmark = pytest.mark.contract("EVD-6")
TOOLS = ["Read", "Write", "Edit", "Bash"]
SECRET = f"two lines\nof {'secret' * 300}"
ANYTHING = retinue.Policy(mode="acceptEdits", allow=["Bash(git *)", "Bash(touch *)"])


def digest(content):
    return sha256(content).hexdigest()


def changes(store, agent):
    with retinue.read(store) as reader:
        assert reader.replay().ok
        return reader.changes(agent)


@retinue.tool(effect="write")
async def pay() -> str:
    return "Paid."


@retinue.tool(effect="read")
async def look() -> str:
    return "Nothing."


async def test_each_write_has_its_digests_and_other_calls_are_listed_beside_them(
    path, repository, cli
):
    (repository / "picture").write_bytes(b"\0\xff")
    model = Script(
        lead=[
            [call("Write", file_path="new", content="one"), call("look")],
            foreground("editor"),
            "",
        ],
        editor=[
            call("Edit", file_path="new", old_string="one", new_string="two"),
            call("Edit", file_path="new", old_string="absent", new_string="x"),
            call("Write", file_path="picture", content=""),
            *(call("Bash", command=each) for each in ("touch more", "ls", "rm new")),
            call("pay"),
            "Done.",
        ],
    )
    tools = [*TOOLS, pay, look]
    async with retinue.open(
        path, model=model, tools=tools, workspace=repository, policy=ANYTHING
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    found = changes(path, "lead")
    assert [
        (each.label, each.call, each.path, each.before, each.after) for each in found.files
    ] == [
        ("lead", 0, f"{repository}/new", None, digest(b"one")),
        ("editor", 0, f"{repository}/new", digest(b"one"), digest(b"two")),
        ("editor", 2, f"{repository}/picture", digest(b"\0\xff"), digest(b"")),
    ]
    assert [(each.tool, each.call) for each in found.other_calls] == [("Bash", 3), ("pay", 6)]
    assert changes(path, "editor").files == found.files[1:]
    assert digest(b"one") not in str(model.requests["editor"][-1].messages)
    printed = cli("audit", "changes", "lead", "--store", path).out
    assert "before (no file)" in printed and "touch more" in printed


@pytest.mark.parametrize(("hook", "outcome"), [("exit 2", "error"), ("sleep 600", "unknown")])
async def test_a_write_counts_however_the_hook_after_it_ends(path, repository, hook, outcome):
    model = Script(lead=[call("Write", file_path="new", content="one"), "Done."])
    config = {"hooks": [{"event": "PostToolUse", "command": f"touch hooked; {hook}"}]}
    async with retinue.open(
        path, model=model, tools=TOOLS, workspace=repository, policy=ANYTHING, config=config
    ) as engine:
        await (lead := await engine.root("lead")).submit("Go.")
        await eventually((repository / "hooked").exists)
        if outcome == "unknown":
            await lead.stop(lead.id)
        [finished] = await eventually(lambda: events(path, "tool.finished"))
    assert finished.data["outcome"] == outcome
    assert [each.after for each in changes(path, "lead").files] == [digest(b"one")]


async def test_a_worktree_lists_its_commits_on_any_branch_without_secrets(
    path, repository, monkeypatch
):
    monkeypatch.setattr(worktree_history, "COMMITS_LISTED", 2)
    commit = "git commit -q --allow-empty"
    script = f"{commit} -m one; {commit} -m two; git switch -qc other;"
    script += f"{commit} -F {repository}/message; git switch -q -"
    (repository / "message").write_text(f"Uses {SECRET}\n\nA body.")
    model = Script(worker=[call("Bash", command=script), gate := Gate()])
    options = {"workspace": repository, "policy": ANYTHING, "secrets": [SECRET]}
    async with retinue.open(path, model=model, tools=TOOLS, **options) as engine:
        lead = await engine.root("lead")
        await lead.delegate("Go.", label="idle", isolation="worktree")
        child = await lead.spawn("Go.", label="worker", isolation="worktree")
        await gate.reached.wait()
        assert [each.commit_count for each in changes(path, "lead").worktrees] == [None]
        gate.open()
        await lead.wait(child.id)
    [worktree] = changes(path, "lead").worktrees
    assert (worktree.label, worktree.base) == ("worker", sh(repository, "git rev-parse main"))
    assert worktree.commit_count == 3
    assert [(each.id, each.subject) for each in worktree.commits] == [
        (sh(repository, "git rev-parse other~1"), "two"),
        (sh(repository, "git rev-parse other"), "Uses [REDACTED]"),
    ]


def test_the_calls_of_a_format_1_store_are_listed_without_digests(path):
    restore("format-1-crashed", path)
    with retinue.read(path) as reader:
        found = [reader.changes(row.id) for row in reader.agents() if row.parent_id is None]
    assert not [file for each in found for file in each.files]
    assert None in {call.outcome for each in found for call in each.other_calls}


@pytest.mark.slow
def test_a_command_records_the_real_account_beside_the_name_that_it_was_given(cli, path):
    restore("format-1-crashed", path)
    cli.env |= {"RETINUE_STORE": path, "USER": "somebody", "LOGNAME": "somebody"}
    before = events(path)[-1].position
    first, second = cli("approvals", "--json").json
    cli("approve", first["id"], "--by", "manager")
    cli("deny", second["id"])
    cli("interrupt", "reader")
    cli("stop", "waiting")
    cli("import", PROJECT / "tests/data/logs/claude-code/single")
    erased = cli("erase", "retried", "--yes", "--by", "officer", "--json").json
    account = {"user": pwd.getpwuid(os.getuid()).pw_name, "host": socket.gethostname()}
    new = [each for each in events(path) if each.position > before]
    named = [each for each in new if "account" in each.data]
    assert [each.data["account"] for each in named] == [account] * len(named)
    assert {each.type for each in named} >= {
        *("approval.answered", "run.halted", "agent.stopped", "agent.imported", "tree.erased")
    }
    assert (named[0].data["by"], erased["by"], erased["account"]) == ("manager", "officer", account)
    assert "advance" not in {each.cause for each in named}
    assert cli("audit", "replay", "--json").json["ok"]


async def test_show_gives_the_numbers_that_request_and_explain_take(path, cli):
    model = Script(
        lead=[[call("look"), call("pay")], "Paid.", ["And again.", call("look")], "Done."]
    )
    async with retinue.open(path, model=model, tools=[pay, look]) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
        await lead.run("Again.")
        await lead.delegate("Go on.", label="fork", provider="fork")
    assert not [each for each in events(path) if "account" in each.data]
    with retinue.read(path) as reader:
        shown, forked = reader.transcript("lead"), reader.transcript("fork")
        assert [(each.step, each.calls) for each in shown.origins] == [
            *((None, ()), (0, (0, 1)), (None, (0, 1)), (1, ())),
            *((None, ()), (2, (2,)), (None, (2,)), (3, ())),
        ]
        assert reader.explain("lead", 1).call.name == "pay"
        assert reader.request("lead", 2).messages == shown.messages[:5]
        assert [each.time is None for each in forked.origins] == [True] * 8 + [False] * 2
    answered = events(path, "model.responded")[2]
    heading = f"assistant  {answered.time[:19]}Z · position {answered.position} · step 2"
    assert f"{heading}\n  And again.\n  call 2 → look" in cli("show", "lead", "--store", path).out
