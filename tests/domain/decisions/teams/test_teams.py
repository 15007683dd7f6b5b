"""Tests the decisions about a team's members, mail, task board, plans and shutdowns."""

import pytest

from retinue.domain.decisions import control, roots
from retinue.domain.decisions.teams import board, messaging, requests
from retinue.domain.decisions.teams.membership import TeamMembership
from retinue.domain.decisions.tool_calls import team_tools
from retinue.domain.decisions.tool_calls.approvals import ApprovalAnswer
from retinue.domain.events import OPERATOR
from retinue.domain.presets.preset import Limits
from retinue.domain.values.usage import Budget, Usage
from support.decisions import ROOT, Given, call, in_background, subagent


class Crew(Given):
    """A lead and teammates that have finished their first run. The lead's model is not at work."""

    def __init__(self, *names, budget=None, **settings):
        super().__init__(budget, team=True, **settings)
        for name in names:
            self.join(name).respond(name, "Ready.")

    def join(self, name, plan_required=False):
        return self.start(name, membership=TeamMembership(plan_required=plan_required))

    def do(self, member, tool, /, key=None, **arguments):
        """A program calls a tool in the member's name. `then` shows that call if it has a key."""
        self.when(team_tools.command, ROOT, member, tool, arguments, key)
        if key is None:
            self.emitted = [each for each in self.emitted if each[1].type != "team.commanded"]
        return self

    def task(self, subject="Bake", **fields):
        return self.do("lead", "task_create", subject=subject, **fields)

    def stop(self, name):
        return self.when(control.stop, OPERATOR, self[name].id)

    def offered(self):
        events = [event for _, event in self.emitted if event.type == "task.offered"]
        return {self.agents[event.to].label: event.tasks for event in events}


def busy(*names, **settings):
    """The teammates are in their first run, so no task is offered to them."""
    crew = Crew(**settings)
    for name in names:
        crew.join(name)
    return crew


def planning(**settings):
    return Crew(**settings).join("ada", plan_required=True)


@pytest.mark.contract("TEAM-1")
def test_a_teammate_is_on_the_roster_before_it_works():
    made = call("spawn_teammate", name=" ada ", prompt="Go.", plan_required=True, agent_type="plan")
    crew = (
        Crew()
        .prompt()
        .respond("lead", made)
        .then("""
        lead: model.responded step=0 finish=stop
        lead: tool.started step=0 call=0 name=spawn_teammate builtin=spawn_teammate
        lead: preset.stored id=P2
        lead: child.added child=ada ordinal=1 route=continuable call=0
        ada: agent.spawned parent=lead depth=1 ordinal=1 route=continuable preset=P2 step=0 call=0
        ada: agent.described label=ada mode=continuable provider=spawn agent_type=plan
        lead: team.opened
        lead: teammate.added agent=ada name=ada
        ada: teammate.joined
        ada: plan.required
        ada: message.accepted id=ada-m5 kind=prompt sender=lead parts=[(text=Go.)] preface='You are
            ada, a teammate. Your team has a lead, perhaps other teammates, and a shared board of
            tasks. When you have nothing to do, end your turn: mail and new tasks will wake you. You
            can change nothing until the lead has approved a plan that you submit.'
        ada: run.started run=ada-r1 engine=E1
        lead: tool.finished step=0 call=0 name=spawn_teammate outcome=ok
            text={"agent_id":"ada","status":"started"}
        lead: model.requested step=1 attempt=1
        ada: turn.started read=[ada-m5]
        ada: model.requested step=0 attempt=1
    """)
    )
    made = call("spawn_teammate", name="bo", prompt="Go.", isolation="worktree")
    assert Crew(workspace="/shop").prompt().respond("lead", made)["bo"].isolation == "worktree"
    assert crew.join("bo").streams[crew["bo"].id][3].preface.endswith("will wake you.")


@pytest.mark.contract("TEAM-1")
def test_a_name_is_unique_whatever_its_case_and_the_team_has_a_size():
    crew = busy("Ada", limits=Limits(teammates=3))
    crew.join("aDA").then("""
        refused (invalid_input): the name Ada is taken in this team, whatever its case
    """).join("Lead").then("""
        refused (invalid_input): the name lead is taken in this team, whatever its case
    """).join("a/b").then("""
        refused (invalid_input): 'a/b' cannot name a teammate: use 1 to 64 letters, digits or _,
            with spaces, dots or hyphens between them
    """)
    crew.join("x" * 65).then("""
        refused (invalid_input): 'xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx'
            cannot name a teammate: use 1 to 64 letters, digits or _, with spaces, dots or hyphens
            between them
    """)
    crew.join("x" * 64).join("\u0930\u093e\u092e\u093e").join("bo").then("""
        refused (limit_exceeded): the team is full: teammates is 3
    """)
    Given().start("ada", membership=TeamMembership()).then("""
        refused (unsupported): 'lead' leads no team: open it with team=True or --team
    """)


