"""`delegate_many`."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest

import retinue
from retinue.testing import ModelFailure, Reply, ScriptedModel, simulate
from support.script import Script, eventually
from support.stores import agents, events

pytestmark = pytest.mark.contract("APP-5")


def items(count):
    return {f"item {number}": f"Prompt {number}." for number in range(count)}


async def statuses(results):
    return {key: result.status async for key, result in results}


def most_at_once(store):
    live = most = 0
    for event in events(store):
        live += (event.type == "child.added") - (event.type == "run.ended")
        most = max(most, live)
    return most


async def test_it_holds_its_concurrency_and_reads_no_prompt_early(store):
    drawn, model = [], Script()

    def prompts():
        for item in items(40).items():
            drawn.append(item)
            yield item

    async with retinue.open(store, model=model) as engine:
        lead, ended = await engine.root("lead"), []
        await lead.run("Wake up.")
        async for key, result in lead.delegate_many(prompts(), concurrency=7):
            ended.append((key, result.output))
            assert len(drawn) < len(ended) + 7
    assert sorted(ended) == sorted((key, "done") for key in items(40))
    assert most_at_once(store) == 7 - 1  # The root's own run ended first.
    assert len(model.requests["lead"]) == 1


async def test_run_again_it_repeats_failed_items_only_on_request(path):
    model = Script(**{"item 1": [Reply(failure=ModelFailure("permanent", "no"))]})
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        first = await statuses(lead.delegate_many(items(3)))
        model.steps.clear()
        assert await statuses(lead.delegate_many(items(3))) == first
        retried = await statuses(lead.delegate_many(items(3), retry_failed=True))
    assert (first["item 1"], set(retried.values())) == ("failed", {"completed"})
    assert [len(model.requests[key]) for key in items(3)] == [1, 2, 1]


async def test_children_resumed_after_a_restart_take_up_places(path):
    stalled = ScriptedModel(lambda request: asyncio.Event().wait())
    async with retinue.open(path, model=stalled) as engine:
        lead = await engine.root("lead")
        batch = asyncio.create_task(statuses(lead.delegate_many(items(9), 3)))
        await eventually(lambda: len(agents(path)) == 4)
        batch.cancel()
    slow = ScriptedModel(lambda request: asyncio.sleep(0.05, "done"))
    async with retinue.open(path, model=slow) as engine:
        lead = await engine.root("lead")
        backwards = reversed(items(9).items())
        assert len(await statuses(lead.delegate_many(backwards, 3))) == 9
    assert most_at_once(path) == 3


async def test_a_cost_cap_stops_it_and_can_be_raised(path):
    model = ScriptedModel(lambda _: Reply("done", usage=retinue.Usage(cost_usd=1)), priced=True)
    async with retinue.open(path, model=model) as engine:
        lead, ended = await engine.root("lead", budget=retinue.Budget(max_cost_usd=5)), []
        with pytest.raises(retinue.BudgetExceeded):
            async for key, _ in lead.delegate_many(items(20), 2):
                ended.append(key)
        assert 5 <= len(ended) == len(agents(path)) - 1 <= 6
        await lead.set_budget(max_cost_usd=100)
        finished = await statuses(lead.delegate_many(items(20), 2, retry_failed=True))
    assert Counter(finished.values()) == {"completed": 20}
    assert len(events(path, "model.responded")) == 20


@pytest.mark.parametrize(
    ("prompts", "options", "error"),
    [
        ({"done": "Another prompt."}, {}, retinue.KeyConflict),
        ({"a": [retinue.Attachment(b"123", "image/png")]}, {}, retinue.LimitExceeded),
        ({"a": "Go."}, {"budget": retinue.Budget(max_cost_usd=1)}, retinue.Unsupported),
        ({"a": "Go."}, {"concurrency": 0}, retinue.InvalidInput),
        ({"a": "Go."}, {"key": "a"}, retinue.InvalidInput),
        (["Go."], {}, retinue.InvalidInput),
        ({1: "Go."}, {}, retinue.InvalidInput),
    ],
)
async def test_bad_input_raises_and_changes_nothing(path, prompts, options, error):
    limits = retinue.Limits(attachment_bytes=2)
    async with retinue.open(path, model=Script(), limits=limits) as engine:
        lead = await engine.root("lead")
        await lead.delegate("Go.", key="done")
        before = events(path)
        with pytest.raises(error):
            await statuses(lead.delegate_many(prompts, **options))
    assert events(path) == before


async def test_a_caller_that_leaves_starts_no_more(path):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        async with aclosing(lead.delegate_many(items(20), 3)) as results:
            await anext(results)
    assert len(agents(path)) == 1 + 3


async def test_it_keeps_within_max_running_beside_what_an_earlier_batch_left(path):
    model = ScriptedModel(lambda request: asyncio.sleep(0.05 * (request.label != "item 0"), "done"))
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_running=3))
        async with aclosing(lead.delegate_many(items(9), 5)) as results:
            await anext(results)
        assert len(await statuses(lead.delegate_many(reversed(items(9).items()), 5))) == 9


def test_a_batch_survives_every_crash():
    async def program(engine):
        lead = await engine.root("lead")
        return await statuses(lead.delegate_many(items(4), 2)), len(await lead.list_agents())

    expected = dict.fromkeys(items(4), "completed"), 4
    simulate(program, model=Script(), check=lambda got: got == expected).raise_for_violations()
