"""The interface that projections need from a database: the log, and tables of their own."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..domain.events.codec import Row

PAGE = 500


class EntryRow(NamedTuple):
    """A directory entry as it is stored: the columns used for lookups, and the entry as JSON.

    - `parent` is "" for a root.
    - `name` is a digest of the agent's label.
    - `owner` is the engine that owns the agent's run. It is "" if the run is queued or suspended,
      and None if the agent has no run or the run is resting.
    - `due` is None unless the run is resting. It is then the time at which to wake the run, as
      `due_text` writes it.
    - `asks` is 1 while one of the agent's tool calls or plans waits for approval.
    - `questions` is 1 while one of the agent's questions waits for an answer.
    - `queue` is None unless the run waits for a place under `max_running`. It is then the id of the
      budget's agent, followed by digits that sort the queue.
    - `updated` is the time of the last event in a root's tree, and None for any other agent.
    - `state` is the JSON of the `Entry`.
    """

    id: str
    root: str
    parent: str
    path: str
    name: str
    owner: str | None
    due: str | None
    continuable: int
    asks: int
    questions: int
    queue: str | None
    updated: str | None
    state: bytes


class Bookmark(NamedTuple):
    """An index row that says which event (`version`) of a stream has the lookup key `name`.

    Bookmarks let Retinue find an event without reading its whole stream. The keys are defined in
    `domain/events/index_keys.py`.
    """

    stream: str
    name: str
    version: int


class MetadataRow(NamedTuple):
    """An index row that says that a root's metadata has a key with a value.

    `pair` is a digest of the key and the value, as `entries.metadata_pairs` gives it.
    """

    pair: str
    root_path: str


@dataclass(frozen=True, slots=True)
class RootSelection:
    """A query for the roots that meet all the given conditions, in creation order.

    `metadata` holds the digests of pairs. The times are written as in events, and `after` is a
    path.
    """

    metadata: Sequence[str] = ()
    updated_since: str | None = None
    updated_before: str | None = None
    after: str = ""
    limit: int = PAGE


@dataclass(frozen=True, slots=True)
class Selection:
    """A query for the directory entries that meet all the given conditions, in pre-order.

    `within` and `after` are entry paths: `within` selects a subtree, and `after` skips the entries
    up to and including that path. `live` selects the agents that have a run, and `awake` those
    whose run is not resting. `due_by` selects the resting runs that are due by that time.

    Two fields give another order. `queue_of` selects the runs that wait for a place under that
    agent's budget, in the order of the queue. With `soonest_first`, resting runs come as they are
    due.
    """

    parent: str | None = None
    within: str | None = None
    after: str = ""
    name: str | None = None
    id_prefix: str | None = None
    ids: Sequence[str] = ()
    live: bool = False
    awake: bool = False
    due_by: float | None = None
    soonest_first: bool = False
    continuable: bool = False
    awaiting_approval: bool = False
    awaiting_answer: bool = False
    not_owned_by: Collection[str] = ()
    queue_of: str | None = None
    not_in_a_queue: bool = False
    limit: int = PAGE


class ProjectionStore(Protocol):
    """A database that gives read access to the log, and stores the projections."""

    def head(self) -> int:
        """Returns the position of the last event, or 0 if the log is empty."""

    def log(self, after: int, limit: int, types: Sequence[str] = ()) -> list[Row]:
        """Returns up to `limit` rows after the position `after`, only of `types` if given."""

    def stream(self, stream: str, after: int, limit: int) -> list[Row]:
        """Returns up to `limit` rows of one stream, after the version `after`."""

    def entry(self, agent_id: str) -> EntryRow | None: ...

    def entries(self, selection: Selection) -> list[EntryRow]: ...

    def save_entries(self, rows: Sequence[EntryRow]) -> None: ...

    def roots(self, selection: RootSelection) -> list[EntryRow]: ...

    def save_metadata(self, rows: Sequence[MetadataRow], replaced: Sequence[str]) -> None:
        """Deletes the rows of the roots whose paths are in `replaced`, and then adds these rows."""

    def count_metadata(self) -> int: ...

    def bookmark(self, stream: str, name: str) -> int | None:
        """Returns the version of the stream's event that has the lookup key `name`, if any."""

    def count_bookmarks(self) -> int: ...

    def save_bookmarks(self, rows: Sequence[Bookmark]) -> None: ...

    def snapshot(self, stream: str) -> bytes | None: ...

    def save_snapshot(self, stream: str, state: bytes) -> None: ...

    def reset_projections(self) -> None:
        """Drops the directory, its indexes and the snapshots, and recreates them empty."""


def due_text(milliseconds: int) -> str:
    """A Unix time as text that sorts like the number."""
    return f"{milliseconds:016d}"


def log_rows(tables: ProjectionStore, after: int = 0, types: Sequence[str] = ()) -> Iterator[Row]:
    """Yields the rows after the position `after`, only of `types` if given, a page at a time."""
    while rows := tables.log(after, PAGE, types):
        yield from rows
        after = rows[-1].position


def stream_rows(
    tables: ProjectionStore, stream: str, after: int = 0, until: int = sys.maxsize
) -> Iterator[Row]:
    """Yields a stream's rows after version `after` and up to `until`, reading a page at a time."""
    while after < until:
        rows = tables.stream(stream, after, min(PAGE, until - after))
        yield from rows
        if len(rows) < PAGE:
            return
        after = rows[-1].version
