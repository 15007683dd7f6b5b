"""Imports other harnesses' logs tree by tree, in time order, in commits of bounded size.

An import does not lock single trees. Its write lock is that of the whole store, on PostgreSQL too.
"""

import heapq
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ...domain.errors import Damaged, NotFound, Refusal
from ...domain.events import IMPORT, ImportReached
from ...domain.events.imported_items import (
    ForeignLog,
    ImportedFailure,
    ImportedItem,
    ImportedUsage,
    ReadableItem,
    UnreadableLine,
)
from ...domain.values.usage import NO_USAGE, UNANSWERED, Usage
from ...projections.directory.fold import Directory
from ...projections.resume import load_agent
from ..commit.environment import LiveEnvironment
from ..commit.latest_view import Progress
from ..commit.unit_of_work import UnitOfWork
from ..inputs.sanitizer import Sanitizer, checked_usage
from ..ports import NoCapabilities, Ports
from .event_writer import ERASED, ImportWriter, agent_id
from .trees import LATEST_TIME, LogTrees
from .units import ImportUnit, commit_groups, size_of

# A commit is made after this many groups of items, or this many characters of text.
BATCH_UNITS, BATCH_CHARACTERS = 1_000, 8_000_000
# A commit whose events are decided without the write lock may have more groups.
NEW_TREES_UNITS = 10_000
NO_SUCH_PATH = "there is no file or folder of this name"
COUNTED_DIFFERENTLY = (
    "an earlier version of Retinue counted its tokens, cost or failed calls differently, and stored"
    " totals never change. Import it into a new store to count it again"
)
_ALL_SEEN = (sys.maxsize, sys.maxsize)

# A write that is yet to be made: its time, the size of its text, and the function that makes it.
_PendingWrite: TypeAlias = tuple[float, int, Callable[[], None]]


@dataclass(slots=True)
class Remark:
    """Lines of one file that were skipped, or that need a warning, all for the same reason.

    `line` is the first of `count` such lines. It is None if the reason concerns the whole file.
    """

    path: str
    line: int | None
    reason: str
    count: int = 1


@dataclass(frozen=True, slots=True)
class Imported:
    """The outcome of an import: how many agents and events are new, and which trees were read.

    `warnings` says where a total is unknown or may be wrong.
    """

    agents: int
    events: int
    skipped: tuple[Remark, ...]
    roots: tuple[str, ...]
    warnings: tuple[Remark, ...]


def import_logs(
    ports: Ports,
    sanitizer: Sanitizer,
    logs: Iterable[ForeignLog],
    progress: Callable[[int, int], None] = lambda logs, events: None,
) -> Imported:
    """Imports the logs. An import that was killed continues where it stopped when it is run again.

    `progress` is called after each commit, with the numbers of logs and events so far.
    """
    return _Import(ports, sanitizer, logs, progress).run()


def import_share(ports: Ports, sanitizer: Sanitizer, logs: Sequence[ForeignLog]) -> Imported:
    """Does as `import_logs`, in one of several processes that import at the same time.

    If the logs are all new to the store, most of the work is done without the write lock.
    """
    with suppress(_AlreadyStored):
        return _Import(ports, sanitizer, logs, lambda *_: None).run(begins_without_the_lock=True)
    return import_logs(ports, sanitizer, logs)


def combined(parts: Sequence[Imported]) -> Imported:
    """The outcome of the imports of several shares together."""
    return Imported(
        sum(part.agents for part in parts),
        sum(part.events for part in parts),
        tuple(each for part in parts for each in part.skipped),
        tuple(dict.fromkeys(each for part in parts for each in part.roots)),
        tuple(each for part in parts for each in part.warnings),
    )


class _AlreadyStored(Exception):
    """The store has an agent of logs that were taken for new. Nothing has been written."""


