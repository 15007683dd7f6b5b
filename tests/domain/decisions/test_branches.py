"""Tests the decisions of a branch: the cut, what is reused, and what a new call may do."""

import pytest

from retinue.domain import events as e
from retinue.domain.decisions import branch_start, model_calls, outcomes, runs
from retinue.domain.errors import NotAllowed
from retinue.domain.presets.branching import confined
from retinue.domain.presets.preset import Preset
from retinue.domain.presets.providers import ProviderSpec
from retinue.domain.values.authority import Authority, Layer, Policy
from retinue.domain.values.branches import (
    AgentChange,
    BranchSettings,
    BranchTerms,
    Reused,
    digest_of,
)
from retinue.domain.values.hooks import Hook
from retinue.domain.values.judging import judge
from retinue.domain.values.model_calls import Response
from retinue.domain.values.resources import Checkout
from retinue.domain.values.usage import Budget, Usage
from support.decisions import ROOT, TOOLS, Given, call, subagent

CHECKOUT = Checkout(path="/tree", workspace="/tree/shop", branch="work", base="0")
UNCHECKED = Policy(mode="bypassPermissions")
HELPER = ProviderSpec(name="helper", kind="acp", command=("help",))
HOOK = Hook(event="PreToolUse", command="check")


def branched(tree, *changes, own=None, recorded=None, **terms):
    """Cuts the tree now, and goes on with it in another engine a minute later."""
    origin = e.TreeBranched(
        source="source.db",
        position=1,
        time=tree.now,
        digest="",
        terms=BranchTerms(id="7", **terms),
        settings=own or BranchSettings(),
        changes=changes,
        inputs_until=None,
        listings={},
    )
    tree.set(engine="E2", now=tree.now + 60, recorded=recorded or {})
    return tree.when(branch_start.begin, ROOT, origin, [])


def reuse(tree, label, *parts):
    mark = Reused(position=5, stream=tree[label].id, step=0, usage=Usage(input_tokens=9))
    response = Response(parts, Usage(), "stop")
    return tree.when(model_calls.record_response, tree.intent(label), response, mark)


def types(tree):
    return [event.type for _, event in tree.emitted]


def verdict(tree):
    [judged] = [event for _, event in tree.emitted if isinstance(event, e.ToolJudged)]
    return judged.verdict, judged.rule


@pytest.mark.contract("BRN-2")
def test_the_cut_forgets_the_sources_worktree_and_processes_and_releases_nothing():
    tree = Given(workspace="/shop", policy=UNCHECKED).start("child", isolation="worktree")
    tree.resource_is("child", CHECKOUT).respond("child", call("Bash", command="make"))
    assert {each.kind for each in tree["child"].ledger.held()} == {"worktree", "processes"}
    branched(tree, foreign_folders=("/shop",))
    assert types(tree) == ["tree.branched", "agent.branched", "agent.branched", "run.claimed"]
    assert not tree["child"].ledger.held() and tree["child"].live_run.engine == "E2"
    assert outcomes.awaits_record(tree["child"], tree.intent("child"))


@pytest.mark.contract("BRN-1")
def test_the_time_between_the_cut_and_the_branch_does_not_count_against_a_budget():
    tree = branched(Given(budget=Budget(max_seconds=30)).prompt())
    assert tree.lineage(ROOT)[0].deadline == tree.now + 30
    assert tree["lead"].live_run.ending is None


@pytest.mark.contract("BRN-1")
def test_a_run_that_only_waits_for_the_record_loses_nothing_in_a_crash():
    tree = branched(Given(), recorded={"answer": 5}).prompt().take_over("lead", "E3")
    assert types(tree) == ["run.claimed"]
    tree = branched(Given()).prompt().take_over("lead", "E3")
    assert types(tree)[0] == "run.abandoned"


@pytest.mark.contract("BRN-4")
def test_a_request_is_marked_if_the_record_answers_it_and_otherwise_leaves_the_source():
    tree = branched(Given(), recorded={"answer": 5}).prompt()
    assert tree.emitted[-1][1].reused == 5 and not tree["lead"].has_left_source
    assert outcomes.awaits_record(tree["lead"], tree.intent("lead"))
    tree = branched(Given()).prompt()
    assert types(tree)[-2:] == ["source.left", "model.requested"]
    assert not outcomes.awaits_record(tree["lead"], tree.intent("lead"))


