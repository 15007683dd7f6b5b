"""Measures the rate and the peak memory of the commands for analytics, and prints Markdown."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

from logs import write_logs
from run import positive, print_table

import retinue
from retinue.testing import ScriptedModel

SIZES = (100_000, 1_000_000)
TEXT_QUERY = "SELECT name, count(*) FROM tool_calls WHERE result LIKE '%error error%' GROUP BY 1"
QUESTIONS = {
    "`stats`": ("stats",),
    "`stats --by day`": ("stats", "--by", "day"),
    "`stats --by metadata.customer`": ("stats", "--by", "metadata.customer"),
    "`sql`, with `LIKE` on every tool's result": ("sql", TEXT_QUERY),
    "`search` for a common word": ("search", "timeout"),
    "`search` for an absent word": ("search", "marzipan"),
    "`search` for an absent word of common letters": ("search", "streets"),
}


def timed(*arguments):
    """Runs a `retinue` command, and returns its JSON output, its seconds and its peak megabytes."""
    command = [sys.executable, "-m", "retinue.cli", *map(str, arguments), "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0, command
    return json.loads(printed), time.perf_counter() - began, used.ru_maxrss / 1024


def read_whole_log(folder, size):
    """Yields a row for each command that reads or writes every event."""
    logs, store = folder / "logs", ("--store", folder / "store.db")
    write_logs(logs, size)
    imported, *cost = timed("import", logs, *store)
    assert not imported["skipped"], imported["skipped"]
    yield "`import`", imported["events"], *cost
    for form in ("parquet", "jsonl", "otlp"):
        _, *cost = timed("export", form, folder / form, *store)
        yield f"`export {form}`", imported["events"], *cost
    _, *cost = timed("stats", *store)
    yield "The first `stats`", imported["events"], *cost


def answer_questions(store, samples):
    """Yields each question with its median seconds. A new tree is stored before each command."""
    for name, arguments in QUESTIONS.items():
        seconds = []
        for _ in range(samples):
            asyncio.run(add_a_tree(store))
            seconds.append(timed(*arguments, "--store", store)[1])
        yield name, median(seconds)


async def add_a_tree(store):
    async with retinue.open(store, model=ScriptedModel(lambda request: "Done.")) as engine:
        root = await engine.root(uuid4().hex, metadata={"customer": "acme"})
        await root.delegate("Go.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=positive, nargs="+", default=SIZES)
    parser.add_argument("--samples", type=positive, default=3)
    options = parser.parse_args()
    sizes, rows, answers = options.events, [], []
    for size in sizes:
        with TemporaryDirectory() as temporary:
            rows += read_whole_log(Path(temporary), size)
            answers.append(dict(answer_questions(Path(temporary, "store.db"), options.samples)))
    print_table(
        ["Command", "Events", "Seconds", "Events a second", "Peak memory"],
        (
            [
                name,
                f"{events:,}",
                f"{seconds:.1f}",
                f"{events / seconds:,.0f}",
                f"{peak:.0f} MB",
            ]
            for name, events, seconds, peak in sorted(rows, key=lambda row: row[0], reverse=True)
        ),
    )
    print_table(
        ["Command", *(f"{size:,} events" for size in sizes)],
        ([name, *(f"{each[name]:.2f} s" for each in answers)] for name in QUESTIONS),
    )


if __name__ == "__main__":
    main()
