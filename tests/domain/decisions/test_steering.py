"""Tests the decisions about steering messages."""

import json

import pytest

from retinue.domain.decisions import control, waits
from retinue.domain.events import OPERATOR
from retinue.domain.presets.preset import Limits
from retinue.domain.presets.providers import ProviderSpec
from retinue.domain.versions.old_versions import rules_of
from support.decisions import ROOT, Given, call, in_background, prompt_of, subagent

pytestmark = pytest.mark.contract("WORK-3")

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}}


def steer(tree, label="child", text="Turn.", **fields):
    return tree.prompt(label, text, steer=True, **fields)


def test_a_steering_message_is_read_before_the_next_call_and_overtakes_follow_ups():
    tree = Given().start("child").prompt("child", "Later.")
    steer(tree).then("""
        child: message.accepted id=child-m8 kind=followup sender=operator parts=[(text=Turn.)]
            steers=true
    """)
    tree.respond("child", call("look")).finish("child", 0).then("""
        child: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        child: message.read read=[child-m8]
        child: model.requested step=1 attempt=1
    """)
    tree.respond("child", "Turned.").then("""
        child: model.responded step=1 finish=stop
        child: turn.ended stop_reason=completed
        child: turn.started read=[child-m7]
        child: model.requested step=2 attempt=1
    """)
    assert tree.respond("child", "Done.")["child"].result.steered_with == ("Turn.",)


def test_an_answer_does_not_end_a_turn_that_has_an_unread_steering_message():
    steer(Given().prompt(), "lead").respond("lead", "Too early.").then("""
        lead: model.responded step=0 finish=stop
        lead: message.read read=[lead-m9]
        lead: model.requested step=1 attempt=1
    """).respond("lead", "Turned.").then("""
        lead: model.responded step=1 finish=stop
        lead: turn.ended stop_reason=completed
        lead: run.ended run=lead-r1 status=completed stop_reason=completed output_at=13
            answers=[lead-m5, lead-m9] steered_with=[Turn.]
    """)


def test_a_structured_result_from_before_the_message_must_be_given_again():
    tree = Given().prompt(output_schema=COUNT).respond("lead", call("structured_output", count=1))
    steer(tree, "lead").finish("lead", 0)
    assert tree["lead"].awaits_model and tree["lead"].live_run.structured is None
    tree.respond("lead", call("structured_output", count=2)).finish("lead", 0)
    result, schema = waits.answered(tree, ROOT, tree.streams[ROOT][-1].answers[1])
    assert (result.structured, schema) == ({"count": 2}, COUNT)


def test_a_steering_message_cannot_change_the_output_type():
    steer(Given().prompt(), "lead", output_schema=COUNT).then("""
        refused (unsupported): a steering message cannot change the output type of the open turn
    """)


def test_without_an_open_turn_the_message_is_ordinary():
    steer(Given().start("child").respond("child", "Done.")).then("""
        child: message.accepted id=child-m10 kind=followup sender=operator parts=[(text=Turn.)]
        child: run.started run=child-r2 engine=E1
        child: turn.started read=[child-m10]
        child: model.requested step=1 attempt=1
    """)


def test_a_message_that_an_interrupted_turn_did_not_read_becomes_ordinary():
    tree = steer(Given().start("child"))
    tree.when(control.interrupt, OPERATOR, tree["child"].id).fail("child", "cancelled")
    tree.prompt("child", "Go on.")
    assert [e.read for e in tree.events if e.type == "turn.started"] == [
        (f"{tree['child'].id}-m7",)
    ]
    assert tree.respond("child", "A.").respond("child", "B.")["child"].result.steered_with == ()


def test_a_one_shot_child_can_be_steered_and_its_parent_is_told():
    tree = steer(Given().prompt().respond("lead", subagent("child")), key="k")
    first = tree.answer
    tree.respond("child", "Too early.").respond("child", "Turned.")
    [finished] = [each for each in tree.events if each.type == "tool.finished"]
    assert json.loads(finished.text)["steered_with"] == ["Turn."]
    assert steer(tree, key="k").answer == first
    steer(tree).then("refused (unsupported): agent child is one-shot and takes no further messages")


def test_a_one_shot_child_that_fails_first_answers_the_message_with_its_failure():
    tree = steer(Given().start("child", "job"))
    message = tree.answer
    result, _ = waits.answered(tree.fail("child", "permanent"), ROOT, message)
    assert (result.status, result.error_code) == ("failed", "model_error")


def test_an_outside_agent_cannot_be_steered():
    tree = Given(providers=(ProviderSpec(name="helper", kind="python"),))
    steer(tree.start("child", "job", prompt_of(), provider="helper")).then("""
        refused (unsupported): an outside provider runs agent child, so it cannot be steered
    """)


def test_a_model_steers_its_child_and_the_notice_quotes_the_latest_messages():
    tree = Given().prompt().respond("lead", in_background("child"))
    calls = [
        call("send_message", agent_id=tree["child"].id, message=f"{n} " * 900, steer=True)
        for n in range(12)
    ]
    tree.respond("lead", *calls).respond("child", "Too early.").respond("child", "Turned.")
    quoted = tree.events[-1].notice.steered_with
    assert [text.split()[0] for text in quoted] == [str(n) for n in range(2, 12)]
    assert max(map(len, quoted)) <= 1000


def test_the_first_rules_knew_no_steering():
    tree = Given().set(rules=rules_of(1)).prompt().respond("lead", in_background("child"))
    tree.respond("lead", call("send_message", agent_id=tree["child"].id, message="A", steer=False))
    assert tree.events[1].outcome == "error" and not tree["child"].inbox


def test_a_steering_message_on_the_last_allowed_step_gets_its_own_steps():
    tree = steer(Given(limits=Limits(steps_per_turn=1)).start("child")).respond("child", "Early.")
    assert tree.respond("child", "Turned.")["child"].result.status == "completed"


def test_the_text_beside_a_discarded_structured_result_is_not_the_output():
    tree = steer(Given().prompt(output_schema=COUNT), "lead")
    tree.respond("lead", "There are 9.", call("structured_output", count=9)).finish("lead", 0)
    tree.respond("lead", call("structured_output", count=2)).finish("lead", 0)
    assert (tree["lead"].result.output, tree["lead"].result.structured) == ("", {"count": 2})
