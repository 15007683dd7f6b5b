"""A scripted model that checks what it is sent, and ways to wait for things."""

import asyncio
import inspect
import json
import time
from collections import defaultdict

from retinue.bootstrap.wiring import boot, real_ports
from retinue.scenarios import runner
from retinue.scenarios.in_process_engines import InProcessEngines
from retinue.testing import Reply, ScriptedModel, call

PATIENCE = 30


class Gate:
    """A step that streams its text, then holds its answer until the test opens it."""

    def __init__(self, said="through"):
        self.said = said
        self.reached, self._opened = asyncio.Event(), asyncio.Event()

    def open(self):
        self._opened.set()

    async def hold(self):
        self.reached.set()
        await self._opened.wait()

    def __call__(self, request):
        return Reply(self.said, pause=self.hold)


class Script(ScriptedModel):
    """Steps by label, chosen by the agent's step; the last repeats. Anyone else says "done"."""

    def __init__(self, **steps):
        super().__init__(self._answer)
        self.steps = steps
        self.requests = defaultdict(list)

    async def _answer(self, request):
        check_pairs(request.messages)
        self.requests[request.label].append(request)
        steps = self.steps.get(request.label, ["done"])
        step = steps[min(request.step, len(steps) - 1)]
        answer = step(request) if callable(step) else step
        return await answer if inspect.isawaitable(answer) else answer

    def heard(self, label):
        """All that the agent had been told at its latest request."""
        messages = self.requests[label][-1].messages
        return "\n".join(message.text for message in messages if message.role != "assistant")

    def results(self, label):
        messages = self.requests[label][-1].messages
        return [part for message in messages if message.role == "tool" for part in message.parts]

    def id_of(self, label):
        return self.requests[label][-1].agent_id


def check_pairs(messages):
    ids = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if calls := [part.id for part in message.parts if part.type == "tool_call"]:
            assert [part.call_id for part in following.parts] == calls
            ids += calls
    assert len(ids) == len(set(ids))
    assert len(ids) == sum(len(message.parts) for message in messages if message.role == "tool")
    assert messages[-1].role != "assistant"


def foreground(label, prompt="Go.", tool="subagent"):
    return call(tool, description=label, prompt=prompt)


def background(label, prompt="Go.", tool="subagent"):
    return call(tool, description=label, prompt=prompt, run_in_background=True)


def on_child(tool, **arguments):
    """A step that calls the tool on the agent named by the first tool result."""

    def step(request):
        first = next(message for message in request.messages if message.role == "tool")
        return call(tool, agent_id=json.loads(first.parts[0].text)["agent_id"], **arguments)

    return step


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.005)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


async def rows(lead):
    return {row.label: row for row in await lead.list_agents("descendants")}


async def reaches(lead, label, state):
    """Waits until the agent has this activity, or no run and this status."""

    async def holds():
        row = (await rows(lead)).get(label)
        idle = row and row.activity in ("ready", "done")
        return row and (row.activity == state or (idle and row.status == state)) and row

    return await eventually(holds)


async def play(scenario, store, timeout=PATIENCE, name="root"):
    async with boot(
        real_ports(store, "create", runner.host_for(scenario)), {}, launcher_type=InProcessEngines
    ) as engine:
        return await runner.run(scenario, engine._runtime, name, timeout)
