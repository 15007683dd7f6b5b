"""Tests what a branch takes from its source's record, and what it pays for."""

import asyncio
from collections import Counter

import pytest

import retinue
from retinue import Change
from retinue.testing import ModelFailure, Reply, ScriptedModel, call
from support.branches import APP, PRICE, Shop, assert_sound
from support.script import Script, background, foreground, on_child
from support.stores import agents, events

GENEROUS = Change(agent="flour", instructions="Be generous.")


def counts(done):
    return [(each.model_calls, each.tool_calls) for each in (done.reused, done.made)]


@pytest.mark.contract("BRN-1", "BRN-4")
async def test_a_branch_with_no_change_costs_nothing_and_needs_no_code(
    store, tmp_path, shop_log, into
):
    shop = await Shop(store, tmp_path).record()
    before, calls = events(store), len(events(store, "model.responded"))

    done = await retinue.branch(store, "lead", into=into)

    assert (done.result.output, done.store) == (shop.result.output, into)
    assert counts(done) == [(calls, 4), (0, 0)]
    assert (done.cost, done.saved) == (retinue.Usage(), shop.result.usage)
    assert shop.effects == [] and events(store) == before
    assert [(w.label, w.tool) for w in done.unapplied] == [("flour", "pay"), ("butter", "pay")]
    [origin] = events(into, "tree.branched")
    copied = [each for each in before if each.position <= done.position]
    assert events(into)[: len(copied)] == copied
    assert origin.data["position"] == done.position == copied[-1].position
    assert all(each.data["reused"] for each in events(into, "model.responded"))
    assert_sound(into)


@pytest.mark.slow
@pytest.mark.contract("BRN-1")
async def test_a_branch_goes_into_postgresql(shop, cluster):
    into = cluster.new_database()
    done = await retinue.branch(
        shop.store, "lead", into=into, change=GENEROUS, effects="run", **APP
    )
    assert "Paid 999" in done.result.output
    assert_sound(into)


@pytest.mark.slow
@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize("route", ["foreground", "continuable", "one-shot"])
async def test_changing_one_leaf_of_a_hundred_pays_for_it_its_parent_and_the_root(
    path, into, route
):
    asked, start = Counter(), foreground if route == "foreground" else background

    async def respond(request):
        asked[request.label] += 1
        if request.label.startswith("leaf"):
            await asyncio.sleep(int(request.label[-1]) * 7 % 10 * 5 / 1000)
            return f"{request.label} {request.instructions}"
        if request.step == 0:
            name = "parent " if request.label == "root" else f"leaf {request.label[-1]}."
            return [start(f"{name}{n}", f"Do {name}{n}.") for n in range(10)]
        return "Differ." if any("Differ" in each.text for each in request.messages) else "Same."

    model = ScriptedModel(respond)
    mode = {} if route == "foreground" else {"background_mode": route}
    async with retinue.open(path, model=model, **mode) as engine:
        await (await engine.root("root")).run("Go.")
    asked.clear()

    change = Change(agent="leaf 3.7", instructions="Differ.")
    done = await retinue.branch(path, "root", into=into, change=change, model=model)

    assert asked.keys() == {"leaf 3.7", "parent 3", "root"}
    assert done.made.model_calls == asked.total()
    assert done.result.output == "Differ."
    assert len(agents(into)) == 111
    assert_sound(into)


@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize("seconds", [0, 0.1])
async def test_a_changed_childs_notice_keeps_its_place_however_fast_it_is(path, into, seconds):
    turns = {label: asyncio.Event() for label in "abc"}

    async def respond(request):
        if request.label != "lead":
            await (asyncio.sleep(seconds) if request.instructions else turns[request.label].wait())
            return request.label
        if request.step == 0:
            return [background(label) for label in "abc"]
        if request.step < 4:
            turns["cba"[request.step - 1]].set()
        return f"Step {request.step}."

    model = ScriptedModel(respond)
    async with retinue.open(path, model=model) as engine:
        await (await engine.root("lead")).run("Go.")

    change = Change(agent="b", instructions="Answer as before.")
    done = await retinue.branch(path, "lead", into=into, change=change, model=model)

    assert (done.made.model_calls, done.result.output) == (1, "Step 4.")


@pytest.mark.slow
@pytest.mark.contract("BRN-4")
async def test_siblings_with_equal_requests_each_get_their_own_answer(path, into):
    numbers = iter(range(100))
    script = Script(
        lead=[[foreground("twin"), foreground("twin")], lambda r: r.messages[-1].text],
        twin=[lambda request: f"number {next(numbers)}"],
    )
    async with retinue.open(path, model=script) as engine:
        first = await (await engine.root("lead")).run("Go.")
    done = await retinue.branch(path, "lead", into=into)
    assert done.result.output == first.output
    assert "number 0" in first.output and "number 1" in first.output


