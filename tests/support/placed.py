"""An app (a model and tools) for testing children in other processes, panes and workers.

Any process can import the app. Its model keeps no state, so it behaves the same in each process.
"""

import asyncio
import json
import os
import time
from pathlib import Path

import retinue
from retinue.testing import Reply, ScriptedModel, call
from support.script import eventually, wait_for

APP = f"{__name__}:options"


@retinue.tool(effect="read")
def whereabouts(ctx: retinue.Context) -> str:
    return f"{os.getpid()} {ctx.deps} {ctx.metadata} {os.environ.get('TMUX', '-')}"


@retinue.tool(needs_approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}."


@retinue.tool
async def hold(signals: str) -> str:
    """Says in which process it is, and returns once there is a file `go`. With `block`, never."""
    with Path(signals, "held").open("a") as file:
        print(os.getpid(), file=file)
    if Path(signals, "block").exists():
        time.sleep(3600)
    await eventually(Path(signals, "go").exists)
    return "Let go."


def respond(request):
    """Acts on the first word of the agent's label. After tool calls, repeats their results."""
    role, last = request.label.split()[0], request.messages[-1]
    if last.role == "tool":
        return "\n".join(part.text for part in last.parts)
    if role == "tester":
        return [
            call("Write", file_path=f"{request.label}.txt", content="written"),
            call("Write", file_path="secret.txt", content="written"),
            call("Bash", command="echo $SOME_TOKEN$LEAKED said hunter2-'hunter2'"),
            call("pay", amount=1),
            call("pay", amount=1000),
        ]
    if role in ("lead", "parent"):
        depth = int(last.text)
        label = "parent" if depth > 1 else "locator"
        return [call("subagent", description=label, prompt=str(depth - 1)) for _ in range(2)]
    if role == "holder":
        return call("hold", signals=last.text)
    if role == "sleeper" and last.text == "Sleep.":
        return Reply("Dozing", pause=asyncio.Event().wait)
    return call("whereabouts") if role == "locator" else f"Heard {last.text}"


options = {
    "model": ScriptedModel(respond),
    "tools": [whereabouts, pay, hold, "Write", "Bash"],
    "deps": "shop",
}
without_pay = options | {"tools": [whereabouts, hold]}


def start_worker(cli, store, *flags, app=APP):
    """Starts `retinue worker`, and returns its process once the worker has its lease."""
    worker = cli.start("worker", "--store", store, "--app", app, *flags)
    wait_for(lambda: "worker.started" in worker.err or worker.status is not None)
    assert worker.status is None, worker.err
    return worker


def logged(worker, event):
    """Returns the worker's log records for this event."""
    lines = map(json.loads, worker.err.splitlines())
    return [line for line in lines if line["event"] == event]
