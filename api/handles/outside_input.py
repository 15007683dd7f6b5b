"""Checks what people and programs give to waiting calls: answers, signals and changed arguments.

A value is checked before the command that commits it, so that no check runs under the write lock.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from ..domain import ids
from ..domain.decisions import questions
from ..domain.decisions.runs import preset_in_force
from ..domain.decisions.tool_calls import approvals
from ..domain.decisions.toolsets import toolset_for
from ..domain.errors import InvalidInput, Unsupported
from ..domain.events import SignalReceived
from ..domain.values.base import JsonObject
from ..engine.commit.store_view import StoreView
from ..engine.inputs.sanitizer import Sanitizer, was_redacted
from ..engine.runtime import Runtime
from .arguments import Inputs, as_id, key_digest


async def answer(runtime: Runtime, inputs: Inputs, question_id: str, value: Any, by: str) -> None:
    """Does the work of `Engine.answer`."""
    by, value = inputs.sanitizer.name(by, "by"), _stored(inputs.sanitizer, value, "the answer")
    root, asked = await runtime.query(partial(questions.asking, question_id=as_id(question_id)))
    schema = asked.output_schema or {}
    try:
        await inputs.output_types.check_input(schema, asked.text, value, "answer")
    except InvalidInput:  # Nobody should correct an answer to a question that has closed.
        await runtime.query(partial(questions.unanswered, question_id=asked.id))
        raise
    await runtime.commands.answer_question(root, asked.id, value, by)


async def signal(
    runtime: Runtime,
    inputs: Inputs,
    root: str,
    name: str,
    value: Any,
    *,
    key: str | None,
    agent_id: str | None,
    by: str,
) -> None:
    """Does the work of `Root.signal`."""
    sanitizer = inputs.sanitizer
    sent = SignalReceived(
        name=sanitizer.verbatim(name, "a signal's name"),
        value=_stored(sanitizer, value, "the signal"),
        key=key_digest(key),
        by=sanitizer.name(by, "by"),
        to=None if agent_id is None else as_id(agent_id),
    )
    check = partial(inputs.output_types.check_input, asked=name, value=sent.value, what="signal")
    await runtime.commands.signal(root, sent, check)


async def changed_arguments(
    runtime: Runtime, approval_id: str, changes: Mapping[str, Any]
) -> JsonObject | None:
    """All the arguments of a call after an approver's changes, or None if they change nothing."""
    if ids.is_request_id(approval_id, "plan"):
        raise Unsupported("a plan has no arguments to change; deny it with a reason instead")
    if not isinstance(changes, Mapping):
        raise InvalidInput("arguments must be a JSON object of the arguments to change")
    given = _as_json(dict(changes), "arguments")
    stored = runtime.sanitizer.json_object(given, "arguments")
    if was_redacted(given, stored):
        raise InvalidInput("the arguments hold a secret, which cannot be stored")

    def checked(view: StoreView) -> JsonObject | None:
        agent, call = approvals.unanswered(view, approval_id)
        approvals.check_changeable(call)
        spec = toolset_for(agent, preset_in_force(view, agent)).named(call.name)
        assert isinstance(call.arguments, dict)
        arguments = call.arguments | stored
        if spec and (problem := view.environment.argument_problem(agent.root, spec, arguments)):
            raise InvalidInput(problem)
        return None if arguments == call.arguments else arguments

    return await runtime.query(checked)


def _stored(sanitizer: Sanitizer, value: Any, what: str) -> Any:
    return sanitizer.json_object({"value": _as_json(value, what)}, what)["value"]


def _as_json(value: Any, what: str) -> Any:
    """The value with its models, dataclasses, dates and the like turned into JSON's own types."""
    try:
        return to_jsonable_python(value)
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{what} cannot be stored as JSON: {error}") from None
