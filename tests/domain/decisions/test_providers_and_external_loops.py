"""Tests the decisions about children run by a provider and roots driven by an external loop."""

import pytest

from retinue.domain import events as e
from retinue.domain.decisions import (
    control,
    external_loop,
    mail,
    provider_turn,
    recorded_steps,
    runs,
)
from retinue.domain.decisions.tool_calls import approvals
from retinue.domain.presets.providers import ProviderSpec
from retinue.domain.values.authority import Layer, Policy
from retinue.domain.values.definitions import Definition, Roster
from retinue.domain.values.hooks import Hook
from retinue.domain.values.messages import Media, Text, ToolCall
from retinue.domain.values.resources import ReleaseOutcome
from retinue.domain.values.tools import McpServer
from retinue.domain.values.usage import Budget, Usage
from support.decisions import ROOT, Given, call, subagent

BAKER = ProviderSpec(name="baker", kind="python")
RELEASED = ReleaseOutcome(fate="released")
TASK = {"description": "child", "prompt": "Go."}


def away(budget=None, **settings):
    return Given(budget, providers=(BAKER,), **settings).start("child", "job", provider="baker")


def provider(tree, command, *arguments):
    return tree.when(command, tree.intent("child", "provider"), *arguments)


def asks(tree, name="Bash", objection=None):
    return provider(tree, provider_turn.record_question, name, {"command": "ls"}, objection)


def granted(tree):
    return provider_turn.permission(tree, tree.intent("child", "provider"))


def progresses(tree, serial, part=None, usage=None):
    event = e.ProviderProgressed(serial=serial, external_id=None, part=part, usage=usage or Usage())
    return provider(tree, provider_turn.record_progress, event)


def ends(tree, stop_reason="completed", error=None, text="Rye."):
    event = e.ProviderFinished(stop_reason=stop_reason, error=error, text=text, usage=Usage())
    return provider(tree, provider_turn.record_end, event)


def lent(tree, name, key=None, **arguments):
    return tree.when(external_loop.call, ROOT, name, arguments, key)


@pytest.mark.contract("EXT-1")
def test_a_provider_is_started_once_and_its_answer_ends_the_run():
    tree = away().then("""
        lead: preset.stored id=P2
        lead: child.added child=child ordinal=1 route=job
        child: agent.spawned parent=lead depth=1 ordinal=1 route=job preset=P2
        child: agent.described label=child mode=one-shot provider=baker
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)]
        child: run.started run=child-r1 engine=E1
        child: turn.started read=[child-m3]
        child: resource.acquired id=child-x6 kind=processes host=here
        child: resource.ready id=child-x6
        child: provider.started
    """)
    assert (
        tree["child"].at_work
        and runs.missing_for_takeover(tree.set(lacking=["a key"]), tree["child"]) == []
    )
    ends(tree).then("""
        child: provider.finished stop_reason=completed text=Rye.
        child: turn.ended stop_reason=completed
        child: resource.releasing id=child-x6
    """)
    tree.resource_is("child", RELEASED).then("""
        child: resource.released id=child-x6 kind=processes fate=released
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=9
        lead: message.accepted id=lead-m7 kind=notice sender=child parts=[(text=Rye.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
    """)


def test_a_model_starts_a_provider_as_a_job():
    tree = Given(providers=(BAKER,), workspace="/shop").prompt()
    made = subagent("child", "subagent_baker", run_in_background=True, isolation="worktree")
    child = tree.respond("lead", made)["child"]
    assert (child.route, child.isolation, tree.preset_of("child").outside) == (
        "job",
        "worktree",
        BAKER,
    )


@pytest.mark.contract("RUN-1")
def test_a_provider_is_refused_by_name_what_it_cannot_do():
    picture = Media(media_type="image/png", data=b"")
    prompt = mail.Prompt(parts=(picture,), output_schema={})
    options = {"max_depth": 1, "tools": (), "persona": "", "agent_type": "plan", "model": "large"}
    tree = Given(providers=(BAKER,))
    tree.start("child", "continuable", prompt, provider="baker", **options).then("""
        refused (unsupported): provider 'baker' has no agent types, attachments, choice of model,
            continuation, depth limit, output schema, persona, tool filter
    """)
    tree.start("child", "job", provider="cook").then("""
        refused (unsupported): there is no provider 'cook'; there are: spawn, fork, baker
    """)
    away(Budget(max_cost_usd=1)).then("""
        refused (unsupported): max_cost_usd cannot be held: baker spends by itself
    """)
    tree.set(managed_layers=(Layer(source="the managed policy", sandbox=True),))
    tree.start("child", "job", provider="baker").then("""
        refused (not_allowed): provider 'baker' cannot be held to the sandbox that the managed
            policy requires; mark it unconfined to accept that
    """)


