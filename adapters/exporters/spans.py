"""Converts the log to OpenTelemetry spans, with one trace for each tree.

The names of spans and attributes follow OpenTelemetry's GenAI semantic conventions.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import Literal, TypeAlias

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from pydantic_core import to_json

from ...domain import ids
from ...domain.events import ImportReached, RunStarted
from ...projections.analytics.fold import Tabulation
from ...projections.analytics.rows import AnyRow, ModelCallRow, RunRow, ToolCallRow, WaitRow
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.tables import ProjectionStore, Selection
from ...projections.views.events import Event, public_event
from .folder import EVENTS_AT_A_TIME

CONVENTIONS = "1.41.0"

# This says how much of the text that users, models and tools wrote is included in the spans.
TextDetail: TypeAlias = Literal["nothing", "labels", "content"]
Attributes: TypeAlias = Mapping[str, str | int | float | list[str] | None]

_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST_NANOSECOND = 2**63 - 1
# This gives the conventions' name for a provider. Each key is pydantic-ai's name for the provider,
# or names the harness from which a log was imported.
_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google-gla": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "imported:claude-code": "anthropic",
    "imported:codex": "openai",
    "imported:deepseek": "deepseek",
}


class Tracer:
    """Builds spans from the log. Use each instance within a single read transaction."""

    def __init__(self, tables: ProjectionStore, wording: TextDetail) -> None:
        self._tables, self._text_detail = tables, wording
        self._tabulation, self._directory = Tabulation(tables), Directory(tables)
        self._entry = lru_cache(4096)(self._read_entry)
        self.position = 0

    def spans(self, after: int) -> Iterator[Span]:
        """Yields the spans that are new or may have changed since the log position `after`.

        First come the runs and calls that ended after that position. Then, for each tree that has
        changed, come the tree's own span and the spans of its unfinished runs and calls.
        """
        self.position = after
        while rows := self._tables.log(self.position, EVENTS_AT_A_TIME):
            for row in rows:
                for settled in self._tabulation.settled(row):
                    yield from self._spans_of(settled, None)
            self.position = rows[-1].position
        for root in self._directory.select(Selection(parent="")):
            yield from self._tree(root, after)

    def _tree(self, root: Entry, after: int) -> Iterator[Span]:
        """Yields a tree's own span and its unfinished spans, if the tree changed after `after`."""
        tree, position, latest = Selection(within=root.path), 0, ""
        for entry in self._directory.select(tree):
            if last := self._event(entry.id, entry.version):
                position, latest = max(position, last.position), max(latest, last.time)
        if position <= after or not latest:
            return
        label, first = self._label(root), self._event(root.id, 1)
        earliest = first.time if first else latest
        for entry in self._directory.select(tree) if root.imported else ():
            for time in self._logged_times(entry):
                earliest, latest = min(earliest, time), max(latest, time)
        span = _span(self._trace_of(root.id), root.id, None, earliest, latest)
        yield _named(span, "invoke_workflow", label, {"gen_ai.workflow.name": label})
        for entry in self._directory.select(tree):
            for row in self._tabulation.unfinished(entry):
                yield from self._spans_of(row, latest)

    def _trace_of(self, root_id: str) -> str:
        """Names a tree's trace. A branch has its source's ids, so the name has the branch's too."""
        cut = self._tabulation.cut_of(root_id)
        return ids.in_branch(root_id, cut.terms.id) if cut else root_id

    def _logged_times(self, entry: Entry) -> Iterator[str]:
        """Yields the times at which an imported agent's original log begins and ends.

        The times of the agent's first and last events cannot be used. Those times may come from a
        child's log, if the child's log was imported separately.
        """
        versions = range(1, entry.version + 1)
        for kind, order in ((RunStarted.type, versions), (ImportReached.type, versions[::-1])):
            rows = (row for each in order for row in self._tables.stream(entry.id, each - 1, 1))
            found = next((row for row in rows if row.type == kind), None)
            if found and (time := public_event(found).time):
                yield time

    def _spans_of(self, row: AnyRow, latest: str | None) -> Iterator[Span]:
        """Yields the span of a run, call or wait. If that is open, the span ends at `latest`."""
        if isinstance(row, RunRow):
            parent = self._parent_of(row)
        elif isinstance(row, ModelCallRow | ToolCallRow):
            parent = row.run_id or row.root_id
        elif isinstance(row, WaitRow):
            parent = row.tool_call_id
        else:
            return
        end = row.ended_at or latest or row.started_at
        span = _span(self._trace_of(row.root_id), row.id, parent, row.started_at, end)
        _set(span, {"gen_ai.conversation.id": row.agent_id})
        _set(span, {"retinue.unfinished": row.ended_at is None or None})
        if isinstance(row, RunRow):
            yield self._run(span, row)
        elif isinstance(row, ModelCallRow):
            yield self._model_call(span, row)
        elif isinstance(row, WaitRow):
            yield self._wait(span, row)
        else:
            yield self._tool_call(span, row)

    def _parent_of(self, run: RunRow) -> str:
        """Returns the id of the call, run or tree whose span is the parent of this run's span.

        The parent is the tool call that started the agent. If no call did, the parent is the first
        run of the nearest ancestor below the root that has had a run, or else the tree.
        """
        if run.parent_call_id:
            return run.parent_call_id
        ancestor = run.parent_id
        while ancestor and ancestor != run.root_id:
            if (entry := self._entry(ancestor)).run or entry.status:
                return ids.run_id(ancestor, 1)
            ancestor = entry.parent
        return run.root_id

    def _run(self, span: Span, run: RunRow) -> Span:
        entry = self._entry(run.agent_id)
        name = self._label(entry) or entry.agent_type
        if run.status in ("failed", "lost", "abandoned"):
            self._fail(span, run.error_code or run.status, run.diagnostic)
        attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(entry.provider or "", "retinue"),
            "gen_ai.agent.id": run.agent_id,
            "gen_ai.agent.name": name,
            "gen_ai.output.messages": self._output_messages(run.output, run.stop_reason),
            "retinue.run.id": run.id,
            "retinue.agent_type": entry.agent_type,
            "retinue.outcome": run.status,
        }
        return _named(span, "invoke_agent", name, attributes)

    def _model_call(self, span: Span, call: ModelCallRow) -> Span:
        provider = self._entry(call.agent_id).provider or ""
        model = call.model
        if model and ":" in model and provider not in _PROVIDERS:
            provider, _, model = model.removeprefix("object:").partition("#")[0].partition(":")
        elif provider not in _PROVIDERS:
            provider = "unknown"
        span.kind = Span.SPAN_KIND_CLIENT
        if call.outcome in ("failed", "unanswered"):
            self._fail(span, call.outcome, call.error)
        answered = call.outcome in ("stop", "length", "refusal", "summary")
        attributes: Attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.response.finish_reasons": [call.outcome] if answered and call.outcome else None,
            "gen_ai.output.messages": self._output_messages(call.output, call.outcome),
            "retinue.outcome": call.outcome,
            "retinue.from_source": call.from_source,
        }
        if (answered or call.outcome == "usage") and not call.from_source:
            usage = {
                "gen_ai.usage.input_tokens": call.input_tokens,
                "gen_ai.usage.cache_read.input_tokens": call.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": call.cache_write_tokens,
                "gen_ai.usage.output_tokens": call.output_tokens,
                "retinue.cost_usd": call.cost_usd,
            }
            _set(span, usage)
        return _named(span, "chat", model, attributes)

    def _tool_call(self, span: Span, call: ToolCallRow) -> Span:
        if call.outcome == "error":
            self._fail(span, call.refusal or "tool_error", None)
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": self._content(call.arguments),
            "gen_ai.tool.call.result": self._content(call.result),
            "retinue.approved_arguments": self._content(call.approved_arguments),
            "retinue.outcome": call.outcome,
            "retinue.from_source": call.from_source,
        }
        return _named(span, "execute_tool", call.name, attributes)

    def _wait(self, span: Span, wait: WaitRow) -> Span:
        """The conventions have no operation for a wait, so its attributes are Retinue's own."""
        if wait.error is not None:
            self._fail(span, f"{wait.kind}_error", wait.error)
        attributes = {
            "retinue.wait.id": wait.id,
            "retinue.wait.kind": wait.kind,
            "retinue.wait.text": self._content(wait.text or None),
            "retinue.wait.value": self._content(wait.value),
            "retinue.outcome": wait.outcome,
            "retinue.from_source": wait.from_source,
        }
        span.name = f"wait {wait.kind}"
        _set(span, attributes)
        return span

    def _fail(self, span: Span, kind: str, message: str | None) -> None:
        span.status.code = Status.STATUS_CODE_ERROR
        span.status.message = self._content(message) or ""
        _set(span, {"error.type": kind})

    def _label(self, entry: Entry) -> str | None:
        return None if self._text_detail == "nothing" else entry.label

    def _content(self, text: str | None) -> str | None:
        return text if self._text_detail == "content" else None

    def _output_messages(self, text: str | None, reason: str | None) -> str | None:
        if not self._content(text):
            return None
        parts = [{"type": "text", "content": text}]
        message = {"role": "assistant", "parts": parts, "finish_reason": reason or "unfinished"}
        return to_json([message]).decode()

    def _event(self, stream: str, version: int) -> Event | None:
        return next(map(public_event, self._tables.stream(stream, version - 1, 1)), None)

    def _read_entry(self, agent_id: str) -> Entry:
        row = self._tables.entry(agent_id)
        return Entry.from_row(row) if row else Entry(agent_id, agent_id, "")


