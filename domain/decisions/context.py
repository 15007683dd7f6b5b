"""What a decision may look at and do.

A command is a function of a `DecisionContext`. It checks first and emits afterwards, so a refusal
leaves no event behind. The engine runs it at the head of the log, under the write lock.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, Protocol, TypeAlias

from ..aggregates.agent import Agent
from ..events import Cut, DomainEvent
from ..presets.preset import Preset
from ..values.authority import Layer
from ..values.base import JsonObject
from ..values.permission_rules import Subject
from ..values.results import Ending, Worktree
from ..values.team_messages import Envelope
from ..values.tools import ToolSpec
from ..values.usage import Budget, Usage
from ..versions.decision_rules import DecisionRules
from .toolsets import Toolset

EngineKind: TypeAlias = Literal["program", "station", "worker"]
Scope: TypeAlias = Literal["children", "descendants"]


class AgentSummary(Protocol):
    """What is known of an agent without loading it, including the totals of its subtree."""

    id: str
    parent: str | None
    depth: int
    label: str
    budget: Budget | None
    deadline: float | None
    descendants: int
    live_descendants: int
    tree_usage: Usage
    run_usage: Usage
    worktree: Worktree | None
    run_worktrees: tuple[Worktree, ...]
    stopping: bool
    # Whether it leads an open team, and whether it is a teammate whose plan is not approved yet.
    leads: bool
    planning: bool
    damage: str | None

    @property
    def activity(self) -> str: ...


class LifecycleListener(Protocol):
    """Rules that react to stops and to the ends of runs, within the same commit.

    Teams are built on this protocol, so that delegation needs to know nothing about them. In a tree
    that has no team, every method does nothing.
    """

    def agents_stopped(self, context: "DecisionContext", agents: Iterable[Agent]) -> None:
        """Called when a stop has reached these agents. Their runs may not have ended yet."""

    def run_ended(
        self, context: "DecisionContext", agent: Agent, ending: Ending
    ) -> Envelope | None:
        """Called before the run's result is delivered. Returns an envelope for the notice."""

    def capacity_changed(self, context: "DecisionContext", agent: Agent) -> None:
        """Called when the agent's tree may have room for more work: after a run or a new budget."""


class DecisionContext(Protocol):
    now: float
    engine: str
    engine_kind: EngineKind
    rules: DecisionRules
    # An engine that is closing finishes what is halting and starts nothing.
    draining: bool

    @property
    def listener(self) -> LifecycleListener: ...

    def agent(self, agent_id: str) -> Agent:
        """Raises `NotFound` or `Damaged`."""

    def find(self, agent_id: str) -> AgentSummary | None: ...

    def lineage(self, agent_id: str) -> Sequence[AgentSummary]:
        """The agent, then its ancestors up to the root."""

    def wakeable(self, agent_id: str) -> Iterable[AgentSummary]:
        """The descendants that have a run or could get one, in pre-order."""

    def below(
        self, agent_id: str, scope: Scope, after: str | None, limit: int, *, continuable: bool
    ) -> Sequence[AgentSummary]: ...

    def event(self, stream: str, version: int) -> DomainEvent | None: ...

    def indexed_event(self, stream: str, name: str) -> DomainEvent | None:
        """The event that `bookmarks.names` filed under this name."""

    def preset(self, root: str, preset_id: str) -> Preset: ...

    def as_recorded(self, root: str, preset: Preset) -> Preset:
        """The preset itself. Only a replay gives another: the record's form of the same."""

    def summary_boundary(self, agent: Agent, toolset: Toolset) -> Cut | None:
        """What must be summarised before the agent's next step, if anything."""

    def fingerprint(self, agent: Agent, toolset: Toolset, cut: Cut | None) -> str:
        """A digest of the request that the agent would make now."""

    def request_size(self, agent: Agent, toolset: Toolset, cut: Cut | None) -> int:
        """An estimate, in tokens."""

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        """What this engine lacks to run the preset."""

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        """What more it takes to run the preset where that is placed."""

    def relays(self, preset: Preset) -> bool:
        """Whether a request for approval is for another process to put to its approver."""

    def priced(self, root: str, model: str) -> bool: ...

    @property
    def host(self) -> str: ...

    def reaches(self, folder: str) -> bool: ...

    def has_approver(self) -> bool:
        """Whether this engine was given somebody to ask."""

    def managed(self) -> Sequence[Layer]:
        """Today's managed policy."""

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, workspace: str | None
    ) -> Sequence[Subject]:
        """The paths or commands of a call, as the file system and the shell would take them."""

    def emit(self, agent: Agent, event: DomainEvent) -> None:
        """Applies the event and adds it to the commit."""