@pytest.mark.contract("TEAM-1")
def test_only_the_members_that_a_tool_is_for_may_call_it():
    crew = busy("ada").start("outsider")
    crew.do("ada", "close_team").then("""
        refused (not_allowed): only a team's lead may call close_team
    """).do("lead", "submit_plan", plan="Mine.").then("""
        refused (not_allowed): only a team's teammate may call submit_plan
    """)
    assert "only a team's lead or teammate" in (
        crew.respond("outsider", call("team_status")).emitted[1][1].text
    )
    crew.when(messaging.actor_for, crew["outsider"]).then("""
        refused (not_allowed): 'outsider' is not in a team, or has left it
    """)
    crew.do("bo", "team_status").then("""
        refused (not_found): nobody in this team is named 'bo'; there are: lead, ada
    """)
    Given().when(team_tools.command, ROOT, "bo", "team_status", {}, None).then("""
        refused (unsupported): 'lead' leads no team: open it with team=True or --team
    """)
    Given().when(team_tools.command, ROOT, "lead", "task_create", {"subject": "A"}, None).then("""
        refused (unsupported): 'lead' leads no team: open it with team=True or --team
    """)


def test_a_programs_call_is_recorded_and_a_repeated_key_finds_it():
    crew = Crew().do("lead", "task_create", "k", subject="Bake", description="Rye.")
    first = crew.answer
    crew.then("""
        lead: team.opened
        lead: task.created task=1 subject=Bake description=Rye. by=lead
        lead: team.commanded member=lead name=task_create arguments=(subject=Bake description=Rye.)
            key=k by=operator answer=(id=1 subject=Bake description=Rye. status=pending revision=1)
    """)
    assert crew.do("LEAD", "task_create", "k", subject="Bake", description="Rye.").answer == first
    assert crew.emitted == []
    crew.do("lead", "task_create", "k", subject="Sell").then("""
        refused (key_conflict): this key was used before for another command
    """)
    crew.join("ada").do("ada", "task_create", "k", subject="Bake", description="Rye.").then("""
        refused (key_conflict): this key was used before for another command
    """)
    crew.do("lead", "task_create").then("refused (invalid_input): subject: Field required")


@pytest.mark.contract("TEAM-2")
def test_mail_wakes_its_recipient():
    crew = Crew("bo").join("ada").respond("ada", call("team_message", to="BO", message="Hello."))
    crew.then("""
        ada: model.responded step=0 finish=stop
        ada: tool.started step=0 call=0 name=team_message builtin=team_message
        bo: message.accepted id=bo-m11 kind=peer sender=ada parts=[(text=Hello.)] sender_label=ada
            envelope=(to=bo)
        bo: run.started run=bo-r2 engine=E1
        lead: mail.sent sender=ada messages=[bo-m11]
        ada: tool.finished step=0 call=0 name=team_message outcome=ok
            text={"message_ids":["bo-m11"]}
        ada: model.requested step=1 attempt=1
        bo: turn.started read=[bo-m11]
        bo: model.requested step=1 attempt=1
    """)
    assert crew.do("ada", "team_message", to=crew["bo"].id, message="Again.").answer["note"] is None
    assert crew.emitted[0][1].envelope.to == "bo"


@pytest.mark.contract("TEAM-2")
def test_mail_to_everyone_reaches_all_but_its_sender():
    crew = Crew("bo", "cy").stop("bo").stop("cy").join("ada")
    crew.do("ada", "team_message", to=" * ", message="Hello.").then("""
        lead: message.accepted id=lead-m14 kind=peer sender=ada parts=[(text=Hello.)]
            sender_label=ada by=operator envelope=(to=*)
        bo: message.accepted id=bo-m12 kind=peer sender=ada parts=[(text=Hello.)] sender_label=ada
            by=operator envelope=(to=*)
        cy: message.accepted id=cy-m12 kind=peer sender=ada parts=[(text=Hello.)] sender_label=ada
            by=operator envelope=(to=*)
        lead: mail.sent sender=ada messages=[lead-m14, bo-m12, cy-m12]
    """)
    assert crew.answer["note"] == "Stopped, and unread until the lead sends a follow-up: bo, cy."
    crew.do("ada", "team_message", to="ada", message="Me.").then("""
        refused (invalid_input): this message would reach nobody but its sender
    """)
    crew.do("ada", "team_message", to="bo", message={"type": "plan_answer"}).then("""
        refused (invalid_input): message: Value error, the envelope 'plan_answer' cannot be sent as
            mail, which is only text
    """)


def test_mail_is_limited_until_the_team_gets_somewhere():
    def mails():
        return crew.do("ada", "team_message", to="bo", message="Hello.")

    crew = (
        busy("ada", "bo", limits=Limits(team_messages=2)).task().do("bo", "task_claim", task_id=1)
    )
    made = call("team_message", to="bo", message="Hello.")
    crew.respond("ada", made, made)
    mails().then("""
        refused (limit_exceeded): team_messages is 2: that many were sent with no task completed and
            no word from outside the team; end your turn
    """)
    crew.respond("bo", call("task_complete", task_id=1)).respond("ada", made, made)
    mails().then("""
        refused (limit_exceeded): team_messages is 2: that many were sent with no task completed and
            no word from outside the team; end your turn
    """)
    crew.prompt()
    assert mails().answer["message_ids"]


