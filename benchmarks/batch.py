"""Measures repeated work and memory when the batch example is killed and run again."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from run import HERE, positive, print_table

import retinue
from support.model_server import MODELS, Call, ModelServer

EXAMPLE = HERE.parent / "docs/examples/batch.py"
SIZES = (500, 5_000)


def write_documents(folder, count):
    """Writes the input documents. One in ten is a 50 kB picture, and the rest are 4 kB of text."""
    folder.mkdir()
    for number in range(count):
        if number % 10:
            (folder / f"{number:05}.txt").write_text(f"Invoice {number}. " + "Flour. " * 600)
        else:
            (folder / f"{number:05}.png").write_bytes(os.urandom(50_000))


def respond(seen):
    number = re.search(r"Invoice (\d+)", seen.messages[-1].text)
    return [Call("structured_output", {"sender": "Mill", "total": int(number[1]) if number else 0})]


def peak_megabytes(process):
    return os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def measure(count):
    with TemporaryDirectory() as temporary, ModelServer(respond) as server:
        write_documents(Path(temporary, "documents"), count)
        command = [sys.executable, "-u", EXAMPLE, "documents", "1000"]
        env = {"PATH": os.environ["PATH"], "RETINUE_MODEL": MODELS["chat"], **server.env}
        options = {"cwd": temporary, "env": env, "stdout": subprocess.PIPE}
        began = time.perf_counter()
        with subprocess.Popen(command, **options) as first:
            printed = len(list(islice(first.stdout, count // 2)))
            first.kill()
            peaks = [peak_megabytes(first)]
        with retinue.read(store := Path(temporary, "batch.db")) as reader:
            answered = {event.stream for event in reader.events(type="model.responded")}
        before = len(server.requests)
        with subprocess.Popen(command, **options) as second:
            filings = [json.loads(line) for line in second.stdout]
            peaks.append(peak_megabytes(second))
        seconds = time.perf_counter() - began
        with retinue.read(store) as reader:
            children = Counter(row.label for row in reader.agents() if row.parent_id)
    assert printed <= len(answered) < count
    assert sorted(each["name"] for each in filings if each["filing"]) == sorted(children)
    assert (len(children), max(children.values())) == (count, 1)
    repeated = len(server.requests) - before - (count - len(answered))
    return [
        f"{count:,}",
        f"{len(answered):,}",
        str(repeated),
        f"{seconds:.0f}",
        f"{max(peaks):.0f} MB",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=positive, nargs="+", default=SIZES)
    print_table(
        ["Documents", "Answered at the kill", "Of those, repeated", "Seconds", "Peak memory"],
        [measure(count) for count in parser.parse_args().documents],
    )


if __name__ == "__main__":
    main()
