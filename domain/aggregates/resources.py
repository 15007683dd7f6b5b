"""The resources that one agent owns, folded from its stream."""

from dataclasses import dataclass, field
from typing import TypeAlias

from .. import events as e
from ..values.resources import STATIONS, Checkout, McpToolListing, ResourceKind
from ..values.tools import McpServer
from .lifecycle import RESOURCE, ResourceState

ResourceEvent: TypeAlias = (
    e.ResourceAcquired | e.ResourceReady | e.ResourceReleasing | e.ResourceReleased
)


@dataclass(slots=True)
class Resource:
    """A worktree, a set of processes, an MCP client or a station that an agent owns.

    `at` is the version of the event that gave the resource its current state. `engine` is set only
    if the resource belongs to an engine and not to the agent's run.
    """

    id: str
    kind: ResourceKind
    host: str
    server: McpServer | None
    engine: str | None
    state: ResourceState = "absent"
    at: int = 0


@dataclass(slots=True)
class OwnedResources:
    """An agent's current resources, and what it remembers from earlier resources."""

    resources: dict[str, Resource] = field(default_factory=dict)
    # The agent's worktree for as long as that exists, even between runs, and the latest one's host.
    checkout: Checkout | None = None
    host: str | None = None
    # The earlier attempt that the worktree is named after, if the agent took the worktree over.
    made_by: str | None = None
    # Whether a user has had the latest worktree removed.
    was_removed: bool = False
    # The tools that each MCP server listed when it was last connected to, by `McpServer.key`.
    listings: dict[str, McpToolListing] = field(default_factory=dict)

    def held(self) -> list[Resource]:
        """The resources that belong to the agent's run."""
        return [each for each in self.resources.values() if each.engine is None]

    @property
    def station(self) -> Resource | None:
        return next((each for each in self.resources.values() if each.kind in STATIONS), None)

    def unsettled(self) -> list[Resource]:
        """The run's resources that are being acquired or released."""
        return [each for each in self.held() if each.state != "ready"]

    def find(self, kind: ResourceKind, server: McpServer | None = None) -> Resource | None:
        return next((r for r in self.held() if (r.kind, r.server) == (kind, server)), None)

    def apply(self, event: ResourceEvent, version: int) -> str | None:
        """Applies the event.

        If an MCP server has just listed its tools or failed, returns its key.
        """
        resource = self.resources.get(event.id)
        before: ResourceState = resource.state if resource else "absent"
        after = RESOURCE.after(before, type(event))
        if isinstance(event, e.ResourceAcquired):
            resource = Resource(event.id, event.kind, event.host, event.server, event.engine)
        assert resource is not None
        resource.state, resource.at = after, version
        self.resources[resource.id] = resource
        if after == "absent":
            del self.resources[resource.id]
        return self._remember_outcome(resource, event, before)

    def _remember_outcome(
        self, resource: Resource, event: ResourceEvent, before: ResourceState
    ) -> str | None:
        match event, resource.server:
            case e.ResourceReady(tools=tools, instructions=instructions), McpServer(key=key):
                self.listings[key] = McpToolListing(tools=tools, instructions=instructions)
                return key
            case e.ResourceReleased(fate="failed"), McpServer(key=key) if before == "acquiring":
                self.listings[key] = McpToolListing(error=event.detail)
                return key
            case e.ResourceReady(checkout=Checkout() as checkout), _:
                self.checkout, self.host, self.was_removed = checkout, resource.host, False
            case e.ResourceReleased(kind="worktree", fate="released" | "kept"), _:
                self.checkout = event.checkout
        return None
