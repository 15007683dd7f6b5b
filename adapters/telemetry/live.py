"""The engine's `Telemetry`, on the application's global OpenTelemetry providers.

Ending a span calls the application's span processors, and a processor may call a slow exporter at
once. Spans are therefore ended in a thread of their own, behind a bounded queue.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread

from opentelemetry import context, metrics, trace

from ...projections.analytics.activity import AgentActivity
from .conventions import SCHEMA_URL
from .live_spans import TRACE_CONTEXT, LiveSpans
from .metrics import Metrics

log = logging.getLogger("retinue")

SPANS_QUEUED = 50_000
# A closing engine waits this long for the spans that are still queued.
CLOSING_SECONDS = 2.0


class LiveTelemetry:
    """The spans and metrics of one engine. Use it on the event loop."""

    def __init__(self) -> None:
        tracer = trace.get_tracer("retinue", schema_url=SCHEMA_URL)
        self._spans = LiveSpans(tracer, self._queue_to_end)
        self._metrics = Metrics(metrics.get_meter("retinue", schema_url=SCHEMA_URL))
        self._to_end = SimpleQueue[tuple[trace.Span, int] | None]()
        self._thread = Thread(target=self._end_spans, name="retinue-telemetry", daemon=True)
        self._warned: set[str] = set()

    def start(self) -> None:
        self._thread.start()

    def report(self, activities: Sequence[AgentActivity]) -> None:
        now = time.time_ns()
        for activity in activities:
            with self._warning_of_faults("a span could not be recorded"):
                self._spans.update(activity, now)
            with self._warning_of_faults("a metric could not be recorded"):
                self._metrics.record(activity)

    def report_stranded(self, runs: int) -> None:
        with self._warning_of_faults("a metric could not be recorded"):
            self._metrics.stranded.set(runs)

    def enter(self, agent_id: str, call: int | None) -> None:
        span = self._spans.of_work(agent_id, call) or trace.INVALID_SPAN
        context.attach(trace.set_span_in_context(span))

    async def close(self) -> None:
        with self._warning_of_faults("a span could not be recorded"):
            self._spans.close(time.time_ns())
        self._to_end.put(None)
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, CLOSING_SECONDS)
        if self._thread.is_alive():
            self._warn("the engine closed before the exporter had taken all the spans")

    def _queue_to_end(self, span: trace.Span, end_time: int) -> None:
        if self._to_end.qsize() >= SPANS_QUEUED:
            self._warn("spans are being dropped, because the exporter does not keep up")
        elif span.is_recording():
            self._to_end.put((span, end_time))

    def _end_spans(self) -> None:
        for span, end_time in iter(self._to_end.get, None):
            with self._warning_of_faults("a span could not be exported"):
                span.end(end_time)

    @contextmanager
    def _warning_of_faults(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(what, error)

    def _warn(self, what: str, error: Exception | None = None) -> None:
        """Logs each kind of fault once."""
        if what not in self._warned:
            self._warned.add(what)
            log.warning("telemetry: %s", what, exc_info=error)


def traceparent_of_caller() -> str | None:
    """The traceparent of the application's current span, if there is one."""
    headers: dict[str, str] = {}
    TRACE_CONTEXT.inject(headers)
    return headers.get("traceparent")
