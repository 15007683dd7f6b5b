"""Turns a typed Python function into a tool that a model can call."""

import inspect
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial, update_wrapper
from types import SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

from pydantic import BaseModel, ConfigDict, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from ...domain.errors import InvalidInput, explain, validating
from ...domain.values.base import JsonObject
from ...domain.values.tools import TOOL_NAME, ToolEffectKind, ToolSpec
from ...engine.inputs.sanitizer import describe
from ...engine.ports import Context, ToolOutput
from ..threads import in_thread
from .returned_values import as_output

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger("retinue")

# This matches the `[Deps]` in an annotation that is written as the string "Context[Deps]".
DEPS = re.compile(r"(?<=\bContext)\[(?:[^][]|\[[^][]*\])*\]")


class FunctionTool(Generic[P, R]):
    """A tool that validates a model's arguments against a function's signature, and calls it.

    The object can still be called directly, like the function that it wraps.
    """

    def __init__(
        self,
        function: Callable[P, R],
        *,
        effect: ToolEffectKind = "execute",
        idempotent: bool = False,
        needs_approval: bool = False,
        name: str | None = None,
        aliases: Iterable[str] = (),
        builtin: str | None = None,
    ) -> None:
        name = name or getattr(function, "__name__", "")
        if isinstance(aliases, str) or not isinstance(aliases, Iterable):
            raise InvalidInput(f"tool {name}: aliases must be a list of the tool's former names")
        for each in (name, *(aliases := list(aliases))):
            if not (isinstance(each, str) and TOOL_NAME.fullmatch(each)):
                raise InvalidInput(
                    f"{each!r} cannot name a tool: use 1 to 64 letters, digits, _ or -"
                )
        self.function = function
        try:
            self._context_parameter, self._arguments = _read_signature(name, function)
            self.spec = ToolSpec(
                name=name,
                description=inspect.getdoc(_definition(function)) or inspect.getdoc(function) or "",
                parameters=self._arguments.model_json_schema(),
                effect=effect,
                idempotent=idempotent,
                needs_approval=needs_approval,
                builtin=builtin,
                aliases=tuple(each for each in dict.fromkeys(aliases) if each != name),
            )
        except ValidationError as error:
            raise InvalidInput(f"tool {name}: {explain(error)}") from None
        except (NameError, PydanticUserError) as error:
            raise InvalidInput(
                f"tool {name} has a parameter with no JSON schema: {error}"
            ) from None
        update_wrapper(self, function, updated=())

    def __eq__(self, other: object) -> bool:
        """Compares by function and spec, because a plain function is wrapped again each time."""
        if not isinstance(other, FunctionTool):
            return NotImplemented
        return (self.function, self.spec) == (other.function, other.spec)

    def __hash__(self) -> int:
        return hash(self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def _parse(self, arguments: JsonObject) -> dict[str, Any]:
        """Returns the function's keyword arguments, or raises `InvalidInput`."""
        with validating("Invalid arguments"):
            parsed = self._arguments.model_validate_json(to_json(arguments))
        return {field.removeprefix("arg_"): value for field, value in parsed.__dict__.items()}

    async def call(self, arguments: JsonObject, context: Context[Any]) -> str | ToolOutput:
        keywords, may_wait = self._parse(arguments), self.spec.repeatable
        if self._context_parameter:
            keywords[self._context_parameter] = context
        may_wait &= bool(self._context_parameter) and not self.spec.uses_the_workspace
        with context._tracking_tasks() if may_wait else nullcontext():
            value = await call_anything(partial(self.function, **keywords))
        try:
            return value if isinstance(value, str | ToolOutput) else as_output(value)
        # The function has had its effect, so the model must not be told that the call failed.
        except Exception as error:
            log.warning(
                "the result of the tool %s is not JSON: %s", self.spec.name, type(error).__name__
            )
            return f"The call succeeded, but its result cannot be shown: {describe(error)}"


async def call_anything(bound: Callable[..., Any]) -> Any:
    """Calls a function, async or not, and returns its result. A plain function runs in a thread."""
    value = bound() if inspect.iscoroutinefunction(bound) else await in_thread(bound)
    return await value if inspect.isawaitable(value) else value


def return_type(function: Callable[..., Any]) -> Any:
    """Returns a function's evaluated return annotation, or `Any` if it has none."""
    definition = _definition(function)
    annotation = getattr(definition, "__annotations__", {}).get("return", Any)
    return _evaluate(annotation, getattr(definition, "__globals__", {}))


def _read_signature(name: str, function: Callable[..., Any]) -> tuple[str | None, type[BaseModel]]:
    """Returns the name of the `Context` parameter, if any, and a pydantic model of the others."""
    namespace = getattr(_definition(function), "__globals__", {})
    context = None
    fields: dict[str, Any] = {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInput(f"tool {name}: a model cannot pass `{parameter}` by name")
        if parameter.name == "self" and parameter.annotation is parameter.empty:
            raise InvalidInput(f"tool {name} takes `self`: pass an instance's method instead")
        if _is_context(parameter.annotation, namespace):
            context = parameter.name
            continue
        hint = (
            Any
            if parameter.annotation is parameter.empty
            else _evaluate(parameter.annotation, namespace)
        )
        # The prefix allows parameter names such as `schema` or `_id`, which pydantic does not allow
        # for a field.
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"arg_{parameter.name}"] = (hint, default)
    config = ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("arg_"))
    return context, create_model(name, __config__=config, **fields)


def _definition(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the underlying function of a decorated function, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _definition(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def _evaluate(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Evaluates a single annotation.

    Annotations are evaluated separately, so that a name which exists only for the type checker does
    not break the function's other annotations.
    """
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, namespace, include_extras=True)["it"]


def _is_context(annotation: Any, namespace: dict[str, Any]) -> bool:
    """Returns whether an annotation means `Context`.

    The `Deps` in `Context[Deps]` is never evaluated, because it may not be a global of the module.
    """
    if isinstance(annotation, str):
        annotation = _evaluate(DEPS.sub("", annotation), namespace)
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _is_context(get_args(annotation)[0], namespace)
    return annotation is Context or get_origin(annotation) is Context


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    effect: ToolEffectKind = "execute",
    idempotent: bool = False,
    needs_approval: bool = False,
    name: str | None = None,
    aliases: Iterable[str] = (),
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    effect: ToolEffectKind = "execute",
    idempotent: bool = False,
    needs_approval: bool = False,
    name: str | None = None,
    aliases: Iterable[str] = (),
) -> Any:
    """Makes a function a tool. Its signature is the schema and its docstring the description.

    After a crash, a call with no recorded result is repeated only if `effect` is "read" or the tool
    is `idempotent`. A plain function runs in a thread.

    `aliases` lists the tool's former names. Stored agents, calls and rules that use one of those
    names then mean this tool.
    """
    wrap = partial(
        FunctionTool,
        effect=effect,
        idempotent=idempotent,
        needs_approval=needs_approval,
        name=name,
        aliases=aliases,
    )
    return wrap(function) if function else wrap
