"""Tests that a transaction looks only at the tool calls that it has changed."""

import asyncio
import json

import retinue
from retinue.domain.decisions.tool_calls import dispatch
from retinue.engine.commit import pending_effects
from retinue.testing import call
from support.script import Gate, Script, background, eventually
from support.stores import events

CALLS = 20


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(name) or function(*given))
    return calls


def has_finished(path, name, number):
    return sum(each.data["name"] == name for each in events(path, "tool.finished")) == number


async def test_calls_that_end_one_by_one_are_each_listed_once(path, monkeypatch):
    gates, listed = [Gate() for _ in range(CALLS)], counted(monkeypatch, pending_effects, "_id_of")

    @retinue.tool(effect="read")
    async def fetch(number: int) -> str:
        """Waits for its gate."""
        await gates[number].hold()
        return str(number)

    model = Script(lead=[[call("fetch", number=number) for number in range(CALLS)], "Done."])
    async with retinue.open(path, model=model, tools=[fetch]) as engine:
        running = asyncio.create_task((await engine.root("lead")).run("Go."))
        for number, gate in enumerate(reversed(gates), 1):
            gate.open()
            await eventually(lambda number=number: has_finished(path, "fetch", number))
        await running
    assert [each.text for each in model.results("lead")] == list(map(str, range(CALLS)))
    assert len(listed) == CALLS


async def test_waits_that_end_one_by_one_are_each_looked_at_twice(path, monkeypatch):
    gates = {f"child {number}": [Gate()] for number in range(CALLS)}
    looks = counted(monkeypatch, dispatch, "finish_wait_if_over")

    def wait_for_all(request):
        started = (json.loads(part.text) for part in request.messages[-1].parts)
        return [call("wait_agent", agent_id=each["agent_id"]) for each in started]

    model = Script(lead=[list(map(background, gates)), wait_for_all, "Done."], **gates)
    async with retinue.open(path, model=model) as engine:
        running = asyncio.create_task((await engine.root("lead")).run("Go."))
        await eventually(lambda: len(looks) >= CALLS)
        for number, [gate] in enumerate(gates.values(), 1):
            gate.open()
            await eventually(lambda number=number: has_finished(path, "wait_agent", number))
        assert (await running).output == "Done."
    assert len(looks) == 2 * CALLS
