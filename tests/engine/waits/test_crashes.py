"""Tests waits against crashes: real ones with SIGKILL, and the simulator's at every point."""

import asyncio

import pytest

import retinue
from retinue.testing import ScriptedModel, call, simulate
from support import waiting_programs
from support.branches import assert_sound
from support.docs import samples
from support.script import wait_for
from support.stores import events
from support.waiting import Receipt, Shop, order

pytestmark = [pytest.mark.slow, pytest.mark.contract("WAIT-1", "WAIT-2", "WAIT-5", "WAIT-6")]

RESULTS = {
    "question": "12",
    "signal": "'sacks'",
    "sleep": "slept",
    "child": "counted",
    "step": "weighed",
}


def has(store, type, count=1):
    try:
        return len(events(store, type)) >= count
    except retinue.StoreUnavailable:  # The other process has not made the store yet.
        return False


@pytest.mark.parametrize(
    ("kind", "has_rested"),
    [
        (kind, rested)
        for kind in RESULTS
        for rested in (False, True)
        if kind != "step" or not rested
    ],
)
def test_an_engine_is_killed_during_a_wait_and_another_finishes(cli, store, kind, has_rested):
    first = cli.fork(waiting_programs.serve, store, kind, 0.02 if has_rested else 600, True)
    wait_for(lambda: has(store, "tool.suspended") if has_rested else has(store, "wait.opened", 2))
    first.kill()
    wait_id = events(store, "wait.opened")[-1].data["id"]
    if kind == "question":
        cli("answer", wait_id, "12", "--store", store)
    elif kind == "signal":
        cli("signal", "lead", "delivered", "sacks", "--store", store)

    second = cli.fork(waiting_programs.serve, store, kind, 0.02, False).wait()
    assert (second.out.strip(), second.err) == (RESULTS[kind], "")
    assert (cli.folder / "payments.txt").read_text() == "40\n"
    assert len(events(store, "wait.opened")) == 2 + (kind == "step")
    assert len(events(store, "child.added")) == (kind == "child")
    assert_sound(store)


def deployed(tool):
    """The tool after a deploy, which has renamed it and has added a parameter."""

    @retinue.tool(effect="write", idempotent=True, aliases=["order"])
    async def buy(ctx: retinue.Context, item: str, urgent: bool = False) -> str:
        """Buy an item."""
        return await tool(ctx, item)

    return buy


def assert_one_payment_each_time(program, tool, model, shop, **options):
    report = simulate(
        program,
        model=model,
        tools=[tool],
        deps=shop,
        after_crash={"tools": [deployed(tool)]},
        setup=shop.payments.clear,
        check=lambda output: (output, list(shop.payments.values())) == ("It is all there.", [40]),
        **options,
    )
    report.raise_for_violations()
    assert {"tool.suspended", "run.released", "preset.adapted"} <= set(report.reached)
    return report


@pytest.mark.timeout(900)
def test_the_guides_procedure_pays_once_with_any_two_crashes_across_a_deploy(monkeypatch):
    monkeypatch.undo()  # On the virtual clock, tools rest after the usual time.
    exec(samples("docs/guides/waits.md", "python")[0], guide := {"__name__": "guide"})
    model, shop = ScriptedModel(guide["respond"]), guide["Shop"](30 * 86_400)
    report = assert_one_payment_each_time(guide["buy"], guide["order"], model, shop, crashes=2)
    assert report.by_kind["inside a tool"] > 100


def test_a_procedure_that_rests_in_every_wait_pays_once_with_any_crash_or_fault(monkeypatch):
    async def purchase(engine):
        lead = await engine.root("lead")
        message = await lead.submit("Order flour.", key="flour")
        await asyncio.sleep(30)
        for question in await engine.questions(lead):
            await engine.answer(question.id, 40, by="buyer")
        await asyncio.sleep(4000)
        await lead.signal("delivered", Receipt(kilograms=40), key="note-17")
        return (await lead.result(message)).output

    async def respond(request):
        if request.label == "checker":
            return await asyncio.sleep(5, "It is all there.")
        return request.messages[-1].text if request.step else call("order", item="flour")

    monkeypatch.undo()
    model, faults = ScriptedModel(respond), ["commit-lost-answer", "store-down", "shutdown"]
    assert_one_payment_each_time(purchase, order, model, Shop(3600))
    assert_one_payment_each_time(purchase, order, model, Shop(3600), crashes=0, faults=faults)
