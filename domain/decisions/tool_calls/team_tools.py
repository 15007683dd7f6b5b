"""The tools of a team's members. A model calls them as tools, and a program as commands.

Models read the docstrings and the field descriptions of the concrete tool classes. See
docs/internals/changing.md before you edit them.
"""

from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Annotated, Any, TypeAlias

from pydantic import Field, StringConstraints, field_validator

from ... import ids
from ...aggregates.agent import Agent
from ...aggregates.team import TaskState
from ...errors import KeyConflict, NotFound, validating
from ...events import OPERATOR, TeamClosed, TeamCommanded, index_keys
from ...presets.preset import Preset
from ...values.base import JsonObject
from ...values.messages import Text
from .. import call_results, control, mail
from ..context import DecisionContext
from ..delegation import Delegation
from ..teams import board, messaging, requests
from ..teams.membership import TeamMembership
from ..teams.messaging import TeamActor
from ..toolsets import check_role
from .agent_tools import PAGE, AgentTool, DelegatingTool, OwnWorktree, TypeName
from .approvals import ApprovalAnswer

_TaskId: TypeAlias = Annotated[int, Field(ge=1, le=2**31)]
_TaskSubject: TypeAlias = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)
]
_Revision: TypeAlias = Annotated[
    int | None, Field(description="Refuse the call unless the task is still at this revision.")
]


class SpawnTeammate(DelegatingTool):
    """Add a teammate to your team. It sees nothing of this conversation, works in the background,
    can mail the others, and is woken for tasks on the board. A notice reaches you whenever it goes
    idle: end your turn in the meantime."""

    name: str = Field(description="Short, and unique in the team.")
    prompt: str = Field(description="Its role and its first work.", pattern=r"\S")
    agent_type: TypeName = None
    isolation: OwnWorktree = None
    plan_required: bool = Field(False, description="It only reads until you approve its plan.")

    def request(
        self, context: DecisionContext, agent: Agent, name: str, preset: Preset
    ) -> Delegation:
        return Delegation(
            route="continuable",
            prompt=mail.Prompt(parts=(Text(text=self.prompt),)),
            label=self.name.strip(),
            agent_type=self.agent_type or None,
            isolation=self.isolation,
            membership=TeamMembership(plan_required=self.plan_required),
        )


class TeamTool(AgentTool):
    """The base of the tools that act within an existing team."""

    def act(self, actor: TeamActor) -> JsonObject:
        """Does the tool's work for this member, and returns the answer."""
        raise NotImplementedError

    def perform(self, context: DecisionContext, agent: Agent) -> str:
        return call_results.as_text(**self.act(messaging.actor_for(context, agent)))


class TeamMessage(TeamTool):
    """Send mail within your team. It wakes an idle recipient, and returns no answer. Do not mail
    thanks or acknowledgements: the number of messages is limited."""

    to: str = Field(description="A teammate's name, `lead`, or `*` for everybody else.")
    message: str = Field(pattern=r"\S")

    @field_validator("message", mode="before")
    @classmethod
    def _is_no_envelope(cls, message: object) -> object:
        if isinstance(message, dict):
            kind = str(message.get("type"))[:80]
            raise ValueError(f"the envelope {kind!r} cannot be sent as mail, which is only text")
        return message

    def act(self, actor: TeamActor) -> JsonObject:
        sent = messaging.send(actor, self.to, self.message)
        stopped = [each.label for each, _ in sent if each.is_teammate and each.parked]
        note = f"Stopped, and unread until the lead sends a follow-up: {', '.join(stopped)}."
        return {"message_ids": [each for _, each in sent], "note": note if stopped else None}


