"""Measures Retinue and its peers against a model server that has rate limits and a prompt cache.

Prints a Markdown table, and exits with status 1 if Retinue misses a target.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from tempfile import TemporaryDirectory

from run import HERE, hardware, positive, print_table

# isort: split
# The import of `run` has put the tests' support code on the path.
from model_calls.client import LATE_PROMPTS, Job, Outcome
from model_calls.server import CallsAtOnce, Limit, LimitedServer, TokenBucket

SYSTEMS = {"retinue": "Retinue", "pydantic_ai": "pydantic-ai", "langgraph": "LangGraph"}
PACKAGES = ("retinue", "pydantic-ai-slim", "langgraph", "langchain-anthropic", "anthropic")


@dataclass(frozen=True)
class Sizes:
    """The parameters of the benchmark. `at_once` is the number of calls that the server admits."""

    children: int = 1000
    at_once: int = 20
    latency: float = 1.0
    steps: int = 40
    documents: int = 50

    @property
    def least_seconds(self) -> float:
        """The time that the children take if the server is always full."""
        return math.ceil(self.children / self.at_once) * self.latency

    @property
    def late_seconds(self) -> float:
        """The time at which the late tree starts."""
        return self.least_seconds / 10


QUICK = Sizes(children=12, at_once=4, latency=0.1, steps=3, documents=4)


@dataclass(frozen=True)
class Cell:
    """One system's result for one row of the table, and whether the result meets the target."""

    measure: str
    target: str
    result: str
    met: bool


def run_jobs(server: LimitedServer, *jobs: Job) -> list[list[Outcome]]:
    """Starts the jobs together, each in a new process, and returns the outcomes of each job."""
    with server, TemporaryDirectory() as folder, ExitStack() as stack:
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": path, "HOME": folder, **server.env}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients = []
        for job in jobs:
            command = [sys.executable, "-m", "model_calls.client", json.dumps(asdict(job))]
            client = stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, **pipes))
            stack.callback(client.kill)
            read_line(client)
            clients.append(client)
        started, cpu_before = time.perf_counter(), time.process_time()
        for client in clients:
            print("start", file=client.stdin, flush=True)
        outcomes = [[Outcome(**each) for each in json.loads(read_line(c))] for c in clients]
        load = (time.process_time() - cpu_before) / (time.perf_counter() - started)
        for client in clients:
            client.wait()
    assert not server.refused, f"a request was malformed: {server.refused[0].reason}"
    print(f"{jobs[0]}: {outcomes}; the server used {load:.0%} of a core", file=sys.stderr)
    return outcomes


def read_line(client: subprocess.Popen[str]) -> str:
    if not (line := client.stdout.readline()):
        raise RuntimeError(f"a client ended with status {client.wait()}")
    return line


def describe_batch(batch: Outcome, least: float, server: LimitedServer) -> str:
    """Describes a batch. The time of a batch with failures is left out, as it did less work."""
    refused = len(server.requests) - len(server.admitted)
    pace = [] if batch.failed else [f"{batch.ended / least:.2f}x ({batch.ended:.1f} s)"]
    share = f"{server.share_refused():.1%}" if refused else "none"
    return "; ".join([f"{batch.failed} failed", *pace, f"{share} refused"])


def late_tree_cell(measure: str, late: Outcome, batch: Outcome, sizes: Sizes) -> Cell:
    took, remaining = late.ended - sizes.late_seconds, max(0, batch.ended - sizes.late_seconds)
    return Cell(
        measure,
        "None fails; within a fifth of the batch's remaining time",
        f"{late.failed} failed; {took:.1f} s of {remaining:.1f} s",
        not late.failed and took <= remaining / 5,
    )


def unconfigured(system: str, sizes: Sizes) -> Iterator[Cell]:
    server = LimitedServer(CallsAtOnce(sizes.at_once), sizes.latency)
    job = Job(system, "short", sizes.children, late_seconds=sizes.late_seconds)
    [[batch, late]] = run_jobs(server, job)
    yield Cell(
        f"{sizes.children:,} children, {sizes.at_once} calls admitted at once, nothing configured",
        "None fails; within 1.25x; under 10% refused",
        describe_batch(batch, sizes.least_seconds, server),
        not batch.failed
        and batch.ended <= 1.25 * sizes.least_seconds
        and server.share_refused() < 0.1,
    )
    yield late_tree_cell(f"A tree of {LATE_PROMPTS} prompts behind that batch", late, batch, sizes)


