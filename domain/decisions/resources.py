"""Decides when a run acquires and releases its resources: worktrees, processes, clients, stations.

Each step is recorded before the engine takes it. After a crash, the log therefore names every
resource that may exist, and the next owner can release it.
"""

from collections.abc import Iterable

from .. import ids
from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..aggregates.resources import Resource
from ..events import ResourceAcquired, ResourceReady, ResourceReleased, ResourceReleasing
from ..values.resources import STATIONS, Checkout, McpToolListing, ReleaseOutcome, ResourceKind
from ..values.results import ErrorCode, failure
from ..values.tools import McpServer
from . import branches, call_results, placement
from .context import DecisionContext
from .control import fail

RENEWED = (
    "Your earlier worktree had no changes and was removed. You now work in a new one, made from"
    " the latest commit."
)
REPLACED = (
    "The user has removed your earlier worktree. You now work in a new one, made from the latest"
    " commit. It has your earlier changes only if they were merged, so look before you go on."
)
IN_A_BRANCH = "You now work in a new worktree, made from the latest commit."
_FAILURES: dict[str, ErrorCode] = {
    "worktree": "worktree_failed",
    **dict.fromkeys(STATIONS, "placement_failed"),
}


def acquire(
    context: DecisionContext,
    agent: Agent,
    kind: ResourceKind,
    server: McpServer | None = None,
    engine: str | None = None,
) -> Resource:
    """Emits the intent to acquire a resource, and returns the resource."""
    preset = context.preset(agent.root, agent.preset)
    token = branches.own_id(preset, ids.resource_id(agent.id, agent.version + 1))
    context.emit(
        agent,
        ResourceAcquired(
            id=token, kind=kind, host=context.environment.host, server=server, engine=engine
        ),
    )
    return agent.ledger.resources[token]


def own_processes(context: DecisionContext, agent: Agent) -> None:
    """Gives the run a token that marks all the processes of its commands and hooks, if it has none.

    The token needs no effect, so it is ready at once.
    """
    if agent.ledger.find("processes") is None:
        context.emit(agent, ResourceReady(id=acquire(context, agent, "processes").id))


def discover_tools(
    context: DecisionContext, agent: Agent, call: OpenCall, servers: Iterable[McpServer]
) -> bool:
    """Whether every server has listed its tools for this call or failed to.

    If not, connects to it.
    """
    due = [s for s in servers if s.key not in call.probed and not agent.ledger.find("mcp", s)]
    for server in due:
        acquire(context, agent, "mcp", server)
    return not due


def connect(context: DecisionContext, agent: Agent, call: OpenCall, server: McpServer) -> bool:
    """Whether the run has a client for the server.

    If not, this begins to connect. If connecting has already failed for this call, the call fails.
    """
    if agent.ledger.find("mcp", server):
        return True
    if server.key in call.probed and (error := agent.ledger.listings[server.key].error):
        call_results.finish(context, agent, call, "error", error)
    else:
        acquire(context, agent, "mcp", server)
    return False


def release_discovery_clients(context: DecisionContext, agent: Agent, call: OpenCall) -> None:
    """Releases the MCP clients that were opened only to list a new child's tools.

    The child opens clients of its own.
    """
    for resource in agent.ledger.held() if call.probed else ():
        if resource.server and resource.server.key in call.probed:
            release(context, agent, resource)


def release(context: DecisionContext, agent: Agent, resource: Resource) -> None:
    if resource.state != "releasing":
        context.emit(agent, ResourceReleasing(id=resource.id))


def release_next(context: DecisionContext, agent: Agent) -> None:
    """Takes the next step in releasing the resources of a run that is ending.

    Processes and MCP clients go first, then the station that started them, and last the worktree
    that they used. The worktree is kept if descendants still have runs.
    """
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
    """Checks the worktree again, and releases all other resources of the previous owner."""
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
    """Records the outcome of acquiring or releasing a resource.

    A run fails if its worktree or its station cannot be acquired. It never falls back to its
    parent's.
    """
    if isinstance(outcome, McpToolListing):
        ready = ResourceReady(
            id=resource.id, tools=outcome.tools, instructions=outcome.instructions
        )
        return context.emit(agent, ready)
    if isinstance(outcome, Checkout):
        return _record_worktree(context, agent, resource, outcome)
    needed = resource.state == "acquiring" and _FAILURES.get(resource.kind)
    context.emit(agent, ResourceReleased(id=resource.id, kind=resource.kind, **dict(outcome)))
    if needed and outcome.fate == "failed":
        fail(context, agent, failure(needed, outcome.detail or ""))
    return None


def _record_worktree(
    context: DecisionContext, agent: Agent, resource: Resource, checkout: Checkout
) -> None:
    """Records that a worktree is ready, with a note for the model if it is not the earlier one.

    An open turn cannot go on in another worktree, because its model would not learn of the change.
    """
    earlier, note = agent.ledger.checkout, None
    is_replacement = earlier is not None and earlier.generation != checkout.generation
    if is_replacement or agent.ledger.was_removed:
        note = REPLACED
    elif agent.steps and not earlier:
        note = IN_A_BRANCH if context.preset(agent.root, agent.preset).branch else RENEWED
    context.emit(agent, ResourceReady(id=resource.id, checkout=checkout, note=note))
    if is_replacement and agent.turn:
        diagnostic = f"the worktree {checkout.path} was removed while the agent worked in it"
        fail(context, agent, failure("worktree_failed", diagnostic))
