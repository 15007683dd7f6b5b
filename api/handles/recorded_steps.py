"""A step of `Root.record` or `Context.record`: a function whose result is stored as JSON."""

import inspect
import math
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, get_args

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic_core import to_json

from ..adapters.tools.function import call_anything, return_type
from ..domain.errors import InvalidInput, validating
from ..domain.values.tools import ToolEffectKind
from ..engine.inputs.sanitizer import Sanitizer

_AS_JSON = ConfigDict(
    ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
)


class StepFunction:
    """A function and its arguments, checked before the step's start is committed."""

    def __init__(
        self,
        sanitizer: Sanitizer,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        effect: ToolEffectKind,
        output_type: Any,
    ) -> None:
        if effect not in (effects := get_args(ToolEffectKind)):
            raise InvalidInput(f"effect must be one of {', '.join(effects)}, not {effect!r}")
        if not callable(function):
            raise InvalidInput(
                "record needs a function: write record(key, f, x), not record(key, f(x))"
            )
        name = getattr(function, "__name__", type(function).__name__)
        self.name = sanitizer.name(name, "the function's name")
        self._sanitizer, self._call = sanitizer, partial(function, *arguments)
        self._codec = _codec_for(function, name, output_type)
        _check_arguments(function, name, arguments)

    async def perform(self) -> Any:
        """Calls the function, and returns its result as it is to be stored."""
        returned, codec, name = await call_anything(self._call), self._codec, self.name
        try:
            plain = codec.dump_python(
                [returned], mode="json", by_alias=False, round_trip=True, warnings="error"
            )
            # As JSON, a model would turn some of these numbers into null without an error.
            if _holds_nan_or_infinity(codec.dump_python([returned], round_trip=True)):
                raise InvalidInput(f"{name} returned NaN or an infinity, which JSON cannot carry")
        except (ValueError, TypeError):
            raise InvalidInput(f"{name} returned what does not fit its type, or JSON") from None
        return self._sanitizer.json_object({"value": plain[0]}, f"the result of {name}")["value"]

    def typed(self, stored: Any) -> Any:
        with validating(f"the recorded result of {self.name}"):
            return self._codec.validate_json(to_json([stored]), by_alias=False, by_name=True)[0]


def _holds_nan_or_infinity(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return any(map(_holds_nan_or_infinity, value))
    return isinstance(value, float) and not math.isfinite(value)


def _check_arguments(function: Callable[..., Any], name: str, arguments: tuple[Any, ...]) -> None:
    """Raises `InvalidInput` if the function cannot accept these arguments.

    This check comes before the step's start is committed. Otherwise, a call that could never begin
    would be left with an unknown outcome.
    """
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise InvalidInput(f"{name} cannot take these arguments: {error}") from None
    except ValueError:
        pass  # Some built-in functions have no signature.


def _codec_for(function: Callable[..., Any], name: str, output_type: Any) -> TypeAdapter[list[Any]]:
    """Returns the adapter that converts the function's result to JSON and back."""
    try:
        return _codec(return_type(function) if output_type is None else output_type)
    except (NameError, PydanticUserError, TypeError):
        raise InvalidInput(
            f"the result of {name} cannot be stored; pass an output_type that pydantic supports"
        ) from None


@lru_cache(maxsize=256)
def _codec(output_type: Any) -> TypeAdapter[list[Any]]:
    """Returns an adapter for a list of `output_type`.

    The type is wrapped in a list because pydantic does not accept a `config` for an adapter of a
    bare model or dataclass.
    """
    return TypeAdapter(list[output_type], config=_AS_JSON)
