"""The interfaces through which a decision reads state and emits events.

A decision is a plain function whose first argument is a context. A function that only reads takes a
`QueryContext`. A function that emits events takes a `DecisionContext`, and the engine calls it on
the latest state while it holds the lock of the agent's tree. Other trees may change in the
meantime, so a decision must read and write only that tree.

Every decision makes all its checks before it emits its first event, so a refusal leaves no event
behind. A refusal therefore costs the engine no rollback of its transaction.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from ..aggregates.agent import Agent
from ..aggregates.open_calls import OpenCall
from ..events import Cut, DomainEvent, WaitClosed
from ..presets.preset import Preset
from ..values.authority import Layer
from ..values.base import JsonObject
from ..values.results import Ending, Worktree
from ..values.subjects import Folders, Subject
from ..values.team_messages import Envelope
from ..values.tools import ToolSpec
from ..values.usage import Budget, Usage
from ..versions.decision_rules import DecisionRules
from .toolsets import Toolset

EngineKind: TypeAlias = Literal["program", "station", "worker"]
Scope: TypeAlias = Literal["children", "descendants"]


class AgentSummary(Protocol):
    """The facts about an agent that are known without loading its events.

    They include the totals of the agent's subtree, which budgets are checked against. A descendant
    is live while it has a run. The directory projection implements this protocol.
    """

    id: str
    parent: str | None
    depth: int
    label: str
    budget: Budget | None
    deadline: float | None
    descendants: int
    live_descendants: int
    resting_descendants: int
    # How many live descendants hold no place under this agent's budget, and how many of those wait
    # in this agent's own queue.
    placeless_descendants: int
    queue_length: int
    # When the current run began, in Unix seconds. This is kept only for a background child.
    run_began: float
    tree_usage: Usage
    run_usage: Usage
    worktree: Worktree | None
    run_worktrees: tuple[Worktree, ...]
    stopping: bool
    # Whether the agent leads an open team.
    leads: bool
    # Whether the agent is a teammate whose plan has not been approved yet.
    planning: bool
    damage: str | None
    # A root's metadata, and the id of the preset that it was last given. A child has neither.
    metadata: JsonObject
    preset: str
    in_branch: bool
    # For a branch's root, the version of its `tree.branched` event, and otherwise 0.
    branched_at: int
    # In a branch: what the source paid for the answers that the subtree has reused, and whether
    # any agent of the subtree has done something that the source did not.
    tree_reused: Usage
    subtree_has_left_source: bool

    @property
    def activity(self) -> str: ...


class ModelWait(NamedTuple):
    """Why a model call may not be made now. If `is_hopeless`, the run has waited long enough."""

    reason: str
    is_hopeless: bool = False


class RecordedRequest(NamedTuple):
    """Where a branch's source has the answer to a request, and what it summarised, if anything."""

    position: int
    cut: Cut | None = None


class SourceRecord(Protocol):
    """What a branch's source did after the cut. An answer is a position in the source."""

    def answer(self, agent: Agent, preset: Preset) -> RecordedRequest | None:
        """Finds the answer to the request that the agent would now give its model or provider."""

    def result(self, agent: Agent, call: OpenCall, preset: Preset) -> int | None:
        """Finds the result that the call takes instead of running."""

    def permission(self, agent: Agent, call: OpenCall) -> int | None:
        """Finds where the source began this call of one of Retinue's own tools."""

    def hook_answer(self, agent: Agent) -> int | None:
        """Finds the answer of the `Stop` hooks that are due."""

    def wait_outcome(
        self, agent: Agent, call: OpenCall, preset: Preset, key: str
    ) -> WaitClosed | None:
        """Finds how the call's wait with this key ended. The event is marked as reused."""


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


