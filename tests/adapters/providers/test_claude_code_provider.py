"""Tests the Claude Code provider against a scripted stand-in for the program."""

import sys

import pytest

from retinue.adapters.providers.claude_code import default_command
from retinue.domain.errors import MissingDependency
from support.delegation import recite

pytestmark = pytest.mark.contract("EXT-5")


def result(text="Done.", **fields):
    return {"type": "result", "subtype": "success", "is_error": False, "result": text, **fields}


def state(name):
    return {"type": "system", "subtype": "session_state_changed", "state": name}


def request(**fields):
    return {"type": "control_request", "request_id": "r", "request": fields}


@pytest.fixture
def claude(tmp_path):
    return lambda *messages: recite(tmp_path, "claude-code", [None, None, *messages])


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ([result(subtype="error_max_turns", errors=["too many"]), state("idle")], "too many"),
        ([result("", subtype="something_new"), state("idle")], "something_new"),
        ([result("Overloaded", is_error=True), state("idle")], "Overloaded"),
        ([result(" \n"), state("idle")], "without an answer"),
        ([{"type": "assistant"}], "not understood"),
        ([], "exited"),
    ],
)
async def test_an_earlier_success_does_not_save_a_run(claude, ending, words):
    run = await claude(state("running"), result(), *ending)
    assert (run.result.status, run.result.stop_reason) == ("failed", "error")
    assert words in run.result.diagnostic


@pytest.mark.parametrize("before", [[], [state("running"), state("idle")]])
async def test_a_result_ends_the_run_unless_it_is_known_to_be_busy(claude, before):
    assert (await claude(*before, result())).result.status == "completed"


async def test_a_refused_handshake_fails_the_run(claude):
    response = {"subtype": "error", "request_id": "initialize", "error": "too old"}
    run = await claude({"type": "control_response", "response": response}, result())
    assert "too old" in run.result.diagnostic


@pytest.mark.contract("EXT-6")
async def test_an_unknown_request_is_refused(claude):
    run = await claude({"type": "novel"}, request(subtype="elicitation"), None, result())
    assert (run.result.status, run.heard[-1]["response"]["subtype"]) == ("completed", "error")


@pytest.mark.contract("EXT-6")
async def test_a_notebook_is_asked_about_as_a_file_and_allowed_only_once(claude):
    given = {"notebook_path": "a.ipynb", "file_path": "decoy"}
    asking = request(subtype="can_use_tool", tool_name="NotebookEdit", input=given)
    run = await claude(asking, None, result())
    assert run.asked == [("Edit", given | {"file_path": "a.ipynb"})]
    assert run.heard[-1]["response"]["response"] == {"behavior": "allow", "updatedInput": given}


def test_a_missing_program_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MissingDependency, match=r"pip install 'retinue\[claude-code\]'"):
        default_command()
