"""One agent's line in the directory, as it is stored and as users see it."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from ...domain.events import MODES, AgentMode, Route
from ...domain.ids import digest
from ...domain.values.results import Status, StopReason, Worktree
from ...domain.values.usage import NO_USAGE, Budget, Usage
from ..tables import EntryRow

Activity: TypeAlias = Literal[
    "queued", "running", "waiting", "awaiting-approval", "ready", "done", "stranded"
]

# A path sorts into pre-order: a root's is its creation time and the start of its id, and a child's
# is its parent's followed by its ordinal.
ROOT_PATH_LENGTH = 28
STEP_LENGTH = 8


@dataclass(frozen=True, slots=True)
class AgentRow:
    """`status`, `stop_reason` and `diagnostic` are those of the latest run that ended.

    An agent whose record is damaged is `done`, and its `diagnostic` says what is wrong. While a
    run waits that a worker has declined, it says why.
    """

    id: str
    parent_id: str | None
    root_id: str
    depth: int
    label: str
    agent_type: str | None
    mode: AgentMode
    provider: str | None
    placement: str
    activity: Activity
    status: Status | None
    stop_reason: StopReason | None
    has_children: bool
    usage: Usage
    worktree: Worktree | None
    external_id: str | None
    diagnostic: str | None


@dataclass(slots=True)
class Entry:
    id: str
    root: str
    path: str
    parent: str | None = None
    depth: int = 0
    route: Route = "root"
    label: str = ""
    agent_type: str | None = None
    provider: str | None = None
    placement: str = "local"
    external_id: str | None = None
    imported: bool = False
    version: int = 0
    hash: str = ""
    damage: str | None = None

    run: str | None = None
    engine: str | None = None
    lender: str | None = None
    declined: str | None = None
    suspended: bool = False
    halting: bool = False
    asking: bool = False
    retrying: bool = False
    running_calls: list[int] = field(default_factory=list)
    # The hooks and the resources that the run waits for.
    chores: list[str] = field(default_factory=list)
    approval: str | None = None
    leads: bool = False
    planning: bool = False
    plan_request: str | None = None
    stopping: bool = False
    # Stopped, and sent nothing since but notices: another stop has nothing to do here.
    stopped: bool = False
    status: Status | None = None
    stop_reason: StopReason | None = None
    diagnostic: str | None = None

    budget: Budget | None = None
    deadline: float | None = None
    descendants: int = 0
    live_descendants: int = 0
    usage: Usage = NO_USAGE
    tree_usage: Usage = NO_USAGE
    run_usage: Usage = NO_USAGE
    worktree: Worktree | None = None
    # Those that were kept in the subtree while the run has lasted.
    run_worktrees: tuple[Worktree, ...] = ()

    @property
    def activity(self) -> Activity:
        """As far as the log can tell. Whether the owner is still alive is not in it."""
        if self.run is None:
            return (
                "done"
                if self.damage or self.imported or MODES[self.route] == "one-shot"
                else "ready"
            )
        if self.engine is None:
            return "queued"
        if self.suspended:
            return "stranded"
        if self.approval:
            return "awaiting-approval"
        at_work = self.asking or self.retrying or self.running_calls or self.chores
        return "running" if at_work else "waiting"

    def shown(self, alive: Container[str] | None) -> AgentRow:
        """`alive` holds the engines that are, or is None for a view of the past."""
        orphaned = self.run and self.engine and alive is not None and self.engine not in alive
        return AgentRow(
            id=self.id,
            parent_id=self.parent,
            root_id=self.root,
            depth=self.depth,
            label=self.label,
            agent_type=self.agent_type,
            mode=MODES[self.route],
            provider=self.provider,
            placement=self.placement,
            activity="stranded" if orphaned else self.activity,
            status=self.status,
            stop_reason=self.stop_reason,
            has_children=self.descendants > 0,
            usage=self.usage,
            worktree=self.worktree,
            external_id=self.external_id,
            diagnostic=self.damage or self.declined or self.diagnostic,
        )

    def to_row(self) -> EntryRow:
        owner = self.run and ("" if self.suspended else self.engine or "")
        return EntryRow(
            self.id,
            self.root,
            self.parent or "",
            self.path,
            digest(self.label),
            owner,
            int(self.route == "continuable"),
            int(bool(self.approval or self.plan_request)),
            _CODEC.serializer.to_json(self, exclude_defaults=True),
        )

    @staticmethod
    def from_row(row: EntryRow) -> "Entry":
        try:
            return _CODEC.validate_json(row.state)
        except ValidationError:
            return Entry(
                row.id,
                row.root,
                row.path,
                parent=row.parent or None,
                depth=(len(row.path) - ROOT_PATH_LENGTH) // STEP_LENGTH,
                route="continuable" if row.continuable else "job" if row.parent else "root",
                damage=f"the directory entry of agent {row.id} is corrupt: run `retinue rebuild`",
            )


_CODEC = TypeAdapter(Entry)


def root_path(root_id: str, time: str) -> str:
    return ("".join(filter(str.isdigit, time)) + root_id).ljust(ROOT_PATH_LENGTH, "0")[
        :ROOT_PATH_LENGTH
    ]


def child_path(parent: Entry, ordinal: int) -> str:
    return f"{parent.path}{ordinal:0{STEP_LENGTH}x}"
