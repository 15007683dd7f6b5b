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
    """`at` is the version of the event that put it in its state."""

    id: str
    kind: ResourceKind
    host: str
    server: McpServer | None
    engine: str | None
    state: ResourceState = "absent"
    at: int = 0


@dataclass(slots=True)
class OwnedResources:
    resources: dict[str, Resource] = field(default_factory=dict)
    # The agent's worktree while that exists, also between runs, and the host of its last one.
    checkout: Checkout | None = None
    host: str | None = None
    # By `McpServer.key`: what each said when it was last connected to.
    listings: dict[str, McpToolListing] = field(default_factory=dict)

    def held(self) -> list[Resource]:
        """Those of the agent's run."""
        return [each for each in self.resources.values() if each.engine is None]

    @property
    def station(self) -> Resource | None:
        return next((each for each in self.resources.values() if each.kind in STATIONS), None)

    def unsettled(self) -> list[Resource]:
        return [each for each in self.held() if each.state != "ready"]

    def find(self, kind: ResourceKind, server: McpServer | None = None) -> Resource | None:
        return next((r for r in self.held() if (r.kind, r.server) == (kind, server)), None)

    def apply(self, event: ResourceEvent, version: int) -> str | None:
        """Returns the key of the MCP server that has just answered or failed to, if one has."""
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
            case e.ResourceReady(tools=tools), McpServer(key=key):
                self.listings[key] = McpToolListing(tools=tools)
                return key
            case e.ResourceReleased(fate="failed"), McpServer(key=key) if before == "acquiring":
                self.listings[key] = McpToolListing(error=event.detail)
                return key
            case e.ResourceReady(checkout=Checkout() as checkout), _:
                self.checkout, self.host = checkout, resource.host
            case e.ResourceReleased(kind="worktree", fate="released" | "kept"), _:
                self.checkout = event.checkout
        return None
