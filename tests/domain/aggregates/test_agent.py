"""Tests that the aggregates refuse every history that the decisions could not have made."""

from copy import deepcopy

import pytest
from pydantic import ValidationError

from retinue.domain import events as e
from retinue.domain.aggregates.agent import Agent
from retinue.domain.aggregates.state_tables import StateTable
from retinue.domain.errors import IllegalTransition
from retinue.domain.values.hooks import HookAnswer
from retinue.domain.values.messages import Text, ToolCall
from retinue.domain.values.results import COMPLETED, KILLED
from retinue.domain.values.usage import Usage
from support.decisions import compare


def but(event, **changes):
    return event.model_copy(update=changes)


PROMPT = e.MessageAccepted(id="m", kind="prompt", sender="p", parts=(Text(text="Go."),))
RUN = e.RunStarted(run="r1", engine="e")
TURN = e.TurnStarted(read=("m",))
REQUESTED = e.ModelRequested(step=0, attempt=1, fingerprint="f", renderer=1)
RESPONDED = e.ModelResponded(
    step=0, parts=(ToolCall(id="c", name="t", arguments={}),) * 2, finish="stop", usage=Usage()
)
STARTED = e.ToolStarted(step=0, call=0, name="t")
FINISHED = e.ToolFinished(step=0, call=0, name="t", outcome="ok", text="")
TURN_ENDED = e.TurnEnded(stop_reason="completed")
ENDED = e.RunEnded(
    run="r1",
    status="completed",
    stop_reason="completed",
    error_code=None,
    diagnostic=None,
    output_at=None,
    structured=None,
    usage=Usage(),
    answers=(),
)
ASK = e.ToolJudged(step=0, call=0, verdict="ask", rule="")
ALLOW, DENY = but(ASK, verdict="allow"), but(ASK, verdict="deny")
ASKED = e.ApprovalRequested(id="a", step=0, call=0, deadline=None)
APPROVED = e.ApprovalAnswered(id="a", approved=True, by="ann")
HOOK, HOOKED = e.HookStarted(call=0), e.HookFinished(call=0, answer=HookAnswer("pass"))
ACQUIRED = e.ResourceAcquired(id="x", kind="processes", host="h")
ERASED = e.TreeErased(by="ann", reason=None, agents=1, events=1)
QUESTION = e.ProviderAsked(step=0, name="t", arguments={}, objection=None)
CUT = e.Cut(upto=3, plus=0, room=800)
REPLACED = e.ContextReplaced(upto=3, plus=0, summary="", usage=Usage())
FAILED = e.ModelFailed(step=1, kind="passing", error="", text="", retry_after=None, retry_at=None)
TASK = e.TaskCreated(task=1, subject="", description="", blocked_by=(), owner=None, by="a")
CLAIMED = e.TaskClaimed(task=1, revision=2, owner="ada")

# The history of a job, up to each point of its life.
BORN = [
    e.AgentSpawned(parent="p", depth=1, ordinal=1, route="job", preset="x"),
    e.AgentDescribed(label="job", mode="one-shot", provider="spawn"),
]
OWNED = [*BORN, PROMPT, RUN]
ACTING = [*OWNED, TURN]
CALL_DUE = [*ACTING, REQUESTED, RESPONDED]
RUNNING = [*CALL_DUE, STARTED]
CALLS_DONE = [*RUNNING, FINISHED, but(STARTED, call=1), but(FINISHED, call=1)]
BETWEEN = [*CALLS_DONE, TURN_ENDED]
DONE = [*BETWEEN, ENDED]
AWAY = [*ACTING, e.ProviderStarted()]
ROOT = [but(BORN[0], parent=None, route="root"), BORN[1]]
TEAM = [*ROOT, e.TeamOpened(), TASK]
TEAMMATE = [but(BORN[0], route="continuable"), BORN[1], e.TeammateJoined()]


