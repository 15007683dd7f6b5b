"""Tests what an agent does next: turns, steps, tool calls, retries and summaries."""

from dataclasses import replace

import pytest

from retinue.domain.decisions import agent_loop, control, model_calls
from retinue.domain.errors import Damaged
from retinue.domain.events import OPERATOR, Cut
from retinue.domain.presets.preset import Limits
from retinue.domain.values.definitions import BUILT_IN, Roster
from retinue.domain.values.messages import ToolCall
from retinue.domain.values.usage import Usage
from retinue.domain.versions.old_versions import rules_of
from support.decisions import ROOT, Given, call, in_background, spec, subagent

COUNT = {"type": "object"}
CUT = Cut(upto=5, plus=1, room=800)


def result(n):
    return call("structured_output", n=n)


def test_a_prompt_starts_a_run_and_an_answer_ends_it():
    tree = (
        Given()
        .prompt()
        .then("""
        lead: message.accepted id=lead-m5 kind=prompt sender=operator parts=[(text=Go.)]
        lead: run.started run=lead-r1 engine=E1
        lead: turn.started read=[lead-m5]
        lead: model.requested step=0 attempt=1
    """)
    )
    tree.respond("lead", "Done.", usage=Usage(10, 0, 0, 2)).then("""
        lead: model.responded step=0 finish=stop usage=(input_tokens=10 output_tokens=2)
        lead: turn.ended stop_reason=completed
        lead: run.ended run=lead-r1 status=completed stop_reason=completed output_at=9
            usage=(input_tokens=10 output_tokens=2) answers=[lead-m5]
    """)
    assert (tree["lead"].result.output, tree["lead"].result.agent_id) == ("Done.", ROOT)


@pytest.mark.contract("MSG-10")
def test_a_root_answers_each_prompt_in_a_run_of_its_own():
    tree = (
        Given()
        .prompt()
        .prompt(text="More.")
        .then("""
        lead: message.accepted id=lead-m9 kind=prompt sender=operator parts=[(text=More.)]
    """)
    )
    tree.respond("lead", "Done.").then("""
        lead: model.responded step=0 finish=stop
        lead: turn.ended stop_reason=completed
        lead: run.ended run=lead-r1 status=completed stop_reason=completed output_at=10
            answers=[lead-m5]
        lead: run.started run=lead-r2 engine=E1
        lead: turn.started read=[lead-m9]
        lead: model.requested step=1 attempt=1
    """)


