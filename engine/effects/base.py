"""The interface that every effect implements, and the services that effects use."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ...domain.errors import InvalidInput
from ..commit.unit_of_work import UnitOfWork
from ..inputs.catalog import Catalog
from ..inputs.sanitizer import Sanitizer
from ..ports import Host, Telemetry
from ..tool_context import Waiting

# How long a cancelled call may take to clean up before its run ends without it.
GRACE_SECONDS = 5.0


class Outcome(NamedTuple):
    """The command that records an effect's outcome, and the cause to store with its events."""

    cause: str
    command: Callable[[UnitOfWork], None]


@dataclass(frozen=True, slots=True)
class EffectServices:
    """The parts of an engine that effects need.

    `deps` is the program's object for its tools, unless `for_root` supplies another.
    `helper_threads` runs work that may block. `waiting` gives a tool's `Context` its methods, from
    the call's `ToolWaits`.
    """

    catalog: Catalog
    sanitizer: Sanitizer
    deps: Any
    host: Host
    helper_threads: Executor | None
    waiting: Callable[[Any], Waiting]
    telemetry: Telemetry | None = None


class Effect(Protocol):
    """Work done outside the log, such as a model call.

    Exactly one of its methods gives the outcome.
    """

    @property
    def name(self) -> str:
        """What does the work, as in "the tool Read"."""

    @property
    def yields_to_halt(self) -> bool:
        """Whether halting the run cancels the effect.

        It is false for cleanup, which the run waits for.
        """

    async def perform(self) -> Outcome:
        """Does the work."""

    def raised(self, error: BaseException) -> Outcome:
        """The outcome if `perform` raised this error."""

    def cut_short(self, *, began: bool) -> Outcome:
        """The outcome if the effect was cancelled.

        `began` says whether `perform` had been called.
        """


def as_text(said: object) -> str:
    """Returns what a model or a provider said, or raises `InvalidInput` if that is not text."""
    if not isinstance(said, str):
        raise InvalidInput(f"what is said or streamed must be text, not {type(said).__name__}")
    return said
