"""Does the whole job of the guide to daily work, in a real terminal and a real repository."""

import os
import re
import sys
import threading
from collections import defaultdict
from pathlib import Path

import pytest

from support.model_server import MODELS, Call, ModelServer
from support.repositories import make_repository, sh, working_in
from support.script import PATIENCE, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.contract("WORK-1", "WORK-3", "WORK-4")]

GUIDE = Path(__file__).parents[2] / "docs/guides/daily-work.md"
FILES = {
    "AGENTS.md": "Run ./check.sh before you commit.\n",
    "check.sh": "#!/bin/sh\npython3 -c 'import menu, hours'\n",
    "menu.py": 'MENU = {\n    "rye lof": 40,\n}\n',
    "hours.py": 'HOURS = {"Saturday": "8 to 1"}\n',
}
TASKS = {"menu": "Mend the name.", "prices": "Mend the price.", "hours": "Mend the hours."}


def edit(file, old, new):
    return [Call("Edit", {"file_path": file, "old_string": old, "new_string": new})]


def commit(message):
    return [Call("Bash", {"command": f"./check.sh && git commit -qam '{message}'"})]


class Bakers:
    """The model. Each child's first step waits until the test lets that child go."""

    def __init__(self):
        self.may_go = defaultdict(threading.Event)

    def __call__(self, seen):
        assert "Run ./check.sh before you commit." in seen.instructions
        label = next((name for name, task in TASKS.items() if seen.prompt == task), None)
        if label is None:
            return self.lead(seen)
        assert re.search(r"own git worktree, on the branch retinue/", seen.instructions)
        if not seen.step:
            assert self.may_go[label].wait(PATIENCE * 4)
            return [Call("Read", {"file_path": "hours.py" if label == "hours" else "menu.py"})]
        return getattr(self, label)(seen)[seen.step - 1]

    def lead(self, seen):
        if not seen.step:
            options = {"isolation": "worktree", "run_in_background": True}
            return [
                Call("subagent", {"description": label, "prompt": task, **options})
                for label, task in TASKS.items()
            ]
        return "All three are mended." if "<notice" in seen.messages[-1].text else "They work."

    def menu(self, seen):
        name = "pain de seigle" if "in French" in seen.messages[-1].text else "rye loaf"
        return [edit("menu.py", "rye lof", name), commit("Mend the name"), "The name is mended."]

    def prices(self, seen):
        resolved = 'MENU = {\n    "pain de seigle": 4,\n}\n'
        return [
            *(edit("menu.py", "40", "4"), commit("Mend the price"), "The price is mended."),
            [Call("Bash", {"command": "git merge main"})],
            [Call("Write", {"file_path": "menu.py", "content": resolved})],
            *(commit("Merge main"), "The conflict is resolved."),
        ]

    def hours(self, seen):
        sunday = edit("hours.py", "}", ', "Sunday": "closed"}')
        return [edit("hours.py", "8 to 1", "8 to 13"), "Mended.", sunday, "Sunday is there."]


class Shell:
    """A shell in a tmux session, into which the test types the guide's commands."""

    def __init__(self, tmux, name, width, folder, env):
        self._tmux, self._target, self.width = tmux, ("-t", name), width
        variables = [f"{key}={value}" for key, value in env.items()]
        size, shell = (f"-x{width}", "-y50"), ("env", "-i", "TERM=screen", *variables, "sh")
        tmux("-u", "-f/dev/null", "new-session", "-d", "-s", name, *size, "-c", folder, *shell)

    def start(self, command):
        assert f"$ {command}\n" in GUIDE.read_text()
        self.keys("clear; echo cleared", "Enter")
        self.shows(r"\Acleared")
        self.keys(f"{command}; echo status $?", "Enter")

    def keys(self, *keys):
        self._tmux("send-keys", *self._target, *keys)

    def run(self, command, status=0):
        self.start(command)
        return self.ends(status)

    def ends(self, status=0):
        text = self.shows(r"^status \d+")
        assert f"\nstatus {status}\n" in text, text
        return text

    def shows(self, pattern):
        """Waits until the screen matches, and returns its text with wrapped lines joined."""
        screens = []

        def matches():
            screens[:] = [self._tmux("-u", "capture-pane", "-p", "-J", *self._target)]
            return re.search(pattern, re.sub(" +\n", "\n", screens[0]), re.MULTILINE)

        try:
            return wait_for(matches).string
        finally:
            print(self._tmux("-u", "capture-pane", "-p", *self._target).rstrip())


