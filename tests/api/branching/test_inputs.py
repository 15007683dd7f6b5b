"""Tests how a branch gives its source's later inputs again, and what it refuses."""

import time

import pytest

import retinue
from retinue import Change
from retinue.testing import ScriptedModel, call
from support.branches import APP, assert_sound
from support.script import Gate, Script, foreground
from support.stores import agents, events

pytestmark = pytest.mark.slow
ECHO = ScriptedModel(lambda request: f"{request.instructions}{request.messages[-1].text}")


def outputs(store, agent="lead"):
    with retinue.read(store) as reader:
        return [result.output for result in reader.transcript(agent).results]


@pytest.fixture
async def talk(path):
    async with retinue.open(path, model=ECHO) as engine:
        lead = await engine.root("lead")
        for prompt in ("One.", "Two.", "Three."):
            await lead.run(prompt)
    return path


@pytest.mark.contract("BRN-3")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["One.", "Two.", "Three."]),
        ({"inputs": False}, ["One."]),
        ({"change": Change(prompt="Uno.")}, ["Uno.", "Two.", "Three."]),
        ({"change": Change(prompt="Uno."), "inputs": False}, ["Uno."]),
        ({"change": Change(instructions="> ")}, ["> One.", "> Two.", "> Three."]),
        ({"change": Change(prompt="Four."), "at": 10**6}, ["One.", "Two.", "Three.", "Four."]),
    ],
)
async def test_later_prompts_are_given_again_in_order(talk, into, arguments, expected):
    await retinue.branch(talk, "lead", into=into, model=ECHO, **arguments)
    assert outputs(into) == expected
    assert_sound(into)


@pytest.mark.contract("BRN-3")
async def test_a_new_prompt_replaces_the_first_one_after_the_cut(talk, into):
    at = events(talk, "run.ended")[0].position
    await retinue.branch(talk, "lead", into=into, at=at, change=Change(prompt="Dos."), model=ECHO)
    assert outputs(into) == ["One.", "Dos.", "Three."]


@pytest.mark.contract("BRN-3", "BRN-4")
async def test_a_programs_delegations_and_follow_ups_are_given_again(path, into):
    async with retinue.open(path, model=ECHO) as engine:
        lead = await engine.root("lead")
        await lead.delegate("First.", label="first", key="k", budget=retinue.Budget(max_agents=1))
        await lead.wait((await lead.start_job("Second.", label="second")).id)
        child = await lead.spawn("Third.", label="third", persona="~")
        await lead.wait(child.id)
        await lead.result(await lead.send_message(child.id, "More."))

    same = await retinue.branch(path, "lead", into=into)
    change = Change(agent="second", prompt="Segundo.")
    changed = await retinue.branch(path, "lead", into=f"{into}2", change=change, model=ECHO)

    for label in ("first", "second", "third"):
        assert outputs(into, label) == outputs(path, label)
    assert [each.data for each in events(into, "budget.set")] == [
        events(path, "budget.set")[0].data
    ]
    assert (same.made.model_calls, same.result.output) == (0, "~More.")
    assert (changed.made.model_calls, outputs(f"{into}2", "second")) == (1, ["Segundo."])
    assert_sound(into)
    assert_sound(f"{into}2")


async def test_a_programs_children_inherit_the_roots_change(path, into):
    async with retinue.open(path, model=ECHO) as engine:
        await (await engine.root("lead")).delegate("Go.", label="child")
    change = Change(model=ScriptedModel(lambda request: "Other.", name="other"))
    assert (await retinue.branch(path, "lead", into=into, change=change)).result.output == "Other."


async def test_an_external_loops_calls_and_steps_are_given_again(path, into):
    async with retinue.open(path, model=ECHO) as engine:
        lead = await engine.root("lead")
        await lead.record("step", lambda: 7)
        tools = {tool.name: tool for tool in lead.tools()}
        await tools["subagent"].call({"description": "child", "prompt": "Go."})

    done = await retinue.branch(path, "lead", into=into)

    assert (done.made.model_calls, done.skipped, outputs(into, "child")) == (0, (), ["Go."])
    async with retinue.open(into) as engine:
        lead = await engine.root("lead")
        assert (await lead.record("step", lambda: 8), await lead.inbox()) == (7, [])
    assert_sound(into)


async def test_settings_that_changed_after_the_cut_change_again_under_the_change(path, into):
    async with retinue.open(path, model=ECHO) as engine:
        await (await engine.root("lead", instructions="a ")).run("One.")
        await (await engine.root("lead", instructions="b ")).run("Two.")

    assert (await retinue.branch(path, "lead", into=into)).result.output == "b Two."
    change = Change(instructions="c ")
    await retinue.branch(path, "lead", into=f"{into}2", change=change, model=ECHO)
    assert outputs(f"{into}2") == ["c One.", "c Two."]
    assert_sound(into)
    assert_sound(f"{into}2")


async def test_a_stop_is_repeated_only_if_the_stopped_work_is_unchanged(path, into):
    script = Script(lead=[foreground("stuck"), "Done."], stuck=[gate := Gate()])
    async with retinue.open(path, model=script) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await gate.reached.wait()
        await lead.stop(script.id_of("stuck"))
        await lead.result(message)
    gate.open()

    same = await retinue.branch(path, "lead", into=into)
    change = Change(agent="stuck", instructions="Finish.")
    changed = await retinue.branch(path, "lead", into=f"{into}2", change=change, model=script)

    assert (agents(into)["stuck"].status, same.made.model_calls) == ("killed", 0)
    assert agents(f"{into}2")["stuck"].status == "completed"
    assert changed.skipped == ("stopping 'stuck': its work is not what it was in the source",)


