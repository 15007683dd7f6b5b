"""What a team's messages mean. Only a decision makes an envelope: no text is ever parsed as one."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Value

TeammateState: TypeAlias = Literal[
    "working", "idle", "awaiting-plan-approval", "asked-to-shut-down", "stopped", "left"
]


class Letter(Value):
    """`to` is a name, `lead` or `*`."""

    type: Literal["mail"] = "mail"
    to: str


class PlanRequest(Value):
    type: Literal["plan_request"] = "plan_request"
    request_id: str


class PlanAnswer(Value):
    type: Literal["plan_answer"] = "plan_answer"
    request_id: str
    approved: bool


class ShutdownRequest(Value):
    type: Literal["shutdown_request"] = "shutdown_request"
    request_id: str


class ShutdownAnswer(Value):
    type: Literal["shutdown_answer"] = "shutdown_answer"
    request_id: str
    approved: bool


class TaskOffer(Value):
    type: Literal["task_offer"] = "task_offer"
    tasks: tuple[int, ...]


class TaskResult(Value):
    type: Literal["task_result"] = "task_result"
    task_id: int


class Idle(Value):
    """On the notice of a teammate's run: the tasks that it still `owns`, and those `released`."""

    type: Literal["idle"] = "idle"
    state: TeammateState
    owns: tuple[int, ...]
    released: tuple[int, ...]


ControlEnvelope: TypeAlias = (
    PlanRequest | PlanAnswer | ShutdownRequest | ShutdownAnswer | TaskOffer | TaskResult
)
Envelope: TypeAlias = Annotated[Letter | ControlEnvelope | Idle, Field(discriminator="type")]
