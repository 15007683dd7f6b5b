"""Tests tools that act on whichever of several waits ends first."""

import asyncio
import threading

import pytest

import retinue
from retinue.engine.effects import result_order, tool_waits
from retinue.testing import call
from support.script import Script, eventually
from support.stores import events
from support.waiting import outcomes, waiting_tool, working


async def first_of(*waits, cancels=True):
    """Returns the index and the result of the wait that ends first."""
    tasks = [asyncio.ensure_future(each) for each in waits]
    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers if cancels else ():
        loser.cancel()
    return next((at, task.result()) for at, task in enumerate(tasks) if task in done)


async def test_the_loser_of_a_race_is_withdrawn_and_not_asked_again(path, monkeypatch):
    @waiting_tool
    async def work(ctx: retinue.Context):
        return [await first_of(ctx.ask("Go on?"), ctx.receive("cancel")), await ctx.ask("Why?")]

    async with working(path, work) as job:
        await job.rested()
        await job.lead.signal("cancel", "now")
        await job.rested(2)
        assert [each.text for each in await job.engine.questions()] == ["Why?"]
        monkeypatch.setattr(tool_waits, "REST_SECONDS", 30)
        await job.answer("Too late.")
        assert (await job.tool_result()).text == '[[1,"now"],"Too late."]'
    assert len(events(path, "wait.opened")) == 3


@pytest.mark.contract("WAIT-1")
async def test_a_tool_that_is_put_to_rest_does_not_take_that_for_the_end_of_a_race(path, caplog):
    went_on = []

    @waiting_tool
    async def work(ctx: retinue.Context):
        tasks = [asyncio.ensure_future(ctx.receive(name)) for name in ("paid", "cancelled")]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        went_on.append(True)

    async with working(path, work) as job:
        await job.rested()
    assert went_on == [] and caplog.text == ""


@pytest.mark.contract("WAIT-2")
@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_a_race_has_the_same_winner_each_time_the_tool_runs(path, order):
    winners = []

    @waiting_tool
    async def work(ctx: retinue.Context):
        tasks = [asyncio.ensure_future(ctx.receive(name)) for name in "ab"]
        winners.append((await first_of(*tasks, cancels=False))[1])
        await asyncio.gather(*tasks, ctx.ask("Over?"))

    async with working(path, work) as job:
        for times, name in enumerate(order, 1):
            await job.rested(times)
            await job.lead.signal(name, name)
        await job.rested(3)
        await job.answer("Yes.")
        await job.tool_result()
    assert winners == [order[0]] * 3


@pytest.mark.contract("WAIT-2")
@pytest.mark.parametrize("kind", ["child", "step"])
async def test_work_that_lost_to_a_timer_still_loses_after_it_has_ended(path, kind):
    winners, may_end = [], asyncio.Event()

    async def slowly(*_) -> str:
        await may_end.wait()
        return "late"

    @waiting_tool
    async def work(ctx: retinue.Context):
        slow = ctx.delegate("Go.", label="slow") if kind == "child" else ctx.record("k", slowly)
        slow = asyncio.ensure_future(slow)
        winners.append((await first_of(slow, ctx.sleep(0.01), cancels=False))[0])
        may_end.set()
        await asyncio.gather(slow, ctx.ask("Over?"))

    async with working(path, work, Script(lead=[call("work"), "Over."], slow=[slowly])) as job:
        await job.rested()
        await job.answer("Yes.")
        await job.tool_result()
    assert len(winners) > 1 and set(winners) == {1}


@pytest.mark.contract("WAIT-4")
async def test_a_signal_that_a_cancelled_wait_has_taken_goes_to_the_next_equal_wait(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        await ctx.ask("Sent?")
        # Both waits take a signal at once, and the second is cancelled before it returns.
        return [await first_of(ctx.receive("tick"), ctx.receive("item")), await ctx.receive("item")]

    async with working(path, work) as job:
        for name, value in [("tick", 0), ("item", 1), ("item", 2)]:
            await job.lead.signal(name, value)
        await job.answer("Yes.")
        assert (await job.tool_result()).text == "[[0,0],1]"


async def test_a_loop_of_races_writes_nothing_for_the_rounds_that_it_repeats(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        rounds = 0
        while (await first_of(ctx.receive("tick"), ctx.receive("stop")))[0] == 0:
            rounds += 1
        return rounds

    async with working(path, work) as job:
        for times, name in enumerate(["tick"] * 5 + ["stop"], 1):
            await job.rested(times)
            await job.lead.signal(name)
        assert (await job.tool_result()).text == "5"
    assert len(events(path, "wait.opened")) == 12


async def test_a_result_that_a_busy_tool_never_asks_for_holds_no_other_back(path, monkeypatch):
    monkeypatch.setattr(result_order, "PATIENCE_SECONDS", 0.02)

    @waiting_tool
    async def work(ctx: retinue.Context):
        return [await ctx.ask("Old?"), await ctx.ask("Kept?")]

    @waiting_tool
    async def deployed(ctx: retinue.Context):
        return await first_of(ctx.ask("Kept?"), asyncio.Event().wait())

    async with working(path, work) as job:
        await job.answer("old")
        await job.question("Kept?")
    async with working(path, deployed) as job:
        await job.answer("kept")
        assert (await job.tool_result()).text == '[0,"kept"]'


@pytest.mark.contract("WAIT-1")
@pytest.mark.parametrize("other", ["thread", "lock", "timeout"])
async def test_a_tool_is_not_put_to_rest_while_other_work_can_win_its_race(path, other):
    lock, is_free = asyncio.Lock(), threading.Event()
    await lock.acquire()

    @waiting_tool
    async def work(ctx: retinue.Context):
        cancelled = asyncio.ensure_future(ctx.receive("cancel"))
        if other == "timeout":
            return len((await asyncio.wait([cancelled], timeout=0.3))[0])
        in_thread = asyncio.get_running_loop().run_in_executor
        job = lock.acquire() if other == "lock" else in_thread(None, is_free.wait)
        return (await first_of(job, cancelled))[0]

    @retinue.tool(effect="read")
    async def nap(ctx: retinue.Context):
        """Rest twice, which takes longer than `work` would need to rest."""
        await ctx.sleep(0.1)
        await ctx.sleep(0.1)

    async with working(path, work) as job:
        await eventually(lambda: events(path, "signal.awaited"))
        model = Script(other=[call("nap"), "Slept."])
        await (await job.engine.root("other", model=model, tools=[nap])).run("Go.")
        lock.release()
        is_free.set()
        assert (await job.tool_result()).text == "0"
    assert not events(path, "tool.suspended", job.lead.id)


async def test_a_step_that_takes_the_place_of_a_failed_one_is_warned_about(path, caplog):
    def card():
        raise ConnectionError

    def bank() -> str:
        return "paid"

    @waiting_tool
    async def work(ctx: retinue.Context):
        try:
            return await ctx.record("card", card, idempotent=True)
        except ConnectionError:
            return await ctx.record("bank", bank, idempotent=True)

    async with working(path, work) as job:
        await job.tool_result()
    assert outcomes(path) == [("step", "raised"), ("step", "returned")]
    assert "went on to the step bank after the step card had raised" in caplog.text
