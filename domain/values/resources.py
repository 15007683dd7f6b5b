"""What an agent can own outside the log."""

from typing import Literal, TypeAlias

from .base import Value
from .results import Worktree
from .tools import ToolSpec

Placement: TypeAlias = Literal["local", "process", "pane", "remote"]
ResourceKind: TypeAlias = Literal["worktree", "processes", "mcp", "process", "pane"]
ResourceFate: TypeAlias = Literal["released", "kept", "failed", "unreachable"]
# The placements for which an engine is started, each also the kind of that resource.
STATIONS: dict[str, ResourceKind] = {"process": "process", "pane": "pane"}


class Checkout(Value):
    """A git worktree. `workspace` is the folder in it that stands for the parent's workspace.

    `base` is the commit that it began at.
    """

    path: str
    workspace: str
    branch: str
    base: str

    @property
    def shown(self) -> Worktree:
        return Worktree(self.path, self.branch)


class ReleaseOutcome(Value):
    """What became of a resource. `checkout` is a worktree that is still there."""

    fate: ResourceFate
    detail: str | None = None
    checkout: Checkout | None = None


class McpToolListing(Value):
    """The tools that an MCP server offered, or why it offered none."""

    tools: tuple[ToolSpec, ...] = ()
    error: str | None = None
