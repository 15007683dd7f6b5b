"""Sorts a log's hashes by tree, in flat memory, and compares a tree with its line in a checkpoint.

Only the log is read. Whoever can change a store can also change its projections, so those must not
decide which trees exist.
"""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from hashlib import sha256
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ...domain.errors import StoreUnavailable
from ...domain.events.codec import Row, root_and_hash_of
from ...projections.audit.problems import Problem
from .layout import AGENTS_LISTED, SHORT_HASH, TreeLine

log = logging.getLogger("retinue.store")


class EventHash(NamedTuple):
    """The hash that one event claims to have. `audit verify` checks it against the content."""

    root: str
    position: int
    stream: str
    version: int
    hash: str


def _event_hash(row: Row) -> EventHash:
    root, claimed = root_and_hash_of(row)
    return EventHash(root, row.position, row.stream, row.version, claimed)


def hashes_by_tree(rows: Iterable[Row]) -> Iterator[tuple[str, Iterator[EventHash]]]:
    """Yields each root in order, with the hashes of its tree in the order of the log."""
    try:
        # An unnamed database moves to a temporary file as it grows.
        with closing(sqlite3.connect("")) as sorter:
            sorter.execute(
                "CREATE TABLE hashes (root, position, stream, version, hash,"
                " PRIMARY KEY (root, position)) WITHOUT ROWID"
            )
            sorter.executemany("INSERT INTO hashes VALUES (?, ?, ?, ?, ?)", _readable(rows))
            found = sorter.execute("SELECT * FROM hashes ORDER BY root, position")
            yield from groupby(map(EventHash._make, found), attrgetter("root"))
    except sqlite3.Error as error:
        raise StoreUnavailable(f"the log cannot be sorted in a temporary file: {error}") from None


def _readable(rows: Iterable[Row]) -> Iterator[EventHash]:
    unreadable = 0
    for each in map(_event_hash, rows):
        if each.root:
            yield each
        else:
            unreadable += 1
    if unreadable:
        log.warning(
            "no checkpoint covers the store's unreadable events (%s); run `retinue audit verify`",
            unreadable,
        )


def tree_line(root: str, hashes: Iterable[EventHash]) -> TreeLine:
    digest, events, agents = sha256(), 0, dict[str, tuple[int, str]]()
    for each in hashes:
        digest.update(f"{each.hash}\n".encode())
        events += 1
        if len(agents) < AGENTS_LISTED or each.stream in agents:
            agents[each.stream] = each.version, each.hash[:SHORT_HASH]
    return TreeLine(root=root, events=events, digest=digest.hexdigest(), agents=agents)


class TreeComparison(NamedTuple):
    """How a tree differs from its line in a checkpoint, and whether the tree has grown since."""

    problem: Problem | None
    has_grown: bool


def compare_rows(then: TreeLine, rows: Iterable[Row]) -> Problem | None:
    return compare(then, map(_event_hash, rows)).problem


def compare(then: TreeLine, hashes: Iterable[EventHash]) -> TreeComparison:
    """Checks a tree up to where it stood at the checkpoint."""
    digest, events, unmatched, changed = sha256(), 0, dict(then.agents), list[str]()
    for each in hashes:
        if (events := events + 1) <= then.events:
            digest.update(f"{each.hash}\n".encode())
        version, short_hash = unmatched.get(each.stream, (None, ""))
        if version == each.version:
            del unmatched[each.stream]
            changed += [] if each.hash.startswith(short_hash) else [each.stream]
    if events >= then.events and digest.hexdigest() == then.digest:
        return TreeComparison(None, events > then.events)
    if not events:
        what, agents = f"was removed since the checkpoint, when it had {then.events} events", []
    elif changed:
        what = "was changed since the checkpoint, in this event or an earlier one of this agent"
        agents = [*changed, *unmatched]
    elif unmatched or events < then.events:
        what, agents = "was cut since the checkpoint, and now lacks this event", list(unmatched)
    else:
        what, agents = "was changed since the checkpoint: it has other events, or another order", []
    reason = f"the tree {then.root} {what}"
    if not agents:
        return TreeComparison(Problem(None, None, reason, then.root), False)
    others = f"; other agents that differ: {', '.join(agents[1:11])}" if agents[1:] else ""
    others += f" and {len(agents) - 11} more" if agents[11:] else ""
    problem = Problem(agents[0], then.agents[agents[0]][0], reason + others, then.root)
    return TreeComparison(problem, False)
