"""Measures keys, and several engines on one store, and prints Markdown.

Every engine has a process of its own, and runs the workload of `run.py`.
"""

import argparse
import asyncio
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, product
from multiprocessing import get_context
from statistics import median

import psutil
import with_retinue
import workload
from run import STORES, Cluster, fresh_store, positive, print_table

import retinue

# The server imports Retinue once, so that each new process starts quickly.
PROCESSES = get_context("forkserver")
PROCESSES.set_forkserver_preload(["retinue.bootstrap.wiring", "retinue.testing", "psycopg"])
KEYS_MS, ENGINES_MS = 5, 20
FLEET, AT_A_TIME = 4, 10


def run_async(function, *arguments, **options):
    return asyncio.run(function(*arguments, **options))


@contextmanager
def processes(number):
    """Yields a function that starts a coroutine function in a new process, and a barrier."""
    with PROCESSES.Manager() as manager, ProcessPoolExecutor(number, PROCESSES) as pool:
        yield lambda *call, **options: pool.submit(run_async, *call, **options), manager.Barrier


def rate_with(store, children, *, keyed):
    with processes(1) as (start, _):
        return (
            children / start(with_retinue.delegate_all, store, children, 50, keyed=keyed).result()
        )


async def work(store, name, children, concurrency, barrier):
    """Runs the workload between two meetings at the barrier, and returns its times."""
    async with with_retinue.open_engine(store) as engine:
        lead = await engine.root(name)
        await asyncio.to_thread(barrier.wait)
        began, used = time.time(), time.process_time()
        if children:
            await with_retinue.delegate_from(lead, children, concurrency)
        ended = time.time()
        await asyncio.to_thread(barrier.wait)
        return began, ended, time.process_time() - used


def rate_of_fleet(store, engines, children):
    with processes(engines) as (start, new_barrier):
        barrier = new_barrier(engines)
        runs = [
            start(work, store, f"lead {n}", children, AT_A_TIME, barrier) for n in range(engines)
        ]
        began, ended, _ = zip(*(run.result() for run in runs), strict=True)
    return engines * children / (max(ended) - min(began))


def share_of_idle_engine(store, children, concurrency):
    with processes(2) as (start, new_barrier):
        barrier = new_barrier(2)
        idle = start(work, store, "idle", 0, 0, barrier)
        busy = start(work, store, "busy", children, concurrency, barrier)
        return idle.result()[-1] / busy.result()[-1]


async def freeze_in_a_transaction(store):
    async with with_retinue.open_engine(store) as engine:
        lead = await engine.root("frozen")

        def freeze(unit):
            unit.agent(lead.id)
            signal.raise_signal(signal.SIGSTOP)

        await engine._runtime._writer.execute("wait", freeze)


async def longest_pause_beside_a_frozen_engine(store, seconds):
    """Delegates in a tree of its own, while a prompt for the frozen engine's tree has to wait."""
    async with with_retinue.open_engine(store) as engine:
        lead, others = await engine.root("lead"), await engine.root("frozen")
        frozen = PROCESSES.Process(target=run_async, args=(freeze_in_a_transaction, store))
        frozen.start()
        try:
            while psutil.Process(frozen.pid).status() != psutil.STATUS_STOPPED:
                await asyncio.sleep(0.01)
            blocked, times = asyncio.create_task(others.submit("Wait.")), [time.time()]
            while times[-1] < times[0] + seconds:
                await lead.delegate(workload.prompt(len(times)))
                times.append(time.time())
            assert not blocked.done(), "the frozen engine did not hold its tree"
        finally:
            frozen.kill()
            frozen.join()
        await blocked
    with retinue.read(store) as reader:
        assert reader.verify().ok
    return max(end - start for start, end in pairwise(times))


def measure(cluster, children, frozen_seconds):
    """Yields the name, the value and the format of each figure of one round."""

    def on(kind, round_trip, function, *arguments, **options):
        with fresh_store(kind, cluster, round_trip) as store:
            return function(store, *arguments, **options)

    plain, keyed = (
        on("postgres", KEYS_MS, rate_with, 2 * children, keyed=k) for k in (False, True)
    )
    yield f"Delegations a second without keys, at {KEYS_MS} ms", plain, ",.0f"
    yield "The same with keys", keyed, ",.0f"
    yield "**With keys against without**", keyed / plain, ".2f"
    one, many = (on("postgres", ENGINES_MS, rate_of_fleet, n, children // 2) for n in (1, FLEET))
    yield f"Delegations a second of one engine, at {ENGINES_MS} ms", one, ",.0f"
    yield f"The same of {FLEET} engines together", many, ",.0f"
    yield f"**{FLEET} engines against one**", many / one, ".2f"
    for (kind, name), at_a_time in product(STORES.items(), workload.CONCURRENCIES):
        enough = children * (1 if at_a_time == 1 else 4)
        share = on(kind, 0, share_of_idle_engine, enough, at_a_time)
        yield (
            f"CPU of an idle engine beside a busy one: {name}, {at_a_time} at a time",
            share,
            ".1%",
        )
    pause = on(
        "postgres", 0, partial(run_async, longest_pause_beside_a_frozen_engine), frozen_seconds
    )
    yield "Longest delegation beside a frozen engine, in seconds", pause, ".2f"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=positive, default=workload.CHILDREN)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--frozen-seconds", type=float, default=3.0)
    asked, samples = parser.parse_args(), {}
    with Cluster(durable=True) as cluster:
        for _ in range(asked.rounds):
            for name, value, form in measure(cluster, asked.children, asked.frozen_seconds):
                samples.setdefault((name, form), []).append(value)
    rows = ([name, format(median(values), form)] for (name, form), values in samples.items())
    print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
