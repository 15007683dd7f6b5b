"""Lets an agent loop outside Retinue call the tools that start and control children."""

from copy import deepcopy
from typing import Any, Self

from pydantic_core import CoreSchema, core_schema, from_json

from ..domain.decisions import call_results
from ..domain.errors import Refusal, WaitTimeout
from ..domain.values.foreign_arguments import note_about
from ..domain.values.tools import ToolSpec
from ..engine.runtime import Runtime
from .arguments import key_digest


class ToolAnswer(str):
    """The result of `ModelTool.call`: a string to give to your model.

    `is_error` is true if the call was refused, or if the child that it waited for did not complete.
    """

    is_error: bool

    def __new__(cls, text: str, is_error: bool = False) -> Self:
        answer = super().__new__(cls, text)
        answer.is_error = is_error
        return answer

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        """Lets `Root.record` store a `ToolAnswer`, and read it back with its `is_error`."""
        return core_schema.no_info_plain_validator_function(
            lambda stored: cls(**stored),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda answer: {"text": str(answer), "is_error": answer.is_error}
            ),
        )


class ModelTool:
    """A tool that your own agent loop can offer to its model, to start or control children.

    Get these tools from `Root.tools()`. Give your model the `name`, the `description` and
    `parameters`, which is a JSON Schema. When the model calls the tool, pass its arguments to
    `call`.
    """

    def __init__(self, spec: ToolSpec, root_id: str, runtime: Runtime) -> None:
        self.name, self.description = spec.name, spec.description
        self.parameters: dict[str, Any] = deepcopy(spec.parameters)
        self._kind, self._root, self._runtime = spec.kind, root_id, runtime

    def __repr__(self) -> str:
        return f"ModelTool({self.name!r})"

    async def call(self, arguments: dict[str, Any] | str, *, key: str | None = None) -> ToolAnswer:
        """Runs the tool, and returns the text to give to your model.

        `arguments` is a dict or a JSON string. Invalid arguments, a refused call and a failed child
        raise no exception. Instead, the returned text has an attribute `is_error` that is true.

        If `key` was used before, the call is not made again, and you get the first call's outcome.
        Raises `KeyConflict` if the key was used for a different call, `Unsupported` while the root
        has a run, and `MissingDependency` if no live engine can run a child that the call waits
        for.
        """
        runtime, root, digest = self._runtime, self._root, key_digest(key)
        try:
            given = from_json(arguments) if isinstance(arguments, str) else arguments
            sanitized = runtime.sanitizer.json_object(given, "the arguments")
        except (ValueError, Refusal) as error:
            return ToolAnswer(f"Invalid arguments: {error}", True)
        made = await runtime.commands.call(root, self.name, sanitized, digest)
        if (child := made.awaits) is None:
            return ToolAnswer(made.text or "", made.refusal is not None)
        if self._kind == "stop_agent":
            await runtime.waits.stopped(root, child)
            return ToolAnswer(call_results.as_text(agent_id=child, stopped=True), False)
        timeout = sanitized.get("timeout")
        try:
            result, _ = await runtime.waits.wait(
                root, child, timeout and float(timeout), patient=False
            )
        except WaitTimeout:
            return ToolAnswer(call_results.still_running(child), False)
        text = await runtime.commands.collect(root, result, note_about(self._kind, sanitized))
        return ToolAnswer(text, result.status != "completed")