def test_calls_that_read_overlap_and_a_call_that_writes_runs_alone():
    calls = [call("look"), call("look"), call("publish"), call("look")]
    tree = (
        Given()
        .prompt()
        .respond("lead", *calls)
        .then("""
        lead: model.responded step=0 finish=stop
        lead: tool.started step=0 call=0 name=look
        lead: tool.started step=0 call=1 name=look
    """)
    )
    tree.finish("lead", 1).then("""
        lead: tool.finished step=0 call=1 name=look outcome=ok text='Did it.'
    """)
    tree.finish("lead", 0, "error", "Blind.").then("""
        lead: tool.finished step=0 call=0 name=look outcome=error text=Blind.
        lead: tool.started step=0 call=2 name=publish
    """)
    tree.finish("lead", 2).then("""
        lead: tool.finished step=0 call=2 name=publish outcome=ok text='Did it.'
        lead: tool.started step=0 call=3 name=look
    """)
    tree.finish("lead", 3).then("""
        lead: tool.finished step=0 call=3 name=look outcome=ok text='Did it.'
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("RUN-12")
def test_an_unknown_tool_and_broken_arguments_get_error_results():
    broken = ToolCall(id="", name="look", arguments="{")
    Given(tools=()).prompt().respond("lead", call("bake"), call("report")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.finished step=0 call=0 name=bake outcome=error text='There is no tool 'bake'. You
            have: subagent, subagent_fork, send_message, interrupt_agent, stop_agent, wait_agent,
            list_agents.'
        lead: tool.finished step=0 call=1 name=report outcome=error text='Refused (not_allowed):
            only a continuable child reports. There is no tool 'report'. You have: subagent,
            subagent_fork, send_message, interrupt_agent, stop_agent, wait_agent, list_agents.'
            refusal=not_allowed
        lead: model.requested step=1 attempt=1
    """)
    Given().prompt().respond("lead", broken, call("wait_agent")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.finished step=0 call=0 name=look outcome=error text='Invalid arguments: they must
            be one JSON object, at most 64 deep and 4194304 bytes long.'
        lead: tool.finished step=0 call=1 name=wait_agent outcome=error text='Invalid arguments:
            agent_id: Field required'
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("RUN-8")
def test_a_response_that_is_cut_off_or_refused_fails_the_run():
    Given().prompt().respond("lead", "Half", call("look"), finish="length").then("""
        lead: model.responded step=0 finish=length
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=max-tokens
            error_code=max_tokens diagnostic='the model ran out of output tokens')
        lead: tool.finished step=0 call=0 name=look outcome=cancelled text='The call was cancelled
            and had no effect.'
        lead: turn.ended stop_reason=max-tokens
        lead: run.ended run=lead-r1 status=failed stop_reason=max-tokens error_code=max_tokens
            diagnostic='the model ran out of output tokens' output_at=9 answers=[lead-m5]
    """)
    Given().prompt().respond("lead", "No.", finish="refusal").then("""
        lead: model.responded step=0 finish=refusal
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=refusal error_code=refusal
            diagnostic='the model refused')
        lead: turn.ended stop_reason=refusal
        lead: run.ended run=lead-r1 status=failed stop_reason=refusal error_code=refusal
            diagnostic='the model refused' output_at=9 answers=[lead-m5]
    """)


@pytest.mark.contract("RUN-13")
def test_a_turn_takes_no_more_steps_than_its_limit():
    tree = Given(limits=Limits(steps_per_turn=2)).prompt()
    tree.respond("lead", call("look")).finish("lead", 0).then("""
        lead: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        lead: model.requested step=1 attempt=1
    """)
    tree.respond("lead", call("look")).finish("lead", 0).then("""
        lead: tool.finished step=1 call=0 name=look outcome=ok text='Did it.'
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=step_limit
            diagnostic='the turn reached steps_per_turn, 2')
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=step_limit
            diagnostic='the turn reached steps_per_turn, 2' answers=[lead-m5]
    """)


def test_a_definitions_max_turns_limits_the_steps_too():
    roster = Roster(definitions=(BUILT_IN[0].model_copy(update={"max_turns": 1}),))
    tree = Given(roster=roster, agent_type="general-purpose").prompt()
    tree.respond("lead", call("look")).finish("lead", 0).then("""
        lead: tool.finished step=0 call=0 name=look outcome=ok text='Did it.'
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=step_limit
            diagnostic='the turn reached maxTurns, 1')
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=step_limit
            diagnostic='the turn reached maxTurns, 1' answers=[lead-m5]
    """)


@pytest.mark.contract("RUN-13")
def test_the_wait_before_a_retry_doubles_until_the_attempts_are_used_up():
    tree = (
        Given(limits=Limits(model_attempts=3))
        .prompt()
        .fail("lead", streamed="Ha")
        .then("""
        lead: model.failed step=0 kind=passing error=Busy. text=Ha retry_at=1000.5
    """)
    )
    assert agent_loop.next_wake_time(tree, tree["lead"]) == 1000.5
    tree.wait(0.25).then("nothing")
    tree.wait(0.25).then("lead: model.requested step=0 attempt=2")
    assert agent_loop.next_wake_time(tree, tree["lead"]) is None
    tree.fail("lead").then("lead: model.failed step=0 kind=passing error=Busy. retry_at=1001.5")
    tree.wait(1).fail("lead").then("""
        lead: model.failed step=0 kind=passing error=Busy.
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=model_error
            diagnostic=Busy.)
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=model_error
            diagnostic=Busy. output_at=9 usage=(unanswered_calls=3) answers=[lead-m5]
    """)
    assert tree["lead"].result.output == "Ha"


def test_the_wait_stops_growing_at_a_minute():
    tree, waits = Given(limits=Limits(model_attempts=20)).prompt(), []
    for _ in range(9):
        waits.append(tree.fail("lead")["lead"].turn.retry_at - tree.now)
        tree.wait(waits[-1])
    assert waits == [0.5, 1, 2, 4, 8, 16, 32, 60, 60]


@pytest.mark.contract("RUN-13")
def test_retry_after_is_honoured_up_to_ten_minutes():
    Given().prompt().fail("lead", retry_after=600).then("""
        lead: model.failed step=0 kind=passing error=Busy. retry_after=600.0 retry_at=1600.0
    """)
    Given().prompt().fail("lead", retry_after=601).then("""
        lead: model.failed step=0 kind=passing error=Busy. retry_after=601.0
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=model_error
            diagnostic=Busy.)
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=model_error
            diagnostic=Busy. usage=(unanswered_calls=1) answers=[lead-m5]
    """)


def test_an_answer_gives_the_next_step_all_its_attempts_again():
    tree = Given(limits=Limits(model_attempts=2)).prompt().fail("lead").wait(1)
    tree.respond("lead", call("look")).finish("lead", 0).fail("lead").then("""
        lead: model.failed step=1 kind=passing error=Busy. retry_at=1001.5
    """)


def test_a_permanent_failure_is_not_retried_and_a_cancelled_call_is_made_again():
    Given().prompt().fail("lead", "permanent").then("""
        lead: model.failed step=0 kind=permanent error=Busy.
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=model_error
            diagnostic=Busy.)
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=model_error
            diagnostic=Busy. usage=(unanswered_calls=1) answers=[lead-m5]
    """)
    Given().prompt().fail("lead", "cancelled").then("""
        lead: model.failed step=0 kind=cancelled error=Busy.
        lead: model.requested step=0 attempt=2
    """)


@pytest.mark.contract("RUN-9")
def test_streamed_text_is_the_output_only_for_want_of_a_whole_message():
    tree = Given().prompt().fail("lead", streamed="First half").wait(1)
    assert tree.fail("lead", "permanent", streamed="Second")["lead"].result.output == "Second"
    tree = Given().prompt().respond("lead", "Whole.", call("look")).finish("lead", 0)
    assert tree.fail("lead", "permanent", streamed="Half")["lead"].result.output == "Whole."
    tree = Given().prompt().respond("lead", "Whole.", call("look")).finish("lead", 0)
    assert tree.respond("lead", " \n")["lead"].result.output == "Whole."


@pytest.mark.contract("APP-7")
def test_a_summary_is_asked_for_before_the_step():
    tree = (
        Given()
        .set(next_cut=CUT)
        .prompt()
        .then("""
        lead: message.accepted id=lead-m5 kind=prompt sender=operator parts=[(text=Go.)]
        lead: run.started run=lead-r1 engine=E1
        lead: turn.started read=[lead-m5]
        lead: model.requested step=0 attempt=1 cut=(upto=5 plus=1 room=800)
    """)
    )
    tree.set(next_cut=None)
    tree.when(model_calls.record_summary, tree.intent("lead"), "So far.", Usage(7)).then("""
        lead: context.replaced upto=5 plus=1 summary='So far.' usage=(input_tokens=7)
        lead: model.requested step=0 attempt=2
    """)
    assert (tree["lead"].replaced_at, tree["lead"].replaced_by_turn_end) == (9, 0)
    assert tree.respond("lead", "Done.")["lead"].replaced_by_turn_end == 9


def test_the_turn_goes_on_without_a_summary_that_cannot_be_had():
    tree = (
        Given()
        .set(next_cut=CUT)
        .prompt()
        .fail("lead")
        .then("""
        lead: model.failed step=0 kind=passing error=Busy. retry_at=1000.5
    """)
    )
    tree.wait(1).fail("lead", "cancelled").then("""
        lead: model.failed step=0 kind=cancelled error=Busy.
        lead: model.requested step=0 attempt=3 cut=(upto=5 plus=1 room=800)
    """)
    tree.fail("lead", "permanent").then("""
        lead: model.failed step=0 kind=permanent error=Busy.
        lead: model.requested step=0 attempt=4
    """)
    tree.fail("lead").then("lead: model.failed step=0 kind=passing error=Busy. retry_at=1001.5")


def test_a_full_context_is_summarised_if_anything_can_be():
    tree = (
        Given()
        .prompt()
        .set(next_cut=CUT)
        .fail("lead", "context-full")
        .then("""
        lead: model.failed step=0 kind=context-full error=Busy. tokens=9000
        lead: model.requested step=0 attempt=2 cut=(upto=5 plus=1 room=800)
    """)
    )
    assert tree["lead"].window == 9000
    tree.set(next_cut=None).fail("lead", "context-full").then("""
        lead: model.failed step=0 kind=context-full error=Busy. tokens=500
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=max-tokens
            error_code=context_full diagnostic=Busy.)
        lead: turn.ended stop_reason=max-tokens
        lead: run.ended run=lead-r1 status=failed stop_reason=max-tokens error_code=context_full
            diagnostic=Busy. usage=(unanswered_calls=2) answers=[lead-m5]
    """)
    assert tree["lead"].window is None


@pytest.mark.parametrize(("counted", "window"), [(9000, 9000), (9001, None)])
def test_a_larger_request_that_succeeds_disproves_the_window(counted, window):
    tree = Given().prompt().set(next_cut=CUT).fail("lead", "context-full").set(next_cut=None)
    tree.when(model_calls.record_summary, tree.intent("lead"), "So far.", Usage())
    assert tree.respond("lead", "Done.", usage=Usage(counted))["lead"].window == window


def test_a_transcript_that_cannot_be_read_fails_the_run():
    def unreadable(*_):
        raise Damaged("event 3 is missing")

    tree = Given()
    tree.fingerprint = unreadable
    tree.prompt().then("""
        lead: message.accepted id=lead-m5 kind=prompt sender=operator parts=[(text=Go.)]
        lead: run.started run=lead-r1 engine=E1
        lead: turn.started read=[lead-m5]
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error error_code=damaged
            diagnostic='event 3 is missing')
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=damaged
            diagnostic='event 3 is missing' answers=[lead-m5]
    """)


def test_a_closing_engine_starts_nothing_and_still_winds_down():
    tree = (
        Given()
        .prompt()
        .set(draining=True)
        .respond("lead", call("look"))
        .then("""
        lead: model.responded step=0 finish=stop
    """)
    )
    tree.when(control.stop, OPERATOR, ROOT).then("""
        lead: agent.stopped subtree=lead by=operator
        lead: run.halted run=lead-r1 ending=(status=killed stop_reason=aborted) by=operator
        lead: tool.finished step=0 call=0 name=look outcome=cancelled text='The call was cancelled
            and had no effect.'
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r1 status=killed stop_reason=aborted answers=[lead-m5]
    """)


@pytest.mark.contract("RUN-10")
def test_a_run_that_ends_without_its_structured_result_fails():
    tree = Given().prompt(output_schema=COUNT).respond("lead", result("many"))
    tree.finish("lead", 0, "error").respond("lead", "Three.").then("""
        lead: model.responded step=1 finish=stop
        lead: turn.ended stop_reason=completed
        lead: run.ended run=lead-r1 status=failed stop_reason=error error_code=no_structured_output
            diagnostic='the run ended with no structured result' output_at=13 answers=[lead-m5]
    """)


def test_a_result_that_is_no_object_is_passed_as_value():
    tree = Given().prompt(output_schema={"type": "integer"})
    tree.respond("lead", call("structured_output", value=3)).finish("lead", 0)
    assert (tree["lead"].result.structured, tree["lead"].output_schema) == (3, None)


@pytest.mark.contract("FMT-5", "RUN-10")
def test_a_valid_result_cancels_the_later_calls_and_the_first_result_stands():
    later = [call("look"), subagent("late"), call("publish"), result(2)]
    tree = (
        Given()
        .prompt(output_schema=COUNT)
        .respond("lead", result(1), *later)
        .then("""
        lead: model.responded step=0 finish=stop
        lead: tool.started step=0 call=0 name=structured_output builtin=structured_output
    """)
    )
    tree.finish("lead", 0).then("""
        lead: tool.finished step=0 call=0 name=structured_output outcome=ok text='Did it.'
        lead: tool.finished step=0 call=1 name=look outcome=cancelled text='The call was cancelled,
            because your structured result had ended the turn.'
        lead: tool.finished step=0 call=2 name=subagent outcome=cancelled text='The call was
            cancelled, because your structured result had ended the turn.'
        lead: tool.finished step=0 call=3 name=publish outcome=cancelled text='The call was
            cancelled, because your structured result had ended the turn.'
        lead: tool.finished step=0 call=4 name=structured_output outcome=cancelled text='The call
            was cancelled, because your structured result had ended the turn.'
        lead: turn.ended stop_reason=completed
        lead: run.ended run=lead-r1 status=completed stop_reason=completed structured=(n=1)
            answers=[lead-m5]
    """)


@pytest.mark.contract("FMT-5")
def test_an_invalid_result_cancels_nothing():
    tree = Given().prompt(output_schema=COUNT).respond("lead", result("many"), result(2))
    tree.finish("lead", 0, "error").then("""
        lead: tool.finished step=0 call=0 name=structured_output outcome=error text='Did it.'
        lead: tool.started step=0 call=1 name=structured_output builtin=structured_output
    """)
    assert tree.finish("lead", 1)["lead"].result.structured == {"n": 2}


@pytest.mark.contract("FMT-5")
def test_calls_before_a_valid_result_still_finish():
    tree = Given().prompt(output_schema=COUNT)
    tree.respond("lead", call("look"), result(1), call("look")).finish("lead", 1).then("""
        lead: tool.finished step=0 call=1 name=structured_output outcome=ok text='Did it.'
        lead: tool.finished step=0 call=2 name=look outcome=cancelled text='The call was cancelled,
            because your structured result had ended the turn.'
    """)
    assert tree.finish("lead", 0)["lead"].result.structured == {"n": 1}


@pytest.mark.contract("FMT-1")
def test_the_rules_of_format_1_went_on_after_a_result():
    tree = Given().set(rules=rules_of(1)).prompt(output_schema=COUNT)
    tree.respond("lead", result(1), call("look"), call("publish")).then("""
        lead: model.responded step=0 finish=stop
        lead: tool.started step=0 call=0 name=structured_output builtin=structured_output
        lead: tool.started step=0 call=1 name=look
    """)
    tree.finish("lead", 0).finish("lead", 1).then("""
        lead: tool.finished step=0 call=1 name=look outcome=ok text='Did it.'
        lead: tool.started step=0 call=2 name=publish
    """)


@pytest.mark.contract("FMT-1", "FMT-5")
def test_a_step_that_older_rules_began_is_ended_by_todays():
    tree = Given().set(rules=rules_of(1)).prompt(output_schema=COUNT)
    tree.respond("lead", result(1), call("pay")).finish("lead", 0)
    tree.set(rules=rules_of(2)).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: approval.answered id=lead-a13 approved=false by=retinue reason='the call was
            cancelled'
        lead: tool.finished step=0 call=1 name=pay outcome=cancelled text='The call was cancelled,
            because your structured result had ended the turn.'
        lead: turn.ended stop_reason=completed
        lead: run.ended run=lead-r2 status=completed stop_reason=completed structured=(n=1)
            answers=[lead-m5]
    """)


@pytest.mark.contract("FMT-5")
def test_a_call_before_a_valid_result_is_made_again_after_a_takeover():
    tree = Given().prompt(output_schema=COUNT).respond("lead", call("look"), result(1))
    tree.finish("lead", 1).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.started step=0 call=0 name=look attempt=2
    """)


