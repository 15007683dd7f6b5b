"""Logs with waits and with changed arguments, for the tests of what reads a store."""

import asyncio
from contextlib import asynccontextmanager

import retinue
from retinue.testing import call
from support.script import Script, eventually
from support.stores import events
from support.waiting import Receipt, Shop, order, ordering, waiting_tool, working

# This text has markup, an escape sequence and a line that imitates the output of `show`.
HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J\n  answered by the boss"
APP = {"model": ordering(), "tools": [order], "deps": Shop(seconds=0)}


async def ordered(store, amount=40):
    """Runs `order` to its end. The tool rests at its question and at its wait for the signal."""
    async with working(store, order, ordering(), deps=Shop(seconds=0)) as work:
        await work.rested()
        await work.engine.answer((await work.question()).id, amount, by="buyer")
        await eventually(lambda: _rests_after(store, "signal.awaited"))
        await work.lead.signal("delivered", Receipt(kilograms=40), by="driver")
        await work.tool_result()
    return store


def _rests_after(store, kind):
    kinds = [each.type for each in events(store)]
    return kind in kinds and kinds[-1] == "run.released"


@retinue.tool(effect="read")
async def ask(ctx: retinue.Context):
    """Ask something."""
    return await ctx.ask(HOSTILE, timeout=3_600)


@retinue.tool(effect="read")
async def nap(ctx: retinue.Context):
    """Sleep for a day."""
    await ctx.sleep(86_400)


@asynccontextmanager
async def resting(store):
    """Pauses a tree in which "asker" has a question, "napper" sleeps, and a signal is kept."""

    @waiting_tool
    async def work(ctx: retinue.Context):
        await asyncio.gather(*(ctx.delegate("Go.", label=each) for each in ("asker", "napper")))

    model = Script(lead=[call("work")], asker=[call("ask"), "Asked."], napper=[call("nap")])
    async with retinue.open(store, model=model, tools=[work, ask, nap]) as engine:
        lead = await engine.root("lead")
        await lead.signal("early", HOSTILE, by="driver")
        await lead.submit("Go.")
        await eventually(lambda: events(store, "run.released", lead.id))
        yield engine


@retinue.tool(effect="write", needs_approval=True)
async def pay(cents: int) -> str:
    """Pay a supplier."""
    return f"Paid {cents}."


def paying():
    return Script(lead=[call("pay", cents=900), "Paid."])


async def approved_with(store, model, arguments, **options):
    """Runs "lead", whose one call the approver "boss" approves with other arguments."""
    async with retinue.open(store, model=model, approver="defer", **options) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        [approval] = await eventually(engine.approvals)
        await engine.approve(approval.id, by="boss", arguments=arguments)
        assert (await lead.result(message, timeout=30)).status == "completed"
    return store
