"""Tests which settings a stored root keeps when it is opened again."""

import pytest

from retinue.domain.decisions import roots
from retinue.domain.decisions.root_settings import RootSettings
from retinue.domain.values.authority import Policy
from support.decisions import ROOT, Given, spec

pytestmark = pytest.mark.contract("SVC-1")

HOUSE = {"model": "dear", "tools": (spec("look"), spec("wipe")), "policy": Policy(mode="plan")}
OWN = {
    "model": "cheap",
    "tools": (spec("look"),),
    "policy": Policy(deny=["wipe"]),
    "placement": "remote",
}


def reopen(tree, *, create=True, house=HOUSE, marks=None, **own):
    """Opens the root as `Engine.root` does, and returns the plan."""
    known = {"of_the_engine": RootSettings(**house), "own_settings": tuple(own), **(marks or {})}
    plan = roots.plan_root(tree, "lead", RootSettings(**house | known | own), ROOT, create=create)
    tree.when(roots.open_root, plan, None)
    return plan


def settings(plan):
    preset = plan.preset
    found = {name: getattr(preset, name) for name in ("model", "policy", "placement")}
    return found | {"tools": preset.program_tools}


@pytest.mark.parametrize("name", OWN)
def test_a_lookup_keeps_an_own_setting_and_applies_the_engines_others(name):
    reopen(tree := Given(), **{name: OWN[name]})
    deployed = {"model": "new", "tools": (spec("new"),), "policy": Policy(), "placement": "local"}
    for _ in range(2):
        assert settings(reopen(tree, create=False, house=deployed)) == deployed | {name: OWN[name]}
    tree.then("nothing")
    assert settings(reopen(tree, house=deployed)) == deployed
    assert settings(reopen(tree, create=False))["model"] == "dear"


def test_a_setting_that_nobody_gives_again_stays_the_roots_own():
    reopen(tree := Given(), **OWN)
    reopen(tree, house={})
    assert settings(reopen(tree, create=False)) == OWN


def test_the_engines_rules_bind_beside_an_own_policy_for_as_long_as_the_engine_has_them():
    own = Policy(allow=["pay"], deny=["wipe"], delegate=Policy(mode="plan"))
    reopen(tree := Given(), policy=own)
    strict = {"policy": Policy(allow=["look"], deny=["pay"], ask=["publish"])}
    assert reopen(tree, create=False, house=strict).preset.policy == Policy(
        allow=["pay"],
        deny=["wipe", "pay"],
        ask=["publish"],
        delegate=Policy(mode="plan", deny=["pay"], ask=["publish"]),
    )
    assert reopen(tree, create=False, house={"policy": Policy()}).preset.policy == own


def test_the_engines_rules_for_children_bind_the_children_of_a_root_with_an_own_policy():
    reopen(tree := Given(), policy=Policy(deny=["wipe"]))
    house = {"policy": Policy(delegate=Policy(deny=["pay"]))}
    policy = reopen(tree, create=False, house=house).preset.policy
    assert (policy.deny, policy.delegate.deny) == (("wipe",), ("wipe", "pay"))


@pytest.mark.parametrize("house_model", ["object:openai:gpt", "openai-chat:gpt"])
def test_the_engines_model_and_tool_never_replace_own_ones_of_the_same_name(house_model):
    own_model, own_tool = "object:openai:gpt", spec("look", owner="root")
    reopen(tree := Given(), model=own_model, tools=(own_tool,), marks={"own_model": own_model})
    preset = reopen(tree, house=HOUSE | {"model": house_model}).preset
    assert (preset.model, preset.needs_own_model) == (own_model, True)
    assert preset.program_tools == (own_tool, spec("wipe"))
    assert reopen(tree, create=False).preset.model == own_model
    preset = reopen(tree, model=house_model, tools=HOUSE["tools"]).preset
    assert (preset.needs_own_model, preset.program_tools) == (False, HOUSE["tools"])


def test_what_for_root_supplied_is_kept_by_an_engine_that_cannot_ask_it():
    supplied = {"model": "theirs", "tools": (spec("crm", owner="root"),)}
    marks = {"supplied": ("deps", "model", "tools"), "own_model": "theirs"}
    reopen(tree := Given(), house=supplied, marks=marks)
    assert settings(reopen(tree, create=False)).items() >= supplied.items()
    assert (
        reopen(tree, house={}, marks={"for_root_failed": True}).preset.supplied == marks["supplied"]
    )
    later = {"model": "newer", "tools": ()}
    assert settings(reopen(tree, create=False, house=later, marks=marks)).items() >= later.items()
    assert reopen(tree).preset.supplied == ()


def test_a_root_of_format_1_keeps_on_a_lookup_whatever_may_have_been_its_own():
    tree = Given(**HOUSE | {"model": "cheap", "policy": OWN["policy"]})
    assert tree.preset_of("lead").own_settings is None
    plan = reopen(tree, create=False)
    assert (plan.unexplained, plan.preset.model) == (["model", "policy"], "cheap")
    assert plan.preset.policy == OWN["policy"]
    assert reopen(tree, create=False, house=HOUSE | {"tools": ()}).preset.program_tools == ()


def test_a_root_of_format_1_that_is_opened_as_before_is_not_changed():
    reopen(tree := Given(**HOUSE))
    tree.then("nothing")


def test_an_engines_rule_on_a_tool_that_the_root_lacks_is_no_misspelling():
    reopen(tree := Given(), tools=())
    house = {"tools": (spec("export"),), "policy": Policy(deny=["export"])}
    assert reopen(tree, create=False, house=house).preset.policy.deny == ("export",)
