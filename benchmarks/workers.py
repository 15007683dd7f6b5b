"""Measures remote children on `retinue worker` processes and PostgreSQL, and prints Markdown."""

import argparse
import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median, quantiles

import with_retinue
import workload
from run import HERE, Cluster, positive, print_table

import retinue
from retinue.testing import ScriptedModel

APP = "workers:options"
FLEETS = (1, 2)


def respond(request):
    """Scripts the model. The child labelled "clock" answers with the time of its model call."""
    return repr(time.time()) if request.label == "clock" else with_retinue.respond(request)


options = {"model": ScriptedModel(respond), "tools": [with_retinue.look_up]}


@contextmanager
def worker(store):
    command = [sys.executable, "-m", "retinue.cli", "worker", "--store", store, "--app", APP]
    with subprocess.Popen(command, cwd=HERE, stderr=subprocess.PIPE, text=True) as process:
        assert "worker.started" in (line := process.stderr.readline()), line
        with subprocess.Popen(["cat"], stdin=process.stderr, stdout=subprocess.DEVNULL):
            try:
                yield
            finally:
                process.terminate()


async def latencies(store, messages):
    """Measures the seconds from each `send_message` to the model call of an idle child."""
    seconds = []
    async with retinue.open(store, placement="remote", **options) as engine:
        lead = await engine.root("sender")
        clock = await lead.spawn("Time?", label="clock")
        for _ in range(messages):
            await lead.wait(clock.id)
            sent = time.time()
            answer = await lead.result(await lead.send_message(clock.id, "Time?"))
            seconds.append(float(answer.output) - sent)
    return seconds


def measure(store, workers, children):
    with ExitStack() as stack:
        for _ in range(workers):
            stack.enter_context(worker(store))
        at_once = max(workload.CONCURRENCIES)
        seconds = asyncio.run(with_retinue.delegate_all(store, children, at_once, "remote"))
        return children / seconds, asyncio.run(latencies(store, max(children // 5, 2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=positive, default=workload.CHILDREN)
    parser.add_argument("--rounds", type=positive, default=3)
    asked = parser.parse_args()
    rates, waits = {workers: [] for workers in FLEETS}, {workers: [] for workers in FLEETS}
    with Cluster(durable=True) as cluster:
        for workers in FLEETS * asked.rounds:
            rate, seconds = measure(cluster.new_database(), workers, asked.children)
            rates[workers].append(rate)
            waits[workers] += [each * 1000 for each in seconds]
    print_table(
        ["Workers", "Delegations a second", "Send to model call, median", "95th percentile"],
        (
            [
                str(workers),
                f"{median(rates[workers]):,.0f}",
                f"{median(waits[workers]):.0f} ms",
                f"{quantiles(waits[workers], n=20)[-1]:.0f} ms",
            ]
            for workers in FLEETS
        ),
    )


if __name__ == "__main__":
    main()
