"""Tests `Budget(when_full="queue")` through an engine and a store."""

import asyncio

import pytest

import retinue
from retinue import Budget
from retinue.testing import ScriptedModel, call
from support.model_server import MODELS, Call, ModelServer
from support.placed import APP, start_worker
from support.script import Gate, Script, eventually, reaches, rows
from support.stores import assert_projections_equal_a_refold, edit, events, rebuild_store
from support.vendor import Vendor, on_virtual_time, statuses

pytestmark = pytest.mark.contract("MOD-5")


def queue(places):
    return Budget(max_running=places, when_full="queue")


async def test_the_queue_and_its_order_survive_a_restart(store):
    model = Script(first=[gate := Gate()])
    async with retinue.open(store, model=model) as engine:
        lead = await engine.root("lead", budget=queue(1))
        jobs = [await lead.start_job("Go.", label=each) for each in ("first", *"zyxw")]
        await gate.reached.wait()
        waiting = (await rows(lead))["y"]
        assert_projections_equal_a_refold(store)
    assert (waiting.activity, waiting.waiting_for) == ("queued", "a place under max_running")
    gate.open()
    async with retinue.open(store, model=model) as engine:
        lead = await engine.root("lead")
        assert statuses([await lead.wait(job.id) for job in jobs]) == {"completed"}
    assert list(model.requests) == ["first", *"zyxw"]
    with retinue.read(store) as reader:
        assert reader.replay().ok and reader.verify().ok


@pytest.mark.parametrize("places", [1, 3])
def test_a_deep_tree_keeps_to_its_places_and_does_not_deadlock(places):
    vendor = Vendor()

    async def respond(request):
        await vendor.respond(request, str)
        if request.step or len(request.label) == 3:
            return "Done."
        return [call("subagent", description=request.label + n, prompt="Go.") for n in "123"]

    async def program(engine):
        lead = await engine.root("lead", budget=queue(places))
        return await asyncio.gather(*(lead.delegate("Go.", label=each) for each in "abc"))

    results = on_virtual_time(program, model=ScriptedModel(respond))
    assert (statuses(results), vendor.peak, len(vendor.seen)) == ({"completed"}, places, 51)


async def test_a_new_budget_lets_the_queue_go_on_or_makes_it_refuse_again(path):
    gates = {label: [Gate()] for label in "abc"}
    async with retinue.open(path, model=Script(**gates)) as engine:
        lead = await engine.root("lead", budget=queue(1))
        for label in gates:
            await lead.start_job("Go.", label=label)
        await lead.set_budget(max_running=2)
        assert [row.activity for row in await lead.list_agents()] == ["running"] * 2 + ["queued"]
        await lead.set_budget(Budget(max_running=2))
        await reaches(lead, "c", "running")
        with pytest.raises(retinue.BudgetExceeded, match="max_running"):
            await lead.start_job("Go.")
        await lead.set_budget(when_full="queue")
        await lead.start_job("Go.", label="d")
        await reaches(lead, "d", "queued")


@pytest.mark.slow
async def test_workers_leave_a_queued_run_for_whichever_is_free_in_its_turn(store, cli):
    start_worker(cli, store)
    async with retinue.open(store, app=APP, placement="remote") as engine:
        lead = await engine.root("lead", budget=queue(1))
        first = await lead.start_job("Sleep.", label="sleeper")
        second = await lead.start_job("Hello.", label="listener")
        await eventually(lambda: events(store, "model.requested"))
        assert len(events(store, "run.claimed")) == 1
        await lead.stop(first.id)
        assert (await lead.wait(second.id)).output == "Heard Hello."


@pytest.mark.slow
def test_max_running_on_the_command_line_queues(cli, path):
    def respond(seen):
        children = [Call("subagent", {"description": n, "prompt": "Work."}) for n in "abc"]
        return children if (seen.prompt, seen.step) == ("Fan out.", 0) else "Done."

    with ModelServer(respond) as server:
        cli.env |= server.env
        cli("run", "Fan out.", "--model", MODELS["chat"], "--max-running", 1, "--store", path)
    assert [event.data["status"] for event in events(path, "run.ended")] == ["completed"] * 4
    assert len(events(path, "place.requested")) == 2


async def test_a_queue_moves_past_a_child_that_a_rebuild_has_found_damaged(path):
    model = Script(first=[gate := Gate()])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_running=1, when_full="queue"))
        jobs = [await lead.start_job("Go.", label=each) for each in ("first", "second", "third")]
        await gate.reached.wait()
    [message] = events(path, "message.accepted", agent=jobs[1].id)
    edit(path, jobs[1].id, message.version, b"Go.", b"No.")
    assert rebuild_store(path).damaged == (jobs[1].id,)
    gate.open()
    async with retinue.open(path, model=model) as engine:
        assert (await (await engine.root("lead")).wait(jobs[2].id)).status == "completed"
