"""Reads from the event that is due in a replay what a branch took from its source."""

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.aggregates.open_calls import OpenCall
from ...domain.decisions.context import RecordedRequest
from ...domain.presets.preset import Preset
from .recorded_commit import RecordedCommit
from .recorded_waits import reused_closing


class RecordedReuse:
    """A `SourceRecord` that has an outcome exactly if the due intent is marked as reused."""

    def __init__(self, commit: RecordedCommit) -> None:
        self._commit = commit

    def answer(self, agent: Agent, preset: Preset) -> RecordedRequest | None:
        match self._due_for(agent):
            case e.ModelRequested(reused=int(position), cut=cut):
                return RecordedRequest(position, cut)
            case e.ProviderStarted(reused=int(position)):
                return RecordedRequest(position)
        return None

    def result(self, agent: Agent, call: OpenCall, preset: Preset) -> int | None:
        return due.reused if isinstance(due := self._due_for(agent), e.ToolStarted) else None

    def permission(self, agent: Agent, call: OpenCall) -> int | None:
        return due.reused if isinstance(due := self._due_for(agent), e.ToolJudged) else None

    def hook_answer(self, agent: Agent) -> int | None:
        return due.reused if isinstance(due := self._due_for(agent), e.HookStarted) else None

    def wait_outcome(
        self, agent: Agent, call: OpenCall, preset: Preset, key: str
    ) -> e.WaitClosed | None:
        return reused_closing(self._commit, agent, key)

    def _due_for(self, agent: Agent) -> e.DomainEvent | None:
        remaining = self._commit.remaining
        return remaining[0].event if remaining and remaining[0].stream == agent.id else None
