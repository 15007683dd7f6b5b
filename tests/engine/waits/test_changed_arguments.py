"""Tests approvals that change a call's arguments, and requests that are never made."""

import pytest

import retinue
from retinue.testing import call
from support.script import Script, eventually
from support.stores import events
from support.waiting import working

pytestmark = pytest.mark.contract("WAIT-7")


@retinue.tool(effect="write", needs_approval=True)
def refund(order: int, cents: int) -> str:
    return f"Paid {cents} for order {order}."


def refunding(**arguments):
    return Script(lead=[call("refund", **{"order": 7, "cents": 900} | arguments), "Over."])


async def test_the_call_runs_with_the_changed_arguments_and_the_model_sees_both(store):
    async with working(store, refund, refunding(), approver="defer") as job:
        [asked] = await eventually(job.engine.approvals)
        async with retinue.open(store, secrets=["hunter2-secret"]) as other:
            for wrong, problem in [
                ({"cents": "many"}, "'many' is not of type 'integer'"),
                ({"tip": 1}, "'tip' was unexpected"),
                ({"cents": "hunter2-secret"}, "hold a secret"),
                ([100], "must be a JSON object"),
            ]:
                with pytest.raises(retinue.InvalidInput, match=problem):
                    await other.approve(asked.id, arguments=wrong)
            with pytest.raises(retinue.InvalidInput, match="takes no arguments"):
                await other.approve(asked.id, arguments={"cents": 100}, always=True)
            await other.approve(asked.id, arguments={"cents": 100}, by="manager")
        assert (await job.tool_result()).text == (
            'An approver changed this call\'s arguments to: {"order":7,"cents":100}\n\n'
            "Paid 100 for order 7."
        )
    [made] = job.model.requests["lead"][-1].messages[1].parts
    assert made.arguments == {"order": 7, "cents": 900}
    assert events(store, "approval.answered")[0].data["arguments"] == {"order": 7, "cents": 100}


async def test_arguments_that_change_nothing_are_a_plain_approval(path):
    async with working(path, refund, refunding(), approver="defer") as job:
        [asked] = await eventually(job.engine.approvals)
        await job.engine.approve(asked.id, arguments=asked.arguments)
        assert (await job.tool_result()).text == "Paid 900 for order 7."


@pytest.mark.parametrize(
    ("command", "objection"), [("rm notes.txt", "denies Bash(rm *)"), ("touch b", "not b")]
)
async def test_the_rules_and_the_hooks_judge_the_changed_call(path, tmp_path, command, objection):
    guard = "if grep -q 'touch b'; then echo not b >&2; exit 2; fi"
    options = {
        "workspace": tmp_path,
        "policy": retinue.Policy(deny=["Bash(rm *)"]),
        "config": {"hooks": [{"event": "PreToolUse", "command": guard}]},
    }
    (tmp_path / "notes.txt").touch()
    model = Script(lead=[call("Bash", command="touch a"), "Over."])
    async with working(path, "Bash", model, approver="defer", **options) as job:
        [asked] = await eventually(job.engine.approvals)
        await job.engine.approve(asked.id, arguments={"command": command})
        assert objection in (await job.tool_result()).text
    assert [(tmp_path / name).exists() for name in ("a", "b", "notes.txt")] == [False, False, True]


@pytest.mark.parametrize("made", [call("refund", order=7, cents="all"), call("subagent", prompt=1)])
async def test_nobody_is_asked_to_approve_invalid_arguments(path, made):
    model, policy = Script(lead=[made, "Over."]), retinue.Policy(ask=["subagent"])
    async with working(path, refund, model, approver="defer", policy=policy) as job:
        assert (await job.tool_result()).text.startswith("Invalid arguments: ")
    assert events(path, "approval.requested") == []


async def test_the_model_reads_the_reason_that_an_approver_returns(path):
    async def clerk(approval):
        return "Refunds stop at 500 cents."

    async with working(path, refund, refunding(), approver=clerk) as job:
        assert "denied by clerk: Refunds stop at 500 cents." in (await job.tool_result()).text
