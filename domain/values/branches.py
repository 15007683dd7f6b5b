"""What a branch is told when it is made, and how it marks what it takes from its source.

`engine/branches` explains how a branch works.
"""

from typing import Literal, TypeAlias

from pydantic import Field, PositiveFloat

from ..ids import digest
from .authority import Layer, Policy
from .base import JsonObject, Value, added
from .hooks import Hook
from .model_terms import Price
from .tools import ToolSpec
from .usage import NO_USAGE, Usage

BranchEffects: TypeAlias = Literal["ask", "run"]

# An intent that was open at the cut has this in place of the position of a recorded outcome.
OPEN_AT_THE_CUT = 0


class AgentChange(Value):
    """What one agent of a branch is given in place of what it had. None changes nothing.

    A change is `inherited` if the source is a branch that already had it.
    """

    agent: str
    label: str
    model: str | None = None
    instructions: str | None = None
    prompt: str | None = None
    model_settings: JsonObject | None = None
    inherited: bool = False

    def given(self) -> JsonObject:
        """The fields that change something."""
        return self.model_dump(exclude_none=True, exclude={"agent", "label", "inherited"})


class BranchTerms(Value):
    """The rules that bind every agent of a branch. Each preset in a branch holds them.

    `workspace` is the folder that the user named for the branch. `foreign_folders` are the source's
    workspaces, which the branch may not write to. If the source is not `trusted`, the branch may
    not read them either, and `dropped` holds the digests of the source's hooks, servers, providers
    and memories. `layers` are the restrictions that the user gave the branch. Calls of the `rerun`
    tools are made again, under the flags that those specs have, because a test wants to try them.
    """

    id: str
    effects: BranchEffects = "ask"
    reread: bool = False
    trusted: bool = True
    workspace: str | None = None
    foreign_folders: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()
    rerun: tuple[ToolSpec, ...] = added(())

    def owns(self, workspace: str | None) -> bool:
        """Whether the branch may write to this workspace.

        A program can open the branch again with another workspace. That one must not overlap a
        folder of the source.
        """
        if workspace is None or workspace == self.workspace:
            return workspace is not None
        own = workspace.rstrip("/") + "/"
        foreign = (each.rstrip("/") + "/" for each in self.foreign_folders)
        return not any(own.startswith(each) or each.startswith(own) for each in foreign)

    def rerun_as(self, tool: ToolSpec) -> ToolSpec | None:
        """The spec under which calls of this recorded tool are made again, if they are."""
        wanted = tool.owner, tool.builtin, tool.name
        return next((s for s in self.rerun if (s.owner, s.builtin, s.name) == wanted), None)

    def drops(self, setting: Value) -> bool:
        return bool(self.dropped) and digest_of(setting) in self.dropped


class BranchSettings(Value):
    """The settings that the user gave a branch. None of them changes what a model is sent."""

    policy: Policy | None = None
    hooks: tuple[Hook, ...] = ()
    env: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    prices: dict[str, Price] = Field(default_factory=dict)
    defer_approvals: bool = False
    approval_timeout: PositiveFloat | None = None


class Reused(Value):
    """The mark on an outcome that a branch took from its source, and did not pay for.

    `position` is that of the recorded outcome, which belongs to this `step` of the agent `stream`.
    `usage` is what the source paid for it.
    """

    position: int
    stream: str
    step: int
    usage: Usage = NO_USAGE


def digest_of(setting: Value) -> str:
    """The digest of a hook, a server, a provider or a memory. A hook's project is left out."""
    return digest(setting.model_dump_json(exclude={"project"}))