def after(events):
    agent = Agent("a", "p")
    for event in events:
        agent.apply(event)
    return agent


class Refused:
    """Checks that the aggregate refuses the last event and stays as it was."""

    def __init__(self, *events):
        agent = after(events[:-1])
        before = deepcopy(agent)
        with pytest.raises(IllegalTransition) as refusal:
            agent.apply(events[-1])
        assert agent == before
        self._reason = str(refusal.value)

    def then(self, reason):
        compare(self._reason, reason)


def test_a_one_shot_that_has_lived_its_life_is_done():
    agent = after(DONE)
    assert (agent.phase.life, agent.version) == ("done", len(DONE))
    assert (agent.result.status, agent.parent, agent.depth) == ("completed", "p", 1)


@pytest.mark.contract("LOG-3", "RUN-8")
def test_events_must_come_in_the_order_of_a_life():
    Refused(e.PresetChanged(preset="y")).then("preset.changed cannot happen while a root is new")
    Refused(BORN[0], RUN).then("""
            run.started (owned) cannot happen while a one-shot child is spawned
    """)
    Refused(*BORN, BORN[0]).then("agent.spawned cannot happen while a one-shot child is ready")
    Refused(*BORN, PROMPT, TURN).then("""
            turn.started cannot happen while a one-shot child is ready
    """)
    Refused(*OWNED, but(RUN, run="r2")).then("""
            run.started (owned) cannot happen while a one-shot child is running
    """)
    Refused(*ACTING, RESPONDED).then("model.responded cannot happen while its turn is acting")
    Refused(*ACTING, REQUESTED, ENDED).then("""
            run.ended (completed) cannot happen while its turn is asking
    """)
    Refused(*DONE, ENDED).then("""
            run.ended (completed) cannot happen while a one-shot child is done
    """)
    Refused(*DONE, but(RUN, run="r2")).then("""
            run.started (owned) cannot happen while a one-shot child is done
    """)
    Refused(*DONE, PROMPT).then("""
            message.accepted (order) cannot happen while a one-shot child is done
    """)


@pytest.mark.contract("FMT-4")
def test_a_call_that_was_denied_never_starts():
    Refused(*CALL_DUE, DENY, STARTED).then("""
            tool.started (runs) cannot happen while the call is denied
    """)
    Refused(*CALL_DUE, DENY, ALLOW).then("""
            tool.judged (allow) cannot happen while the call is denied
    """)
    Refused(*CALL_DUE, ASK, ASKED, but(APPROVED, approved=False), STARTED).then("""
            tool.started (runs) cannot happen while the call is denied
    """)
    Refused(*CALL_DUE, HOOK, but(HOOKED, answer=HookAnswer("deny")), STARTED).then("""
            tool.started (runs) cannot happen while the call is denied
    """)


@pytest.mark.contract("FMT-4")
def test_a_call_that_is_held_starts_only_after_a_verdict_that_allows_it():
    rewritten = but(HOOKED, answer=HookAnswer("pass", arguments={}))
    Refused(*CALL_DUE, ASK, STARTED).then("""
            tool.started (runs) cannot happen while the call is held
    """)
    Refused(*CALL_DUE, ASK, HOOK, HOOKED, STARTED).then("""
            tool.started (runs) cannot happen while the call is held
    """)
    Refused(*CALL_DUE, HOOK, rewritten, STARTED).then("""
            tool.started (runs) cannot happen while the call is held
    """)
    Refused(*CALL_DUE, ASK, ASKED, ALLOW, STARTED).then("""
            tool.started (runs) cannot happen while the call is awaiting_approval
    """)
    Refused(*CALL_DUE, ASK, ASKED, APPROVED, STARTED).then("""
            tool.started (runs) cannot happen while the call is held
    """)
    Refused(*CALL_DUE, ASK, ASKED, APPROVED, ASKED).then("""
            approval for call 0 was asked for before
    """)
    Refused(*CALL_DUE, ASK, ASKED, but(APPROVED, id="b")).then("approval b is not open")
    Refused(*CALL_DUE, APPROVED).then("approval a is not open")
    assert after([*CALL_DUE, ASK, ASKED, APPROVED, ALLOW, STARTED]).turn.running[0]


