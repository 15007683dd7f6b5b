"""How far an agent has come in its run and in its turn."""

from dataclasses import dataclass, field

from ..events import Cut
from ..values.base import JsonObject
from ..values.results import Ending
from .open_calls import OpenCalls


@dataclass(slots=True, kw_only=True)
class Turn(OpenCalls):
    """An open turn, with the open calls of its current step."""

    preset: str
    steps: int = 0
    requested_at: int = 0
    failures: int = 0
    retry_at: float | None = None
    answered: bool = False
    # What the last request asked to have summarised, and the error if it was too long.
    cut: Cut | None = None
    overflow: str | None = None
    summary_failed: bool = False
    # Of an outside provider: the serial of its last progress, and how its last request fared.
    progress: int = 0
    granted: bool = False


@dataclass(slots=True)
class Run:
    """Everything but who owns it carries over to a run that continues it."""

    id: str
    engine: str | None
    # While it is at its station: the engine that lent it, and the version at which it did.
    lender: str | None = None
    moved_at: int = 0
    declined: list[str] = field(default_factory=list)
    crashes: int = 0
    ending: Ending | None = None
    output: str = ""
    output_at: int | None = None
    output_is_partial: bool = False
    structured: JsonObject | None = None
    answers: list[str] = field(default_factory=list)
    # The version of the `hook.started` that has no outcome yet, and whether a turn has begun since
    # the hooks at the end last ran.
    hook_at: int = 0
    owes_hooks: bool = False
