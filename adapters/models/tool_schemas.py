"""Mends the tool schemas that JSON Schema and MCP allow, but that the vendors refuse.

A vendor refuses the whole request because of one such schema. Mending only ever loosens a schema.
The tool itself still checks its arguments, and the model reads in the tool's description what the
schema no longer says.
"""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_json

from ...domain.values.base import JsonObject
from ...domain.values.messages import truncate
from ...domain.values.tools import ToolSpec
from .digests import digest

_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref")
_LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_QUOTED_SCHEMA_BYTES = 4096


@dataclass(frozen=True, slots=True)
class MendedTool:
    """A tool as the server is sent it.

    `id` is a digest of the tool's definition, and `size` is the definition's length in bytes.
    `sent_keys` maps each parameter that had to be renamed to the name that the model sees.
    """

    spec: ToolSpec
    definition: ToolDefinition
    id: str
    size: int
    sent_keys: Mapping[str, str]
    adjustments: tuple[str, ...]

    @property
    def own_keys(self) -> dict[str, str]:
        """The inverse of `sent_keys`."""
        return {sent: own for own, sent in self.sent_keys.items()}


def mend(spec: ToolSpec, *, plain_keys: bool) -> MendedTool:
    """Returns the tool in a form that the vendors accept.

    `plain_keys` says that the server limits the characters in a parameter's name. Raises
    `ValueError` if the schema does not describe an object.
    """
    schema, description = deepcopy(spec.parameters), spec.description
    adjustments = []
    kind = schema.get("type", "object")
    if kind != "object" and not (isinstance(kind, list) and "object" in kind):
        raise ValueError("its parameters are not an object")
    if removed := {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}:
        properties, required = _flattened(schema, schema, ())
        schema = {key: value for key, value in schema.items() if key not in removed}
        schema |= {"properties": properties} | ({"required": required} if required else {})
        description = _with_schema(description, removed)
        adjustments.append(
            f"The schema of the tool {spec.name} was sent without its top-level "
            f"{', '.join(removed)}, which its description quotes instead."
        )
    schema["type"] = "object"
    # OpenAI wants these two keywords even where they say nothing.
    schema.setdefault("properties", {})
    for part in _subschemas(schema):
        if part.get("type") == "array":
            part.setdefault("items", {})
    sent_keys = _legal_keys(schema["properties"]) if plain_keys else {}
    if sent_keys:
        schema["properties"] = renamed(schema["properties"], sent_keys)
        if "required" in schema:
            schema["required"] = [sent_keys.get(key, key) for key in schema["required"]]
        pairs = ", ".join(f"{own} as {sent}" for own, sent in sent_keys.items())
        description = f"{description}\n\nPass the parameter {pairs}.".lstrip()
        adjustments.append(f"The tool {spec.name} was sent with renamed parameters: {pairs}.")
    # If pydantic-ai is left to infer `strict`, it forbids additional properties in every object of
    # the schema that allows them.
    definition = ToolDefinition(
        name=spec.name, description=description, parameters_json_schema=schema, strict=False
    )
    encoded = to_json([spec.name, description, schema])
    return MendedTool(
        spec, definition, digest(encoded), len(encoded), sent_keys, tuple(adjustments)
    )


def without_schema(tool: MendedTool) -> MendedTool:
    """Gives a tool that cannot be left out a schema that accepts any object."""
    spec = tool.spec
    description = _with_schema(spec.description, spec.parameters)
    loose = spec.model_copy(update={"description": description, "parameters": {}})
    adjustment = f"The schema of the tool {spec.name} was sent as part of its description."
    return replace(mend(loose, plain_keys=False), adjustments=(adjustment,))


def renamed(values: JsonObject, names: Mapping[str, str]) -> JsonObject:
    return {names.get(key, key): value for key, value in values.items()}


def _with_schema(description: str, schema: JsonObject) -> str:
    quoted = truncate(to_json(schema).decode(), _QUOTED_SCHEMA_BYTES)
    return f"{description}\n\nThe arguments must match this JSON Schema: {quoted}".lstrip()


def _flattened(
    schema: Any, root: JsonObject, followed: tuple[str, ...]
) -> tuple[JsonObject, list[str]]:
    """Returns the properties that any branch of a schema has, and those that all branches need.

    `followed` holds the references that led here, so that a recursive schema comes to an end.
    """
    if not isinstance(schema, dict):
        return {}, []
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    parts = [_flattened(each, root, followed) for each in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in followed and len(followed) < 4:
        parts.append(_flattened(_referred_to(reference, root), root, (*followed, reference)))
    for keyword in ("anyOf", "oneOf"):
        if branches := [_flattened(each, root, followed) for each in schema.get(keyword, ())]:
            parts.append(_either(branches))
    for more_properties, more_required in parts:
        # A property that is described twice must match both descriptions, so one of them will do.
        properties |= {k: v for k, v in more_properties.items() if not properties.get(k)}
        required += more_required
    return properties, list(dict.fromkeys(required))


def _either(branches: list[tuple[JsonObject, list[str]]]) -> tuple[JsonObject, list[str]]:
    choices: dict[str, list[Any]] = {}
    for properties, _ in branches:
        for key, schema in properties.items():
            if schema not in choices.setdefault(key, []):
                choices[key].append(schema)
    return (
        {key: each[0] if len(each) == 1 else {"anyOf": each} for key, each in choices.items()},
        [key for key in branches[0][1] if all(key in required for _, required in branches)],
    )


def _referred_to(reference: str, root: JsonObject) -> Any:
    target: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target


def _subschemas(schema: Any) -> Iterator[JsonObject]:
    """Yields a schema and the schemas within it, but no values such as defaults or examples."""
    if isinstance(schema, list):
        for each in schema:
            yield from _subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword in ("properties", "$defs", "definitions"):
            if isinstance(named := schema.get(keyword), dict):
                yield from _subschemas(list(named.values()))
        for keyword in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            yield from _subschemas(schema.get(keyword))


def _legal_keys(properties: JsonObject) -> dict[str, str]:
    """Returns a legal name, unlike any other, for each property whose name is not legal."""
    names: dict[str, str] = {}
    for key in properties:
        if not _LEGAL_KEY.fullmatch(key):
            name = re.sub(r"[^A-Za-z0-9_.-]+", "_", key).strip("_")[:64]
            if not name or name in properties or name in names.values():
                name = f"{name[:55]}_{digest(key)[:8]}"
            names[key] = name
    return names
