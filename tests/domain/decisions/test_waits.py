"""Tests the decisions behind durable waits, signals and resting runs, with no engine."""

import pytest

from retinue.domain import events as e
from retinue.domain.decisions import control, durable_waits, questions, resting, runs, signals
from retinue.domain.decisions.agent_loop import next_wake_time
from retinue.domain.decisions.delegation import Delegation
from retinue.domain.decisions.durable_waits import WaitRequest
from retinue.domain.decisions.tool_calls import approvals
from retinue.domain.errors import IllegalTransition
from retinue.domain.presets.preset import Limits
from retinue.domain.values.usage import Budget
from support.decisions import ROOT, Given, call, prompt_of, subagent


def calling(tool="upsert", **settings):
    return Given(**settings).prompt().respond("lead", call(tool))


def wait(tree, kind, key="k", label="lead", **fields):
    request = WaitRequest(kind=kind, key=key, **fields)
    return tree.when(durable_waits.open_wait, tree.intent(label), request)


def rest(tree, label="lead"):
    """Puts the agent's tool to rest in all its open waits."""
    [call] = tree[label].turn.running.values()
    return tree.when(durable_waits.record_suspension, tree.intent(label), tuple(call.waits.open))


def release(tree, label="lead"):
    return tree.when(resting.release_if_only_waiting, tree[label])


def send(tree, value, **fields):
    signal = e.SignalReceived(name="go", value=value, by="me", **{"key": None, "to": None} | fields)
    return tree.when(signals.send, ROOT, signal)


def types(tree):
    return [event.type for _, event in tree.emitted]


@pytest.mark.contract("WAIT-1", "WAIT-2", "WAIT-3")
def test_an_answer_wakes_the_tool_which_then_finds_it_by_its_key():
    tree = wait(calling(), "question", text="Which?").then(
        "lead: wait.opened id=lead-w11 step=0 call=0 key=k kind=question text=Which?"
        " repeatable=false"
    )
    rest(tree).then("lead: tool.suspended step=0 call=0 waits=[lead-w11]")
    tree.when(questions.answer, f"{ROOT}-w11", 7, "me").then("""
        lead: wait.closed id=lead-w11 step=0 call=0 kind=question outcome=answered value=7 by=me
        lead: tool.woken step=0 call=0
        lead: tool.started step=0 call=0 name=upsert attempt=2""")
    wait(tree, "question", text="Which?").then("nothing")
    assert durable_waits.result_of(tree, ROOT, tree.answer.closed_at).closed.value == 7
    tree.when(questions.answer, f"{ROOT}-w11", 8, "me").then(
        "refused (approval_settled): question lead-w11 has been answered or withdrawn, or its"
        " deadline has passed"
    )


@pytest.mark.contract("WAIT-1")
def test_a_wait_that_closes_while_its_tool_is_being_put_to_rest_wakes_the_tool_at_once():
    tree = wait(calling(), "question").when(questions.answer, f"{ROOT}-w11", 7, "me")
    tree.when(durable_waits.record_suspension, tree.intent("lead"), (f"{ROOT}-w11",))
    assert types(tree) == ["tool.suspended", "tool.woken", "tool.started"]


@pytest.mark.contract("WAIT-3")
def test_an_answer_is_accepted_until_the_deadline_and_not_at_it():
    early = wait(calling(), "question", seconds=10).wait(9.999)
    assert types(early.when(questions.answer, f"{ROOT}-w11", 7, "me")) == ["wait.closed"]
    late = wait(calling(), "question", seconds=10).set(now=1010.0)
    late.when(questions.answer, f"{ROOT}-w11", 7, "me").then("""
        refused (approval_settled): the deadline of question lead-w11 has passed
        lead: wait.closed id=lead-w11 step=0 call=0 kind=question outcome=elapsed""")


