"""Temporary stores that hold one tree. No reference crosses trees, so a tree is a whole log."""

from contextlib import ExitStack, closing
from itertools import islice

from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.rebuild import rebuild
from ...projections.tables import PAGE, ProjectionStore, Selection, stream_rows
from .leases import Leases
from .sql import SqlStore
from .sqlite import TEMPORARY, Sqlite


class TreeStore(SqlStore):
    """A temporary store for one tree, whose events keep the positions that they had.

    `alive` holds the engines that were alive in the tree's source, or is None if that is unknown.
    """

    def __init__(self, root_id: str, name: str, alive: frozenset[str] | None) -> None:
        super().__init__(Sqlite(TEMPORARY, "create"))
        self.root_id, self.database.name, self.alive = root_id, name, alive


class TreeCopy(TreeStore):
    """The events of one tree, copied from another store. It has no projections until `project`.

    `missing_events` counts the events that the source lists and does not have. `is_whole` is false
    if the source itself lacks the tree's latest events.
    """

    missing_events, is_whole = 0, True

    def project(self) -> None:
        with self.writing():
            rebuild(self)


def copy_tree(
    tables: ProjectionStore, root: Entry, name: str = "", alive: frozenset[str] | None = None
) -> TreeCopy:
    """Copies a tree, at a cost that the rest of the store does not affect.

    Call this within a read transaction of `tables`.
    """
    with ExitStack() as on_failure:
        tree = on_failure.enter_context(closing(TreeCopy(root.id, name, alive)))
        with tree.writing():
            for entry in Directory(tables).select(Selection(within=root.path)):
                rows, version = stream_rows(tables, entry.id), 0
                while page := list(islice(rows, PAGE)):
                    tree.append(page)
                    version = page[-1].version
                tree.missing_events += max(entry.version - version, 0)
        on_failure.pop_all()
    return tree


def live_engines(store: SqlStore) -> frozenset[str] | None:
    """The ids of the live engines, or None if they are unknown. Call it inside a transaction."""
    return store.alive if isinstance(store, TreeStore) else Leases(store).alive()
