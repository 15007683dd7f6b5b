"""Tests how a tool call is checked: by the rules, then by hooks, and then by an approval."""

from functools import partial

import pytest

from retinue.domain.decisions import agent_loop, control, outcomes, runs
from retinue.domain.decisions.tool_calls import approvals, permissions
from retinue.domain.decisions.tool_calls.approvals import Approval, ApprovalAnswer
from retinue.domain.events import OPERATOR
from retinue.domain.values.authority import Layer, Policy
from retinue.domain.values.definitions import BUILT_IN, Roster
from retinue.domain.values.hooks import Hook
from retinue.domain.values.resources import ReleaseOutcome
from support.decisions import ROOT, Given, call, subagent

YES, NO = ApprovalAnswer(True, "ann", "Fine."), ApprovalAnswer(False, "ann")
ALWAYS = ApprovalAnswer(True, "ann", always=True)
RELEASED = ReleaseOutcome(fate="released")
STOP = Hook(event="Stop", command="check")


def managed(**says):
    return (Layer(source="the managed policy", **says),)


def hooked(matcher, **settings):
    return Given(hooks=(Hook(event="PreToolUse", matcher=matcher, command="guard"),), **settings)


def asking(**settings):
    return Given(**settings).prompt().respond("lead", call("pay", cents=5))


def pending(tree):
    return approvals.pending(tree["lead"], partial(tree.preset, ROOT))


def answer(tree, given, label="lead"):
    return tree.when(approvals.answer, tree[label].open_approval.id, given)


@pytest.mark.contract("AUTH-5")
def test_a_call_that_needs_approval_waits_for_it():
    tree = asking(approval_timeout=60).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.judged step=0 call=0 verdict=ask rule='no rule of the policy allows it, under
            mode default of the policy' grant=10d6c716d9216aba6183
        lead: approval.requested id=lead-a11 step=0 call=0 deadline=1060.0
    """)
    rule = "no rule of the policy allows it, under mode default of the policy"
    assert pending(tree) == Approval(
        f"{ROOT}-a11", ROOT, ROOT, "pay", {"cents": 5}, 1060, "lead", rule
    )
    assert agent_loop.next_wake_time(tree, tree["lead"]) == 1060
    answer(tree, YES).then("""
        lead: approval.answered id=lead-a11 approved=true by=ann reason=Fine.
        lead: tool.judged step=0 call=0 verdict=allow rule='approval lead-a11 was approved by ann:
            Fine.' grant=10d6c716d9216aba6183
        lead: tool.started step=0 call=0 name=pay
    """)
    assert (tree.answer, pending(tree)) == (ROOT, None)


@pytest.mark.contract("AUTH-5")
def test_a_refused_call_does_not_run():
    tree = asking()
    tree.when(outcomes.record_answer, tree.intent("lead", "approval"), NO).then("""
        lead: approval.answered id=lead-a11 approved=false by=ann
        lead: tool.judged step=0 call=0 verdict=deny rule='approval lead-a11 was denied by ann'
            grant=10d6c716d9216aba6183
        lead: tool.finished step=0 call=0 name=pay outcome=error text='Refused (not_allowed):
            approval lead-a11 was denied by ann' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("AUTH-4", "AUTH-5")
