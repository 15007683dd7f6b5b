"""Follows the tutorial and the audit guide in a real shell, and checks the README's demo.

A `python` block is saved under the name in its first line, and a `diff` block edits such a file.
In a `console` block, each `$` line is run, and must print what the lines below it show.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.docs import EXAMPLES, page, samples
from support.model_server import Call, ModelServer
from support.script import PATIENCE

TUTORIAL = "docs/tutorial.md"
# The only lines that are not run. tests/api/test_packaging.py covers installing.
INSTALLATION = [
    "python3 -m venv ~/retinue-venv",
    "source ~/retinue-venv/bin/activate",
    "pip install . pytest",
]
# These change nothing, so they can be repeated until a background program has got far enough.
REPEATABLE = ("retinue agents", "cat ")
VARYING = {
    r"\d+ +\d{4}-\d\d-\d\dT[\d:.]+": "<position and time>",
    r"\d{4}-\d\d-\d\dT[\d:]+Z": "<time>",
    r"\b[0-9a-f]{8,}\b": "<id>",
    r"\b\d+\.\d+s\b( \([\d:]+\))?": "<duration>",
    r"process, \d+": "process, <pid>",
    r"\s+": " ",
}


def normalised(text):
    for pattern, replacement in VARYING.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def matches(shown, printed):
    """`...` stands for any text, and the rest must be all that was printed."""
    pieces = [re.escape(normalised(piece)) for piece in shown.split("...")]
    return re.fullmatch(".*".join(pieces), normalised(printed)) is not None


class Shell:
    """One bash for the whole page, so that `cd`, `export` and `$!` work as they do for a reader."""

    def __init__(self, home, environment):
        self._home, self._commands = home, 0
        environment = environment | {
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # A reader has installed no plugins.
        }
        self._bash = subprocess.Popen(
            ["bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=home,
            env=environment,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.killpg(self._bash.pid, signal.SIGKILL)  # Also ends what a failed test left running.
        self._bash.communicate()

    def run(self, command):
        """Returns the command's exit status, and all that it has printed."""
        self._commands += 1
        output = self._home / f"{self._commands}.out"
        output.touch()
        # The redirections come first, because the command may end with `&`.
        self._bash.stdin.write(f"</dev/null >'{output}' 2>&1 {command}\necho $?\n")
        self._bash.stdin.flush()
        return int(self._bash.stdout.readline()), output.read_text()

    def file(self, heading):
        """The file that a block's first line names, in the shell's current folder."""
        return Path(self.run("pwd")[1].strip(), heading.strip("# "))


def save(shell, block):
    shell.file(block.splitlines()[0]).write_text(block)


def edit(shell, block):
    heading, removed, added = block.splitlines()
    file = shell.file(heading)
    assert file.read_text().count(removed[1:]) == 1
    file.write_text(file.read_text().replace(removed[1:], added[1:]))


def type_commands(shell, block):
    before, *entries = re.split(r"^\$ ", block, flags=re.MULTILINE)
    assert before == ""
    for entry in entries:
        command, _, shown = entry.partition("\n")
        deadline = time.monotonic() + (PATIENCE if command.startswith(REPEATABLE) else 0)
        status, printed = shell.run(command)
        while not matches(shown, printed) and time.monotonic() < deadline:
            status, printed = shell.run(command)
        assert matches(shown, printed), f"$ {command}\n{printed}\nThe page shows:\n{shown}"
        assert status == (1 if "1 failed" in shown else 0), f"$ {command}\n{printed}"


def skip_installation(shell, block):
    assert block.splitlines() == INSTALLATION


ACTIONS = {"python": save, "diff": edit, "console": type_commands, "sh": skip_installation}


def hosted_model(seen):
    """Stands in for the real model of the last section."""
    if seen.step:
        return "Done."
    if seen.prompt in ("flour", "butter"):
        return [Call("order", {"item": seen.prompt})]
    return [Call("subagent", {"description": item, "prompt": item}) for item in ("flour", "butter")]


@pytest.mark.slow
def test_the_tutorial_does_what_it_shows(home):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page(TUTORIAL), re.DOTALL | re.MULTILINE)
    with ModelServer(hosted_model) as server:
        address_only = {"ANTHROPIC_BASE_URL": server.env["ANTHROPIC_BASE_URL"]}
        with Shell(home, address_only) as shell:
            for language, block in blocks:
                ACTIONS[language](shell, block)
            background_status, _ = shell.run("wait $!")
    assert background_status == 128 + signal.SIGKILL
    assert len(server.requests) == 6  # Two steps for each of the three agents.


@pytest.mark.slow
@pytest.mark.contract("EVD-1", "EVD-2", "EVD-6")
def test_the_audit_guide_does_what_it_shows(home):
    for name in ("incident.py", "check_evidence.py"):
        shutil.copy(EXAMPLES / name, home)
    with Shell(home, {}) as shell:
        for block in samples("docs/guides/audit.md", "console"):
            type_commands(shell, block)


def test_the_readme_shows_what_the_demo_prints(home):
    [shown] = samples("README.md", "text")
    with Shell(home, {}) as shell:
        type_commands(shell, f"$ retinue demo\n{shown}")


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("buyer  0a1b2c3d  done\nflour", True),
        ("buyer ...\nflour", True),
        ("buyer  0a1b2c3d  stranded\nflour", False),
        ("buyer  0a1b2c3d  done", False),
        ("...\nflour\n...\nbuyer\n...", False),
        ("", False),
    ],
)
def test_shown_output_may_differ_only_in_ids_and_marked_gaps(shown, expected):
    assert matches(shown, "buyer 99887766 done\nflour\n") is expected
