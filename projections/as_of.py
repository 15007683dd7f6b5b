"""Shows the store as it was at an earlier commit."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import filterfalse

from ..domain.errors import Damaged, InvalidInput
from ..domain.events.codec import Row, decode_row, is_erased, timestamp
from .directory.fold import Directory
from .rebuild import refold
from .tables import ProjectionStore, log_rows


class StoreAsOf:
    """A `ProjectionStore` that hides every event after a given moment.

    The constructor folds the commits that `commits_until` gives for `moment` into `scratch`, and
    sets `position` to the end of the last one. Afterwards, events are read from `tables` and
    projections from `scratch`.
    """

    def __init__(
        self, tables: ProjectionStore, scratch: ProjectionStore, moment: int | datetime
    ) -> None:
        self._tables, self.position = tables, 0
        self.entry = scratch.entry
        self.entries = scratch.entries
        self.save_entries = scratch.save_entries
        self.bookmark, self.save_bookmarks = scratch.bookmark, scratch.save_bookmarks
        self.snapshot, self.save_snapshot = scratch.snapshot, scratch.save_snapshot
        self.roots, self.save_metadata = scratch.roots, scratch.save_metadata
        self.count_metadata = scratch.count_metadata
        self.count_bookmarks = scratch.count_bookmarks
        self.reset_projections = scratch.reset_projections

        directory = Directory(scratch)
        for rows in commits_until(tables, moment):
            for row in rows:
                refold(directory, row)
            self.position = rows[-1].position
        directory.flush()

    def head(self) -> int:
        return self.position

    def log(self, after: int, limit: int, types: Sequence[str] = ()) -> list[Row]:
        return [r for r in self._tables.log(after, limit, types) if r.position <= self.position]

    def stream(self, stream: str, after: int, limit: int) -> list[Row]:
        return [r for r in self._tables.stream(stream, after, limit) if r.position <= self.position]


def commits_until(tables: ProjectionStore, moment: int | datetime) -> Iterator[list[Row]]:
    """Yields the rows of each commit, until one ends after a position or is dated after a time.

    The times in the log need not rise, because a transaction takes its time when it begins and its
    positions when it commits. Stopping at the first later commit gives a state that the store had.
    """
    limit = timestamp(moment.timestamp()) if isinstance(moment, datetime) else moment
    for rows, time in commits(tables):
        if time > limit if isinstance(limit, str) else rows[-1].position > limit:
            return
        yield rows


def commits(tables: ProjectionStore) -> Iterator[tuple[list[Row], str]]:
    """Yields the rows of each commit, together with the commit's time.

    An unreadable row is grouped with the rows after it. The rows of erased trees are left out, so
    an erased tree does not appear in a view of the past either.
    """
    rows, time = [], ""
    for row in filterfalse(is_erased, log_rows(tables)):
        rows.append(row)
        try:
            record = decode_row(row)
        except Damaged:
            continue
        time = record.time
        if record.last:
            yield rows, time
            rows = []
    if rows:
        yield rows, time


def as_moment(moment: int | datetime | str) -> int | datetime:
    """Parses and validates a position in the log or a time.

    A time without a zone is taken to be in UTC, like the times in the log.
    """
    try:
        if isinstance(moment, str):
            moment = int(moment) if moment.strip().isdecimal() else datetime.fromisoformat(moment)
        if isinstance(moment, datetime):
            moment = moment.replace(tzinfo=moment.tzinfo or UTC)
            timestamp(moment.timestamp())
            return moment
        if moment >= 0:
            return moment
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInput(f"{moment!r} is neither a position nor a time such as 2026-03-01T09:30:00Z")
