"""Derives the JSON Schema of structured results, validates them, and restores their type."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json

from ...domain.errors import InvalidInput, validating
from ...domain.ids import digest
from ...domain.values.base import JsonObject
from ...domain.values.schemas import without_descriptions
from ...domain.values.tools import ToolSpec
from ...engine.inputs.sanitizer import Sanitizer
from ...engine.ports import Tool
from ..threads import in_thread
from .function import FunctionTool

INPUT_TYPES_REMEMBERED = 10_000


class OutputTypes:
    """A registry of the output types that this process has seen, which validates agents' results.

    The log holds only a type's JSON Schema. If this process has seen the Python type, a result is
    checked with the type's own validators. Otherwise the result is checked against the schema.
    """

    def __init__(self, sanitizer: Sanitizer) -> None:
        self._sanitizer = sanitizer
        self._of_type: dict[Any, tuple[JsonObject, TypeAdapter[Any]]] = {}
        self._of_schema: dict[bytes, TypeAdapter[Any]] = {}
        self._of_input: dict[str, TypeAdapter[Any]] = {}

    def schema(self, output_type: Any) -> JsonObject | None:
        """Returns the JSON Schema for a Python type or a given schema, and remembers the type."""
        if output_type is None:
            return None
        if isinstance(output_type, Mapping):
            schema = self._sanitizer.json_object(output_type, "output_type")
            _check_schema(schema)
            return schema
        schema, adapter = self._schema_and_adapter(output_type)
        self._of_schema[to_json(schema)] = self._of_schema[_undescribed(schema)] = adapter
        return schema

    def input_schema(self, output_type: Any, asked: str) -> JsonObject | None:
        """Like `schema`, for the question with this text or the signal with this name.

        Types such as `str` and `Annotated[str, ...]` share a schema, but not their validators. So
        only a type that has a name is remembered by its schema alone.
        """
        if output_type is None or isinstance(output_type, Mapping):
            return self.schema(output_type)
        schema, adapter = self._schema_and_adapter(output_type)
        self._of_input[_input_key(schema, asked)] = adapter
        if len(self._of_input) > INPUT_TYPES_REMEMBERED:
            del self._of_input[next(iter(self._of_input))]
        return self.schema(output_type) if _has_a_name(schema) else schema

    async def check(self, schema: JsonObject, value: Any) -> None:
        if adapter := self._adapter_for(schema):
            _parse(adapter, value)
            return
        await in_thread(lambda: _check_value(schema, value, "result"))

    def check_arguments(self, tool: Tool | None, spec: ToolSpec, arguments: JsonObject) -> None:
        if isinstance(tool, FunctionTool):
            tool._parse(arguments)
        else:
            _check_value(spec.parameters, arguments, "arguments")

    async def check_input(self, schema: JsonObject, asked: str, value: Any, what: str) -> None:
        """Checks an answer or a signal. The schema always binds, so that every engine agrees."""
        await in_thread(lambda: _check_value(schema, value, what, formats=True))
        by_name = self._adapter_for(schema) if _has_a_name(schema) else None
        if adapter := self._of_input.get(_input_key(schema, asked), by_name):
            _parse(adapter, value, what)

    async def parse(
        self, value: Any, schema: JsonObject | None, output_type: Any, what: str
    ) -> Any:
        """Converts a stored answer or signal to `output_type`, or raises `InvalidInput`."""
        if schema is None:
            return value
        if not isinstance(output_type, Mapping):
            return _parse(self._schema_and_adapter(output_type)[1], value, what)
        await in_thread(lambda: _check_value(schema, value, what))
        return value

    def typed(self, value: Any, schema: JsonObject | None, output_type: Any = None) -> Any:
        """Converts a stored value to `output_type`, or else to the type that `schema` came from.

        If neither is a Python type that this process knows, the value is returned as plain JSON.
        """
        if value is None or isinstance(output_type, Mapping):
            return value
        if output_type is not None:
            return _parse(self._schema_and_adapter(output_type)[1], value)
        adapter = self._adapter_for(schema)
        return _parse(adapter, value) if adapter else value

    def _adapter_for(self, schema: JsonObject | None) -> TypeAdapter[Any] | None:
        """The adapter of the schema's type, whose docstrings a deploy may have changed since."""
        return self._of_schema.get(to_json(schema)) or self._of_schema.get(_undescribed(schema))

    def _schema_and_adapter(self, output_type: Any) -> tuple[JsonObject, TypeAdapter[Any]]:
        try:
            if output_type not in self._of_type:
                adapter: TypeAdapter[Any] = TypeAdapter(output_type)
                schema = self._sanitizer.json_object(adapter.json_schema(), "output_type")
                self._of_type[output_type] = schema, adapter
        except (PydanticUserError, TypeError):
            raise InvalidInput(f"output_type {output_type!r} has no JSON schema") from None
        return self._of_type[output_type]


def _input_key(schema: JsonObject, asked: str) -> str:
    return digest(to_json([schema, asked]).decode())


def _has_a_name(schema: JsonObject) -> bool:
    return "title" in schema or "$defs" in schema


def _undescribed(schema: JsonObject | None) -> bytes:
    return b"undescribed " + to_json(without_descriptions(schema))


def _parse(adapter: TypeAdapter[Any], value: Any, what: str = "result") -> Any:
    with validating(f"Invalid {what}"):
        return adapter.validate_json(to_json(value))


def _check_value(schema: JsonObject, value: Any, what: str, *, formats: bool = False) -> None:
    from .json_schema import check_value  # The library is slow to import.

    check_value(schema, value, what, formats=formats)


def _check_schema(schema: JsonObject) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InvalidInput(f"output_type is not a valid JSON Schema: {error.message}") from None
