"""Folds the log into the rows that `rows.py` defines, from any position and in bounded memory."""

from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any, TypeVar

from pydantic_core import to_json

from ...domain import events as e
from ...domain import ids
from ...domain.errors import Damaged
from ...domain.events.codec import Record, Row, body_of, decode_row, is_blank, timestamp
from ...domain.values.base import JsonObject
from ...domain.values.messages import text_of
from ...domain.values.results import UNFINISHED
from ...domain.values.usage import NO_USAGE, Usage
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_preset
from ..tables import ProjectionStore, Selection, stream_rows
from ..views.branches import TreeCuts, from_source
from ..views.events import public_event
from ..views.waits import has_value
from .rows import (
    AgentTableRow,
    AnyRow,
    ArchivedRow,
    DecisionRow,
    EventRow,
    MessageRow,
    ModelCallRow,
    RunRow,
    ToolCallRow,
    WaitRow,
)

STREAMS_IN_MEMORY = 50_000
# The log accepts integers of any size, but a BIGINT column does not, so token counts are capped.
MOST_TOKENS = 2**63 - 1
USAGE_COUNTS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "estimated_calls",
)

_TimedRow = TypeVar("_TimedRow", RunRow, ModelCallRow, ToolCallRow, WaitRow)
_ANSWERS: dict[type[e.DomainEvent], tuple[str, str]] = {
    e.PlanApproved: ("plan", "allow"),
    e.PlanRefused: ("plan", "deny"),
    e.ShutdownApproved: ("shutdown", "allow"),
    e.ShutdownRefused: ("shutdown", "deny"),
}