def test_progress_is_recorded_once_and_is_the_output_so_far():
    tree = progresses(away(), 1, Text(text="Mixing.")).then("""
        child: provider.progressed serial=1 part=(text=Mixing.)
    """)
    progresses(tree, 1, Text(text="Again.")).then("nothing")
    progresses(progresses(tree, 2), 3, ToolCall(id="", name="knead", arguments={}))
    assert ends(tree, "error", text="Half")["child"].run.output == "Mixing."
    assert ends(progresses(away(), 1, Text(text="Mixing.")))["child"].run.output == "Rye."


@pytest.mark.parametrize(
    ("stop_reason", "status", "code"),
    [
        ("error", "failed", "provider_error"),
        ("max-tokens", "failed", "max_tokens"),
        ("refusal", "failed", "refusal"),
        ("aborted", "killed", None),
    ],
)
def test_a_providers_stop_reason_gives_the_status(stop_reason, status, code):
    ending = ends(away(), stop_reason, "Burnt.")["child"].run.ending
    assert dict(ending) == {
        "status": status,
        "stop_reason": stop_reason,
        "error_code": code,
        "diagnostic": "Burnt.",
    }


@pytest.mark.contract("EXT-2")
def test_a_stop_wins_the_race_with_an_answer():
    tree = away().when(control.stop, e.OPERATOR, ROOT)
    asks(tree).then("refused (superseded): run child-r1 takes no request for permission now")
    assert ends(tree).resource_is("child", RELEASED)["child"].result.status == "killed"


@pytest.mark.contract("EXT-7")
def test_a_crash_loses_a_providers_run():
    away().take_over("child").then("""
        child: run.abandoned run=child-r1 reason=crashed
        child: run.started run=child-r2 engine=E2 continues=child-r1
        child: run.halted run=child-r2 ending=(status=lost stop_reason=error error_code=lost
            diagnostic='its engine died while the provider ran, so what that did since is not
            known')
        child: resource.releasing id=child-x6
    """)


def test_a_provider_that_spends_the_budget_is_halted():
    progresses(away(Budget(max_tokens=5)), 1, usage=Usage(5)).then("""
        child: provider.progressed serial=1 usage=(input_tokens=5)
        child: run.halted run=child-r1 ending=(status=failed stop_reason=error
            error_code=budget_exceeded diagnostic='the budget of 'lead' is used up: max_tokens is
            5')
    """)


@pytest.mark.contract("EXT-6")
def test_a_providers_request_goes_through_the_permission_checks():
    tree = asks(away()).then("""
        child: provider.asked step=0 name=Bash arguments=(command=ls)
        child: tool.judged step=0 call=0 verdict=ask rule='no rule of the policy allows it, under
            mode default of the policy' grant=d91afda1ac64c46c29a4
        child: approval.requested id=child-a11 step=0 call=0
    """)
    assert granted(tree) is None
    asks(tree).then("refused (superseded): run child-r1 takes no request for permission now")
    tree.when(
        approvals.answer, tree["child"].open_approval.id, approvals.ApprovalAnswer(True, "ann")
    )
    assert (
        granted(
            tree.then("""
        child: approval.answered id=child-a11 approved=true by=ann
        child: tool.judged step=0 call=0 verdict=allow rule='approval child-a11 was approved by ann'
            grant=d91afda1ac64c46c29a4
        child: tool.finished step=0 call=0 name=Bash outcome=ok text='It was allowed.'
    """)
        )
        is True
    )
    assert (
        granted(
            asks(tree, objection="It leaves the workspace.").then("""
        child: provider.asked step=1 name=Bash arguments=(command=ls) objection='It leaves the
            workspace.'
        child: tool.finished step=1 call=0 name=Bash outcome=error text='Refused (not_allowed): It
            leaves the workspace.' refusal=not_allowed
    """)
        )
        is False
    )