def test_mail_is_refused_whole_if_it_cannot_be_delivered():
    crew = busy("ada", "bo", limits=Limits(unread_messages=1))
    crew.do("lead", "team_message", to="bo", message="One.")
    crew.do("lead", "team_message", to="*", message="Two.").then("""
        refused (limit_exceeded): agent bo has too much mail: unread_messages is 1
    """)
    crew = Crew("ada", "bo", budget=Budget(max_running=1))
    crew.do("lead", "team_message", to="*", message="Hello.").then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_running is 1
    """)
    crew = Crew(budget=Budget(max_tokens=1)).join("ada").respond("ada", "Ready.", usage=Usage(1))
    crew.do("lead", "team_message", to="ada", message="Hello.").then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_tokens is 1
    """)


@pytest.mark.contract("TEAM-4")
def test_a_task_is_offered_claimed_and_completed():
    crew = (
        Crew("ada")
        .task("Bake  the\nrye", description="Twelve loaves.")
        .then("""
        lead: task.created task=1 subject='Bake  the
            rye' description='Twelve loaves.' by=lead
        lead: task.offered to=ada tasks=[1]
        ada: message.accepted id=ada-m11 kind=control sender=lead parts=[(text='1: Bake the rye')]
            sender_label=lead envelope=(tasks=[1])
        ada: run.started run=ada-r2 engine=E1
        ada: turn.started read=[ada-m11]
        ada: model.requested step=1 attempt=1
    """)
    )
    crew.respond("ada", call("task_claim", task_id=1, revision=1)).then("""
        ada: model.responded step=1 finish=stop
        ada: tool.started step=1 call=0 name=task_claim builtin=task_claim
        lead: task.claimed task=1 revision=2 owner=ada
        ada: tool.finished step=1 call=0 name=task_claim outcome=ok text='{"id":1,"subject":"Bake
            the\\nrye","description":"Twelve
            loaves.","status":"in_progress","owner":"ada","revision":2,"blocked_by":[],"waits_for":[]}'
        ada: model.requested step=2 attempt=1
    """)
    crew.respond("ada", call("task_complete", task_id=1, result="Baked.", revision=2)).then("""
        ada: model.responded step=2 finish=stop
        ada: tool.started step=2 call=0 name=task_complete builtin=task_complete
        lead: message.accepted id=lead-m13 kind=control sender=ada parts=[(text=Baked.)] wake=false
            sender_label=ada envelope=(task_id=1)
        lead: task.completed task=1 revision=3 owner=ada result=Baked.
        ada: tool.finished step=2 call=0 name=task_complete outcome=ok text='{"id":1,"subject":"Bake
            the\\nrye","status":"completed","owner":"ada","revision":3,"waits_for":[]}'
        ada: model.requested step=3 attempt=1
    """)
    assert crew.do("lead", "task_get", task_id=1).answer == {
        "id": 1,
        "subject": "Bake  the\nrye",
        "description": "Twelve loaves.",
        "status": "completed",
        "owner": "ada",
        "revision": 3,
        "result": "Baked.",
        "blocked_by": [],
        "waits_for": [],
    }
    crew.do("lead", "task_claim", task_id=1).then("""
        refused (task_unavailable): task 1 is completed
    """).do("lead", "task_get", task_id=2).then("""
        refused (not_found): there is no task 2; the board has 1
    """)


@pytest.mark.contract("TEAM-4")
def test_of_two_claims_one_wins():
    crew = busy("ada", "bo").task().task("Sell", owner="ada").do("ada", "task_claim", task_id=1)
    crew.do("bo", "task_claim", task_id=1).then("""
        refused (task_unavailable): task 1 is claimed by ada
    """).do("ada", "task_claim", task_id=1).then("""
        refused (task_unavailable): task 1 is claimed by ada
    """)
    crew.do("bo", "task_claim", task_id=2).then("""
        refused (task_unavailable): task 2 is reserved for ada
    """)
    crew.do("ada", "task_claim", task_id=2, revision=5).then("""
        refused (stale_revision): task 2 is at revision 1, not 5; read it again
    """)
    crew.do("ada", "task_complete", task_id=2).then("""
        refused (not_allowed): only the member that has claimed task 2 may complete it
    """)
    crew.do("bo", "task_complete", task_id=1).then("""
        refused (not_allowed): only the member that has claimed task 1 may complete it
    """)
    crew.do("ada", "task_complete", task_id=1, revision=1).then("""
        refused (stale_revision): task 1 is at revision 2, not 1; read it again
    """)
    crew.do("ada", "task_claim", task_id=2).then("""
        lead: task.claimed task=2 revision=2 owner=ada
    """)


