"""Generates the JSON Schema of events, as followers of the log see them, from the event classes."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue

from ...domain.events import EVENT_TYPES
from ...domain.values.base import JsonObject
from .events import Event

_PROSE = ("title", "description", "default")


class _WrittenFieldsRequired(GenerateJsonSchema):
    """A schema generator that marks a field as required if the field is always written."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Requires every field except those declared with `added` from `domain/values/base.py`."""
        return field.get("serialization_exclude_if") is None


def event_schema() -> JsonObject:
    """Returns the JSON Schema of an event.

    The schema of each event type's `data` is under `$defs`, by the name of the type.
    """
    adapters: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = [
        (name, "serialization", TypeAdapter(kind)) for name, kind in EVENT_TYPES.items()
    ]
    references, shared = TypeAdapter.json_schemas(adapters, schema_generator=_WrittenFieldsRequired)
    definitions = shared["$defs"]
    for (name, _), reference in references.items():
        definitions[name] = definitions.pop(reference["$ref"].rpartition("/")[2])
    envelope = TypeAdapter(Event).json_schema(mode="serialization")
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **_without_prose(envelope),
        "oneOf": [
            {
                "properties": {
                    "type": {"const": name},
                    "schema": {"const": kind.schema_version},
                    "data": {"anyOf": [{"$ref": f"#/$defs/{name}"}, {"type": "null"}]},
                }
            }
            for name, kind in sorted(EVENT_TYPES.items())
        ],
        "$defs": {name: _without_prose(definitions[name]) for name in sorted(definitions)},
    }


def _without_prose(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Removes titles, descriptions and defaults, so that editing a docstring changes no schema."""
    plain = {key: value for key, value in schema.items() if key not in _PROSE}
    if "properties" in plain:
        plain["properties"] = {k: _without_prose(v) for k, v in plain["properties"].items()}
    return plain