@pytest.mark.contract("BRN-5")
def test_a_recorded_result_needs_no_approval_no_hook_and_no_tool():
    tree = branched(Given(hooks=(HOOK,)), recorded={"answer": 5, "pay": 8})
    tree.set(lacking_for_call="the tool pay").prompt()
    reuse(tree, "lead", call("pay"))
    assert types(tree) == ["model.responded", "tool.started"] and tree.emitted[-1][1].reused == 8


@pytest.mark.contract("BRN-5")
def test_a_run_waits_for_an_engine_that_has_what_a_new_call_needs():
    tree = branched(Given()).set(lacking_for_call="the model small").prompt()
    assert types(tree)[-2:] == ["run.declined", "run.suspended"]
    assert runs.missing_for_takeover(tree, tree["lead"]) == ["the model small"]
    assert runs.missing_for_takeover(tree.set(lacking_for_call=None), tree["lead"]) == []
    assert types(tree.take_over("lead", "E3"))[-1] == "model.requested"


@pytest.mark.contract("BRN-5")
@pytest.mark.parametrize(
    ("tool", "effects", "last"),
    [
        ("look", "ask", "tool.started"),
        ("publish", "ask", "approval.requested"),
        ("upsert", "ask", "approval.requested"),
        ("publish", "run", "tool.started"),
        ("pay", "run", "approval.requested"),
    ],
)
def test_a_new_call_that_writes_is_asked_about_unless_the_user_chose_to_run_it(tool, effects, last):
    tree = branched(Given(), effects=effects).prompt().respond("lead", call(tool))
    assert types(tree)[-1] == last


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize(
    ("made", "workspace", "trusted", "expected"),
    [
        (call("Bash", command="make"), None, True, "deny"),
        (call("Bash", command="make"), "/copy", True, "allow"),
        (call("Bash", command="make"), "/copy", False, "ask"),
        (call("Read", file_path="a"), None, True, "allow"),
        (call("Read", file_path="a"), None, False, "deny"),
        (call("Read", file_path="a"), "/copy", False, "allow"),
    ],
)
def test_a_built_in_tool_keeps_to_the_folders_that_the_branch_may_use(
    made, workspace, trusted, expected
):
    tree = Given(workspace="/shop", policy=UNCHECKED)
    branched(tree, workspace=workspace, effects="run", trusted=trusted, foreign_folders=("/shop",))
    assert verdict(tree.prompt().respond("lead", made))[0] == expected


@pytest.mark.contract("BRN-2")
def test_a_grant_of_the_source_approves_nothing_in_the_branch():
    def grant_of(tree):
        tree.prompt().respond("lead", call("pay"))
        return tree["lead"].due_call.judged.grant

    assert grant_of(branched(Given(), effects="run")) == grant_of(Given()) + "-b7"


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize(
    ("trusted", "hooks", "env"), [(True, (HOOK,), ("KEY", "OWN")), (False, (), ("OWN",))]
)
def test_a_source_that_is_not_trusted_brings_no_hook_and_no_variable(trusted, hooks, env):
    tree, dropped = Given(hooks=(HOOK,), env=("KEY",)), () if trusted else (digest_of(HOOK),)
    branched(tree, own=BranchSettings(env=("OWN",)), trusted=trusted, dropped=dropped)
    assert (tree.preset_of("lead").hooks, tree.preset_of("lead").env) == (hooks, env)


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize(
    ("terms", "workspace", "reason"),
    [
        ({"effects": "run"}, "/copy", None),
        ({}, "/copy", "only with --effects run"),
        ({"effects": "run"}, None, "no workspace of its own"),
        ({"effects": "run", "dropped": (digest_of(HELPER),)}, "/copy", "without --trust-source"),
    ],
)
def test_an_outside_provider_starts_anew_only_where_it_may_write(terms, workspace, reason):
    tree = Given(workspace="/shop", providers=(HELPER,))
    branched(tree, workspace=workspace, foreign_folders=("/shop",), **terms)
    tree.start("child", "job", provider="helper")
    assert ("provider.started" in types(tree)) == (reason is None)
    assert reason is None or reason in tree["child"].result.diagnostic


@pytest.mark.contract("BRN-5")
@pytest.mark.parametrize(("deny", "starts"), [((), True), (("subagent",), False)])
def test_a_delegation_that_the_source_allowed_is_stopped_only_by_a_denial(deny, starts):
    layers = (Layer(source="the branch's policy", deny=deny),)
    tree = branched(Given(hooks=(HOOK,)), layers=layers, recorded={"answer": 5, "permission": 6})
    reuse(tree.prompt(), "lead", subagent("child"))
    assert ("child.added" in types(tree)) == starts and "hook.started" not in types(tree)