@pytest.mark.contract("TEAM-4")
def test_a_blocked_task_waits_for_the_others():
    crew = Crew().task("Mix").task("Knead").task("Bake", blocked_by=[1, 2, 1])
    assert (crew.answer["blocked_by"], crew.answer["waits_for"]) == ([1, 2], [1, 2])
    crew.do("lead", "task_claim", task_id=3).then("""
        refused (task_unavailable): task 3 waits for task 1, 2
    """)
    for task_id in (1, 2):
        crew.do("lead", "task_claim", task_id=task_id)
    crew.join("ada").respond("ada", "Ready.")
    assert (
        crew.do("lead", "task_complete", task_id=1)
        .then("""
        lead: task.completed task=1 revision=3 owner=lead
    """)
        .offered()
        == {}
    )
    assert crew.do("lead", "task_complete", task_id=2).offered() == {"ada": (3,)}


@pytest.mark.contract("TEAM-4")
def test_dependencies_must_exist_and_form_no_cycle():
    crew = Crew(limits=Limits(team_tasks=3)).task("Mix").task("Knead", blocked_by=[1])
    crew.task(blocked_by=[9]).then("refused (not_found): there is no task 9; the board has 2").task(
        blocked_by=[3]
    ).then("""
        refused (invalid_input): that would be a dependency cycle: task 3 waits for 3
    """).task(blocked_by=[2])
    crew.do("lead", "task_update", task_id=1, revision=1, blocked_by=[3]).then("""
        refused (invalid_input): that would be a dependency cycle: task 1 waits for 3 waits for 2
            waits for 1
    """)
    crew.task().then("refused (limit_exceeded): the board is full: team_tasks is 3")


def test_an_update_changes_only_what_it_names():
    def update(member="lead", **fields):
        revision = crew["lead"].team.tasks[2].revision
        return crew.do(member, "task_update", task_id=2, revision=revision, **fields)

    crew = busy("ada", "bo").task("Mix").task("Bake", description="Rye.", blocked_by=[1])
    assert (
        update(owner="ada")
        .then("""
        lead: task.updated task=2 revision=2 subject=Bake blocked_by=[1] owner=ada by=lead
    """)
        .answer["description"]
        == "Rye."
    )
    update("bo", subject="Mine").then("refused (not_allowed): task 2 belongs to ada")
    update("ada", owner="").then("""
        refused (not_allowed): only the lead reserves a task for somebody
    """)
    update("ada", subject="Sell", description="Dear.", blocked_by=[]).then("""
        lead: task.updated task=2 revision=3 subject=Sell description=Dear. owner=ada by=ada
    """)
    assert [crew.answer[key] for key in ("subject", "description", "blocked_by", "owner")] == [
        *("Sell", "Dear.", [], "ada")
    ]
    assert update(owner="").answer["owner"] is None
    crew.do("lead", "task_update", task_id=2, revision=1).then("""
        refused (stale_revision): task 2 is at revision 4, not 1; read it again
    """)
    crew.do("bo", "task_claim", task_id=2)
    update(blocked_by=[1]).then("""
        refused (task_unavailable): task 2 is in progress: release it before you change its owner or
            blocked_by
    """)
    assert update(subject="Sell all").answer["status"] == "in_progress"


def test_a_task_that_is_given_up_goes_to_somebody_else():
    crew = Crew("ada", "bo").task().respond("ada", call("task_claim", task_id=1))
    crew.do("bo", "task_release", task_id=1).then("refused (not_allowed): task 1 belongs to ada")
    crew.do("ada", "task_release", task_id=1, revision=1).then("""
        refused (stale_revision): task 1 is at revision 2, not 1; read it again
    """)
    crew.do("ada", "task_release", task_id=1).then("""
        lead: task.released task=1 revision=3 owner=ada reason=given-up by=ada
        lead: task.offered to=bo tasks=[1]
        bo: message.accepted id=bo-m11 kind=control sender=lead parts=[(text='1: Bake')]
            sender_label=lead envelope=(tasks=[1])
        bo: run.started run=bo-r2 engine=E1
        bo: turn.started read=[bo-m11]
        bo: model.requested step=1 attempt=1
    """)
    crew.do("lead", "task_release", task_id=1).then("""
        refused (task_unavailable): task 1 has no owner
    """)
    assert crew.respond("bo", "No.").respond("ada", "Done.").offered() == {}


def test_a_task_that_the_lead_takes_away_is_offered_to_its_owner_again():
    crew = Crew("ada").task().respond("ada", call("task_claim", task_id=1)).respond("ada", "Later.")
    assert crew.emitted[-1][1].envelope.owns == (1,)
    assert crew.task("Sell").offered() == {}
    assert crew.do("lead", "task_release", task_id=1).offered() == {"ada": (1, 2)}