@pytest.mark.slow
@pytest.mark.contract("BRN-3", "BRN-4")
async def test_an_unchanged_child_is_reused_wherever_its_parent_starts_it(shop, into):
    async def respond(request):
        steps = [call("stock", good="salt"), background("butter", "Buy butter."), "Waiting."]
        return steps[request.step] if request.step < 3 else request.messages[-1].text

    options = APP | {"model": ScriptedModel(respond)}
    change = Change(prompt="Only butter.")
    done = await retinue.branch(shop.store, "lead", into=into, change=change, **options)

    assert counts(done)[0] == (3, 2)
    assert agents(into)["butter"].id != agents(shop.store)["butter"].id
    assert not any(each.startswith("pay") for each in shop.effects)
    assert_sound(into)


@pytest.mark.slow
@pytest.mark.contract("BRN-3", "BRN-4")
@pytest.mark.parametrize("name", ["other", "scripted"])
async def test_another_model_answers_anew_even_under_the_same_name(shop, into, name):
    change = Change(agent="flour", model=ScriptedModel(lambda request: "No flour.", name=name))
    done = await retinue.branch(shop.store, "lead", into=into, change=change, **APP)
    assert "No flour." in done.result.output
    assert {each.split()[1] for each in shop.effects} == {"lead"}
    assert_sound(into)


@pytest.mark.slow
@pytest.mark.contract("BRN-4")
async def test_other_model_settings_are_another_request(shop, into):
    done = await retinue.branch(
        shop.store, "lead", into=into, effects="run", model_settings={"temperature": 1}, **APP
    )
    assert done.reused.model_calls == 0
    assert done.cost.cost_usd == pytest.approx(done.made.model_calls * PRICE.cost_usd)


@pytest.mark.slow
@pytest.mark.contract("BRN-3")
@pytest.mark.parametrize("at_step", [0, 1])
async def test_new_instructions_bind_from_the_cut_even_in_an_open_request(shop, into, at_step):
    flour = agents(shop.store)["flour"].id
    request = events(shop.store, "model.requested", flour)[at_step]
    at = max(each.position for each in events(shop.store) if each.commit == request.commit)

    done = await retinue.branch(
        shop.store, "lead", into=into, at=at, change=GENEROUS, effects="run", **APP
    )

    assert "Paid 999" in done.result.output
    assert shop.effects[0] == f"model flour {at_step}"
    assert_sound(into)


@pytest.mark.slow
@pytest.mark.contract("BRN-1")
async def test_a_position_within_a_commit_means_just_before_it(shop, into):
    spawned = events(shop.store, "agent.spawned")[1]
    first = min(each.position for each in events(shop.store) if each.commit == spawned.commit)
    done = await retinue.branch(shop.store, "lead", into=into, at=spawned.position)
    assert done.position == first - 1


@pytest.mark.slow
@pytest.mark.contract("BRN-5")
async def test_rereading_runs_the_reads_and_reuses_the_rest_while_they_agree(
    shop, into, monkeypatch
):
    done = await retinue.branch(shop.store, "lead", into=into, reread=True, **APP)
    assert sorted(shop.effects) == ["stock butter", "stock flour"]
    assert counts(done)[1] == (0, 2)
    assert_sound(into)

    monkeypatch.setenv("SHOP_STOCK", "none left")
    done = await retinue.branch(shop.store, "lead", into=f"{into}2", reread=True, **APP)
    assert "none left" in done.result.output
    assert_sound(f"{into}2")


@pytest.mark.slow
async def test_an_unchanged_run_fails_as_it_did_and_can_be_resumed(path, into):
    down = Script(lead=[Reply(failure=ModelFailure("permanent", "The vendor is down."))])
    async with retinue.open(path, model=down) as engine:
        await (await engine.root("lead")).run("Go.")

    done = await retinue.branch(path, "lead", into=into, model=Script())

    assert (done.result.status, done.repeated_failures) == (
        "failed",
        ("'lead': The vendor is down.",),
    )
    async with retinue.open(into, model=Script()) as engine:
        assert (await (await engine.root("lead")).resume()).output == "done"
    assert_sound(into)


@pytest.mark.slow
@pytest.mark.contract("BRN-4")
async def test_ids_of_messages_are_no_difference(path, into):
    steps = [background("aide"), on_child("wait_agent"), on_child("send_message", message="More.")]
    async with retinue.open(path, model=Script(lead=[*steps, "Done."])) as engine:
        await (await engine.root("lead")).run("Go.")
    at = events(path, "run.ended")[0].position + 5
    assert (await retinue.branch(path, "lead", into=into, at=at)).made.model_calls == 0
    sent = [[e.data["text"] for e in events(each, "tool.finished")][-1] for each in (path, into)]
    assert "message_id" in sent[0] and sent[0] != sent[1]


@pytest.mark.slow
async def test_a_branch_of_a_branch_keeps_the_first_change(shop, into):
    options = APP | {"effects": "run"}
    first = await retinue.branch(shop.store, "lead", into=into, change=GENEROUS, **options)
    shop.log.write_text("")

    change = Change(agent="butter", instructions="Be generous too.")
    second = await retinue.branch(into, "lead", into=f"{into}2", change=change, **options)

    assert (first.result.output.count("999"), second.result.output.count("999")) == (1, 2)
    assert not any("flour" in each for each in shop.effects)
    assert_sound(f"{into}2")
    third = await retinue.branch(f"{into}2", "lead", into=f"{into}3")
    assert (third.result.output, third.made.model_calls) == (second.result.output, 0)
    assert_sound(f"{into}3")