def test_an_approval_does_not_overrule_a_denial_that_came_while_it_was_open():
    answer(asking().set(managed_layers=managed(deny=("pay",))), YES).then("""
        lead: approval.answered id=lead-a11 approved=true by=ann reason=Fine.
        lead: tool.judged step=0 call=0 verdict=deny rule='the managed policy denies pay'
            managed=[(source='the managed policy' deny=[pay])]
        lead: tool.finished step=0 call=0 name=pay outcome=error text='Refused (not_allowed): the
            managed policy denies pay' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("AUTH-5")
def test_an_answer_is_accepted_until_the_deadline_and_not_at_it():
    answer(asking(approval_timeout=60).set(now=1059.999), YES).then("""
        lead: approval.answered id=lead-a11 approved=true by=ann reason=Fine.
        lead: tool.judged step=0 call=0 verdict=allow rule='approval lead-a11 was approved by ann:
            Fine.' grant=10d6c716d9216aba6183
        lead: tool.started step=0 call=0 name=pay
    """)
    answer(asking(approval_timeout=60).set(now=1060), YES).then("""
        refused (approval_settled): the deadline of approval lead-a11 has passed
        lead: approval.answered id=lead-a11 approved=false by=retinue reason='its deadline passed'
        lead: tool.judged step=0 call=0 verdict=deny rule='approval lead-a11 was denied by retinue:
            its deadline passed' grant=10d6c716d9216aba6183
        lead: tool.finished step=0 call=0 name=pay outcome=error text='Refused (not_allowed):
            approval lead-a11 was denied by retinue: its deadline passed' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


def test_an_approval_is_answered_once():
    tree = asking()
    approval = tree["lead"].open_approval.id
    answer(tree, YES).when(approvals.answer, approval, NO).then("""
        refused (approval_settled): approval lead-a11 has been answered already
    """)
    tree.finish("lead", 0).respond("lead", call("pay"))
    tree.when(approvals.answer, approval, NO).then("""
        refused (approval_settled): approval lead-a11 has been answered already
    """)


def test_an_approval_that_was_never_asked_for_is_not_found():
    tree = asking()
    tree.when(approvals.answer, f"{ROOT}-a2", YES).then("""
        refused (not_found): there is no approval 'lead-a2'
    """)
    tree.when(approvals.answer, "b-a11", YES).then("""
        refused (not_found): there is no approval 'b-a11'
    """)


def test_a_call_is_denied_if_nobody_is_there_to_ask():
    Given().set(approver=False).prompt().respond("lead", call("pay")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.judged step=0 call=0 verdict=ask rule='no rule of the policy allows it, under
            mode default of the policy' grant=10d6c716d9216aba6183
        lead: approval.requested id=lead-a11 step=0 call=0
        lead: approval.answered id=lead-a11 approved=false by=retinue reason='there is no approver'
        lead: tool.judged step=0 call=0 verdict=deny rule='approval lead-a11 was denied by retinue:
            there is no approver' grant=10d6c716d9216aba6183
        lead: tool.finished step=0 call=0 name=pay outcome=error text='Refused (not_allowed):
            approval lead-a11 was denied by retinue: there is no approver' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


def test_a_deferred_or_relayed_request_needs_no_approver_here():
    Given(defer_approvals=True).set(approver=False).prompt().respond("lead", call("pay")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.judged step=0 call=0 verdict=ask rule='no rule of the policy allows it, under
            mode default of the policy' grant=10d6c716d9216aba6183
        lead: approval.requested id=lead-a11 step=0 call=0
    """)
    Given().set(approver=False, relaying=True).prompt().respond("lead", call("pay")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.judged step=0 call=0 verdict=ask rule='no rule of the policy allows it, under
            mode default of the policy' grant=10d6c716d9216aba6183
        lead: approval.requested id=lead-a11 step=0 call=0 relayed=true
    """)


def test_a_stop_withdraws_the_request():
    asking().when(control.stop, OPERATOR, ROOT).then("""
        lead: agent.stopped subtree=lead by=operator
        lead: run.halted run=lead-r1 ending=(status=killed stop_reason=aborted) by=operator
        lead: approval.answered id=lead-a11 approved=false by=retinue reason='the call was
            cancelled'
        lead: tool.finished step=0 call=0 name=pay outcome=cancelled text='The call was cancelled
            and had no effect.'
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r1 status=killed stop_reason=aborted answers=[lead-m5]
    """)


def test_an_open_approval_survives_a_takeover():
    asking().take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.judged step=0 call=0 verdict=ask rule='no rule of the policy allows it, under
            mode default of the policy' grant=10d6c716d9216aba6183
    """)


def test_always_allows_the_same_call_in_the_whole_tree():
    tree = Given().prompt().respond("lead", subagent("child")).respond("child", call("pay"))
    answer(tree, ALWAYS, "child").then("""
        child: approval.answered id=child-a9 approved=true by=ann always=true
        lead: grant.added grant=10d6c716d9216aba6183 approval=child-a9 by=ann
        child: tool.judged step=0 call=0 verdict=allow rule='approval child-a9 was approved by ann'
            grant=10d6c716d9216aba6183
        child: tool.started step=0 call=0 name=pay
    """)
    tree.finish("child", 0).respond("child", "Paid.").respond("lead", call("pay")).then("""
        lead: model.responded step=1 finish=stop
        lead: tool.judged step=1 call=0 verdict=allow rule='ann always allows it, since approval
            child-a9' grant=10d6c716d9216aba6183
        lead: tool.started step=1 call=0 name=pay
    """)


def test_two_always_answers_add_one_grant_and_a_refusal_adds_none():
    tree = Given().prompt().respond("lead", subagent("a"), subagent("b"), subagent("c"))
    for label in "abc":
        tree.respond(label, call("pay"))
    answer(tree, ApprovalAnswer(False, "ann", always=True), "a").then("""
        a: approval.answered id=a-a9 approved=false by=ann
        a: tool.judged step=0 call=0 verdict=deny rule='approval a-a9 was denied by ann'
            grant=10d6c716d9216aba6183
        a: tool.finished step=0 call=0 name=pay outcome=error text='Refused (not_allowed): approval
            a-a9 was denied by ann' refusal=not_allowed
        a: model.requested step=1 attempt=1
    """)
    answer(answer(tree, ALWAYS, "b"), ALWAYS, "c").then("""
        c: approval.answered id=c-a9 approved=true by=ann always=true
        c: tool.judged step=0 call=0 verdict=allow rule='approval c-a9 was approved by ann'
            grant=10d6c716d9216aba6183
        c: tool.started step=0 call=0 name=pay
    """)


@pytest.mark.contract("FMT-1")
def test_the_id_of_a_grant_never_changes():
    """Released stores hold these ids, so the expected values may not be edited."""

    def grant(tree):
        return tree["lead"].due_call.judged.grant

    bash = Given().prompt().respond("lead", call("Bash", command="ls"))
    by_rule = Given(policy=Policy(ask=["look"])).prompt().respond("lead", call("look", command="x"))
    by_hook = hooked("look").prompt().respond("lead", call("look")).hooks_say("lead", "ask", "Why?")
    past_hook = hooked("pay").prompt().respond("lead", call("pay")).hooks_say("lead", "pass", "Hi.")
    past_hook.take_over("lead").resource_is("lead", RELEASED)
    assert [grant(tree) for tree in (asking(), past_hook, bash, by_rule, by_hook)] == [
        "10d6c716d9216aba6183",
        "10d6c716d9216aba6183",
        "d91afda1ac64c46c29a4",
        "29542495ac4219b3156b",
        "fec423519eb8f402021f",
    ]


def test_what_the_managed_policy_asks_about_cannot_be_always_allowed():
    tree = Given().set(managed_layers=managed(ask=("look",))).prompt()
    answer(tree.respond("lead", call("look")), ALWAYS).then("""
        lead: approval.answered id=lead-a11 approved=true by=ann
        lead: tool.judged step=0 call=0 verdict=allow rule='approval lead-a11 was approved by ann'
            managed=[(source='the managed policy' ask=[look])]
        lead: tool.started step=0 call=0 name=look
    """)


@pytest.mark.contract("AUTH-4")
def test_a_rule_looks_at_the_command_or_the_path():
    policy = Policy(allow=["Bash(git *)"], deny=["Read(/shop/.env)"])
    tree = Given(policy=policy, workspace="/shop").prompt()
    calls = [call("Read", file_path=".env"), call("Bash", command="git log")]
    tree.respond("lead", *calls).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.judged step=0 call=0 verdict=deny rule='the policy denies Read(/shop/.env)'
            subjects=[(text=/shop/.env)]
        lead: tool.finished step=0 call=0 name=Read outcome=error text='Refused (not_allowed): the
            policy denies Read(/shop/.env)' refusal=not_allowed
        lead: tool.judged step=0 call=1 verdict=allow rule='the policy allows Bash(git *)'
            subjects=[(text='git log')]
        lead: resource.acquired id=lead-x13 kind=processes host=here
        lead: resource.ready id=lead-x13
        lead: tool.started step=0 call=1 name=Bash builtin=Bash
    """)


def test_a_rule_on_agent_types_takes_no_type_for_the_general_one():
    tree = Given(policy=Policy(deny=["subagent(general-purpose, plan)"])).prompt()
    tree.respond("lead", subagent("a"), subagent("b", agent_type="plan")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.judged step=0 call=0 verdict=deny rule='the policy denies
            subagent(general-purpose, plan)' subjects=[(text=general-purpose)]
        lead: tool.finished step=0 call=0 name=subagent outcome=error text='Refused (not_allowed):
            the policy denies subagent(general-purpose, plan)' refusal=not_allowed
        lead: tool.judged step=0 call=1 verdict=deny rule='the policy denies
            subagent(general-purpose, plan)' subjects=[(text=plan)]
        lead: tool.finished step=0 call=1 name=subagent outcome=error text='Refused (not_allowed):
            the policy denies subagent(general-purpose, plan)' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


def test_a_tool_that_is_denied_altogether_is_refused_with_the_rule():
    Given(policy=Policy(deny=["look"])).prompt().respond("lead", call("look")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.finished step=0 call=0 name=look outcome=error text='Refused (not_allowed): the
            policy denies look. There is no tool 'look'. You have: publish, upsert, pay, Read, Bash,
            subagent, subagent_fork, send_message, interrupt_agent, stop_agent, wait_agent,
            list_agents.' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("AUTH-4", "REC-3")
def test_a_call_is_judged_again_after_a_takeover():
    tree = Given(policy=Policy(allow=["Bash(ls)"], deny=["Read(.env)"])).prompt()
    tree.respond("lead", call("Read", file_path="a"), call("Read", file_path="b"))
    tree.set(managed_layers=managed(deny=("Read(b)",))).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.judged step=0 call=0 verdict=allow rule='mode default of the policy allows it'
            subjects=[(text=./a)] managed=[(source='the managed policy' deny=[Read(b)])]
        lead: tool.started step=0 call=0 name=Read builtin=Read attempt=2
        lead: tool.judged step=0 call=1 verdict=deny rule='the managed policy denies Read(b)'
            subjects=[(text=./b)] managed=[(source='the managed policy' deny=[Read(b)])]
        lead: tool.finished step=0 call=1 name=Read outcome=unknown text='The outcome of this call
            is unknown: it was cut short and may or may not have taken effect. Check before you try
            it again.'
    """)


def test_the_call_being_checked_is_judged_again_after_a_takeover_too():
    tree = hooked("Read", policy=Policy(deny=["Read(.env)"])).prompt()
    tree.respond("lead", call("Read", file_path="a"))
    tree.set(managed_layers=managed(deny=("Read(a)",))).take_over("lead")
    tree.resource_is("lead", RELEASED).then("""
        lead: resource.released id=lead-x11 kind=processes fate=released
        lead: tool.judged step=0 call=0 verdict=deny rule='the managed policy denies Read(a)'
            subjects=[(text=./a)] managed=[(source='the managed policy' deny=[Read(a)])]
        lead: tool.finished step=0 call=0 name=Read outcome=error text='Refused (not_allowed): the
            managed policy denies Read(a)' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("AUTH-7")
def test_a_hook_runs_before_the_call_that_it_matches():
    tree = hooked("publish").prompt().respond("lead", call("look"), call("publish"))
    tree.finish("lead", 0).then("""
        lead: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        lead: resource.acquired id=lead-x12 kind=processes host=here
        lead: resource.ready id=lead-x12
        lead: hook.started call=1
    """)
    assert tree.intent("lead", "hooks") == outcomes.Intent(ROOT, f"{ROOT}-r1", 14, 1, "hooks")
    tree.hooks_say("lead").then("""
        lead: hook.finished call=1 answer=(verdict=pass)
        lead: tool.started step=0 call=1 name=publish
    """)


@pytest.mark.contract("AUTH-7")
def test_a_hook_can_deny_or_ask():
    hooked("look").prompt().respond("lead", call("look")).hooks_say("lead", "deny", "No.").then("""
        lead: hook.finished call=0 answer=(verdict=deny reason=No.)
        lead: tool.judged step=0 call=0 verdict=deny rule='a hook denies it: No.'
        lead: tool.finished step=0 call=0 name=look outcome=error text='Refused (not_allowed): a
            hook denies it: No.' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)
    hooked("look").prompt().respond("lead", call("look")).hooks_say("lead", "ask", "Eh?").then("""
        lead: hook.finished call=0 answer=(verdict=ask reason=Eh?)
        lead: tool.judged step=0 call=0 verdict=ask rule='a hook asks about it: Eh?'
            grant=da23bbbf29717748d7cc
        lead: approval.requested id=lead-a15 step=0 call=0
    """)


def test_a_hook_that_passes_a_call_does_not_spare_it_its_approval():
    hooked("pay").prompt().respond("lead", call("pay")).hooks_say("lead").then("""
        lead: hook.finished call=0 answer=(verdict=pass)
        lead: approval.requested id=lead-a15 step=0 call=0
    """)


@pytest.mark.contract("AUTH-7")
def test_arguments_that_a_hook_rewrites_are_judged_anew():
    tree = hooked("Read", policy=Policy(deny=["Read(.env)"])).prompt()
    tree.respond("lead", call("Read", file_path="a"))
    tree.hooks_say("lead", arguments={"file_path": ".env"}).then("""
        lead: hook.finished call=0 answer=(verdict=pass arguments=(file_path=.env))
        lead: tool.judged step=0 call=0 verdict=deny rule='the policy denies Read(.env)'
            subjects=[(text=./.env)]
        lead: tool.finished step=0 call=0 name=Read outcome=error text='Refused (not_allowed): the
            policy denies Read(.env)' refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)
    tree = hooked("look").prompt().respond("lead", call("look"))
    tree.hooks_say("lead", arguments={"at": "b"}).then("""
        lead: hook.finished call=0 answer=(verdict=pass arguments=(at=b))
        lead: tool.judged step=0 call=0 verdict=allow rule='mode default of the policy allows it'
        lead: tool.started step=0 call=0 name=look
    """)


def test_a_call_with_a_hook_after_it_owns_the_hooks_processes():
    tree = Given(hooks=(Hook(event="PostToolUse", matcher="look", command="note"),)).prompt()
    tree.respond("lead", call("publish"), call("look")).finish("lead", 0).then("""
        lead: tool.finished step=0 call=0 name=publish outcome=ok text='Did it.'
        lead: resource.acquired id=lead-x12 kind=processes host=here
        lead: resource.ready id=lead-x12
        lead: tool.started step=0 call=1 name=look
    """)


def test_the_hooks_at_the_end_run_once_before_the_result():
    tree = (
        Given(hooks=(STOP,))
        .prompt()
        .respond("lead", "Done.")
        .then("""
        lead: model.responded step=0 finish=stop
        lead: turn.ended stop_reason=completed
        lead: resource.acquired id=lead-x11 kind=processes host=here
        lead: resource.ready id=lead-x11
        lead: hook.started
    """)
    )
    tree.hooks_say("lead").then("""
        lead: hook.finished answer=(verdict=pass)
        lead: resource.releasing id=lead-x11
    """)
    tree.resource_is("lead", RELEASED).then("""
        lead: resource.released id=lead-x11 kind=processes fate=released
        lead: run.ended run=lead-r1 status=completed stop_reason=completed output_at=9
            answers=[lead-m5]
    """)


def test_a_stop_hook_that_denies_fails_the_run():
    tree = Given(hooks=(STOP,)).prompt().respond("lead", "Done.")
    tree.hooks_say("lead", "deny", "The tests fail.").then("""
        lead: hook.finished answer=(verdict=deny reason='The tests fail.')
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=hook_denied
            diagnostic='The tests fail.')
        lead: resource.releasing id=lead-x11
    """)


def test_a_hook_that_was_cut_off_by_a_crash_runs_again():
    tree = Given(hooks=(STOP,)).prompt().respond("lead", "Done.").take_over("lead")
    assert tree["lead"].run.crashes == 1
    tree.resource_is("lead", RELEASED).then("""
        lead: resource.released id=lead-x11 kind=processes fate=released
        lead: resource.acquired id=lead-x18 kind=processes host=here
        lead: resource.ready id=lead-x18
        lead: hook.started
    """)


def test_a_definitions_stop_hook_is_not_for_the_helpers_of_its_agents():
    roster = Roster(definitions=(BUILT_IN[0].model_copy(update={"hooks": (STOP,)}),))
    tree = Given(roster=roster, agent_type="general-purpose").prompt()
    tree.respond("lead", subagent("typed", agent_type="general-purpose"))
    tree.respond("typed", subagent("helper"))
    assert [
        permissions.hooks_at_the_end(tree[label], runs.preset_in_force(tree, tree[label]))
        for label in ("lead", "typed", "helper")
    ] == [[STOP], [STOP], []]
