"""A durable procedure that asks, pays, sleeps and delegates, and helpers for tests of waits."""

from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

import retinue
from retinue.engine.effects import tool_waits
from retinue.testing import call
from support.script import Script, eventually
from support.stores import events


class Receipt(BaseModel):
    kilograms: int


class Shop:
    """The outside world of `order`. A payment with a key that was used before pays nothing."""

    def __init__(self, seconds=0.01):
        self.seconds, self.payments, self.starts = seconds, {}, 0

    async def pay(self, amount: int, key: str) -> int:
        self.payments.setdefault(key, amount)
        return len(self.payments)


@retinue.tool(effect="write", idempotent=True)
async def order(ctx: retinue.Context[Shop], item: str) -> str:
    """Order an item."""
    ctx.deps.starts += 1
    amount = await ctx.ask(f"How much {item}?", output_type=int, timeout=86_400)
    number = await ctx.record("pay", ctx.deps.pay, amount, ctx.idempotency_key, idempotent=True)
    await ctx.sleep(ctx.deps.seconds)
    receipt = await ctx.receive("delivered", output_type=Receipt)
    prompt = f"Check {receipt.kilograms} kg against order {number}."
    return (await ctx.delegate(prompt, label="checker")).output


def ordering():
    return Script(lead=[call("order", item="flour"), "Ordered."], checker=["It is all there."])


@pytest.fixture
def quick_rest(monkeypatch):
    """Puts a tool to rest after it has waited for 20 ms."""
    monkeypatch.setattr(tool_waits, "REST_SECONDS", 0.02)


def waiting_tool(function):
    """Makes a function the tool `work`, which writes and is idempotent."""
    return retinue.tool(effect="write", idempotent=True, name="work")(function)


@asynccontextmanager
async def working(store, tool, model=None, **options):
    """Opens an engine and prompts "lead", which calls `work`. Yields a `Work`."""
    model = model or Script(lead=[call("work"), "Over."])
    async with retinue.open(store, model=model, tools=[tool], **options) as engine:
        lead = await engine.root("lead")
        yield Work(store, engine, lead, model, await lead.submit("Go.", key="once"))


class Work:
    """One prompt of the root "lead", on one engine."""

    def __init__(self, store, engine, lead, model, message):
        self.store, self.engine, self.lead = store, engine, lead
        self.model, self.message = model, message

    async def question(self, text=None):
        """Waits for a question, by default for any."""

        async def found():
            listed = await self.engine.questions(self.lead)
            return next((each for each in listed if text in (None, each.text)), None)

        return await eventually(found)

    async def answer(self, value, text=None):
        await self.engine.answer((await self.question(text)).id, value)

    async def rested(self, times=1):
        """Waits until runs of the store have been released this often."""
        await eventually(lambda: len(events(self.store, "run.released")) >= times)

    async def tool_result(self):
        """Waits for the run's end, and returns what the model was told about its first call."""
        assert (await self.lead.result(self.message, timeout=30)).status == "completed"
        return self.model.results("lead")[0]


def outcomes(store):
    """The kind and the outcome of each wait that has closed."""
    return [(each.data["kind"], each.data["outcome"]) for each in events(store, "wait.closed")]
