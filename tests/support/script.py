"""A scripted model that checks the requests it receives, and helpers that wait for conditions."""

import asyncio
import inspect
import json
import time
from collections import defaultdict

from retinue.bootstrap.wiring import boot, real_ports
from retinue.scenarios import runner
from retinue.scenarios.in_process_engines import InProcessEngines
from retinue.testing import Reply, ScriptedModel, call

# Tests wait this many seconds for something to happen before they fail.
PATIENCE = 30


class Gate:
    """A model step that streams its text, and then pauses until the test calls `open`.

    The event `reached` is set when the step pauses.
    """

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
    """A scripted model with a list of steps for each agent label.

    The agent's step number selects the step, and the last step repeats. A step is an answer, or a
    function that takes the request and returns an answer. An agent with no list answers "done".
    """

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
        """Returns the text of the agent's latest request, without the model's own messages."""
        messages = self.requests[label][-1].messages
        return "\n".join(message.text for message in messages if message.role != "assistant")

    def results(self, label):
        """Returns the tool results in the agent's latest request."""
        messages = self.requests[label][-1].messages
        return [part for message in messages if message.role == "tool" for part in message.parts]

    def id_of(self, label):
        return self.requests[label][-1].agent_id


def check_pairs(messages):
    """Asserts that each tool call has a unique id, and that its result is in the next message.

    Also asserts that there are no other results, and that the last message is not the model's.
    """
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
    """Returns a step that calls the tool on the agent whose id is in the first tool result."""

    def step(request):
        first = next(message for message in request.messages if message.role == "tool")
        return call(tool, agent_id=json.loads(first.parts[0].text)["agent_id"], **arguments)

    return step


async def eventually(condition):
    """Polls a plain or async condition until its value is true, and returns that value."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.005)


def wait_for(condition):
    """Blocks until the condition's value is true, and returns that value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


async def rows(lead):
    """Returns the root's descendants by label."""
    return {row.label: row for row in await lead.list_agents("descendants")}


async def reaches(lead, label, state):
    """Waits until `state` is the agent's activity, or is its status while it has no run."""

    async def holds():
        row = (await rows(lead)).get(label)
        idle = row and row.activity in ("ready", "done")
        return row and (row.activity == state or (idle and row.status == state)) and row

    return await eventually(holds)


async def play(scenario, store, timeout=PATIENCE, name="root", options=None):
    """Runs a scenario on the store, with all engines in this process."""
    async with boot(
        real_ports(store, "create", runner.host_for(scenario)),
        options or {},
        launcher_type=InProcessEngines,
    ) as engine:
        return await runner.run(scenario, engine._runtime, name, timeout)
