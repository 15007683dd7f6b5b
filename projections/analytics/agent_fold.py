"""Folds one agent's events into the rows of its runs, calls, waits, messages and decisions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, TypeVar

from pydantic_core import to_json

from ...domain import events as e
from ...domain import ids
from ...domain.events.codec import Record, timestamp
from ...domain.values.base import JsonObject
from ...domain.values.messages import text_of
from ...domain.values.usage import NO_USAGE, Usage
from ..views.branches import from_source
from ..views.waits import has_value
from .activity import TimedRow
from .rows import AnyRow, DecisionRow, MessageRow, ModelCallRow, RunRow, ToolCallRow, WaitRow

# The log accepts integers of any size, but a BIGINT column does not, so token counts are capped.
MOST_TOKENS = 2**63 - 1
USAGE_COUNTS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "estimated_calls",
)

_Row = TypeVar("_Row", RunRow, ModelCallRow, ToolCallRow, WaitRow)
_ANSWERS: dict[type[e.DomainEvent], tuple[str, str]] = {
    e.PlanApproved: ("plan", "allow"),
    e.PlanRefused: ("plan", "deny"),
    e.ShutdownApproved: ("shutdown", "allow"),
    e.ShutdownRefused: ("shutdown", "deny"),
}


class OutsideFacts(Protocol):
    """The facts about an agent that are not in the agent's own events."""

    def model_of(self, root: str, preset: str, /) -> str | None: ...

    def call_that_caused(self, record: Record, /) -> str | None: ...


@dataclass
class OpenRows:
    """One agent's run and calls that are in progress, held as rows that have no ending yet.

    `asking` is the open model call, and `calls` holds the open tool calls by their index in the
    step. `recording` holds an external loop's open recorded steps by their key. `at_the_gate` is
    the index of the call for which approval was last requested. `begun` holds the indexes of the
    open tool calls that have started. In a branch, `cut` is the position of the last copied event.
    `waits` holds the open waits by their ids. `version` is that of the last event that was folded.
    """

    id: str
    root: str
    cut: int
    version: int = 0
    parent: str | None = None
    parent_call: str | None = None
    preset: str = ""
    turn_preset: str = ""
    model: str | None = None
    run: RunRow | None = None
    output_is_whole: bool = False
    asking: ModelCallRow | None = None
    calls: dict[int, ToolCallRow] = field(default_factory=dict)
    begun: set[int] = field(default_factory=set)
    recording: dict[str, ToolCallRow] = field(default_factory=dict)
    at_the_gate: int = 0
    waits: dict[str, WaitRow] = field(default_factory=dict)


