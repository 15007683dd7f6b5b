"""Tests the DeepSeek Harness provider with the real program and a scripted model."""

import json
import threading

import pytest

from retinue.engine.effects.provider import LiveTask
from support.delegation import Real, steps
from support.model_server import Call, Failure, Reply
from support.rigs import deepseek as rig
from support.script import eventually

pytestmark = pytest.mark.contract("EXT-5")

WIDER = {"sandbox_permissions": "workspace-write", "justification": "The task needs it."}


@pytest.fixture
def harness(path, home, repository, monkeypatch):
    return Real(rig, path, home, repository, monkeypatch)


def results(seen):
    return [item.text for item in seen.messages if item.role == "tool"]


@pytest.mark.contract("EXT-6")
async def test_without_leave_it_only_reads_whatever_its_user_has_configured(
    harness, home, repository
):
    def open_everything():
        rig.configure(
            home,
            {"id": "sandbox-policy", "config": {"mode": "danger-full-access"}},
            {"id": "approval", "config": {"policy": "never"}},
            {"id": "tool-bash", "disabled": False},
        )

    calls = [
        Call("read", {"file_path": "notes.txt"}),
        Call("edit", {"file_path": "notes.txt", "old_string": "first", "new_string": "second"}),
        Call("write", {"file_path": "plain", "content": "text"}),
        Call("write", {"file_path": "escalated", "content": "text"} | WIDER),
        rig.shell("touch touched"),
    ]
    run = await harness.delegate(steps(calls, "Done."), prepare=open_everything, allows=False)
    assert (run.result.output, [tool for tool, _ in run.asked]) == ("Done.", ["work_unasked"])
    read, *refused = results(seen := run.server.requests[-1])
    assert "first" in read
    assert [text.startswith("Error") for text in refused] == [True] * 4
    assert {file.name for file in repository.iterdir()} == {".git", "notes.txt"}
    assert "first" in (repository / "notes.txt").read_text()
    assert not {"bash", "workflow", "web_fetch", "web_search"} & set(seen.tools)


@pytest.mark.contract("EXT-1")
async def test_the_prompt_stays_text_and_the_model_is_the_configured_one(harness):
    run = await harness.delegate(steps("Done."), "/compact", model="deepseek-v4-pro")
    (seen,) = run.server.requests
    assert (seen.prompt, seen.body["model"]) == ("/compact", "deepseek-v4-pro")


@pytest.mark.parametrize("tool", ["subagent", "subagent_fork"])
async def test_the_last_turn_decides_once_its_children_are_quiet(harness, repository, tool):
    waiting = threading.Event()

    def respond(seen):
        if any(item.text == "Help." for item in seen.messages):
            assert waiting.wait(30)
            wrote = any("denied" in text for text in results(seen))
            return "Helped." if wrote else [Call("write", {"file_path": "new", "content": ""})]
        if "Helped." in json.dumps(seen.body):
            return "Last."
        if seen.step:
            waiting.set()
            return "Waiting."
        return Reply([Call(tool, {"description": "d", "prompt": "Help."})], cached_tokens=4)

    run = await harness.delegate(respond, allows=False)
    usage, calls = run.result.usage, len(run.server.requests)
    assert (run.result.status, run.result.output) == ("completed", "Last.")
    assert (usage.input_tokens, usage.output_tokens) == (10 * calls, 5 * calls)
    assert (usage.cache_read_tokens, usage.cost_usd) == (4, None)
    assert not (repository / "new").exists()


async def test_a_model_call_that_it_repeats_is_counted_as_unanswered(harness, home):
    answers = iter([Failure(500), "Done."])
    run = await harness.delegate(
        lambda _: next(answers), prepare=lambda: rig.configure(home, disabled=rig.DISABLED[:-1])
    )
    assert (run.result.output, run.result.usage.unanswered_calls) == ("Done.", 1)


@pytest.mark.parametrize(
    ("answer", "stop_reason", "words"),
    [
        (Failure(400), "error", "scripted failure"),
        (Failure(400, "This model's maximum context length is 8 tokens"), "max-tokens", "context"),
        (Reply("Cut", finish="length"), "max-tokens", "max-tokens"),
        (Reply(" "), "error", "without an answer"),
    ],
)
async def test_a_run_without_an_answer_fails(harness, answer, stop_reason, words):
    result = (await harness.delegate(lambda _: answer)).result
    assert (result.status, result.stop_reason) == ("failed", stop_reason)
    assert words in result.diagnostic


@pytest.mark.contract("EXT-2")
async def test_a_cancel_keeps_the_last_whole_message(harness, monkeypatch):
    said, say = [], LiveTask.say
    monkeypatch.setattr(LiveTask, "say", lambda *given: said.append(say(*given)))
    first = ["Looking.", Call("read", {"file_path": "notes.txt"})]
    async with harness.open(steps(first, Reply("Half of it", then="hang"))) as run:
        job = await run.lead.start_job("Go.", provider="x")
        await eventually(lambda: said and len(run.server.requests) == 2)
        await run.lead.stop(job.id)
        result = await run.lead.wait(job.id)
    assert (result.stop_reason, result.output) == ("aborted", "Looking.")
    assert result.usage.total_tokens == 15