@pytest.mark.contract("WAIT-5")
def test_a_takeover_does_not_begin_a_sleep_again():
    tree = wait(calling(), "sleep", seconds=10).wait(6).take_over("lead")
    wait(tree, "sleep", seconds=10).then("nothing")
    tree.wait(3.9).then("nothing")
    tree.wait(0.1).then("lead: wait.closed id=lead-w11 step=0 call=0 kind=sleep outcome=elapsed")


@pytest.mark.contract("WAIT-5")
def test_the_waits_of_parallel_calls_end_in_the_order_of_their_deadlines():
    tree = Given().prompt().respond("lead", *[call("look")] * 4)
    for index, (kind, seconds) in enumerate(
        [("sleep", 30), ("question", 5), ("sleep", 20), ("sleep", 10)]
    ):
        request = WaitRequest(kind=kind, key="k", seconds=seconds)
        tree.when(durable_waits.open_wait, tree.intent("lead", index=index), request)
    first = tree["lead"].turn.wait_deadlines[0]
    assert next_wake_time(tree, tree["lead"]) == tree.now + 5
    tree.when(questions.answer, first.wait_id, 7, "me")
    assert next_wake_time(tree, tree["lead"]) == tree.now + 10
    assert [event.call for _, event in tree.wait(25).emitted] == [3, 2]
    assert next_wake_time(tree, tree["lead"]) == tree.now + 5


def test_a_branch_wakes_a_sleep_later_by_the_time_for_which_it_was_paused():
    tree = wait(calling(), "sleep", seconds=10)
    turn = tree["lead"].turn
    turn.part_from_source(e.AgentBranched(paused=60))
    assert next_wake_time(tree, tree["lead"]) == tree.now + 70
    assert types(tree.wait(70)) == ["wait.closed"]
    assert turn.wait_deadlines == []


@pytest.mark.contract("WAIT-2")
def test_only_a_tool_that_is_safe_to_repeat_may_wait():
    assert types(wait(calling("look"), "sleep", seconds=1)) == ["wait.opened"]
    wait(calling("publish"), "sleep", seconds=1).then("""
        refused (unsupported): the tool publish cannot wait or record a step, because such a tool
        runs again from its start; declare it with effect="read" or idempotent=True if that is safe
        """)


@pytest.mark.contract("WAIT-2")
def test_a_step_keeps_to_the_effect_of_its_tool_and_is_repeated_only_if_that_is_safe():
    wait(calling(), "step", text="run", effect="execute").then("""
        refused (not_allowed): the step run has the effect "execute", which is more than the "write"
        of the tool upsert""")
    tree = wait(calling(), "step", text="pay").take_over("lead")
    wait(tree, "step", text="pay").then("""
        refused (outcome_unknown): pay was begun under this key and gave no result, so it may or may
        not have taken effect; check, and use another key to run it again""")
    assert types(wait(tree, "step", text="pay", idempotent=True)) == ["wait.closed", "wait.opened"]


def test_a_call_that_ends_cancels_its_waits_and_a_halted_run_opens_none():
    tree = wait(calling(), "signal", text="go").finish("lead", 0)
    assert types(tree)[:3] == ["wait.closed", "signal.settled", "tool.finished"]
    wait(calling().when(control.stop, e.OPERATOR, ROOT), "sleep", seconds=1).then(
        "refused (superseded): run lead-r1 is ending, and opens no more waits"
    )


def test_the_aggregate_refuses_a_result_while_a_wait_is_open():
    tree = wait(calling(), "question")
    with pytest.raises(IllegalTransition, match="still has an open wait"):
        tree["lead"].apply(e.ToolFinished(step=0, call=0, name="upsert", outcome="ok", text=""))


