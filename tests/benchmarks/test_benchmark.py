"""Tests that the benchmark which compares Retinue with other libraries runs."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_benchmark_measures_retinue_beside_its_peers(lacking):
    if not (find_spec("dbos") and find_spec("langgraph")):
        lacking("a peer (make .venv/bench)")
    script = Path(__file__).parents[2] / "benchmarks" / "run.py"
    options = "--children 5 --rounds 1 --stores sqlite --concurrency 50"
    out = subprocess.check_output([sys.executable, script, *options.split()], text=True)
    for row in ("| Retinue |", "| DBOS |", "| LangGraph |", "Retinue / faster peer"):
        assert row in out
