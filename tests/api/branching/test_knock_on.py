"""Tests what a change to one agent does to the ids, budgets and places of the others."""

import asyncio

import pytest

import retinue
from retinue import Budget, Change
from retinue.testing import ModelFailure, Reply, ScriptedModel, call
from support.branches import PRICE, assert_sound
from support.script import background, eventually, foreground
from support.stores import agents, events

pytestmark = pytest.mark.slow


def priced(respond):
    """A model whose every answer costs a cent."""

    async def reply(request):
        said = respond(request)
        said = await said if asyncio.iscoroutine(said) else said
        return said if isinstance(said, Reply) else Reply(said, usage=PRICE)

    return ScriptedModel(reply, priced=True)


async def record(path, model, budget=None, **options):
    async with retinue.open(path, model=model, **options) as engine:
        await (await engine.root("lead", budget=budget)).run("Go.")
        await eventually(
            lambda: all(a.activity in ("ready", "done") for a in agents(path).values())
        )


async def branched(path, into, model, **change):
    done = await retinue.branch(path, "lead", into=into, change=Change(**change), model=model)
    assert_sound(into)
    return done


def outputs(store, label):
    with retinue.read(store) as reader:
        return [each.output for each in reader.transcript(label).results]


@pytest.mark.contract("BRN-1")
async def test_a_follow_up_reaches_its_child_although_fewer_children_came_before(path, into):
    def respond(request):
        if request.label == "first" and not request.instructions:
            return Reply(failure=ModelFailure("permanent", "Down."))
        return request.messages[-1].text

    model = priced(respond)
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        first = await lead.delegate("Try.", label="first", key="k")
        await lead.delegate("Try.", label="first", key="k", retry_failed=True)
        flour, _ = [await lead.spawn(good, label=good) for good in ("flour", "butter")]
        await lead.result(await lead.send_message(flour.id, "More flour."))

    await branched(path, into, model, agent=first.agent_id, instructions="Work.")

    assert [outputs(into, "flour"), outputs(into, "butter")] == [
        ["flour", "More flour."],
        ["butter"],
    ]
    async with retinue.open(into, model=model) as engine:
        assert (await (await engine.root("lead")).delegate("Eggs.")).output == "Eggs."
    assert_sound(into)


@pytest.mark.contract("BRN-3")
async def test_another_child_in_an_agents_place_gets_neither_its_mail_nor_its_change(path, into):
    def respond(request):
        if request.label != "lead":
            return request.instructions + request.messages[-1].text
        good = "butter" if request.messages[0].text == "Swap." else "flour"
        return "Done." if request.step else background(good, good)

    await record(path, model := priced(respond))
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.result(await lead.send_message(agents(path)["flour"].id, "More."))
    await branched(path, into, model, agent="flour", instructions="Rye: ")

    done = await branched(into, f"{into}2", model, prompt="Swap.")

    assert outputs(f"{into}2", "butter") == ["butter"]
    assert done.skipped == (
        "a message to 'flour': 'butter' was started in its place",
        "the change to 'flour': the branch never started that agent",
    )


@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize(("order", "reused"), [("bcd", 3), ("dcba", 4), ("xabcd", 4)])
async def test_children_are_reused_in_whatever_order_their_parent_starts_them(
    path, into, order, reused
):
    def respond(request):
        if request.label != "lead" or request.step:
            return request.label
        names = "abcd" if request.messages[0].text == "Go." else request.messages[0].text
        return [foreground(name, name) for name in names]

    await record(path, model := priced(respond))
    assert (await branched(path, into, model, prompt=order)).reused.model_calls == reused


@pytest.mark.contract("BRN-4")
async def test_a_sibling_gets_the_budget_that_the_changed_agent_no_longer_uses(path, into):
    def respond(request):
        if request.label == "lead":
            return [foreground("runaway", "Loop."), foreground("good", "Work."), "Done."][
                request.step
            ]
        is_looping = request.label == "runaway" and not request.instructions
        return call("list_agents") if is_looping else "Fine."

    await record(path, model := priced(respond), Budget(max_cost_usd=0.1))
    assert agents(path)["lead"].status == "failed"
    done = await branched(path, into, model, agent="runaway", instructions="Stop.")
    assert (done.result.status, outputs(into, "good")) == ("completed", ["Fine."])


