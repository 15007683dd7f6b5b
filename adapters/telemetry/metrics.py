"""Records the metrics of the calls, runs, queues and recoveries that one engine has written."""

from collections.abc import Sequence

from opentelemetry.metrics import Histogram, Meter

from ...projections.analytics.activity import AgentActivity
from ...projections.analytics.rows import ModelCallRow, RunRow, ToolCallRow
from .conventions import Attributes, SpanDescriber, has_usage

# The conventions advise these bounds for the buckets. Queues and runs can last much longer.
_TOKENS = [4**power for power in range(14)]
_SECONDS = [0.01 * 2**power for power in range(14)]
_LONG_SECONDS = [0.01 * 4**power for power in range(13)]
# A metric gets only these of a span's attributes, because each has few values.
_DIMENSIONS = (
    *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model"),
    *("gen_ai.response.model", "gen_ai.tool.name", "error.type"),
    *("retinue.agent_type", "retinue.outcome"),
)


class Metrics:
    """The instruments of one engine. docs/guides/telemetry.md lists them."""

    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, description: str, bounds: Sequence[float]) -> Histogram:
            return meter.create_histogram(
                name, unit, description, explicit_bucket_boundaries_advisory=bounds
            )

        self._describer, counter = SpanDescriber("nothing"), meter.create_counter
        self._tokens = histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens that a model call used", _TOKENS
        )
        self._duration = histogram(
            "gen_ai.client.operation.duration", "s", "How long a model call took", _SECONDS
        )
        self._tool_duration = histogram(
            "retinue.tool.duration", "s", "How long a tool call took", _LONG_SECONDS
        )
        self._queued = histogram(
            "retinue.queue.duration", "s", "How long a run was queued", _LONG_SECONDS
        )
        self._model_calls = counter("retinue.model.calls", "{call}", "Attempts to call a model")
        self._tool_calls = counter("retinue.tool.calls", "{call}", "Tool calls that ended")
        self._runs = counter("retinue.runs", "{run}", "Runs that ended")
        self._cached = counter("retinue.cache.tokens", "{token}", "Input tokens of the cache")
        self._cost = counter("retinue.cost", "{USD}", "The cost of the calls that have a price")
        self._unpriced = counter("retinue.unpriced_calls", "{call}", "Calls with no known price")
        self._recoveries = counter("retinue.recoveries", "{run}", "Runs that were taken over")
        self.stranded = meter.create_gauge(
            "retinue.stranded_runs", "{run}", "Runs of the store that have no live engine"
        )

    def record(self, activity: AgentActivity) -> None:
        agent_type = activity.names.agent_type
        of_agent: Attributes = {"retinue.agent_type": agent_type} if agent_type else {}
        for queued_for, seconds in activity.queued:
            self._queued.record(seconds, of_agent | {"retinue.queued_for": queued_for})
        for reason in activity.recoveries:
            self._recoveries.add(1, of_agent | {"retinue.reason": reason})
        for row in activity.written:
            described = self._describer.row(row, activity.names).attributes
            dimensions = of_agent | {key: described[key] for key in _DIMENSIONS if key in described}
            if isinstance(row, RunRow) and row.status != "abandoned":
                self._runs.add(1, dimensions)
            elif isinstance(row, ModelCallRow) and not row.from_source:
                self._model_call(row, dimensions)
            elif isinstance(row, ToolCallRow) and not row.from_source:
                self._tool_calls.add(1, dimensions)
                self._tool_duration.record(max(row.seconds or 0, 0), dimensions)

    def _model_call(self, call: ModelCallRow, dimensions: Attributes) -> None:
        if call.step is not None:
            self._model_calls.add(1, dimensions)
        # A call that a crash left unanswered ends only at the recovery.
        if call.step is not None and call.outcome != "unanswered":
            self._duration.record(max(call.seconds or 0, 0), dimensions)
        if not has_usage(call):
            return
        for kind, tokens in (("input", call.input_tokens), ("output", call.output_tokens)):
            self._tokens.record(tokens, dimensions | {"gen_ai.token.type": kind})
        for use, tokens in (("read", call.cache_read_tokens), ("write", call.cache_write_tokens)):
            self._cached.add(tokens, dimensions | {"retinue.cache.use": use})
        if call.cost_usd is None:
            self._unpriced.add(1, dimensions)
        else:
            self._cost.add(call.cost_usd, dimensions)
