"""A process of the program under test, as the wrappers around its engine see it."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeVar

from .notes import Note
from .plans import OutsideFault

T = TypeVar("T")


class SimulatedProcess(Protocol):
    """One process of the program under test, as the wrappers use it."""

    # This is the position of the log's last event, as of this process's latest transaction.
    position: int
    # This is the same for its latest read, which can answer a wait while a tree is locked.
    read_up_to: int
    # This is true once the process was crashed or frozen, and a new process runs the program.
    replaced: bool
    # The commands that the open transaction has decided, each as the function to call once the
    # transaction is stored.
    deciding: list[Callable[[], None]]
    # When the latest transaction that failed had begun, on the event loop's clock.
    failed_at: float
    # These are called every so often while the store is down.
    during_outage: list[Callable[[], object]]

    def note(self, note: Note) -> None: ...

    def commit_point(self, kind: str, first_event: str, *, committed: bool) -> None:
        """Marks the crash point before or after a commit.

        This may kill the process, or raise `StoreUnavailable`.
        """

    def transaction_point(self, *, writes: bool) -> None:
        """Marks the start of a transaction. This may raise `StoreUnavailable`."""

    async def effect_point(self, kind: str, what: str) -> None:
        """Marks the crash point before or after an effect. This may kill or delay the process."""

    def inside_tool(self, name: str, module: str) -> AbstractContextManager[object]:
        """Adds crash points to the code of a tool, which runs within the block."""

    def has_fault(self, name: OutsideFault, what: str) -> bool:
        """Marks a place for a fault, and returns whether the fault is to happen there."""


class OnlyCrashPoints:
    """The base of a real `SimulatedProcess`, which has no faults and no points inside tools."""

    def __init__(self) -> None:
        self.position, self.replaced, self.failed_at = 0, False, math.inf
        self.read_up_to = 0
        self.deciding: list[Callable[[], None]] = []
        self.during_outage: list[Callable[[], object]] = []

    def transaction_point(self, *, writes: bool) -> None:
        """Does nothing."""

    def inside_tool(self, name: str, module: str) -> AbstractContextManager[object]:
        return nullcontext()

    def has_fault(self, name: OutsideFault, what: str) -> bool:
        return False


async def with_output_point(process: SimulatedProcess, effect: Awaitable[T], what: str) -> T:
    """Awaits the effect, and then passes a crash point, whether the effect returned or raised."""
    try:
        value = await effect
    except Exception:
        await process.effect_point("output", what)
        raise
    await process.effect_point("output", what)
    return value
