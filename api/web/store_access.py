"""Opens the store for each of the server's requests."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Lock

from ..adapters.evidence.loading import EvidenceStore
from ..adapters.store.migrations import read_versions
from ..adapters.store.opening import open_store
from ..adapters.store.sql import SqlStore
from ..projections.layouts import projections_version


class StoreAccess:
    """Gives read transactions on `source`, which is a store's location or a loaded evidence file.

    Each transaction has a new connection, because one that stayed open would keep reading the old
    file after the store was deleted. The exception is a store whose projections another release
    wrote. A reader of such a store folds the whole log first, so that reader is kept for as long as
    the location holds the same store.
    """

    def __init__(self, source: str | EvidenceStore) -> None:
        self._source, self._lock = source, Lock()
        self._kept: SqlStore | None = None
        self._identity: object = None

    @contextmanager
    def reading(self) -> Iterator[SqlStore]:
        if not isinstance(self._source, str):
            with self._source.reading():
                yield self._source
            return
        with closing(open_store(self._source, "read")) as store, store.reading():
            if read_versions(store.database).projections == projections_version():
                self.close()
                yield store
                return
            identity = store.database.identity()
        with self._lock:
            if self._kept is None or identity != self._identity:
                self._close_kept()
                self._kept, self._identity = open_store(self._source, "read"), identity
            with self._kept.reading():
                yield self._kept

    def close(self) -> None:
        with self._lock:
            self._close_kept()

    def _close_kept(self) -> None:
        if self._kept:
            self._kept.close()
            self._kept = None