async def test_a_budgets_time_starts_again_from_what_was_left(path, into, monkeypatch):
    async with retinue.open(path, model=ECHO) as engine:
        await (await engine.root("lead", budget=retinue.Budget(max_seconds=60))).run("Go.")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    done = await retinue.branch(path, "lead", into=into, change=Change(prompt="Now."), model=ECHO)
    assert done.result.output == "Now."


async def test_an_outside_provider_is_reused_or_refused_by_name(path, into):
    prompts = []

    async def helper(task):
        prompts.append(task.prompt)
        return f"Did {task.prompt}"

    options = {"providers": {"helper": helper}}
    async with retinue.open(path, **options) as engine:
        await (await engine.root("lead")).delegate("this", label="outsider", provider="helper")

    async def branch(name, **arguments):
        done = await retinue.branch(path, "lead", into=f"{into}{name}", **arguments, **options)
        assert_sound(f"{into}{name}")
        return done

    change = Change(agent="outsider", prompt="that")
    same, refused = await branch("a"), await branch("b", change=change)
    assert (same.result.output, same.unapplied[0].tool) == (
        "Did this",
        "the outside provider helper",
    )
    assert "the outside provider helper was not started" in refused.result.diagnostic
    assert prompts == ["this"] and refused.unapplied == ()
    assert (await branch("c", change=change, effects="run")).result.output == "Did that"
    with pytest.raises(retinue.Unsupported, match="only its prompt can be changed"):
        await branch("d", change=Change(agent="outsider", instructions="No."))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"at": 1}, retinue.NotFound, "had not begun at 1"),
        ({"at": "soon"}, retinue.InvalidInput, "neither a position nor a time"),
        ({"effects": "all"}, retinue.InvalidInput, 'must be "ask" or "run"'),
        ({"reread": "no"}, retinue.InvalidInput, "True or False"),
        ({"change": {"prompt": "x"}}, retinue.InvalidInput, "retinue.Change"),
        ({"change": Change(agent="salt")}, retinue.NotFound, "salt"),
        ({"change": Change(prompt=" ")}, retinue.InvalidInput, "is empty"),
        ({"change": Change(instructions=5)}, retinue.InvalidInput, "must be text"),
        ({"change": Change(model="gpt")}, retinue.InvalidInput, "names no provider"),
        ({"workspace": "/no/such/folder"}, retinue.NotFound, "not a folder"),
        ({"colour": "red"}, TypeError, "colour"),
    ],
)
async def test_bad_arguments_are_refused_and_create_nothing(
    shop, tmp_path, arguments, error, words
):
    with pytest.raises(error, match=words):
        await retinue.branch(shop.store, "lead", into=tmp_path / "new.db", **arguments)
    assert not (tmp_path / "new.db").exists()


async def test_a_one_shot_child_cannot_get_a_prompt_after_it_has_had_its_own(path, into):
    async with retinue.open(path, model=ECHO) as engine:
        await (await engine.root("lead")).delegate("Go.", label="child")
    with pytest.raises(retinue.InvalidInput, match=r"has only one run.*cut the tree earlier"):
        change = Change(agent="child", prompt="Other.")
        await retinue.branch(path, "lead", into=into, at=10**6, change=change)


async def test_a_store_that_is_not_empty_is_refused(shop, into):
    await retinue.branch(shop.store, "lead", into=into)
    for target in (into, shop.store):
        before = events(target)
        with pytest.raises(retinue.InvalidInput, match="is not empty"):
            await retinue.branch(shop.store, "lead", into=target)
        assert events(target) == before


async def test_a_call_that_cannot_be_made_is_named_and_waits_for_its_code(shop, into):
    arguments = {"into": into, "change": Change(agent="flour", instructions="Be generous.")}
    with pytest.raises(
        retinue.MissingDependency, match=r"'flour' cannot go on.*the model scripted"
    ):
        await retinue.branch(shop.store, "lead", **arguments)
    with pytest.raises(retinue.MissingDependency, match=r"'flour' cannot go on.*the tool stock"):
        await retinue.branch(shop.store, "lead", **arguments, model=APP["model"])
    with pytest.raises(retinue.InvalidInput, match="same arguments"):
        await retinue.branch(shop.store, "lead", **arguments, effects="run", **APP)

    done = await retinue.branch(shop.store, "lead", **arguments, **APP)

    assert done.result.status == "completed"
    assert not any("butter" in each for each in shop.effects)
    assert_sound(into)


async def test_a_team_is_branched(path, into):
    script = Script(
        ada=[
            call("task_claim", task_id=1),
            call("task_complete", task_id=1, result="Written."),
            "Idle.",
        ]
    )
    async with retinue.open(path, model=script) as engine:
        lead = await engine.root("lead", team=True)
        await lead.team.create_task("Write.")
        await lead.team.spawn_teammate("ada", "Work.")
        await lead.team.wait()

    done = await retinue.branch(path, "lead", into=into)

    assert (done.made.model_calls, done.skipped) == (0, ())
    assert [e.data for e in events(into, "task.completed")] == [
        events(path, "task.completed")[0].data
    ]
    assert_sound(into)
