"""Tests how an agent goes on when its engine has other tools than its preset describes."""

from itertools import product

import pytest

from retinue.domain.decisions import roots
from retinue.domain.decisions.toolsets import toolset_for
from retinue.domain.presets import deploys
from retinue.domain.values.authority import Policy
from support.decisions import Given, call, spec

pytestmark = pytest.mark.contract("SVC-3")

EFFECTS = ("read", "write", "execute")
FLAGS = [
    spec("pay", effect, idempotent=idempotent, needs_approval=asks)
    for effect, idempotent, asks in product(EFFECTS, (False, True), (False, True))
]


def offered(tree, label="lead"):
    return toolset_for(tree[label], tree.preset_of(label)).tools


def test_the_stricter_of_each_flag_applies():
    for stored, present in product(FLAGS, FLAGS):
        now = deploys.combined(stored, present)
        assert now.needs_approval == (stored.needs_approval or present.needs_approval)
        assert now.repeatable == (stored.repeatable and present.repeatable)
        assert EFFECTS.index(now.effect) == max(map(EFFECTS.index, (stored.effect, present.effect)))
        assert deploys.fits(now, present)


def test_the_model_is_offered_the_signature_that_will_run():
    now = spec("look").model_copy(update={"parameters": {"required": ["where"]}})
    tree = Given().set(deployed={"look": now}).prompt()
    tree.then("""
        lead: message.accepted id=lead-m5 kind=prompt sender=operator parts=[(text=Go.)]
        lead: run.started run=lead-r1 engine=E1
        lead: turn.started read=[lead-m5]
        lead: preset.stored id=P2
        lead: preset.adapted preset=P2
        lead: model.requested step=0 attempt=1""")
    assert offered(tree)["look"] == now


def test_a_call_that_was_made_before_the_deploy_meets_the_new_approval():
    tree = Given().start("ada").set(draining=True).respond("ada", call("publish"))
    tree.set(draining=False, deployed={"publish": spec("publish", "write", needs_approval=True)})
    assert tree.take_over("ada")["ada"].open_approval
    assert tree.approve("ada")["ada"].turn.running


@pytest.mark.parametrize(
    ("name", "now"),
    [
        ("upsert", spec("upsert", "write")),
        ("publish", spec("publish", "write", idempotent=True)),
        ("look", spec("look", "write")),
        ("look", None),
    ],
)
def test_a_call_that_was_running_is_repeated_only_if_both_versions_allow_that(name, now):
    tree = Given().prompt().respond("lead", call(name)).set(deployed={name: now}).take_over("lead")
    assert [event.outcome for _, event in tree.emitted if event.type == "tool.finished"] == [
        "unknown"
    ]


def test_a_renamed_tool_keeps_its_calls_and_the_rules_on_its_old_name():
    tree = Given(policy=Policy(ask=["look"])).prompt().set(draining=True)
    tree.respond("lead", call("look"), call("peek"))
    tree.set(draining=False, deployed={"look": spec("peek", aliases=("look",))}).take_over("lead")
    for index in range(2):
        tree.approve("lead").finish("lead", index)
    assert {"look", "peek"} & offered(tree).keys() == {"peek"}


def test_two_tools_that_become_one_have_the_stricter_flags_of_both():
    one = spec("send", aliases=("look", "pay"))
    tools = offered(Given().set(deployed={"look": one, "pay": one}).prompt())
    assert (tools["send"].effect, tools["send"].needs_approval) == ("write", True)


def test_a_dropped_tool_withdraws_its_request_and_the_model_is_told_why():
    tree = Given().prompt().respond("lead", call("pay")).set(deployed={"pay": None})
    events = {event.type: event for _, event in tree.take_over("lead").emitted}
    assert not events["approval.answered"].approved
    assert deploys.GONE in events["tool.finished"].text
    assert "pay" not in offered(tree)


def test_a_preset_that_waits_for_the_next_turn_is_not_replaced():
    tree = Given().prompt().set(draining=True).respond("lead", call("look"))
    tree.when(roots.change_model, tree["lead"].id, "large", lasting=True)
    tree.set(draining=False, deployed={"pay": None}).take_over("lead")
    in_turn = tree.preset(tree["lead"].id, tree["lead"].turn.preset)
    assert (in_turn.model, tree.preset_of("lead").model) == ("small", "large")


@pytest.mark.contract("SVC-2")
def test_a_run_is_queued_while_for_root_has_not_answered():
    assert Given().set(supplied=False).prompt()["lead"].run.engine is None