class Environment(Protocol):
    """The facts that a decision needs and the log does not hold: this machine and this program.

    A running engine answers from its models, its tools and the file system. A replay answers from
    the recorded events, so that the decision comes out as it did at the time.
    """

    @property
    def host(self) -> str:
        """The name of this machine."""

    def reaches(self, folder: str) -> bool:
        """Whether the folder exists on this machine."""

    def is_supplied(self, root: str) -> bool:
        """False while the program's `for_root` has yet to answer, so that `missing` would wait."""

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        """The models, tools and folders that this engine lacks to run an agent with the preset."""

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        """What is lacking to run the agent in the process, pane or worker that the preset names."""

    def missing_for_call(self, root: str, preset: Preset, tool: ToolSpec | None) -> str | None:
        """What this engine lacks for one new call of a branch: the tool, or else the model."""

    def unpriced(self, root: str, model: str) -> Sequence[str]:
        """The names of the model's endpoints whose responses come with no cost."""

    def argument_problem(self, root: str, tool: ToolSpec, arguments: JsonObject) -> str | None:
        """The error with which the tool would turn these arguments down, if it would."""

    def has_approver(self) -> bool:
        """Whether the program gave this engine a function that answers requests for approval."""

    def relays(self, preset: Preset) -> bool:
        """Whether requests for approval go to the approver of another process."""

    def managed(self) -> Sequence[Layer]:
        """The managed policy that this machine has now."""

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, folders: Folders
    ) -> Sequence[Subject]:
        """The paths or commands of a call, as the file system and the shell would resolve them."""

    def with_own_objects(self, root: str, preset: Preset, of_root: Preset) -> Preset:
        """The preset as `presets.own_objects` marks it for its root, or the same object."""

    def adapted(self, agent: Agent, preset: Preset) -> Preset:
        """The preset as `presets.deploys` adapts it to this engine's code, or the same object."""

    def as_recorded(self, root: str, preset: Preset) -> Preset:
        """The preset to store for a new child.

        A running engine returns its argument. A replay returns the recorded preset if the two
        differ only in wording, because later events repeat the recorded preset's id.
        """


class QueryContext(Protocol):
    """Read access to the agents and events of the store, and to the engine that is asking."""

    now: float
    engine: str
    engine_kind: EngineKind

    @property
    def environment(self) -> Environment: ...

    def agent(self, agent_id: str) -> Agent:
        """The agent's aggregate, loaded if need be. Raises `NotFound` or `Damaged`."""

    def find(self, agent_id: str) -> AgentSummary | None: ...

    def root_named(self, name: str) -> AgentSummary | None: ...

    def lineage(self, agent_id: str) -> Sequence[AgentSummary]:
        """The agent, then its ancestors up to the root."""

    def wakeable(self, agent_id: str) -> Iterable[AgentSummary]:
        """The descendants that have a run or could get one, in pre-order."""

    def below(
        self, agent_id: str, scope: Scope, after: str | None, limit: int, *, continuable: bool
    ) -> Sequence[AgentSummary]:
        """One page of the agent's children or descendants, starting after the agent `after`."""

    def first_in_queue(self, holder: str) -> AgentSummary | None:
        """The descendant that is next to get a place under the budget of the agent `holder`."""

    def event(self, stream: str, version: int) -> DomainEvent | None: ...

    def indexed_event(self, stream: str, name: str) -> DomainEvent | None:
        """The event of the stream that has this key. `events.index_keys` makes the keys."""

    def preset(self, root: str, preset_id: str) -> Preset: ...


class DecisionContext(QueryContext, Protocol):
    """A `QueryContext` that can also emit events. Reads see every event emitted so far."""

    rules: DecisionRules
    # True while the engine is closing. It then winds halted runs down, and starts no new work.
    draining: bool

    @property
    def listener(self) -> LifecycleListener: ...

    @property
    def source(self) -> SourceRecord: ...

    def emit(self, agent: Agent, event: DomainEvent) -> None:
        """Applies the event to the agent at once, and adds the event to the commit."""

    def newly_settled(self, agent: Agent) -> Collection[str] | None:
        """The descendants whose watching calls may be over since this was last asked for the agent.

        None means that any of them may be.
        """

    def admit_model_call(self, agent: Agent, preset: Preset) -> ModelWait | None:
        """Returns None if the agent may call its model now.

        Otherwise the engine advances the agent again when the agent's turn has come.
        """

    def seconds_in_line(self, agent: Agent) -> float:
        """How long the agent's call waited for its turn while the vendor was accepting others."""

    def summary_boundary(self, agent: Agent, toolset: Toolset) -> Cut | None:
        """The part of the transcript to summarise before the agent's next step, if any."""

    def fingerprint(self, agent: Agent, toolset: Toolset, cut: Cut | None) -> str:
        """A digest of the model request that the agent would make now."""

    def request_size(self, agent: Agent, toolset: Toolset, cut: Cut | None) -> int:
        """An estimate of the size of that request, in tokens."""
