"""A team's two kinds of request: to approve a plan, and to shut down. Each is answered once."""

from ... import events as e
from ... import ids
from ...aggregates.agent import Agent
from ...errors import ApprovalSettled, InvalidInput, NotAllowed, NotFound
from ...values.team_messages import PlanAnswer, PlanRequest, ShutdownAnswer, ShutdownRequest
from ..context import DecisionContext
from . import board
from .messaging import TeamActor


def submit_plan(actor: TeamActor, plan: str) -> str:
    agent = actor.agent
    if agent.phase.plan == "free":
        raise NotAllowed(f"{agent.label} needs no plan approved")
    if waiting := agent.open_plan:
        raise NotAllowed(f"plan {waiting} has no answer yet; end your turn, and it will wake you")
    actor.check_message_limit()
    request = ids.request_id(agent.id, "plan", agent.plans + 1)
    message = actor.deliver(actor.lead, PlanRequest(request_id=request), plan)
    actor.context.emit(agent, e.PlanSubmitted(id=request, message=message))
    return request


def answer_plan(actor: TeamActor, request: str, *, approve: bool, reason: str) -> None:
    """Answers a plan request. An approval lifts only the need for a plan, and no inherited rule."""
    agent_id, serial = ids.split_request_id(request, "plan")
    context = actor.context
    found = context.find(agent_id)
    if not (found and found.parent == actor.lead.id and serial <= context.agent(agent_id).plans):
        raise NotFound(f"there is no plan request {request!r} in this team")
    if (agent := context.agent(agent_id)).open_plan != request:
        raise ApprovalSettled(f"plan request {request} has been answered or withdrawn")
    actor.check_can_wake([agent])
    answered = e.PlanApproved if approve else e.PlanRefused
    context.emit(agent, answered(id=request, by=actor.by or actor.agent.id, reason=reason))
    actor.deliver(agent, PlanAnswer(request_id=request, approved=approve), reason)


def request_shutdown(actor: TeamActor, name: str, reason: str) -> str:
    if (agent := actor.member(name)) is actor.lead:
        raise InvalidInput("the lead does not shut down; it closes the team")
    if waiting := agent.open_shutdown:
        raise NotAllowed(f"{agent.label} has yet to answer {waiting}; stopping it needs no answer")
    if agent.parked:
        raise NotAllowed(f"{agent.label} is stopped, so it cannot answer; close the team instead")
    if agent.shutdowns:
        actor.check_message_limit()
    actor.check_can_wake([agent])
    request = ids.request_id(agent.id, "shutdown", agent.shutdowns + 1)
    actor.context.emit(agent, e.ShutdownRequested(id=request))
    actor.deliver(agent, ShutdownRequest(request_id=request), reason)
    return request


def answer_shutdown(actor: TeamActor, request: str, *, approve: bool, reason: str) -> None:
    """Answers a request to shut down.

    A teammate that approves leaves the team at once. Its turn ends when its open calls have
    finished.
    """
    agent, context = actor.agent, actor.context
    agent_id, serial = ids.split_request_id(request, "shutdown")
    if agent_id != agent.id or serial > agent.shutdowns:
        raise NotFound(f"{agent.label} was sent no shutdown request {request!r}")
    if agent.open_shutdown != request:
        raise ApprovalSettled(f"shutdown request {request} has been answered or withdrawn")
    if not (approve or reason.strip()):
        raise InvalidInput("a shutdown is refused with a reason")
    answer = ShutdownAnswer(request_id=request, approved=approve)
    # If the teammate leaves during a run, that run's notice will wake the lead soon anyway.
    actor.deliver(actor.lead, answer, reason, wake=not (approve and agent.run))
    answered = e.ShutdownApproved if approve else e.ShutdownRefused
    context.emit(agent, answered(id=request, by=actor.by or agent.id, reason=reason))
    if approve:
        leave(context, agent, "it has shut down")
    if agent.run is None:
        if approve:
            board.release_all(actor, agent.id, "left")
        board.offer_tasks(actor)


def leave(context: DecisionContext, agent: Agent, why: str) -> None:
    withdraw(context, agent, why)
    context.emit(agent, e.TeammateLeft(discarded=agent.inbox.all_but_notices()))


def withdraw(context: DecisionContext, agent: Agent, why: str) -> None:
    """Closes the teammate's open requests by recording them as refused."""
    if request := agent.open_plan:
        context.emit(agent, e.PlanRefused(id=request, by=e.ENGINE, reason=why))
    if request := agent.open_shutdown:
        context.emit(agent, e.ShutdownRefused(id=request, by=e.ENGINE, reason=why))