class Tabulation:
    """Turns rows of the log into rows of the analytics tables.

    Use each instance within a single read transaction.
    """

    def __init__(self, tables: ProjectionStore) -> None:
        self._tables = tables
        self._streams: dict[str, _Stream] = {}
        self.model_of = lru_cache(1024)(self._read_model)
        self.cut_of = lru_cache(1024)(self._read_cut)

    def settled(self, row: Row) -> Iterator[AnyRow]:
        """Yields the final rows for one event: its `EventRow`, and any rows that it completes.

        Final rows never change. Pass the rows of the log in order, starting wherever the last
        export stopped.
        """
        try:
            record = decode_row(row)
        except Damaged:
            if is_blank(row) and (event := public_event(row)).hash:
                yield EventRow(*(getattr(event, column) for column in EventRow._fields))
            else:
                yield EventRow(row.position, None, row.stream, row.version, row.type, *(None,) * 6)
            return
        yield EventRow(
            row.position,
            record.root,
            row.stream,
            row.version,
            row.type,
            record.schema,
            record.time,
            record.commit,
            record.cause,
            record.hash,
            body_of(row).decode(),
        )
        if isinstance(erased := record.event, e.TreeErased):
            for spent in erased.archive.spent if erased.archive else ():
                yield ArchivedRow(record.root, record.time, **dict(spent))
        else:
            yield from self._stream(row.stream, record.root, row.version - 1).fold(record)

    def current(self, alive: Container[str] | None) -> Iterator[AnyRow]:
        """Yields the rows that may still change: every agent, and whatever has not ended."""
        for entry in Directory(self._tables).select(Selection()):
            yield _agent_row(entry, alive)
            yield from self.unfinished(entry)

    def unfinished(self, entry: Entry) -> Iterator[AnyRow]:
        """Yields the rows of one agent's run, calls and waits that have not ended."""
        if entry.run or entry.damage or (entry.imported and entry.status == "lost"):
            stream = self._stream(entry.id, entry.root, entry.version)
            if stream.run:
                yield stream.run._replace(**UNFINISHED.model_dump() if entry.imported else {})
            yield from filter(None, (stream.asking, *stream.calls.values(), *stream.waits.values()))

    def call_that_caused(self, record: Record) -> str | None:
        """Returns the id of the external loop's tool call that caused this event, if there is one.

        Such a call is recorded as a `call.made` event after the events that it caused, in the same
        commit.
        """
        for row in self._tables.log(record.position, 1, [e.CallMade.type]):
            with suppress(Damaged):
                if (made := decode_row(row)).commit == record.commit:
                    return _id_of(made)
        return None

    def _stream(self, agent_id: str, root: str, version: int) -> "_Stream":
        """Returns an agent's state at `version`, folding its events again if it is not cached."""
        if (stream := self._streams.pop(agent_id, None)) is None:
            cut = self.cut_of(root)
            stream = _Stream(agent_id, root, self, cut.position if cut else 0)
            rows = stream_rows(self._tables, agent_id) if version else ()
            for row in takewhile(lambda row: row.version <= version, rows):
                with suppress(Damaged):
                    deque(stream.fold(decode_row(row)), maxlen=0)
        self._streams[agent_id] = stream
        if len(self._streams) > STREAMS_IN_MEMORY:
            for oldest in list(islice(self._streams, STREAMS_IN_MEMORY // 10)):
                del self._streams[oldest]
        return stream

    def _read_cut(self, root: str) -> e.TreeBranched | None:
        with suppress(Damaged):
            return TreeCuts(self._tables, root).latest
        return None

    def _read_model(self, root: str, preset: str) -> str | None:
        with suppress(Damaged):
            return read_preset(self._tables, root, preset).model
        return None


@dataclass(slots=True)
class _Stream:
    """One agent's run and calls that are in progress, held as rows that have no ending yet.

    `asking` is the open model call, and `calls` holds the open tool calls by their index in the
    step. `recording` holds an external loop's open recorded steps by their key. `at_the_gate` is
    the index of the call for which approval was last requested. `begun` holds the indexes of the
    open tool calls that have started. In a branch, `cut` is the position of the last copied event.
    `waits` holds the open waits by their ids.
    """

    id: str
    root: str
    log: Tabulation
    cut: int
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

    def fold(self, record: Record) -> Iterator[AnyRow]:
        """Applies one event, and yields the rows that the event completes."""
        event = record.event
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
        where = (_id_of(record), self.id, self.root, self.run and self.run.id)
        taken = from_source(record, self.cut)
        return ModelCallRow(*where, step, attempt, self.model, record.time, from_source=taken)

    def _external_call(self, record: Record, name: str) -> ToolCallRow:
        where = (_id_of(record), self.id, self.root, None, None)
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
_FOLDS: dict[str, Callable[[_Stream, Record, e.DomainEvent], Iterator[AnyRow]]] = {
    **dict.fromkeys(("agent", "preset", "turn", "message"), _Stream._agent),
    "run": _Stream._run,
    **dict.fromkeys(("model", "context", "provider", "usage"), _Stream._model),
    **dict.fromkeys(("tool", "call", "record"), _Stream._tool),
    "wait": _Stream._wait,
    **dict.fromkeys(("hook", "approval", "plan", "shutdown"), _Stream._decision),
}


def _id_of(record: Record) -> str:
    return f"{record.stream}-v{record.version}"


def _ended(row: _TimedRow, record: Record, **ending: Any) -> _TimedRow:
    """Returns the row with its end time, its duration and the columns given in `ending`."""
    lasted = datetime.fromisoformat(record.time) - datetime.fromisoformat(row.started_at)
    return row._replace(ended_at=record.time, seconds=lasted.total_seconds(), **ending)


def _paid(call: ModelCallRow, usage: Usage) -> dict[str, Any]:
    """Returns a call's columns of tokens and cost. A branch pays for no call of its source."""
    return _tokens(NO_USAGE if call.from_source else usage)


def _tokens(usage: Usage) -> dict[str, Any]:
    counts = {name: max(0, min(getattr(usage, name), MOST_TOKENS)) for name in USAGE_COUNTS}
    return counts | {"cost_usd": usage.cost_usd}


def _json(arguments: JsonObject | str) -> str:
    return to_json(arguments).decode()


def _agent_row(entry: Entry, alive: Container[str] | None) -> AgentTableRow:
    shown = entry.shown(alive)
    same = {name: getattr(shown, name) for name in AgentTableRow._fields if hasattr(shown, name)}
    return AgentTableRow(
        **same, **_tokens(shown.usage), unanswered_calls=shown.usage.unanswered_calls
    )
