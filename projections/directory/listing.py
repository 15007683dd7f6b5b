"""Finds agents in the directory, without loading any agent's events."""

from heapq import nlargest

from ...domain.decisions.context import Scope
from ...domain.errors import InvalidInput, NotFound
from ...domain.ids import could_be_id, digest
from ..tables import PAGE, Selection
from .entries import ROOT_PATH_LENGTH, Entry
from .fold import Directory

CHOICES_LISTED = 10
_SHORT_ID = 8
# The database sorts all the matches of a name for each page, so the pages are large.
_MATCHES_IN_A_PAGE = 20 * PAGE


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


def whole_trees(directory: Directory, after: str, least: int) -> list[Entry]:
    """Returns `least` entries after the path `after`, and the rest of the last entry's tree."""
    entries = directory.page(Selection(after=after, limit=least))
    if len(entries) == least:
        last = entries[-1].path
        entries += directory.select(Selection(within=last[:ROOT_PATH_LENGTH], after=last))
    return entries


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
    for entry in directory.select(Selection(name=digest(name), limit=_MATCHES_IN_A_PAGE)):
        latest.pop(entry.retry_of or "", None)
        latest[entry.id] = entry
    matches = list(latest.values())
    if not matches and could_be_id(name):
        matches = list(directory.select(Selection(id_prefix=name, limit=_MATCHES_IN_A_PAGE)))
    if not matches and directory.was_erased(name):
        raise NotFound(
            f"no agent has the id {name}, because its tree was erased or archived;"
            " `retinue audit verify` says when"
        )
    if not matches:
        raise NotFound(f"no agent has the id or label {name[:80]!r}; `retinue agents` lists them")
    if matches[1:]:
        raise InvalidInput(_choices(directory, name, matches))
    return matches[0]


def _choices(directory: Directory, name: str, matches: list[Entry]) -> str:
    """The message that lists the newest of the agents that a name could mean."""
    newest = nlargest(CHOICES_LISTED, matches, key=lambda entry: (entry.started_at, entry.path))
    lines = [f"{name[:80]!r} names several agents. Give one of these ids in its place:"]
    for entry in newest:
        root = directory.find(entry.root) or entry
        state = "damaged" if entry.damage else "unfinished" if entry.run else entry.status
        label = "" if entry.label == name else f"{entry.label[:40]!r}, "
        tree = f"in the tree {root.label[:40]!r}" if entry.parent else "a root"
        lines.append(
            f"  {_short_id(directory, entry)}  {entry.started_at[:19]}Z"
            f"  {state or entry.activity:<11}  {label}{tree}"
        )
    if older := len(matches) - len(newest):
        lines.append(f"  and {older:,} older, which `retinue agents` lists")
    return "\n".join(lines)


def _short_id(directory: Directory, entry: Entry) -> str:
    """The start of the agent's id, or the whole id if another agent's id starts in the same way."""
    start = entry.id[:_SHORT_ID]
    return entry.id if directory.page(Selection(id_prefix=start, limit=2))[1:] else start
