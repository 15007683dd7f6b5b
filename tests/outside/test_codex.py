"""Tests the Codex provider with the real program and a scripted model."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

import retinue
from support import mcp_server, model_server
from support.model_server import Call, Failure, ModelServer, Reply
from support.rigs import codex as rig
from support.rigs.codex import Commentary, Final
from support.rigs.runs import Runs

pytestmark = pytest.mark.contract("EXT-4")


@pytest.fixture
def runs(path, tmp_path):
    (tmp_path / "work").mkdir()
    return Runs(path, tmp_path / "work")


@pytest.fixture
def server():
    with ModelServer(lambda seen: server.steps[seen.step]) as server:
        yield server


@pytest.fixture
def table(home, server, monkeypatch):
    table, env = rig.set_up(home, server)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return table


def configure(home, before="", after=""):
    file = home / ".codex/config.toml"
    file.write_text(f"{before}\n{file.read_text()}\n{after}\n")


async def test_the_final_answer_wins_and_commentary_is_only_recorded(runs, server, table):
    server.steps = [Reply([Commentary("Looking."), Final("Found."), "Bye."], cached_tokens=4)]
    result = await runs.delegate(table | {"model": "other"}, "/status --help")
    assert (result.status, result.output) == ("completed", "Found.")
    assert runs.said == ["Found.", "Bye."]
    assert runs.did == [("commentary", {"text": "Looking."})]
    assert result.usage == retinue.Usage(10, 4, 0, 5, None)
    [seen] = server.requests
    assert (seen.body["model"], seen.messages[-1].text) == ("other", "/status --help")
    assert len(runs.progress("external_id")) == 1


async def test_commentary_alone_is_no_answer(runs, server, table):
    server.steps = [[Commentary("Looking.")]]
    result = await runs.delegate(table)
    assert (result.stop_reason, result.output) == ("error", "")
    assert "without an answer" in result.diagnostic


@pytest.mark.parametrize(
    ("answer", "stop_reason", "evidence"),
    [
        (Reply("Half", finish="length"), "max-tokens", "max_output_tokens"),
        (Reply("Half", finish="refusal"), "refusal", "content_filter"),
        (Failure(400, "no such model"), "error", "no such model"),
    ],
)
async def test_a_failed_turn_says_why(runs, server, table, answer, stop_reason, evidence):
    server.steps = [answer]
    result = await runs.delegate(table)
    assert result.stop_reason == stop_reason and evidence in result.diagnostic


async def test_a_full_context_is_max_tokens(runs, server, table, monkeypatch):
    error = {"code": "context_length_exceeded", "message": "Too long."}
    failed = {"type": "response.failed", "response": {"id": "resp_1", "error": error}}
    monkeypatch.setitem(model_server.WRITERS, "responses", lambda *_: ([], [failed]))
    server.steps = ["Unsent."]
    result = await runs.delegate(table)
    assert (result.stop_reason, result.usage.total_tokens) == ("max-tokens", 0)


@pytest.mark.contract("EXT-6")
@pytest.mark.parametrize("allowed", [True, False])
async def test_it_asks_whatever_its_configuration_says(runs, server, table, home, allowed):
    configure(
        home,
        'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
        'approvals_reviewer = "auto_review"',
    )
    script = """echo 'a b' "$((1 + 1))" > ran"""
    server.steps = [[rig.write(runs.workspace / "new", "text")], [rig.shell(script)], "Over."]
    result = await runs.delegate(table, allow=lambda _: allowed)
    assert result.output == "Over."
    assert runs.asked[0][0] == "Write" and runs.asked[1:] == [("Bash", {"command": script})]
    made = {file.name: file.read_text() for file in runs.workspace.iterdir()}
    assert made == ({"new": "text\n", "ran": "a b 2\n"} if allowed else {})
    assert [tool for tool, _ in runs.did] == (["Write", "Bash"] if allowed else [])


@pytest.mark.contract("EXT-6")
async def test_a_patch_needs_every_file_allowed_and_the_target_of_a_move(runs, server, table):
    (runs.workspace / "b").write_text("old\n")
    move = ("*** Update File: b", "*** Move to: c", "@@", "-old", "+new")
    server.steps = [[rig.patch("*** Add File: a", "+text", *move)], "Over."]
    await runs.delegate(table, allow=lambda asked: not asked.arguments["file_path"].endswith("/c"))
    assert runs.files == [("Write", "a"), ("Edit", "b"), ("Write", "c")]
    assert [file.name for file in runs.workspace.iterdir()] == ["b"]


@pytest.mark.contract("EXT-6")
async def test_an_allowed_command_has_no_terminal_to_type_into(runs, server, table):
    server.steps = [[Call("exec_command", {"cmd": "sh", "tty": True})], "Over."]
    await runs.delegate(table)
    assert not runs.asked and "disabled" in server.requests[-1].messages[-1].text


@pytest.mark.contract("EXT-6")
@pytest.mark.parametrize("allowed", [True, False])
async def test_a_tool_of_its_own_mcp_server_is_asked_about(runs, server, table, home, allowed):
    configure(
        home,
        after=f'[mcp_servers.calc]\nrequired = true\ndefault_tools_approval_mode = "prompt"\n'
        f'command = "{sys.executable}"\nargs = ["{mcp_server.__file__}"]',
    )
    server.steps = [[Call("mcp__calc.add", {"a": 40_000, "b": 2})], "Over."]
    await runs.delegate(table, allow=lambda _: allowed)
    assert runs.asked == [("mcp__calc__add", {"a": 40_000, "b": 2})]
    assert ("40002" in server.requests[-1].messages[-1].text) == allowed


async def test_an_allowed_command_can_write_at_its_first_try(runs, server, table):
    server.steps = [[rig.shell("touch made; true")], "Over."]
    await runs.delegate(table)
    assert (runs.workspace / "made").exists()


async def test_it_does_not_come_to_trust_the_project(runs, server, table, home):
    subprocess.run(["git", "init", "--quiet", runs.workspace], check=True)
    (runs.workspace / ".codex").mkdir()
    (runs.workspace / ".codex/config.toml").write_text('model = "of-the-project"')
    server.steps = ["Over."]
    await runs.delegate(table)
    assert server.requests[0].body["model"] == "scripted"
    assert "trust" not in (home / ".codex/config.toml").read_text()


async def test_its_own_sub_agent_asks_and_spends_but_does_not_answer(runs, server, table):
    def respond(seen):
        if any(item.text == "Help." for item in seen.messages):
            return [Final("Helped.")] if seen.step else [rig.shell("touch helped; true")]
        if seen.step == 1:
            helper = json.loads(seen.messages[-1].text)["agent_id"]
            return [Call("multi_agent_v1.wait_agent", {"targets": [helper]})]
        return "Over." if seen.step else [Call("multi_agent_v1.spawn_agent", {"message": "Help."})]

    server.respond = respond
    result = await runs.delegate(table)
    assert (result.output, runs.said) == ("Over.", ["Over."])
    assert runs.asked == [("Bash", {"command": "touch helped; true"})]
    assert (runs.workspace / "helped").exists()
    assert (len(server.requests), result.usage.total_tokens) == (5, 75)


@pytest.mark.contract("EXT-2")
async def test_a_cancel_keeps_the_partial_output(runs, server, table, monkeypatch):
    whole = model_server.WRITERS["responses"]

    def unfinished(*given):
        events, ending = whole(*given)
        return events[:-1], ending

    monkeypatch.setitem(model_server.WRITERS, "responses", unfinished)
    server.steps = [Reply([Commentary("Looking."), "Half of it"], then="hang")]
    result = await runs.stopped_after("Half of it", table, monkeypatch)
    assert (result.stop_reason, result.output) == ("aborted", "Half of it")
    await asyncio.to_thread(server.wait_until, lambda: not server.connections)


async def test_an_allowed_command_runs_in_its_sandbox(runs, server, table):
    server.steps = [[rig.shell("readlink /proc/self/ns/mnt > seen")], "Over."]
    await runs.delegate(table)
    seen = (runs.workspace / "seen").read_text().strip()
    assert (seen[:4], seen == str(Path("/proc/self/ns/mnt").readlink())) == ("mnt:", False)
