"""Tests that the long run goes on where it stopped, and that a violation ends it."""

import json
import subprocess
import sys

import pytest

from support.docs import PROJECT

pytestmark = pytest.mark.slow
BUG = "from retinue.domain.values.tools import ToolSpec; ToolSpec.repeatable = True"


def long_run(state, crashes, before="pass"):
    script = f"import sys, long_run; {before}; sys.exit(long_run.main(sys.argv[1:]))"
    arguments = ["--state", state, "--crashes", str(crashes), "--seeds-at-once", "1"]
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(
        command, cwd=PROJECT / "tests", capture_output=True, text=True, check=False
    )


def test_the_long_run_goes_on_from_its_last_seed_and_stops_at_a_violation(tmp_path):
    state = tmp_path / "state.json"
    assert "Seeds 1 to 1." in long_run(state, 1).stdout
    first = json.loads(state.read_text())["report"]["crash_points"]
    assert long_run(state, first + 1).stdout.startswith("seed 2: ")
    found = long_run(state, 5000, BUG)
    assert (found.returncode, "not safe to repeat" in found.stdout) == (1, True)
    assert json.loads(state.read_text())["report"]["violations"] == []
