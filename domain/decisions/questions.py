"""The questions that tools ask people, and their answers. A question is answered only once."""

from dataclasses import dataclass
from typing import Any

from .. import ids
from ..errors import ApprovalSettled, NotFound
from ..events import WaitOpened
from ..values.base import JsonObject
from . import wait_endings
from .context import DecisionContext, QueryContext
from .wait_endings import OpenWait


@dataclass(frozen=True, slots=True)
class Question:
    """A question that a tool or a model has asked, and that waits for an answer.

    `label` is that of the agent that asks. The answer must fit the JSON Schema `schema`. `deadline`
    is in seconds since the Unix epoch, and is None if the question can wait for ever.
    """

    id: str
    root_id: str
    agent_id: str
    label: str
    text: str
    schema: JsonObject
    deadline: float | None


def described(waiting: OpenWait, opened: WaitOpened) -> Question:
    agent, schema = waiting.agent, opened.output_schema or {}
    return Question(
        opened.id, agent.root, agent.id, agent.label, opened.text, schema, waiting.wait.deadline
    )


def asking(context: QueryContext, question_id: str) -> tuple[str, WaitOpened]:
    """The id of the question's root, and the event that asked it. This loads no agent."""
    agent_id, opened = _opening(context, question_id)
    return context.lineage(agent_id)[-1].id, opened


def answer(context: DecisionContext, question_id: str, value: Any, by: str) -> None:
    """Records an answer that the caller has checked against the question's schema."""
    wait_endings.close(context, unanswered(context, question_id), "answered", value=value, by=by)


def _opening(context: QueryContext, question_id: str) -> tuple[str, WaitOpened]:
    opened, place = wait_endings.opening_of(context, question_id), ids.split_wait_id(question_id)
    if place is None or opened is None or opened.kind != "question":
        raise NotFound(f"there is no question {question_id[:80]!r}")
    return place[0], opened


def unanswered(context: QueryContext, question_id: str) -> OpenWait:
    """The open question. Deciding this under the tree's lock settles a race with the deadline."""
    waiting = wait_endings.find_open(context.agent(_opening(context, question_id)[0]), question_id)
    if waiting is None or waiting.agent.live_run.ending:
        raise ApprovalSettled(
            f"question {question_id} has been answered or withdrawn, or its deadline has passed"
        )
    if waiting.is_overdue(context.now):
        raise ApprovalSettled(f"the deadline of question {question_id} has passed")
    return waiting
