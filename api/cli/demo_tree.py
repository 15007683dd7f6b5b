"""The agent program that `retinue demo` runs.

When this file is run as a module, it is the process that the demo kills.
"""

import asyncio
import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ..adapters.models.scripted import ReplyContent, ScriptedModel, call
from ..bootstrap.wiring import open
from ..domain.values.model_calls import Request
from ..domain.values.results import Result

ROOT = "bakery"
PRICE_LISTS = {
    "flour/north-mill.txt": "North Mill, 25 kg of wheat flour\nprice: 21.40\n",
    "flour/stone-and-stream.txt": "Stone and Stream, 25 kg of wheat flour\nprice: 19.90\n",
    "butter/hill-dairy.txt": "Hill Dairy, 10 kg of unsalted butter\nprice: 74.00\n",
    "butter/valley-farm.txt": "Valley Farm, 10 kg of unsalted butter\nprice: 78.50\n",
}
SLOW_READER = "hill-dairy"


async def respond(request: Request, *, stall: bool) -> ReplyContent:
    """Answers a request in place of a real model.

    Every price in an answer comes from a file that a tool has read. With `stall`, the agent
    `SLOW_READER` never gets its final answer, so the tree is unfinished when the demo kills it.
    """
    task, last = request.messages[0].text, request.messages[-1]
    if task.startswith("Read "):
        if request.step == 0:
            return call("Read", file_path=task.removeprefix("Read "))
        if stall and request.label == SLOW_READER:
            await asyncio.Event().wait()
        price = re.findall(r"price: ([\d.]+)", last.text)[0]
        return f"{request.label} at {price}"
    if task.startswith("Compare "):
        if request.step == 0:
            return call("Glob", pattern=task.removeprefix("Compare "))
        if request.step == 1:
            paths = last.text.splitlines()
            return [call("subagent", description=Path(p).stem, prompt=f"Read {p}") for p in paths]
        offers = [json.loads(line)["output"] for line in last.text.splitlines()]
        return (
            f"Buy {request.label} from {min(offers, key=lambda offer: float(offer.split()[-1]))}."
        )
    if request.step == 0:
        return [
            call(
                "subagent", description=good, prompt=f"Compare {good}/*.txt", run_in_background=True
            )
            for good in ("flour", "butter")
        ]
    received = "\n".join(message.text for message in request.messages if message.role == "user")
    return " ".join(re.findall(r"Buy .*", received)) or "I am waiting for the buyers."


async def shop(store: str, workspace: str, name: str, *, stall: bool) -> Result[Any]:
    """Runs the tree, and returns the root's result.

    The key makes this function safe to call again: a second call finishes the first call's work.
    """
    model = ScriptedModel(partial(respond, stall=stall))
    async with open(store, model=model, tools=["Read", "Glob"], workspace=workspace) as engine:
        lead = await engine.root(name)
        return await lead.run("Find the cheapest flour and butter.", key="this week")


if __name__ == "__main__":
    stalling_run = shop(os.environ["RETINUE_STORE"], sys.argv[1], sys.argv[2], stall=True)
    asyncio.run(asyncio.wait_for(stalling_run, timeout=120))
