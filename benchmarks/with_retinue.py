"""Runs the workload on Retinue, through its public API and with no feature turned off."""

import asyncio
from contextlib import AbstractAsyncContextManager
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


def open_engine(store: str) -> AbstractAsyncContextManager[retinue.Engine]:
    model = ScriptedModel(respond_slowly if workload.jitters() else respond)
    return retinue.open(store, model=model, tools=[look_up])


async def delegate_from(
    lead: retinue.Root, children: int, concurrency: int, *, keyed: bool = False
) -> float:
    """Runs the workload below a root, and returns the seconds that it took."""
    answers, remaining = [""] * children, iter(range(children))

    async def delegate_some() -> None:
        for child in remaining:
            key = str(child) if keyed else None
            answers[child] = (await lead.delegate(workload.prompt(child), key=key)).output

    started = perf_counter()
    await asyncio.gather(*(delegate_some() for _ in range(concurrency)))
    seconds = perf_counter() - started
    workload.check(answers, children)
    return seconds


async def delegate_all(
    store: str, children: int, concurrency: int, placement: str = "local", *, keyed: bool = False
) -> float:
    async with open_engine(store) as engine:
        lead = await engine.root("lead", placement=placement)
        return await delegate_from(lead, children, concurrency, keyed=keyed)


def measure(store: str, children: int, concurrency: int) -> float:
    return asyncio.run(delegate_all(store, children, concurrency))
