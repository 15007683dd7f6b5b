"""Collects everything that the log records about each of an agent's tool calls."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ...domain import events as e
from ...domain.events.codec import Record
from ...domain.values.base import JsonObject
from ..directory.entries import Entry
from ..resume import read_records
from ..tables import ProjectionStore
from .waits import RecordedWait, WaitHistory

Starter: TypeAlias = Literal["model", "tool", "program"]


@dataclass(frozen=True, slots=True)
class ChangedArguments:
    """An approver's change to the arguments of the tool call with the number `call`.

    `before` are the arguments that the approver was shown. `by` is None if a branch reused the
    result of a call that was changed in its source.
    """

    call: int
    tool: str
    position: int
    time: str
    by: str | None
    before: JsonObject | str
    after: JsonObject


@dataclass(slots=True)
class RecordedCall:
    """One tool call, with its permission decision, its approval and its result.

    `number` counts the agent's calls from 0. `arguments` include any changes that hooks and
    approvers made. `position` and `time` are those of the call's result or, until then, of its
    start, which a wait does not move.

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
    changed_arguments: tuple[ChangedArguments, ...] = ()
    wait_history: WaitHistory | None = None

    @property
    def waits(self) -> tuple[RecordedWait, ...]:
        return self.wait_history.all() if self.wait_history else ()

    @property
    def started(self) -> bool:
        return self.started_at > 0

    @property
    def withheld(self) -> bool:
        """Whether the call was refused or cancelled."""
        done = self.finished
        return bool(done and (done.refusal or done.outcome == "cancelled"))

    def change_arguments(self, record: Record, arguments: JsonObject, by: str | None) -> None:
        where = self.number, self.name, record.position, record.time
        self.changed_arguments += (ChangedArguments(*where, by, self.arguments, arguments),)
        self.arguments = arguments


def starter_of(header: e.AgentSpawned) -> Starter:
    """Who started an agent: its parent's model, the code of its parent's tool, or the program."""
    if header.call is None:
        return "program"
    return "model" if header.key is None else "tool"


def recorded_calls(
    tables: ProjectionStore, entry: Entry, until: int = sys.maxsize, *, cut: int = 0
) -> Iterator[RecordedCall]:
    """Yields an agent's tool calls in order, as they stood at the position `until`.

    An outside provider's request for permission counts as a call. Give a branch's `cut` to have
    the waits that were copied marked as such.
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
                    if unfinished.wait_history:
                        unfinished.wait_history.apply(record)
            case e.ToolJudged() as judged:
                step[judged.call].judged = judged
            case e.ApprovalRequested(call=call):
                asked = call
            case e.ApprovalAnswered() as answered:
                step[asked].answer = answered
                if answered.arguments is not None:
                    step[asked].change_arguments(record, answered.arguments, answered.by)
            case e.WaitOpened(call=call) | e.WaitClosed(call=call):
                waiting = step[call]
                history = waiting.wait_history or WaitHistory(waiting.number, waiting.name, cut)
                history.apply(record)
                waiting.wait_history = history
            case e.ToolStarted(call=call, reused=reused):
                begun = step[call]
                begun.reused = reused is not None
                if begun.reused or not begun.wait_history:
                    begun.position, begun.time = record.position, record.time
                if not begun.reused:
                    begun.started_at, begun.worktree = record.position, agent.worktree
            case e.ToolFinished() as finished:
                ended = step[finished.call]
                ended.finished, ended.position, ended.time = finished, record.position, record.time
                ended.reused = finished.reused is not None
                if ended.reused and finished.arguments is not None:
                    known = (each.after for each in ended.changed_arguments)
                    if finished.arguments not in known:
                        ended.change_arguments(record, finished.arguments, None)
                # A provider's request has no `tool.started` event, so success counts as a start.
                if finished.outcome == "ok" and not (ended.started or ended.reused):
                    ended.started_at = record.position
    yield from step
