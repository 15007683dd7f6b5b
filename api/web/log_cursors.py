"""Reads the rows of a store's log, or of one tree in it, a piece at a time as the log grows."""

from ..adapters.store.one_tree import TreeCopy, copy_tree
from ..adapters.store.sql import SqlStore
from ..domain.events.codec import Row, root_and_hash_of
from ..projections.directory.entries import Entry


class LogCursor:
    """A place in a store's log. Call its methods inside `store.reading()`."""

    def __init__(self) -> None:
        self._last: Row | None = None

    @property
    def position(self) -> int:
        """The position up to which the store's log has been read."""
        return self._last.position if self._last else 0

    def read(self, store: SqlStore, limit: int) -> list[Row]:
        """Moves over at most `limit` rows, and returns those that this cursor is for."""
        if rows := store.log(self.position, limit):
            self._last = rows[-1]
        return rows

    def is_behind(self, store: SqlStore) -> bool:
        return self.position < store.head()

    def is_lost(self, store: SqlStore) -> bool:
        """Returns whether the row that was read last has been replaced or erased."""
        return self._last is not None and store.log(self.position - 1, 1) != [self._last]

    def close(self) -> None:
        """Releases what the cursor holds. A cursor over the whole log holds nothing."""


class TreeCursor(LogCursor):
    """A place in the log of one tree.

    The tree's earlier rows come from a copy, so their cost does not depend on the rest of the
    store. Later rows are picked out of the store's log.
    """

    def __init__(self, store: SqlStore, root: Entry) -> None:
        [self._last] = store.log(store.head() - 1, 1)
        self._root_id = root.id
        self._copy: TreeCopy | None = copy_tree(store, root)
        self._in_copy = LogCursor()

    def read(self, store: SqlStore, limit: int) -> list[Row]:
        if self._copy is None:
            rows = super().read(store, limit)
            return [row for row in rows if root_and_hash_of(row)[0] == self._root_id]
        with self._copy.reading():
            rows = self._in_copy.read(self._copy, limit)
            has_more = self._in_copy.is_behind(self._copy)
        if not has_more:
            self.close()
        return rows

    def is_behind(self, store: SqlStore) -> bool:
        return self._copy is not None or super().is_behind(store)

    def close(self) -> None:
        if self._copy:
            self._copy.close()
            self._copy = None
