"""Lists roots by their metadata and by the time of their trees' last events."""

from collections.abc import Iterator
from dataclasses import replace

from ...domain.errors import NotFound
from ...domain.ids import could_be_id
from ..directory.entries import Entry, root_path
from ..tables import ProjectionStore, RootSelection
from .events import public_event


def select_roots(tables: ProjectionStore, selection: RootSelection) -> Iterator[Entry]:
    """Yields every matching root in creation order, reading a page at a time."""
    while True:
        yield from map(Entry.from_row, page := tables.roots(selection))
        if len(page) < selection.limit:
            return
        selection = replace(selection, after=page[-1].path)


def latest_root_in(tables: ProjectionStore, workspace: str) -> str | None:
    """The name of the root that was last created with this workspace, other than by an import.

    A root that has had a prompt comes before one that only holds children, as that of `spawn` does.
    """
    roots = select_roots(tables, RootSelection())
    here = (root for root in roots if root.project == workspace and not root.imported)
    latest = max(here, key=lambda root: (bool(root.run or root.status), root.path), default=None)
    return latest.label if latest else None


def path_of_root(tables: ProjectionStore, root_id: str) -> str:
    """The root's place in the listing. A root that was erased since the last page still has one."""
    for first in map(public_event, tables.stream(root_id, 0, 1) if could_be_id(root_id) else ()):
        if first.root == root_id:
            return root_path(root_id, first.time)
    raise NotFound(f"there is no root {root_id[:80]!r}")
