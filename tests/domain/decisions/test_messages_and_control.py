"""Tests the decisions about follow-ups, reports, waits, interrupts and stops."""

import json

import pytest

from retinue.domain.decisions import agent_loop, control, mail, waits
from retinue.domain.errors import NotFound
from retinue.domain.events import OPERATOR, AgentImported
from retinue.domain.presets.preset import Limits
from retinue.domain.values.definitions import BUILT_IN, Roster
from support.decisions import ROOT, Given, call, in_background, prompt_of, subagent


def with_child(**settings):
    """The root and its background child have each asked their model."""
    return Given(**settings).prompt().respond("lead", in_background("child"))


def calling(tree, tool, on="child", by="lead", **arguments):
    return tree.respond(by, call(tool, agent_id=tree[on].id, **arguments))


def stop(tree, label, by=OPERATOR):
    return tree.when(control.stop, by, tree[label].id)


def interrupt(tree, label, by=OPERATOR):
    return tree.when(control.interrupt, by, tree[label].id)


@pytest.mark.contract("MSG-3")
def test_follow_ups_take_a_turn_each_in_order():
    tree = calling(with_child(), "send_message", message="Second.").then("""
        lead: model.responded step=1 finish=stop
        lead: tool.started step=1 call=0 name=send_message builtin=send_message
        child: message.accepted id=child-m7 kind=followup sender=lead parts=[(text=Second.)]
        lead: tool.finished step=1 call=0 name=send_message outcome=ok
            text={"message_id":"child-m7"}
        lead: model.requested step=2 attempt=1
    """)
    tree.prompt("child", "Third.", by="ann").respond("child", "One.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: turn.started read=[child-m7]
        child: model.requested step=1 attempt=1
    """)
    tree.respond("child", "Two.").respond("child", "Three.").then("""
        child: model.responded step=2 finish=stop
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=17
            answers=[child-m7, child-m8]
        lead: message.accepted id=lead-m18 kind=notice sender=child parts=[(text=Three.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
    """)
    tree.prompt("child", "Fourth.").then("""
        child: message.accepted id=child-m20 kind=followup sender=operator parts=[(text=Fourth.)]
        child: run.started run=child-r2 engine=E1
        child: turn.started read=[child-m20]
        child: model.requested step=3 attempt=1
    """)


@pytest.mark.contract("MSG-2")
def test_only_the_direct_parent_may_message_a_continuable_child():
    tree = Given().start("a").start("b").start("job", "job")
    tree.when(mail.send, tree["a"].id, tree["b"].id, prompt_of()).then("""
        refused (not_allowed): only its direct parent may message agent b
    """)
    tree.prompt("job").then("""
        refused (unsupported): agent job is one-shot and takes no further messages, but it can be
            steered
    """)
    Given(model=None).prompt().then("""
        refused (missing_dependency): 'lead' has no model: pass model= to open() or root()
    """)


def test_a_repeated_key_finds_the_first_message():
    tree = Given().prompt(key="k")
    assert tree.prompt(key="k").then("nothing").answer == f"{ROOT}-m5"
    tree.prompt(text="Other.", key="k").then("""
        refused (key_conflict): this key was used before with another prompt or output type
    """)


def test_a_roots_first_prompt_follows_the_initial_prompt_of_its_type():
    roster = Roster(definitions=(BUILT_IN[0].model_copy(update={"initial_prompt": "Look round."}),))
    tree = Given(roster=roster, agent_type="general-purpose").prompt().prompt()
    prefaces = [each.preface for each in tree.streams[ROOT] if each.type == "message.accepted"]
    assert prefaces == ["Look round.", None]


@pytest.mark.contract("LOG-8")
def test_unread_orders_are_limited():
    Given(limits=Limits(unread_messages=2)).prompt().prompt().prompt().prompt().then("""
        refused (limit_exceeded): agent lead has too much mail: unread_messages is 2
    """)


@pytest.mark.contract("MSG-4")
def test_a_waking_report_starts_a_turn_and_a_quiet_one_waits():
    tree = with_child().respond("lead", "Waiting.")
    tree.respond("child", call("report", message="Quiet.", wake=False)).then("""
        child: model.responded step=0 finish=stop
        child: tool.started step=0 call=0 name=report builtin=report
        child: report.sent to=lead message=lead-m16
        lead: message.accepted id=lead-m16 kind=report sender=child parts=[(text=Quiet.)] wake=false
            sender_label=child
        child: tool.finished step=0 call=0 name=report outcome=ok text={"message_id":"lead-m16"}
        child: model.requested step=1 attempt=1
    """)
    tree.respond("child", call("report", message="Loud.")).then("""
        child: model.responded step=1 finish=stop
        child: tool.started step=1 call=0 name=report builtin=report
        child: report.sent to=lead message=lead-m17
        lead: message.accepted id=lead-m17 kind=report sender=child parts=[(text=Loud.)]
            sender_label=child
        child: tool.finished step=1 call=0 name=report outcome=ok text={"message_id":"lead-m17"}
        child: model.requested step=2 attempt=1
        lead: turn.started read=[lead-m16, lead-m17]
        lead: model.requested step=2 attempt=1
    """)
    tree.when(mail.report, tree["lead"], "Up.", wake=True).then("""
        refused (not_allowed): a root has no parent to report to
    """)


@pytest.mark.contract("LOG-8", "MSG-4")
def test_a_report_that_has_been_read_no_longer_counts_against_the_limit():
    report = call("report", message="News.")
    tree = with_child(limits=Limits(unread_messages=2)).respond("child", report, report)
    tree.respond("child", report).then("""
        child: model.responded step=1 finish=stop
        child: tool.started step=1 call=0 name=report builtin=report
        child: tool.finished step=1 call=0 name=report outcome=error text='Refused (limit_exceeded):
            agent lead has too much mail: unread_messages is 2' refusal=limit_exceeded
        child: model.requested step=2 attempt=1
    """)
    tree.respond("lead", call("look")).finish("lead", 0).respond("child", report, report)
    assert [each.outcome for _, each in tree.emitted if each.type == "tool.finished"] == ["ok"] * 2


@pytest.mark.contract("MSG-5")
def test_wait_agent_takes_the_result_in_place_of_the_notice():
    tree = calling(with_child(), "wait_agent").then("""
        lead: model.responded step=1 finish=stop
        lead: tool.started step=1 call=0 name=wait_agent builtin=wait_agent awaits=child
    """)
    tree.respond("child", "Rye.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=7
        lead: message.accepted id=lead-m16 kind=notice sender=child parts=[(text=Rye.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
        lead: tool.finished step=1 call=0 name=wait_agent outcome=ok
            text={"agent_id":"child","status":"completed","stop_reason":"completed","output":"Rye."}
            run=child-r1 read=[lead-m16]
        lead: model.requested step=2 attempt=1
    """)
    assert (len(tree["lead"].inbox), tree["lead"].inbox.notice_of_run) == (0, {})


def test_a_wait_ends_at_its_timeout_and_the_child_goes_on():
    tree = calling(with_child(), "wait_agent", timeout=5)
    assert agent_loop.next_wake_time(tree, tree["lead"]) == 1005
    tree.wait(4.5).then("nothing")
    tree.wait(0.5).then("""
        lead: tool.finished step=1 call=0 name=wait_agent outcome=ok
            text={"agent_id":"child","status":"running","timed_out":true}
        lead: model.requested step=2 attempt=1
    """)


def test_a_wait_is_only_for_ones_own_children():
    calling(with_child(), "wait_agent", on="lead", by="child").then("""
        child: model.responded step=0 finish=stop
        child: tool.finished step=0 call=0 name=wait_agent outcome=error text='Refused
            (not_allowed): agent lead is not one of your own children' refusal=not_allowed
        child: model.requested step=1 attempt=1
    """)


def test_a_wait_for_a_damaged_child_ends_with_the_damage():
    calling(with_child(), "wait_agent").damage("child").then("""
        lead: tool.finished step=1 call=0 name=wait_agent outcome=error text='agent child is
            damaged'
        lead: model.requested step=2 attempt=1
    """)
    tree = with_child().respond("child", "Done.")
    tree.damaged.add(tree["child"].id)
    calling(tree, "wait_agent").then("""
        lead: model.responded step=1 finish=stop
        lead: tool.started step=1 call=0 name=wait_agent builtin=wait_agent awaits=child
        lead: tool.finished step=1 call=0 name=wait_agent outcome=error text='agent child is
            damaged'
        lead: message.read read=[lead-m14]
        lead: model.requested step=2 attempt=1
    """)


def test_a_wait_for_an_interrupted_child_does_not_wait_for_its_children():
    tree = calling(with_child().respond("child", in_background("leaf")), "wait_agent")
    interrupt(tree, "child").fail("child", "cancelled").then("""
        child: model.failed step=1 kind=cancelled error=Busy.
        child: turn.ended stop_reason=aborted
        child: run.ended run=child-r1 status=interrupted stop_reason=aborted
            usage=(unanswered_calls=1)
        lead: message.accepted id=lead-m16 kind=notice sender=child parts=[()] sender_label=child
            notice=(run=child-r1 ending=(status=interrupted stop_reason=aborted))
        lead: tool.finished step=1 call=0 name=wait_agent outcome=error
            text={"agent_id":"child","status":"interrupted","stop_reason":"aborted","output":""}
            run=child-r1 read=[lead-m16]
        lead: model.requested step=2 attempt=1
    """)


@pytest.mark.contract("MSG-8")
def test_an_interrupt_ends_the_turn_and_parks_the_mail():
    tree = with_child().prompt("child", "Queued.")
    calling(tree, "interrupt_agent").then("""
        lead: model.responded step=1 finish=stop
        lead: tool.started step=1 call=0 name=interrupt_agent builtin=interrupt_agent
        child: run.halted run=child-r1 ending=(status=interrupted stop_reason=aborted) by=lead
        lead: tool.finished step=1 call=0 name=interrupt_agent outcome=ok text={"interrupted":true}
        lead: model.requested step=2 attempt=1
    """)
    tree.fail("child", "cancelled", streamed="Ha").then("""
        child: model.failed step=0 kind=cancelled error=Busy. text=Ha
        child: turn.ended stop_reason=aborted
        child: run.ended run=child-r1 status=interrupted stop_reason=aborted output_at=9
            usage=(unanswered_calls=1)
        lead: message.accepted id=lead-m18 kind=notice sender=child parts=[(text=Ha)]
            sender_label=child notice=(run=child-r1 ending=(status=interrupted stop_reason=aborted))
    """)
    tree.prompt("child", "Wake up.").then("""
        child: message.accepted id=child-m12 kind=followup sender=operator parts=[(text='Wake up.')]
        child: run.started run=child-r2 engine=E1
        child: turn.started read=[child-m7]
        child: model.requested step=0 attempt=2
    """)


@pytest.mark.contract("MSG-8", "RUN-4")
def test_an_interrupt_stops_foreground_children_and_spares_the_others():
    tree = with_child().respond("lead", subagent("foreground"), call("look"), call("publish"))
    tree.respond("foreground", subagent("leaf"))
    assert (
        interrupt(tree, "lead")
        .then("""
        lead: run.halted run=lead-r1 ending=(status=interrupted stop_reason=aborted) by=operator
        foreground: agent.stopped subtree=foreground by=lead
        foreground: run.halted run=foreground-r1 ending=(status=killed stop_reason=aborted) by=lead
        leaf: agent.stopped subtree=foreground by=lead
        leaf: run.halted run=leaf-r1 ending=(status=killed stop_reason=aborted) by=lead
        lead: tool.finished step=1 call=2 name=publish outcome=cancelled text='The call was
            cancelled and had no effect.'
    """)
        .answer
        is True
    )
    tree.finish("lead", 1, "cancelled").fail("leaf", "cancelled").then("""
        leaf: model.failed step=0 kind=cancelled error=Busy.
        leaf: turn.ended stop_reason=aborted
        leaf: run.ended run=leaf-r1 status=killed stop_reason=aborted usage=(unanswered_calls=1)
        foreground: tool.finished step=0 call=0 name=subagent outcome=error
            text={"agent_id":"leaf","status":"killed","stop_reason":"aborted","output":""}
            run=leaf-r1
        foreground: turn.ended stop_reason=aborted
        foreground: run.ended run=foreground-r1 status=killed stop_reason=aborted
            usage=(unanswered_calls=1)
        lead: tool.finished step=1 call=0 name=subagent outcome=error
            text={"agent_id":"foreground","status":"killed","stop_reason":"aborted","output":""}
            run=foreground-r1
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r1 status=interrupted stop_reason=aborted
            usage=(unanswered_calls=1) answers=[lead-m5]
    """)
    assert tree["child"].run.ending is None


def test_an_interrupt_cancels_a_wait():
    interrupt(calling(with_child(), "wait_agent"), "lead").then("""
        lead: run.halted run=lead-r1 ending=(status=interrupted stop_reason=aborted) by=operator
        lead: tool.finished step=1 call=0 name=wait_agent outcome=cancelled text='The wait was
            cancelled.'
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r1 status=interrupted stop_reason=aborted answers=[lead-m5]
    """)


@pytest.mark.contract("MSG-8")
def test_an_interrupt_with_no_turn_to_end_does_nothing():
    tree = Given().start("job", "job").start("ended").respond("ended", "Done.").start("halted")
    tree.start("waiting").respond("waiting", in_background("leaf")).respond("waiting", "Done.")
    interrupt(tree, "halted")
    for agent_id in (*(tree[each].id for each in ("job", "ended", "halted", "waiting")), "b"):
        assert tree.when(control.interrupt, OPERATOR, agent_id).then("nothing").answer is False


@pytest.mark.contract("MSG-8")
def test_an_agent_is_not_its_own_ancestor_nor_its_siblings():
    tree = Given().start("a").start("b")
    interrupt(tree, "a", by=tree["a"].id).then("""
        refused (not_allowed): agent a is not a descendant of agent a
    """)
    stop(tree, "a", by=tree["b"].id).then("""
        refused (not_allowed): agent a is not a descendant of agent b
    """)
    calling(tree, "stop_agent", on="lead", by="a").then("""
        a: model.responded step=0 finish=stop
        a: tool.finished step=0 call=0 name=stop_agent outcome=error text='Refused (not_allowed):
            agent lead is not a descendant of agent a' refusal=not_allowed
        a: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("MSG-9")
def test_a_stop_halts_from_the_top_and_ends_from_the_leaves():
    tree = with_child().respond("child", in_background("leaf")).prompt("child", "Queued.")
    calling(tree, "stop_agent").then("""
        lead: model.responded step=1 finish=stop
        lead: tool.started step=1 call=0 name=stop_agent builtin=stop_agent awaits=child
        child: agent.stopped subtree=child by=lead discarded=[child-m12]
        child: run.halted run=child-r1 ending=(status=killed stop_reason=aborted) by=lead
        leaf: agent.stopped subtree=child by=lead
        leaf: run.halted run=leaf-r1 ending=(status=killed stop_reason=aborted) by=lead
    """)
    tree.prompt("child").then("""
        refused (agent_stopping): agent child is being stopped; send again once it has ended
    """)
    tree.prompt("leaf").then("""
        refused (agent_stopping): agent leaf is being stopped; send again once it has ended
    """)
    tree.fail("child", "cancelled").then("""
        child: model.failed step=1 kind=cancelled error=Busy.
        child: turn.ended stop_reason=aborted
    """)
    tree.fail("leaf", "cancelled").then("""
        leaf: model.failed step=0 kind=cancelled error=Busy.
        leaf: turn.ended stop_reason=aborted
        leaf: run.ended run=leaf-r1 status=killed stop_reason=aborted usage=(unanswered_calls=1)
        child: message.accepted id=child-m17 kind=notice sender=leaf parts=[()] sender_label=leaf
            notice=(run=leaf-r1 ending=(status=killed stop_reason=aborted))
        child: run.ended run=child-r1 status=killed stop_reason=aborted usage=(unanswered_calls=2)
            answers=[child-m12]
        lead: message.accepted id=lead-m16 kind=notice sender=child parts=[()] sender_label=child
            notice=(run=child-r1 ending=(status=killed stop_reason=aborted))
        lead: tool.finished step=1 call=0 name=stop_agent outcome=ok
            text={"agent_id":"child","status":"killed","stop_reason":"aborted","output":""}
            run=child-r1 read=[lead-m16]
        lead: model.requested step=2 attempt=1
    """)


def test_a_stop_returns_the_runs_that_have_yet_to_end():
    tree = Given().start("idle").respond("idle", "Done.").start("busy")
    assert stop(tree, "lead").then("""
        idle: agent.stopped subtree=lead by=operator
        busy: agent.stopped subtree=lead by=operator
        busy: run.halted run=busy-r1 ending=(status=killed stop_reason=aborted) by=operator
    """).answer == {tree["busy"].id: tree["busy"].version}
    stop(tree, "lead").then("nothing")


def test_an_agent_that_is_being_stopped_starts_no_child():
    stop(Given().prompt(), "lead").start("child").then("""
        refused (agent_stopping): agent lead is being stopped and starts no more children
    """)


def test_a_stop_of_a_grandchild_answers_without_its_result():
    tree = with_child().respond("child", in_background("leaf"))
    calling(tree, "stop_agent", on="leaf").fail("leaf", "cancelled").then("""
        leaf: model.failed step=0 kind=cancelled error=Busy.
        leaf: turn.ended stop_reason=aborted
        leaf: run.ended run=leaf-r1 status=killed stop_reason=aborted usage=(unanswered_calls=1)
        child: message.accepted id=child-m12 kind=notice sender=leaf parts=[()] sender_label=leaf
            notice=(run=leaf-r1 ending=(status=killed stop_reason=aborted))
        lead: tool.finished step=1 call=0 name=stop_agent outcome=ok
            text={"agent_id":"leaf","stopped":true}
        lead: model.requested step=2 attempt=1
    """)


def test_a_stop_overrides_an_interrupt():
    stop(interrupt(Given().prompt(), "lead"), "lead").fail("lead", "cancelled").then("""
        lead: model.failed step=0 kind=cancelled error=Busy.
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r1 status=killed stop_reason=aborted usage=(unanswered_calls=1)
            answers=[lead-m5]
    """)


def test_a_stop_gives_a_roots_parked_prompts_a_result():
    tree = interrupt(Given().prompt().prompt(text="Queued."), "lead").fail("lead", "cancelled")
    stop(tree, "lead").then("""
        lead: run.started run=lead-r2 engine=E1
        lead: agent.stopped subtree=lead by=operator discarded=[lead-m9]
        lead: run.halted run=lead-r2 ending=(status=killed stop_reason=aborted) by=operator
        lead: run.ended run=lead-r2 status=killed stop_reason=aborted answers=[lead-m9]
    """)


def test_a_stop_claims_a_queued_run_to_end_it():
    stop(Given().set(lacking=["a model"]).prompt(), "lead").then("""
        lead: agent.stopped subtree=lead by=operator discarded=[lead-m5]
        lead: run.halted run=lead-r1 ending=(status=killed stop_reason=aborted) by=operator
        lead: run.claimed run=lead-r1 engine=E1
        lead: run.ended run=lead-r1 status=killed stop_reason=aborted answers=[lead-m5]
    """)


def test_a_stop_reaches_the_children_of_a_damaged_agent():
    tree = with_child().respond("child", in_background("leaf")).damage("child")
    stop(tree, "child").then("""
        leaf: agent.stopped subtree=child by=operator
        leaf: run.halted run=leaf-r1 ending=(status=killed stop_reason=aborted) by=operator
    """)


@pytest.mark.contract("RUN-16")
def test_a_run_that_fails_stops_its_children():
    with_child().fail("lead", "permanent").then("""
        lead: model.failed step=1 kind=permanent error=Busy.
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=model_error
            diagnostic=Busy.)
        child: agent.stopped subtree=lead by=lead
        child: run.halted run=child-r1 ending=(status=killed stop_reason=aborted) by=lead
        lead: turn.ended stop_reason=error
    """)


def test_an_imported_agent_cannot_be_steered():
    tree = Given()
    tree.emit(tree["lead"], AgentImported(source="codex", external_id="x"))
    tree.prompt().then("""
        refused (unsupported): agent lead was imported: it can be read, and not run or steered
    """)
    stop(tree, "lead").then("""
        refused (unsupported): agent lead was imported: it can be read, and not run or steered
    """)


@pytest.mark.contract("LIST-2")
def test_list_agents_hides_one_shots_and_walks_through_them():
    tree = with_child().respond("child", subagent("hidden"))
    tree.respond("hidden", in_background("leaf")).damage("leaf")
    tree.respond("lead", call("list_agents"), call("list_agents", scope="descendants"))
    texts = [each.text for _, each in tree.emitted if each.type == "tool.finished"]
    child = {"agent_id": "child", "parent_id": "lead", "label": "child", "depth": 1}
    leaf = {"agent_id": "leaf", "parent_id": "hidden", "label": "leaf", "depth": 3}
    assert [json.loads(tree.named(text)) for text in texts] == [
        {"agents": [child | {"activity": "waiting"}]},
        {"agents": [child | {"activity": "waiting"}, leaf | {"activity": "damaged"}]},
    ]


def test_list_agents_comes_in_pages(monkeypatch):
    def page(**arguments):
        tree.respond("lead", call("list_agents", **arguments))
        found = json.loads(tree.named(tree.streams[ROOT][-2].text))
        return [each["label"] for each in found["agents"]], found.get("next")

    monkeypatch.setattr("retinue.domain.decisions.tool_calls.agent_tools.PAGE", 2)
    tree = Given().start("a").start("b").start("c").start("d").prompt()
    assert (page(), page(after=tree["b"].id)) == ((["a", "b"], "b"), (["c", "d"], None))
    tree.respond("a", call("list_agents", after=tree["b"].id)).then("""
        a: model.responded step=0 finish=stop
        a: tool.started step=0 call=0 name=list_agents builtin=list_agents
        a: tool.finished step=0 call=0 name=list_agents outcome=error text='Refused (not_allowed):
            agent b is not a descendant of agent a' refusal=not_allowed
        a: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("MSG-10")
def test_a_wait_covers_all_the_mail_that_came_before_it():
    tree = Given().start("child", prompt=prompt_of(output_schema={"type": "object"}))
    child = tree["child"]
    since = child.version
    assert (waits.settled(tree, child.id, since), waits.ended(tree, child.id, since)) == (
        None,
        None,
    )
    assert (waits.last_result(tree, child.id), waits.quiet(tree, ROOT)) == (None, None)
    tree.respond("child", call("structured_output")).finish("child", 0)
    first, ended_at = child.result, child.version
    assert waits.settled(tree, child.id, ended_at) == (first, {"type": "object"})
    assert (waits.last_result(tree, child.id), waits.ended(tree, child.id, ended_at)) == (
        first,
        True,
    )
    assert (waits.quiet(tree, ROOT), waits.quiet(tree, child.id)) == (True, True)

    tree.prompt("child")
    assert waits.settled(tree, child.id, ended_at - 1)[0] == first
    assert waits.ended(tree, child.id, ended_at - 1) is True
    assert (waits.settled(tree, child.id, ended_at), waits.ended(tree, child.id, ended_at)) == (
        None,
        None,
    )
    assert (waits.last_result(tree, child.id), waits.quiet(tree, child.id)) == (None, None)
    assert waits.last_result(tree.damage("child"), child.id) is None
    assert waits.quiet(tree, child.id) is True


def test_each_prompt_gets_the_result_of_its_own_run():
    def output(message):
        answer = waits.answered(tree, ROOT, message)
        return answer and (answer[0].agent_id, answer[0].output, answer[1])

    tree = Given()
    first = tree.prompt(output_schema={"type": "object"}).answer
    second, third = tree.prompt().answer, tree.prompt().answer
    assert [output(each) for each in (first, second)] == [None, None]
    tree.respond("lead", "One.", call("structured_output")).finish("lead", 0).respond("lead")
    tree.fail("lead", "permanent", streamed="Thr")
    assert [output(each) for each in (first, second, third)] == [
        (ROOT, "One.", {"type": "object"}),
        (ROOT, "", None),
        (ROOT, "Thr", None),
    ]


def test_a_prompt_behind_a_failed_run_is_said_to_be_parked():
    tree = Given().prompt()
    parked = tree.prompt().answer
    result, schema = waits.answered(tree.fail("lead", "permanent", streamed="Ha"), ROOT, parked)
    assert (result.output, result.structured, schema) == ("", None, None)
    assert (result.error_code, result.diagnostic) == ("parked", waits.PARKED)


def test_a_childs_first_prompt_is_answered_by_its_result():
    tree = Given().start("child", "job")
    first = f"{tree['child'].id}-m3"
    assert waits.answered(tree, ROOT, first) is None
    assert waits.answered(tree.respond("child", "Rye."), ROOT, first)[0].output == "Rye."


def test_a_wait_names_what_it_cannot_find():
    tree = Given().start("child").respond("child", "Done.")
    tree.when(waits.settled, ROOT, 0).then("""
        refused (not_found): agent lead has never run, so it has no result
    """)
    tree.when(waits.answered, ROOT, f"{ROOT}-m1").then("""
        refused (not_found): there is no prompt or follow-up 'lead-m1'
    """)
    tree.when(waits.answered, ROOT, f"{ROOT}-m6").then("""
        refused (not_found): there is no prompt or follow-up 'lead-m6'
    """)
    with pytest.raises(NotFound, match="in this tree"):
        waits.in_tree(tree, "another root", tree["child"].id)
