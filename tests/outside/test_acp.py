"""Tests the ACP provider with a real agent, codex-acp, and a scripted model."""

import asyncio

import pytest

import retinue
from support.model_server import Failure, ModelServer, Reply
from support.rigs import acp as rig
from support.rigs.codex import patch
from support.rigs.runs import Runs

pytestmark = pytest.mark.contract("EXT-3")


@pytest.fixture
def runs(path, tmp_path):
    (tmp_path / "work").mkdir()
    return Runs(path, tmp_path / "work")


@pytest.fixture
def server():
    def respond(seen):
        return server.steps[seen.step] if rig.is_the_task(seen) else '{"title": "A title"}'

    with ModelServer(respond) as server:
        yield server


@pytest.fixture
def table(home, server, monkeypatch):
    table, env = rig.set_up(home, server)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    return table


async def test_the_last_message_is_the_answer_and_a_warning_is_none(runs, server, table):
    server.steps = [Reply(["Looking.", "Found."], cached_tokens=4)]
    result = await runs.delegate(table)
    assert (result.status, result.output) == ("completed", "Found.")
    assert runs.said == ["Looking.", "Found."]
    assert result.usage == retinue.Usage(10, 4, 0, 5, None)
    assert len(runs.progress("external_id")) == 1 and not server.refused


async def test_a_prompt_that_begins_with_a_slash_reaches_the_model(runs, server, table):
    server.steps = ["Over."]
    assert (await runs.delegate(table, " /status")).output == "Over."
    [seen] = filter(rig.is_the_task, server.requests)
    assert seen.messages[-1].text == " /status"


async def test_the_model_is_chosen(runs, server, table):
    server.steps = ["Over."]
    assert (await runs.delegate(table | {"model": "gpt-6.2-sol"})).output == "Over."
    [seen] = filter(rig.is_the_task, server.requests)
    assert seen.body["model"] == "gpt-6.2-sol"


async def test_a_model_that_it_does_not_offer_is_an_error(runs, server, table):
    result = await runs.delegate(table | {"model": "unheard-of"})
    assert result.stop_reason == "error" and not server.requests
    assert "set_config_option failed" in result.diagnostic


async def test_a_model_error_is_no_success(runs, server, table):
    server.steps = [Failure(400, "no such model")]
    result = await runs.delegate(table)
    assert result.stop_reason == "error" and "no such model" in result.diagnostic


@pytest.mark.contract("EXT-6")
async def test_it_asks_though_it_was_started_with_full_access(runs, server, table, monkeypatch):
    monkeypatch.setenv("INITIAL_AGENT_MODE", "agent-full-access")
    table["env"].append("INITIAL_AGENT_MODE")
    script = """echo 'a b' "$((1 + 1))" > ran"""
    server.steps = [[rig.write(runs.workspace / "new", "text")], [rig.shell(script)], "Over."]
    assert (await runs.delegate(table)).output == "Over."
    calls = [("Write", {"file_path": str(runs.workspace / "new")}), ("Bash", {"command": script})]
    assert runs.asked == runs.did == calls
    made = {file.name: file.read_text() for file in runs.workspace.iterdir()}
    assert made == {"new": "text\n", "ran": "a b 2\n"}


@pytest.mark.contract("EXT-6")
async def test_a_denied_command_does_not_run_and_ends_its_turn(runs, server, table):
    server.steps = [[rig.shell("touch ran")], "Over."]
    result = await runs.delegate(table, allow=lambda _: False)
    assert runs.asked == [("Bash", {"command": "touch ran"})]
    assert not runs.did and not list(runs.workspace.iterdir())
    assert result.stop_reason == "aborted" and "denied" in result.diagnostic


@pytest.mark.contract("EXT-6")
async def test_a_patch_needs_every_file_allowed_and_the_target_of_a_move(runs, server, table):
    (runs.workspace / "b").write_text("old\n")
    move = ("*** Update File: b", "*** Move to: c", "@@", "-old", "+new")
    server.steps = [[patch("*** Add File: a", "+text", *move)], "Over."]
    await runs.delegate(table, allow=lambda asked: not asked.arguments["file_path"].endswith("/c"))
    assert runs.files == [("Write", "a"), ("Edit", "b"), ("Edit", "c")]
    assert [file.name for file in runs.workspace.iterdir()] == ["b"]


@pytest.mark.contract("EXT-2")
async def test_a_cancel_keeps_the_partial_output(runs, server, table, monkeypatch):
    server.steps = [Reply("Half of it", then="hang")]
    result = await runs.stopped_after("Half of it", table, monkeypatch)
    assert (result.stop_reason, result.output) == ("aborted", "Half of it")
    await asyncio.to_thread(server.wait_until, lambda: not server.connections)
