"""A gallery of mistakes that agent programs make. Each test runs as it was, and as it is mended.

The simulator must find each mistake and pass each mended twin. Only the last three tests give it
anything but its defaults.
"""

import asyncio
import sqlite3
import time
import uuid
from contextlib import closing, suppress

import pytest

import retinue
from retinue.testing import ScriptedModel, call, crash_point, simulate

pytestmark = [
    pytest.mark.slow,
    pytest.mark.contract("TST-1"),
    pytest.mark.parametrize("mended", [False, True], ids=["mistake", "mended"]),
]


class Shop:
    """The outside world. Its payment service ignores a key that it has seen."""

    def __init__(self):
        self.payments, self.keys, self.done, self.emails = [], set(), set(), []
        self.holder, self.lock = None, asyncio.Lock()

    async def pay(self, amount, key=None):
        if key is None or key not in self.keys:
            self.keys.add(key)
            self.payments.append(amount)

    async def email(self, text):
        self.emails.append(text)


def one_refund(request):
    return "Refunded." if request.step else call("refund", amount=30)


async def support(engine):
    return await (await engine.root("support")).run("Refund order 17.", key="order-17")


def verdict(mended, symptom, program=support, respond=one_refund, check=None, **options):
    """Simulates the program on a fresh shop. By default, the refund must be paid exactly once."""
    shop = Shop()

    def paid_once():
        assert shop.payments == [30], f"paid {shop.payments}"

    report = simulate(
        program,
        model=ScriptedModel(respond),
        deps=shop,
        setup=shop.__init__,
        check=(lambda result: check(shop, result)) if check else paid_once,
        **options,
    )
    if mended:
        report.raise_for_violations()
    else:
        assert symptom in report.violations[0].problems[0]


