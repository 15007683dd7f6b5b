"""Gives the simulator's store a lock for each tree, as a PostgreSQL store has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random

from ...adapters.store.database import Database
from ...adapters.store.sql import SqlStore
from ...domain.events.codec import Row, root_of
from ...engine.store_port import LockAnswer, LockRequest, name_lock
from ...projections.tables import Bookmark, EntryRow, Selection

# The probabilities that another engine has a lock, if the transaction waits for it and if not.
BUSY_AFTER_A_WAIT, BUSY_AT_ONCE = 0.02, 0.3
# The numbers of positions that other engines' commits may take while a transaction is open.
POSITIONS_TAKEN = (0, 0, 0, 1, 7)


class LockingStore(SqlStore):
    """A `SqlStore` that is its own `TreeLocking`, and that imitates other engines by chance.

    `frozen_locks` is shared by the processes of a trial. It says until what time a frozen process
    holds each lock. `report` is told if the engine uses a tree without holding the tree's lock.
    """

    def __init__(
        self,
        database: Database,
        random: Random,
        frozen_locks: dict[str, float],
        now: Callable[[], float],
        report: Callable[[str], None],
    ) -> None:
        super().__init__(database)
        self.tree_locking, self.moved_up = self, 0
        self._random, self._frozen_locks = random, frozen_locks
        self._now, self._report = now, report
        # The locks of the open transaction, or None unless that transaction locks single trees.
        self.held: set[str] | None = None

    @contextmanager
    def writing_trees(self, request: LockRequest) -> Iterator[LockAnswer]:
        with self.writing():
            self.held, self.moved_up = set(), 0
            self._has_taken_any = False
            try:
                yield self.lock_trees(request)
            finally:
                self.held = None

    def lock_trees(self, request: LockRequest) -> LockAnswer:
        assert self.held is not None
        if request.waits and self._has_taken_any:
            self._report("a transaction that holds a lock waited for another, and could deadlock")
        found = {row.id: row for row in map(self.entry, request.agents) if row}
        named = [Selection(name=name, parent="") for name in request.root_names]
        locks = {row.root for row in found.values()} | set(map(name_lock, request.root_names))
        locks |= {row.id for selection in named for row in self.entries(selection)}
        busy = [name for name in sorted(locks - self.held) if self._is_busy(name, request)]
        self.held |= (taken := locks.difference(busy))
        self._has_taken_any |= bool(taken)
        versions = ((*key, self.bookmark(*key)) for key in request.bookmarks)
        return LockAnswer(
            sorted(taken),
            busy,
            self.head(),
            self.changes(request.span),
            [found[each] for each in request.entries if each in found],
            [Bookmark(stream, name, version) for stream, name, version in versions if version],
        )

    def stream(self, stream: str, after: int, limit: int) -> list[Row]:
        if rows := super().stream(stream, after, limit):
            self._check_is_held("read the events of", root_of(rows[0]))
        return rows

    def append(self, rows: Sequence[Row]) -> None:
        if self.held is not None:
            self.moved_up = self._random.choice(POSITIONS_TAKEN)
            rows = [row._replace(position=row.position + self.moved_up) for row in rows]
        super().append(rows)

    def save_entries(self, rows: Sequence[EntryRow]) -> None:
        """Every event changes its agent's entry, so this sees every tree that is written to."""
        for row in rows:
            if self.held is not None and row.root not in self.held and not self.entry(row.root):
                self.held.add(row.root)
                if name_lock(row.name) not in self.held:
                    self._report("the engine created a root without the lock of its name")
            self._check_is_held("wrote to", row.root)
        super().save_entries(rows)

    def _is_busy(self, name: str, request: LockRequest) -> bool:
        waits = request.waits and name not in request.stalled
        chance = BUSY_AFTER_A_WAIT if waits else BUSY_AT_ONCE
        return self._now() < self._frozen_locks.get(name, 0) or self._random.random() < chance

    def _check_is_held(self, action: str, root: str) -> None:
        if self.held is not None and root not in self.held:
            self._report(f"the engine {action} the tree of root {root} without its lock")