def _span(trace: str, own: str, parent: str | None, start: str, end: str) -> Span:
    """Creates a span whose ids are digests of ids in the log, and so are equal in every export."""
    return Span(
        trace_id=_digest("trace", trace)[:16],
        span_id=_digest("span", own)[:8],
        parent_span_id=_digest("span", parent)[:8] if parent else b"",
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=_nanoseconds(start),
        end_time_unix_nano=_nanoseconds(max(start, end)),
    )


def _named(span: Span, operation: str, subject: str | None, attributes: Attributes) -> Span:
    """Gives a span its name and its attributes, and returns the span."""
    span.name = f"{operation} {subject}" if subject else operation
    _set(span, {"gen_ai.operation.name": operation, **attributes})
    return span


def _set(span: Span, attributes: Attributes) -> None:
    for key, value in attributes.items():
        if value is None:
            continue
        attribute = span.attributes.add(key=key).value
        match value:
            case str():
                attribute.string_value = value
            case bool():
                attribute.bool_value = value
            case int():
                attribute.int_value = value
            case float():
                attribute.double_value = value
            case list():
                for each in value:
                    attribute.array_value.values.add(string_value=each)


def _digest(kind: str, name: str) -> bytes:
    return sha256(f"{kind} {name}".encode()).digest()


def _nanoseconds(time: str) -> int:
    microseconds = (datetime.fromisoformat(time) - _EPOCH) // timedelta(microseconds=1)
    return min(microseconds * 1000, _LATEST_NANOSECOND)
