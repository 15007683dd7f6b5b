"""How a run ends."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from .base import Value
from .messages import truncate
from .usage import Usage

T = TypeVar("T", covariant=True)

Status: TypeAlias = Literal["completed", "failed", "killed", "interrupted", "lost"]
StopReason: TypeAlias = Literal["completed", "aborted", "error", "max-tokens", "refusal"]
ErrorCode: TypeAlias = Literal[
    "model_error",
    "max_tokens",
    "context_full",
    "refusal",
    "no_structured_output",
    "budget_exceeded",
    "step_limit",
    "recovery_limit",
    "worktree_failed",
    "placement_failed",
    "hook_denied",
    "provider_error",
    "lost",
    "parked",
    "damaged",
    "internal_error",
]
DIAGNOSTIC_BYTES = 4096


class Ending(Value):
    """The status with which a run ends, and the reason."""

    status: Status
    stop_reason: StopReason
    error_code: str | None = None
    diagnostic: str | None = None

    @property
    def stops_subtree(self) -> bool:
        """Whether a run that is ending this way stops its descendants and admits no new ones."""
        return self.status in ("failed", "killed")


COMPLETED = Ending(status="completed", stop_reason="completed")
KILLED = Ending(status="killed", stop_reason="aborted")
INTERRUPTED = Ending(status="interrupted", stop_reason="aborted")
LOST = Ending(
    status="lost",
    stop_reason="error",
    error_code="lost",
    diagnostic="its engine died while the provider ran, so what that did since is not known",
)
UNFINISHED = LOST.model_copy(update={"diagnostic": "its log ends before its run does"})


def failure(code: ErrorCode, diagnostic: str, stop_reason: StopReason = "error") -> Ending:
    """The ending of a run that failed, with its diagnostic shortened to the size that is stored."""
    diagnostic = truncate(diagnostic, DIAGNOSTIC_BYTES)
    return Ending(status="failed", stop_reason=stop_reason, error_code=code, diagnostic=diagnostic)


@dataclass(frozen=True, slots=True)
class Worktree:
    """A git worktree that a run left changes in."""

    path: str
    branch: str


@dataclass(frozen=True, slots=True)
class Result(Generic[T]):
    """How one run ended. `usage` covers the agent and its descendants while the run lasted.

    `output` may be partial: only `status` says whether the work was completed. `steered_with`
    quotes the steering messages that the run read, so the work may differ from its first prompt.
    """

    agent_id: str
    run_id: str
    status: Status
    stop_reason: StopReason
    output: str
    structured: T | None
    error_code: ErrorCode | None
    diagnostic: str | None
    usage: Usage
    worktrees: tuple[Worktree, ...] = ()
    steered_with: tuple[str, ...] = ()