@pytest.mark.contract("FMT-1", "FMT-5")
def test_an_approval_after_the_result_is_withdrawn_behind_a_call_that_is_made_again():
    tools = (spec("look"), spec("peek", needs_approval=True))
    tree = Given(tools=tools).set(rules=rules_of(1)).prompt(output_schema=COUNT)
    tree.respond("lead", call("look"), result(1), call("peek")).finish("lead", 1)
    tree.set(rules=rules_of(2)).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.started step=0 call=0 name=look attempt=2
        lead: approval.answered id=lead-a13 approved=false by=retinue reason='the call was
            cancelled'
        lead: tool.finished step=0 call=2 name=peek outcome=cancelled text='The call was cancelled,
            because your structured result had ended the turn.'
    """)


def test_a_stop_withdraws_an_approval_behind_a_call_whose_engine_died():
    tools = (spec("look"), spec("peek", needs_approval=True))
    tree = Given(tools=tools).prompt().respond("lead", call("look"), call("peek"))
    tree.set(engine="E2").when(control.stop, OPERATOR, ROOT).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.finished step=0 call=0 name=look outcome=unknown text='The outcome of this call
            is unknown: it was cut short and may or may not have taken effect. Check before you try
            it again.'
        lead: approval.answered id=lead-a12 approved=false by=retinue reason='the call was
            cancelled'
        lead: tool.finished step=0 call=1 name=peek outcome=cancelled text='The call was cancelled
            and had no effect.'
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r2 status=killed stop_reason=aborted answers=[lead-m5]
    """)


