"""Measures how long `retinue agents` takes to list a store of many trees, and prints Markdown.

Each sample starts a new process, and is timed from that start.
"""

import argparse
import asyncio
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from run import positive, print_table

import retinue
from retinue.testing import Reply, ScriptedModel, call

AT_ONCE = 200
SCREEN_LINES = 50
SMALL_STORE_TREES = 5
USAGE = retinue.Usage(1000, 0, 0, 200, 0.01)
# Each form of output has its flags, and the function that opens the two ends of its stdout.
OUTPUTS = {
    "Text to a pipe": ([], os.pipe),
    "Text to a terminal": ([], pty.openpty),
    "JSON to a pipe": (["--json"], os.pipe),
}


async def fill(store, trees, children):
    """Runs the trees. Each root asks this many children before it answers."""

    def respond(request):
        if children and request.label.startswith("order") and request.step == 0:
            asked = [
                call("subagent", description=f"clerk {n}", prompt="Go.") for n in range(children)
            ]
            return Reply(asked, usage=USAGE)
        return Reply("Done.", usage=USAGE)

    numbers = iter(range(trees))
    async with retinue.open(store, model=ScriptedModel(respond, priced=True)) as engine:

        async def run_some():
            for number in numbers:
                await (await engine.root(f"order {number}")).run("Go.")

        await asyncio.gather(*(run_some() for _ in range(AT_ONCE)))


def sample(arguments, open_ends, least_lines):
    """Returns the seconds to the first screen and to the exit, and the seconds of CPU time."""
    ours, theirs = open_ends()
    env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120"}
    began, first_screen, lines = perf_counter(), None, 0
    command = [sys.executable, "-m", "retinue.cli", *arguments]
    with subprocess.Popen(command, stdout=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):  # On Linux, reading a terminal fails once its other end is closed.
            while chunk := os.read(ours, 2**16):
                lines += chunk.count(b"\n")
                if first_screen is None and lines >= min(SCREEN_LINES, least_lines):
                    first_screen = perf_counter() - began
        _, status, used = os.wait4(process.pid, 0)
    os.close(ours)
    assert status == 0 and lines >= least_lines
    return first_screen, perf_counter() - began, used.ru_utime + used.ru_stime


def medians(samples, *how):
    taken = [sample(*how) for _ in range(samples)]
    return [f"{median(seconds):.2f} s" for seconds in zip(*taken, strict=True)]


def rows(options):
    yield ["None", "`retinue --help`", *medians(options.samples, ["--help"], os.pipe, 1)]
    sizes = [(SMALL_STORE_TREES, 0), (options.trees, 0), (options.trees, options.children)]
    for trees, children in sizes:
        with TemporaryDirectory() as folder:
            store, agents = str(Path(folder, "store.db")), trees * (1 + children)
            asyncio.run(fill(store, trees, children))
            for output, (flags, open_ends) in OUTPUTS.items():
                arguments = ["agents", "--store", store, *flags]
                figures = medians(options.samples, arguments, open_ends, agents)
                yield [f"{trees:,} trees, {agents:,} agents", output, *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=positive, default=20_000)
    parser.add_argument("--children", type=positive, default=3)
    parser.add_argument("--samples", type=positive, default=5)
    print_table(
        ["SQLite store", "Output", "First screen", "All", "CPU time"],
        list(rows(parser.parse_args())),
    )


if __name__ == "__main__":
    main()