class _Import:
    """One import, from its list of logs to its last commit."""

    def __init__(
        self,
        ports: Ports,
        sanitizer: Sanitizer,
        logs: Iterable[ForeignLog],
        progress: Callable[[int, int], None],
    ) -> None:
        self._store, self._unit = ports.store, _new_unit(ports)
        self._writer = ImportWriter(self._unit, sanitizer)
        self._redact, self._progress = sanitizer.redact, progress
        self._skipped: dict[tuple[str, str], Remark] = {}
        self._warnings: dict[tuple[str, str], Remark] = {}
        self._trees = LogTrees(logs)
        self._roots: dict[str, None] = {}
        self._read = self._events = 0
        # Files that could not be read to their end, which the next import tries again.
        self._broken: set[str] = set()
        for log in self._trees.undated:
            self._skip(log, None, "its time is impossible")

    def run(self, *, begins_without_the_lock: bool = False) -> Imported:
        work = (each for tree in self._trees.trees() for each in self._merged(tree))
        if begins_without_the_lock:
            with self._store.reading():
                self._check_all_are_new()
            self._commit_new_trees(_next_batch(work, NEW_TREES_UNITS))
        while batch := _next_batch(work, BATCH_UNITS):
            with self._store.writing() as position:
                self._unit.begin(position)
                self._unit.decide(IMPORT, partial(self._write_batch, batch))
                events = len(self._unit.write().records)
            self._committed(events)
        skipped, warnings = tuple(self._skipped.values()), tuple(self._warnings.values())
        agents = self._writer.introduced
        return Imported(agents, self._events, skipped, tuple(self._roots), warnings)

    def _commit_new_trees(self, batch: list[Callable[[], None]]) -> None:
        """Decides a batch without the write lock, which it takes only to append the events.

        That is safe if the store has none of the agents even then, because the decisions have then
        depended on nothing that another writer could have changed.
        """
        with self._store.reading():
            self._unit.begin(self._unit.position)
            self._unit.decide(IMPORT, partial(self._write_batch, batch))
        with self._store.writing() as position:
            self._check_all_are_new()
            self._unit.pass_over(position)
            events = len(self._unit.write().records)
        self._committed(events)

    def _check_all_are_new(self) -> None:
        if any(self._store.stream(each, 0, 1) for each in self._trees.agent_ids()):
            raise _AlreadyStored

    def _committed(self, events: int) -> None:
        self._events += events
        self._unit.scheduler.take_woken()  # An import advances no agent.
        self._unit.evict()
        self._progress(self._read, self._events)

    def _write_batch(self, batch: list[Callable[[], None]], unit: UnitOfWork) -> None:
        for write in batch:
            write()
        self._writer.record_all_progress()

    def _merged(self, tree: list[ForeignLog]) -> Iterator[_PendingWrite]:
        """The writes of all the tree's logs, in time order.

        A file is opened only when it is reached.
        """
        return heapq.merge(*map(self._work, tree), key=lambda work: work[0])

    def _work(self, log: ForeignLog) -> Iterator[_PendingWrite]:
        yield log.started, 0, partial(self._write_or_skip, log, self._introduce, log)
        if (seen := self._lines_seen(log)) is not None:
            for warning in log.warnings:
                self._warn(log, None, warning)
            items = iter(()) if seen == _ALL_SEEN else self._items(log, max(seen))
            for together in commit_groups(items, seen[0]):
                size = sum(map(size_of, together))
                yield (
                    together[0].time,
                    size,
                    partial(self._write_or_skip, log, self._copy, log, together),
                )
            if log.path not in self._broken:
                yield 0, 0, partial(self._write_or_skip, log, self._writer.finish, log)
        self._read += 1

    def _lines_seen(self, log: ForeignLog) -> tuple[int, int] | None:
        """The `said` and `heard` lines that earlier imports reached, or None to skip the file.

        A file that was imported in format 1 is not skipped, because its identities are not stored.
        """
        with self._store.reading():
            entry = Directory(self._store).find(agent_id(log.source, log.name))
            try:
                agent = load_agent(self._store, entry) if entry else None
            except Damaged as damage:
                self._skip(log, None, str(damage))
                return None
        if entry is None or agent is None or (reached := agent.reached) is None:
            return 0, 0
        if reached.file != self._writer.file_of(log) or log.size < reached.size:
            self._skip(log, None, f"it was imported from a longer or another file, {reached.file}")
            return None
        unchanged = reached.whole and log.size == reached.size and not agent.run
        if reached.identified is None:
            self._compare_totals(log, reached, entry.usage)
        elif unchanged:
            return None
        return _ALL_SEEN if unchanged else (reached.said, reached.heard)

    def _compare_totals(self, log: ForeignLog, reached: ImportReached, stored: Usage) -> None:
        """Warns if the lines that a format 1 import stored would be counted differently today."""
        seen, usage = max(reached.said, reached.heard), NO_USAGE
        for item in self._items(log, math.inf):
            if isinstance(item, ImportedUsage) and item.line <= reached.said:
                usage += item.usage
            elif isinstance(item, ImportedFailure) and item.line <= seen:
                usage += UNANSWERED
        has_same_counts = replace(usage, cost_usd=None) == replace(stored, cost_usd=None)
        costs = (-1 if each.cost_usd is None else each.cost_usd for each in (usage, stored))
        if not (has_same_counts and math.isclose(*costs, abs_tol=1e-6)):
            self._warn(log, None, COUNTED_DIFFERENTLY)

    def _items(self, log: ForeignLog, seen: float) -> Iterator[ReadableItem]:
        """Yields the log's sound items, and reports the faults of the lines after line `seen`."""
        try:
            for item in log.items():
                if (fault := _fault(item)) is None:
                    assert not isinstance(item, UnreadableLine)
                    if isinstance(item, ImportedUsage) and item.unpriced and item.line > seen:
                        self._warn(log, item.line, f"its cost is unknown: {item.unpriced}")
                    yield item
                elif item.line is None or item.line > seen:
                    self._skip(log, item.line, fault)
        except Exception as error:  # A fault in one file must not stop the import of the others.
            self._broken.add(log.path)
            self._skip(log, None, f"the rest cannot be read: {error}")

    def _write_or_skip(
        self, log: ForeignLog, write: Callable[..., None], *arguments: object
    ) -> None:
        try:
            write(*arguments)
        except Damaged as damage:
            self._skip(log, None, str(damage))
        except NotFound:
            self._skipped[log.path, ERASED] = Remark(log.path, None, ERASED)

    def _introduce(self, log: ForeignLog) -> None:
        parent_id = None
        for each in reversed(self._trees.lineage(log)):
            self._writer.introduce(each, parent_id)
            parent_id = agent_id(each.source, each.name)
        self._writer.locate(log)
        self._roots[self._unit.agent(agent_id(log.source, log.name)).root] = None

    def _copy(self, log: ForeignLog, units: list[ImportUnit]) -> None:
        for stray in self._writer.copy(log, units):
            if isinstance(stray, ImportedFailure):
                self._warn(log, stray.line, "a failed call is left out, because its run had ended")
            else:
                self._skip(log, stray.line, "a tool's result fits no open call")

    def _skip(self, log: ForeignLog, line: int | None, reason: str) -> None:
        self._remark(self._skipped, log.path, line, reason)

    def _warn(self, log: ForeignLog, line: int | None, reason: str) -> None:
        self._remark(self._warnings, log.path, line, reason)

    def _remark(
        self, remarks: dict[tuple[str, str], Remark], path: str, line: int | None, reason: str
    ) -> None:
        if known := remarks.get((path, reason)):
            known.count += 1
        else:
            remarks[path, reason] = Remark(path, line, self._redact(reason))


def _new_unit(ports: Ports) -> UnitOfWork:
    with ports.store.reading():
        position = ports.store.head()
    environment = LiveEnvironment(NoCapabilities(), ports.host, "program")
    return UnitOfWork(
        ports, environment, ports.random_bytes(6).hex(), "program", Progress(position)
    )


def _fault(item: ImportedItem) -> str | None:
    if isinstance(item, UnreadableLine):
        return item.reason
    try:
        if isinstance(item, ImportedUsage):
            checked_usage(item.usage)
    except Refusal:
        return "its usage is impossible"
    return None if 0 <= item.time <= LATEST_TIME else "its time is impossible"


def _next_batch(work: Iterator[_PendingWrite], most_units: int) -> list[Callable[[], None]]:
    """Takes the writes of one commit. Files are read here, so that other writers do not wait."""
    batch, characters = [], 0
    for _, size, write in work:
        batch.append(write)
        characters += size
        if len(batch) >= most_units or characters >= BATCH_CHARACTERS:
            break
    return batch
