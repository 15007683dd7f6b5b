"""Tests the DeepSeek Harness provider against a scripted stand-in for the program."""

import sys

import pytest

from retinue.adapters.providers.deepseek import default_command
from retinue.domain.errors import MissingDependency
from support.delegation import recite

pytestmark = pytest.mark.contract("EXT-5")
ANSWERED = {"id": "$id", "result": {}}


def event(kind, session="$session", **data):
    params = {"sessionId": session, "event": {"type": kind, "data": data}}
    return {"method": "session.event", "params": params}


def turn(text, kind="completed", session="$session"):
    message = {"content": [{"type": "text", "text": text}]}
    said = [event("assistant/message", session, message=message)] if text else []
    return [event("turn/start", session), *said, event("turn/end", session, reason={"kind": kind})]


@pytest.fixture
def harness(tmp_path):
    opening = [None, ANSWERED, None, ANSWERED, None]
    return lambda *messages: recite(tmp_path, "deepseek", [*opening, *messages])


@pytest.mark.parametrize(
    ("ending", "stop_reason"),
    [
        ([*turn(""), ANSWERED], "error"),
        ([*turn("No.", "blocked"), ANSWERED], "refusal"),
        ([*turn("So", "aborted"), ANSWERED], "aborted"),
        ([*turn("So", "something-new"), ANSWERED], "error"),
        ([*turn("Never ended")[:-1], ANSWERED], "error"),
        ([{"id": "$id", "error": {"message": "the agent broke"}}], "error"),
        ([], "error"),
    ],
)
async def test_an_earlier_success_does_not_save_a_run(harness, ending, stop_reason):
    assert (await harness(*turn("Done."), *ending)).result.stop_reason == stop_reason


async def test_a_turn_of_one_of_its_children_decides_nothing(harness):
    result = (await harness(*turn("Done."), *turn("Oh.", "error", "child"), ANSWERED)).result
    assert (result.status, result.output) == ("completed", "Done.")


async def test_broken_arguments_do_not_end_a_run_and_a_compaction_is_counted(harness):
    usage = {"inputTokens": 1, "cacheReadTokens": 2, "cacheWriteTokens": 4, "outputTokens": 8}
    broken = event("tool/call", name="read", arguments='{"file')
    run = await harness(broken, event("compaction/summary", usage=usage), *turn("Done."), ANSWERED)
    assert (run.result.status, run.result.usage.total_tokens) == ("completed", 15)


@pytest.mark.contract("EXT-6")
async def test_any_request_of_its_own_is_refused(harness):
    run = await harness({"id": "q", "method": "approval/request"}, None)
    assert (run.heard[-1]["id"], "error" in run.heard[-1], run.asked[1:]) == ("q", True, [])


def test_a_missing_program_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepseek_harness_runtime", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MissingDependency, match=r"pip install 'retinue\[deepseek\]'"):
        default_command()
