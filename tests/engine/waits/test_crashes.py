"""Tests waits against crashes: real ones with SIGKILL, and the simulator's at every point."""

import asyncio

import pytest

import retinue
from retinue.testing import simulate
from support import waiting_programs
from support.branches import assert_sound
from support.script import wait_for
from support.stores import events
from support.waiting import Receipt, Shop, order, ordering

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


@retinue.tool(effect="write", idempotent=True, aliases=["order"])
async def buy(ctx: retinue.Context[Shop], item: str, urgent: bool = False) -> str:
    """Buy an item. This is `order` after a deploy."""
    return await order(ctx, item)


async def purchase(engine):
    lead = await engine.root("lead")
    message = await lead.submit("Order flour.", key="flour")
    await asyncio.sleep(5)
    for question in await engine.questions(lead):
        await engine.answer(question.id, 40, by="buyer")
    await asyncio.sleep(2 * 3600)
    await lead.signal("delivered", Receipt(kilograms=40), key="note-17")
    return await lead.result(message)


@pytest.mark.timeout(600)
def test_the_procedure_pays_once_with_any_two_crashes_across_a_deploy(monkeypatch):
    monkeypatch.undo()  # On the virtual clock, tools rest after the usual time.
    shop, model = Shop(seconds=3600), ordering()

    def check(result):
        assert (result.status, list(shop.payments.values())) == ("completed", [40])
        assert model.results("lead")[0].text == "It is all there."

    report = simulate(
        purchase,
        model=model,
        tools=[order],
        deps=shop,
        after_crash={"tools": [buy]},
        setup=shop.payments.clear,
        check=check,
        crashes=2,
        horizon=3 * 3600,
    )
    report.raise_for_violations()
    assert {"tool.suspended", "run.released", "preset.adapted"} <= report.reached
    print(report)
