"""A small shop whose tree the tests of branches record, and helpers to branch that tree."""

import asyncio
import os
import signal
from pathlib import Path

import retinue
from retinue.testing import Reply, ScriptedModel, call
from support.script import background

PRICE = retinue.Usage(input_tokens=100, output_tokens=10, cost_usd=0.01)


def note(text):
    """Appends a line to the file that SHOP_LOG names, so that any process can count effects."""
    with Path(os.environ["SHOP_LOG"]).open("a") as file:
        print(text, file=file)


@retinue.tool(effect="write")
def pay(ctx: retinue.Context, cents: int) -> str:
    """Pays a supplier."""
    note(f"pay {cents} {ctx.idempotency_key}")
    return f"Paid {cents}."


@retinue.tool(effect="read")
def stock(good: str) -> str:
    """Says how much of a good is left."""
    note(f"stock {good}")
    return os.environ.get("SHOP_STOCK", "3 left")


async def respond(request):
    """The lead starts two buyers. A buyer looks, pays and reports, and pays 999 if told to."""
    note(f"model {request.label} {request.step}")
    if os.environ.get("SHOP_DIES_AT") == f"{request.label} {request.step}":
        os.kill(os.getpid(), signal.SIGKILL)
    if request.label in ("flour", "butter"):
        cents = 999 if "generous" in request.instructions else 10
        await asyncio.sleep(0.02 * (request.label == "butter"))
        results = " ".join(each.text for each in request.messages if each.role == "tool")
        steps = [call("stock", good=request.label), call("pay", cents=cents), results]
        return Reply(steps[request.step], usage=PRICE)
    if request.step == 0:
        return Reply(
            [background(good, f"Buy {good}.") for good in ("flour", "butter")], usage=PRICE
        )
    heard = [each.text.splitlines()[-2] for each in request.messages if "<notice" in each.text]
    return Reply(" | ".join(sorted(heard)) or "Waiting.", usage=PRICE)


APP = {"model": ScriptedModel(respond, priced=True), "tools": [pay, stock]}


class Shop:
    """A recorded run of the shop in `store`. `effects` lists what has happened since it ended."""

    def __init__(self, store, folder):
        self.store, self.log = store, Path(folder, "shop.log")

    async def record(self, **options):
        async with retinue.open(self.store, **APP, **options) as engine:
            self.result = await (await engine.root("lead")).run("Buy.")
        self.recorded = self.effects
        self.log.write_text("")
        return self

    @property
    def effects(self):
        return self.log.read_text().splitlines()


def assert_sound(store):
    """Asserts that the store verifies and replays."""
    with retinue.read(store) as reader:
        assert reader.verify().problems == ()
        assert reader.replay().divergence is None
