"""Sorts logs into their trees, and divides the trees into shares for several processes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ...domain.events.imported_items import ForeignLog
from .event_writer import agent_id

LATEST_TIME = 253_402_300_799  # The end of the year 9999.
MISSING = "(its log is missing)"
# A share has trees until their files have this many bytes together. A tree of more than the second
# size takes many commits, most of them under the write lock, so another process gains little.
SHARE_BYTES, LARGEST_SHARED_TREE = 4_000_000, 12_000_000


class LogTrees:
    """The logs of an import, by tree. `undated` holds the logs whose time is impossible."""

    def __init__(self, logs: Iterable[ForeignLog]) -> None:
        self.undated: list[ForeignLog] = []
        self._logs: dict[str, ForeignLog] = {}
        # Of two copies of one log, the longer counts.
        for log in sorted(logs, key=lambda log: log.size):
            if 0 <= log.started <= LATEST_TIME:
                self._logs[agent_id(log.source, log.name)] = log
            else:
                self.undated.append(log)

    def trees(self) -> Iterable[list[ForeignLog]]:
        """The logs of each tree. Trees and logs are in the order in which they began."""
        trees = defaultdict(list)
        for log in sorted(self._logs.values(), key=lambda log: log.started):
            top = self.lineage(log)[-1]
            trees[top.source, top.name].append(log)
        return trees.values()

    def lineage(self, log: ForeignLog) -> list[ForeignLog]:
        """The log and its ancestors' logs, up to the root.

        An ancestor that has no log gets a placeholder. If its log is imported later, the log fills
        that agent in.
        """
        lineage = {log.name: log}
        while log.ancestors and (parent := log.ancestors[0]) not in lineage:
            log = lineage[parent] = self._logs.get(agent_id(log.source, parent)) or replace(
                log,
                name=parent,
                ancestors=log.ancestors[1:],
                label=MISSING,
                agent_type=None,
                call_id=None,
                location=None,
            )
        return list(lineage.values())

    def agent_ids(self) -> set[str]:
        """The id of every agent that the logs make, placeholders included."""
        lineages = map(self.lineage, self._logs.values())
        return {agent_id(each.source, each.name) for lineage in lineages for each in lineage}

    def shares(self) -> tuple[list[list[ForeignLog]], list[ForeignLog]]:
        """Groups of whole trees that can be imported at the same time, and the remaining logs."""
        shares: list[list[ForeignLog]] = []
        rest, room = list(self.undated), 0
        for tree in self.trees():
            if (size := sum(log.size for log in tree)) > LARGEST_SHARED_TREE:
                rest += tree
                continue
            if room <= 0:
                shares.append([])
                room = SHARE_BYTES
            shares[-1] += tree
            room -= size
        return shares, rest
