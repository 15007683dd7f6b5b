"""Programs with a tool that waits, which tests start in other processes. `APP` is for `--app`."""

import asyncio
import os
from pathlib import Path

import retinue
from retinue.engine.effects import tool_waits
from retinue.testing import ScriptedModel, call


def pay(amount: int) -> int:
    with Path("payments.txt").open("a") as payments:
        payments.write(f"{amount}\n")
    return amount


@retinue.tool(effect="write", idempotent=True)
async def work(ctx: retinue.Context, kind: str) -> str:
    """Pays, and then makes one wait of this kind."""
    await ctx.record("pay", pay, 40)
    if kind == "question":
        return repr(await ctx.ask("How many\nsacks?", output_type=int))
    if kind == "signal":
        return repr(await ctx.receive("delivered"))
    if kind == "child":
        return (await ctx.delegate("Count.", label="counter")).output
    if kind == "step":
        return await ctx.record("weigh", weigh, idempotent=True)
    await ctx.sleep(2)
    return "slept"


async def weigh() -> str:
    return await unless_told_to_hang("weighed")


async def unless_told_to_hang(text):
    if os.environ.get("HANG"):
        await asyncio.Event().wait()
    return text


@retinue.tool(needs_approval=True)
def refund(order: int, cents: int) -> str:
    return f"Paid {cents} for order {order}."


async def respond(request):
    if request.label == "counter":
        return await unless_told_to_hang("counted")
    if request.step:
        return request.messages[-1].text
    return {
        "AskUser": call("AskUser", question="Which market?", choices=["north", "south"]),
        "refund": call("refund", order=7, cents=900),
    }.get(prompt := request.messages[0].text) or call("work", kind=prompt)


APP = {"model": ScriptedModel(respond), "tools": [work, refund]}


def serve(store, kind, rest_seconds, hangs):
    """Gives the root "lead" its prompt, and prints the result. With `hangs`, no work ends."""
    os.environ["HANG"], tool_waits.REST_SECONDS = "yes" * hangs, rest_seconds

    async def main():
        async with retinue.open(store, **APP) as engine:
            print((await (await engine.root("lead")).run(kind, key="once")).output)

    asyncio.run(main())
