"""The kinds of resource that an agent can own outside the log, and their outcomes."""

from typing import Literal, TypeAlias

from .base import Value, added
from .changes import NewCommits
from .results import Worktree
from .tools import ToolSpec

Placement: TypeAlias = Literal["local", "process", "pane", "remote"]
ResourceKind: TypeAlias = Literal["worktree", "processes", "mcp", "process", "pane"]
ResourceFate: TypeAlias = Literal["released", "kept", "failed", "unreachable"]
# The placements that need a station, each with the kind of resource that its station is.
STATIONS: dict[str, ResourceKind] = {"process": "process", "pane": "pane"}


class Checkout(Value):
    """A git worktree that was made for an agent.

    `workspace` is the folder in the worktree that corresponds to the parent's workspace. `base` is
    the commit from which the worktree was made. `branch` was made with it, and `work_branch` is set
    if the agent left its work on another branch. `generation` counts the earlier worktrees that a
    user has removed with git.
    """

    path: str
    workspace: str
    branch: str
    base: str
    work_branch: str | None = added(None)
    generation: int = added(0)

    @property
    def shown(self) -> Worktree:
        """The worktree as a result shows it."""
        return Worktree(self.path, self.work_branch or self.branch)

    def with_work_on(self, branch: str) -> "Checkout":
        return self.model_copy(update={"work_branch": None if branch == self.branch else branch})


class ReleaseOutcome(Value):
    """The outcome of releasing a resource, or of failing to acquire it.

    `checkout` is set if a worktree still exists, and `commits` if git could list its new commits.
    """

    fate: ResourceFate
    detail: str | None = None
    checkout: Checkout | None = None
    commits: NewCommits | None = None


class McpToolListing(Value):
    """The tools that an MCP server offered, with its instructions, or why it offered none."""

    tools: tuple[ToolSpec, ...] = ()
    error: str | None = None
    instructions: str = added("")
