"""Tests the decisions about a run's owner, placement and resources, and about takeovers."""

from contextlib import suppress

import pytest

from retinue.domain import ids
from retinue.domain.decisions import (
    call_results,
    control,
    delegation,
    model_calls,
    outcomes,
    placement,
    runs,
    waits,
)
from retinue.domain.errors import Superseded
from retinue.domain.events import OPERATOR
from retinue.domain.presets.preset import Limits, Preset
from retinue.domain.values.definitions import Definition, Roster
from retinue.domain.values.hooks import Hook
from retinue.domain.values.messages import Text
from retinue.domain.values.model_calls import Response
from retinue.domain.values.resources import Checkout, McpToolListing, ReleaseOutcome
from retinue.domain.values.tools import McpServer, RemoteTool
from retinue.domain.values.usage import Budget, Usage
from support.decisions import ROOT, TOOLS, Given, call, in_background, prompt_of, spec, subagent

CHECKOUT = Checkout(path="/tree", workspace="/tree/shop", branch="work", base="0")
RELEASED, KEPT = ReleaseOutcome(fate="released"), ReleaseOutcome(fate="kept", checkout=CHECKOUT)
SERVER = McpServer(name="books", command=("serve",))
LEDGER = spec("mcp__books__ledger", mcp=RemoteTool(server="books", name="ledger"))
CLERK = Definition(name="clerk", description="", prompt="", source="flag", mcp_servers=(SERVER,))
CLERKS = Roster(definitions=(CLERK,))


def isolated(**settings):
    """The child has its worktree, and has asked its model."""
    tree = Given(workspace="/shop", **settings).start("child", isolation="worktree")
    return tree.resource_is("child", CHECKOUT)


def at_its_station():
    tree = Given().start("child", placement="process").resource_is("child", McpToolListing())
    return tree.set(engine=tree["child"].run.engine, engine_kind="station").wait(0)


def lacks(tree, label):
    return runs.missing_for_takeover(tree, tree[label])


@pytest.mark.contract("REC-1")
def test_a_takeover_continues_the_open_turn():
    tree = (
        Given()
        .prompt()
        .take_over("lead")
        .then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: model.requested step=0 attempt=2
    """)
    )
    assert (tree["lead"].run.crashes, tree["lead"].runs) == (1, 2)


@pytest.mark.contract("REC-3")
def test_a_call_that_was_running_is_repeated_only_if_that_is_safe():
    Given().prompt().respond("lead", call("upsert")).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.started step=0 call=0 name=upsert attempt=2
    """)
    tree = (
        Given()
        .prompt()
        .respond("lead", call("publish"))
        .take_over("lead")
        .then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.finished step=0 call=0 name=publish outcome=unknown text='The outcome of this
            call is unknown: it was cut short and may or may not have taken effect. Check before you
            try it again.'
        lead: model.requested step=1 attempt=1
    """)
    )
    assert tree["lead"].run.crashes == 1


def test_a_stop_after_a_crash_does_not_say_that_a_begun_call_had_no_effect():
    tree = Given().prompt().respond("lead", call("upsert"), call("look")).set(engine="E2")
    tree.when(control.stop, OPERATOR, ROOT).take_over("lead").then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.finished step=0 call=0 name=upsert outcome=unknown text='The outcome of this call
            is unknown: it was cut short and may or may not have taken effect. Check before you try
            it again.'
        lead: tool.finished step=0 call=1 name=look outcome=cancelled text='The call was cancelled
            and had no effect.'
        lead: turn.ended stop_reason=aborted
        lead: run.ended run=lead-r2 status=killed stop_reason=aborted answers=[lead-m5]
    """)


@pytest.mark.contract("REC-2")
def test_a_takeover_leaves_a_delegated_call_to_its_child():
    tree = (
        Given()
        .prompt()
        .respond("lead", subagent("child"))
        .take_over("lead")
        .then("""
        lead: run.abandoned run=lead-r1 reason=crashed
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
    """)
    )
    assert tree["lead"].run.crashes == 0


