"""One agent's directory entry, as it is stored (`Entry`) and as users see it (`AgentRow`)."""

import json
import math
from collections.abc import Container
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_type_hints

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ...domain.events import MODES, AgentMode, Route
from ...domain.ids import digest
from ...domain.values.base import JsonObject
from ...domain.values.results import Status, StopReason, Worktree
from ...domain.values.usage import NO_USAGE, Budget, Usage
from ..tables import EntryRow, due_text
from .waits import WaitSummary

Activity: TypeAlias = Literal[
    "queued",
    "running",
    "waiting",
    "awaiting-approval",
    "awaiting-answer",
    "sleeping",
    "ready",
    "done",
    "stranded",
]

# Each entry has a path, and sorting by path lists the agents in pre-order. A root's path is its
# creation time followed by the start of its id. A child's path is its parent's path followed by the
# child's ordinal.
ROOT_PATH_LENGTH = 28
STEP_LENGTH = 8
# `waiting_for` begins with this while a run waits for its turn to call its model.
ITS_MODEL = "its model: "
# The time at which a resting run is due if it has no deadline.
NEVER = 1e12


@dataclass(frozen=True, slots=True)
class AgentRow:
    """A summary of one agent, as shown in listings.

    `status`, `stop_reason` and `diagnostic` describe the latest run that ended, with two
    exceptions. If the agent's record is damaged, its activity is `done` and `diagnostic` says what
    is wrong. If an engine could not take the agent's run, `diagnostic` says what that engine
    lacks.

    `waiting_for` says why the run is held up: it waits for its model, for a place under
    `max_running`, for an answer, a signal or the end of a sleep, or for an engine that has what it
    or one of its descendants needs.

    `started_at` and `updated_at` are the times of the agent's first and last events, written as in
    `Event.time`. For a root, `updated_at` covers the whole tree. Only a root has `metadata`.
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
    waiting_for: str | None = None
    started_at: str = ""
    updated_at: str = ""
    metadata: JsonObject = field(default_factory=dict, hash=False)


@dataclass(slots=True)
class Entry:
    """What the directory knows about one agent: its identity, its current run and its totals.

    `version` and `hash` are those of the agent's last event. `damage` says why the agent's record
    cannot be used, if it cannot. Entries are stored as JSON, so changing a field changes the
    version of the projections (see `layouts.py`).
    """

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
    started_at: str = ""
    updated_at: str = ""
    metadata: JsonObject = field(default_factory=dict)
    # The folder in which an imported agent began, or the workspace that a root was first given.
    project: str | None = None
    git_branch: str | None = None
    # For a root, the id of the preset that it was last given.
    preset: str = ""
    # The id of the earlier attempt that this child retries or resumes.
    retry_of: str | None = None
    # Whether the tree is a branch, and for its root, the version of the `tree.branched` event.
    in_branch: bool = False
    branched_at: int = 0
    # Whether the agent, or any agent of its subtree, has done something that the source did not.
    has_left_source: bool = False
    subtree_has_left_source: bool = False
    # What the source paid for the answers that the subtree has reused.
    tree_reused: Usage = NO_USAGE

    run: str | None = None
    engine: str | None = None
    # While the run is lent to a station, this is the engine that lent it.
    lender: str | None = None
    # Why an engine has not taken the run. Then how many descendants have such a reason, and the
    # latest of those reasons.
    declined: str | None = None
    declined_descendants: int = 0
    declined_below: str | None = None
    suspended: bool = False
    # While the run rests: the Unix time at which to wake it, which is 0 once it has work.
    due: float | None = None
    halting: bool = False
    # This is true while a model call or an outside provider is in progress.
    asking: bool = False
    retrying: bool = False
    # While the next model call waits for its turn or for a retry, this says why.
    delay: str | None = None
    # The nearest ancestor under whose `max_running` the run holds no place. The run then holds none
    # under any further ancestor either. `ticket` sorts the run in that ancestor's queue.
    placeless_under: str | None = None
    ticket: str | None = None
    # When a background child's run began, in Unix seconds.
    run_began: float = 0
    running_calls: list[int] = field(default_factory=list)
    # The run waits for these: "hooks" while hooks run, and the id of each resource that is being
    # acquired or released.
    chores: list[str] = field(default_factory=list)
    approval: str | None = None
    waits: WaitSummary | None = None
    leads: bool = False
    planning: bool = False
    plan_request: str | None = None
    # This is true while the run is halting in a way that also stops the agent's descendants.
    stopping: bool = False
    # This is true if the agent was stopped and has received only notices since. Stopping the agent
    # again would then have no effect.
    stopped: bool = False
    status: Status | None = None
    stop_reason: StopReason | None = None
    diagnostic: str | None = None

    budget: Budget | None = None
    deadline: float | None = None
    descendants: int = 0
    live_descendants: int = 0
    resting_descendants: int = 0
    placeless_descendants: int = 0
    # How many runs are in this agent's queue for places, and how many have ever joined it.
    queue_length: int = 0
    tickets: int = 0
    usage: Usage = NO_USAGE
    tree_usage: Usage = NO_USAGE
    run_usage: Usage = NO_USAGE
    worktree: Worktree | None = None
    # A kept worktree that a later run could not use. It may still hold work.
    unusable_worktree: Worktree | None = None
    # These are the worktrees that were kept in the agent's subtree during the current run.
    run_worktrees: tuple[Worktree, ...] = ()

    @property
    def activity(self) -> Activity:
        """What the agent is doing according to the log, which cannot tell if the owner is alive."""
        if self.run is None:
            return (
                "done"
                if self.damage or self.imported or MODES[self.route] == "one-shot"
                else "ready"
            )
        if self.suspended:
            return "stranded"
        if (self.engine is None and self.due is None) or self.ticket:
            return "queued"
        if self.approval:
            return "awaiting-approval"
        if self.has_question:
            return "awaiting-answer"
        waiting = self.waits.by_call if self.waits else ()
        has_working_call = any(call not in waiting for call in self.running_calls)
        if self.asking or self.retrying or has_working_call or self.chores:
            return "running"
        return "sleeping" if self.waits and self.waits.by_kind.keys() == {"sleep"} else "waiting"

    @property
    def has_question(self) -> bool:
        return self.waits is not None and "question" in self.waits.by_kind

    def shown(self, alive: Container[str] | None) -> AgentRow:
        """Returns the entry as users see it. A run whose engine is dead is shown as `stranded`.

        `alive` holds the ids of the live engines. It is None for a view of the past.
        """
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
            waiting_for=self._lacking()
            or (None if orphaned or self.suspended else self.waiting_for()),
            started_at=self.started_at,
            updated_at=self.updated_at,
            metadata=deepcopy(self.metadata) if self.metadata else {},
        )

    def _lacking(self) -> str | None:
        if self.declined:
            return f"an engine that can run it: {self.declined}"
        return self.declined_below and f"an engine that can run {self.declined_below}"

    def waiting_for(self) -> str | None:
        """What a run that is not stranded is waiting for, if it is held up."""
        if self.ticket:
            return "a place under max_running"
        if self.delay:
            return f"{ITS_MODEL}{self.delay}"
        return self.waits.in_words() if self.waits else None

    def to_row(self) -> EntryRow:
        owner = self.run and ("" if self.suspended else self.engine or "")
        return EntryRow(
            self.id,
            self.root,
            self.parent or "",
            self.path,
            digest(self.label),
            owner if self.due is None else None,
            None if self.due is None else due_text(math.ceil(self.due * 1000)),
            int(self.route == "continuable"),
            int(bool(self.approval or self.plan_request)),
            int(self.has_question),
            self.ticket and f"{self.placeless_under}{self.ticket}",
            None if self.parent else self.updated_at,
            _CODEC.serializer.to_json(self, exclude_defaults=True),
        )

    @staticmethod
    def from_row(row: EntryRow) -> "Entry":
        """Decodes a stored entry. If its JSON is corrupt, returns an entry marked as damaged."""
        try:
            return Entry(**_stored_fields(row.state))
        except (ValidationError, TypeError):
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
# A stored entry leaves out most of its fields. Validating only the others, and letting the class
# fill in its defaults, takes a third less time than validating an `Entry` does.
_stored_fields = TypeAdapter[dict[str, Any]](
    TypedDict("StoredFields", get_type_hints(Entry), total=False)  # type: ignore[operator]
).validator.validate_json


def metadata_pairs(metadata: JsonObject) -> list[str]:
    """A digest of each key with its value. The order of the keys within a value does not matter."""
    return [digest(json.dumps(pair, sort_keys=True)) for pair in metadata.items()]


def root_path(root_id: str, time: str) -> str:
    return ("".join(filter(str.isdigit, time)) + root_id).ljust(ROOT_PATH_LENGTH, "0")[
        :ROOT_PATH_LENGTH
    ]


def end_of_tree(entry: Entry) -> str:
    """A path that sorts after every agent of the entry's tree, and before the next tree."""
    return f"{entry.path[:ROOT_PATH_LENGTH]}g"


def child_path(parent: Entry, ordinal: int) -> str:
    return f"{parent.path}{ordinal:0{STEP_LENGTH}x}"
