"""An app with a `for_root` and an agent type, for agents that run in another process."""

import os
from itertools import count

from pydantic import BaseModel

import retinue
from retinue.testing import ScriptedModel, call


class Answer(BaseModel):
    said: str


def stamp(pid: int) -> str:
    """Says whether this is another process."""
    return "stamped here" if pid == os.getpid() else "stamped elsewhere"


def respond(request):
    if request.step:
        return call("structured_output", said=request.messages[-1].text.replace("\n", "; "))
    return [call("plan"), call("stamp", pid=int(request.messages[0].text))]


_calls = count()


def for_root(name, metadata):
    if os.getpid() != metadata["program"] and next(_calls) == 0:
        raise ConnectionError("the first call in another process fails")

    def plan(ctx: retinue.Context[str]) -> str:
        """Names the customer's plan."""
        return f"{metadata['plan']} for {ctx.deps}"

    return {"model": ScriptedModel(respond), "tools": [plan], "deps": name}


CLERK = retinue.AgentType("clerk", description="Stamps.", tools=["plan", stamp], output_type=Answer)
APP = {"for_root": for_root, "definitions": [CLERK]}
