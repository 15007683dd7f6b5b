"""Calls the program's `for_root`, and checks its answer."""

from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

from ..adapters.tools.function import call_anything
from ..domain.errors import InvalidInput
from ..domain.values.base import JsonObject
from ..engine.inputs.supplies import RootObjects
from .arguments import Inputs, as_tools

_Answer: TypeAlias = Mapping[str, Any] | None
# A function from a root's name and metadata to a dict with any of `model`, `tools` and `deps`.
ForRoot: TypeAlias = Callable[[str, JsonObject], _Answer | Awaitable[_Answer]]


async def ask_for_root(
    for_root: ForRoot, inputs: Inputs, name: str, metadata: JsonObject
) -> RootObjects:
    """Returns the objects of one root. A key whose value is None counts as left out."""
    answer = await call_anything(partial(for_root, name, deepcopy(metadata)))
    if not isinstance(answer, Mapping | None):
        raise InvalidInput(f"it must return a dict, not {type(answer).__name__}")
    given = {key: value for key, value in (answer or {}).items() if value is not None}
    if unknown := given.keys() - RootObjects.__optional_keys__:
        raise InvalidInput(f"it may return model, tools and deps, but not {min(map(str, unknown))}")
    objects = RootObjects(deps=given["deps"]) if "deps" in given else RootObjects()
    if "model" in given:
        objects["model"] = await inputs.model(given["model"])
    if "tools" in given:
        objects["tools"] = as_tools(given["tools"])
    return objects
