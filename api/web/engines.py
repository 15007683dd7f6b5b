"""Finds out from the log which engine wrote a commit, which crashed, and when it was last heard.

The log has no event for a crash. It only has the `run.abandoned` that another engine writes when it
takes the run over, perhaps much later. The best time for the crash is therefore that of the dead
engine's last commit. Only the commits in the run's own tree count, so that a tree looks the same
wherever it is shown.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from threading import Lock
from typing import NamedTuple

from ..domain import events as e
from ..domain.errors import Damaged
from ..domain.events.codec import Record, Row, decode_row
from ..engine.branches.reuse import REUSE
from ..projections.directory.fold import Directory
from ..projections.tables import ProjectionStore, Selection, stream_rows

CACHED_ENGINES = 32


class Heard(NamedTuple):
    """The position and the time of an event that an engine wrote."""

    position: int
    time: float | None


class LastCommits:
    """Looks up an engine's last commit in a tree. It caches positions and times, and no text."""

    def __init__(self) -> None:
        self._lock = Lock()
        # For a root and an engine: the position up to which the tree was read, and what was found.
        self._found: dict[tuple[str, str], tuple[int, list[Heard]]] = {}

    def before(self, tables: ProjectionStore, record: Record, engine: str) -> Heard | None:
        """Returns the last event that `engine` wrote in the record's tree before the record."""
        key = record.root, engine
        with self._lock:
            until, written = self._found.pop(key, (0, []))
            if until < record.position:
                until, written = tables.head(), sorted(_written_by(tables, *key))
            self._found[key] = until, written
            if len(self._found) > CACHED_ENGINES:
                del self._found[next(iter(self._found))]
        count = bisect_left(written, record.position, key=lambda heard: heard.position)
        return written[count - 1] if count else None


def engine_of(record: Record) -> str:
    """Returns the id of the engine that committed the record."""
    return record.commit.rpartition("-")[0]


def seconds(record: Record) -> float | None:
    """Returns the record's time in Unix seconds, or None if the time is invalid."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(record.time).timestamp()
    return None


def is_restart_in_branch(record: Record) -> bool:
    """Returns whether a branch gave a run up here, because the record cannot answer its calls."""
    return isinstance(record.event, e.RunAbandoned) and record.cause == REUSE


def is_crash(record: Record) -> bool:
    """Returns whether a run was given up here because its engine had died."""
    event = record.event
    crashed = isinstance(event, e.RunAbandoned) and event.reason == "crashed"
    return crashed and not is_restart_in_branch(record)


def is_crash_row(row: Row) -> bool:
    """Like `is_crash`, for a row. An erased or unreadable row is no crash."""
    with suppress(Damaged):
        return row.type == e.RunAbandoned.type and is_crash(decode_row(row))
    return False


def _written_by(tables: ProjectionStore, root_id: str, engine: str) -> Iterator[Heard]:
    directory = Directory(tables)
    for entry in directory.select(Selection(within=directory.get(root_id).path)):
        for row in stream_rows(tables, entry.id):
            with suppress(Damaged):  # The transcript of that row's agent reports the damage.
                if engine_of(record := decode_row(row)) == engine:
                    yield Heard(record.position, seconds(record))
