"""Measures sleeping runs, answers across processes and timers, and prints Markdown."""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from math import ceil, inf
from multiprocessing import get_context
from statistics import median

import psutil
from run import STORES, Cluster, fresh_store, positive, print_table

import retinue
from retinue.testing import ScriptedModel, call

AT_ONCE, MONTH = 50, 30 * 86_400
# The benchmark fails if nothing happens for this many seconds while it waits.
PATIENCE = 120

# The root and the time of each tool call that has got past its wait in this process.
went_on = asyncio.Queue()


@retinue.tool(effect="read")
async def sleep_until(ctx: retinue.Context, due: float) -> str:
    """Sleep until a time."""
    await ctx.sleep(max(due - time.time(), 0), key="timer")
    went_on.put_nowait((ctx.root_id, time.time()))
    return "Awake."


@retinue.tool(effect="read")
async def ask(ctx: retinue.Context) -> int:
    """Ask for an amount."""
    amount = await ctx.ask("How much?", output_type=int)
    went_on.put_nowait((ctx.root_id, time.time()))
    return amount


def respond(request):
    """Scripts the model. A prompt is either "Ask." or the time to sleep until."""
    if request.step:
        return "Done."
    prompt = request.messages[-1].text
    return call("ask") if prompt == "Ask." else call("sleep_until", due=float(prompt))


# What runs in an engine's process.


async def serve(store, pipe):
    """Runs an engine, and calls each function that comes through the pipe with that engine."""
    options = {"model": ScriptedModel(respond), "tools": [sleep_until, ask]}
    async with retinue.open(store, recover="continuous", **options) as engine:
        pipe.send("open")
        while function := await asyncio.to_thread(pipe.recv):
            pipe.send(await function(engine))


def run_engine(store, pipe):
    asyncio.run(serve(store, pipe))


async def start_runs(count, prompt, engine):
    remaining = iter(range(count))

    async def start_some():
        for number in remaining:
            await (await engine.root(f"root {number}")).submit(prompt)

    await asyncio.gather(*(start_some() for _ in range(AT_ONCE)))


async def next_to_go_on(engine):
    return await asyncio.wait_for(went_on.get(), PATIENCE)


async def all_that_went_on(engine):
    return [went_on.get_nowait() for _ in range(went_on.qsize())]


# What measures those processes from outside.


class EngineProcess:
    """A process that runs one engine, which has the tools and recovers every tree."""

    def __init__(self, pid, pipe):
        self._process, self._pipe = psutil.Process(pid), pipe

    def call(self, function, *arguments):
        self._pipe.send(partial(function, *arguments))
        return self._pipe.recv()

    def idle(self, seconds):
        """Leaves the engine alone, and returns its megabytes and its percentage of a core."""
        self._process.cpu_percent()
        time.sleep(seconds)
        return self._process.memory_info().rss / 2**20, self._process.cpu_percent()


