"""Runs the workload on Retinue, through its public API and with no feature turned off."""

import asyncio
from time import perf_counter

import workload

import retinue
from retinue.testing import Request, ScriptedModel, call


@retinue.tool(effect="read")
async def look_up(query: str) -> str:
    """Look something up."""
    return workload.look_up(query)


def respond(request: Request) -> object:
    heard = request.messages[-1].text
    return workload.answer(heard) if request.step else call("look_up", query=workload.query(heard))


async def respond_slowly(request: Request) -> object:
    await asyncio.sleep(workload.latency(request.messages[-1].text))
    return respond(request)


async def delegate_all(
    store: str, children: int, concurrency: int, placement: str = "local"
) -> float:
    answers, remaining = [""] * children, iter(range(children))
    model = ScriptedModel(respond_slowly if workload.jitters() else respond)
    async with retinue.open(store, model=model, tools=[look_up]) as engine:
        lead = await engine.root("lead", placement=placement)

        async def delegate_some() -> None:
            for child in remaining:
                answers[child] = (await lead.delegate(workload.prompt(child))).output

        started = perf_counter()
        await asyncio.gather(*(delegate_some() for _ in range(concurrency)))
        seconds = perf_counter() - started
    workload.check(answers, children)
    return seconds


def measure(store: str, children: int, concurrency: int) -> float:
    return asyncio.run(delegate_all(store, children, concurrency))
