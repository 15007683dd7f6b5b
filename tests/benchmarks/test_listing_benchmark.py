"""Tests that the benchmark of `retinue agents` runs."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_each_form_of_output_is_measured():
    script = Path(__file__).parents[2] / "benchmarks" / "listing.py"
    options = "--trees 3 --children 2 --samples 1"
    out = subprocess.check_output([sys.executable, script, *options.split()], text=True)
    for output in ("Text to a pipe", "Text to a terminal", "JSON to a pipe"):
        assert f"| 3 trees, 9 agents | {output} |" in out
