"""One model call: what is sent, what comes back and how it can fail."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, get_args

from .base import JsonObject
from .definitions import Effort
from .messages import Message, ResponsePart
from .tools import ToolSpec
from .usage import Usage

FinishReason: TypeAlias = Literal["stop", "length", "refusal"]
FailureKind: TypeAlias = Literal[
    "passing", "busy", "permanent", "context-full", "adjusted", "empty", "cancelled"
]
FINISH_REASONS = get_args(FinishReason)
A_YEAR = 365 * 86_400.0


class Endpoint(NamedTuple):
    """One vendor's model, as one account reaches it. A fallback has several endpoints.

    `name` is written as users write it, such as `openai-chat:qwen3`. `account` is a digest of the
    server's address and the credential, or is empty for a scripted model. `priced` says whether the
    responses come with their cost.
    """

    name: str
    account: str
    priced: bool


@dataclass(frozen=True, slots=True)
class Request:
    """What a model is sent in one call.

    `step` is the number of responses that this agent has committed so far, with those of an attempt
    that it resumes. `attempt` counts the requests for this step, from 1. A request that is
    `summarising` asks for a summary of older messages, and does not count as a step. `settings` are
    the agent's model settings.
    """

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
    settings: JsonObject = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Response:
    """A model's complete answer to a request.

    `endpoint` is the name of the `Endpoint` that answered, and `model` is the same with the model's
    name as the server reported it. `adjustments` holds a sentence for each thing that was left out
    of the request or changed in it, because the server would have refused the request otherwise.
    """

    parts: tuple[ResponsePart, ...]
    usage: Usage
    finish: FinishReason = "stop"
    endpoint: str | None = None
    model: str | None = None
    adjustments: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        """Whether the model ended its answer normally, with neither text nor a tool call."""
        return self.finish == "stop" and not any(
            part.type == "tool_call" or (part.type == "text" and part.text.strip())
            for part in self.parts
        )


class ModelFailure(Exception):
    """The error of a model call that got no complete answer. Its `kind` decides what follows.

    - `passing`: the failure is temporary, so the call is tried again, up to `model_attempts`.
    - `busy`: a rate limit or an overload. The call is tried again for up to `model_wait_seconds`,
      and the other calls on the same account slow down.
    - `context-full`: the request is too long, so older messages are summarised.
    - `permanent`: the run fails.

    Retinue itself uses three more kinds. `adjusted` means that the server refused one part of the
    request, which the next attempt leaves out. `empty` is an answer with no content, which is asked
    for once more. `cancelled` is a call that was cut short.

    `retry_after` is the number of seconds that the server has asked its client to wait.
    """

    def __init__(self, kind: FailureKind, message: str, retry_after: float | None = None) -> None:
        super().__init__(str(message))
        if kind not in get_args(FailureKind):
            raise ValueError(f"there is no kind of failure {kind!r}")
        self.kind: FailureKind = kind
        self.retry_after = (
            None if retry_after is None else max(0.0, float(min(A_YEAR, retry_after)))
        )
