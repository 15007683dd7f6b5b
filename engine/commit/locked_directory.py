"""The directory of a write transaction, which gives out no entry without its tree's lock."""

from collections.abc import Callable, Iterable, Sequence

from ...domain.aggregates.agent import Agent
from ...domain.ids import could_be_id
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.tables import PAGE, EntryRow, ProjectionStore, Selection
from ..store_port import LockAnswer, LockRequest
from .tree_locks import Needs, TreeLocks


class LockedDirectory(Directory):
    """A `Directory` that lasts across transactions, and that knows which trees it has cached.

    Every decision begins with an entry. So `find` and `get` call `lock` for a tree that the
    transaction does not hold yet, and raise `TreeBusy` if another engine holds it. The entries that
    `page` gives of such a tree are only hints, and may be out of date at once.

    A transaction that has the whole store's lock calls `enter` instead, with the tree's root. Both
    functions bring what is cached of the tree up to date.
    """

    def __init__(
        self,
        tables: ProjectionStore,
        locks: TreeLocks,
        lock: Callable[[Needs], None],
        enter: Callable[[str], None],
    ) -> None:
        super().__init__(tables)
        self._locks, self._lock, self._enter, self.held = locks, lock, enter, locks.held
        # For each tree, the agents about which the view may have cached something.
        self.agents_of: dict[str, set[str]] = {}
        self.was_trimmed = False
        self.begin(locks_trees=False)

    def begin(self, *, locks_trees: bool) -> None:
        """Starts a transaction. Without `locks_trees`, the transaction holds the whole store."""
        self.locks_trees = locks_trees
        self._roots_not_held: dict[str, str] = {}
        self.forget_absences()

    def forget_absences(self) -> None:
        """Forgets what was found absent, which a tree may have gained before it was locked."""
        self._absent: set[str] = set()
        self._read_bookmarks: dict[tuple[str, str], int | None] = {}

    def find(self, agent_id: str) -> Entry | None:
        while (entry := self._cached.get(agent_id)) is None or entry.root not in self.held:
            if not self.locks_trees:
                if (entry := super().find(agent_id)) is None:
                    return None
                self._enter(entry.root)
                continue
            if agent_id in self._absent or not could_be_id(agent_id):
                return None
            if root := self.root_if_known(agent_id):
                self._locks.check_not_busy(root)
            self._lock(Needs([agent_id]))
        return entry

    def get(self, agent_id: str) -> Entry:
        entry = self._cached.get(agent_id)
        if entry is not None and entry.root in self.held:
            return entry
        return self.find(agent_id) or super().get(agent_id)

    def load(self, agent_ids: Iterable[str]) -> None:
        if self.locks_trees:
            self._lock(Needs(list(agent_ids)))
        else:
            super().load(agent_ids)

    def bookmark(self, stream: str, name: str) -> int | None:
        self.find(stream)
        if (key := (stream, name)) in self._read_bookmarks:
            return self._bookmarks.get(key) or self._read_bookmarks[key]
        return super().bookmark(stream, name)

    def flush(self) -> None:
        for key in self._bookmarks if self._read_bookmarks else ():
            self._read_bookmarks.pop(key, None)
        super().flush()

    def root_if_known(self, agent_id: str) -> str | None:
        entry = self._cached.get(agent_id)
        return entry.root if entry else self._roots_not_held.get(agent_id)

    def sort_out(self, agent_ids: Iterable[str]) -> tuple[set[str], list[str]]:
        """The roots of those agents that are cached, and the agents that have yet to be read."""
        roots, unread = set[str](), []
        for agent_id in dict.fromkeys(agent_ids):
            if entry := self._cached.get(agent_id):
                roots.add(entry.root)
            elif agent_id not in self._absent and could_be_id(agent_id):
                unread.append(agent_id)
        return roots, unread

    def note(self, request: LockRequest, answer: LockAnswer) -> None:
        """Keeps what was read together with the locks."""
        self._absent.update(request.entries)
        for row in answer.entries:
            self._absent.remove(row.id)
            if row.root in self.held:
                self._keep(Entry.from_row(row))
            else:
                self._roots_not_held[row.id] = row.root
        self._read_bookmarks |= dict.fromkeys(request.bookmarks)
        self._read_bookmarks |= {
            (each.stream, each.name): each.version for each in answer.bookmarks
        }

    def refresh(self, agent_ids: Iterable[str]) -> None:
        """Reads again the entries that these agents' events can change: theirs and those above."""
        wanted, done = list(agent_ids), set[str]()
        while page := wanted[:PAGE]:
            done.update(page)
            for agent_id in page:
                self._cached.pop(agent_id, None)
            rows = self._tables.entries(Selection(ids=page, limit=PAGE))
            parents = [self._keep(Entry.from_row(row)).parent for row in rows]
            wanted = list({each for each in (*wanted, *parents) if each and each not in done})

    def release(self, agent_id: str) -> None:
        if entry := self._cached.pop(agent_id, None):
            self.agents_of[entry.root].discard(agent_id)

    def release_tree(self, root: str) -> Sequence[str]:
        """Removes a tree's entries from the cache, and returns the ids of its agents."""
        agent_ids = list(self.agents_of.pop(root, ()))
        for agent_id in agent_ids:
            self._cached.pop(agent_id, None)
        return agent_ids

    def trim(self) -> None:
        before = len(self._cached)
        super().trim()
        self.was_trimmed |= len(self._cached) < before

    def keep_only(self, agents: Iterable[Agent]) -> None:
        """Empties the cache, and forgets all but these agents. Call it between transactions."""
        self._cached.clear()
        self.agents_of.clear()
        self.was_trimmed = False
        for agent in agents:
            self.agents_of.setdefault(agent.root, set()).add(agent.id)

    def _entry_of(self, row: EntryRow) -> Entry:
        return super()._entry_of(row) if row.root in self.held else Entry.from_row(row)

    def _keep(self, entry: Entry) -> Entry:
        self.agents_of.setdefault(entry.root, set()).add(entry.id)
        return super()._keep(entry)

    def _add(self, entry: Entry) -> Entry:
        self.held.add(entry.root)  # No other engine can see a new tree before the commit.
        return super()._add(entry)