def test_a_request_that_the_provider_did_not_wait_for_is_withdrawn():
    ends(asks(away())).then("""
        child: provider.finished stop_reason=completed text=Rye.
        child: approval.answered id=child-a11 approved=false by=retinue reason='the call was
            cancelled'
        child: tool.finished step=0 call=0 name=Bash outcome=cancelled text='The provider did not
            wait for an answer.'
        child: turn.ended stop_reason=completed
        child: resource.releasing id=child-x6
    """)


def test_a_hook_cannot_rewrite_a_providers_call():
    tree = away(hooks=(Hook(event="PreToolUse", command="guard"),), policy=Policy(allow=["Bash"]))
    assert granted(asks(tree).hooks_say("child")) is True
    asks(tree).hooks_say("child", arguments={"command": "rm"}).then("""
        child: hook.finished call=0 answer=(verdict=pass arguments=(command=rm))
        child: tool.finished step=1 call=0 name=Bash outcome=error text='Refused (not_allowed): a
            hook cannot rewrite an outside agent's call' refusal=not_allowed
    """)


@pytest.mark.contract("APP-6")
def test_another_loop_is_lent_the_tools_that_need_no_turn():
    assert " ".join(external_loop.tools(Given(), ROOT)) == (
        "subagent send_message interrupt_agent stop_agent wait_agent list_agents"
    )
    lent(Given(), "look").then("""
        lead: call.made name=look text='Refused (not_allowed): there is no tool 'look'; there are:
            subagent, send_message, interrupt_agent, stop_agent, wait_agent, list_agents'
            refusal=not_allowed
    """)
    lent(Given(), "subagent", prompt="Go.").then("""
        lead: call.made name=subagent arguments=(prompt=Go.) text='Refused (invalid_input):
            description: Field required' refusal=invalid_input
    """)
    lent(Given().prompt(), "list_agents").then("""
        refused (unsupported): the model of 'lead' is at work; use another root, or wait
    """)


