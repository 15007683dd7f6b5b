"""Tests short runs of the benchmarks that measure Retinue alone."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run(script, options):
    command = [sys.executable, BENCHMARKS / script, *options.split()]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.contract("PLC-4", "PLC-5", "FLT-1", "FLT-2", "FLT-5")
@pytest.mark.timeout(300)
def test_a_short_fault_run_loses_and_repeats_nothing():
    report = json.loads(run("faults.py", "--jobs 96 --every 12"))
    assert report["faults"].keys() == {"kill", "freeze", "cut", "restart", "silence", "starve"}
    assert report["unruly"].keys() >= {
        "decimal cost: completed",
        "huge usage: model_error",
        "long command: completed",
        "crashing tool: completed",
        "awkward text: completed",
        "huge budget: invalid_input",
        "broken model: internal_error",
    }
    assert (report["events"]["run.abandoned"] > 0, report["problems"]) == (True, [])


def test_the_benchmark_measures_one_worker_and_two():
    rows = run("workers.py", "--children 10 --rounds 1").strip().splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["1", "2"]


def test_the_benchmark_measures_keys_and_several_engines():
    printed = run("engines.py", "--children 4 --rounds 1 --frozen-seconds 0.3")
    for row in ("keys against without", "4 engines against one", "idle engine", "frozen engine"):
        assert row in printed


def test_the_benchmark_measures_parallel_calls():
    assert len(run("parallel_calls.py", "--calls 1 --rounds 1").strip().splitlines()) == 2 + 4


@pytest.mark.contract("WAIT-1", "WAIT-5")
def test_the_benchmark_measures_sleeping_runs_answers_and_timers():
    printed = run("waits.py", "--sleepers 20 --idle-seconds 0.1 --answers 3 --timers 20")
    for row in (
        "Added memory of a restarted engine |",
        "Events that the restart wrote | 0 |",
        "to the tool going on, median of 3 |",
        "exactly once in the log | 20 |",
        "exactly once in the tool | 20 |",
    ):
        assert row in printed


def test_the_benchmark_measures_an_import_each_export_and_the_queries():
    rows = run("analytics.py", "--events 300 --samples 1").splitlines()
    assert {row.split("`")[1] for row in rows if "`" in row} == {
        *("import", "export parquet", "export jsonl", "export otlp"),
        *("stats", "stats --by day", "stats --by metadata.customer", "sql", "search"),
    }


def test_the_benchmark_measures_the_viewer(lacking):
    if not shutil.which("chromium"):
        lacking("Chromium")
    printed = run("viewer.py", "--trees 100 --samples 1")
    assert len([row for row in printed.splitlines() if row.startswith("|")]) == 2 + 6


def test_the_benchmark_measures_exports_checkpoints_and_an_archive():
    printed = run("evidence.py", "--trees 50")
    for row in ("`export tree`", "`audit checkpoint`", "--checkpoint`", "`archive`"):
        assert row in printed


@pytest.mark.contract("APP-5", "APP-9")
def test_the_batch_example_is_killed_and_repeats_nothing():
    [row] = run("batch.py", "--documents 150").strip().splitlines()[2:]
    documents, _, repeated, *_ = row.strip("| ").split(" | ")
    assert (documents, repeated) == ("150", "0")


def test_the_benchmark_measures_growth():
    printed = run("scale.py", "--agents 400")
    for row in ("`audit verify`", "Recovering 10 runs", "Bytes a fork", "children waiting"):
        assert row in printed
