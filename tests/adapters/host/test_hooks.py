"""Tests how hook commands are run, and how their answers and failures are read."""

import asyncio
import json
import shlex

import psutil
import pytest

from retinue.adapters.host.hooks import HookAnswer, run_hook
from retinue.adapters.tools.shell import BASH
from retinue.domain.values.hooks import Hook
from retinue.engine.ports import Confinement, HookInput
from support.script import eventually

pytestmark = pytest.mark.contract("AUTH-7")


@pytest.fixture
def hook(tmp_path):
    def run(command, arguments=None, workspace=tmp_path, **fields):
        site = Confinement(workspace, token="hooks", env=("ALLOWED",))
        given = HookInput("root", "child", tool=BASH.spec, arguments=arguments or {})
        return run_hook(Hook(event="PreToolUse", command=command, **fields), given, site)

    return run


def says(output):
    return f"echo {shlex.quote(output if isinstance(output, str) else json.dumps(output))}"


def specific(**fields):
    return {"hookSpecificOutput": fields}


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("", ("pass",)),
        ("[info] all is well", ("pass",)),
        ({"decision": "approve", "reason": "fine"}, ("pass",)),
        (specific(permissionDecision="allow", updatedInput={"a": 1}), ("pass", "", {"a": 1})),
        (specific(additionalContext="mind the gap"), ("pass", "mind the gap")),
        (
            specific(permissionDecision="ask", permissionDecisionReason="sure?", updatedInput={}),
            ("ask", "sure?", {}),
        ),
        (specific(permissionDecision="deny", permissionDecisionReason="no"), ("deny", "no")),
        (
            {"decision": "block", "reason": "no"} | specific(permissionDecision="allow"),
            ("deny", "no"),
        ),
        (
            {"decision": "block", "reason": "no"} | specific(permissionDecision="deny"),
            ("deny", "no"),
        ),
        (
            {"continue": False, "stopReason": "stop"} | specific(permissionDecision="ask"),
            ("deny", "stop"),
        ),
    ],
)
async def test_a_hook_answers_on_its_output_and_the_strictest_word_holds(hook, output, answer):
    assert await hook(says(output)) == HookAnswer(*answer)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo not here >&2; exit 2", "not here"),
        (says({"decision": "approve"}) + "; exit 1", "status 1"),
        ("kill -9 $$", "status -9"),
        ("./missing.sh", "missing.sh"),
        (says('{"decision": '), "not valid JSON"),
        (says([{"decision": "block"}]), "not a JSON object"),
        (says(specific(updatedInput={"a": float("nan")})), "not valid JSON"),
        (says({"decision": "maybe"}), "maybe"),
        (says({"continue": "false"}), "wrong type"),
        (says(specific(updatedInput="ls")), "wrong type"),
        ("head -c 5000000 /dev/zero", "more than 4 MiB"),
        ("yes é | head -c 90000 >&2; exit 2", "[cut"),
    ],
)
async def test_a_hook_that_fails_denies(hook, command, reason):
    answer = await hook(command)
    assert (answer.verdict, answer.arguments) == ("deny", None)
    assert reason in answer.reason
    assert len(answer.reason.encode()) <= 4096


async def test_a_hook_that_cannot_start_or_does_not_finish_denies(hook, tmp_path):
    assert (await hook("true", workspace=tmp_path / "gone")).verdict == "deny"
    late = await hook("sleep 60", timeout=0.1)
    assert late == HookAnswer("deny", "The hook did not finish within 0.1 s.")


@pytest.mark.contract("ISO-3")
async def test_a_hook_reads_its_payload_in_a_scrubbed_environment(hook, tmp_path, monkeypatch):
    monkeypatch.setenv("ALLOWED", "yes")
    monkeypatch.setenv("WITHHELD", "no")
    payload = {"text": "é $(touch x) \ud800" * 20_000}
    command = "cat >payload; echo $ALLOWED $WITHHELD $CLAUDE_PROJECT_DIR $RETINUE_WORKSPACE >seen"
    assert await hook(command, payload) == HookAnswer("pass")
    assert json.loads((tmp_path / "payload").read_text())["tool_input"] == payload
    assert (tmp_path / "seen").read_text() == f"yes {tmp_path} {tmp_path}\n"
    assert await hook("true", payload) == HookAnswer("pass")


@pytest.mark.contract("ISO-2")
async def test_cancelling_a_hook_ends_it(hook, tmp_path):
    task = asyncio.create_task(hook("echo $$ >new; mv new pid; sleep 60"))
    await eventually((tmp_path / "pid").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