@pytest.fixture
def bakery(cli):
    for name, text in FILES.items():
        (cli.folder / name).write_text(text)
    (cli.folder / "check.sh").chmod(0o755)
    return make_repository(cli.folder)


@pytest.fixture
def shells(tmux, cli, bakery):
    """The model, and two shells in the repository: one 80 and one 160 columns wide."""
    with ModelServer(bakers := Bakers()) as server:
        path = os.pathsep.join((str(Path(sys.executable).parent), cli.env["PATH"]))
        env = cli.env | server.env | {"PATH": path, "RETINUE_MODEL": MODELS["anthropic"]}
        try:
            yield bakers, *(Shell(tmux, f"w{n}", n, str(bakery), env) for n in (80, 160))
        finally:
            for label in TASKS:
                bakers.may_go[label].set()
            tmux("kill-server")


def test_three_children_are_watched_steered_merged_and_cleaned_up(shells, bakery):
    bakers, narrow, wide = shells
    narrow.start(
        'retinue run "Mend the menu, the prices and the hours, each in a worktree."'
        " --permission-mode acceptEdits"
    )
    narrow.shows(r"├─ menu .*thinking.*\n├─ prices .*thinking.*\n└─ hours .*thinking")

    steered = wide.run('retinue send menu --steer --no-wait "Name the loaf in French."')
    assert "before its next model call" in steered
    bakers.may_go["menu"].set()
    asked = narrow.shows(r"\[e\]xact, \[n\]o:")
    assert "It works in a worktree: .retinue/worktrees/" in asked
    assert "Always allow Bash(./check.sh) and Bash(git commit *)" in asked
    narrow.keys("a", "Enter")
    bakers.may_go["prices"].set()
    narrow.shows(r"├─ menu .*completed.*\n├─ prices .*completed")

    narrow.keys("C-c")
    narrow.shows("Interrupted")
    assert "in-use" in wide.run("retinue worktrees")
    bakers.may_go["hours"].set()
    ended = wide.run("retinue run --continue")
    assert "All three are mended." in ended
    assert re.search(r'"hours" \(\w+\) has changed 1 file \(\+1 -1\), in uncommitted', ended)

    for shell in (narrow, wide):
        listed = shell.run("retinue worktrees")
        assert len(re.findall(r"^\w+ +\w{8} +unmerged +1 file \(\+1 -1\)", listed, re.M)) == 3
        assert max(map(len, listed.splitlines())) <= shell.width
    assert '+    "pain de seigle": 40,' in narrow.run("retinue worktrees diff menu")
    narrow.run("retinue worktrees merge menu")
    narrow.run("retinue worktrees merge hours")
    before = sh(bakery, "git rev-parse HEAD; git status --porcelain")
    assert "conflicts with main in:\n  menu.py" in narrow.run("retinue worktrees merge prices", 1)
    assert sh(bakery, "git rev-parse HEAD; git status --porcelain") == before

    narrow.start('retinue send prices "Merge main into your branch; resolve the conflicts."')
    narrow.shows(r"command: git merge main(.|\n)*\[n\]o:")
    narrow.keys("o", "Enter")
    assert "The conflict is resolved." in narrow.ends()
    narrow.run("retinue worktrees merge prices")

    narrow.run('retinue send hours "Also say that we are closed on Sundays."')
    assert "not merged into main" in narrow.run("retinue worktrees remove hours", 2)
    narrow.run("retinue worktrees merge hours")
    for label in TASKS:
        narrow.run(f"retinue worktrees remove {label}")

    assert sh(bakery, "cat menu.py hours.py") == (
        'MENU = {\n    "pain de seigle": 4,\n}\nHOURS = {"Saturday": "8 to 13", "Sunday": "closed"}'
    )
    left = "git status --porcelain; git branch; git worktree list | wc -l; ls .retinue/worktrees"
    assert sh(bakery, left) == "* main\n1" and working_in(bakery) == []
