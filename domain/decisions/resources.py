"""Acquiring what a run needs and releasing it again, each step recorded before it is taken."""

from collections.abc import Iterable

from .. import ids
from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..aggregates.resources import Resource
from ..events import ResourceAcquired, ResourceReady, ResourceReleased, ResourceReleasing
from ..values.resources import STATIONS, Checkout, McpToolListing, ReleaseOutcome, ResourceKind
from ..values.results import failure
from ..values.tools import McpServer
from . import call_results, placement
from .context import DecisionContext
from .control import fail

RENEWED = (
    "Your earlier worktree had no changes and was removed. You now work in a new one, made from"
    " the latest commit."
)
_FAILURES = {"worktree": "worktree_failed", **dict.fromkeys(STATIONS, "placement_failed")}


def acquire(
    context: DecisionContext,
    agent: Agent,
    kind: ResourceKind,
    server: McpServer | None = None,
    engine: str | None = None,
) -> Resource:
    token = ids.resource_id(agent.id, agent.version + 1)
    context.emit(
        agent,
        ResourceAcquired(
            id=token, kind=kind, host=context.environment.host, server=server, engine=engine
        ),
    )
    return agent.ledger.resources[token]


def own_processes(context: DecisionContext, agent: Agent) -> None:
    """One launch token covers all the commands and hooks of a run, and is ready at once."""
    if agent.ledger.find("processes") is None:
        context.emit(agent, ResourceReady(id=acquire(context, agent, "processes").id))


def discover_tools(
    context: DecisionContext, agent: Agent, call: OpenCall, servers: Iterable[McpServer]
) -> bool:
    """Whether each server has listed its tools for this call, or failed to."""
    due = [s for s in servers if s.key not in call.probed and not agent.ledger.find("mcp", s)]
    for server in due:
        acquire(context, agent, "mcp", server)
    return not due


def connect(context: DecisionContext, agent: Agent, call: OpenCall, server: McpServer) -> bool:
    """Whether the run has a client for the server. A call for which none can be had fails."""
    if agent.ledger.find("mcp", server):
        return True
    if server.key in call.probed and (error := agent.ledger.listings[server.key].error):
        call_results.finish(context, agent, call, "error", error)
    else:
        acquire(context, agent, "mcp", server)
    return False


def release_discovery_clients(context: DecisionContext, agent: Agent, call: OpenCall) -> None:
    """A child has clients of its own, so those that were opened to admit it are done with."""
    for resource in agent.ledger.held() if call.probed else ():
        if resource.server and resource.server.key in call.probed:
            release(context, agent, resource)


def release(context: DecisionContext, agent: Agent, resource: Resource) -> None:
    if resource.state != "releasing":
        context.emit(agent, ResourceReleasing(id=resource.id))


def release_next(context: DecisionContext, agent: Agent) -> None:
    """Programs first, then the station that started them, and then the worktree that they used."""
    held, station = agent.ledger.held(), agent.ledger.station
    if programs := [each for each in held if each.kind != "worktree" and each is not station]:
        for resource in programs:
            release(context, agent, resource)
    elif placement.is_at_its_station(context, agent):
        placement.move(context, agent)
    elif station:
        release(context, agent, station)
    elif context.lineage(agent.id)[0].live_descendants:
        detail = "agents below it are still at work"
        record(
            context,
            agent,
            held[0],
            ReleaseOutcome(fate="kept", detail=detail, checkout=agent.ledger.checkout),
        )
    else:
        release(context, agent, held[0])


def clean_up_after_takeover(context: DecisionContext, agent: Agent) -> None:
    """After a takeover: ends the last engine's programs, and checks that the worktree is there."""
    for resource in agent.ledger.held():
        if resource.kind != "worktree":
            release(context, agent, resource)
        elif resource.state == "ready":
            context.emit(
                agent, ResourceAcquired(id=resource.id, kind="worktree", host=resource.host)
            )


def record(
    context: DecisionContext,
    agent: Agent,
    resource: Resource,
    outcome: Checkout | McpToolListing | ReleaseOutcome,
) -> None:
    """A run whose worktree or station cannot be had fails. It never uses its parent's instead."""
    if isinstance(outcome, McpToolListing):
        return context.emit(agent, ResourceReady(id=resource.id, tools=outcome.tools))
    if isinstance(outcome, Checkout):
        note = RENEWED if agent.steps and not agent.ledger.checkout else None
        return context.emit(agent, ResourceReady(id=resource.id, checkout=outcome, note=note))
    needed = resource.state == "acquiring" and _FAILURES.get(resource.kind)
    context.emit(agent, ResourceReleased(id=resource.id, kind=resource.kind, **dict(outcome)))
    if needed and outcome.fate == "failed":
        fail(context, agent, failure(needed, outcome.detail or ""))
    return None
