"""Tells the person who runs a command what its agents wait for, and asks their questions."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic_core import from_json

from ..domain.decisions.questions import Question
from ..domain.errors import ApprovalSettled, EngineClosed, InvalidInput, Refusal, StoreUnavailable
from ..domain.ids import is_request_id
from ..engine.background import BackgroundTasks
from ..handles.operator import Operator
from .approval_text import describe_with_offer
from .display import agent_name, printable
from .engines import live_tree
from .shared import note
from .terminal import at_a_terminal, prompting, read_answer, user_name

LOOK_SECONDS = 0.25
_TYPES_IN_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "yes or no",
}
_YES_OR_NO = {"yes": True, "y": True, "no": False, "n": False}


@asynccontextmanager
async def attending(operator: Operator, root_id: str) -> AsyncIterator[None]:
    """Draws the live tree while the block runs, and deals with each wait that needs a person."""
    attendant, background = _Attendant(operator, root_id), BackgroundTasks()
    async with live_tree(operator, [root_id]):
        background.repeat("attendant", partial(attendant.look, background))
        try:
            yield
        finally:
            await background.close()


async def say_what_waits(operator: Operator) -> None:
    """Lists what the agents of the whole store wait for, when a command can do no more."""
    again = ", and then run `retinue recover` again."
    for approval in await operator.engine.approvals():
        note(
            f"A request is waiting for approval. Run `retinue approve {approval.id}`"
            f" or `retinue deny`{again}"
        )
    for question in await operator.engine.questions():
        note(f"{describe_question(question)}\n  Run `retinue answer {question.id} VALUE`{again}")
    for line in await _other_waits(operator, None):
        note(line)


class _Attendant:
    """Watches the waits of one tree. At a terminal it asks, and otherwise says how to answer."""

    def __init__(self, operator: Operator, root_id: str) -> None:
        self._operator, self._root_id = operator, root_id
        self._said: set[str] = set()
        self._asking: dict[str, asyncio.Task[None]] = {}

    async def look(self, background: BackgroundTasks) -> None:
        await asyncio.sleep(LOOK_SECONDS)
        with suppress(StoreUnavailable, EngineClosed):  # The command itself reports these.
            questions = await self._operator.engine.questions(self._root_id)
            if at_a_terminal():
                self._ask(questions, background)
            else:
                self._say([*map(_with_how_to_answer, questions)])
                self._say(await _other_waits(self._operator, self._root_id))
            if not self._operator.has_approver:
                self._say(await self._deferred_approvals())

    def _ask(self, questions: Sequence[Question], background: BackgroundTasks) -> None:
        """Asks each new question, and withdraws those that were answered elsewhere."""
        for settled in self._asking.keys() - {each.id for each in questions}:
            self._asking.pop(settled).cancel()
        for question in questions:
            if question.id not in self._asking:
                asking = _ask_at_the_terminal(self._operator, question)
                self._asking[question.id] = background.start("question", asking)

    def _say(self, notes: Sequence[str]) -> None:
        for text in notes:
            if text not in self._said:
                self._said.add(text)
                note(text)

    async def _deferred_approvals(self) -> list[str]:
        return [
            f"{describe_with_offer(each)}\n"
            f"  Run `retinue approve {each.id}` or `retinue deny {each.id}`."
            for each in await self._operator.engine.approvals(self._root_id)
            if not is_request_id(each.id, "plan")
        ]


async def _ask_at_the_terminal(operator: Operator, question: Question) -> None:
    answer = partial(operator.engine.answer, question.id, by=user_name())
    async with prompting(describe_question(question)):
        while line := await read_answer("Your answer: "):
            try:
                if line.strip():
                    return await give_typed(line.strip(), answer)
            except ApprovalSettled as settled:
                return note(f"Too late: {settled}.")
            except (Refusal, StoreUnavailable) as error:
                note(f"error: {error}")
        return note(f"\nThe question stays open. Run `retinue answer {question.id} VALUE`.")


async def give_typed(text: str, give: Callable[[Any], Awaitable[None]]) -> None:
    """Gives what a person has typed as JSON if that is accepted, or else as text or a yes or no."""
    readings: list[Any] = [text]
    with suppress(ValueError):
        readings.insert(0, from_json(text, allow_inf_nan=False))
    if text.lower() in _YES_OR_NO:
        readings.append(_YES_OR_NO[text.lower()])
    errors = []
    for value in readings:
        try:
            return await give(value)
        except InvalidInput as error:
            errors.append(error)
    raise errors[0]


def describe_question(question: Question) -> str:
    """Describes a question. Its lines start with a bar, so that they cannot pass for Retinue's."""
    lines = [f"{question.id}: {agent_name(question.label, question.agent_id)} asks"]
    lines += [f"  | {line}" for line in printable(question.text).split("\n")]
    if question.schema:
        lines.append(f"  The answer must be {_in_words(question.schema)}.")
    if question.deadline is not None:
        until = datetime.fromtimestamp(question.deadline, UTC)
        lines.append(f"  It can be answered until {until:%Y-%m-%d %H:%M:%S} UTC.")
    return printable("\n".join(lines))


def _in_words(schema: dict[str, Any]) -> str:
    if choices := schema.get("enum"):
        return f"one of {', '.join(json.dumps(each, ensure_ascii=False) for each in choices)}"
    if schema.keys() == {"type"} and str(schema["type"]) in _TYPES_IN_WORDS:
        return _TYPES_IN_WORDS[schema["type"]]
    return f"JSON that fits {json.dumps(schema, ensure_ascii=False)}"


def _with_how_to_answer(question: Question) -> str:
    return f"{describe_question(question)}\n  Run `retinue answer {question.id} VALUE`."


async def _other_waits(operator: Operator, root_id: str | None) -> list[str]:
    """A line for each of the first resting agents that wait for a signal or a time."""
    return [
        f"{agent_name(row.label, row.id)} waits for {row.waiting_for}."
        + ("" if row.activity == "sleeping" else f" Run `retinue signal {row.id} NAME [VALUE]`.")
        for row in await operator.resting_rows(root_id)
        if row.waiting_for and row.activity in ("sleeping", "waiting")
    ]
