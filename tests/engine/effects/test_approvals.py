"""Tests how requests for approval are made, answered, deferred and withdrawn."""

import asyncio
from dataclasses import replace

import pytest

import retinue
from retinue.testing import call
from support.script import Script, eventually, foreground, reaches
from support.stores import events

pytestmark = pytest.mark.contract("AUTH-5")


@retinue.tool(needs_approval=True)
def pay(ctx: retinue.Context[list], amount: int) -> str:
    ctx.deps.append(amount)
    return "paid"


def opened(store, model, paid, **options):
    return retinue.open(store, model=model, tools=[pay], deps=paid, **options)


async def test_two_agents_with_one_name_each_get_their_own_answer(path):
    async def clerk(approval):
        return approval.arguments == {"amount": 1}

    def payer(request):
        return "Over." if request.step else call("pay", amount=int(request.messages[0].text))

    model = Script(lead=[[foreground("payer", "1"), foreground("payer", "2")], "."], payer=[payer])
    async with opened(path, model, paid := [], approver=clerk) as engine:
        await (await engine.root("lead")).run("Go.")
    answers = events(path, "approval.answered")
    assert paid == [1] and len({each.stream for each in answers}) == 2
    assert {(each.data["approved"], each.data["by"]) for each in answers} == {
        (True, "clerk"),
        (False, "clerk"),
    }


@pytest.mark.parametrize(("answer", "questions"), [(True, 3), ("always", 1)])
async def test_one_yes_covers_one_call_and_always_covers_the_tree(path, answer, questions):
    asked = []

    async def approver(approval):
        asked.append(approval)
        return answer

    once = call("pay", amount=1)
    model = Script(
        lead=[once, once, foreground("child"), "."], child=[once, "."], other=[once, "."]
    )
    async with opened(path, model, paid := [], approver=approver) as engine:
        await (await engine.root("lead")).run("Go.")
        assert (len(asked), len(paid)) == (questions, 3)
        await (await engine.root("other")).run("Go.")
        assert len(asked) == questions + 1


async def fails(approval):
    raise RuntimeError("away")


async def ponders(approval):
    await asyncio.Event().wait()


async def mumbles(approval):
    return "no"


@pytest.mark.parametrize(
    ("approver", "reason"),
    [(None, "no approver"), (fails, "away"), (ponders, "deadline"), (mumbles, "denied by mumbles")],
)
async def test_anything_but_a_clear_yes_in_time_is_a_denial(path, approver, reason):
    model, timeout = (
        Script(lead=[call("pay", amount=1), "."]),
        0.05 if approver is ponders else None,
    )
    async with opened(
        path, model, paid := [], approver=approver, approval_timeout=timeout
    ) as engine:
        assert (await (await engine.root("lead")).run("Go.")).status == "completed"
    assert paid == [] and reason in model.heard("lead")


@pytest.mark.contract("AUD-6", "ISO-1")
async def test_a_deferred_request_outlasts_its_engine_and_is_answered_once_from_elsewhere(
    store, cli
):
    model, paid = Script(child=[call("pay", amount=7), "Over."]), []
    async with opened(store, model, paid, approver="defer") as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await reaches(lead, "child", "awaiting-approval")
    cli.env["RETINUE_STORE"] = store
    [listed] = cli("approvals", "--json").json
    assert (listed["agent_id"], listed["arguments"]) == (child.id, {"amount": 7})
    held = {each["kind"] for each in cli("show", "child", "--json").json["resources"]}
    assert held == {"transcript", "inbox", "approval", "notice"}

    async with opened(store, model, paid) as engine:
        lead = await engine.root("lead")
        [waiting] = await eventually(lambda: engine.approvals(lead))
        assert waiting.rule == listed["rule"] != ""
        await asyncio.to_thread(cli, "approve", waiting.id, "--by", "the night shift")
        assert (await lead.wait(child.id)).output == "Over."
        with pytest.raises(retinue.ApprovalSettled):
            await engine.deny(waiting.id)
        with pytest.raises(retinue.NotFound):
            await engine.approve(replace(waiting, id=f"{child.id}-a1").id)
    assert paid == [7]
    assert "approved by the night shift" in cli("audit", "explain", "child", "--call", 0).out


async def test_a_stop_withdraws_the_request(path):
    async with opened(path, Script(child=[call("pay", amount=1)]), [], approver="defer") as engine:
        lead = await engine.root("lead")
        await lead.spawn("Go.", label="child")
        [waiting] = await eventually(engine.approvals)
        await lead.stop()
        assert await engine.approvals() == []
        with pytest.raises(retinue.ApprovalSettled):
            await engine.approve(waiting.id)
