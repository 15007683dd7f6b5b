"""One model call: what is sent, what comes back and how it can fail."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from .definitions import Effort
from .messages import Message, ResponsePart
from .tools import ToolSpec
from .usage import Usage

FinishReason: TypeAlias = Literal["stop", "length", "refusal"]
FailureKind: TypeAlias = Literal["passing", "permanent", "context-full", "cancelled"]
FINISH_REASONS = get_args(FinishReason)
A_YEAR = 365 * 86_400.0


@dataclass(frozen=True, slots=True)
class Request:
    """`step` is the number of responses that this agent has committed so far, and `attempt`
    counts the requests for this step from 1. One that is `summarising` asks for text to stand for
    older messages, and is no step."""

    agent_id: str
    label: str
    step: int
    attempt: int
    model: str
    instructions: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    effort: Effort | None = None
    summarising: bool = False


@dataclass(frozen=True, slots=True)
class Response:
    parts: tuple[ResponsePart, ...]
    usage: Usage
    finish: FinishReason = "stop"


class ModelFailure(Exception):
    """A call got no complete answer. Only a `passing` failure is tried again."""

    def __init__(self, kind: FailureKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        if kind not in get_args(FailureKind):
            raise ValueError(f"there is no kind of failure {kind!r}")
        self.kind: FailureKind = kind
        self.retry_after = None if retry_after is None else min(A_YEAR, retry_after)
