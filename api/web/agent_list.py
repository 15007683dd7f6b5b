"""Lists the present state of every agent of a store, for the trees whose timelines are not loaded.

The list comes from the stored directory, so no tree's events are read. The server keeps nothing
between requests. Each page has a cursor, which the browser sends back to get the next page. The
pages first go through the directory, then name the crashes, and from then on bring the agents that
have had new events.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from ..adapters.store.one_tree import live_engines
from ..adapters.store.sql import SqlStore
from ..domain import events as e
from ..domain.errors import InvalidInput
from ..domain.events.codec import Row, hash_of, root_and_hash_of
from ..domain.values.results import Status
from ..projections.directory.entries import Activity, Entry
from ..projections.tables import PAGE, RootSelection, Selection, log_rows
from .engines import is_crash_row

AGENTS_AT_ONCE = 5_000
EVENTS_AT_ONCE = 5_000
# A store with more trees or more events than these is shown one tree at a time.
TREES_SHOWN_TOGETHER = 50
EVENTS_SHOWN_TOGETHER = 10_000

_CURSOR = re.compile(r"(\d{1,18})\.([0-9a-f]*)\.(\w*)", re.ASCII)
_CRASHES, _CHANGES = "crashes", "changes"


class ListedAgent(NamedTuple):
    """What a row of the page's tree shows. It is sent as an array, which agent_list.js unpacks."""

    id: str
    parent_id: str | None
    path: str
    label: str
    agent_type: str | None
    imported: bool
    damaged: bool
    activity: Activity
    status: Status | None
    engine: str | None
    tokens: int
    cost: float | None
    updated_at: str | None


@dataclass(slots=True)
class AgentListPage:
    """One page of the list. `more` is true if the next page can be fetched at once.

    `restart` tells the browser to discard the agents that it has, because the store was replaced.
    `crashes` has an agent's id once for each crash that the agent was recovered from, and `erased`
    has the ids of erased roots. `alive` lists the live engines, or is None if they are unknown.
    """

    cursor: str = ""
    more: bool = True
    restart: bool = False
    agents: list[ListedAgent] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)
    erased: list[str] = field(default_factory=list)
    alive: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class _Cursor:
    """How far a browser has got.

    The browser will be sent every change after `position`, where the log has the row `hash`.
    `stage` is the path after which the directory goes on, or the name of a later stage.
    """

    position: int
    hash: str
    stage: str


def is_shown_whole(store: SqlStore) -> bool:
    """Returns whether the page should load the timeline of the whole store."""
    trees = len(store.roots(RootSelection(limit=TREES_SHOWN_TOGETHER + 1)))
    return trees <= 1 or (trees <= TREES_SHOWN_TOGETHER and store.head() <= EVENTS_SHOWN_TOGETHER)


def list_agents(store: SqlStore, given: str) -> AgentListPage:
    """Returns the page after the cursor `given`, or the first page if that is empty."""
    page, cursor = AgentListPage(alive=live_engines(store)), _parse(given)
    if cursor is None or cursor.hash != _hash_at(store, cursor.position):
        head = store.head()
        page.restart, cursor = True, _Cursor(head, _hash_at(store, head), "")
    if cursor.stage == _CHANGES:
        cursor = _add_changes(store, cursor, page)
    elif cursor.stage == _CRASHES:
        cursor = _add_crashes(store, cursor, page)
    else:
        cursor = _add_entries(store, cursor, page)
    page.more = cursor.stage != _CHANGES or cursor.position < store.head()
    page.cursor = f"{cursor.position}.{cursor.hash}.{cursor.stage}"
    return page


def _add_entries(store: SqlStore, cursor: _Cursor, page: AgentListPage) -> _Cursor:
    rows = store.entries(Selection(after=cursor.stage, limit=AGENTS_AT_ONCE))
    page.agents = [_listed(Entry.from_row(row)) for row in rows]
    return replace(cursor, stage=rows[-1].path if len(rows) == AGENTS_AT_ONCE else _CRASHES)


def _add_crashes(store: SqlStore, cursor: _Cursor, page: AgentListPage) -> _Cursor:
    abandoned = log_rows(store, types=[e.RunAbandoned.type])
    earlier = takewhile(lambda row: row.position <= cursor.position, abandoned)
    page.crashes = [row.stream for row in earlier if is_crash_row(row)]
    return replace(cursor, stage=_CHANGES)


def _add_changes(store: SqlStore, cursor: _Cursor, page: AgentListPage) -> _Cursor:
    if not (rows := store.log(cursor.position, EVENTS_AT_ONCE)):
        return cursor
    page.agents = [_listed(entry) for entry in _entries_of(store, rows)]
    page.crashes = [row.stream for row in rows if is_crash_row(row)]
    page.erased = [row.stream for row in rows if row.type == e.TreeErased.type]
    return _Cursor(rows[-1].position, hash_of(rows[-1]), _CHANGES)


def _entries_of(store: SqlStore, rows: list[Row]) -> list[Entry]:
    """Returns the entries of the rows' agents and of their roots, with parents before children."""
    ids = list({each for row in rows for each in (row.stream, root_and_hash_of(row)[0])})
    found = [
        Entry.from_row(row)
        for start in range(0, len(ids), PAGE)
        for row in store.entries(Selection(ids=ids[start : start + PAGE]))
    ]
    return sorted(found, key=lambda entry: entry.path)


def _listed(entry: Entry) -> ListedAgent:
    return ListedAgent(
        entry.id,
        entry.parent,
        entry.path,
        entry.label,
        entry.agent_type,
        entry.imported,
        bool(entry.damage),
        entry.activity,
        entry.status,
        entry.run and entry.engine,
        entry.usage.total_tokens,
        entry.usage.cost_usd,
        None if entry.parent else entry.updated_at,
    )


def _parse(given: str) -> _Cursor | None:
    if not given:
        return None
    if not (match := _CURSOR.fullmatch(given)):
        raise InvalidInput("cursor must be the cursor of an earlier page")
    return _Cursor(int(match[1]), match[2], match[3])


def _hash_at(store: SqlStore, position: int) -> str:
    """The hash of the row at a position. An erasure leaves it as it is."""
    return "".join(map(hash_of, store.log(position - 1, 1))) if position else ""
