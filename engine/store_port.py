"""The interface through which the engine reaches its store, and the values that cross it."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from ..domain import events as e
from ..domain.events.codec import Row
from ..projections.tables import Bookmark, EntryRow, ProjectionStore

# One query for the changes to the log covers at most this many positions.
POSITIONS_SUMMARISED = 100_000
# After one of these events, a run may have a new owner or none.
CHANGES_THE_OWNER = (
    e.RunStarted.type,
    e.RunMoved.type,
    e.RunSuspended.type,
    e.RunWoken.type,
    e.PlaceTaken.type,
)
# After one of these events, a run may need an approver, or another engine in place of a dead one.
MAY_NEED_HELP = (
    e.RunHalted.type,
    e.ApprovalRequested.type,
    e.ApprovalAnswered.type,
    e.RunReleased.type,
)
# The events that may concern an engine which has no work in their tree.
NOTABLE_TYPES = (*CHANGES_THE_OWNER, *MAY_NEED_HELP, e.TreeErased.type)


class SharedRow(NamedTuple):
    """A row of the side table in which engines share the state of their model calls.

    The row counts as absent from the time `expires`.
    """

    name: str
    state: bytes
    expires: float


class LogSpan(NamedTuple):
    """The positions above `after` and up to `until`, without the asking engine's `own`."""

    after: int
    until: int
    own: range = range(0)


class TreeChange(NamedTuple):
    """Some events that a tree has gained, none of them before the position `first`.

    If `type` is set, the events have that type, and `owner` is the present `EntryRow.owner` of
    their agents. Only the `NOTABLE_TYPES` are told apart.
    """

    root: str
    type: str | None
    owner: str | None
    first: int


class LockRequest(NamedTuple):
    """The locks that a transaction wants, and what it wants to read as soon as it has them.

    The locks are those of the trees of `agents`, and of `root_names`, which are digests. With
    `waits`, the transaction waits briefly for a busy lock, unless that lock is one of `stalled`.
    `bookmarks` holds pairs of a stream and an index key.
    """

    agents: Sequence[str]
    root_names: Sequence[str]
    waits: bool
    stalled: Sequence[str]
    span: LogSpan
    entries: Sequence[str]
    bookmarks: Sequence[tuple[str, str]]


class LockAnswer(NamedTuple):
    """The answer to a `LockRequest`. `head` is the log's last position once the locks were taken.

    A lock is named by its root's id, or by `name_lock`.
    """

    taken: Collection[str]
    busy: Collection[str]
    head: int
    changes: Sequence[TreeChange]
    entries: Sequence[EntryRow]
    bookmarks: Sequence[Bookmark]


def name_lock(digest: str) -> str:
    """The name of the lock on a root's name."""
    return f"name {digest}"


class TreeLocking(Protocol):
    """The transactions of a store that has a lock for each tree.

    In such a transaction, the positions of the appended rows are provisional, because other engines
    commit in the meantime. The commit moves all the rows up by the same number of positions.
    """

    def writing_trees(self, request: LockRequest) -> AbstractContextManager[LockAnswer]:
        """Opens a transaction that may write only to the trees whose locks it has taken."""

    def lock_trees(self, request: LockRequest) -> LockAnswer:
        """Takes more locks in the open transaction."""

    @property
    def moved_up(self) -> int:
        """By how many positions the latest commit has moved its rows."""


class Store(ProjectionStore, Protocol):
    """The log and its projections, in a database.

    Every method blocks, and raises `StoreUnavailable` if the database fails. After a limited wait
    for a database that is locked or silent, a method raises `Unresponsive`.
    """

    @property
    def address(self) -> str:
        """The store's path or URL, without any password."""

    @property
    def tree_locking(self) -> TreeLocking | None:
        """The locks of single trees, or None if the database allows only one writer."""

    def reading(self) -> AbstractContextManager[None]:
        """Opens a transaction that sees a consistent snapshot and blocks no writer."""

    def writing(self) -> AbstractContextManager[int]:
        """Opens a transaction under the lock of the whole store, and gives the last position.

        Leaving the block commits the transaction to disk.
        """

    def append(self, rows: Sequence[Row]) -> None: ...

    def changes(self, span: LogSpan) -> list[TreeChange]:
        """Says which trees have events in a span of the log, without reading any event's body."""

    def peek(self, span: LogSpan) -> list[TreeChange]:
        """Does as `changes` between two write transactions, and waits for no lock or read."""

    def tree_rows(self, roots: Sequence[str], span: LogSpan, limit: int) -> list[Row]:
        """The first rows of these trees in a span of the log."""

    def shared_rows(self, now: float, *, declares: bool) -> tuple[float, dict[str, bytes]]:
        """The database's time, and the state of each `SharedRow` that has not expired by then.

        The time is `now` if the database has no clock of its own. If the store has model limits,
        or the caller `declares` some, no other transaction changes the rows until this one ends.
        """

    def save_shared_rows(self, rows: Sequence[SharedRow], now: float) -> None:
        """Stores these rows, and deletes those that have expired."""

    def positions(self, within: str, after: int, limit: int) -> list[int]:
        """The positions of the events of the subtree with the path `within`, in order."""

    def rows_at(self, positions: Sequence[int]) -> list[Row]: ...

    def blank(self, rows: Sequence[Row]) -> None:
        """Replaces stored rows with these rows, which `erase_body` made from them."""

    def forget(self, within: str) -> None:
        """Removes the subtree with this path from every projection."""

    def scrub(self) -> None:
        """Clears the old content of blanked rows from the files.

        Call this outside any transaction.
        """

    def shorten_waits(self) -> None:
        """Makes every operation, even one in progress, give up soon on a locked or silent store.

        A closing engine calls this. It does not block.
        """
