"""Tests how each provider handles a program that is missing or breaks the protocol."""

import sys

import pytest

import retinue
from retinue.adapters.providers import program
from support.repositories import working_in

pytestmark = pytest.mark.contract("EXT-2")

KINDS = ["acp", "codex", "claude-code", "deepseek"]
SECRET = "open-sesame-1234"
LINGER = "setsid sleep 600 >/dev/null 2>&1 &"
REFUSAL = (
    '{"id": null, "error": {"message": "no thanks"}, "type": "control_response",'
    ' "response": {"subtype": "error", "error": "no thanks"}}'
)
FAULTS = {
    "a failed handshake": (f"read line; echo '{REFUSAL}'; sleep 600", "no thanks"),
    "junk": ("yes $PASSED is junk", "does not speak JSON"),
    "a huge line": ("cat /dev/zero", "more than 16 MiB"),
    "a flood on stderr": ("yes $PASSED | head -c 50000000 >&2; exit 3", "status 3"),
    "silence": ("trap '' TERM; sleep 600", "silent for"),
    "an exit in the middle of a message": ("""printf '{"id": 1, "res'; exit 4""", "status 4"),
}


async def delegate(workspace, **table):
    options = {"workspace": workspace, "config": {"providers": {"x": table}}}
    async with retinue.open(":memory:", **options) as engine:
        return await (await engine.root("lead")).delegate("Go.", provider="x")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", KINDS)
async def test_a_fault_is_an_error_with_no_process_left_and_no_secret(
    tmp_path, monkeypatch, kind, fault
):
    script, told = FAULTS[fault]
    monkeypatch.setenv("PASSED", SECRET)
    monkeypatch.setattr("retinue.adapters.host.line_process.GRACE_SECONDS", 0.05)
    if fault == "silence":
        monkeypatch.setattr(program, "FIRST_WORD_SECONDS", 0.2)
    command = ["sh", "-c", f"{LINGER} {script}"]
    result = await delegate(tmp_path, kind=kind, command=command, env=["PASSED"])
    assert (result.status, result.stop_reason) == ("failed", "error")
    assert told in result.diagnostic
    assert SECRET[-6:] not in result.diagnostic
    assert working_in(tmp_path) == []


@pytest.mark.parametrize("kind", KINDS)
async def test_a_missing_program_is_refused_by_name(tmp_path, kind):
    with pytest.raises(retinue.MissingDependency, match="no-such-agent"):
        await delegate(tmp_path, kind=kind, command=["no-such-agent"])


@pytest.mark.parametrize("kind", KINDS[1:])
async def test_a_missing_extra_is_one_line_that_says_what_to_install(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("PATH", str(tmp_path))
    for module in ("codex_cli_bin", "claude_agent_sdk", "deepseek_harness_runtime"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(retinue.MissingDependency, match=rf"pip install 'retinue\[{kind}\]'"):
        await delegate(tmp_path, kind=kind)