@pytest.mark.contract("FMT-4")
def test_a_call_keeps_its_name_its_step_and_its_place():
    Refused(*CALL_DUE, FINISHED).then("""
            tool.finished (ok) cannot happen while the call is pending
    """)
    Refused(*CALL_DUE, but(STARTED, name="u")).then("call 0 is of 't', and not of 'u'")
    Refused(*CALL_DUE, but(STARTED, step=1)).then("agent a is at step 0, and not at 1")
    Refused(*CALL_DUE, but(STARTED, call=1)).then("call 1 is not due")
    Refused(*CALL_DUE, but(ASK, step=1)).then("agent a is at step 0, and not at 1")
    Refused(*CALL_DUE, but(FINISHED, outcome="error", name="u")).then("""
            call 0 is of 't', and not of 'u'
    """)
    Refused(*RUNNING, but(FINISHED, name="u")).then("call 0 is of 't', and not of 'u'")
    Refused(*RUNNING, but(FINISHED, step=1)).then("agent a is at step 0, and not at 1")
    Refused(*RUNNING, but(FINISHED, read=("n",))).then("""
        agent a refuses the event: its notice is not in the inbox
    """)
    Refused(*CALLS_DONE, FINISHED).then("call 0 is not due")
    Refused(*CALL_DUE, e.ChildAdded(child="b", ordinal=1, route="foreground", call=0)).then("""
            call 0 is not running
    """)


@pytest.mark.contract("LOG-3")
def test_a_step_ends_only_when_each_call_has_its_result():
    Refused(*RUNNING, but(REQUESTED, step=1)).then("""
        agent a refuses the event: a tool call has no result
    """)
    Refused(*RUNNING, TURN_ENDED).then("agent a refuses the event: a tool call has no result")
    Refused(*CALLS_DONE, REQUESTED).then("agent a is at step 1, and not at 0")
    Refused(*ACTING, REQUESTED, but(RESPONDED, step=1)).then("""
            agent a is at step 0, and not at 1
    """)
    Refused(*ACTING, REQUESTED, FAILED).then("agent a is at step 0, and not at 1")


@pytest.mark.contract("FMT-4", "RUN-8")
def test_a_halted_run_starts_nothing_and_ends_as_it_was_halted():
    killed = e.RunHalted(run="r1", ending=KILLED)
    Refused(*BETWEEN, killed, ENDED).then("""
            run.ended (completed) cannot happen while its run is killed
    """)
    Refused(*BETWEEN, killed, but(killed, ending=COMPLETED)).then("""
            run.halted (completed) cannot happen while its run is killed
    """)
    Refused(*ACTING, killed, REQUESTED).then("""
            model.requested cannot happen while its run is killed
    """)
    Refused(*CALL_DUE, killed, STARTED).then("""
            tool.started (runs) cannot happen while its run is killed
    """)


@pytest.mark.contract("FMT-4")
def test_only_a_run_that_has_an_owner_does_any_work():
    Refused(*ACTING, e.RunSuspended(run="r1"), REQUESTED).then("""
            model.requested cannot happen while its run is suspended
    """)
    Refused(*BORN, PROMPT, but(RUN, engine=None), TURN).then("""
            turn.started cannot happen while its run is queued
    """)
    Refused(*OWNED, e.RunClaimed(run="r1", engine="f")).then("""
            agent a refuses the event: its run has an owner
    """)
    Refused(*OWNED, e.RunSuspended(run="r0")).then("""
        agent a refuses the event: r0 is not its run
    """)
    Refused(*RUNNING, e.RunMoved(run="r1", engine="f")).then("""
        agent a refuses the event: a tool call is running
    """)
    Refused(*OWNED, e.RunAbandoned(run="r1", reason="crashed"), but(RUN, run="r2")).then("""
        agent a refuses the event: it continues the wrong run
    """)