class AgentFold(OpenRows):
    """Folds one agent's events, starting from the rows that are open."""

    def __init__(self, start: OpenRows, log: OutsideFacts) -> None:
        super().__init__(**vars(start))
        self.log = log

    def unfinished(self, *, only_begun: bool = False) -> Iterator[TimedRow]:
        """Yields the rows of the run, the calls and the waits that have not ended."""
        calls = (row for index, row in self.calls.items() if index in self.begun or not only_begun)
        yield from filter(None, (self.run, self.asking, *calls, *self.waits.values()))

    def fold(self, record: Record) -> Iterator[AnyRow]:
        """Applies one event, and yields the rows that the event completes."""
        event, self.version = record.event, record.version
        if fold_event := _FOLDS.get(event.type.partition(".")[0]):
            yield from fold_event(self, record, event)

    def _agent(self, record: Record, event: e.DomainEvent) -> Iterator[AnyRow]:
        match event:
            case e.AgentSpawned(parent=parent, step=step, call=call):
                self.parent, self.preset = parent, event.preset
                if parent and step is not None and call is not None:
                    self.parent_call = ids.call_id(parent, step, call)
                elif record.cause == "call":
                    self.parent_call = self.log.call_that_caused(record)
            case e.PresetChanged():
                self.preset = event.preset
            case e.PresetAdapted():
                self.preset = event.preset if self.preset == self.turn_preset else self.preset
                self.turn_preset = event.preset
                self.model = self.log.model_of(self.root, event.preset)
            case e.AgentBranched():
                self._part_from_source(record, event)
            case e.TurnStarted():
                self.turn_preset = self.preset
                self.model = self.log.model_of(self.root, self.preset)
            case e.MessageAccepted(envelope=envelope):
                yield MessageRow(
                    event.id,
                    self.id,
                    self.root,
                    record.time,
                    event.kind,
                    envelope.type if envelope else None,
                    event.sender,
                    event.by,
                    text_of(event.parts),
                )

    def _part_from_source(self, record: Record, event: e.AgentBranched) -> None:
        """Takes the new presets, and hands the tool calls that have not begun to the branch."""
        self.preset = event.preset or self.preset
        if event.turn_preset:
            self.turn_preset = event.turn_preset
            self.model = self.log.model_of(self.root, event.turn_preset)
        for index in self.calls.keys() - self.begun:
            self._start_tool_call(record, index)
        for wait in self.waits.values():
            if wait.deadline:
                later = datetime.fromisoformat(wait.deadline).timestamp() + event.paused
                self.waits[wait.id] = wait._replace(deadline=timestamp(later))

    def _run(self, record: Record, event: e.DomainEvent) -> Iterator[AnyRow]:
        run = self.run
        match event:
            case e.RunStarted():
                started = (event.run, self.id, self.root, self.parent, self.parent_call)
                self.run = RunRow(*started, event.continues, record.time)
                if run and event.continues:
                    self.run = self.run._replace(output=run.output)
                else:
                    self.output_is_whole = False
            case e.RunAbandoned() if run:
                yield from self._end_request(record, "unanswered")
                yield _ended(run, record, status="abandoned", error_code=event.reason, output=None)
            case e.RunEnded() if run:
                self.run = None
                ending = event.model_dump(include={"status", "stop_reason", "error_code"})
                yield _ended(run, record, diagnostic=event.diagnostic, **ending)

    def _model(self, record: Record, event: e.DomainEvent) -> Iterator[AnyRow]:
        match event:
            case e.ModelRequested():
                self.asking = self._model_call(record, event.step, event.attempt)
            case e.ModelResponded():
                for row in self._end_request(
                    record, event.finish, event.usage, text_of(event.parts)
                ):
                    yield row._replace(answered_by=event.model)
                made = (part for part in event.parts if part.type == "tool_call")
                for index, call in enumerate(made):
                    self._open_tool_call(record, event.step, index, call.name, call.arguments)
            case e.ContextReplaced():
                for row in self._end_request(record, "summary", event.usage):
                    yield row._replace(output=event.summary, answered_by=event.model)
            case e.ModelFailed():
                yield from self._end_request(
                    record, "failed", event.usage or NO_USAGE, event.text, event.error
                )
            case e.ProviderAsked():
                self._open_tool_call(record, event.step, 0, event.name, event.arguments)
                self.begun.add(0)  # The call belongs to a provider that is already running.
            case e.ProviderProgressed(part=part):
                self._set_output(part.text if part and part.type == "text" else "")
            case e.ProviderFinished():
                self._set_output(event.text, partly=event.stop_reason != "completed")
        reports_usage = e.ProviderProgressed | e.ProviderFinished | e.UsageAdded
        if isinstance(event, reports_usage) and event.usage != NO_USAGE:
            row = self._model_call(record, None, None)
            row = row._replace(model=getattr(event, "model", None) or row.model)
            yield _ended(row, record, outcome="usage", **_paid(row, event.usage))

    def _tool(self, record: Record, event: e.DomainEvent) -> Iterator[AnyRow]:
        match event:
            case e.ToolJudged():
                yield self._decided(record, "gate", event.verdict, event.call, None, event.rule)
            case e.ToolStarted(call=index) if call := self.calls.get(index):
                self.begun.add(index)
                if event.attempt == 1 or call.from_source != from_source(record, self.cut):
                    self._start_tool_call(record, index)
            case e.ToolFinished() if call := self.calls.pop(event.call, None):
                call = call._replace(from_source=from_source(record, self.cut) or call.from_source)
                if event.arguments is not None:
                    call = call._replace(approved_arguments=_json(event.arguments))
                ending = {"outcome": event.outcome, "refusal": event.refusal, "result": event.text}
                yield _ended(call, record, run_id=self.run and self.run.id, **ending)
            case e.CallMade(refusal=refusal):
                call, arguments = self._external_call(record, event.name), _json(event.arguments)
                ending = {"outcome": "error" if refusal else "ok", "refusal": refusal}
                yield _ended(call, record, arguments=arguments, result=event.text, **ending)
            case e.RecordStarted(key=key, name=name):
                if call := self.recording.get(key):
                    yield _ended(call, record, outcome="unknown")
                self.recording[key] = self._external_call(record, name)
            case e.RecordFinished(error=error) if call := self.recording.pop(event.key, None):
                result = error or to_json(event.value).decode()
                yield _ended(call, record, outcome="error" if error else "ok", result=result)

    def _wait(self, record: Record, event: e.DomainEvent) -> Iterator[AnyRow]:
        taken = from_source(record, self.cut)
        match event:
            case e.WaitOpened(deadline=deadline):
                call = self.calls.get(event.call)
                where = event.id, self.id, self.root, ids.call_id(self.id, event.step, event.call)
                what = call.name if call else None, event.kind, event.text, event.child
                until = None if deadline is None else timestamp(deadline)
                self.waits[event.id] = WaitRow(*where, *what, until, record.time, from_source=taken)
            case e.WaitClosed(outcome=outcome) if wait := self.waits.pop(event.id, None):
                value = to_json(event.value).decode() if has_value(event.kind, outcome) else None
                ending = {"given_by": event.by, "value": value, "error": event.error}
                yield _ended(wait, record, outcome=outcome, from_source=taken, **ending)

    def _decision(self, record: Record, event: e.DomainEvent) -> Iterator[AnyRow]:
        match event:
            case e.HookFinished(answer=answer) if answer.verdict != "pass":
                yield self._decided(record, "hook", answer.verdict, event.call, None, answer.reason)
            case e.ApprovalRequested():
                self.at_the_gate = event.call
            case e.ApprovalAnswered(by=by, reason=reason):
                verdict = "allow" if event.approved else "deny"
                if event.arguments is not None and (call := self.calls.get(self.at_the_gate)):
                    changed = _json(event.arguments)
                    self.calls[self.at_the_gate] = call._replace(approved_arguments=changed)
                yield self._decided(record, "approval", verdict, self.at_the_gate, by, reason)
            case e.PlanApproved() | e.PlanRefused() | e.ShutdownApproved() | e.ShutdownRefused():
                yield self._decided(record, *_ANSWERS[type(event)], None, event.by, event.reason)

    def _model_call(self, record: Record, step: int | None, attempt: int | None) -> ModelCallRow:
        where = (id_of(record), self.id, self.root, self.run and self.run.id)
        taken = from_source(record, self.cut)
        return ModelCallRow(*where, step, attempt, self.model, record.time, from_source=taken)

    def _external_call(self, record: Record, name: str) -> ToolCallRow:
        where = (id_of(record), self.id, self.root, None, None)
        taken = from_source(record, self.cut)
        return ToolCallRow(*where, name, record.time, from_source=taken)

    def _end_request(
        self,
        record: Record,
        outcome: str,
        usage: Usage = NO_USAGE,
        text: str = "",
        error: str | None = None,
    ) -> Iterator[ModelCallRow]:
        """Ends the open model call, if there is one, and yields its row.

        A call that was open at a branch's cut is reused if the record answers it, and else copied.
        """
        asking, self.asking = self.asking, None
        self._set_output(text, partly=outcome == "failed")
        if asking:
            row = asking._replace(from_source=from_source(record, self.cut) or asking.from_source)
            yield _ended(
                row, record, outcome=outcome, output=text, error=error, **_paid(row, usage)
            )

    def _set_output(self, text: str, *, partly: bool = False) -> None:
        """Makes the text the run's output. Partial text never replaces a complete output."""
        if self.run and text.strip() and not (partly and self.output_is_whole):
            self.run, self.output_is_whole = self.run._replace(output=text), not partly

    def _open_tool_call(
        self, record: Record, step: int, index: int, name: str, arguments: JsonObject | str
    ) -> None:
        where = (ids.call_id(self.id, step, index), self.id, self.root, self.run and self.run.id)
        # A reused response does not make its calls reused, because some of them run again.
        taken = "copied" if record.position <= self.cut else None
        self.calls[index] = ToolCallRow(
            *where, step, name, record.time, arguments=_json(arguments), from_source=taken
        )
        self.begun.discard(index)

    def _start_tool_call(self, record: Record, index: int) -> None:
        taken = from_source(record, self.cut)
        self.calls[index] = self.calls[index]._replace(started_at=record.time, from_source=taken)

    def _decided(
        self,
        record: Record,
        kind: str,
        verdict: str,
        index: int | None,
        by: str | None,
        reason: str | None,
    ) -> DecisionRow:
        call = None if index is None else self.calls.get(index)
        call_id, tool = (call.id, call.name) if call else (None, None)
        where = (record.position, self.id, self.root, record.time)
        return DecisionRow(*where, kind, verdict, call_id, tool, by, reason)


