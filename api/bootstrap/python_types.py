"""Turns the `AgentType`s of a program into definitions, and into objects for the engine's catalog.

A type's plain fields are read by the code that reads definition files, so that both mean the same.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..adapters.definitions.keys import KeyAndValue
from ..domain.decisions.tool_calls.dispatch import BUILTINS
from ..domain.errors import InvalidInput
from ..domain.values.definitions import Definition, Roster
from ..engine.ports import Model, Tool
from ..handles.agent_types import AgentType
from ..handles.arguments import Inputs, as_tools, tool_names

_NOT_PLAIN = ("instructions", "tools", "output_type", "model")


@dataclass(frozen=True, slots=True)
class PythonType:
    """An `AgentType` with its complete definition, its own tools and its model object, if any."""

    given: AgentType[Any]
    definition: Definition
    tools: list[Tool]
    model: Model | None


def agent_types_in(definitions: object) -> list[AgentType[Any]]:
    """The `AgentType`s in the option `definitions`, which may list paths too."""
    listed = definitions if isinstance(definitions, list | tuple) else ()
    return [each for each in listed if isinstance(each, AgentType)]


def entries_of(given: AgentType[Any]) -> list[KeyAndValue]:
    """The fields that a definition file for this type would have."""
    values = {each.name: getattr(given, each.name) for each in fields(given)}
    values = {key: value for key, value in values.items() if key not in _NOT_PLAIN} | {
        "prompt": given.instructions,
        "tools": None if given.tools is None else tool_names(given.tools),
        "model": given.model if isinstance(given.model, str) else None,
    }
    return [KeyAndValue(key, _plain(value)) for key, value in values.items() if value is not None]


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


async def complete(
    types: Iterable[AgentType[Any]], roster: Roster, inputs: Inputs, engines_model: Model | None
) -> list[PythonType]:
    """Adds what no file can hold to the definitions of those types that are in the roster."""
    of_the_program = {each.name: each for each in roster.definitions if each.source == "flag"}
    models = {engines_model.name: engines_model} if engines_model else {}
    completed = []
    for given in types:
        if (definition := of_the_program.get(given.name)) is None:
            continue  # It is disabled, or a managed definition outranks it.
        tools = as_tools([each for each in given.tools or () if not isinstance(each, str)])
        _check_names(definition, tools)
        specs = (inputs.sanitizer.spec(tool.spec) for tool in tools)
        changes: dict[str, Any] = {
            "own_tools": tuple(s.model_copy(update={"owner": definition.owner}) for s in specs),
            "output_schema": inputs.output_types.schema(given.output_type),
        }
        model = None
        if given.model is not None and not isinstance(given.model, str):
            model = await inputs.model(given.model)
            is_free = models.setdefault(model.name, model) is model
            changes["model"] = model.name if is_free else f"{model.name}#{definition.key}"
        completed.append(PythonType(given, definition.model_copy(update=changes), tools, model))
    return completed


def with_types(roster: Roster, types: Iterable[PythonType]) -> Roster:
    complete = {each.definition.key: each.definition for each in types}
    return Roster(definitions=tuple(complete.get(each.key, each) for each in roster.definitions))


def _check_names(definition: Definition, tools: Iterable[Tool]) -> None:
    taken = set(BUILTINS)
    for name in (name for tool in tools for name in tool.spec.names):
        if name in taken:
            raise InvalidInput(
                f"the agent type {definition.name}: two tools are named {name}; rename one of them"
            )
        taken.add(name)
