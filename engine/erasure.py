"""Erases the content of a whole tree. This is the only operation that changes stored events."""

from ..domain.aggregates.agent import Agent
from ..domain.aggregates.lifecycle import Phase
from ..domain.errors import InvalidInput, StillRunning
from ..domain.events import TreeErased
from ..domain.events.codec import Row, decode_row, erase_body, hash_of
from ..projections.tables import PAGE, Selection
from ..projections.views.erasures import Erasure, erasure_of
from .commit.unit_of_work import UnitOfWork


def erase(unit: UnitOfWork, root_id: str, by: str, reason: str | None) -> Erasure:
    """Blanks the body of every event of a tree, and appends a `tree.erased` event to record that.

    No agent is loaded, so a damaged tree can be erased too.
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
    row = unit.end_tree(remains, TreeErased(by=by, reason=reason, agents=agents, events=events))
    store.forget(root.path)
    return erasure_of(decode_row(row))
