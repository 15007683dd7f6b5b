"""Tests that the benchmark of rate limits and prompt caching runs."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run_benchmark(*options):
    """Returns the exit status of a quick run, and the cells of each row of its table."""
    script = Path(__file__).parents[2] / "benchmarks" / "models.py"
    command = [sys.executable, script, "--quick", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    rows = [line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    assert rows, done.stderr
    return done.returncode, rows[2:]


def test_retinue_is_measured_and_a_missed_target_sets_the_exit_status():
    status, rows = run_benchmark("--systems", "retinue")
    results = [row[1] for row in rows]
    assert [result.split(";")[0] for result in results[:5]] == ["0 failed"] * 5
    assert results[2].endswith("none refused")
    # An agent of three steps saves something, but cannot cost as little as a fifth.
    assert 0.2 < float(results[5].partition("x")[0]) < 1
    assert (rows[5][-1], status) == ("No", 1)


def test_the_peers_are_measured(lacking):
    if not (find_spec("langgraph") and find_spec("langchain_anthropic")):
        lacking("a peer (make .venv/bench)")
    options = "--systems pydantic_ai langgraph --measures unconfigured costs"
    status, rows = run_benchmark(*options.split())
    assert status == 0
    assert all(" refused" in result for result in rows[0][1:3])
    assert all("against $" in result for row in rows[2:] for result in row[1:3])