@pytest.mark.contract("TEAM-4")
def test_one_idle_teammate_is_woken_for_each_task_and_hears_of_it_once():
    crew = Crew("ada", "bo", "cy")
    assert crew.task("Mix").offered() == {"ada": (1,)}
    assert crew.task("Bake").offered() == {"bo": (1, 2)}
    assert crew.task("Sell", owner="cy").offered() == {"cy": (3,)}
    assert crew.respond("ada", "No.").offered() == {"ada": (2, 1)}
    assert crew.respond("ada", "No.").offered() == {}
    assert crew.do("lead", "task_update", task_id=1, revision=1, subject="Stir").offered() == {}
    assert crew.do("lead", "task_update", task_id=1, revision=2, owner="ada").offered() == {
        "ada": (1,)
    }


def test_a_teammate_with_its_own_task_leaves_the_others_to_the_rest():
    crew = Crew("ada", "bo", "cy")
    crew.when(roots.change_budget, ROOT, Budget(max_running=0), restart=False)
    assert crew.task("Mix", owner="ada").task("Bake").offered() == {}
    crew.when(roots.change_budget, ROOT, Budget(), restart=False)
    assert crew.offered() == {"ada": (1, 2), "bo": (2,)}


def test_completing_a_task_has_the_earlier_offers_made_again(monkeypatch):
    monkeypatch.setattr(board, "OFFERED_AT_ONCE", 2)
    crew = busy("ada").task("Mix").task("Bake").task("Sell")
    assert crew.respond("ada", "Ready.").offered() == {"ada": (1, 2)}
    crew.respond("ada", call("task_claim", task_id=1), call("task_complete", task_id=1))
    assert crew.respond("ada", "Done.").offered() == {"ada": (2, 3)}


@pytest.mark.contract("TEAM-4")
def test_the_tasks_of_a_teammate_that_fails_or_is_stopped_are_released():
    def owning():
        return busy("ada").task().do("ada", "task_claim", task_id=1)

    owning().fail("ada", "permanent").then("""
        ada: model.failed step=0 kind=permanent error=Busy.
        ada: run.halted run=ada-r1 ending=(status=failed stop_reason=error error_code=model_error
            diagnostic=Busy.)
        ada: turn.ended stop_reason=error
        ada: run.ended run=ada-r1 status=failed stop_reason=error error_code=model_error
            diagnostic=Busy. usage=(unanswered_calls=1)
        lead: task.released task=1 revision=3 owner=ada reason=failed
        lead: message.accepted id=lead-m13 kind=notice sender=ada parts=[()] sender_label=ada
            notice=(run=ada-r1 ending=(status=failed stop_reason=error error_code=model_error
            diagnostic=Busy.)) envelope=(state=stopped released=[1])
    """)
    owning().stop("ada").fail("ada", "cancelled").then("""
        ada: model.failed step=0 kind=cancelled error=Busy.
        ada: turn.ended stop_reason=aborted
        ada: run.ended run=ada-r1 status=killed stop_reason=aborted usage=(unanswered_calls=1)
        lead: task.released task=1 revision=3 owner=ada reason=stopped
        lead: message.accepted id=lead-m13 kind=notice sender=ada parts=[()] sender_label=ada
            notice=(run=ada-r1 ending=(status=killed stop_reason=aborted)) envelope=(state=stopped
            released=[1])
    """)
    crew = (
        owning()
        .respond("ada", "Later.")
        .join("bo")
        .respond("bo", "Ready.")
        .stop("ada")
        .then("""
            ada: agent.stopped subtree=ada by=operator
            lead: task.released task=1 revision=3 owner=ada reason=stopped
            lead: task.offered to=bo tasks=[1]
            bo: message.accepted id=bo-m11 kind=control sender=lead parts=[(text='1: Bake')]
                sender_label=lead envelope=(tasks=[1])
            bo: run.started run=bo-r2 engine=E1
            bo: turn.started read=[bo-m11]
            bo: model.requested step=1 attempt=1
        """)
    )
    crew.do("ada", "task_claim", task_id=1).then("""
        refused (task_unavailable): ada is stopped, and can own no task
    """).task(owner="ada").then("""
        refused (task_unavailable): ada is stopped, and can own no task
    """)


def test_an_interrupted_teammate_keeps_its_task():
    crew = busy("ada").task().do("ada", "task_claim", task_id=1)
    crew.when(control.interrupt, OPERATOR, crew["ada"].id).fail("ada", "cancelled")
    assert crew["lead"].team.tasks[1].owner == crew["ada"].id


def test_the_status_lists_teammates_and_a_page_of_tasks(monkeypatch):
    monkeypatch.setattr(team_tools, "PAGE", 2)
    crew = busy("ada", "bo").damage("bo").task("Mix", owner="ada").task("Bake", blocked_by=[1])
    crew.task("Sell").task("Sweep").do("lead", "request_shutdown", name="ada")
    ada, task = crew["ada"].id, {"status": "pending", "revision": 1}
    assert crew.do("lead", "team_status").answer == {
        "teammates": [
            {
                "name": "ada",
                "agent_id": ada,
                "state": "asked-to-shut-down",
                "open_requests": [f"{ada}-shutdown1"],
            }
        ],
        "tasks": [
            task | {"id": 1, "subject": "Mix", "owner": "ada", "waits_for": []},
            task | {"id": 2, "subject": "Bake", "owner": None, "waits_for": [1]},
        ],
        "next": 2,
    }
    last = crew.do("lead", "team_status", after=2).answer
    assert ([each["id"] for each in last["tasks"]], last["next"]) == ([3, 4], None)


