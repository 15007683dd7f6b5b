"""Converts the log to OpenTelemetry spans, with one trace for each tree."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from ...domain import ids
from ...domain.events import ImportReached, RunStarted
from ...domain.events.codec import nanoseconds
from ...projections.analytics.activity import AgentNames
from ...projections.analytics.fold import Tabulation
from ...projections.analytics.rows import AnyRow, ModelCallRow, RunRow, ToolCallRow, WaitRow
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.tables import ProjectionStore, Selection
from ...projections.views.events import Event, public_event
from ..telemetry.conventions import Attributes, SpanDescriber, SpanDescription, TextDetail


class Tracer:
    """Builds spans from the log. Use each instance within a single read transaction."""

    def __init__(self, tables: ProjectionStore, text_detail: TextDetail) -> None:
        self._tables, self._describer = tables, SpanDescriber(text_detail)
        self._tabulation, self._directory = Tabulation(tables), Directory(tables)
        self._entry = lru_cache(4096)(self._read_entry)
        self.position = 0

    def spans(self, after: int) -> Iterator[Span]:
        """Yields the spans that are new or may have changed since the log position `after`.

        First come the runs and calls that ended after that position. Then, for each tree that has
        changed, come the tree's own span and the spans of its unfinished runs and calls.
        """
        self.position = after
        for position, rows in self._tabulation.settled_pages(after):
            for row in rows:
                yield from self._spans_of(row, None)
            self.position = position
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
        first = self._event(root.id, 1)
        earliest = first.time if first else latest
        for entry in self._directory.select(tree) if root.imported else ():
            for time in self._logged_times(entry):
                earliest, latest = min(earliest, time), max(latest, time)
        span = _span(self._trace_of(root.id), root.id, None, earliest, latest)
        yield _described(span, self._describer.tree(root.label))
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
        entry = self._entry(row.agent_id)
        names = AgentNames(entry.label, entry.agent_type, entry.provider)
        _set(span, {} if row.ended_at else {"retinue.unfinished": True})
        yield _described(span, self._describer.row(row, names))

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
        start_time_unix_nano=nanoseconds(start),
        end_time_unix_nano=nanoseconds(max(start, end)),
    )


def _described(span: Span, description: SpanDescription) -> Span:
    """Gives a span its name, its kind, its status and its attributes, and returns the span."""
    span.name = description.name
    span.kind = Span.SPAN_KIND_CLIENT if description.is_client else Span.SPAN_KIND_INTERNAL
    if description.failure is not None:
        span.status.code, span.status.message = Status.STATUS_CODE_ERROR, description.failure
    _set(span, description.attributes)
    return span


def _set(span: Span, attributes: Attributes) -> None:
    for key, value in attributes.items():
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
