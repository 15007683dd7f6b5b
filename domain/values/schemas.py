"""Compares JSON Schemas by the values that they accept, and not by how they describe them."""

from typing import Any

from .base import JsonObject

# The keywords whose value maps names to schemas, and those whose value is data and not a schema.
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("const", "enum", "default", "examples", "dependentRequired", "discriminator")
_DEFINITION = "#/$defs/"


def without_descriptions(schema: Any, also: str = "description") -> Any:
    """The schema without the keyword `description`, or the keyword `also`, at any depth.

    A property that has one of these names stays.
    """
    if isinstance(schema, list):
        return [without_descriptions(each, also) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            kept[keyword] = {name: without_descriptions(each, also) for name, each in value.items()}
        elif keyword not in ("description", also):
            kept[keyword] = value if keyword in _DATA else without_descriptions(value, also)
    return kept


def differ_only_in_wording(first: JsonObject | None, second: JsonObject | None) -> bool:
    """Whether two schemas are equal apart from their descriptions and titles."""
    return first == second or shape_of(first) == shape_of(second)


def shape_of(schema: JsonObject | None) -> Any:
    """The schema without its wording, and with a number for the name of each definition.

    pydantic names a definition after its title, so a new title changes that name too.
    """
    bare = without_descriptions(schema, "title")
    if bare is None or not isinstance(definitions := bare.get("$defs"), dict):
        return bare
    numbers: dict[str, int] = {}
    used: list[str] = []

    def numbered(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: numbered(value[key]) for key in sorted(value)}
        if isinstance(value, list):
            return list(map(numbered, value))
        if not (isinstance(value, str) and value.startswith(_DEFINITION)):
            return value
        name, _, inside = value.removeprefix(_DEFINITION).partition("/")
        if name not in numbers:
            numbers[name] = len(used)
            used.append(name)
        return numbers[name], inside

    outer = numbered({key: value for key, value in bare.items() if key != "$defs"})
    # A definition may refer to further definitions, so `used` grows during this loop.
    return outer, [numbered(definitions.get(name)) for name in used]
