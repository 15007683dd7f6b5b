"""Opens a span for each run, call and wait that one engine works on, and ends it when that ends.

A span cannot move between processes. If the engine gives a run up, because the run rests, moves or
is suspended, the run's spans end as unfinished. The engine that continues the run opens new ones.
"""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...domain import ids
from ...domain.events.codec import nanoseconds
from ...projections.analytics.activity import AgentActivity, AgentNames, TimedRow
from ...projections.analytics.rows import ModelCallRow, RunRow, ToolCallRow, WaitRow
from .conventions import SpanDescriber

# A child's run may start after the call that started the child has ended.
CALLS_REMEMBERED = 10_000
TRACE_CONTEXT = TraceContextTextMapPropagator()


class _OpenSpan(NamedTuple):
    """A span that has not ended, the row as it was when the span began, and the time it began."""

    span: Span
    row: TimedRow
    began: int


@dataclass(slots=True)
class _AgentSpans:
    """The open spans of one agent, by the ids of their rows.

    No span begins before `since`, when this engine took the run or the run changed its trace.
    `step` is the step of the latest tool call.
    """

    names: AgentNames
    traceparent: str | None
    inherited_trace: str | None
    since: int
    step: int = 0
    open: dict[str, _OpenSpan] = field(default_factory=dict)

    def of_kind(self, kind: type[TimedRow]) -> Span | None:
        return next((each.span for each in self.open.values() if type(each.row) is kind), None)


