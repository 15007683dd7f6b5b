"""Collects everything that the log records about each of an agent's tool calls."""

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
    """

    number: int
    step: int
    name: str
    arguments: JsonObject | str
    preset: str
    worktree: str | None
    judged: e.ToolJudged | None = None
    answer: e.ApprovalAnswered | None = None
    started: bool = False
    finished: e.ToolFinished | None = None
    position: int = 0
    time: str = ""


def recorded_calls(tables: ProjectionStore, entry: Entry) -> Iterator[RecordedCall]:
    """Yields an agent's tool calls in order, including outside providers' permission requests."""
    step: list[RecordedCall] = []
    earlier = asked = 0
    for record, agent in read_records(tables, entry):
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
            case e.ToolJudged() as judged:
                step[judged.call].judged = judged
            case e.ApprovalRequested(call=call):
                asked = call
            case e.ApprovalAnswered() as answered:
                step[asked].answer = answered
            case e.ToolStarted(call=call):
                step[call].started = True
                step[call].position, step[call].time = record.position, record.time
            case e.ToolFinished() as finished:
                ended = step[finished.call]
                ended.finished, ended.position, ended.time = finished, record.position, record.time
                # A provider's request has no `tool.started` event, so success counts as a start.
                ended.started |= finished.outcome == "ok"
    yield from step