@pytest.mark.contract("REC-7")
def test_a_run_that_keeps_killing_its_engine_fails_after_its_recoveries():
    tree = Given(limits=Limits(recoveries=2)).prompt().take_over("lead").take_over("lead", "E3")
    assert tree["lead"].run.ending is None
    tree.take_over("lead", "E4").then("""
        lead: run.abandoned run=lead-r3 reason=crashed
        lead: run.started run=lead-r4 engine=E4 continues=lead-r3
        lead: run.halted run=lead-r4 ending=(status=failed stop_reason=error
            error_code=recovery_limit diagnostic='its engine died 3 times in a row while it made no
            progress')
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r4 status=failed stop_reason=error error_code=recovery_limit
            diagnostic='its engine died 3 times in a row while it made no progress'
            usage=(unanswered_calls=3) answers=[lead-m5]
    """)


def test_progress_clears_the_count_of_crashes():
    tree = Given().prompt().take_over("lead").respond("lead", call("look"))
    assert tree["lead"].run.crashes == 0
    assert tree.take_over("lead", "E3").finish("lead", 0)["lead"].run.crashes == 0


@pytest.mark.contract("REC-6", "REC-7")
def test_a_suspension_is_no_crash():
    tree = Given().prompt()
    tree.when(runs.suspend, tree["lead"]).then("lead: run.suspended run=lead-r1").take_over(
        "lead"
    ).then("""
        lead: run.abandoned run=lead-r1 reason=suspended
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: model.requested step=0 attempt=2
    """)
    assert tree["lead"].run.crashes == 0


@pytest.mark.contract("FLT-1")
def test_a_run_that_is_given_up_is_halted_and_ends_after_its_takeover():
    tree = Given().prompt().respond("lead", call("publish"))
    tree.when(runs.give_up, tree["lead"], "it broke").then("""
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error
            error_code=internal_error diagnostic='it broke')
        lead: run.suspended run=lead-r1
    """).when(runs.give_up, tree["lead"], "again").then("nothing").take_over("lead").then(f"""
        lead: run.abandoned run=lead-r1 reason=suspended
        lead: run.started run=lead-r2 engine=E2 continues=lead-r1
        lead: tool.finished step=0 call=0 name=publish outcome=unknown text={call_results.UNKNOWN!r}
        lead: turn.ended stop_reason=error
        lead: run.ended run=lead-r2 status=failed stop_reason=error error_code=internal_error
            diagnostic='it broke' answers=[lead-m5]
    """)


@pytest.mark.contract("FLT-1")
def test_giving_up_the_run_of_another_engine_only_halts_it():
    tree = Given().prompt().set(engine="E2")
    tree.when(runs.give_up, tree["lead"], "it broke").then("""
        lead: run.halted run=lead-r1 ending=(status=failed stop_reason=error
            error_code=internal_error diagnostic='it broke')
    """)


@pytest.mark.contract("REC-5")
def test_an_outcome_counts_only_for_the_intent_that_is_open():
    def is_awaited(intent):
        with suppress(Superseded):
            return outcomes.check_fence(tree, intent) is tree["lead"]
        return False

    tree = Given().prompt()
    late = Response((Text(text="Late."),), Usage())
    asked = tree.intent("lead")
    tree.take_over("lead").when(model_calls.record_response, asked, late).then("""
        refused (superseded): run lead-r1 no longer waits for this outcome
    """)
    asked = tree.intent("lead")
    assert is_awaited(asked)
    assert not is_awaited(asked._replace(run=f"{ROOT}-r1"))
    assert not is_awaited(asked._replace(version=asked.version - 1))
    tree.set(engine="E1")
    assert not is_awaited(asked)
    running = tree.set(engine="E2").respond("lead", call("look")).intent("lead", index=0)
    assert is_awaited(running)
    stale = (asked, running._replace(version=1), running._replace(kind="hooks"))
    assert not any(map(is_awaited, stale))
    assert outcomes.open_intents(Given()["lead"]) == []