@pytest.mark.contract("BRN-4")
async def test_a_refusal_for_lack_of_room_is_not_repeated_once_there_is_room(path, into):
    def respond(request):
        if request.label == "lead":
            return [foreground("greedy", "All."), foreground("good", "One."), "Done."][request.step]
        if request.step or request.instructions or request.label.startswith("helper"):
            return "Fine."
        return foreground(f"helper of {request.label}", request.label)

    await record(path, model := priced(respond), Budget(max_agents=3))
    await branched(path, into, model, agent="greedy", instructions="Work alone.")
    assert "helper of good" in agents(into).keys() - agents(path).keys()


@pytest.mark.contract("BRN-4")
async def test_reused_calls_cost_nothing_and_still_count_against_a_budget(path, into):
    def respond(request):
        if request.label == "lead":
            return [foreground("first", "A."), foreground("second", "B."), "Done."][request.step]
        is_long = request.label == "second" or request.instructions
        return call("list_agents") if is_long and request.step < 3 else "Fine."

    await record(path, model := priced(respond), Budget(max_cost_usd=0.085))
    done = await branched(path, into, model, agent="first", instructions="Be thorough.")
    assert (agents(path)["lead"].status, done.result.error_code) == ("completed", "budget_exceeded")
    assert done.cost.cost_usd == pytest.approx(0.04)


@pytest.mark.contract("BRN-4")
async def test_waiting_for_a_changed_sibling_uses_none_of_an_agents_time(path, into):
    async def respond(request):
        await asyncio.sleep(1.2 if request.instructions else 0)
        return request.label

    async with retinue.open(path, model=(model := priced(respond))) as engine:
        lead = await engine.root("lead")
        slow = await lead.start_job("A.", label="slow")
        await lead.wait(
            (await lead.start_job("B.", label="timed", budget=Budget(max_seconds=1))).id
        )
        await lead.wait(slow.id)

    done = await branched(path, into, model, agent="slow", instructions="Take your time.")

    assert (done.result.output, agents(into)["timed"].status) == ("slow", "completed")


@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize("changed", ["k0", "k1", "k2"])
async def test_a_slower_child_in_a_queue_causes_no_new_call_of_its_parent(path, into, changed):
    async def respond(request):
        if request.label == "lead":
            return "Waiting." if request.step else [background(f"k{n}", f"{n}") for n in range(6)]
        if request.step == 0 and len(request.label) == 2:
            return foreground(f"{request.label}x", request.label)
        await asyncio.sleep(
            0.01 * (sum(request.label.encode()) % 4) + 0.1 * bool(request.instructions)
        )
        return request.label

    await record(path, model := priced(respond), Budget(max_running=2, when_full="queue"))
    done = await branched(path, into, model, agent=changed, instructions="Be slow.")
    assert done.made.model_calls == 3  # The child's two steps, and its own child's step.


@pytest.mark.contract("BRN-3")
async def test_for_root_supplies_the_model_of_a_branch(path, into):
    model = priced(lambda request: request.instructions or "Plain.")
    async with retinue.open(path, for_root=lambda name, metadata: {"model": model}) as engine:
        await (await engine.root("lead", metadata={"customer": 17})).run("Go.")

    def for_root(name, metadata):
        assert (name, metadata) == ("lead", {"customer": 17})
        return {"model": model}

    change = Change(instructions="Fancy.")
    done = await retinue.branch(path, "lead", into=into, change=change, for_root=for_root)
    assert done.result.output == "Fancy."


@pytest.mark.contract("BRN-3")
async def test_whatever_has_no_effect_is_named(path, into, caplog):
    @retinue.tool(effect="read")
    def weigh() -> int:
        """Weighs the flour."""
        return 1

    def clerk(text):
        return [retinue.AgentType("clerk", description="Counts.", instructions=text)]

    await record(path, model := priced(lambda request: "Done."), definitions=clerk("Count."))
    options = {"tools": [weigh], "limits": retinue.Limits(steps_per_turn=7), "model": model}
    late = {"at": events(path)[-1].position, "change": Change(instructions="Late.")}

    done = await retinue.branch(
        path, "lead", into=into, definitions=clerk("Count twice."), **late, **options
    )

    assert "does not use the tool weigh, the edited agent type clerk, the limits" in caplog.text
    assert done.skipped == ("the change to 'lead': it led to no new model call",)


@pytest.mark.contract("BRN-3")
async def test_the_prompt_of_a_retry_cannot_be_changed(path, into):
    model = priced(lambda request: Reply(failure=ModelFailure("permanent", "Down.")))
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        first, retry = [await lead.delegate("Try.", key="k", retry_failed=True) for _ in range(2)]
    with pytest.raises(
        retinue.InvalidInput, match=f"retries or resumes the agent {first.agent_id}"
    ):
        await branched(path, into, model, agent=retry.agent_id, prompt="Other.")