class GetTeamStatus(TeamTool):
    """List the teammates and the tasks on the board."""

    after: int = Field(0, ge=0, le=2**31, description="The `next` of the page before.")

    def act(self, actor: TeamActor) -> JsonObject:
        teammates = [
            {
                "name": each.label,
                "agent_id": each.id,
                "state": each.teammate_state,
                "open_requests": each.open_requests,
            }
            for each in actor.teammates()
        ]
        tasks, end = actor.team.tasks.values(), self.after + PAGE
        return {
            "teammates": teammates,
            "tasks": [_brief(actor, task) for task in islice(tasks, self.after, end)],
            "next": end if len(tasks) > end else None,
        }


class TaskCreate(TeamTool):
    """Put a task on the team's board. An idle teammate is woken once it can be claimed."""

    subject: _TaskSubject
    description: str = ""
    blocked_by: list[_TaskId] = Field([], description="Tasks that must be completed first.")
    owner: str | None = Field(None, description="The lead may reserve it for one member.")

    def act(self, actor: TeamActor) -> JsonObject:
        task = board.create(actor, self.subject, self.description, self.blocked_by, self.owner)
        return _brief(actor, task)


class TaskGet(TeamTool):
    """Read one task, with its description and its result."""

    task_id: _TaskId

    def act(self, actor: TeamActor) -> JsonObject:
        return _in_full(actor, board.find(actor.team, self.task_id))


class TaskUpdate(TeamTool):
    """Change a task that is not completed. What you leave out stays as it is."""

    task_id: _TaskId
    revision: int = Field(description="The revision that you last read.")
    subject: _TaskSubject | None = None
    description: str | None = None
    blocked_by: list[_TaskId] | None = None
    owner: str | None = Field(None, description="The lead may reserve it, or free it with ''.")

    def act(self, actor: TeamActor) -> JsonObject:
        return _brief(actor, board.update(actor, **dict(self)))


class TaskClaim(TeamTool):
    """Take a task before you work on it. Of several who try, one gets it. Returns the task."""

    task_id: _TaskId
    revision: _Revision = None

    def act(self, actor: TeamActor) -> JsonObject:
        return _in_full(actor, board.claim(actor, self.task_id, self.revision))


class TaskComplete(TeamTool):
    """Mark a task that you have claimed as done. The lead is told the result."""

    task_id: _TaskId
    result: str = Field("", description="What the lead and the later tasks need to know.")
    revision: _Revision = None

    def act(self, actor: TeamActor) -> JsonObject:
        return _brief(actor, board.complete(actor, self.task_id, self.revision, self.result))


class TaskRelease(TeamTool):
    """Put a task of yours back on the board, not done. The lead may release anybody's."""

    task_id: _TaskId
    revision: _Revision = None

    def act(self, actor: TeamActor) -> JsonObject:
        return _brief(actor, board.give_up(actor, self.task_id, self.revision))


class SubmitPlan(TeamTool):
    """Ask the lead to approve your plan, if you were told to. Then end your turn: the answer will
    wake you."""

    plan: str = Field(pattern=r"\S")

    def act(self, actor: TeamActor) -> JsonObject:
        return {"request_id": requests.submit_plan(actor, self.plan)}


class AnswerPlan(TeamTool):
    """Approve or refuse a teammate's plan. After a refusal it may submit another."""

    request_id: str
    approve: bool
    reason: str = ""

    def act(self, actor: TeamActor) -> JsonObject:
        requests.answer_plan(actor, self.request_id, approve=self.approve, reason=self.reason)
        return {"request_id": self.request_id, "approved": self.approve}


class RequestShutdown(TeamTool):
    """Ask a teammate to leave the team for good. Its answer reaches you later by itself."""

    name: str
    reason: str = ""

    def act(self, actor: TeamActor) -> JsonObject:
        return {"request_id": requests.request_shutdown(actor, self.name, self.reason)}


class AnswerShutdown(TeamTool):
    """Answer the lead's request to shut down. If you approve, you leave the team at once and your
    unfinished tasks are released. To refuse, give a reason."""

    request_id: str
    approve: bool
    reason: str = ""

    def act(self, actor: TeamActor) -> JsonObject:
        requests.answer_shutdown(actor, self.request_id, approve=self.approve, reason=self.reason)
        if self.approve:
            control.stop_below(actor.context, actor.agent)
        return {"request_id": self.request_id, "approved": self.approve}


