"""Keeps an engine's caches up to date with what other engines commit.

An engine does not read the whole log. It asks the store only which trees have changed, and then
deals with each tree in one of two ways:

- If the engine *follows* the tree, because it runs an agent there or somebody waits on the tree or
  watches it, the engine locks the tree and applies the new events to its caches.
- Any other tree is only marked as outdated, and is brought up to date if it is needed again. The
  store's summary is enough to tell whether a run in such a tree may be waiting for an engine.

So the work of one engine costs the others almost nothing.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.context import EngineKind
from ...domain.errors import Outdated
from ...domain.events.codec import Record, Row, decode_row, root_of
from ...domain.ids import digest
from ...projections.directory.entries import Entry
from ...projections.resume import fold
from ...projections.tables import PAGE
from ..ports import Ports
from ..store_port import (
    MAY_NEED_HELP,
    POSITIONS_SUMMARISED,
    LockAnswer,
    LockRequest,
    LogSpan,
    TreeChange,
    name_lock,
)
from .environment import EngineEnvironment
from .isolation import FaultIsolation, affects_every_tree
from .locked_directory import LockedDirectory
from .scheduler import Scheduler
from .store_view import StoreView
from .tree_locks import NO_NEEDS, Needs, TreeBusy, TreeLocks

IDLE_AGENTS_CACHED = 2_000
INDEXED_EVENTS_CACHED = 1_000
# A run that rests with this many open calls stays cached, because each call may wake it again.
CALLS_WORTH_CACHING = 10
# A tree that has been outdated for more positions than this is loaded afresh instead.
POSITIONS_CAUGHT_UP = 5_000


def _rests_with_few_calls(agent: Agent) -> bool:
    calls = agent.turn.number_open if agent.turn else 0
    return agent.phase.owner == "resting" and calls < CALLS_WORTH_CACHING


class Progress(NamedTuple):
    """How far an engine has got in the log.

    The engine knows of every change up to `position`. `own` holds the positions of its last commit,
    if other engines' commits came before that one. `unread` has the first position of each followed
    tree whose events the engine has yet to apply.
    """

    position: int
    own: range = range(0)
    unread: Mapping[str, int] = {}


class LatestView(StoreView):
    """A `StoreView` that lasts across write transactions, and shows each locked tree as it is now.

    `follows` says whether the engine must read the events of a tree, and `watched` holds the trees
    whose rows are to be collected in `watched_rows`.
    """

    directory: LockedDirectory

    def __init__(
        self,
        ports: Ports,
        environment: EngineEnvironment,
        engine: str,
        engine_kind: EngineKind,
        progress: Progress,
        isolation: FaultIsolation | None,
    ) -> None:
        super().__init__(ports, environment, engine, engine_kind, isolation)
        self.follows: Callable[[str], bool] = lambda root: False
        self.watched: Container[str] = ()
        self.position, self._own, self._unread = (
            progress.position,
            progress.own,
            {**progress.unread},
        )
        self.scheduler, self._locks = Scheduler(), TreeLocks(self.isolation.postponed)
        self.directory = LockedDirectory(self.store, self._locks, self._lock, self._enter)
        # The first unread position of each tree that is cached and not followed.
        self._outdated: dict[str, int] = {}
        self.watched_rows: list[tuple[str, Row]] = []
        # The trees that are not followed and may need an engine, and whether one has begun to rest.
        self.trees_with_news: dict[str, None] = {}
        self._has_new_deadline = False
        self._idle: dict[str, None] = {}

    @property
    def progress(self) -> Progress:
        return Progress(self.position, self._own, dict(self._unread))

    @property
    def is_behind(self) -> bool:
        """Whether a transaction is needed to act on what the view has learnt of the log."""
        return self._has_new_deadline or bool(self._locks.not_busy(self._unread))

    def peek(self, last_position: int) -> None:
        """Learns which trees have changed up to a position, outside any transaction."""
        self._summarise_log(last_position, self.store.peek)

    def first_request(self, needs: Needs) -> LockRequest:
        """Starts a transaction that locks single trees, and returns the locks to begin with."""
        self.directory.begin(locks_trees=True)
        return self._request(needs, [*self._locks.begin(), *self._unread])

    def hold(self, agent_ids: Iterable[str]) -> list[str]:
        """Locks the trees of these agents, and returns the agents whose trees are not busy.

        The others are woken in a later transaction.
        """
        held, agent_ids = [], list(agent_ids)
        if not self.directory.locks_trees:
            return agent_ids
        self.directory.load(agent_ids)
        for agent_id in agent_ids:
            try:
                self.find(agent_id)
                held.append(agent_id)
            except TreeBusy:
                self.isolation.passed_over[agent_id] = None
        return held

    def wake_all(self, agent_ids: Iterable[str]) -> None:
        """Wakes agents of any trees."""
        for agent_id in self.hold(agent_ids):
            self.scheduler.wake(agent_id)

    def why_busy(self, agent_id: str) -> TreeBusy | None:
        """The reason that work for this agent has been postponed, if its tree was found busy."""
        return self._locks.busy(self.directory.root_if_known(agent_id) or agent_id)

    def agent(self, agent_id: str) -> Agent:
        if (agent := self._agents.get(agent_id)) and agent.root in self.directory.held:
            return agent
        self.directory.get(agent_id)
        return super().agent(agent_id)

    def root_named(self, name: str) -> Entry | None:
        """Finds a root, and keeps other engines from creating one with this name."""
        if self.directory.locks_trees:
            self._lock(Needs(root_names=[digest(name)]))
            self._locks.check_not_busy(name_lock(digest(name)))
        return (hint := super().root_named(name)) and self.find(hint.id)

    def evict(self) -> None:
        """Trims the caches after a transaction, so that memory does not grow with the log.

        The agents that are working in this engine stay, and so does a bounded number of others.
        """
        self._locks.held.clear()
        for agent_id in self.scheduler.touched:
            if (agent := self._agents.get(agent_id)) is None:
                continue
            if agent.is_run_by(self.engine) and agent.at_work:
                self._idle.pop(agent_id, None)
            elif agent.phase.life == "done" or _rests_with_few_calls(agent):
                self._drop_agent(agent_id)
                self.directory.release(agent_id)
            else:
                self._idle[agent_id] = None
                self.conversations.rest(agent_id)
        if len(self._idle) > IDLE_AGENTS_CACHED:
            for agent_id in list(self._idle):
                self._drop_agent(agent_id)
        if len(self._indexed) > INDEXED_EVENTS_CACHED:
            self._forget_indexed_events()
        self.directory.trim()
        if self.directory.was_trimmed:
            for root in list(self._outdated):
                self._drop_tree(root)
            self.directory.keep_only(self._agents.values())

    # Locking.

    def _lock(self, needs: Needs, more_roots: Iterable[str] = ()) -> None:
        request = self._request(needs, more_roots)
        if request.agents or request.root_names:
            assert self.store.tree_locking
            self._take(request, self.store.tree_locking.lock_trees(request))

    def _enter(self, root: str) -> None:
        self._locks.held.add(root)
        if root in self._outdated:
            self._read_held_trees()

    def _request(self, needs: Needs, more_roots: Iterable[str]) -> LockRequest:
        roots, uncached = self.directory.sort_out(needs.agents)
        held, not_busy = self._locks.held, self._locks.not_busy
        names = [each for each in needs.root_names if not_busy({name_lock(each)} - held)]
        return LockRequest(
            [*not_busy(roots.union(more_roots) - held), *uncached],
            names,
            self._locks.may_wait,
            list(self._locks.stalled),
            self._next_span(),
            uncached,
            needs.bookmarks,
        )

    def _take(self, request: LockRequest, answer: LockAnswer) -> None:
        """Notes the locks that the store has given, and brings their trees up to date."""
        roots = request.agents[: len(request.agents) - len(request.entries)]
        if self._locks.note(request, answer, roots):
            self.directory.forget_absences()
        self._check_not_older(answer.head)
        self._note_changes(answer.changes, min(answer.head, request.span.until))
        self._summarise_log(answer.head, self.store.changes)
        self.directory.note(request, answer)
        self._read_held_trees()

    # Catching up.

    def _catch_up(self, locks: int | tuple[LockRequest, LockAnswer]) -> None:
        """Starts a transaction, with the last position of the whole store or with its locks."""
        self.watched_rows = []
        carried_over = self.scheduler.take_woken()
        self.scheduler.begin()
        if isinstance(locks, int):
            self._locks.begin()
            self.directory.begin(locks_trees=False)
            if locks != self.position or self._unread or self.trees_with_news:
                self._check_not_older(locks)
                self._summarise_log(locks, self.store.changes)
                self._locks.held.update(self._unread)
                self._read_held_trees()
        else:
            self._take(*locks)
            self._lock(NO_NEEDS, self._unread)
        if carried_over:
            self.wake_all(carried_over)

    def _check_not_older(self, last_position: int) -> None:
        if last_position < (known := max(self.position, self._own.stop - 1)):
            raise Outdated(
                f"the log ends at position {last_position}, but this engine has read it up to"
                f" {known}: the store was replaced by an older copy; start the engine again"
            )

    def _next_span(self) -> LogSpan:
        return LogSpan(self.position, self.position + POSITIONS_SUMMARISED, self._own)

    def _summarise_log(self, until: int, changes_in: Callable[[LogSpan], list[TreeChange]]) -> None:
        while self.position < until:
            span = self._next_span()
            span = span._replace(until=min(span.until, until))
            self._note_changes(changes_in(span), span.until)

    def _note_changes(self, changes: Sequence[TreeChange], until: int) -> None:
        """Sorts the changed trees into those to read now and those that can wait."""
        self.position = max(self.position, until)
        to_read = {change.root for change in changes if self._must_read(change)}
        for root, kind, owner, first in changes:
            self._locks.stalled.discard(root)
            if self._is_long_outdated(root):
                self._drop_tree(root)
            earliest = min(first, self._unread.get(root) or self._outdated.pop(root, first))
            if root in to_read:
                self._unread[root] = earliest
                continue
            if root in self.directory.agents_of:
                self._outdated[root] = earliest
            if owner == "" or kind in MAY_NEED_HELP:
                self.trees_with_news[root] = None
            self._has_new_deadline |= kind == e.RunReleased.type

    def _is_long_outdated(self, root: str) -> bool:
        return self.position - self._outdated.get(root, self.position) > POSITIONS_CAUGHT_UP

    def _must_read(self, change: TreeChange) -> bool:
        if change.owner == self.engine or change.type == e.TreeErased.type:
            return True
        return change.root in self._unread or self.follows(change.root)

    def _read_held_trees(self) -> None:
        """Applies the unread events of the trees that the transaction holds."""
        self.scheduler.trees_to_check |= self.trees_with_news
        if self._has_new_deadline:
            self.scheduler.first_due = min(self.scheduler.first_due, self.directory.first_due())
        self.trees_with_news, self._has_new_deadline = {}, False
        held = self._locks.held
        for root in self._outdated.keys() & held:
            if self._is_long_outdated(root):
                self._drop_tree(root)
            else:
                self._unread[root] = self._outdated.pop(root)
        roots = sorted(self._unread.keys() & held)
        caller, self.scheduler.caller = self.scheduler.caller, None
        for start in range(0, len(roots), PAGE):
            self._read_trees({root: self._unread.pop(root) for root in roots[start : start + PAGE]})
        self.scheduler.caller = caller

    def _read_trees(self, firsts: dict[str, int]) -> None:
        after = min(firsts.values()) - 1
        while True:
            rows = self.store.tree_rows(list(firsts), LogSpan(after, self.position), PAGE)
            with_roots = ((root_of(row), row) for row in rows)
            new = [(root, row) for root, row in with_roots if row.position >= firsts[root]]
            self.directory.refresh({each for root, row in new for each in (root, row.stream)})
            for root, row in new:
                self._apply(row)
                if root in self.watched:
                    self.watched_rows.append((root, row))
            if len(rows) < PAGE:
                return
            after = rows[-1].position

    def _apply(self, row: Row) -> None:
        """Applies to the caches one event that another engine has written."""
        try:
            agent = self._agents.get(row.stream)
            record = fold(agent, row) if agent else decode_row(row)
            self.conversations.apply(record.stream, record.event)
            self.scheduler.note_other_engines_event(record, self)
        # The next load of the agent meets the same damage or fault, and reports it for that tree.
        except Exception as error:
            if affects_every_tree(error):
                raise
            self._drop_agent(row.stream)
            self.scheduler.calls.forget_all()
            self.scheduler.wake(row.stream)
        else:
            self._note_read(record)

    def _note_read(self, record: Record) -> None:
        if type(record.event) is e.TreeErased:
            self._forget_erased_tree(record.root)

    # Dropping from the caches.

    def _drop_agent(self, agent_id: str) -> None:
        self._agents.pop(agent_id, None)
        self._idle.pop(agent_id, None)
        self.scheduler.calls.forget(agent_id)
        self.conversations.drop(agent_id)

    def _drop_tree(self, root: str) -> None:
        self._outdated.pop(root, None)
        for agent_id in self.directory.release_tree(root):
            self._drop_agent(agent_id)

    def _forget_indexed_events(self) -> None:
        self._indexed.clear()
        self._presets.clear()

    def _forget_erased_tree(self, root: str) -> None:
        """Drops a tree, and also what never changes unless its tree is erased."""
        self._drop_tree(root)
        self._forget_indexed_events()
        self.conversations.forget_seeds()
