"""Opens what a reading command is given: a store or an evidence file, whole or for one tree."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...projections.directory.fold import Directory
from ...projections.directory.listing import resolve_root
from ..config.paths import expanded
from ..store.database import NotADatabase
from ..store.one_tree import copy_tree, live_engines
from ..store.opening import open_store
from ..store.sql import SqlStore
from .loading import load_evidence


def open_to_read(location: str | Path) -> SqlStore:
    """Opens a store or an evidence file for reading.

    SQLite is asked first, because opening a store's file in any other way would release the locks
    that this process holds on it.
    """
    try:
        return open_store(location, "read")
    except NotADatabase:
        pass
    return load_evidence(expanded(location))


@contextmanager
def to_export(location: str, root: str | None, target: Path | None = None) -> Iterator[SqlStore]:
    """Yields a store within a read transaction. With `root`, the store holds only that tree.

    `target` is a file that the export will write, which must not be one of the store's own.
    """
    with closing(open_to_read(location)) as store, store.reading():
        if target:
            store.check_is_not_own_file(target)
        if root is None:
            yield store
            return
        entry = resolve_root(Directory(store), root)
        with closing(copy_tree(store, entry, store.database.name, live_engines(store))) as tree:
            tree.project()
            with tree.reading():
                yield tree