@pytest.mark.parametrize(
    "engine", [{"lacking": ["a model"]}, {"draining": True}, {"engine_kind": "worker"}], ids=str
)
def test_an_engine_that_cannot_run_an_agent_queues_its_run(engine):
    Given().set(**engine).prompt().then("""
        lead: message.accepted id=lead-m5 kind=prompt sender=operator parts=[(text=Go.)]
        lead: run.started run=lead-r1
    """)


def test_a_queued_run_is_claimed_and_says_once_why_a_worker_declined_it():
    tree = Given().start("child", placement="remote")
    tree.when(placement.decline, tree["child"], "No key.").then("""
        child: run.declined run=child-r1 reason='No key.'
    """)
    tree.when(placement.decline, tree["child"], "No key.").then("nothing")
    tree.take_over("child").then("""
        child: run.claimed run=child-r1 engine=E2
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    tree.take_over("child", "E3").when(placement.decline, tree["child"], "No key.").then("""
        child: run.declined run=child-r2 reason='No key.'
    """)


@pytest.mark.contract("PLC-3", "REC-7")
def test_each_kind_of_engine_takes_only_the_runs_that_are_placed_with_it():
    tree = Given(placement="remote").prompt().start("remote").start("local", placement="local")
    tree.start("process", placement="process").set(lacking=["a key"], lacking_elsewhere=["an app"])
    labels = ("lead", "remote", "local", "process")
    assert [lacks(tree, label) for label in labels] == [
        ["a key"],
        ["the role of a worker: start `retinue worker`"],
        ["a key"],
        ["a key", "an app"],
    ]
    assert [lacks(tree.set(engine_kind="worker"), label) for label in labels] == [
        *[["a key"]] * 2,
        *[["the role of a program: a worker or a station cannot take this run"]] * 2,
    ]
    assert lacks(tree.set(engine_kind="station"), "remote") == [
        "the role of a program: a worker or a station cannot take this run"
    ]
    assert lacks(tree.when(control.stop, OPERATOR, ROOT), "lead") == []


def test_a_remote_child_needs_nothing_that_only_this_engine_lacks():
    tree = Given().set(lacking=["a key"], lacking_elsewhere=["an app", "a store"])
    tree.start("child", placement="remote").then("""
        refused (missing_dependency): this engine cannot run the child: it lacks an app; a store
    """)
    tree.when(placement.check_possible, ROOT, Preset(placement="pane")).then("""
        refused (missing_dependency): this engine lacks an app; a store
    """)
    tree.when(placement.check_possible, ROOT, Preset()).then("nothing")


@pytest.mark.contract("PLC-1")
def test_a_run_is_lent_to_its_station_and_given_back_to_end():
    tree = Given().start("child", placement="pane")
    assert tree.emitted[-1][1].kind == "pane"
    tree.resource_is("child", McpToolListing())
    station = ids.station_engine(f"{tree['child'].id}-x5")
    assert (tree["child"].run.engine, tree["child"].run.lender) == (station, "E1")
    tree.set(engine=station, engine_kind="station").wait(0).then("""
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    tree.respond("child", "Done.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: run.moved run=child-r1 engine=E1
    """)
    assert tree["child"].run.lender is None
    tree.set(engine="E1", engine_kind="program").wait(0).then(
        "child: resource.releasing id=child-x5"
    )
    tree.resource_is("child", RELEASED).then("""
        child: resource.released id=child-x5 kind=pane fate=released
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=10
        lead: message.accepted id=lead-m7 kind=notice sender=child parts=[(text=Done.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed))
    """)


def test_a_station_that_cannot_be_started_fails_the_run():
    tree = Given().start("child", placement="process")
    tree.resource_is("child", ReleaseOutcome(fate="failed", detail="No tmux.")).then("""
        child: resource.released id=child-x5 kind=process fate=failed detail='No tmux.'
        child: run.halted run=child-r1 ending=(status=failed stop_reason=error
            error_code=placement_failed diagnostic='No tmux.')
        child: run.ended run=child-r1 status=failed stop_reason=error error_code=placement_failed
            diagnostic='No tmux.'
        lead: message.accepted id=lead-m7 kind=notice sender=child parts=[()] sender_label=child
            notice=(run=child-r1 ending=(status=failed stop_reason=error error_code=placement_failed
            diagnostic='No tmux.'))
    """)


def test_a_station_that_dies_before_its_first_event_counts_as_a_crash():
    tree = Given().start("child", placement="process").resource_is("child", McpToolListing())
    tree.take_over("child").then("""
        child: run.abandoned run=child-r1 reason=crashed
        child: run.started run=child-r2 engine=E2 continues=child-r1
        child: resource.releasing id=child-x5
    """)
    assert (tree["child"].run.crashes, tree["child"].run.lender) == (1, None)
    waiting = at_its_station().respond("child", call("pay")).set(engine_kind="program")
    assert waiting.take_over("child")["child"].run.crashes == 0


@pytest.mark.contract("ISO-4")
def test_a_worktree_comes_before_the_first_turn_and_is_released_before_the_result():
    tree = isolated().then("""
        child: resource.ready id=child-x5 checkout=(path=/tree workspace=/tree/shop branch=work
            base=0)
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    assert tree["child"].worktree == "/tree/shop"
    tree.respond("child", "Done.").then("""
        child: model.responded step=0 finish=stop
        child: turn.ended stop_reason=completed
        child: resource.releasing id=child-x5
    """)
    tree.resource_is("child", KEPT).then("""
        child: resource.released id=child-x5 kind=worktree fate=kept checkout=(path=/tree
            workspace=/tree/shop branch=work base=0)
        child: run.ended run=child-r1 status=completed stop_reason=completed output_at=9
            worktrees=[(path=/tree branch=work)]
        lead: message.accepted id=lead-m6 kind=notice sender=child parts=[(text=Done.)]
            sender_label=child notice=(run=child-r1 ending=(status=completed stop_reason=completed)
            worktrees=[(path=/tree branch=work)])
    """)
    tree.prompt("child").resource_is("child", CHECKOUT).then("""
        child: resource.ready id=child-x16 checkout=(path=/tree workspace=/tree/shop branch=work
            base=0)
        child: turn.started read=[child-m14]
        child: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("ISO-4")
def test_a_worktree_that_was_removed_is_made_anew_with_a_note():
    tree = isolated().respond("child", "Done.").resource_is("child", RELEASED)
    assert tree["child"].worktree is None
    tree.prompt("child").resource_is("child", CHECKOUT).then("""
        child: resource.ready id=child-x16 checkout=(path=/tree workspace=/tree/shop branch=work
            base=0) note='Your earlier worktree had no changes and was removed. You now work in a
            new one, made from the latest commit.'
        child: turn.started read=[child-m14]
        child: model.requested step=1 attempt=1
    """)


@pytest.mark.contract("ISO-4")
def test_a_worktree_that_cannot_be_made_fails_the_run():
    tree = Given(workspace="/shop", hooks=(Hook(event="Stop", command="check"),)).prompt()
    tree.respond("lead", in_background("child", isolation="worktree"))
    tree.resource_is("child", ReleaseOutcome(fate="failed", detail="No git.")).then("""
        child: resource.released id=child-x5 kind=worktree fate=failed detail='No git.'
        child: run.halted run=child-r1 ending=(status=failed stop_reason=error
            error_code=worktree_failed diagnostic='No git.')
        child: run.ended run=child-r1 status=failed stop_reason=error error_code=worktree_failed
            diagnostic='No git.'
        lead: message.accepted id=lead-m14 kind=notice sender=child parts=[()] sender_label=child
            notice=(run=child-r1 ending=(status=failed stop_reason=error error_code=worktree_failed
            diagnostic='No git.'))
    """)
    assert waits.answered(tree, ROOT, f"{tree['child'].id}-m3")[0].error_code == "worktree_failed"


def test_a_release_that_fails_does_not_fail_the_run():
    tree = isolated().respond("child", "Done.").resource_is("child", ReleaseOutcome(fate="failed"))
    assert tree["child"].result.status == "completed"


def test_programs_are_released_before_the_worktree_that_they_used():
    tree = isolated(policy={"allow": ["Bash"]}).respond("child", call("Bash", command="ls"))
    tree.finish("child", 0).respond("child", "Done.").then("""
        child: model.responded step=1 finish=stop
        child: turn.ended stop_reason=completed
        child: resource.releasing id=child-x11
    """)
    tree.resource_is("child", RELEASED).then("""
        child: resource.released id=child-x11 kind=processes fate=released
        child: resource.releasing id=child-x5
    """)


@pytest.mark.contract("ISO-1", "ISO-2")
def test_a_takeover_ends_the_last_engines_programs_and_checks_the_worktree():
    tree = isolated(policy={"allow": ["Bash"]}).respond("child", call("Bash", command="ls"))
    tree.take_over("child").then("""
        child: run.abandoned run=child-r1 reason=crashed
        child: run.started run=child-r2 engine=E2 continues=child-r1
        child: resource.acquired id=child-x5 kind=worktree host=here
        child: resource.releasing id=child-x11
    """)
    tree.take_over("child", "E3").then("""
        child: run.abandoned run=child-r2 reason=crashed
        child: run.started run=child-r3 engine=E3 continues=child-r2
    """)


def test_a_child_borrows_its_parents_worktree():
    tree = isolated(policy={"deny": ["Read(/tree/shop/.env)"]})
    tree.respond("child", in_background("helper"))
    assert (tree["helper"].worktree, tree["helper"].ledger.resources) == ("/tree/shop", {})
    tree.respond("helper", call("Read", file_path=".env")).then("""
        helper: model.responded step=0 finish=stop
        helper: tool.judged step=0 call=0 verdict=deny rule='the policy denies
            Read(/tree/shop/.env)' subjects=[(text=/tree/shop/.env)]
        helper: tool.finished step=0 call=0 name=Read outcome=error text='Refused (not_allowed): the
            policy denies Read(/tree/shop/.env)' refusal=not_allowed
        helper: model.requested step=1 attempt=1
    """)
    tree.set(unreachable={"/tree/shop"})
    assert lacks(tree, "helper") == ["its ancestor's worktree /tree/shop"]


def test_a_worktree_is_kept_while_agents_below_still_work_in_it():
    tree = isolated().respond("child", in_background("helper"))
    tree.when(control.interrupt, OPERATOR, tree["child"].id).fail("child", "cancelled").then("""
        child: model.failed step=1 kind=cancelled error=Busy.
        child: turn.ended stop_reason=aborted
        child: resource.released id=child-x5 kind=worktree fate=kept detail='agents below it are
            still at work' checkout=(path=/tree workspace=/tree/shop branch=work base=0)
        child: run.ended run=child-r1 status=interrupted stop_reason=aborted
            usage=(unanswered_calls=1) worktrees=[(path=/tree branch=work)]
        lead: message.accepted id=lead-m6 kind=notice sender=child parts=[()] sender_label=child
            notice=(run=child-r1 ending=(status=interrupted stop_reason=aborted)
            worktrees=[(path=/tree branch=work)])
    """)


def test_a_child_whose_borrowed_worktree_is_gone_gets_its_own():
    tree = isolated().respond("child", in_background("helper")).respond("helper", "Done.")
    tree.respond("child", "Done.").respond("child", "Done.").resource_is("child", RELEASED)
    tree.set(unreachable={"/tree/shop"}).prompt("helper").then("""
        helper: message.accepted id=helper-m10 kind=followup sender=operator parts=[(text=Go.)]
        helper: run.started run=helper-r2 engine=E1
        helper: resource.acquired id=helper-x12 kind=worktree host=here
    """)


def test_a_worktree_on_another_host_must_be_within_reach():
    tree = isolated().set(unreachable={"/tree"})
    assert lacks(tree, "child") == []
    assert lacks(tree.set(host="there"), "child") == ["the worktree /tree on here"]
    assert lacks(tree.set(unreachable=set()), "child") == []


@pytest.mark.contract("AUTH-7")
def test_a_types_servers_list_their_tools_before_the_child_is_created():
    tree = Given(roster=CLERKS).prompt()
    tree.respond("lead", subagent("child", agent_type="clerk")).then("""
        lead: model.responded step=0 finish=stop
        lead: resource.acquired id=lead-x10 kind=mcp host=here server=(name=books command=[serve])
    """)
    tree.resource_is("lead", McpToolListing(tools=(LEDGER,))).then("""
        lead: resource.ready id=lead-x10 tools=[(name=mcp__books__ledger
            description=mcp__books__ledger effect=read mcp=(server=books name=ledger))]
        lead: tool.started step=0 call=0 name=subagent builtin=subagent
        lead: preset.stored id=P2
        lead: child.added child=child ordinal=1 route=foreground call=0
        child: agent.spawned parent=lead depth=1 ordinal=1 route=foreground preset=P2 step=0 call=0
        child: agent.described label=child mode=one-shot provider=spawn agent_type=clerk
        child: message.accepted id=child-m3 kind=prompt sender=lead parts=[(text=Go.)]
        child: run.started run=child-r1 engine=E1
        lead: resource.releasing id=lead-x10
        child: turn.started read=[child-m3]
        child: model.requested step=0 attempt=1
    """)
    assert tree.preset_of("child").tools[-1] == LEDGER


def test_a_required_server_that_fails_refuses_the_child():
    roster = Roster(definitions=(CLERK.model_copy(update={"required_mcp_servers": ("books",)}),))
    tree = Given(roster=roster).prompt().respond("lead", subagent("child", agent_type="clerk"))
    tree.resource_is("lead", ReleaseOutcome(fate="failed", detail="It crashed.")).then("""
        lead: resource.released id=lead-x10 kind=mcp fate=failed detail='It crashed.'
        lead: tool.started step=0 call=0 name=subagent builtin=subagent
        lead: tool.finished step=0 call=0 name=subagent outcome=error text='Refused
            (missing_dependency): the MCP server books offers no tools: It crashed., and it is
            required' refusal=missing_dependency
        lead: model.requested step=1 attempt=1
    """)


def test_no_server_is_started_for_a_child_that_will_be_refused():
    def servers(tree, key=None, **options):
        request = delegation.Delegation(
            route="job", prompt=prompt_of(key=key), label="", agent_type="clerk", **options
        )
        return delegation.servers_for_program(tree, ROOT, request)

    assert servers(Given(Budget(max_agents=0), roster=CLERKS)) == ()
    tree = Given(roster=CLERKS).start("child", prompt=prompt_of(key="k"))
    assert [servers(tree), servers(tree, "new"), servers(tree, "k", retry_failed=True)] == [
        (SERVER,)
    ] * 3
    assert servers(tree, "k") == ()


def test_a_run_connects_to_a_server_at_its_first_call_and_once():
    def with_ledger():
        tree = Given(roster=CLERKS, tools=TOOLS).prompt()
        tree.respond("lead", subagent("child", agent_type="clerk"))
        tree.resource_is("lead", McpToolListing(tools=(LEDGER,)))
        return tree.respond("child", call(LEDGER.name), call(LEDGER.name))

    with_ledger().then("""
        child: model.responded step=0 finish=stop
        child: resource.acquired id=child-x8 kind=mcp host=here server=(name=books command=[serve])
    """).resource_is("child", McpToolListing(tools=(LEDGER,))).then("""
        child: resource.ready id=child-x8 tools=[(name=mcp__books__ledger
            description=mcp__books__ledger effect=read mcp=(server=books name=ledger))]
        child: tool.started step=0 call=0 name=mcp__books__ledger
        child: tool.started step=0 call=1 name=mcp__books__ledger
    """)
    with_ledger().resource_is("child", ReleaseOutcome(fate="failed", detail="It crashed.")).then("""
        child: resource.released id=child-x8 kind=mcp fate=failed detail='It crashed.'
        child: tool.finished step=0 call=0 name=mcp__books__ledger outcome=error text='It crashed.'
        child: resource.acquired id=child-x11 kind=mcp host=here server=(name=books command=[serve])
    """)
