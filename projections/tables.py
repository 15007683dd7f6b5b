"""What the projections need from a database: the log to read, and tables of their own."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..domain.events.codec import Row

PAGE = 500


class EntryRow(NamedTuple):
    """A directory entry, with the few things that it is looked up by.

    `parent` is "" for a root. `owner` is None with no run, and "" when the run has no engine. An
    agent `asks` while a call or a plan of its waits for approval.
    """

    id: str
    root: str
    parent: str
    path: str
    name: str
    owner: str | None
    continuable: int
    asks: int
    state: bytes


class Bookmark(NamedTuple):
    stream: str
    name: str
    version: int


@dataclass(frozen=True, slots=True)
class Selection:
    """Entries that meet every condition given, in pre-order. `within` and `after` are paths."""

    parent: str | None = None
    within: str | None = None
    after: str = ""
    name: str | None = None
    id_prefix: str | None = None
    ids: Sequence[str] = ()
    live: bool = False
    continuable: bool = False
    awaiting_approval: bool = False
    not_owned_by: Collection[str] = ()
    limit: int = PAGE


class ProjectionStore(Protocol):
    def head(self) -> int:
        """The last position, or 0."""

    def log(self, after: int, limit: int, types: Sequence[str] = ()) -> list[Row]: ...

    def stream(self, stream: str, after: int, limit: int) -> list[Row]:
        """`after` is a version."""

    def entry(self, agent_id: str) -> EntryRow | None: ...

    def entries(self, selection: Selection) -> list[EntryRow]: ...

    def save_entries(self, rows: Sequence[EntryRow]) -> None: ...

    def bookmark(self, stream: str, name: str) -> int | None: ...

    def count_bookmarks(self) -> int: ...

    def save_bookmarks(self, rows: Sequence[Bookmark]) -> None: ...

    def snapshot(self, stream: str) -> bytes | None: ...

    def save_snapshot(self, stream: str, state: bytes) -> None: ...

    def reset_projections(self) -> None:
        """Drops the directory, the bookmarks and the snapshots, and makes them anew, empty."""


def log_rows(tables: ProjectionStore, after: int = 0) -> Iterator[Row]:
    while rows := tables.log(after, PAGE):
        yield from rows
        after = rows[-1].position


def stream_rows(
    tables: ProjectionStore, stream: str, after: int = 0, until: int = sys.maxsize
) -> Iterator[Row]:
    while after < until:
        rows = tables.stream(stream, after, min(PAGE, until - after))
        yield from rows
        if len(rows) < PAGE:
            return
        after = rows[-1].version
