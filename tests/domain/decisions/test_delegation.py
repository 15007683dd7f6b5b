"""Tests the decisions about starting children, their results and their budgets."""

import pytest

from retinue.domain.decisions import agent_loop, budgets, delegation, model_calls, roots
from retinue.domain.decisions.teams.membership import TeamMembership
from retinue.domain.events import Cut, Seed
from retinue.domain.presets.preset import Limits
from retinue.domain.values.authority import Policy
from retinue.domain.values.definitions import BUILT_IN, Definition, Roster
from retinue.domain.values.usage import Budget, Usage
from support.decisions import ROOT, Given, call, in_background, prompt_of, subagent

CLERK = Definition(
    name="clerk", description="", prompt="Count.", source="flag", initial_prompt="Open the books."
)
ROSTER = Roster(definitions=(*BUILT_IN, CLERK))
KEYED = prompt_of(key="k")


@pytest.mark.contract("RUN-3", "RUN-4")
def test_a_foreground_child_answers_the_call_that_started_it():
    tree = (
        Given()
        .prompt()
        .respond("lead", subagent("child"))
        .then("""
        lead: model.responded step=0 finish=stop
        lead: tool.started step=0 call=0 name=subagent builtin=subagent
        lead: child.added child=child ordinal=1 route=foreground call=0
        child: agent.spawned parent=lead depth=1 ordinal=1 route=foreground preset=P1 step=0 call=0
        child: agent.described label=child mode=one-shot provider=spawn
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)]
        child: run.started run=child-r1 engine=E1
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    )
    tree.respond("child", "Rye.", usage=Usage(3)).then("""
        child: model.responded step=0 finish=stop usage=(input_tokens=3)
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=7
            usage=(input_tokens=3)
        lead: tool.finished step=0 call=0 name=subagent outcome=ok
            text={"agent_id":"child","status":"completed","stop_reason":"completed","output":"Rye."}
            run=child-r1
        lead: model.requested step=1 attempt=1
    """)


def test_a_child_that_fails_gives_an_error_result():
    Given().prompt().respond("lead", subagent("child")).fail("child", "permanent").then("""
        child: model.failed step=0 kind=permanent error=Busy.
        child: run.halted run=child-r1 ending=(status=failed stop_reason=error
            error_code=model_error diagnostic=Busy.)
        child: turn.ended stop_reason=error
        child: run.ended run=child-r1 status=failed stop_reason=error error_code=model_error
            diagnostic=Busy. usage=(unanswered_calls=1)
        lead: tool.finished step=0 call=0 name=subagent outcome=error
            text={"agent_id":"child","status":"failed","stop_reason":"error","output":"","diagnostic":"Busy."}
            run=child-r1
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("MSG-5")
def test_a_background_child_sends_one_notice():
    tree = (
        Given()
        .prompt()
        .respond("lead", call("look"), in_background("child"))
        .then("""
        lead: model.responded step=0 finish=stop
        lead: tool.started step=0 call=0 name=look
        lead: tool.started step=0 call=1 name=subagent builtin=subagent
        lead: child.added child=child ordinal=1 route=continuable call=1
        child: agent.spawned parent=lead depth=1 ordinal=1 route=continuable preset=P1 step=0 call=1
        child: agent.described label=child mode=continuable provider=spawn
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)]
        child: run.started run=child-r1 engine=E1
        lead: tool.finished step=0 call=1 name=subagent outcome=ok
            text={"agent_id":"child","status":"started"}
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    )
    tree.respond("child", "Rye.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=7
        lead: message.accepted id=lead-m14 kind=notice sender=child parts=[(text=Rye.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
    """)


@pytest.mark.parametrize(
    ("settings", "made", "route"),
    [
        ({}, subagent("child"), "foreground"),
        ({}, in_background("child"), "continuable"),
        ({"background_mode": "one-shot"}, in_background("child"), "job"),
        ({"coordinator": True}, subagent("child"), "continuable"),
        (
            {"roster": Roster(definitions=(CLERK.model_copy(update={"background": True}),))},
            subagent("child", agent_type="clerk"),
            "continuable",
        ),
    ],
)
def test_the_route_follows_from_the_call_and_the_preset(settings, made, route):
    assert Given(**settings).prompt().respond("lead", made)["child"].route == route


def test_a_long_description_is_cut_to_a_label():
    assert Given().prompt().respond("lead", subagent("x" * 201))["x" * 200].depth == 1


def test_a_program_starts_a_child_with_a_preset_and_a_budget_of_its_own():
    options = {"model": "large", "persona": "Be brief.", "tools": ("look",), "max_depth": 2}
    prompt = prompt_of(key="k", output_schema={"type": "object"})
    tree = (
        Given()
        .start("child", "job", prompt, budget=Budget(max_seconds=5), **options)
        .then("""
        lead: preset.stored id=P2
        lead: child.added child=child ordinal=1 route=job
        child: agent.spawned parent=lead depth=1 ordinal=1 route=job preset=P2 key=k
        child: agent.described label=child mode=one-shot provider=spawn
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)]
            output_schema=(type=object)
        child: run.started run=child-r1 engine=E1
        child: budget.set budget=(max_seconds=5.0) deadline=1005.0
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    )
    preset = tree.preset_of("child")
    assert (preset.model, preset.persona, preset.max_depth) == ("large", "Be brief.", 2)
    assert [each.name for each in preset.tools] == ["look", "report", "structured_output"]
    tree.respond("child", call("structured_output", n=1)).finish("child", 0).then("""
        child: tool.finished step=0 call=0 name=structured_output outcome=ok text='Did it.'
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed structured=(n=1)
        lead: message.accepted id=lead-m7 kind=notice sender=child parts=[(text={"result":{"n":1}})]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
    """)


def test_a_preset_is_stored_once():
    tree = Given().start("one", persona="Be brief.").start("two", "foreground", persona="Be brief.")
    tree.then("""
        lead: child.added child=two ordinal=2 route=foreground
        two: agent.spawned parent=lead depth=1 ordinal=2 route=foreground preset=P2
        two: agent.described label=two mode=one-shot provider=spawn
        two: message.accepted id=two-m3 kind=prompt sender=lead parts=[(text=Go.)]
        two: run.started run=two-r1 engine=E1
        two: turn.started read=[two-m3]
        two: model.requested step=0 attempt=1
    """)
    tree.respond("two", "Done.").then("""
        two: model.responded step=0 finish=stop
        two: turn.ended stop_reason=completed
        two: run.ended run=two-r1 status=completed stop_reason=completed output_at=7
    """)


def test_a_child_of_a_type_gets_its_definition():
    isolated = CLERK.model_copy(update={"isolation": "worktree"})
    tree = Given(roster=Roster(definitions=(isolated,)), workspace="/shop")
    tree.start("child", agent_type="Clerk").then("""
        lead: preset.stored id=P2
        lead: child.added child=child ordinal=1 route=continuable
        child: agent.spawned parent=lead depth=1 ordinal=1 route=continuable preset=P2
        child: agent.described label=child mode=continuable provider=spawn agent_type=clerk
            isolation=worktree
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)] preface='Open
            the books.'
        child: run.started run=child-r1 engine=E1
        child: resource.acquired id=child-x5 kind=worktree host=here
    """)
    assert (tree["child"].agent_type, tree.preset_of("child").definition) == ("clerk", isolated)


@pytest.mark.contract("RUN-6")
def test_a_models_child_inherits_the_preset_of_the_turn_and_a_programs_the_latest():
    tree = Given().prompt().when(roots.change_model, ROOT, "large", lasting=False)
    tree.respond("lead", subagent("by model")).start("by program")
    models = [tree.preset_of(label).model for label in ("by model", "by program")]
    assert models == ["small", "large"]


@pytest.mark.contract("RUN-5")
def test_a_fork_is_seeded_with_the_completed_turns():
    tree = Given().prompt().respond("lead", subagent("early", "subagent_fork"))
    assert tree.streams[tree["early"].id][0].seed == Seed(stream=ROOT, version=1)
    tree.respond("early", "Done.").respond("lead", "Done.").prompt()
    tree.respond("lead", subagent("fork", "subagent_fork")).then("""
        lead: model.responded step=2 finish=stop
        lead: tool.started step=2 call=0 name=subagent_fork builtin=subagent_fork
        lead: child.added child=fork ordinal=2 route=foreground call=0
        fork: agent.spawned parent=lead depth=1 ordinal=2 route=foreground preset=P1 step=2 call=0
            seed=(stream=lead version=15)
        fork: agent.described label=fork mode=one-shot provider=fork
        fork: message.accepted id=fork-m3 kind=prompt sender=lead parts=[(text=Go.)]
        fork: run.started run=fork-r1 engine=E1
        fork: turn.started read=[fork-m3]
        fork: model.requested step=0 attempt=1
    """)


@pytest.mark.contract("RUN-5", "APP-7")
def test_a_fork_takes_no_summary_from_its_parents_open_turn():
    def summarised(tree):
        tree.set(next_cut=Cut(upto=5, plus=0, room=800)).prompt().set(next_cut=None)
        return tree.when(model_calls.record_summary, tree.intent("lead"), "So far.", Usage())

    tree = summarised(summarised(Given()).respond("lead", "Done."))
    tree.respond("lead", subagent("fork", "subagent_fork"))
    assert tree["lead"].replaced_at == 18
    assert tree.streams[tree["fork"].id][0].seed == Seed(stream=ROOT, version=12, replaced_at=9)


@pytest.mark.contract("RUN-7")
def test_the_depth_is_capped_and_a_child_cannot_raise_the_cap():
    tree = Given(max_depth=1).start("child", max_depth=5)
    tree.respond("child", subagent("grandchild")).then("""
        child: model.responded step=0 finish=stop
        child: tool.started step=0 call=0 name=subagent builtin=subagent
        child: tool.finished step=0 call=0 name=subagent outcome=error text='Refused
            (depth_exceeded): a child would be at depth 2, and max_depth is 1'
            refusal=depth_exceeded
        child: model.requested step=1 attempt=1
    """)
    Given().start("child", max_depth=0).then("""
        refused (depth_exceeded): a child would be at depth 1, and max_depth is 0
    """)


@pytest.mark.contract("RUN-1")
def test_a_request_that_cannot_be_met_creates_no_child():
    Given().start("child", agent_type="baker").then("""
        refused (not_found): there is no agent type 'baker'; there are: general-purpose, explore,
            plan, verify
    """)
    Given(policy=Policy(deny=["subagent(plan)"])).start("child", agent_type="plan").then("""
        refused (not_allowed): the agent type plan is not allowed: the policy denies subagent(plan)
    """)
    Given().start("child", isolation="worktree").then("""
        refused (unsupported): a worktree is made from a workspace, and this tree has none
    """)
    Given(model=None).start("child").then("""
        refused (missing_dependency): the child has no model: pass model= to open(), root() or this
            call
    """)
    Given().set(lacking=["the tool look", "a model"]).start("child").then("""
        refused (missing_dependency): this engine cannot run the child: it lacks the tool look; a
            model
    """)
    Given().start("child", provider="codex").then("""
        refused (unsupported): there is no provider 'codex'; there are: spawn, fork
    """)


@pytest.mark.contract("MSG-10")
def test_a_repeated_key_finds_the_first_child():
    tree = Given().start("child", "job", KEYED, model="large")
    tree.start("again", "job", KEYED, retry_failed=True).then("nothing")
    assert tree.answer is tree["child"]
    models = [delegation.own_model(tree, ROOT, key) for key in ("k", "other", None)]
    assert models == ["large", None, None]


def test_a_key_is_not_for_another_request():
    tree = Given(team=True).start("child", prompt=KEYED)
    tree.start("child", "job", KEYED).then("""
        refused (key_conflict): this key was used before for a continuable child
    """)
    tree.start("child", prompt=prompt_of("Other.", key="k")).then("""
        refused (key_conflict): this key was used before with another prompt or output type
    """)
    tree.start("child", prompt=prompt_of(key="k", output_schema={})).then("""
        refused (key_conflict): this key was used before with another prompt or output type
    """)
    tree.start("child", prompt=KEYED, membership=TeamMembership()).then("""
        refused (key_conflict): this key was used before for a child outside the team
    """)
    tree.start("ada", prompt=prompt_of(key="t"), membership=TeamMembership(plan_required=True))
    tree.start("bo", prompt=prompt_of(key="t"), membership=TeamMembership()).then("""
        refused (key_conflict): this key was used before for ada
    """)
    tree.start("ada", prompt=prompt_of("Other.", key="t"), membership=TeamMembership()).then("""
        refused (key_conflict): this key was used before with another prompt or output type
    """)
    tree.start("ada", prompt=prompt_of(key="t"), membership=TeamMembership()).then("nothing")


def test_only_a_child_that_failed_is_tried_again_and_only_on_request():
    tree = Given().start("first", "foreground", KEYED).fail("first", "permanent")
    tree.start("second", "foreground", KEYED).then("nothing")
    tree.start("second", "foreground", KEYED, retry_failed=True, model="large").then("""
        lead: preset.stored id=P2
        lead: child.added child=second ordinal=2 route=foreground
        second: agent.spawned parent=lead depth=1 ordinal=2 route=foreground preset=P2 key=k
            retry_of=first
        second: agent.described label=second mode=one-shot provider=spawn
        second: message.accepted id=second-m3 kind=prompt sender=lead parts=[(text=Go.)]
        second: run.started run=second-r1 engine=E1
        second: turn.started read=[second-m3]
        second: model.requested step=0 attempt=1
    """)
    assert delegation.own_model(tree, ROOT, "k") == "large"
    tree.respond("second", "Done.").start("third", "foreground", KEYED, retry_failed=True).then("""
            nothing
    """)
    assert tree.answer is tree["second"]


def test_a_long_result_is_cut_for_the_parent():
    tree = Given(limits=Limits(message_bytes=40)).prompt()
    tree.respond("lead", in_background("job"), subagent("child"))
    assert "cut: 50 bytes" in tree.respond("job", "x" * 50).streams[ROOT][-1].parts[0].text
    assert "cut: 50 bytes" in tree.respond("child", "x" * 50).streams[ROOT][-3].text


@pytest.mark.contract("LIST-3")
def test_a_damaged_child_does_not_hold_up_its_parent():
    Given().prompt().respond("lead", subagent("child")).damage("child").then("""
        lead: tool.finished step=0 call=0 name=subagent outcome=error text='The record of agent
            child is damaged.'
        lead: model.requested step=1 attempt=1
    """)


def test_a_child_ends_although_its_parent_is_damaged():
    Given().start("child").damage("lead").respond("child", "Done.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=7
    """)


@pytest.mark.contract("RUN-15")
def test_the_token_budget_is_used_up_exactly_at_its_bound():
    def spending(tokens):
        tree = Given(Budget(max_tokens=10)).prompt()
        return tree.respond("lead", call("look"), usage=Usage(tokens - 1, 0, 0, 1)).finish(
            "lead", 0
        )

    spending(9).then("""
        lead: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        lead: model.requested step=1 attempt=1
    """)
    spending(10).then("""
        lead: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error
            error_code=budget_exceeded diagnostic='the budget of 'lead' is used up: max_tokens is
            10')
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=budget_exceeded
            diagnostic='the budget of 'lead' is used up: max_tokens is 10' usage=(input_tokens=9
            output_tokens=1) answers=[lead-m6]
    """).start("child").then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_tokens is 10
    """)


@pytest.mark.contract("RUN-15")
def test_a_child_spends_from_the_budget_of_every_ancestor():
    tree = Given(Budget(max_cost_usd=1)).start("child")
    tree.respond("child", call("look"), usage=Usage(cost_usd=0.5)).finish("child", 0).then("""
        child: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        child: model.requested step=1 attempt=1
    """)
    tree.respond("child", call("look"), usage=Usage(cost_usd=0.5)).finish("child", 0).then("""
        child: tool.finished step=1 call=0 name=look outcome=ok text='Did it.'
        child: run.halted run=child-r1 ending=(status=failed stop_reason=error
            error_code=budget_exceeded diagnostic='the budget of 'lead' is used up: max_cost_usd is
            1.0')
        child: turn.ended stop_reason=error
        child: run.ended run=child-r1 status=failed stop_reason=error error_code=budget_exceeded
            diagnostic='the budget of 'lead' is used up: max_cost_usd is 1.0' usage=(cost_usd=1.0)
        lead: message.accepted id=lead-m7 kind=notice sender=child parts=[()] sender_label=child
            notice=(run=child-r1 ending=(status=failed stop_reason=error error_code=budget_exceeded
            diagnostic='the budget of 'lead' is used up: max_cost_usd is 1.0'))
    """)
    tree.prompt("child").then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_cost_usd is 1.0
    """)


def test_a_cost_cap_needs_prices():
    Given().set(prices_known=False).start("child", budget=Budget(max_cost_usd=1)).then("""
        refused (unsupported): max_cost_usd cannot be held: the price of small is not known;
        give it in prices
    """)
    Given(Budget(max_cost_usd=1)).set(prices_known=False).start("child").then("""
        refused (unsupported): max_cost_usd cannot be held: the price of small is not known;
        give it in prices
    """)
    assert Given(Budget(max_tokens=1)).set(prices_known=False).start("child")["child"].run
    tree = Given(Budget(max_cost_usd=1)).prompt()
    tree.respond("lead", "Done.", usage=Usage(cost_usd=None)).prompt().then("""
        refused (budget_exceeded): max_cost_usd of 'lead' cannot be held: a call had no price
    """)


@pytest.mark.contract("RUN-15")
def test_agents_are_counted_exactly():
    tree = (
        Given(Budget(max_agents=2))
        .start("a")
        .start("b")
        .start("c")
        .then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_agents is 2
    """)
    )
    assert tree.respond("a", "Done.").prompt("a")["a"].run
    tree = (
        Given(Budget(max_running=1))
        .start("a")
        .start("b")
        .then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_running is 1
    """)
    )
    tree.prompt("a").respond("a", "Done.").respond("a", "Done.").start("b").prompt("a").then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_running is 1
    """)
    Given().start("a", budget=Budget(max_running=0)).respond("a", subagent("b")).then("""
        a: model.responded step=0 finish=stop
        a: tool.started step=0 call=0 name=subagent builtin=subagent
        a: tool.finished step=0 call=0 name=subagent outcome=error text='Refused (budget_exceeded):
            the budget of 'a' is used up: max_running is 0' refusal=budget_exceeded
        a: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("RUN-15")
def test_the_earliest_deadline_in_the_lineage_halts_a_run():
    tree = Given(Budget(max_seconds=10)).start("child", budget=Budget(max_seconds=20))
    assert agent_loop.next_wake_time(tree, tree["child"]) == 1010
    tree.wait(9.5).then("nothing")
    tree.wait(0.5).then("""
        child: run.halted run=child-r1 ending=(status=failed stop_reason=error
            error_code=budget_exceeded diagnostic='the budget of 'lead' is used up: max_seconds is
            10.0')
    """)
    assert agent_loop.next_wake_time(tree, tree["child"]) is None


def test_a_closing_engine_leaves_a_deadline_to_the_next():
    Given(Budget(max_seconds=10)).prompt().set(draining=True).wait(10).then("nothing")


def test_a_budgets_clock_runs_on_unless_it_is_restarted_or_changed():
    tree = Given(Budget(max_seconds=10)).wait(4)
    more = budgets.amended(tree.lineage(ROOT)[0], {"max_tokens": 5})
    tree.when(roots.change_budget, ROOT, more, restart=False).then("""
        lead: budget.set budget=(max_tokens=5 max_seconds=10.0) deadline=1010.0
    """)
    tree.when(roots.change_budget, ROOT, more, restart=True).then("""
        lead: budget.set budget=(max_tokens=5 max_seconds=10.0) deadline=1014.0
    """)
    tree.when(roots.change_budget, ROOT, Budget(max_seconds=20), restart=False).then("""
        lead: budget.set budget=(max_seconds=20.0) deadline=1024.0
    """)
    tree.set(prices_known=False)
    tree.when(roots.change_budget, ROOT, Budget(max_cost_usd=1), restart=False).then("""
        refused (unsupported): max_cost_usd cannot be held: the price of small is not known;
        give it in prices
    """)
    assert budgets.amended(Given().lineage(ROOT)[0], {"max_agents": 1}) == Budget(max_agents=1)
