"""Tests the decisions about opening a root and changing a stored agent's model."""

import pytest

from retinue.domain import events as e
from retinue.domain.decisions import roots
from retinue.domain.decisions.root_settings import RootSettings
from retinue.domain.decisions.stored_presets import read_roster
from retinue.domain.presets.preset import Preset
from retinue.domain.values.authority import ClaudeCodeRules, Layer, Policy
from retinue.domain.values.definitions import Roster
from retinue.domain.values.hooks import Hook
from retinue.domain.values.tools import McpServer
from retinue.domain.values.usage import Budget
from support.decisions import ROOT, Given, InMemoryContext

NEW_ID = "b" * 20


def reopen(tree, budget=None, **settings):
    roots.open_root(tree, roots.plan_root(tree, "lead", RootSettings(**settings), NEW_ID), budget)


def test_a_root_is_created_with_its_roster_and_its_preset():
    tree = Given(agent_type="plan")
    _, (_, described), (_, roster), (_, preset) = tree.emitted
    assert tree.emitted[0][1] == e.AgentSpawned(
        parent=None, depth=0, ordinal=0, route="root", preset=preset.id
    )
    assert described == e.AgentDescribed(
        label="lead", mode="root", provider=None, agent_type="plan"
    )
    assert read_roster(tree, ROOT, preset.preset) == roster.roster
    tree.when(read_roster, ROOT, preset.preset.with_changes(roster="gone")).then("""
        refused (damaged): roster gone is missing from the events of root lead
    """)


def test_reopening_a_root_records_only_what_differs():
    tree = Given(Budget(max_seconds=10)).wait(4)
    first, empty = read_roster(tree, ROOT, tree.preset_of("lead")), Roster(definitions=())
    tree.when(reopen, Budget(max_seconds=10)).then("nothing")
    tree.when(reopen, roster=empty).then("""
        lead: roster.stored id=40de17ef700883dc7b81
        lead: preset.stored id=P2
        lead: preset.changed preset=P2
    """)
    tree.when(reopen, Budget(max_seconds=10, max_agents=1), roster=first).then("""
        lead: preset.changed preset=P1
        lead: budget.set budget=(max_agents=1 max_seconds=10.0) deadline=1010.0
    """)


def test_a_stored_root_keeps_its_id_and_every_setting_that_is_not_given():
    tree = Given(instructions="Lead.", max_depth=2).set(managed_layers=(Layer(source="IT"),))
    plan = roots.plan_root(tree, "lead", RootSettings(max_depth=1), NEW_ID, create=False)
    assert (plan.id, plan.preset.instructions, plan.preset.max_depth) == (ROOT, "Lead.", 1)
    assert plan.preset.managed == tree.managed_layers


def test_an_unknown_name_is_a_new_root_unless_creating_is_forbidden():
    tree = Given(instructions="Lead.")
    plan = roots.plan_root(tree, "other", RootSettings(), NEW_ID)
    assert (plan.id, plan.name, plan.preset.instructions) == (NEW_ID, "other", "")
    tree.when(roots.plan_root, "other", RootSettings(), NEW_ID, create=False).then("""
        refused (not_found): there is no root 'other'
    """)


def test_a_root_is_refused_a_placement_or_a_cost_budget_that_cannot_hold():
    tree = Given().set(lacking_elsewhere=["tmux"], prices_known=False)
    tree.when(reopen, placement="pane").then("refused (missing_dependency): this engine lacks tmux")
    tree.when(reopen, Budget(max_cost_usd=1), max_depth=1).then("""
        refused (unsupported): max_cost_usd cannot be held: the price of small is not known;
        give it in prices
    """)


