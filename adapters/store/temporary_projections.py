"""Builds temporary projections for a reader, when a store's projections have another version.

A reader may not rebuild the store, so it folds the log into its own scratch store instead.
"""

from ...domain.events import TreeErased
from ...engine.store_port import Store
from ...projections.directory.fold import Directory
from ...projections.rebuild import refold
from ...projections.tables import ProjectionStore, log_rows


def catch_up(scratch: Store, log: ProjectionStore, position: int) -> int:
    """Folds the events after this position into `scratch`, and returns the position reached."""
    with scratch.writing():
        directory = Directory(scratch)
        for row in log_rows(log, position):
            position = row.position
            if row.type == TreeErased.type and (root := directory.find(row.stream)):
                directory.flush()
                scratch.forget(root.path)
                directory = Directory(scratch)
            else:
                refold(directory, row)
        directory.flush()
    return position
