"""Folds the log into the rows that `rows.py` defines, from any position and in bounded memory."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain, islice

from pydantic import TypeAdapter
from pydantic_core import to_json

from ...domain import events as e
from ...domain.errors import Damaged
from ...domain.events.codec import Record, Row, body_of, decode_row, is_blank
from ...domain.values.results import UNFINISHED
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_preset
from ..tables import ProjectionStore, Selection, stream_rows
from ..views.branches import TreeCuts
from ..views.events import public_event
from .activity import TimedRow
from .agent_fold import AgentFold, OpenRows, id_of, token_columns
from .rows import (
    AgentTableRow,
    AnyRow,
    ArchivedRow,
    EventRow,
    RunRow,
)

STREAMS_IN_MEMORY = 50_000
# This number is small because a single event can be megabytes long.
EVENTS_AT_A_TIME = 50
# `long_folds` saves the fold of an agent that has at least this many events.
LONG_STREAM = 1_000

# The columns that come before the tokens are those of `retinue agents`.
_AS_LISTED = AgentTableRow._fields[: AgentTableRow._fields.index("input_tokens")]


class Tabulation:
    """Turns rows of the log into rows of the analytics tables.

    An instance `knows` the agents that it has folded lately. It reads any of their events
    that it is not given. `saved_folds` come from `long_folds`.
    """

    def __init__(
        self, tables: ProjectionStore, saved_folds: Mapping[str, bytes] | None = None
    ) -> None:
        self._tables, self._saved_folds = tables, saved_folds or {}
        self._directory = Directory(tables)
        self._streams: dict[str, AgentFold] = {}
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
            yield from self.fold(record)

    def fold(self, record: Record) -> Iterator[AnyRow]:
        """Yields the rows of runs, calls, waits, messages and decisions that an event completes."""
        return self._stream(record.stream, record.root, record.version - 1).fold(record)

    def knows(self, agent_id: str) -> bool:
        return agent_id in self._streams

    def in_progress(self, entry: Entry) -> Iterator[TimedRow]:
        """Yields an agent's rows that have not ended, without the calls that have not begun."""
        return self._stream(entry.id, entry.root, entry.version).unfinished(only_begun=True)

    def settled_pages(self, after: int) -> Iterator[tuple[int, Iterator[AnyRow]]]:
        """Yields the final rows of the log after a position, a few events at a time.

        Each group comes with the position of its last event.
        """
        while rows := self._tables.log(after, EVENTS_AT_A_TIME):
            yield (after := rows[-1].position), chain.from_iterable(map(self.settled, rows))

    def current(
        self, alive: Container[str] | None, entries: Iterable[Entry] | None = None
    ) -> Iterator[AnyRow]:
        """Yields the rows that may still change: each agent, and whatever of it has not ended.

        Without `entries`, this covers every agent of the store.
        """
        for entry in self._directory.select(Selection()) if entries is None else entries:
            yield _agent_row(entry, self._directory.find(entry.root) or entry, alive)
            yield from self.unfinished(entry)
            self._directory.trim()

    def unfinished(self, entry: Entry) -> Iterator[AnyRow]:
        """Yields the rows of one agent's run, calls and waits that have not ended."""
        if entry.run or entry.damage or (entry.imported and entry.status == "lost"):
            for row in self._stream(entry.id, entry.root, entry.version).unfinished():
                is_lost = entry.imported and isinstance(row, RunRow)
                yield row._replace(**UNFINISHED.model_dump()) if is_lost else row

    def long_folds(self) -> dict[str, bytes]:
        """The saved folds of the agents with many events that were read, by the agents' ids.

        A later `Tabulation` that is given these need not read those agents' events again.
        """
        folds = (each for each in self._streams.values() if each.version >= LONG_STREAM)
        return {each.id: _saved_fold().dump_json(each) for each in folds}

    def call_that_caused(self, record: Record) -> str | None:
        """Returns the id of the external loop's tool call that caused this event, if there is one.

        Such a call is recorded as a `call.made` event after the events that it caused, in the same
        commit.
        """
        for row in self._tables.log(record.position, 1, [e.CallMade.type]):
            with suppress(Damaged):
                if (made := decode_row(row)).commit == record.commit:
                    return id_of(made)
        return None

    def mark_of(self, position: int) -> tuple[str, str | None] | None:
        """What tells the event at this position from the events of other stores, if there is one.

        That is the event's hash and, because a branch shares its copied events with its source,
        the branch's id if the event is one of those.
        """
        for event in map(public_event, self._tables.log(position - 1, 1)):
            cut = self.cut_of(event.root)
            return event.hash, cut.terms.id if cut and position <= cut.position else None
        return None

    def _stream(self, agent_id: str, root: str, version: int) -> AgentFold:
        """Returns an agent's state at `version`, folding any events that the cache lacks."""
        if (stream := self._streams.pop(agent_id, None)) is None:
            stream = AgentFold(self._start_of(agent_id, root), self)
        if stream.version < version:
            for row in stream_rows(self._tables, agent_id, stream.version, version):
                with suppress(Damaged):
                    deque(stream.fold(decode_row(row)), maxlen=0)
        self._streams[agent_id] = stream
        if len(self._streams) > STREAMS_IN_MEMORY:
            for oldest in list(islice(self._streams, STREAMS_IN_MEMORY // 10)):
                del self._streams[oldest]
        return stream

    def _start_of(self, agent_id: str, root: str) -> OpenRows:
        if saved := self._saved_folds.get(agent_id):
            return _saved_fold().validate_json(saved)
        cut = self.cut_of(root)
        return OpenRows(agent_id, root, cut.position if cut else 0)

    def _read_cut(self, root: str) -> e.TreeBranched | None:
        with suppress(Damaged):
            return TreeCuts(self._tables, root).latest
        return None

    def _read_model(self, root: str, preset: str) -> str | None:
        with suppress(Damaged):
            return read_preset(self._tables, root, preset).model
        return None


@cache
def _saved_fold() -> TypeAdapter[OpenRows]:
    return TypeAdapter(OpenRows)


def _agent_row(entry: Entry, root: Entry, alive: Container[str] | None) -> AgentTableRow:
    shown = entry.shown(alive)
    return AgentTableRow(
        **{name: getattr(shown, name) for name in _AS_LISTED},
        **token_columns(shown.usage),
        unanswered_calls=shown.usage.unanswered_calls,
        project=entry.project or root.project,
        git_branch=entry.git_branch,
        metadata=to_json(root.metadata).decode(),
    )
