"""Reads the directory's entries and bookmarks through a cache, and writes the changed ones back."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...domain.errors import NotFound
from ...domain.events.codec import is_blank
from ...domain.ids import could_be_id
from ...domain.values.base import JsonObject
from ..tables import Bookmark, EntryRow, MetadataRow, ProjectionStore, Selection
from .entries import NEVER, Entry, metadata_pairs

CACHED_ENTRIES = 20_000


class DirectoryCache:
    """The stored directory, with a cache in front of it. `Directory` adds the folds.

    Changes stay in memory until `flush` writes them to the store. This class does not notice what
    another engine commits, so a cache that outlives its transaction needs the engine's
    `LockedDirectory`.
    """

    def __init__(self, tables: ProjectionStore) -> None:
        self._tables = tables
        self._cached: dict[str, Entry] = {}
        self._changed: dict[str, Entry] = {}
        self._bookmarks: dict[tuple[str, str], int] = {}
        # The new pairs of metadata by the paths of their roots, and the paths that had other pairs.
        self._metadata: dict[str, list[str]] = {}
        self._replaced_metadata: list[str] = []

    def find(self, agent_id: str) -> Entry | None:
        entry = self._cached.get(agent_id)
        if entry is None and could_be_id(agent_id) and (row := self._tables.entry(agent_id)):
            entry = self._keep(Entry.from_row(row))
        return entry

    def get(self, agent_id: str) -> Entry:
        if (entry := self._cached.get(agent_id) or self.find(agent_id)) is None:
            raise NotFound(f"there is no agent {agent_id[:80]!r}")
        return entry

    def was_erased(self, agent_id: str) -> bool:
        """Whether this is the id of an agent whose tree has been erased or archived."""
        return could_be_id(agent_id) and any(map(is_blank, self._tables.stream(agent_id, 0, 1)))

    def load(self, agent_ids: Iterable[str]) -> None:
        """Loads several entries into the cache with one query, to save a round trip for each."""
        if wanted := [each for each in agent_ids if each not in self._cached]:
            for row in self._tables.entries(Selection(ids=wanted, limit=len(wanted))):
                self._keep(Entry.from_row(row))

    def lineage(self, agent_id: str) -> list[Entry]:
        """Returns the agent's entry, followed by its ancestors' entries up to the root."""
        lineage = [entry := self.get(agent_id)]
        while entry.parent:
            lineage.append(entry := self._cached.get(entry.parent) or self.get(entry.parent))
        return lineage

    def page(self, selection: Selection) -> list[Entry]:
        """Returns up to `selection.limit` matching entries, after flushing pending changes."""
        self.flush()
        return list(map(self._entry_of, self._tables.entries(selection)))

    def select(self, selection: Selection) -> Iterator[Entry]:
        """Yields every matching entry, reading a page at a time."""
        while True:
            yield from (page := self.page(selection))
            if len(page) < selection.limit:
                return
            selection = replace(selection, after=page[-1].path)

    def first_due(self) -> float:
        """The earliest time at which a resting run is due, or infinity."""
        soonest = self.page(Selection(due_by=NEVER, soonest_first=True, limit=1))
        due = soonest[0].due or 0 if soonest else NEVER
        return due if due < NEVER else math.inf

    def bookmark(self, stream: str, name: str) -> int | None:
        return self._bookmarks.get((stream, name)) or self._tables.bookmark(stream, name)

    def set_hash(self, agent_id: str, hash_: str) -> None:
        """Sets the hash of the agent's last event.

        The writer needs this method because it applies an event before computing the event's hash.
        """
        entry = self._changed[agent_id] = self.get(agent_id)
        entry.hash = hash_

    def flush(self) -> None:
        if self._changed:
            self._tables.save_entries([entry.to_row() for entry in self._changed.values()])
            self._changed.clear()
        if self._bookmarks:
            self._tables.save_bookmarks([Bookmark(*key, at) for key, at in self._bookmarks.items()])
            self._bookmarks.clear()
        if self._metadata:
            rows = [MetadataRow(p, path) for path, pairs in self._metadata.items() for p in pairs]
            self._tables.save_metadata(rows, self._replaced_metadata)
            self._metadata, self._replaced_metadata = {}, []

    def release(self, agent_id: str) -> None:
        """Removes an entry from the cache. The entry must have been flushed."""
        self._cached.pop(agent_id, None)

    def trim(self) -> None:
        """Flushes and empties the cache if it has grown too large."""
        if len(self._cached) > CACHED_ENTRIES:
            self.flush()
            self._cached.clear()

    def _entry_of(self, row: EntryRow) -> Entry:
        return self._cached.get(row.id) or Entry.from_row(row)

    def _keep(self, entry: Entry) -> Entry:
        self._cached[entry.id] = entry
        return entry

    def _add(self, entry: Entry) -> Entry:
        self._changed[entry.id] = entry
        return self._keep(entry)

    def _lineage_to_update(self, agent_id: str) -> list[Entry]:
        """Returns the entries of the agent and its ancestors, and marks them all as changed."""
        lineage = self.lineage(agent_id)
        for entry in lineage:
            self._changed[entry.id] = entry
        return lineage

    def _set_metadata(self, root: Entry, metadata: JsonObject) -> None:
        if (pairs := metadata_pairs(metadata)) != metadata_pairs(root.metadata):
            self._replaced_metadata += [root.path] if root.metadata else []
            self._metadata[root.path], root.metadata = pairs, metadata
