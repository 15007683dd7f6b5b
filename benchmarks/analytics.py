"""Measures the rate and the peak memory of `retinue import` and `export`, and prints Markdown."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from logs import write_logs
from run import positive, print_table

SIZES = (100_000, 1_000_000)


def timed(*arguments):
    """Runs a `retinue` command, and returns its JSON output, its seconds and its peak megabytes."""
    command = [sys.executable, "-m", "retinue.cli", *map(str, arguments), "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0, command
    return json.loads(printed), time.perf_counter() - began, used.ru_maxrss / 1024


def measure(size):
    with TemporaryDirectory() as temporary:
        logs, store = Path(temporary, "logs"), ("--store", Path(temporary, "store.db"))
        write_logs(logs, size)
        imported, *cost = timed("import", logs, *store)
        assert not imported["skipped"], imported["skipped"]
        yield "import", imported["events"], *cost
        for form in ("parquet", "jsonl", "otlp"):
            _, *cost = timed("export", form, Path(temporary, form), *store)
            yield f"export {form}", imported["events"], *cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=positive, nargs="+", default=SIZES)
    rows = [row for size in parser.parse_args().events for row in measure(size)]
    print_table(
        ["Command", "Events", "Seconds", "Events a second", "Peak memory"],
        (
            [
                f"`{name}`",
                f"{events:,}",
                f"{seconds:.1f}",
                f"{events / seconds:,.0f}",
                f"{peak:.0f} MB",
            ]
            for name, events, seconds, peak in sorted(rows, key=lambda row: row[0], reverse=True)
        ),
    )


if __name__ == "__main__":
    main()