@pytest.mark.contract("APP-6")
def test_a_lent_delegation_is_a_job_whose_notice_wakes_no_model():
    tree = lent(Given().prompt().respond("lead", "Done."), "subagent", **TASK).then("""
        lead: child.added child=child ordinal=1 route=job
        child: agent.spawned parent=lead depth=1 ordinal=1 route=job preset=P1
        child: agent.described label=child mode=one-shot provider=spawn
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)]
        child: run.started run=child-r1 engine=E1
        lead: call.made name=subagent arguments=(description=child prompt=Go.) awaits=child
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    result = tree.respond("child", "Rye.")["child"].result
    assert (tree["lead"].run, len(tree["lead"].inbox)) == (None, 1)
    text = (
        tree.when(external_loop.collect, ROOT, result)
        .then("lead: message.read read=[lead-m14]")
        .answer
    )
    assert tree.when(external_loop.collect, ROOT, result).then("nothing").answer == text
    assert '"output":"Rye."' in text


def test_the_other_lent_tools_answer_at_once_or_name_what_to_wait_for():
    tree = lent(Given().start("job", "job"), "subagent", run_in_background=True, **TASK)
    child = tree["child"].id
    assert tree.answer.text == f'{{"agent_id":"{child}","status":"started"}}'
    assert lent(tree, "list_agents").answer.text.count("agent_id") == 2
    lent(tree, "send_message", agent_id=child, message="More.").then("""
        child: message.accepted id=child-m7 kind=followup sender=lead parts=[(text=More.)]
        lead: call.made name=send_message arguments=(agent_id=child message=More.)
            text={"message_id":"child-m7"}
    """)
    assert external_loop.stopped(tree, child) is True
    lent(tree, "stop_agent", agent_id=child).then("""
        child: agent.stopped subtree=child by=lead discarded=[child-m7]
        child: run.halted run=child-r1 ending=(status=killed stop_reason=aborted) by=lead
        lead: call.made name=stop_agent arguments=(agent_id=child) awaits=child
    """)
    assert external_loop.stopped(tree, child) is None
    assert external_loop.stopped(tree.fail("child", "cancelled"), child) is True
    assert external_loop.stopped(tree.damage("child"), child) is True


def test_a_repeated_key_finds_the_first_lent_call():
    tree = lent(Given(), "list_agents", "k")
    first = tree.answer
    assert lent(tree, "list_agents", "k").then("nothing").answer == first
    lent(tree, "list_agents", "k", scope="descendants").then("""
        refused (key_conflict): this key was used before for another call
    """)


def test_rules_bind_a_lent_call_and_it_cannot_wait_for_approval():
    lent(Given(policy=Policy(ask=["subagent"])), "subagent", **TASK).then("""
        lead: call.made name=subagent arguments=(description=child prompt=Go.) text='Refused
            (not_allowed): the policy asks about subagent, and this caller cannot wait for an
            approval: allow subagent in the policy' refusal=not_allowed
    """)
    tree = Given().set(managed_layers=(Layer(source="the machine", deny=("subagent(plan)",)),))
    lent(tree, "subagent", agent_type="plan", **TASK).then("""
        lead: call.made name=subagent arguments=(agent_type=plan description=child prompt=Go.)
            managed=[(source='the machine' deny=[subagent(plan)])] text='Refused (not_allowed): the
            machine denies subagent(plan)' refusal=not_allowed
    """)
    assert lent(tree, "subagent", agent_type="explore", **TASK).answer.refusal is None


def test_a_lent_delegation_names_the_servers_to_ask_first():
    server = McpServer(name="books", command=("serve",))
    clerk = Definition(
        name="clerk", description="", prompt="", source="flag", mcp_servers=(server,)
    )
    assert external_loop.servers_for(Given(roster=Roster(definitions=(clerk,))), ROOT, "clerk") == (
        server,
    )


def test_news_is_acknowledged_once():
    tree = Given().start("child").respond("child", "Done.")
    notice = f"{ROOT}-m6"
    tree.when(external_loop.acknowledge, ROOT, [notice, notice, "unknown"]).then("""
        lead: message.read read=[lead-m6]
    """)
    tree.when(external_loop.acknowledge, ROOT, [notice]).then("nothing")


def test_a_result_leaves_its_notice_to_a_model_that_is_at_work():
    tree = Given().prompt().start("child").respond("child", "Done.")
    tree.when(external_loop.collect, ROOT, tree["child"].result).then("nothing")


@pytest.mark.contract("APP-6")
def test_a_recorded_step_is_answered_from_the_log():
    intent = e.RecordStarted(key="k", name="pay", repeatable=False)
    tree = (
        Given()
        .when(recorded_steps.begin, ROOT, intent)
        .then("""
        lead: record.started key=k name=pay repeatable=false
    """)
    )
    tree.when(recorded_steps.begin, ROOT, intent).then("""
        refused (outcome_unknown): pay was begun under this key and gave no result, so it may or may
            not have taken effect; check, and use another key to run it again
    """)
    first = (
        tree.when(recorded_steps.finish, ROOT, "k", 17, None)
        .then("""
        lead: record.finished key=k value=17
    """)
        .answer
    )
    assert first.value == 17
    assert tree.when(recorded_steps.finish, ROOT, "k", 18, None).then("nothing").answer == first
    assert tree.prompt().when(recorded_steps.begin, ROOT, intent).then("nothing").answer == first
    tree.when(recorded_steps.begin, ROOT, intent.model_copy(update={"key": "other"})).then("""
        refused (unsupported): the model of 'lead' is at work; use another root, or wait
    """)


def test_a_safe_step_that_failed_is_begun_again():
    intent = e.RecordStarted(key="k", name="look", repeatable=True)
    tree = Given().when(recorded_steps.begin, ROOT, intent)
    tree.when(recorded_steps.finish, ROOT, "k", None, "Blind.").then("""
        lead: record.finished key=k error=Blind.
    """)
    tree.when(recorded_steps.begin, ROOT, intent).then("""
        lead: record.started key=k name=look repeatable=true first=false
    """)


def test_a_job_cannot_report():
    tree = Given().start("job", "job")
    tree.respond("job", call("report", message="Hello.")).then("""
        job: model.responded step=0 finish=stop
        job: tool.finished step=0 call=0 name=report outcome=error text='Refused (not_allowed): only
            a continuable child reports. There is no tool 'report'. You have: look, publish, upsert,
            pay, Read, Bash, subagent, subagent_fork, send_message, interrupt_agent, stop_agent,
            wait_agent, list_agents.' refusal=not_allowed
        job: model.requested step=1 attempt=1
    """)