class LiveSpans:
    """The spans of one engine. `end` is given each span that is complete, with its end time."""

    def __init__(self, tracer: trace.Tracer, end: Callable[[Span, int], None]) -> None:
        self._tracer, self._end, self._describer = tracer, end, SpanDescriber("labels")
        self._agents: dict[str, _AgentSpans] = {}
        self._calls: dict[str, SpanContext] = {}

    def update(self, activity: AgentActivity, now: int) -> None:
        """Makes an agent's spans match what a transaction did."""
        spans = self._agents.pop(activity.agent_id, None)
        if spans or activity.taken_at or activity.is_owned:
            rows = [*activity.ended, *activity.open]
        else:  # The calls of an external loop have no run, so the engine that wrote them has them.
            rows = [row for row in activity.written if _is_outside_a_run(row)]
        if spans is None:
            since = nanoseconds(activity.taken_at) if activity.taken_at else 0
            rows = [row for row in rows if not _was_left_by_another_engine(row, since)]
            traces = activity.traceparent, activity.inherited_trace
            spans = _AgentSpans(activity.names, *traces, since)
        if activity.is_owned:
            self._agents[activity.agent_id] = spans
            if activity.traceparent != spans.traceparent:
                rows = self._change_trace(spans, activity.traceparent, rows, now)
        for row in sorted(rows, key=_outermost_first):
            if row.id not in spans.open:
                self._start(spans, row, activity.callers.get(row.id))
        self._finish_ended(spans, rows)
        if not activity.is_owned:
            self._leave_unfinished(spans, now)

    def of_work(self, agent_id: str, call: int | None) -> Span | None:
        """The span of a tool call or, without a call, of the agent's model call or else its run."""
        if (spans := self._agents.get(agent_id)) is None:
            return None
        if call is not None and (found := spans.open.get(ids.call_id(agent_id, spans.step, call))):
            return found.span
        return spans.of_kind(ModelCallRow) or spans.of_kind(RunRow)

    def close(self, now: int) -> None:
        while self._agents:
            self._leave_unfinished(self._agents.popitem()[1], now)

    def _change_trace(
        self, spans: _AgentSpans, traceparent: str | None, rows: list[TimedRow], now: int
    ) -> list[TimedRow]:
        """Ends the spans of one request, as the agent turns to a request of another trace.

        Returns the rows that belong to the new trace.
        """
        later = [row for row in rows if not (row.ended_at and row.id in spans.open)]
        began = [nanoseconds(row.started_at) for row in later if row.id not in spans.open]
        self._finish_ended(spans, rows)
        spans.since, spans.traceparent = min(began, default=now), traceparent
        self._leave_unfinished(spans, spans.since)
        return later

    def _start(self, spans: _AgentSpans, row: TimedRow, caller: contextvars.Context | None) -> None:
        described = self._describer.row(row, spans.names)
        began = max(nanoseconds(row.started_at), spans.since)
        span = self._tracer.start_span(
            described.name,
            _under_caller(caller) or self._parent_of(spans, row),
            SpanKind.CLIENT if described.is_client else SpanKind.INTERNAL,
            described.attributes,
            start_time=began,
        )
        spans.open[row.id] = _OpenSpan(span, row, began)
        if isinstance(row, ToolCallRow):
            spans.step, self._calls[row.id] = row.step or 0, span.get_span_context()
            if len(self._calls) > CALLS_REMEMBERED:
                del self._calls[next(iter(self._calls))]

    def _parent_of(self, spans: _AgentSpans, row: TimedRow) -> Context:
        if isinstance(row, RunRow):
            return self._parent_of_run(spans, row)
        parent_id = row.tool_call_id if isinstance(row, WaitRow) else row.run_id
        parent = spans.open.get(parent_id or "")
        span = parent.span if parent else spans.of_kind(RunRow)
        return trace.set_span_in_context(span, Context()) if span else Context()

    def _parent_of_run(self, spans: _AgentSpans, run: RunRow) -> Context:
        """The span that asked for the run's work, as far as this engine knows it."""
        if not spans.traceparent:
            call = self._calls.get(run.parent_call_id or "")
            parent = self._agents.get(run.parent_id or "")
            parents_run = parent.of_kind(RunRow) if parent else None
            # A follow-up may come from a later request of the parent, which has another trace.
            trace_id = parents_run.get_span_context().trace_id if parents_run else None
            if call and trace_id in (None, call.trace_id):
                return trace.set_span_in_context(NonRecordingSpan(call), Context())
            if parents_run:
                return trace.set_span_in_context(parents_run, Context())
        header = {"traceparent": spans.traceparent or spans.inherited_trace or ""}
        return TRACE_CONTEXT.extract(header, Context())

    def _finish_ended(self, spans: _AgentSpans, rows: list[TimedRow]) -> None:
        for row in rows:
            if row.ended_at and (ended := spans.open.pop(row.id, None)):
                described = self._describer.row(row, spans.names)
                ended.span.set_attributes(described.attributes)
                if described.failure is not None:
                    ended.span.set_status(StatusCode.ERROR)
                self._end(ended.span, max(nanoseconds(row.ended_at), ended.began))

    def _leave_unfinished(self, spans: _AgentSpans, now: int) -> None:
        while spans.open:
            span, _, began = spans.open.popitem()[1]
            span.set_attribute("retinue.unfinished", True)
            self._end(span, max(now, began))


def _under_caller(caller: contextvars.Context | None) -> Context | None:
    """The span that was current in a program's call, as a parent, if there was one."""
    span = trace.INVALID_SPAN if caller is None else caller.copy().run(trace.get_current_span)
    return trace.set_span_in_context(span, Context()) if span.get_span_context().is_valid else None


def _is_outside_a_run(row: TimedRow) -> bool:
    return not isinstance(row, RunRow | WaitRow) and row.run_id is None


def _was_left_by_another_engine(row: TimedRow, since: int) -> bool:
    """Whether the row is a run or a model call that this engine only closed, as it took over."""
    is_closed = row.status == "abandoned" if isinstance(row, RunRow) else bool(row.ended_at)
    is_older = nanoseconds(row.started_at) < since
    return isinstance(row, RunRow | ModelCallRow) and is_closed and is_older


def _outermost_first(row: TimedRow) -> int:
    return 0 if isinstance(row, RunRow) else 2 if isinstance(row, WaitRow) else 1