@contextmanager
def engine_process(store):
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=run_engine, args=(store, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield EngineProcess(process.pid, ours)
        ours.send(None)
        process.join()
        assert process.exitcode == 0
    finally:
        process.kill()


def wait_for_events(store, type, count, until=inf):
    """Waits for this many events of a type. Returns False if the time `until` comes first."""
    position, moved = 0, time.time()
    with retinue.read(store) as reader:
        while count > 0 and time.time() < until:
            time.sleep(0.1)
            for event in reader.events(position, type=type):
                position, count, moved = event.position, count - 1, time.time()
            assert time.time() < moved + PATIENCE, f"{count} events {type} did not come"
    return time.time() < until


def last_position(store, after=0):
    with retinue.read(store) as reader:
        return max((event.position for event in reader.events(after)), default=after)


def row(measure, result, target="", is_met=False):
    return [measure, result, target, target and ("Yes" if is_met else "No")]


def measure_sleepers(store, count, idle_seconds):
    with engine_process(store) as first:
        empty, empty_load = first.idle(idle_seconds)
        began = time.time()
        first.call(start_runs, count, repr(began + MONTH))
        wait_for_events(store, "run.released", count)
        rate = count / (time.time() - began)
        idle = {"the engine that put them to sleep": first.idle(idle_seconds)}
        position = last_position(store)
    with engine_process(store) as second:
        idle["a restarted engine"] = second.idle(idle_seconds)
    written = last_position(store, position) - position
    with retinue.read(store) as reader:
        assert Counter(agent.activity for agent in reader.agents()) == {"sleeping": count}

    yield row("An idle engine with no runs", f"{empty:.0f} MB; {empty_load:.1f}% of a core")
    yield row(f"Putting {count:,} runs to sleep", f"{rate:,.0f} a second")
    for name, (megabytes, load) in idle.items():
        more = megabytes - empty
        yield row(f"Added memory of {name}", f"{more:.0f} MB", "Under 50 MB", more < 50)
        yield row(f"Idle load of {name}", f"{load:.1f}% of a core", "Under 1%", load < 1)
    yield row("Events that the restart wrote", f"{written:,}", "None", not written)


async def answer_each(store, other):
    """Returns the milliseconds from each answer until its tool went on in the other process.

    This engine lacks the model and the tools, so it cannot take a run itself.
    """
    milliseconds, pauses = [], random.Random(0)
    async with retinue.open(store) as engine:
        for question in await engine.questions():
            # The pause keeps the answers out of step with any regular work of the engines.
            await asyncio.sleep(pauses.uniform(0, 0.1))
            answered = time.time()
            await engine.answer(question.id, 40)
            root, resumed = await asyncio.to_thread(other.call, next_to_go_on)
            assert root == question.root_id
            milliseconds.append((resumed - answered) * 1000)
    return milliseconds


def measure_answers(store, count):
    with engine_process(store) as other:
        other.call(start_runs, count, "Ask.")
        wait_for_events(store, "run.released", count)
        times = sorted(asyncio.run(answer_each(store, other)))
    assert len(times) == count
    figures = median(times), times[ceil(count * 0.99) - 1], times[-1]
    for name, figure in zip(("median", "99th percentile", "maximum"), figures, strict=True):
        measure = f"From an answer to the tool going on, {name} of {count:,}"
        yield row(measure, f"{figure:.0f} ms", "Under 100 ms", figure < 100)


def fire_timers(store, count, seconds):
    """Sets timers for `seconds` from now, and returns what went on in each of two engines.

    Returns None if the timers fell due before every run had given up its engine.
    """
    with engine_process(store) as first, engine_process(store) as second:
        due = time.time() + seconds
        first.call(start_runs, count, repr(due))
        if not wait_for_events(store, "run.released", count, until=due):
            return None
        time.sleep(max(due - time.time(), 0))
        wait_for_events(store, "run.ended", count)
        return first.call(all_that_went_on), second.call(all_that_went_on)


def measure_timers(cluster, count):
    seconds = 2 + count / 125
    while not (by_engine := fire_timers(store := cluster.new_database(), count, seconds)):
        seconds *= 2
        print(f"The timers were set too slowly. Allowing {seconds:.0f} s.", file=sys.stderr)
    with retinue.read(store) as reader:
        deadlines = {each.root: each.data["deadline"] for each in reader.events(type="wait.opened")}
        in_log = Counter(each.root for each in reader.events(type="wait.closed"))
        assert Counter(agent.status for agent in reader.agents()) == {"completed": count}
    resumed = [each for of_engine in by_engine for each in of_engine]
    assert all(moment >= deadlines[root] for root, moment in resumed), "a timer fired early"

    for name, firings in (("log", in_log), ("tool", Counter(root for root, _ in resumed))):
        once = sum(times == 1 for times in firings.values())
        measure = f"Of {count:,} timers, those that fired exactly once in the {name}"
        yield row(measure, f"{once:,}", "All", once == count)
    due, moments = min(deadlines.values()), [moment for _, moment in resumed]
    yield row("From the first deadline to the last", f"{max(deadlines.values()) - due:.2f} s")
    for name, moment in (("first", min(moments)), ("last", max(moments))):
        yield row(f"From the first deadline until the {name} tool went on", f"{moment - due:.2f} s")
    yield row("Tools that went on in each engine", " and ".join(f"{len(e):,}" for e in by_engine))


def main():
    parts = ["sleepers", "answers", "timers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sleepers", type=positive, default=100_000)
    parser.add_argument("--sleepers-store", choices=STORES, default="sqlite")
    parser.add_argument("--idle-seconds", type=float, default=30)
    parser.add_argument("--answers", type=positive, default=500)
    parser.add_argument("--timers", type=positive, default=10_000)
    asked, rows = parser.parse_args(), []
    with ExitStack() as stack:
        cluster = Cluster(durable=True)
        if asked.parts != ["sleepers"] or asked.sleepers_store == "postgres":
            stack.enter_context(cluster)
        if "sleepers" in asked.parts:
            with fresh_store(asked.sleepers_store, cluster) as store:
                rows += measure_sleepers(store, asked.sleepers, asked.idle_seconds)
        if "answers" in asked.parts:
            rows += measure_answers(cluster.new_database(), asked.answers)
        if "timers" in asked.parts:
            rows += measure_timers(cluster, asked.timers)
    print_table(["Measure", "Result", "Target", "Met"], rows)


if __name__ == "__main__":
    main()
