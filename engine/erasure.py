"""Erases the content of a whole tree. This is the only operation that changes stored events."""

from typing import NamedTuple

from ..domain.aggregates.agent import Agent
from ..domain.aggregates.lifecycle import Phase
from ..domain.errors import InvalidInput, StillInUse, StillRunning
from ..domain.events import TreeErased
from ..domain.events.codec import Row, decode_row, erase_body, hash_of
from ..domain.values.archives import Archive
from ..projections.tables import PAGE, Selection
from ..projections.views.erasures import Erasure, erasure_of
from .commit.unit_of_work import UnitOfWork


class ExportedTree(NamedTuple):
    """A tree whose first `events` events are safe in an evidence file."""

    root_id: str
    events: int
    archive: Archive


def erase_exported(unit: UnitOfWork, tree: ExportedTree, by: str, reason: str | None) -> Erasure:
    """Erases a tree that has been exported, unless the tree has gained an event since."""
    agents = unit.directory.select(Selection(within=unit.directory.get(tree.root_id).path))
    if sum(entry.version for entry in agents) != tree.events:
        raise StillInUse("it was used while it was being exported")
    return erase(unit, tree.root_id, by, reason, tree.archive)


def erase(
    unit: UnitOfWork, root_id: str, by: str, reason: str | None, archive: Archive | None = None
) -> Erasure:
    """Blanks the body of every event of a tree, and appends a `tree.erased` event to record that.

    The transaction must hold the whole store's lock. No agent is loaded, so a damaged tree can be
    erased too.
    """
    root, store = unit.directory.get(root_id), unit.store
    if root.parent:
        raise InvalidInput(f"agent {root_id} is no root, and only a whole tree can be erased")
    if runs := bool(root.run) + root.live_descendants:
        raise StillRunning(f"the tree of root {root_id} has {runs} runs; stop it first")
    unit.write()  # This transaction may have added to the tree.
    agents = events = 0
    last = Row(0, root_id, 0, "", b"")
    for entry in unit.directory.select(Selection(within=root.path)):
        agents, version = agents + 1, 0
        while rows := store.stream(entry.id, version, PAGE):
            store.blank([erase_body(row) for row in rows])
            events, version = events + len(rows), rows[-1].version
            last = rows[-1] if entry.id == root_id else last
    remains = Agent(root_id, root_id, last.version, hash_of(last), Phase(life="ready"))
    erased = TreeErased(by=by, reason=reason, agents=agents, events=events, archive=archive)
    row = unit.end_tree(remains, erased)
    store.forget(root.path)
    return erasure_of(decode_row(row))
