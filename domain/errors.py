"""Every refusal and failure that Retinue raises, each with a stable code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from pydantic import ValidationError

# pydantic can only list all of an error's faults, and each takes more than a kilobyte.
MOST_FAULTS_EXAMINED = 10_000


class RetinueError(Exception):
    """The base of every error. Programs may depend on `code`; the message is for people."""

    code: ClassVar[str] = "error"


class Refusal(RetinueError):
    """The base of the errors that turn a request down before it has changed anything."""


class InvalidInput(Refusal):
    """An argument or a file is malformed."""

    code = "invalid_input"


class LimitExceeded(Refusal):
    """The input exceeds one of the `Limits`."""

    code = "limit_exceeded"


class NotFound(Refusal):
    """The agent, message or other thing that was named does not exist, or is in another tree."""

    code = "not_found"


class NotAllowed(Refusal):
    """The caller has no authority over that agent or tool."""

    code = "not_allowed"


class Unsupported(Refusal):
    """The provider or the agent lacks a capability that was asked for."""

    code = "unsupported"


class DepthExceeded(Refusal):
    """The child would be deeper in the tree than `max_depth` allows."""

    code = "depth_exceeded"


class BudgetExceeded(Refusal):
    """A budget of the agent or of one of its ancestors is used up."""

    code = "budget_exceeded"


class KeyConflict(Refusal):
    """An idempotency key was used before for a different request."""

    code = "key_conflict"


class AgentStopping(Refusal):
    """The subtree is being stopped, and accepts no new work until its runs have ended."""

    code = "agent_stopping"


class ApprovalSettled(Refusal):
    """The request or the question has been answered, or its deadline has passed."""

    code = "approval_settled"


class OutcomeUnknown(Refusal):
    """A function that is not safe to repeat was begun under this key, and gave no result."""

    code = "outcome_unknown"


class StillRunning(Refusal):
    """An agent has a run, so it cannot be resumed and its tree cannot be erased."""

    code = "still_running"


class StillInUse(Refusal):
    """A tree cannot be archived, because work is waiting in it or it has just gained events."""

    code = "still_in_use"


class StaleRevision(Refusal):
    """The task has changed since the caller read it."""

    code = "stale_revision"


class TaskUnavailable(Refusal):
    """The task belongs to another member, waits for another task, or is completed."""

    code = "task_unavailable"


class IllegalTransition(RetinueError):
    """The agent's state tables do not allow this event now."""

    code = "illegal_transition"


class Superseded(Refusal):
    """An outcome arrived for a run or a call that no longer waits for it."""

    code = "superseded"


class Damaged(Refusal):
    """An agent's events are corrupt, or were written by a newer version."""

    code = "damaged"


class TooNew(Damaged):
    """An event is intact, but only a newer version of Retinue can read it."""


class MissingDependency(Refusal):
    """This engine lacks a model, a key, a tool, a workspace or a package."""

    code = "missing_dependency"


class StoreUnavailable(RetinueError):
    """The store cannot be opened, read or written."""

    code = "store_unavailable"


class Outdated(StoreUnavailable):
    """The store was upgraded, removed or replaced while it was open, so retrying cannot help."""


class Unresponsive(StoreUnavailable):
    """The store stayed locked or silent for as long as one operation may wait."""


class Forbidden(StoreUnavailable):
    """The database role lacks a privilege that the operation needs."""


class WaitTimeout(RetinueError, TimeoutError):
    """The time limit of a wait has passed. Any work that it waited for continues."""

    code = "wait_timeout"


class EngineClosed(RetinueError):
    """The engine has been closed. Unfinished work stays in the log."""

    code = "engine_closed"


class InternalError(RetinueError):
    """A decision raised an unexpected exception. The traceback is in the `retinue` logger."""

    code = "internal_error"


class Suspended(BaseException):
    """Raised by the waits of a tool that is put to rest, and that will run again from its start.

    This is not an `Exception`, so `except Exception` lets it pass, and `finally` blocks run.
    """


class Unstorable(Exception):
    """An event holds a value that would not read back from the log as it is.

    This is not a `Refusal`, because it can come after a decision's first event.
    """


@contextmanager
def validating(what: str = "") -> Iterator[None]:
    """Turns pydantic's error into `InvalidInput`, which names `what` was being read."""
    try:
        yield
    except ValidationError as error:
        raise InvalidInput(f"{what}: {explain(error)}" if what else explain(error)) from None


@contextmanager
def requiring_extra(extra: str, what: str) -> Iterator[None]:
    """Turns an `ImportError` in the block into an error that names the extra to install."""
    try:
        yield
    except ImportError:
        raise MissingDependency(f"{what} needs an extra: pip install 'retinue[{extra}]'") from None


def explain(error: ValidationError) -> str:
    """One line that names each bad field, and never repeats the input."""
    if (count := error.error_count()) > MOST_FAULTS_EXAMINED:
        return f"{count:,} fields are wrong"
    problems = (
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors()[:5]
    )
    return "; ".join(problems)
