"""Gives each test its own providers of the real OpenTelemetry SDK."""

import pytest
from opentelemetry import trace
from opentelemetry.metrics import _internal as metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Collector:
    """The application's providers, and what they have received."""

    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = self.tracers.get_tracer("application")

    def spans(self, name=None):
        return [each for each in self._exporter.get_finished_spans() if name in (None, each.name)]

    def outline(self, parent=None):
        """The spans under a span id, as nested pairs of a name and children, in order of start."""
        below = [each for each in self.spans() if (each.parent and each.parent.span_id) == parent]
        below.sort(key=lambda span: (span.start_time, span.end_time, span.name))
        return [(each.name, self.outline(each.context.span_id)) for each in below]

    def metrics(self):
        data = self._reader.get_metrics_data()
        scopes = [s for each in data.resource_metrics for s in each.scope_metrics] if data else []
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def points(self, name, having=None):
        points = metric.data.data_points if (metric := self.metrics().get(name)) else ()
        return [each for each in points if (having or {}).items() <= each.attributes.items()]

    def total(self, name, having=None):
        return sum(
            each.sum if hasattr(each, "sum") else each.value for each in self.points(name, having)
        )


@pytest.fixture
def collector(monkeypatch):
    """The global providers can be set only once in a process, so their lookups are replaced."""
    collector = Collector()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: collector.tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: collector.meters)
    return collector
