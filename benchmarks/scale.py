"""Measures how Retinue's costs grow with its store, on SQLite, and prints Markdown."""

import argparse
import asyncio
import resource
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import with_retinue
import workload
from analytics import timed
from run import positive, print_table, stored_bytes

import retinue
from retinue.testing import ScriptedModel

SAMPLES, RECOVERED, PAGE = 15, 10, 50
ECHO = ScriptedModel(lambda request: workload.answer(request.messages[-1].text))
STALLED = ScriptedModel(lambda request: asyncio.Event().wait())
TOOLS = [with_retinue.look_up]


async def add_sleepers(store):
    async with retinue.open(store, model=ECHO, tools=TOOLS) as engine:
        lead = await engine.root("lead")
        for number in range(SAMPLES):
            await lead.wait((await lead.spawn("Sleep.", key=f"sleeper {number}")).id)


async def operations(store, sample):
    """Times opening, recovering, listing and sending, in a new engine that has nothing cached."""
    async with retinue.open(store, model=STALLED, tools=TOOLS) as engine:
        lead = await engine.root("lead")
        sleeper = await lead.spawn("Sleep.", key=f"sleeper {sample}")
        stalled = [await lead.spawn("Stall.") for _ in range(RECOVERED)]
    marks = [perf_counter()]
    async with retinue.open(store, model=ECHO, tools=TOOLS) as engine:
        marks.append(perf_counter())
        lead = await engine.root("lead")
        await asyncio.gather(*(lead.wait(child.id) for child in stalled))
        marks.append(perf_counter())
        assert len(await lead.list_agents(after=sleeper.id, limit=PAGE)) == PAGE
        marks.append(perf_counter())
        await lead.result(await lead.send_message(sleeper.id, "Wake up."))
        marks.append(perf_counter())
        await lead.acknowledge(*(mail.id for mail in await lead.inbox()))
    return [end - start for start, end in pairwise(marks)]


def fill(store, agents):
    asyncio.run(with_retinue.delegate_all(store, agents, 200))


def print_growth(folder, agents):
    small, large = str(folder / "small.db"), str(folder / "large.db")
    rows = []
    for store, parts in ((small, [max(agents // 100, PAGE)]), (large, [agents // 4] * 4)):
        asyncio.run(add_sleepers(store))
        for number, part in enumerate(parts):
            in_a_new_process(fill, store, part)
            rows += refolds(store) if store == large and number in (0, 3) else []
    print_table(
        ["Command", "Events", "Events a second", "Peak memory"],
        sorted(rows, key=lambda row: row[0]),
    )

    taken = [[asyncio.run(operations(it, n)) for it in (small, large)] for n in range(SAMPLES)]
    names = "Opening the store", f"Recovering {RECOVERED} runs", "A page of `list_agents`"
    rows = []
    for column, name in enumerate((*names, "A cold `send`, to its answer")):
        few, many = (median(sample[size][column] for sample in taken) for size in (0, 1))
        rows.append([name, f"{few * 1000:.1f} ms", f"{many * 1000:.1f} ms", f"{many / few:.2f}"])
    print_table(["", f"{max(agents // 100, PAGE):,} agents", f"{agents:,} agents", "Ratio"], rows)


def refolds(store):
    for command in ("audit verify", "rebuild"):
        found, seconds, peak = timed(*command.split(), "--store", store)
        events = found["events"]
        yield [f"`{command}`", f"{events:,}", f"{events / seconds:,.0f}", f"{peak:.0f} MB"]


async def talk(store, turns):
    """Returns the store's bytes after one agent's turns, and the bytes each of 20 forks adds."""
    async with retinue.open(store, model=ECHO, tools=TOOLS) as engine:
        lead = await engine.root("lead")
        for turn in range(turns):
            await lead.run(workload.prompt(turn))
        before = stored_bytes(store)
        for fork in range(20):
            await lead.delegate(workload.prompt(fork), provider="fork")
        return before, (stored_bytes(store) - before) // 20


def print_storage(folder, turns):
    rows = []
    for count in (turns // 4, turns):
        size, fork = asyncio.run(talk(str(folder / f"talk-{count}.db"), count))
        rows.append([f"{count:,}", f"{size:,}", f"{size // count:,}", f"{fork:,}"])
    print_table(["Turns", "Bytes", "Bytes a turn", "Bytes a fork"], rows)


def megabytes_while_waiting(store, children):
    async def main():
        waiting = asyncio.Barrier(children)

        async def respond(request):
            await waiting.wait()
            return "Done."

        async with retinue.open(store, model=ScriptedModel(respond)) as engine:
            lead = await engine.root("lead")
            await asyncio.gather(*(lead.delegate(workload.prompt(n)) for n in range(children)))

    asyncio.run(main())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=positive, default=100_000)
    agents = max(parser.parse_args().agents, 400)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        fill(tiny := str(folder / "tiny.db"), 10)
        listing = median(timed("agents", "--store", tiny)[1] for _ in range(5))
        peak = in_a_new_process(megabytes_while_waiting, str(folder / "wide.db"), agents // 10)
        print_growth(folder, agents)
        print_storage(folder, agents // 100)
    print_table(
        ["Measure", "Result"],
        [
            [f"Peak memory with {agents // 10:,} children waiting on a model", f"{peak:.0f} MB"],
            ["`retinue agents` on 11 agents, from start to exit", f"{listing:.2f} s"],
        ],
    )


if __name__ == "__main__":
    main()