def two_engines(system: str, sizes: Sizes) -> Iterator[Cell]:
    if system != "retinue":
        return
    server = LimitedServer(CallsAtOnce(sizes.at_once), sizes.latency)
    half = Job(system, "short", sizes.children // 2, concurrency_limit=sizes.at_once)
    [first, late], [second] = run_jobs(
        server,
        replace(half, late_seconds=sizes.late_seconds),
        replace(half, name="second", children=sizes.children - half.children),
    )
    batch = Outcome(first.failed + second.failed, max(first.ended, second.ended))
    yield Cell(
        "The same batch on two engines with a `ModelLimit`",
        "None fails; within 1.1x; none refused",
        describe_batch(batch, sizes.least_seconds, server),
        not batch.failed
        and batch.ended <= 1.1 * sizes.least_seconds
        and not server.share_refused(),
    )
    yield late_tree_cell(
        f"A tree of {LATE_PROMPTS} prompts behind both engines", late, batch, sizes
    )


def token_bucket(system: str, sizes: Sizes) -> Iterator[Cell]:
    rate = sizes.at_once / sizes.latency
    server = LimitedServer(TokenBucket(rate, sizes.at_once), sizes.latency)
    [[batch]] = run_jobs(server, Job(system, "short", sizes.children))
    least = max(0, sizes.children - sizes.at_once) / rate + sizes.latency
    yield Cell(
        f"{sizes.children:,} children, a token bucket of {rate:g} calls a second",
        "None fails; within 1.25x",
        describe_batch(batch, least, server),
        not batch.failed and batch.ended <= 1.25 * least,
    )


def costs(system: str, sizes: Sizes) -> Iterator[Cell]:
    agent = Job(system, "agent")
    yield cost_cell(f"Cost of a {sizes.steps}-step agent", 0.2, agent, 0, sizes.steps)
    documents = Job(system, "documents", sizes.documents)
    measure = f"Cost of {sizes.documents} one-step children with different prompts"
    yield cost_cell(measure, 1, documents, sizes.latency)
    shared = replace(documents, long_instructions=True)
    yield cost_cell("The same, with long instructions in common", 1, shared, sizes.latency)


def cost_cell(measure: str, most: float, job: Job, latency: float, steps: int = 0) -> Cell:
    """Compares a job's cost with its uncached cost. The target for their ratio is `most`."""

    def served(job: Job) -> LimitedServer:
        server = LimitedServer(Limit(), latency, steps)
        [[outcome]] = run_jobs(server, job)
        assert (outcome.failed, len(server.admitted)) == (0, job.children * (steps + 1))
        assert all(job.instructions in seen.instructions for seen in server.admitted)
        return server

    server = served(job)
    cost = server.dollars()
    if job.system == "retinue":
        uncached = served(replace(job, cache=False)).dollars()
    else:
        uncached = server.dollars(cached=False)
    ratio = cost / uncached
    result = f"{ratio:.2f}x (${cost:.2f} against ${uncached:.2f})"
    return Cell(measure, f"At most {most:g}x the uncached cost", result, ratio <= most)


MEASURES: dict[str, Callable[[str, Sizes], Iterator[Cell]]] = {
    "unconfigured": unconfigured,
    "two-engines": two_engines,
    "token-bucket": token_bucket,
    "costs": costs,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--children", type=positive, help=f"default: {Sizes.children}")
    parser.add_argument(
        "--quick", action="store_true", help="only try the benchmark, at sizes that miss targets"
    )
    options = parser.parse_args()
    if options.children == 1:
        parser.error("two engines need at least 2 children")
    return options


def main() -> int:
    options = parse_options()
    sizes = QUICK if options.quick else Sizes()
    sizes = replace(sizes, children=options.children or sizes.children)
    rows: dict[tuple[str, str], dict[str, Cell]] = {}
    for name in options.measures:
        for system in options.systems:
            for cell in MEASURES[name](system, sizes):
                rows.setdefault((cell.measure, cell.target), {})[system] = cell

    print(f"{hardware()}; {', '.join(f'{name} {version(name)}' for name in PACKAGES)}")
    print(f"A model call takes {sizes.latency:g} s.\n")
    table = []
    for (measure, target), cells in rows.items():
        results = [cells[s].result if s in cells else "Not built in" for s in options.systems]
        met = "" if "retinue" not in cells else "Yes" if cells["retinue"].met else "No"
        table.append([measure, *results, target, met])
    print_table(["Measure", *map(SYSTEMS.get, options.systems), "Retinue's target", "Met"], table)
    return int(any(row[-1] == "No" for row in table))


if __name__ == "__main__":
    sys.exit(main())
