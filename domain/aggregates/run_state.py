"""The state of an agent's current run and of its current turn."""

from dataclasses import dataclass, field

from ..events import Cut
from ..values.base import JsonObject
from ..values.model_calls import FailureKind
from ..values.results import Ending
from .open_calls import OpenCalls


@dataclass(slots=True, kw_only=True)
class Turn(OpenCalls):
    """An open turn, with the open calls of its current step."""

    # The id of the preset that the turn began with. A change of preset waits for the next turn.
    preset: str
    steps: int = 0
    # The version of the latest `model.requested` or `provider.started`.
    requested_at: int = 0
    # How often the current model call has failed in each way. Then, in Unix seconds, when to try it
    # again and when to stop waiting for a vendor that is busy.
    failures: dict[FailureKind, int] = field(default_factory=dict)
    retry_at: float | None = None
    give_up_at: float | None = None
    # Whether the next model call is waiting for its turn.
    deferred: bool = False
    # Whether the model has given its final answer for this turn.
    answered: bool = False
    # What the last request asked to have summarised, and its error if it was too long.
    cut: Cut | None = None
    overflow: str | None = None
    summary_failed: bool = False
    # For an outside provider: the serial number of its last progress report, and whether its last
    # request for permission was granted.
    progress: int = 0
    granted: bool = False
    # In a branch: the position of the recorded answer to the latest request, if there is one.
    reused: int | None = None

    def forget_failures(self) -> None:
        """Starts the counts again, because the next model call is a new one."""
        self.failures, self.give_up_at = {}, None


@dataclass(slots=True)
class Run:
    """A run in progress.

    After a takeover, the new run keeps all of this except its id and owner.
    """

    id: str
    # The engine that owns the run, or None while the run is queued or resting.
    engine: str | None
    # The engine that owned the run when the run last began to rest.
    released_by: str | None = None
    # While a station has the run: the engine that lent it, and the version of that event.
    lender: str | None = None
    moved_at: int = 0
    # The reasons that workers have given for not taking the run.
    declined: list[str] = field(default_factory=list)
    # The crashes that this run may have caused since it last made progress. A crash while the run
    # was only waiting does not count.
    crashes: int = 0
    # How the run will end, once it has been halted.
    ending: Ending | None = None
    output: str = ""
    output_at: int | None = None
    output_is_partial: bool = False
    structured: JsonObject | None = None
    # The ids of the prompts and follow-ups that get this run's result.
    answers: list[str] = field(default_factory=list)
    # The version of the `hook.started` that has no outcome yet, or 0.
    hook_at: int = 0
    # In a branch: the position of the recorded answer that those hooks wait for.
    hook_reused: int | None = None
    # Whether a turn has begun since the `Stop` hooks last ran.
    owes_hooks: bool = False
    # How often the `Stop` hooks have asked for more work.
    objections: int = 0
    tool_calls: int = 0