class CloseTeam(TeamTool):
    """End the team. Teammates that have not shut down are stopped, whatever they are doing."""

    def act(self, actor: TeamActor) -> JsonObject:
        context, lead, team = actor.context, actor.lead, actor.team
        if team is lead.team:
            staying = {agent.id: agent for agent in actor.teammates()}
            for agent in staying.values():
                requests.leave(context, agent, "the team was closed")
            for owner in (lead.id, *team.names):
                board.release_all(actor, owner, "closed")
            context.emit(lead, TeamClosed())
            for agent_id in team.names:
                # A teammate that has shut down may finish its run, unless it waits for children.
                if agent_id in staying or context.lineage(agent_id)[0].live_descendants:
                    control.stop(context, lead.id, agent_id)
        return {"closed": True}


TEAM_TOOLS: dict[str, type[AgentTool]] = {
    "spawn_teammate": SpawnTeammate,
    "team_message": TeamMessage,
    "team_status": GetTeamStatus,
    "task_create": TaskCreate,
    "task_get": TaskGet,
    "task_update": TaskUpdate,
    "task_claim": TaskClaim,
    "task_complete": TaskComplete,
    "task_release": TaskRelease,
    "submit_plan": SubmitPlan,
    "answer_plan": AnswerPlan,
    "request_shutdown": RequestShutdown,
    "answer_shutdown": AnswerShutdown,
    "close_team": CloseTeam,
}


def command(
    context: DecisionContext,
    root: str,
    member: str,
    name: str,
    arguments: JsonObject,
    key: str | None,
    by: str = OPERATOR,
) -> JsonObject:
    """Calls a team tool for a program, in a member's name. A repeated key gets the first answer."""
    lead = context.agent(root)
    if isinstance(
        first := key and context.indexed_event(root, index_keys.command(key)), TeamCommanded
    ):
        if (first.name, first.arguments) != (name, arguments) or not messaging.same_name(
            first.member, member
        ):
            raise KeyConflict("this key was used before for another command")
        return first.answer
    actor = messaging.actor_for(context, TeamActor(context, lead, lead).member(member), by)
    check_role(actor.agent, name)
    with validating():
        tool = TEAM_TOOLS[name].model_validate(arguments)
    assert isinstance(tool, TeamTool)
    version, answer = lead.version, tool.act(actor)
    if name.startswith("task_"):
        answer = _in_full(actor, actor.team.tasks[answer["id"]])
    if lead.version > version or name != "close_team":
        fields: dict[str, Any] = {"arguments": arguments, "key": key, "answer": answer}
        context.emit(lead, TeamCommanded(member=member, name=name, by=by, **fields))
    return answer


def answer_as_operator(context: DecisionContext, request: str, answer: ApprovalAnswer) -> str:
    """Answers a teammate's plan request in any tree, and returns the id of that tree's root."""
    if (teammate := context.find(ids.split_request_id(request, "plan")[0])) is None:
        raise NotFound(f"there is no plan request {request!r}")
    root = context.lineage(teammate.id)[-1].id
    arguments = {"request_id": request, "approve": answer.approved, "reason": answer.reason or ""}
    command(context, root, messaging.LEAD, "answer_plan", arguments, None, answer.by)
    return root


def _brief(actor: TeamActor, task: TaskState) -> JsonObject:
    return {
        "id": task.id,
        "subject": task.subject,
        "status": task.status,
        "owner": task.owner and actor.name_of(task.owner),
        "revision": task.revision,
        "waits_for": actor.team.blockers(task),
    }


def _in_full(actor: TeamActor, task: TaskState) -> JsonObject:
    shown = board.public_task(actor.team, task, partial(actor.context.event, actor.lead.id))
    return asdict(shown) | {"blocked_by": list(task.blocked_by), "waits_for": list(shown.waits_for)}
