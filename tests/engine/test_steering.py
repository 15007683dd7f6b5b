"""Tests steering on real stores: across engines, after a restart, in a replay and in a branch."""

import re

import pytest
from pydantic import BaseModel

import retinue
from retinue.testing import Reply, call
from support.script import Gate, Script, background, reaches

pytestmark = pytest.mark.contract("WORK-3")


class Count(BaseModel):
    count: int


async def test_another_engine_steers_a_child_and_the_parent_reads_that(store):
    gate = Gate("In English.")
    model = Script(lead=[background("child"), "Waiting.", "Over."], child=[gate, "In French."])
    async with retinue.open(store, model=model) as engine, retinue.open(store) as other:
        prompt = await (await engine.root("lead")).submit("Go.")
        await gate.reached.wait()
        lead = await other.find("lead")
        message = await lead.send_message(model.id_of("child"), 'Use "French".', steer=True)
        gate.open()
        result = await lead.result(message)
        await lead.result(prompt)
    assert (result.output, result.steered_with) == ("In French.", ('Use "French".',))
    assert model.heard("child") == 'Go.\nUse "French".'
    assert 'steered_with="Use &quot;French&quot;."' in model.heard("lead")
    with retinue.read(store) as reader:
        assert len(list(reader.events(agent="child", type="turn.started"))) == 1
        assert reader.verify().ok and reader.replay().ok


async def test_a_message_outlives_its_engine_and_shares_the_typed_result(path):
    gate = Gate()
    async with retinue.open(path, model=Script(lead=[gate])) as engine:
        lead = await engine.root("lead")
        prompt = await lead.submit("Count.", output_type=Count)
        await gate.reached.wait()
        message = await lead.submit("Only loaves.", steer=True, key="k")
        assert await lead.submit("Only loaves.", steer=True, key="k") == message
    model = Script(lead=[call("structured_output", count=2)])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        results = [await lead.result(each, output_type=Count) for each in (prompt, message)]
    assert results[0] == results[1] and results[0].structured == Count(count=2)
    assert re.fullmatch(r"Count.\n.*give the result again.*Only loaves.", model.heard("lead"), re.S)


@pytest.mark.contract("BRN-4")
async def test_a_branch_is_steered_at_the_same_point_and_pays_for_nothing(path, tmp_path):
    gate = Gate()
    async with retinue.open(path, model=Script(lead=[gate, "Turned."])) as engine:
        lead = await engine.root("lead")
        await lead.submit("Go.")
        await gate.reached.wait()
        message = await lead.submit("Turn.", steer=True)
        gate.open()
        await lead.result(message)
    made = await retinue.branch(path, "lead", into=tmp_path / "b.db", model=(model := Script()))
    assert (made.result.output, made.result.steered_with) == ("Turned.", ("Turn.",))
    assert model.requests == {}


async def test_a_summary_does_not_replace_a_message_that_the_model_has_yet_to_see(path):
    thinking, reporting = Gate("thinking " * 900), Gate("word " * 2500)
    model = Script(lead=[background("child"), thinking, "Over."], child=[reporting])
    async with retinue.open(path, model=model, limits={"context_tokens": 7000}) as engine:
        lead = await engine.root("lead")
        await lead.submit("Go.")
        await thinking.reached.wait()
        message = await lead.submit("Use French.", steer=True)
        reporting.open()
        await reaches(lead, "child", "completed")
        thinking.open()
        await lead.result(message)
    assert any(each.summarising for each in model.requests["lead"])
    assert "Use French." in model.heard("lead")


async def test_an_attempt_that_resumes_a_steered_child_reads_the_message_and_says_so(path):
    gate = Gate()

    def cut_short(request):
        return Reply("And so", finish="length", pause=gate.hold)

    model = Script(child=[cut_short, "Over."])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        child = await lead.start_job("Go.", label="child")
        await gate.reached.wait()
        await lead.send_message(child.id, "Use French.", steer=True)
        gate.open()
        assert (await lead.wait(child.id)).steered_with == ()
        assert (await lead.resume(child.id)).steered_with == ("Use French.",)
    assert model.heard("child").count("Use French.") == 1