def test_a_root_with_mcp_servers_is_only_created_until_they_have_listed_their_tools():
    context, budget = InMemoryContext(), Budget(max_agents=1)
    settings = RootSettings(mcp_servers=(McpServer(name="docs", command=("serve",)),))

    def open_root(**options):
        context.emitted = []
        plan = roots.plan_root(context, "lead", settings, ROOT, **options)
        roots.open_root(context, plan, budget)
        return plan.awaits_tools, [event.type for _, event in context.emitted]

    created = ["agent.spawned", "agent.described", "roster.stored", "preset.stored"]
    assert open_root() == (True, created)
    assert open_root(tools_discovered=True) == (
        False,
        ["preset.stored", "preset.changed", "budget.set"],
    )


@pytest.mark.contract("APP-7")
def test_a_lasting_change_of_model_remembers_the_one_that_it_overrules():
    def changed(label, model, lasting=True):
        tree.when(roots.change_model, tree[label].id, model, lasting=lasting)
        return tree.preset_of(label).model, tree.preset_of(label).overruled

    tree = Given().start("child")
    assert changed("lead", "large") == ("large", "small")
    tree.then("""
        lead: preset.stored id=P2
        lead: preset.changed preset=P2
    """)
    assert changed("lead", "huge") == ("huge", "small")
    assert changed("lead", "small") == changed("lead", "small") == ("small", "")
    tree.then("nothing")
    assert changed("lead", "large", lasting=False) == changed("child", "large") == ("large", "")


def test_a_model_cannot_be_changed_where_the_change_could_not_hold():
    def change(tree, label):
        return tree.when(roots.change_model, tree[label].id, "large", lasting=True)

    change(Given().start("job", "job"), "job").then("""
        refused (unsupported): agent job is one-shot, so it has no next turn for another model
    """)
    change(Given(Budget(max_cost_usd=1)).start("child").set(prices_known=False), "child").then("""
        refused (unsupported): max_cost_usd cannot be held: the price of large is not known;
        give it in prices
    """)
    tree = Given(placement="remote").start("child").set(lacking_elsewhere=["a key", "an app"])
    change(tree, "child").then("""
        refused (missing_dependency): where the agent runs, it would lack a key; an app
    """)
    assert change(tree, "lead").preset_of("lead").model == "large"


@pytest.mark.contract("GRD-3")
def test_a_hook_that_is_given_again_keeps_the_meaning_that_it_was_stored_with():
    stored, other = (Hook(event="PreToolUse", command=each) for each in ("stored", "other"))
    given = [each.model_copy(update={"dialect": "retinue"}) for each in (stored, other)]
    preset = RootSettings(hooks=given).applied_to(Preset(hooks=[stored]), Roster(definitions=()))
    assert preset.hooks == (stored, given[1])


@pytest.mark.contract("GRD-2")
@pytest.mark.parametrize(
    ("stored", "read_before", "given", "read_now", "expected"),
    [
        (None, None, None, "acceptEdits", "acceptEdits"),
        (None, None, Policy(mode="default"), "plan", "default"),
        ("acceptEdits", "acceptEdits", Policy(), "acceptEdits", "acceptEdits"),
        ("plan", None, Policy(), "acceptEdits", "default"),
        ("plan", None, None, "acceptEdits", "plan"),
        ("acceptEdits", None, None, "plan", "plan"),
        ("acceptEdits", "plan", None, "plan", "acceptEdits"),
    ],
)
def test_the_mode_of_claude_codes_settings_is_a_default_that_loosens_no_stored_root(
    stored, read_before, given, read_now, expected
):
    before = ClaudeCodeRules(mode=read_before)
    preset = stored and Preset(policy=Policy(mode=stored), claude_code_rules=before)
    settings = RootSettings(policy=given, claude_code_rules=ClaudeCodeRules(mode=read_now))
    assert settings.applied_to(preset, Roster(definitions=())).policy.mode == expected


def test_a_one_shot_child_that_has_ended_takes_no_budget():
    tree = Given().start("job", "job").respond("job", "Done.")
    tree.when(roots.change_budget, tree["job"].id, Budget(max_tokens=9), restart=False).then("""
        refused (unsupported): agent job is one-shot and has ended, so it needs no budget
    """)
