"""The `Environment` of a replay, which works out from the record what the machine was like."""

from collections.abc import Sequence
from itertools import islice

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.branches import LACKS
from ...domain.decisions.context import ModelWait
from ...domain.decisions.toolsets import Toolset
from ...domain.errors import MissingDependency
from ...domain.events.codec import Record
from ...domain.presets.preset import Preset
from ...domain.values.authority import Layer
from ...domain.values.base import JsonObject
from ...domain.values.results import Ending
from ...domain.values.subjects import Folders, Subject
from ...domain.values.tools import ToolSpec
from ..commit.conversation_cache import ConversationCache
from ..commit.store_view import StoreView
from .recorded_commit import RecordedCommit

# The causes of the events that the agent loop emits.
_OF_THE_LOOP = ("advance", "action")


class RecordedEnvironment:
    """An environment that gives each answer which leads to the event that is due.

    The log does not hold which models or folders the recorded engine had. It does hold the events
    that depended on them, and the answer can be read from those events.
    """

    def __init__(self, commit: RecordedCommit, view: StoreView) -> None:
        self._commit, self._view = commit, view

    def before_transaction(self) -> None:
        """Does nothing, because a replay reads nothing from the machine."""

    @property
    def host(self) -> str:
        return due.host if isinstance(due := self._commit.due, e.ResourceAcquired) else ""

    def reaches(self, folder: str) -> bool:
        return True

    def is_supplied(self, root: str) -> bool:
        return True

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        match self._commit.due:
            case e.RunStarted(engine=None):
                return ["whatever the recorded engine lacked"]
            case (
                e.ToolFinished(refusal=MissingDependency.code, text=text)
                | e.CallMade(refusal=MissingDependency.code, text=str(text))
            ):
                raise MissingDependency(text.partition(": ")[2])
        return []

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        return self.missing("", preset)

    def missing_for_call(self, root: str, preset: Preset, tool: ToolSpec | None) -> str | None:
        match list(islice(self._commit.remaining, 1)):
            case [Record(event=e.RunDeclined(reason=reason), cause="advance" | "action")]:
                return reason.removeprefix(LACKS)
        return None

    def relays(self, preset: Preset) -> bool:
        return isinstance(due := self._commit.due, e.ApprovalRequested) and due.relayed

    def unpriced(self, root: str, model: str) -> Sequence[str]:
        return ()

    def admit_model_call(self, agent: Agent, preset: Preset) -> ModelWait | None:
        """A call waited if that is recorded next, and went on waiting while nothing else is."""
        record = self._commit.remaining[0] if self._commit.remaining else None
        is_due = record and record.stream == agent.id and record.cause in _OF_THE_LOOP
        match self._commit.due if is_due else None:
            case e.ModelDeferred(reason=reason):
                return ModelWait(reason)
            case e.RunHalted(ending=Ending(error_code="model_error", diagnostic=str(reason))):
                return ModelWait(reason, is_hopeless=True)
            case None if agent.open_turn.deferred:
                return ModelWait("")
        return None

    def seconds_in_line(self, agent: Agent) -> float:
        due = self._commit.due
        return due.seconds_in_line if isinstance(due, e.ModelFailed) else 0.0

    def argument_problem(self, root: str, tool: ToolSpec, arguments: JsonObject) -> str | None:
        return due.text if isinstance(due := self._commit.due, e.ToolFinished) else None

    def has_approver(self) -> bool:
        """False only if the run was released, or the agent loop went on to deny its request."""
        if self._commit.remaining and self._commit.remaining[0].cause == "rest":
            return False
        if not isinstance(self._commit.due, e.ApprovalAnswered):
            return True
        record = self._commit.remaining[0]
        return record.stream != self._commit.command_stream or record.cause not in _OF_THE_LOOP

    def managed(self) -> Sequence[Layer]:
        """The managed policy that the permission gate recorded for the call being decided."""
        if (due := self._commit.due) is None:
            return ()
        record = self._commit.remaining[0]
        if record.cause == "call":
            return self._commit.first(e.CallMade).managed
        if isinstance(due, e.ToolFinished):
            call = self._view.agent(record.stream).open_turn.running.get(due.call)
            due = call.judged if call else None
        return due.managed if isinstance(due, e.ToolJudged) else ()

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, folders: Folders
    ) -> Sequence[Subject]:
        return due.subjects if isinstance(due := self._commit.due, e.ToolJudged) else ()

    def with_own_objects(self, root: str, preset: Preset, of_root: Preset) -> Preset:
        return preset

    def adapted(self, agent: Agent, preset: Preset) -> Preset:
        """The recorded preset, if the agent's adaptation is due now or after that is stored."""
        match list(islice(self._commit.remaining, 2)):
            case [Record(event=e.PresetAdapted(preset=preset_id), stream=agent.id), *_]:
                return self._view.preset(agent.root, preset_id)
            case [
                Record(event=e.PresetStored() as stored),
                Record(event=e.PresetAdapted(), stream=agent.id),
            ]:
                return stored.preset
        return preset

    def as_recorded(self, root: str, preset: Preset) -> Preset:
        if isinstance(due := self._commit.due, e.PresetStored):
            recorded = due.preset
        else:
            recorded = self._view.preset(root, self._commit.first(e.AgentSpawned).preset)
        same = recorded == preset or self._commit.is_reworded(recorded, preset)
        return recorded if same else preset

    def summary_boundary(
        self, agent: Agent, toolset: Toolset, conversations: ConversationCache
    ) -> e.Cut | None:
        """The recorded boundary. It depends on a model's context size, which the log lacks."""
        return due.cut if isinstance(due := self._commit.due, e.ModelRequested) else None
