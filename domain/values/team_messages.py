"""Envelopes, which say what kind of message one member of a team has sent to another.

Only a decision makes an envelope. Text is never parsed as an envelope, so a model cannot forge one.
"""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Value

TeammateState: TypeAlias = Literal[
    "working", "idle", "awaiting-plan-approval", "asked-to-shut-down", "stopped", "left"
]


class Letter(Value):
    """Ordinary mail. `to` is a teammate's name, `lead`, or `*` for everybody."""

    type: Literal["mail"] = "mail"
    to: str


class PlanRequest(Value):
    """A teammate's request that the lead approves a plan."""

    type: Literal["plan_request"] = "plan_request"
    request_id: str


class PlanAnswer(Value):
    """The answer to a `PlanRequest`."""

    type: Literal["plan_answer"] = "plan_answer"
    request_id: str
    approved: bool


class ShutdownRequest(Value):
    """The lead's request that a teammate leaves the team."""

    type: Literal["shutdown_request"] = "shutdown_request"
    request_id: str


class ShutdownAnswer(Value):
    """The answer to a `ShutdownRequest`."""

    type: Literal["shutdown_answer"] = "shutdown_answer"
    request_id: str
    approved: bool


class TaskOffer(Value):
    """A message that tells an idle teammate which tasks it can claim."""

    type: Literal["task_offer"] = "task_offer"
    tasks: tuple[int, ...]


class TaskResult(Value):
    """A message that gives the lead the result of a completed task."""

    type: Literal["task_result"] = "task_result"
    task_id: int


class Idle(Value):
    """The envelope of the notice that a teammate's run has ended.

    It lists the tasks that the teammate still `owns`, and the tasks that were `released`.
    """

    type: Literal["idle"] = "idle"
    state: TeammateState
    owns: tuple[int, ...]
    released: tuple[int, ...]


ControlEnvelope: TypeAlias = (
    PlanRequest | PlanAnswer | ShutdownRequest | ShutdownAnswer | TaskOffer | TaskResult
)
Envelope: TypeAlias = Annotated[Letter | ControlEnvelope | Idle, Field(discriminator="type")]