@pytest.mark.contract("FMT-4")
def test_a_run_does_not_end_while_it_has_a_hook_or_a_resource():
    Refused(*BETWEEN, but(HOOK, call=None), ENDED).then("""
            run.ended (completed) cannot happen while a hook is running
    """)
    Refused(*BETWEEN, but(HOOKED, call=None)).then("""
            hook.finished (pass) cannot happen while a hook is idle
    """)
    Refused(*CALL_DUE, but(HOOK, call=None)).then("""
        agent a refuses the event: the hooks at the end must wait for the turn to end
    """)
    Refused(*CALL_DUE, HOOK, but(HOOKED, call=None)).then("""
        agent a refuses the event: the hooks that run are those of a call
    """)
    Refused(*BETWEEN, HOOK).then("agent a has no open turn")
    Refused(*BETWEEN, ACQUIRED, ENDED).then("""
        agent a refuses the event: it still holds a resource
    """)
    Refused(*BETWEEN, e.ResourceReady(id="x")).then("""
            resource.ready cannot happen while the resource is absent
    """)


@pytest.mark.contract("FMT-4")
def test_some_events_are_only_for_some_agents():
    Refused(*DONE, e.PresetChanged(preset="y")).then("""
            preset.changed cannot happen while a one-shot child is done
    """)
    Refused(*OWNED, ERASED).then("tree.erased cannot happen while a one-shot child is running")
    Refused(*ROOT, PROMPT, RUN, ERASED).then("tree.erased cannot happen while a root is running")
    Refused(*ROOT, ERASED, PROMPT).then("""
            message.accepted (order) cannot happen while a root is erased
    """)
    Refused(*OWNED, e.TeamOpened()).then("""
            team.opened cannot happen while a one-shot child is running
    """)
    where = {"file": "", "size": 0, "whole": True, "said": 0, "heard": 0, "calls": (), "time": 0}
    reached = e.ImportReached(usage=Usage(), **where)
    Refused(*ROOT, reached).then("agent a refuses the event: it was not imported")
    assert (
        after([*ROOT, e.AgentImported(source="codex", external_id=""), reached]).reached == reached
    )


@pytest.mark.contract("MSG-6")
def test_only_mail_that_came_is_read_and_parked_mail_starts_no_turn():
    Refused(*OWNED, but(TURN, read=("m", "n"))).then("""
        agent a refuses the event: a message is not in the inbox
    """)
    Refused(*BORN, but(PROMPT, kind="notice"), RUN, TURN).then("""
            turn.started cannot happen while the agent is parked
    """)


def test_a_summary_answers_only_the_request_for_that_summary():
    Refused(*ACTING, REQUESTED, REPLACED).then("agent a refuses the event: it was not asked for")
    Refused(*ACTING, but(REQUESTED, cut=CUT), but(REPLACED, plus=1)).then("""
        agent a refuses the event: it was not asked for
    """)
    Refused(*ACTING, but(REQUESTED, cut=CUT), RESPONDED).then("""
        agent a refuses the event: a summary was asked for
    """)


@pytest.mark.contract("FMT-4")
def test_a_provider_is_started_once_and_its_request_needs_no_start():
    finished = e.ProviderFinished(stop_reason="error", error=None, text="", usage=Usage())
    Refused(*AWAY, finished, e.ProviderStarted()).then("""
        agent a refuses the event: its provider was started before
    """)
    Refused(*AWAY, but(QUESTION, step=1)).then("agent a is at step 0, and not at 1")
    Refused(*AWAY, QUESTION, but(QUESTION, step=1)).then("""
        agent a refuses the event: its last request has no answer
    """)
    Refused(*AWAY, QUESTION, DENY, FINISHED).then("""
            tool.finished (ok) cannot happen while the request is denied
    """)
    Refused(*AWAY, but(QUESTION, objection="No."), FINISHED).then("""
            tool.finished (ok) cannot happen while the request is denied
    """)
    assert after([*AWAY, QUESTION, FINISHED]).turn.granted