@pytest.mark.contract("TEAM-5")
def test_a_teammate_and_its_helpers_change_nothing_until_its_plan_is_approved():
    crew = (
        planning()
        .respond("ada", subagent("helper"))
        .respond("helper", call("publish"))
        .then("""
            helper: model.responded step=0 finish=stop
            helper: tool.judged step=0 call=0 verdict=deny rule='mode plan of a teammate with no
                approved plan changes nothing'
            helper: tool.finished step=0 call=0 name=publish outcome=error text='Refused
                (not_allowed): mode plan of a teammate with no approved plan changes nothing'
                refusal=not_allowed
            helper: model.requested step=1 attempt=1
        """)
    )
    crew.do("ada", "task_create", subject="Mine").then("""
        refused (not_allowed): until its plan is approved, a teammate may only claim and release
            tasks
    """)
    crew.respond("helper", "Done.").respond("ada", call("submit_plan", plan="Bake.")).then("""
        ada: model.responded step=1 finish=stop
        ada: tool.judged step=1 call=0 verdict=allow rule='mode plan of a teammate with no approved
            plan allows it'
        ada: tool.started step=1 call=0 name=submit_plan builtin=submit_plan
        lead: message.accepted id=lead-m8 kind=control sender=ada parts=[(text=Bake.)]
            sender_label=ada envelope=(request_id=ada-plan1)
        ada: plan.submitted id=ada-plan1 message=lead-m8
        ada: tool.finished step=1 call=0 name=submit_plan outcome=ok text={"request_id":"ada-plan1"}
        ada: model.requested step=2 attempt=1
    """)
    crew.do("ada", "submit_plan", plan="Again.").then("""
        refused (not_allowed): plan ada-plan1 has no answer yet; end your turn, and it will wake you
    """)
    assert crew.respond("ada", "Waiting.")["ada"].teammate_state == "awaiting-plan-approval"
    request = crew["ada"].open_plan
    crew.do("lead", "answer_plan", request_id=request, approve=True, reason="Good.").then("""
        ada: plan.approved id=ada-plan1 by=operator reason=Good.
        ada: message.accepted id=ada-m25 kind=control sender=lead parts=[(text=Good.)]
            sender_label=lead by=operator envelope=(request_id=ada-plan1 approved=true)
        ada: run.started run=ada-r2 engine=E1
        ada: turn.started read=[ada-m25]
        ada: model.requested step=3 attempt=1
    """)
    assert crew.answer == {"request_id": request, "approved": True}
    crew.respond("ada", call("publish")).then("""
        ada: model.responded step=3 finish=stop
        ada: tool.started step=3 call=0 name=publish
    """)
    crew.do("ada", "submit_plan", plan="More.").then("""
        refused (not_allowed): ada needs no plan approved
    """)


@pytest.mark.contract("TEAM-5")
def test_a_plan_is_answered_once_by_its_id():
    def answer(request):
        return crew.when(
            team_tools.answer_as_operator, request, ApprovalAnswer(False, "ann", "Too dear.")
        )

    crew = planning().start("outsider")
    first = crew.do("ada", "submit_plan", plan="Bake.").answer["request_id"]
    assert (
        answer(first)
        .then("""
        ada: plan.refused id=ada-plan1 by=ann reason='Too dear.'
        ada: message.accepted id=ada-m11 kind=control sender=lead parts=[(text='Too dear.')]
            sender_label=lead by=ann envelope=(request_id=ada-plan1 approved=false)
        lead: team.commanded member=lead name=answer_plan arguments=(request_id=ada-plan1
            approve=false reason='Too dear.') by=ann answer=(request_id=ada-plan1 approved=false)
    """)
        .answer
        == ROOT
    )
    assert crew.streams[ROOT][-1].by == "ann"
    second = crew.do("ada", "submit_plan", plan="Sell.").answer["request_id"]
    answer(first).then("""
        refused (approval_settled): plan request ada-plan1 has been answered or withdrawn
    """)
    answer(second.replace("plan2", "plan3")).then("""
        refused (not_found): there is no plan request 'ada-plan3' in this team
    """)
    answer("b-plan1").then("refused (not_found): there is no plan request 'b-plan1'")
    answer(f"{ROOT}-plan1").then("""
        refused (not_found): there is no plan request 'lead-plan1' in this team
    """)
    crew.do("lead", "answer_plan", request_id="b-plan1", approve=True).then("""
        refused (not_found): there is no plan request 'b-plan1' in this team
    """)
    crew.prompt().respond("lead", call("answer_plan", request_id=second, approve=True))
    assert crew.streams[crew["ada"].id][-2].by == ROOT


