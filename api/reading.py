"""Reading a store without an engine."""

from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

from .adapters.store.presence import Leases
from .adapters.store.sql import SqlStore, open_store
from .domain.records import Row
from .projections.directory import Directory
from .projections.entries import AgentRow
from .projections.feed import Event, public_event
from .projections.listing import resolve
from .projections.tables import PAGE, Selection
from .projections.transcript import Transcript, read_transcript


class Reader:
    """Synchronous and read-only. An agent is named by its id, a unique label or an id's prefix."""

    def __init__(self, store: SqlStore) -> None:
        self._store = store

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    def agent(self, agent: str) -> AgentRow:
        with self._store.reading():
            return resolve(Directory(self._store), agent).shown(Leases(self._store).alive())

    def agents(self, agent: str | None = None) -> list[AgentRow]:
        """Every tree in pre-order, or one agent followed by its descendants."""
        with self._store.reading():
            directory, alive = Directory(self._store), Leases(self._store).alive()
            within = None if agent is None else resolve(directory, agent).path
            return [entry.shown(alive) for entry in directory.select(Selection(within=within))]

    def transcript(self, agent: str) -> Transcript:
        with self._store.reading():
            return read_transcript(self._store, resolve(Directory(self._store), agent))

    def events(
        self, after: int = 0, *, agent: str | None = None, type: str | None = None
    ) -> Iterator[Event]:
        """The events past a position, in order, a page at a time."""
        rows = self._log(after, type) if agent is None else self._stream(self.agent(agent).id)
        for row in rows:
            if row.position > after and type in (None, row.type):
                yield public_event(row)

    def _log(self, after: int, kind: str | None) -> Iterator[Row]:
        while True:
            with self._store.reading():
                rows = self._store.log(after, PAGE, [kind] if kind else [])
            if not rows:
                return
            yield from rows
            after = rows[-1].position

    def _stream(self, agent_id: str) -> Iterator[Row]:
        version = 0
        while True:
            with self._store.reading():
                rows = self._store.stream(agent_id, version, PAGE)
            if not rows:
                return
            yield from rows
            version = rows[-1].version


def read(store: str | Path) -> Reader:
    """Opens a store to read. It never creates or changes one."""
    return Reader(open_store(store, "read"))
