"""Builds the transcript and the permissions that the viewer shows for one agent.

Each piece carries the log position from which it is true, so the page can show the agent at any
moment without another request. The page's scripts read the field names.
"""

from dataclasses import dataclass, field

from ..domain import events as e
from ..domain.aggregates.agent import Agent
from ..domain.errors import Damaged
from ..domain.events.codec import Record
from ..domain.presets.preset import Preset
from ..domain.values.authority import Layer, PermissionMode
from ..projections.audit.explain import Capability, Origin, capabilities
from ..projections.directory.entries import Entry
from ..projections.resume import read_records
from ..projections.tables import ProjectionStore
from ..projections.views.branches import TreeCuts, branch_rules
from ..projections.views.calls import starter_of
from .engines import LastCommits
from .outages import Outages
from .transcript import TranscriptBuilder
from .transcript_lines import TranscriptLine


@dataclass(frozen=True, slots=True)
class Permissions:
    """An agent's model, permission rules and tools, as the Authority tab shows them."""

    preset: str
    model: str | None
    mode: PermissionMode
    max_depth: int
    definition: Origin | None
    layers: tuple[Layer, ...]
    capabilities: tuple[Capability, ...]
    branch_rules: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class OpenRequest:
    """A model call that has not ended, and whose text may be streaming."""

    position: int
    step: int
    attempt: int


@dataclass(slots=True)
class AgentDetails:
    """Everything that the viewer loads for one agent.

    `powers` lists each change of the agent's permissions with its position, and is empty for an
    imported agent. If an event cannot be read, `damage` says why, and the other fields cover only
    the earlier events.
    """

    started_by: str | None = None
    lines: list[TranscriptLine] = field(default_factory=list)
    powers: list[tuple[int, Permissions]] = field(default_factory=list)
    open_request: OpenRequest | None = None
    damage: str | None = None


class AgentDetailsReader:
    """Builds `AgentDetails` from agents' events, and caches one tree's cuts and presets."""

    def __init__(self, tables: ProjectionStore, last_commits: LastCommits) -> None:
        self._tables, self._last_commits = tables, last_commits
        self._cuts: dict[str, TreeCuts] = {}

    def of(self, entry: Entry) -> AgentDetails:
        details = AgentDetails()
        transcript = None
        try:
            cuts = self._cuts_of(entry.root)
            transcript = TranscriptBuilder(cuts, Outages(self._tables, self._last_commits))
            for record, agent in read_records(self._tables, entry):
                if entry.imported and isinstance(record.event, e.PresetChanged):
                    continue  # An import writes this event only to record the model.
                transcript.apply(record)
                details.open_request = _open_request(details.open_request, record)
                if isinstance(record.event, e.AgentSpawned):
                    details.started_by = starter_of(record.event)
                if isinstance(record.event, _CHANGES_PERMISSIONS) and not entry.imported:
                    powers = _permissions(agent, cuts.preset(agent.preset, record.position))
                    if not details.powers or details.powers[-1][1] != powers:
                        details.powers.append((record.position, powers))
        except Damaged as damage:
            details.damage = str(damage)
        details.lines = transcript.lines() if transcript else []
        return details

    def _cuts_of(self, root_id: str) -> TreeCuts:
        if root_id not in self._cuts:
            self._cuts = {root_id: TreeCuts(self._tables, root_id)}
        return self._cuts[root_id]


def _open_request(before: OpenRequest | None, record: Record) -> OpenRequest | None:
    match event := record.event:
        case e.ModelRequested(cut=None, reused=None):
            return OpenRequest(record.position, event.step, event.attempt)
        case e.ModelResponded() | e.ModelFailed() | e.RunEnded() | e.RunAbandoned():
            return None
    return before


def _permissions(agent: Agent, preset: Preset) -> Permissions:
    defined = preset.definition
    return Permissions(
        preset.id,
        preset.model,
        preset.strictest_mode,
        preset.max_depth,
        Origin(defined.name, defined.source, defined.path) if defined else None,
        preset.binding_layers,
        tuple(capabilities(agent, preset)),
        tuple(branch_rules(preset)),
    )


_CHANGES_PERMISSIONS = (
    e.AgentSpawned,
    e.PresetChanged,
    e.PresetAdapted,
    e.AgentBranched,
    e.TeammateJoined,
    e.MessageAccepted,
    e.TurnStarted,
    e.RunEnded,
)