@pytest.mark.contract("BRN-3")
def test_a_change_reaches_an_open_turn_and_the_children_that_start_later():
    tree = branched(
        Given().prompt(),
        AgentChange(agent=ROOT, label="lead", model="large", instructions="Hurry."),
    )
    assert tree["lead"].has_left_source and tree["lead"].turn.preset == tree["lead"].preset
    runs.restart(tree, tree["lead"], "suspended")
    child = tree.wait(0).respond("lead", subagent("child")).preset_of("child")
    assert (child.model, child.instructions) == ("large", "Hurry.")


@pytest.mark.contract("BRN-3")
def test_a_change_waits_for_a_child_that_did_not_exist_at_the_cut():
    child_id = Given().start("child")["child"].id
    tree = branched(
        Given(), AgentChange(agent=child_id, label="child", model="large", prompt="Stay.")
    )
    tree.start("child").start("other")
    prompts = [event.parts[0].text for event in accepted(tree, "child") + accepted(tree, "other")]
    assert prompts == ["Stay.", "Go."]
    assert [tree.preset_of(each).model for each in ("child", "other")] == ["large", "small"]


@pytest.mark.contract("BRN-3")
def test_a_new_prompt_replaces_only_the_next_request():
    tree = (
        branched(Given(), AgentChange(agent=ROOT, label="lead", prompt="Stay.")).prompt().prompt()
    )
    assert [event.parts[0].text for event in accepted(tree, "lead")] == ["Stay.", "Go."]


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize(
    ("folder", "owned"),
    [("/shop/copy", True), ("/shops", True), ("/shop", False), ("/shop/src", False), ("/", False)],
)
def test_a_branch_owns_the_named_folder_and_no_other_that_overlaps_the_source(folder, owned):
    terms = BranchTerms(id="7", workspace="/shop/copy", foreign_folders=("/shop",))
    assert terms.owns(folder) is owned


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize(
    ("tool", "last"), [("look", "tool.started"), ("upsert", "model.requested")]
)
def test_a_write_that_the_source_began_is_not_made_again_under_another_key(tool, last):
    tree = branched(Given().prompt().respond("lead", call(tool)), effects="run")
    assert types(tree.when(runs.restart, tree["lead"], "suspended"))[-1] == last


@pytest.mark.contract("BRN-2")
def test_the_users_rules_keep_a_provider_from_starting_that_cannot_be_held_to_them():
    layers = (Layer(source="the branch's policy", deny=("Bash(rm *)",)),)
    tree = Given(workspace="/shop", providers=(HELPER,))
    branched(tree, workspace="/copy", effects="run", layers=layers)
    with pytest.raises(NotAllowed, match="cannot be held to"):
        tree.start("child", "job", provider="helper").wait(0)


@pytest.mark.contract("BRN-2")
@pytest.mark.parametrize("layers", [(), (Layer(source="the policy"),)])
def test_an_authority_that_would_never_ask_is_not_taken_from_an_evidence_file(layers):
    forged = Preset(authority=Authority(layers=layers))
    preset = confined(forged, BranchTerms(id="7", trusted=False), BranchSettings())
    assert judge(preset.layers, TOOLS[-1], ()).verdict == "ask"


@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize(("limit", "ending"), [(9, "budget_exceeded"), (10, None)])
def test_a_reused_answer_counts_against_a_budget_with_what_the_source_paid(limit, ending):
    tree = branched(Given(budget=Budget(max_tokens=limit)), recorded={"answer": 5})
    reuse(tree.prompt(), "lead", call("look")).finish("lead", 0)
    result = tree["lead"].result
    assert (result and result.error_code) == ending and tree.lineage(ROOT)[0].tree_usage == Usage()


@pytest.mark.contract("BRN-4")
@pytest.mark.parametrize(("recorded", "halts"), [({"answer": 5}, False), ({}, True)])
def test_a_deadline_binds_only_once_its_subtree_has_left_the_source(recorded, halts):
    tree = branched(Given(budget=Budget(max_seconds=30)), recorded=recorded).prompt().wait(31)
    assert ("run.halted" in types(tree)) == halts


@pytest.mark.contract("BRN-1")
def test_a_repeated_delegation_keeps_its_id_and_a_new_one_gets_a_free_id():
    second = Given().start("first").start("second")["second"].id
    tree = branched(Given()).start("second", recorded_id=second).start("third")
    assert tree["second"].id == second != tree["third"].id


def accepted(tree, label):
    return [each for each in tree.streams[tree[label].id] if isinstance(each, e.MessageAccepted)]
