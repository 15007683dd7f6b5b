"""What the wrappers around an engine tell a simulated process: its crash points, and notes."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, NamedTuple, Protocol, TypeVar

from .plans import OutsideFault

T = TypeVar("T")

# The kinds of crash point, which only group the counts in a report. These names are keys in JSON
# output, and docs/guides/simulation.md defines them.
INSIDE_A_TOOL = "inside a tool"
KINDS = (
    "registration",
    "launch",
    "transcript append",
    "terminal status",
    "output",
    "cleanup",
    "notification",
    INSIDE_A_TOOL,
)


class Note(NamedTuple):
    """An effect, an acknowledgement or a fault that the simulator observed.

    `position` is the position of the log's last event at that time. A wrapper that sees a guarantee
    being broken writes a note of the kind "violation".
    """

    what: Literal[
        "model",
        "tool",
        "provider",
        "message",
        "child",
        "result",
        "fault",
        "acquire",
        "release",
        "hook",
        "question",
        "record",
        "violation",
    ]
    position: int
    agent: str = ""
    # The subject is a model call's step, a tool call's idempotency key, a recorded step's key, a
    # resource's token, an approval's id, or the id that was acknowledged.
    subject: str = ""
    detail: str = ""


class SimulatedProcess(Protocol):
    """One process of the program under test, as the wrappers use it."""

    # This is the position of the log's last event, as of this process's latest transaction.
    position: int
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
