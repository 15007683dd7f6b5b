"""Checks a program's arguments and turns them into the domain's values.

A malformed argument raises `InvalidInput`, with a message that says what is wrong.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from types import UnionType
from typing import Any, TypeAlias, _SpecialForm
from weakref import WeakValueDictionary

from typing_extensions import TypeAliasType

from ..adapters.models.connect import ModelLike, connect
from ..adapters.models.scripted import ScriptedModel
from ..adapters.providers.connect import ProviderLike, own_provider
from ..adapters.threads import in_thread
from ..adapters.tools.editing import EDIT, WRITE
from ..adapters.tools.files import FILE_TOOLS
from ..adapters.tools.function import FunctionTool
from ..adapters.tools.memory import MEMORY_READ, MEMORY_WRITE
from ..adapters.tools.outputs import OutputTypes
from ..adapters.tools.shell import BASH
from ..adapters.tools.waiting import WAITING_TOOLS
from ..domain.decisions import mail
from ..domain.decisions.waits import ResultWithSchema
from ..domain.errors import InvalidInput, validating
from ..domain.events.codec import timestamp
from ..domain.ids import digest
from ..domain.presets.providers import ProviderSpec
from ..domain.values.authority import Policy
from ..domain.values.base import JsonObject
from ..domain.values.messages import Attachment, Media
from ..domain.values.model_settings import checked_settings
from ..domain.values.results import Result
from ..domain.values.tracing import as_traceparent
from ..engine.inputs.sanitizer import Sanitizer
from ..engine.ports import Model, Provider, Tool

# An `output_type` from which a type checker can infer nothing: a schema, or a form such as
# `Literal`.
Untyped: TypeAlias = Mapping[str, Any] | UnionType | _SpecialForm | TypeAliasType | None
PromptLike: TypeAlias = str | Sequence[str | Attachment]
# A tool is given as a function, with or without `@tool`, or as the name of a built-in tool.
ToolLike: TypeAlias = str | Callable[..., Any]

WORKSPACE_TOOLS: dict[str, Tool] = {**FILE_TOOLS, "Write": WRITE, "Edit": EDIT, "Bash": BASH}
BUILT_IN_TOOLS: dict[str, Tool] = {**WORKSPACE_TOOLS, **WAITING_TOOLS}
# An agent gets these tools only if its definition sets `memory`.
MEMORY_TOOLS: tuple[Tool, ...] = (MEMORY_READ, MEMORY_WRITE)


def key_digest(key: str | None) -> str | None:
    """Checks an idempotency key and returns its digest, which is stored in place of the key."""
    if key is not None and not (isinstance(key, str) and key):
        raise InvalidInput("key must be a non-empty string")
    return key and digest(key)


def as_id(value: object) -> str:
    """Returns the value unchanged if it is a string, and otherwise raises `InvalidInput`."""
    if not isinstance(value, str):
        raise InvalidInput(f"an id must be a string, such as child.id, not {type(value).__name__}")
    return value


def check_count(number: object, what: str, minimum: int) -> None:
    if not (isinstance(number, int) and minimum <= number < 2**63):
        raise InvalidInput(f"{what} must be a whole number, at least {minimum}")


def check_limit(limit: object) -> None:
    if limit is not None:
        check_count(limit, "limit", 1)


def as_time(value: datetime | str | float | None, what: str) -> str | None:
    """Returns a time as events write it. A number is in Unix seconds, and no zone means UTC."""
    if value is None:
        return None
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, datetime):
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return timestamp(max(moment, 0))
    except (ValueError, TypeError, OverflowError, OSError):
        raise InvalidInput(f"{what} must be a time, such as a datetime, not {value!r}") from None


def resume_key(key: str | None) -> str | None:
    """The digest of a key for `resume`, which differs from that of the same key for a prompt."""
    return (of_key := key_digest(key)) and digest(f"resume {of_key}")


def seconds(timeout: object) -> float | None:
    """Returns the timeout if it is a number or None, and otherwise raises `InvalidInput`."""
    if timeout is None or (isinstance(timeout, int | float) and not math.isnan(timeout)):
        return timeout
    raise InvalidInput(f"timeout must be a number of seconds, not {timeout!r}")


class Inputs:
    """Converts the arguments that need an engine's sanitizer, output types or cache of models.

    All the handles of one engine share one instance. With telemetry, `trace_of_caller` gives the
    traceparent of the application's current span.
    """

    def __init__(
        self, sanitizer: Sanitizer, trace_of_caller: Callable[[], str | None] = lambda: None
    ) -> None:
        self.sanitizer, self._trace_of_caller = sanitizer, trace_of_caller
        self.output_types = OutputTypes(sanitizer)
        self._by_name: dict[str, Model] = {}
        # The adapter of each model object, by the object's id, for as long as the engine uses it.
        self._of_object: WeakValueDictionary[int, Model] = WeakValueDictionary()

    def prompt(
        self,
        prompt: PromptLike,
        output_type: Any = None,
        key: str | None = None,
        by: str | None = None,
        traceparent: str | None = None,
        *,
        steer: bool = False,
    ) -> mail.Prompt:
        """Builds the domain's `Prompt`, with its secrets redacted and its size checked."""
        pieces = [prompt] if isinstance(prompt, str) or not isinstance(prompt, Sequence) else prompt
        with validating():
            return mail.Prompt(
                parts=self.sanitizer.prompt([self._prompt_part(piece) for piece in pieces]),
                output_schema=self.output_types.schema(output_type),
                key=key_digest(key),
                by=None if by is None else self.sanitizer.name(by, "by"),
                traceparent=self._trace_of_caller()
                if traceparent is None
                else as_traceparent(traceparent),
                steer=steer,
            )

    def policy(self, policy: Policy | None) -> Policy | None:
        """Validates a policy. Refuses a policy that contains a secret, because rules are stored."""
        if policy is None:
            return None
        with validating():
            checked = Policy.model_validate(policy)
        if self.sanitizer.redact(text := checked.model_dump_json()) != text:
            raise InvalidInput(
                "a rule of the policy contains a secret; remove it, because rules are stored"
            )
        return checked

    def model_settings(self, given: object) -> JsonObject | None:
        """Validates model settings. Refuses a credential among them, because they are stored."""
        if given is None:
            return None
        settings = checked_settings(given, self.sanitizer.redact)
        return self.sanitizer.json_object(settings, "model_settings")

    def providers(self, given: Mapping[str, ProviderLike]) -> list[tuple[ProviderSpec, Provider]]:
        """Returns a spec and a `Provider` for each of the program's own providers."""
        if not isinstance(given, Mapping):
            raise InvalidInput("providers must be a dict of names to providers")
        with validating():
            own = [own_provider(name, each) for name, each in given.items()]
        return [
            (spec.model_copy(update={"description": self.sanitizer.redact(spec.description)}), each)
            for spec, each in own
        ]

    async def model(self, model: ModelLike) -> Model:
        """Returns the `Model` for a name or an object, and always the same `Model` for each."""
        if isinstance(model, ScriptedModel):
            self.sanitizer.verbatim(model.name, "a model's name")
            return model
        if not isinstance(model, str):
            known = self._of_object.get(id(model))
            return known or self._of_object.setdefault(id(model), await _connected(model))
        if self.sanitizer.verbatim(model, "a model's name") not in self._by_name:
            self._by_name.setdefault(model, await _connected(model))
        return self._by_name[model]

    def typed_result(self, answer: ResultWithSchema, output_type: Any) -> Result[Any]:
        """Returns the result with `structured` converted to its Python type, if that is known."""
        result, schema = answer
        if result.structured is None:
            return result
        typed = self.output_types.typed(result.structured, schema, output_type)
        return replace(result, structured=typed)

    async def close(self) -> None:
        """Closes the connections of the models that were given by name."""
        for model in self._by_name.values():
            await model.close()

    def _prompt_part(self, piece: object) -> str | Media:
        if isinstance(piece, Attachment) and isinstance(piece.data, bytes):
            return Media(
                media_type=self.sanitizer.name(piece.media_type, "media_type"), data=piece.data
            )
        if isinstance(piece, str):
            return piece
        raise InvalidInput(
            f"a prompt must be strings and Attachments of bytes, not {type(piece).__name__}"
        )


async def _connected(model: ModelLike) -> Model:
    return await in_thread(lambda: connect(model))


def as_tools(tools: Iterable[ToolLike]) -> list[Tool]:
    """Returns the `Tool` for each function or name of a built-in tool."""
    return [_as_tool(each) for each in _checked_list(tools)]


def tool_names(tools: Iterable[ToolLike]) -> tuple[str, ...]:
    """Returns each tool's name. A string is passed through unchecked, because it may be a rule."""
    return tuple(
        each if isinstance(each, str) else _as_tool(each).spec.name for each in _checked_list(tools)
    )


def _checked_list(tools: Iterable[ToolLike]) -> Iterable[ToolLike]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise InvalidInput("tools must be a list")
    return tools


def _as_tool(tool: ToolLike) -> Tool:
    if isinstance(tool, FunctionTool):
        return tool
    if callable(tool):
        return FunctionTool(tool)
    if not isinstance(tool, str) or tool not in BUILT_IN_TOOLS:
        raise InvalidInput(f"{tool!r} is neither a function nor one of {', '.join(BUILT_IN_TOOLS)}")
    return BUILT_IN_TOOLS[tool]
