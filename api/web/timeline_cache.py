"""Keeps the timelines that open pages follow, and drops those that no page needs any more."""

import time
from threading import Lock

from ..adapters.store.sql import SqlStore
from ..projections.directory.fold import Directory
from .timeline import Timeline, TimelinePage

MOST_TIMELINES = 16
IDLE_SECONDS = 120


class TimelineCache:
    """The timelines by the ids of their roots. The key of the whole store's timeline is None."""

    def __init__(self) -> None:
        self._lock = Lock()
        # Each timeline with the time of its last use. The one that was used last comes last.
        self._timelines: dict[str | None, tuple[Timeline, float]] = {}

    def since(self, store: SqlStore, root_id: str | None, edition: str, start: int) -> TimelinePage:
        """Returns the next batch of one timeline, as `Timeline.since` does."""
        with self._lock:
            kept = self._timelines.pop(root_id, None)
            self._drop_unneeded(store)
            timeline = kept[0] if kept else Timeline(root_id)
            self._timelines[root_id] = timeline, time.monotonic()
            return timeline.since(store, edition, start)

    def close(self) -> None:
        with self._lock:
            for timeline, _ in self._timelines.values():
                timeline.close()

    def _drop_unneeded(self, store: SqlStore) -> None:
        directory = Directory(store)
        for root_id, (timeline, used_at) in list(self._timelines.items()):
            if (
                len(self._timelines) >= MOST_TIMELINES
                or time.monotonic() - used_at > IDLE_SECONDS
                or (root_id and not directory.find(root_id))
            ):
                timeline.close()
                del self._timelines[root_id]