@pytest.mark.contract("FMT-1")
@pytest.mark.parametrize("start", [subagent, in_background])
def test_a_childs_output_is_cut_with_the_mark_of_the_rules_in_force(start):
    tree = Given(limits=Limits(message_bytes=100))
    tree.set(rules=replace(tree.rules, wording=replace(tree.rules.wording, cut_mark="({bytes})")))
    tree.prompt().respond("lead", start("child")).respond("child", "x" * 101)
    assert f"{'x' * 95}(101)" in str(tree.streams[ROOT])


@pytest.mark.contract("FMT-1")
def test_the_wait_before_a_retry_is_that_of_the_rules_in_force():
    tree = Given()
    tree.set(rules=replace(tree.rules, first_retry_seconds=7)).prompt().fail("lead").then("""
        lead: model.failed step=0 kind=passing error=Busy. retry_at=1007.0
    """)


@pytest.mark.contract("MSG-4", "MSG-6")
def test_news_joins_the_next_step_of_a_busy_agent():
    tree = Given().prompt().respond("lead", in_background("child"), call("look"))
    tree.respond("child", "Done.").finish("lead", 1).then("""
        lead: tool.finished step=0 call=1 name=look outcome=ok text='Did it.'
        lead: message.read read=[lead-m14]
        lead: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("RUN-16")
def test_a_run_does_not_complete_while_a_child_is_live():
    tree = Given().prompt().respond("lead", in_background("child"))
    tree.respond("lead", "Waiting.").then("""
        lead: model.responded step=1 finish=stop
        lead: turn.ended stop_reason=completed
    """)
    tree.respond("child", "Done.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=7
        lead: message.accepted id=lead-m16 kind=notice sender=child parts=[(text=Done.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
        lead: turn.started read=[lead-m16]
        lead: model.requested step=2 attempt=1
    """)