@pytest.mark.contract("TEAM-4")
def test_the_board_refuses_what_its_rules_forbid():
    blocked = but(TASK, task=2, blocked_by=(1,))
    completed = e.TaskCompleted(task=1, revision=3, owner="bo", result="")
    released = e.TaskReleased(task=1, revision=3, owner="bo", reason="left", by=None)
    fields = {"subject": "", "description": None, "owner": None, "by": "a"}
    Refused(*TEAM, blocked, but(CLAIMED, task=2)).then("""
        the team refuses the event: task 2 is blocked
    """)
    Refused(*TEAM, but(TASK, task=2, owner="bo"), but(CLAIMED, task=2)).then("""
        the team refuses the event: task 2 is reserved
    """)
    Refused(*TEAM, but(CLAIMED, revision=3)).then("""
        the team refuses the event: task 1 has another revision
    """)
    Refused(*TEAM, but(CLAIMED, task=2)).then("""
        the team refuses the event: there is no such task
    """)
    Refused(*TEAM, CLAIMED, but(CLAIMED, revision=3)).then("""
            task.claimed cannot happen while the task is in_progress
    """)
    Refused(*TEAM, CLAIMED, completed).then("""
        the team refuses the event: task 1 has another owner
    """)
    Refused(*TEAM, CLAIMED, released).then("""
        the team refuses the event: task 1 has another owner
    """)
    Refused(*TEAM, TASK).then("the team refuses the event: task 1 is out of order")
    Refused(*TEAM, but(blocked, blocked_by=(7,))).then("""
        the team refuses the event: there is no such task
    """)
    Refused(*TEAM, e.TaskUpdated(task=1, revision=2, blocked_by=(7,), **fields)).then("""
        the team refuses the event: there is no such task
    """)


@pytest.mark.contract("TEAM-5", "TEAM-6")
def test_a_team_is_open_once_and_a_request_is_answered_by_its_id():
    Refused(*ROOT, TASK).then("agent a leads no team")
    Refused(*TEAM, e.TeamOpened()).then("agent a refuses the event: its team is open")
    Refused(*TEAM, e.TeamClosed(), CLAIMED).then("the team refuses the event: it is closed")
    asked = e.ShutdownRequested(id="a-shutdown1")
    Refused(*TEAMMATE, asked, e.ShutdownApproved(id="a-shutdown2", by="", reason="")).then("""
        agent a refuses the event: request a-shutdown2 is not open
    """)
    Refused(*TEAMMATE, e.TeammateLeft(discarded=()), PROMPT).then("""
            message.accepted (order) cannot happen while its place in a team is left
    """)


def test_a_table_knows_the_events_that_it_names():
    table = StateTable("a door", {"shut": {e.TeamOpened: "open", (e.ToolJudged, "deny"): "shut"}})
    assert (table.events, table.subject) == ({e.TeamOpened, e.ToolJudged}, "a door")
    assert table.after("shut", e.TeamOpened) == "open"


def test_an_agent_says_whether_it_is_at_work():
    histories = (OWNED, [*ACTING, REQUESTED], CALL_DUE, RUNNING, AWAY)
    assert [after(each).at_work for each in histories] == [False, True, False, True, True]
    with pytest.raises(IllegalTransition, match="agent a has no run"):
        after(BORN).live_run  # noqa: B018


@pytest.mark.contract("RUN-3")
@pytest.mark.parametrize("change", [{"colour": "red"}, {"version": 2}])
def test_a_descriptor_is_strict_about_its_fields_and_version(change):
    with pytest.raises(ValidationError):
        e.AgentDescribed.model_validate(BORN[1].model_dump() | change)