# The key is the part of an event's type before the dot, such as "run" in `run.started`.
_FOLDS: dict[str, Callable[[AgentFold, Record, e.DomainEvent], Iterator[AnyRow]]] = {
    **dict.fromkeys(("agent", "preset", "turn", "message"), AgentFold._agent),
    "run": AgentFold._run,
    **dict.fromkeys(("model", "context", "provider", "usage"), AgentFold._model),
    **dict.fromkeys(("tool", "call", "record"), AgentFold._tool),
    "wait": AgentFold._wait,
    **dict.fromkeys(("hook", "approval", "plan", "shutdown"), AgentFold._decision),
}


def id_of(record: Record) -> str:
    return f"{record.stream}-v{record.version}"


def _ended(row: _Row, record: Record, **ending: Any) -> _Row:
    """Returns the row with its end time, its duration and the columns given in `ending`."""
    lasted = datetime.fromisoformat(record.time) - datetime.fromisoformat(row.started_at)
    return row._replace(ended_at=record.time, seconds=lasted.total_seconds(), **ending)


def _paid(call: ModelCallRow, usage: Usage) -> dict[str, Any]:
    """Returns a call's columns of tokens and cost. A branch pays for no call of its source."""
    return token_columns(NO_USAGE if call.from_source else usage)


def token_columns(usage: Usage) -> dict[str, Any]:
    counts = {name: max(0, min(getattr(usage, name), MOST_TOKENS)) for name in USAGE_COUNTS}
    return counts | {"cost_usd": usage.cost_usd}


def _json(arguments: JsonObject | str) -> str:
    return to_json(arguments).decode()
