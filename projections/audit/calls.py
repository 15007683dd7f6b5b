"""Collects everything that the log records about each of an agent's tool calls."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from ...domain import events as e
from ...domain.values.base import JsonObject
from ..directory.entries import Entry
from ..resume import read_records
from ..tables import ProjectionStore


@dataclass(slots=True)
class RecordedCall:
    """One tool call, with its permission decision, its approval and its result.

    `number` counts the agent's calls from 0. `arguments` include any changes that hooks made.
    `position` and `time` are those of the call's result or, until then, of its start.

    `started_at` is the position at which the call last began to run, or 0. A call whose result a
    branch reuses does not run, so it has `started` only if the source began it before the cut.
    """

    number: int
    step: int
    name: str
    arguments: JsonObject | str
    preset: str
    worktree: str | None
    judged: e.ToolJudged | None = None
    answer: e.ApprovalAnswered | None = None
    started_at: int = 0
    finished: e.ToolFinished | None = None
    position: int = 0
    time: str = ""
    reused: bool = False

    @property
    def started(self) -> bool:
        return self.started_at > 0

    @property
    def withheld(self) -> bool:
        """Whether the call was refused or cancelled."""
        done = self.finished
        return bool(done and (done.refusal or done.outcome == "cancelled"))


def recorded_calls(
    tables: ProjectionStore, entry: Entry, until: int = sys.maxsize
) -> Iterator[RecordedCall]:
    """Yields an agent's tool calls in order, as they stood at the position `until`.

    An outside provider's request for permission counts as a call.
    """
    step: list[RecordedCall] = []
    earlier = asked = 0
    for record, agent in read_records(tables, entry):
        if record.position > until:
            break
        match record.event:
            case e.ModelResponded() as response:
                yield from step
                earlier, preset = earlier + len(step), agent.open_turn.preset
                parts = [part for part in response.parts if part.type == "tool_call"]
                step = [
                    RecordedCall(at, response.step, p.name, p.arguments, preset, agent.worktree)
                    for at, p in enumerate(parts, earlier)
                ]
            case e.ProviderAsked(name=name, arguments=arguments) as request:
                yield from step
                earlier, preset = earlier + len(step), agent.open_turn.preset
                step = [
                    RecordedCall(earlier, request.step, name, arguments, preset, agent.worktree)
                ]
            case e.HookFinished(call=int(call), answer=answer) if answer.arguments is not None:
                step[call].arguments = answer.arguments
            case e.PresetAdapted(preset=preset):
                for unfinished in (each for each in step if not each.finished):
                    unfinished.preset = preset
            case e.AgentBranched(turn_preset=changed):
                for unfinished in (each for each in step if not each.finished):
                    unfinished.preset = changed or unfinished.preset
                    if not unfinished.started:  # It passes the gate again.
                        unfinished.judged = unfinished.answer = None
            case e.ToolJudged() as judged:
                step[judged.call].judged = judged
            case e.ApprovalRequested(call=call):
                asked = call
            case e.ApprovalAnswered() as answered:
                step[asked].answer = answered
            case e.ToolStarted(call=call, reused=reused):
                begun = step[call]
                begun.position, begun.time = record.position, record.time
                begun.reused = reused is not None
                if not begun.reused:
                    begun.started_at, begun.worktree = record.position, agent.worktree
            case e.ToolFinished() as finished:
                ended = step[finished.call]
                ended.finished, ended.position, ended.time = finished, record.position, record.time
                ended.reused = finished.reused is not None
                # A provider's request has no `tool.started` event, so success counts as a start.
                if finished.outcome == "ok" and not (ended.started or ended.reused):
                    ended.started_at = record.position
    yield from step
