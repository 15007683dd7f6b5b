"""Delegates to an outside provider named `x`, which is a real program or a scripted stand-in."""

import json
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import retinue
from support.model_server import ModelServer

# This program prints each message in a list. At a None, it reads and records one line of input.
# The ids in that line then replace "$id" and "$session" in the messages that follow.
_PLAYBACK_PROGRAM = """
import json, sys
last = session = None
with open(sys.argv[2], "w", buffering=1) as heard:
    for message in json.loads(sys.argv[1]):
        if message is None:
            heard.write(line := sys.stdin.readline())
            last = json.loads(line)
            session = last.get("params", {}).get("sessionId")
        else:
            text = json.dumps(message).replace('"$id"', json.dumps(last and last.get("id")))
            print(text.replace('"$session"', json.dumps(session)), flush=True)
"""


@asynccontextmanager
async def rooted(path, workspace, table, allows=True):
    """Opens a root whose provider `x` has the configuration `table`.

    Yields an object with the root as `lead`, and the provider's requests for permission as `asked`.
    `allows` is the answer to each of those requests.
    """
    asked = []

    async def approver(approval):
        if approval.tool.startswith("subagent"):
            return True
        asked.append((approval.tool, approval.arguments))
        return allows

    config = {"providers": {"x": table}}
    async with retinue.open(path, workspace=workspace, config=config, approver=approver) as engine:
        yield SimpleNamespace(lead=await engine.root("lead"), asked=asked)


class Real:
    """Runs a real agent program with a scripted model. `rig` is a module in `support.rigs`."""

    def __init__(self, rig, path, home, workspace, monkeypatch):
        self._rig, self._path, self._home = rig, path, home
        self._workspace, self._monkeypatch = workspace, monkeypatch

    @asynccontextmanager
    async def open(self, respond, *, allows=True, prepare=lambda: None, **options):
        """Starts a `ModelServer` with `respond`, and opens a root as `rooted` does."""
        with ModelServer(respond) as server:
            table, env = self._rig.set_up(self._home, server)
            for name, value in env.items():
                self._monkeypatch.setenv(name, value)
            prepare()
            async with rooted(self._path, self._workspace, table | options, allows) as run:
                run.server = server
                yield run
            assert not server.refused

    async def delegate(self, respond, prompt="Go.", **options):
        async with self.open(respond, **options) as run:
            run.result = await run.lead.delegate(prompt, provider="x")
            return run


def steps(*answers):
    """Returns a `respond` function that gives one of these answers for each step, in order."""
    return lambda seen: answers[seen.step]


async def recite(folder, kind, messages):
    """Delegates to a stand-in program that prints `messages`.

    The returned object has the child's `result`, and the messages that the program read as `heard`.
    """
    heard, workspace = folder / "heard", folder / "workspace"
    workspace.mkdir()
    command = [sys.executable, "-Ic", _PLAYBACK_PROGRAM, json.dumps(messages), str(heard)]
    table = {"kind": kind, "command": command}
    async with rooted(str(folder / "store.db"), workspace, table) as run:
        run.result = await run.lead.delegate("Go.", provider="x")
    run.heard = [json.loads(line) for line in heard.read_text().splitlines()]
    return run