def test_plans_and_refused_shutdowns_count_as_mail():
    crew = planning(limits=Limits(team_messages=1)).prompt()
    crew.respond("ada", call("submit_plan", plan="Bake."))
    crew.respond("lead", call("answer_plan", request_id=crew["ada"].open_plan, approve=False))
    crew.do("ada", "submit_plan", plan="Sell.").then("""
        refused (limit_exceeded): team_messages is 1: that many were sent with no task completed and
            no word from outside the team; end your turn
    """)
    crew.respond("lead", call("request_shutdown", name="ada"))
    refusal = {"request_id": crew["ada"].open_shutdown, "approve": False, "reason": "Busy."}
    crew.respond("ada", call("answer_shutdown", **refusal))
    crew.do("lead", "request_shutdown", name="ada").then("""
        refused (limit_exceeded): team_messages is 1: that many were sent with no task completed and
            no word from outside the team; end your turn
    """)


def test_a_request_or_an_answer_must_be_able_to_wake_its_teammate():
    crew = planning().do("ada", "submit_plan", plan="Bake.").respond("ada", "Waiting.")
    crew.when(roots.change_budget, ROOT, Budget(max_running=0), restart=False)
    crew.do("lead", "answer_plan", request_id=crew["ada"].open_plan, approve=True).then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_running is 0
    """)
    crew.do("lead", "request_shutdown", name="ada").then("""
        refused (budget_exceeded): the budget of 'lead' is used up: max_running is 0
    """)


def test_open_requests_are_withdrawn_when_a_teammate_is_stopped_or_fails():
    def asking():
        crew = planning().do("ada", "submit_plan", plan="Bake.")
        return crew.do("lead", "request_shutdown", name="ada")

    def reasons(crew):
        return [each.reason for _, each in crew.emitted if each.type.endswith(".refused")]

    assert reasons(asking().fail("ada", "permanent")) == ["its run failed"] * 2
    assert reasons(asking().stop("ada").fail("ada", "cancelled")) == ["it was stopped"] * 2
    asking().respond("ada", "One.").respond("ada", "Two.").stop("ada").then("""
        ada: agent.stopped subtree=ada by=operator
        ada: plan.refused id=ada-plan1 by=retinue reason='it was stopped'
        ada: shutdown.refused id=ada-shutdown1 by=retinue reason='it was stopped'
    """)


@pytest.mark.contract("TEAM-6")
def test_a_teammate_that_approves_its_shutdown_leaves_at_once():
    crew = busy("ada").task().do("ada", "task_claim", task_id=1).prompt("ada", "Queued.")
    crew.respond("ada", in_background("helper"))
    request = (
        crew.do("lead", "request_shutdown", name="ada", reason="Late.")
        .then("""
        ada: shutdown.requested id=ada-shutdown1
        ada: message.accepted id=ada-m15 kind=control sender=lead parts=[(text=Late.)]
            sender_label=lead by=operator envelope=(request_id=ada-shutdown1)
    """)
        .answer
    )
    crew.do("lead", "request_shutdown", name="ada").then("""
        refused (not_allowed): ada has yet to answer ada-shutdown1; stopping it needs no answer
    """)
    crew.respond("ada", call("answer_shutdown", approve=True, **request)).then("""
        ada: model.responded step=1 finish=stop
        ada: tool.started step=1 call=0 name=answer_shutdown builtin=answer_shutdown
        lead: message.accepted id=lead-m13 kind=control sender=ada parts=[()] wake=false
            sender_label=ada envelope=(request_id=ada-shutdown1 approved=true)
        ada: shutdown.approved id=ada-shutdown1 by=ada
        ada: teammate.left discarded=[ada-m8, ada-m15]
        helper: agent.stopped subtree=ada by=ada
        helper: run.halted run=helper-r1 ending=(status=killed stop_reason=aborted) by=ada
        ada: tool.finished step=1 call=0 name=answer_shutdown outcome=ok
            text={"request_id":"ada-shutdown1","approved":true}
        ada: turn.ended stop_reason=completed
    """)
    crew.fail("helper", "cancelled").then("""
        helper: model.failed step=0 kind=cancelled error=Busy.
        helper: turn.ended stop_reason=aborted
        helper: run.ended run=helper-r1 status=killed stop_reason=aborted usage=(unanswered_calls=1)
        ada: message.accepted id=ada-m22 kind=notice sender=helper parts=[()] sender_label=helper
            notice=(run=helper-r1 ending=(status=killed stop_reason=aborted))
        ada: run.ended run=ada-r1 status=completed stop_reason=completed usage=(unanswered_calls=1)
            answers=[ada-m8]
        lead: task.released task=1 revision=3 owner=ada reason=left
        lead: message.accepted id=lead-m15 kind=notice sender=ada parts=[()] sender_label=ada
            notice=(run=ada-r1 ending=(status=completed stop_reason=completed)) envelope=(state=left
            released=[1])
    """)
    crew.prompt("ada").then("""
        refused (unsupported): 'ada' has left its team and takes no further messages
    """).do("lead", "team_message", to="ada", message="Hi.").then("""
        refused (not_found): ada has left the team
    """)


def test_an_idle_teammate_that_shuts_down_hands_its_tasks_on():
    crew = Crew("ada", "bo").task().respond("ada", call("task_claim", task_id=1))
    request = crew.do("lead", "request_shutdown", name="ada").answer
    crew.respond("ada", "One.").respond("ada", "Two.")
    crew.do("ada", "answer_shutdown", approve=True, **request).then("""
        lead: message.accepted id=lead-m18 kind=control sender=ada parts=[()] sender_label=ada
            by=operator envelope=(request_id=ada-shutdown1 approved=true)
        ada: shutdown.approved id=ada-shutdown1 by=operator
        ada: teammate.left
        lead: task.released task=1 revision=3 owner=ada reason=left
        lead: task.offered to=bo tasks=[1]
        bo: message.accepted id=bo-m11 kind=control sender=lead parts=[(text='1: Bake')]
            sender_label=lead envelope=(tasks=[1])
        bo: run.started run=bo-r2 engine=E1
        bo: turn.started read=[bo-m11]
        bo: model.requested step=1 attempt=1
    """)
    assert crew.answer == request | {"approved": True}


@pytest.mark.contract("TEAM-6")
def test_a_shutdown_is_refused_with_a_reason_and_once():
    def answer(member="ada", **fields):
        return crew.do(member, "answer_shutdown", **request | {"approve": False} | fields)

    crew = busy("ada", "bo")
    request = crew.do("lead", "request_shutdown", name="ada").answer
    answer(reason=" ").then("refused (invalid_input): a shutdown is refused with a reason")
    answer("bo").then("refused (not_found): bo was sent no shutdown request 'ada-shutdown1'")
    answer(request_id=request["request_id"].replace("down1", "down2")).then("""
        refused (not_found): ada was sent no shutdown request 'ada-shutdown2'
    """)
    answer(reason="Busy.").then("""
        lead: message.accepted id=lead-m11 kind=control sender=ada parts=[(text=Busy.)]
            sender_label=ada by=operator envelope=(request_id=ada-shutdown1 approved=false)
        ada: shutdown.refused id=ada-shutdown1 by=operator reason=Busy.
    """)
    answer(reason="Busy.").then("""
        refused (approval_settled): shutdown request ada-shutdown1 has been answered or withdrawn
    """)
    assert crew.do("lead", "request_shutdown", name="ada").answer["request_id"].endswith("down2")
    crew.do("lead", "request_shutdown", name="lead").then("""
        refused (invalid_input): the lead does not shut down; it closes the team
    """)
    crew.stop("bo").do("lead", "request_shutdown", name="bo").then("""
        refused (not_allowed): bo is stopped, so it cannot answer; close the team instead
    """)


@pytest.mark.contract("TEAM-6")
def test_closing_a_team_releases_everything_and_can_be_repeated():
    crew = planning().task("Mix", owner="ada").task("Bake", owner="lead")
    crew.do("ada", "submit_plan", plan="Bake.").do("lead", "close_team").then("""
        ada: plan.refused id=ada-plan1 by=retinue reason='the team was closed'
        ada: teammate.left
        lead: task.released task=2 revision=2 owner=lead reason=closed
        lead: task.released task=1 revision=2 owner=ada reason=closed
        lead: team.closed
        ada: agent.stopped subtree=ada by=lead
        ada: run.halted run=ada-r1 ending=(status=killed stop_reason=aborted) by=lead
    """)
    assert crew.answer == {"closed": True}
    crew.do("lead", "close_team", "k").then("nothing")
    crew.do("lead", "task_claim", task_id=1).then("""
        refused (not_found): the team is closed; the next teammate or task opens a new one
    """).do("bo", "team_status").then("""
        refused (not_found): the team is closed; the next teammate or task opens a new one
    """)
    crew.task().then("""
        lead: team.opened
        lead: task.created task=1 subject=Bake by=lead
    """)


def test_closing_a_team_lets_a_teammate_that_has_shut_down_finish_its_run():
    crew = busy("ada").do("lead", "request_shutdown", name="ada")
    crew.do("ada", "answer_shutdown", approve=True, **crew.answer).do("lead", "close_team")
    assert crew["ada"].run.ending is None


def test_a_teammate_ends_its_run_although_its_lead_is_damaged():
    crew = busy("ada").damage("lead").respond("ada", "Done.")
    assert crew["ada"].result.status == "completed"


def test_a_teammate_that_leaves_discards_its_mail():
    crew = busy("ada").prompt("ada", "Queued.")
    crew.when(requests.leave, crew["ada"], "it must").then("""
        ada: teammate.left discarded=[ada-m8]
    """)
