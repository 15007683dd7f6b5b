"""Says in a few words what an agent is doing now, and since when."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.values.base import JsonObject
from ..directory.entries import Entry
from ..resume import SNAPSHOT_EVERY, fold, read_record, read_snapshot
from ..tables import ProjectionStore, stream_rows

SUBJECT_CHARACTERS = 300
# The arguments that best describe a call, in order of preference.
_TELLING_ARGUMENTS = ("command", "file_path", "pattern", "description", "url", "query", "title")
# A run starts within a few events of the end of the run before it, unless much mail came between.
_EVENTS_BEFORE_A_RUN = 32


class Doing(NamedTuple):
    """What an agent is doing: a state such as `thinking`, or the name of the tool that it runs.

    `detail` continues the phrase, and may hold text from a model. `since` is in Unix seconds.
    """

    state: str
    detail: str = ""
    since: float | None = None
    is_tool: bool = False


@dataclass(slots=True)
class FollowedAgent:
    """An agent's state, which is kept up to date by reading only the agent's new events."""

    agent: Agent
    # The root's workspace. Paths are shown relative to it, or to the agent's worktree.
    project: str | None = None
    # When the current or the last run began and ended.
    began: float | None = None
    ended: float | None = None
    # The latest call of this turn. Most calls end too soon to be seen while they run.
    last_call: str = ""
    # The version of the event that began the current work, and that event's time.
    _dated: tuple[int, float | None] = (0, None)

    def catch_up(self, tables: ProjectionStore, entry: Entry) -> None:
        """Reads the new events, from a snapshot if there are many. Raises `Damaged`."""
        if entry.version - self.agent.version >= SNAPSHOT_EVERY:
            self._skip_to_snapshot(tables)
        for row in stream_rows(tables, entry.id, self.agent.version, entry.version):
            record = fold(self.agent, row)
            self._note(record.event, record.time)

    def work(self, tables: ProjectionStore) -> Doing:
        """What the agent is doing, given that its activity is `running`."""
        agent, turn = self.agent, self.agent.turn
        if agent.run and agent.run.hook_at:
            return Doing("running hooks", since=self._time_of(tables, agent.run.hook_at))
        for resource in agent.ledger.unsettled():
            state = "cleaning up" if resource.state == "releasing" else "preparing"
            detail = "its worktree" if resource.kind == "worktree" else ""
            return Doing(state, detail, self._time_of(tables, resource.at))
        if turn is None:
            return Doing("running")
        if calls := [call for call in turn.running.values() if not call.is_waiting]:
            first, others = calls[0], f"(+{len(calls) - 1:,} more) " if calls[1:] else ""
            since = self._time_of(tables, first.started_at)
            return Doing(first.name, others + self._subject(first.arguments), since, is_tool=True)
        if agent.awaits_provider:
            return Doing("working", self.last_call and f"· {self.last_call}")
        since = self._time_of(tables, turn.requested_at)
        if turn.cut:
            return Doing("summarising", since=since)
        return Doing("thinking", self.last_call and f"after {self.last_call}", since)

    def call_to_approve(self) -> str:
        call = self.agent.due_call
        return self._in_words(call.name, call.arguments) if call else ""

    def _skip_to_snapshot(self, tables: ProjectionStore) -> None:
        snapshot = read_snapshot(tables, self.agent.id)
        if snapshot is None or snapshot.version <= self.agent.version:
            return
        self.agent, self.began, self.ended, self.last_call = snapshot, None, None, ""
        if snapshot.run:
            after = snapshot.run_ended_at
            rows = stream_rows(tables, snapshot.id, after, after + _EVENTS_BEFORE_A_RUN)
            for start in islice((row for row in rows if row.type == e.RunStarted.type), 1):
                self.began = self._time_of(tables, start.version)

    def _note(self, event: e.DomainEvent, time: str) -> None:
        match event:
            case e.RunStarted(continues=None):
                self.began, self.ended = _seconds(time), None
            case e.RunEnded():
                self.ended = _seconds(time)
            case e.TurnStarted():
                self.last_call = ""
            case e.ToolStarted() if call := self.agent.open_turn.running.get(event.call):
                self.last_call = self._in_words(call.name, call.arguments)
            case e.ProviderProgressed(part=part) if part and part.type == "tool_call":
                self.last_call = self._in_words(part.name, part.arguments)
            case e.ProviderAsked():
                self.last_call = f"asked for {self._in_words(event.name, event.arguments)}"

    def _time_of(self, tables: ProjectionStore, version: int) -> float | None:
        if version != self._dated[0]:
            record = read_record(tables, self.agent.id, version)
            self._dated = version, _seconds(record.time) if record else None
        return self._dated[1]

    def _in_words(self, tool: str, arguments: JsonObject | str) -> str:
        return f"{tool} {self._subject(arguments)}".rstrip()

    def _subject(self, arguments: JsonObject | str) -> str:
        """The argument that says most about a call. For an unknown tool, that is the first text."""
        if isinstance(arguments, str):
            return ""
        candidates = (*map(arguments.get, _TELLING_ARGUMENTS), *arguments.values())
        text = next((each for each in candidates if each and isinstance(each, str)), "")
        if folder := self.agent.worktree or self.project:
            text = text.removeprefix(f"{folder}/")
        return text[:SUBJECT_CHARACTERS]


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
