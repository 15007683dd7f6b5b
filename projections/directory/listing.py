"""Finds agents in the directory, without loading any agent's events."""

from ...domain.decisions.context import Scope
from ...domain.errors import InvalidInput, NotFound
from ...domain.ids import could_be_id, digest
from ..tables import PAGE, Selection
from .entries import Entry
from .fold import Directory


def below(
    directory: Directory,
    agent_id: str,
    scope: Scope,
    *,
    after: str | None = None,
    limit: int = PAGE,
    continuable: bool = False,
) -> Selection:
    """Builds a query for an agent's children or descendants, starting after the agent `after`."""
    path = directory.get(agent_id).path
    start = directory.get(after).path if after else path
    if not start.startswith(path):
        raise NotFound(f"agent {after} is not below agent {agent_id}")
    if scope == "children":
        return Selection(parent=agent_id, after=start, limit=limit, continuable=continuable)
    return Selection(within=path, after=start, limit=limit, continuable=continuable)


def root_named(directory: Directory, name: str) -> Entry | None:
    """Finds the root that has this name, ignoring imported roots."""
    named = directory.select(Selection(name=digest(name), parent=""))
    return next((entry for entry in named if not entry.imported), None)


def resolve_root(directory: Directory, name: str) -> Entry:
    """Finds the root that a user means by `name`. A root's name comes before a child's label."""
    entry = directory.find(name) or root_named(directory, name) or resolve(directory, name)
    if entry.parent:
        raise InvalidInput(f"{name[:80]!r} is not a root; the root of its tree is {entry.root}")
    return entry


def resolve(directory: Directory, name: str) -> Entry:
    """Finds the agent that a user means by `name`: an id, else a label, else the start of an id.

    The label of a child that was retried or resumed means the latest attempt.
    """
    if entry := directory.find(name):
        return entry
    latest: dict[str, Entry] = {}
    for entry in directory.select(Selection(name=digest(name), limit=6)):
        latest.pop(entry.retry_of or "", None)
        latest[entry.id] = entry
        if len(latest) > 5:
            break
    matches = list(latest.values())
    if not matches and could_be_id(name):
        matches = directory.page(Selection(id_prefix=name, limit=6))
    if not matches and directory.was_erased(name):
        raise NotFound(
            f"no agent has the id {name}, because its tree was erased or archived;"
            " `retinue audit verify` says when"
        )
    if not matches:
        raise NotFound(f"no agent has the id or label {name[:80]!r}; `retinue agents` lists them")
    if matches[1:]:
        ids = ", ".join(entry.id for entry in matches[:5]) + (", ..." if matches[5:] else "")
        raise InvalidInput(f"{name!r} names several agents; give one of their ids: {ids}")
    return matches[0]