def test_a_missing_idempotency_key(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        await ctx.deps.pay(amount, ctx.idempotency_key if mended else None)

    verdict(mended, "paid [30, 30]", tools=[refund])


def test_paying_and_then_marking_the_payment_done(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        shop, key = ctx.deps, ctx.idempotency_key
        if key not in shop.done:
            await shop.pay(amount, key if mended else None)
            await shop.email("Your refund is on its way.")
            shop.done.add(key)

    verdict(mended, "paid [30, 30]", tools=[refund])


def test_marking_the_payment_done_and_then_paying(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        shop, key = ctx.deps, ctx.idempotency_key
        if mended or key not in shop.done:
            shop.done.add(key)
            await shop.pay(amount, key)

    verdict(mended, "paid []", tools=[refund])


def test_a_key_that_holds_the_time(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        await ctx.deps.pay(amount, "order-17" if mended else f"order-17-{time.time()}")

    verdict(mended, "paid [30, 30]", tools=[refund])


def test_a_tool_that_writes_and_says_that_it_reads(mended):
    @retinue.tool(effect="write" if mended else "read")
    async def refund(ctx: retinue.Context[Shop], amount: int):
        await ctx.deps.pay(amount)

    verdict(mended, "False", tools=[refund], check=lambda shop, _: len(shop.payments) <= 1)


def test_a_claim_that_only_a_finally_block_gives_back(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        shop, key = ctx.deps, ctx.idempotency_key
        if shop.holder not in (None, key if mended else None):
            raise RuntimeError("Somebody else is working on this order.")
        shop.holder = key
        try:
            await shop.pay(amount, key)
        finally:
            shop.holder = None

    verdict(mended, "paid []", tools=[refund])


def test_check_then_act_across_an_await(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        async with ctx.deps.lock if mended else asyncio.Lock():
            if not ctx.deps.payments:
                await asyncio.sleep(1)
                await ctx.deps.pay(amount)

    async def two_clerks(engine):
        lead = await engine.root("support")
        await asyncio.gather(*(lead.delegate("Refund order 17.", key=key) for key in "ab"))

    verdict(mended, "paid [30, 30]", two_clerks, tools=[refund])


def test_state_that_is_kept_in_memory(mended):
    async def program(engine):
        in_memory = set()

        @retinue.tool(effect="write", idempotent=True)
        def refund(ctx: retinue.Context[Shop], amount: int):
            if amount not in (refunded := ctx.deps.done if mended else in_memory):
                refunded.add(amount)
                ctx.deps.payments.append(amount)

        lead = await engine.root("support", tools=[refund])
        return await lead.run("Refund order 17.", key="order-17")

    verdict(mended, "paid [30, 30]", program)


def test_two_writes_that_are_not_one_transaction(mended, tmp_path):
    def connect(**options):
        return closing(sqlite3.connect(tmp_path / "bank.db", **options))

    def open_accounts():
        with connect() as bank:
            bank.executescript(
                "PRAGMA synchronous = OFF; DROP TABLE IF EXISTS accounts;"
                " CREATE TABLE accounts AS SELECT 100 AS shop, 0 AS customer"
            )

    @retinue.tool(effect="write")
    def refund(amount: int):
        with connect(isolation_level="DEFERRED" if mended else None) as bank, bank:
            bank.execute("UPDATE accounts SET shop = shop - ?", [amount])
            crash_point()
            bank.execute("UPDATE accounts SET customer = customer + ?", [amount])

    def nothing_is_lost():
        with connect() as bank:
            return bank.execute("SELECT shop + customer FROM accounts").fetchall() == [(100,)]

    model = ScriptedModel(one_refund)
    report = simulate(
        support, model=model, tools=[refund], setup=open_accounts, check=nothing_is_lost
    )
    assert [each.at for each in report.violations] == ([] if mended else [("9.1",)])


def test_a_prompt_that_is_built_in_completion_order(mended):
    async def respond(request):
        await asyncio.sleep({"slow": 2, "fast": 1}.get(request.label, 0))
        return f"The {request.label} answer."

    async def program(engine):
        lead = await engine.root("lead")
        asked = [lead.delegate("Research.", label=each, key=each) for each in ("slow", "fast")]
        asked = [asyncio.ensure_future(each) for each in asked]
        found = [(await each).output for each in (asked if mended else asyncio.as_completed(asked))]
        return await lead.delegate(f"Sum up: {found}", key="summary")

    verdict(mended, "KeyConflict", program, respond, check=lambda *_: True)


def test_a_prompt_that_holds_a_random_id(mended):
    async def program(engine):
        lead = await engine.root("support")
        ticket = await lead.record("ticket", uuid.uuid4, effect="read") if mended else uuid.uuid4()
        return await lead.run(f"Open ticket {ticket}.", key="order-17")

    verdict(mended, "KeyConflict", program, lambda _: "Opened.", check=lambda *_: True)


def test_a_request_without_a_key(mended):
    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        await ctx.deps.pay(amount, ctx.idempotency_key)

    async def program(engine):
        lead = await engine.root("support")
        return await lead.delegate("Refund order 17.", key="order-17" if mended else None)

    verdict(mended, "paid [30, 30]", program, tools=[refund])


def test_an_effect_of_the_program_that_is_not_recorded(mended):
    emails = []

    async def program(engine):
        lead = await engine.root("support")
        with suppress(retinue.OutcomeUnknown):
            await lead.record("welcome", emails.append, "Hello.") if mended else emails.append(
                "Hello."
            )
        return await lead.run("Help the customer.", key="order-17")

    model = ScriptedModel(lambda _: "Helped.")
    report = simulate(program, model=model, setup=emails.clear, check=lambda: len(emails) <= 1)
    assert {each.problems for each in report.violations} == (
        set() if mended else {("the check returned False",)}
    )


@pytest.mark.contract("TST-2")
def test_a_key_for_each_call_where_the_model_calls_again(mended):
    def until_it_works(request):
        has_failed = request.step and request.messages[-1].parts[0].is_error
        return call("refund", amount=30) if has_failed or not request.step else "Refunded."

    @retinue.tool(effect="write", idempotent=True)
    async def refund(ctx: retinue.Context[Shop], amount: int):
        await ctx.deps.pay(amount, "order-17" if mended else ctx.idempotency_key)

    options = {"tools": [refund], "faults": ["tool-timeout"], "crashes": 0}
    verdict(mended, "paid [30, 30]", respond=until_it_works, **options)


@pytest.mark.contract("TST-2")
def test_a_refusal_that_is_taken_for_an_answer(mended):
    async def program(engine):
        result = await support(engine)
        return "Ask a person." if mended and result.status != "completed" else result.output

    def has_a_reply(shop, reply):
        return reply != ""

    verdict(mended, "False", program, lambda _: "No.", has_a_reply, faults=["model-refusal"])


@pytest.mark.contract("TST-2")
def test_a_tool_that_a_deploy_renames(mended):
    async def pay(ctx: retinue.Context[Shop], amount: int):
        await ctx.deps.pay(amount, "order-17")

    old = retinue.tool(name="refund", idempotent=True)(pay)
    new = retinue.tool(name="pay_back", idempotent=True, aliases=["refund"] * mended)(pay)
    verdict(mended, "paid []", tools=[old], after_crash={"tools": [new]})
