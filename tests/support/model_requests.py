"""Builds requests for a hosted model, and sends them without an engine."""

import pytest

from retinue.domain.decisions.model_calls import MOST_ADJUSTMENTS
from retinue.domain.values.messages import Message, Text, ToolResult
from retinue.domain.values.model_calls import ModelFailure, Request
from retinue.domain.values.tools import ToolSpec

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
LOOK = ToolSpec(name="look", description="Looks.", parameters=SCHEMA, effect="read")


def prose(tokens, topic="flour"):
    """Returns text of about this many tokens."""
    return f"{topic} " + "and salt, " * (tokens * 4 // 10)


def user(*parts):
    parts = tuple(Text(text=part) if isinstance(part, str) else part for part in parts)
    return Message(role="user", parts=parts)


def assistant(*parts):
    """As it would be read back from the log."""
    return Message.model_validate_json(Message(role="assistant", parts=parts).model_dump_json())


def result(call_id, text="seen", is_error=False):
    part = ToolResult(call_id=call_id, name="look", text=text, is_error=is_error)
    return Message(role="tool", parts=(part,))


async def ask(
    model, *messages, agent="a", step=0, instructions="", tools=(), on_text=lambda _: None, **more
):
    messages, attempt = messages or (user("hi"),), more.pop("attempt", 1)
    request = Request(
        agent, "label", step, attempt, model.name, instructions, messages, tools, **more
    )
    return await model.respond(request, on_text)


async def failure_of(model, *messages, **options):
    with pytest.raises(ModelFailure) as caught:
        await ask(model, *messages, **options)
    return caught.value


async def ask_until_settled(model, *messages, **options):
    """Repeats an `adjusted` request, as the engine does. Returns the response or the failure."""
    for _ in range(MOST_ADJUSTMENTS):
        try:
            return await ask(model, *messages, **options)
        except ModelFailure as failure:
            if failure.kind != "adjusted":
                return failure
    raise AssertionError("the request is adjusted again and again")