@pytest.mark.contract("WAIT-4")
def test_signals_are_kept_within_the_limit_and_taken_oldest_first():
    tree = send(send(calling(limits=Limits(kept_signals=2)), 1, key="a"), 2)
    send(tree, 1, key="a").then("nothing")
    send(tree, 3).then(
        "refused (limit_exceeded): too many signals have not been taken yet: kept_signals is 2"
    )
    for key, value in (("first", 1), ("second", 2)):
        assert wait(tree, "signal", key, text="go").emitted[2][1].value == value
    assert types(wait(tree, "signal", "third", text="go")) == ["wait.opened", "signal.awaited"]
    assert types(send(tree, 3)) == ["signal.received", "wait.closed", "signal.settled"]


@pytest.mark.contract("WAIT-6")
def test_the_child_of_a_tool_is_started_once_and_closes_its_wait():
    child = Delegation(route="foreground", prompt=prompt_of(), label="scout")
    tree = wait(calling(), "child", delegation=child)
    assert tree["scout"].parent == ROOT
    wait(tree.take_over("lead", "E1"), "child", delegation=child).then("nothing")
    rest(tree).respond("scout", "Seen.")
    assert types(tree)[-4:] == ["run.ended", "wait.closed", "tool.woken", "tool.started"]


@pytest.mark.contract("WAIT-6")
def test_a_damaged_child_does_not_leave_its_tool_waiting():
    child = Delegation(route="foreground", prompt=prompt_of(), label="scout")
    tree = rest(wait(calling(), "child", delegation=child)).damage("scout")
    assert types(tree) == ["wait.closed", "tool.woken", "tool.started"]


@pytest.mark.contract("WAIT-1")
def test_a_run_is_released_only_once_its_tool_rests_and_is_then_claimed_and_not_recovered():
    tree = release(wait(calling(), "sleep", seconds=60)).then("nothing")
    release(rest(tree)).then("lead: run.released run=lead-r1 until=1060.0")
    assert (tree.find(ROOT).due, tree.find(ROOT).activity) == (1060, "sleeping")
    tree.set(now=1060.0).take_over("lead")
    assert types(tree) == ["run.woken", "run.claimed", "wait.closed", "tool.woken", "tool.started"]


def test_a_parent_rests_after_its_child_and_is_due_when_the_child_ends():
    tree = Given(budget=Budget(max_seconds=500)).prompt().respond("lead", subagent("kid"))
    rest(wait(tree.respond("kid", call("look")), "question", label="kid"), "kid")
    release(tree).then("nothing")
    release(release(tree, "kid")).then("lead: run.released run=lead-r1 until=1500.0")
    tree.when(control.stop, e.OPERATOR, tree["kid"].id)
    assert tree.find(ROOT).due == 0


@pytest.mark.contract("APP-3")
@pytest.mark.parametrize(("approver", "expected"), [(False, ["run.released"]), (True, [])])
def test_a_deferred_approval_rests_unless_this_engine_has_an_approver(approver, expected):
    tree = Given(defer_approvals=True).set(approver=approver).prompt().respond("lead", call("pay"))
    assert types(release(tree)) == expected


def test_a_closing_engine_releases_no_run_that_has_work_left():
    tree = rest(wait(calling(), "question")).set(draining=True)
    release(tree.when(questions.answer, f"{ROOT}-w11", 7, "me")).then("nothing")
    assert types(tree.when(runs.suspend, tree["lead"])) == ["run.suspended"]


@pytest.mark.contract("WAIT-7")
def test_changed_arguments_replace_the_models_and_invalid_ones_are_not_asked_about():
    tree = Given().prompt().respond("lead", call("pay", cents=900), call("pay", invalid=True))
    changed = approvals.ApprovalAnswer(True, "me", arguments={"cents": 100})
    tree.when(approvals.answer, tree["lead"].open_approval.id, changed)
    assert types(tree) == ["approval.answered", "tool.judged", "tool.started"]
    assert tree["lead"].turn.running[0].arguments == {"cents": 100}
    assert tree.finish("lead", 0).emitted[0][1].arguments == {"cents": 100}
    assert types(tree) == ["tool.finished", "tool.judged", "tool.finished", "model.requested"]
