"""Tests the Codex provider against a scripted stand-in for the program."""

import sys

import pytest

from retinue.adapters.providers import codex
from retinue.domain.errors import MissingDependency
from support.rigs.runs import Runs
from support.rigs.stand_in import heard, stand_in

pytestmark = pytest.mark.contract("EXT-4")

OPENED = {"thread": {"id": "t"}, "approvalPolicy": "untrusted", "approvalsReviewer": "user"}


@pytest.fixture
def runs(path, tmp_path):
    return Runs(path, tmp_path)


def note(method, thread="t", **params):
    return {"method": method, "params": {"threadId": thread, **params}}


def request(method, **params):
    return note(method, **params) | {"id": method}


def message(text, phase=None, thread="t"):
    item = {"type": "agentMessage", "id": text, "text": text, "phase": phase}
    return note("item/completed", thread, item=item)


def end(status="completed", thread="t", **turn):
    return note("turn/completed", thread, turn={"status": status, **turn})


def table(runs, *messages, opened=OPENED):
    script = {
        "initialize": [{"result": {}}],
        "thread/start": [{"result": opened}],
        "turn/start": [{"result": {"turn": {"id": "u"}}}, *messages],
    }
    return {"kind": "codex", "command": stand_in(runs.workspace, script)}


async def test_the_last_final_answer_of_its_own_thread_wins(runs):
    finals = message("first", "final_answer"), message("second", "final_answer")
    other = message("other", "final_answer", "o"), end("failed", "o")
    result = await runs.delegate(table(runs, *other, *finals, *other, message("plain"), end()))
    assert (result.status, result.output) == ("completed", "second")


@pytest.mark.parametrize(
    ("messages", "stop_reason"),
    [
        ([message("plain"), message(" ", "final_answer"), end()], "error"),
        ([message("plain"), end("interrupted")], "aborted"),
        ([message("plain"), end("novel")], "error"),
        ([end("failed", error={"message": "No.", "codexErrorInfo": {"http": {}}})], "error"),
        ([note("item/completed")], "error"),
    ],
)
async def test_only_a_completed_turn_with_an_answer_is_a_success(runs, messages, stop_reason):
    assert (await runs.delegate(table(runs, *messages))).stop_reason == stop_reason


async def test_commentary_that_is_known_as_such_only_at_its_end_is_no_partial_output(runs):
    piece = note("item/agentMessage/delta", itemId="Hm.", delta="Hm.")
    result = await runs.delegate(table(runs, piece, message("Hm.", "commentary"), end("failed")))
    assert (result.output, runs.said) == ("", [])


@pytest.mark.contract("EXT-6")
async def test_it_gets_no_prompt_if_it_would_not_ask(runs):
    result = await runs.delegate(table(runs, opened=OPENED | {"approvalPolicy": "never"}))
    assert "does not let it ask" in result.diagnostic
    assert heard(runs.workspace)[-1]["method"] == "thread/start"


@pytest.mark.contract("EXT-6")
async def test_what_cannot_be_put_as_a_question_is_refused(runs):
    change = {"path": "a", "kind": {"type": "add"}, "diff": ""}
    requests = [
        note("item/started", item={"type": "fileChange", "id": "known", "changes": [change]}),
        request("item/fileChange/requestApproval", itemId="known", grantRoot="/"),
        request("item/fileChange/requestApproval", itemId="unknown"),
        request("mcpServer/elicitation/request", serverName="s", message="Your name?"),
        request("item/permissions/requestApproval"),
        request("item/tool/requestUserInput"),
    ]
    assert (await runs.delegate(table(runs, *requests, message("Over."), end()))).output == "Over."
    answers = [each.get("result") for each in heard(runs.workspace) if "method" not in each]
    assert answers == [*[{"decision": "decline"}] * 2, {"action": "decline"}, None, None]
    assert not runs.asked


@pytest.mark.contract("EXT-6")
async def test_a_question_shows_what_a_script_alone_would_hide(runs):
    method = "item/commandExecution/requestApproval"
    requests = [
        request(method, command="./bash -lc ls"),
        request(method, command="/bin/zsh -c ls", cwd="/elsewhere"),
        request(method, command="ls", networkApprovalContext={"host": "example.invalid"}),
        request(method, command="ls", kind="writeStdin"),
    ]
    await runs.delegate(table(runs, *requests, end()))
    assert runs.asked == [
        ("Bash", {"command": "./bash -lc ls"}),
        ("Bash", {"command": "ls", "cwd": "/elsewhere"}),
        ("networkAccess", {"host": "example.invalid"}),
        ("writeStdin", {"command": "ls", "reason": None}),
    ]


async def test_a_repeated_count_is_spent_once(runs):
    total = {"inputTokens": 7, "cachedInputTokens": 2, "outputTokens": 3}
    count = note("thread/tokenUsage/updated", tokenUsage={"total": total, "last": total})
    result = await runs.delegate(table(runs, count, count, message("Over."), end()))
    assert (result.usage.total_tokens, result.usage.cache_read_tokens) == (10, 2)


@pytest.mark.contract("EXT-2")
async def test_a_cancel_interrupts_the_turn(runs, monkeypatch):
    piece = note("item/agentMessage/delta", itemId="m", delta="Half")
    await runs.stopped_after("Half", table(runs, piece), monkeypatch)
    last = heard(runs.workspace)[-1]
    assert (last["method"], last["params"]) == ("turn/interrupt", {"threadId": "t", "turnId": "u"})


def test_a_missing_program_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "codex_cli_bin", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingDependency, match=r"pip install 'retinue\[codex\]'"):
        codex.default_command()
