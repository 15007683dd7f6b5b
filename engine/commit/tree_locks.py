"""Decides which trees a transaction locks, on a store that has a lock for each tree.

No decision crosses trees, so a transaction needs only the locks of the trees that it decides for.
Each command says in its `Needs` what it will read, and the transaction takes all those locks in its
first round trip. If a decision reaches a further tree, the directory takes that tree's lock then.
`Needs` therefore only save round trips, and correctness never depends on them.

A tree is *busy* if another engine has its lock. A transaction that has no lock yet waits briefly.
A transaction that has one never waits, so two engines cannot deadlock. The work of a busy tree is
postponed, like work that needs a slow lookup, and the other trees go on. A tree that stays busy
throughout the wait is *stalled*, as when its engine is frozen. No transaction waits for a stalled
tree again until that tree has gained an event, so one frozen engine costs the others one wait.
"""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from ..lookups import NotReady
from ..store_port import LockAnswer, LockRequest

# A stalled tree's lock is tried this often.
STALLED_SECONDS = 0.05


class Needs(NamedTuple):
    """What a command will read: the entries of agents, the roots with some names, and bookmarks.

    `root_names` holds digests, and `bookmarks` pairs of a stream and an index key. A command that
    appends rows by itself, or that changes stored rows, needs the `whole_store`.
    """

    agents: Sequence[str] = ()
    root_names: Sequence[str] = ()
    bookmarks: Sequence[tuple[str, str]] = ()
    whole_store: bool = False


NO_NEEDS = Needs()


def of_agents(*agent_ids: str) -> Needs:
    return Needs(agent_ids)


class TreeBusy(NotReady):
    """Another engine has the lock of a tree. The work is worth trying again after `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(Future(), seconds)


class TreeLocks:
    """The locks that the open transaction holds, and those that it has found busy.

    `postponed` is the engine's record of postponed trees. A tree counts as busy for as long as it
    is in there, so that a later command cannot overtake a command that has had to wait.
    """

    def __init__(self, postponed: dict[str, NotReady]) -> None:
        self.held: set[str] = set()
        self.stalled: set[str] = set()
        self.may_wait = True
        self._postponed = postponed
        self._missed: set[str] = set()

    def begin(self) -> list[str]:
        """Starts a transaction. Returns the locks that were busy before, and may be tried again."""
        self.may_wait = True
        again = self.not_busy(self._missed)
        self._missed.difference_update(again)
        return again

    def busy(self, name: str) -> TreeBusy | None:
        return reason if isinstance(reason := self._postponed.get(name), TreeBusy) else None

    def not_busy(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.busy(name)]

    def check_not_busy(self, name: str) -> None:
        if busy := self.busy(name):
            raise busy.with_traceback(None)

    def note(self, request: LockRequest, answer: LockAnswer, roots: Collection[str]) -> bool:
        """Takes the store's answer, and returns whether the transaction has gained a lock.

        `roots` are the trees that were asked for by name. An erased one has no lock to take.
        """
        if answer.busy:
            busy = TreeBusy(STALLED_SECONDS if request.waits else 0)
            self._postponed.update(dict.fromkeys(self.not_busy(answer.busy), busy))
            self._missed.update(answer.busy)
        if self.stalled:
            self.stalled.difference_update(answer.taken)
        if request.waits:
            self.stalled.update(answer.busy)
        self.may_wait, before = self.may_wait and not answer.taken, len(self.held)
        self.held.update(self.not_busy((*answer.taken, *roots)))
        return len(self.held) > before
