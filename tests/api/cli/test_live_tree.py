"""Tests the live tree and the table of agents on the screen of a real terminal."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support.model_server import MODELS, Call, ModelServer
from support.script import wait_for

pytestmark = pytest.mark.slow

RETINUE = Path(sys.executable).parent / "retinue"
LABELS = ("fix-the-menu", "修复价格表 🍞")
WAIT = "until test -e {}/go; do sleep 0.05; done"


class Screen:
    """A shell in a tmux window."""

    def __init__(self, tmux, folder, env):
        self._tmux = tmux
        variables = [f"{name}={value}" for name, value in env.items()]
        shell = ["env", "-i", "TERM=screen", "PS1=$ ", *variables, "sh"]
        tmux("-u", "-f/dev/null", "new-session", "-d", "-x160", "-y30", "-c", str(folder), *shell)

    def type(self, *words):
        self._tmux("send-keys", shlex.join(map(str, words)), "Enter")

    def resize(self, width):
        self._tmux("resize-window", "-x", str(width))

    def shows(self, pattern):
        """Waits for the pattern, and returns the screen with all that has scrolled off it."""

        def text():
            found = self._tmux("-u", "capture-pane", "-p", "-S-")
            return found if re.search(pattern, found, re.MULTILINE) else None

        return wait_for(text)


@pytest.fixture
def screen(tmux, cli):
    """A screen on which a root waits for two children, which run a command until `go` exists."""

    def respond(seen):
        if seen.step:
            return "Done."
        if seen.prompt == "Lead.":
            return [Call("subagent", {"description": each, "prompt": "Work."}) for each in LABELS]
        return [Call("Bash", {"command": WAIT.format(cli.folder)})]

    with ModelServer(respond) as server:
        screen = Screen(tmux, cli.folder, cli.env | server.env)
        try:
            # A terminal can erase only what is still on its screen after the lines have wrapped.
            screen.type("seq", 40)
            mode = "--permission-mode=bypassPermissions"
            screen.type(RETINUE, "run", "Lead.", "--model", MODELS["chat"], "--root=lead", mode)
            screen.shows(r"Bash until.*\n.*Bash until")
            yield screen
        finally:
            (cli.folder / "go").touch()
            tmux("kill-server")


@pytest.mark.parametrize("width", [80, 40])
def test_the_tree_follows_the_work_and_the_width_of_the_terminal(screen, cli, width):
    assert re.search(r"lead +[0-9a-f]{8} .* waiting for 2 children", screen.shows("own tokens"))
    screen.resize(width)
    text = screen.shows(r"^├─ fix-the.*Bash until.*….*\n└─ .*Bash.*\ntotal")
    assert len(re.findall(r"^agent ", text, re.MULTILINE)) == 1, text
    assert len(re.findall(r"  [0-9a-f]{8}  ", text)) == 3, text

    (cli.folder / "go").touch()
    screen.shows(r"^lead .* completed\n.*completed\n.*completed\ntotal.*\nDone\.")
    screen.shows(r"^\$\s*\Z")
    screen.type(RETINUE, "agents")
    screen.shows(r"^agent +id .*(state|last result).*\nlead +[0-9a-f]{8}  .*completed")
