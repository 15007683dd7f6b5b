"""The tools that one agent's model is offered, out of those in its preset."""

from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any

from pydantic_core import from_json, to_json

from .agent import Agent
from .authority import forbidding, hiding
from .presets import Preset
from .rules import Subject
from .tools import ToolSpec
from .values import JsonObject


@dataclass(frozen=True, slots=True)
class Offer:
    """`digest` covers everything in a request but its messages."""

    preset: Preset
    tools: dict[str, ToolSpec]
    digest: bytes


def offer(agent: Agent, preset: Preset) -> Offer:
    schema = None if agent.output_schema is None else to_json(agent.output_schema)
    return _offer(preset, agent.route == "continuable", schema)


@lru_cache(maxsize=256)
def _offer(preset: Preset, reports: bool, schema: bytes | None) -> Offer:
    tools = {}
    for spec in preset.tools:
        if hiding(preset.layers, spec):
            continue
        if spec.builtin == "subagent":
            tools[spec.name] = _with_agent_types(spec, preset)
        elif spec.builtin == "structured_output":
            if schema is not None:
                parameters = _as_parameters(from_json(schema))
                tools[spec.name] = spec.model_copy(update={"parameters": parameters})
        elif spec.builtin != "report" or reports:
            tools[spec.name] = spec
    shown = [(spec.name, spec.description, spec.parameters) for spec in tools.values()]
    return Offer(
        preset,
        tools,
        sha256(to_json([preset.model, preset.effort, preset.system_prompt, shown])).digest(),
    )


def _with_agent_types(spec: ToolSpec, preset: Preset) -> ToolSpec:
    lines = [
        f"- {name}: {description}"
        for name, description in preset.agent_types.items()
        if not forbidding(preset.layers, spec, [Subject(text=name)])
    ]
    listed = "\n".join(["\n\nAgent types:", *lines]) if lines else ""
    return spec.model_copy(update={"description": spec.description + listed})


def _as_parameters(schema: JsonObject) -> JsonObject:
    """A tool takes an object, so any other result is passed as its one argument, `value`."""
    if schema.get("type") == "object":
        return schema
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **definitions}


def structured_value(schema: JsonObject, arguments: JsonObject) -> Any:
    return arguments if schema.get("type") == "object" else arguments["value"]
