"""Checks an agent's model settings, and combines them with Retinue's own."""

import logging
import re
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from ...domain.values.base import JsonObject
from ...domain.values.model_calls import ModelFailure, Request
from .bounded_map import BoundedMap

log = logging.getLogger("retinue.models")

_CACHE_SETTING = re.compile(r"(\w+_)?cache(_instructions|_messages|_tool_definitions|_options)?")
# A vendor's settings start with the name of pydantic-ai's module for the vendor, except for these.
_MODULES = {"google_interactions_": "google_interactions", "mcp_": "mcp_sampling"}


class SettingsChecker:
    """Turns a request's settings into pydantic-ai's, and warns once of each unknown name."""

    def __init__(self) -> None:
        self._unknown: BoundedMap[str, bool] = BoundedMap()

    def settings_for(self, request: Request) -> JsonObject:
        """Raises a permanent `ModelFailure` if a value has the wrong type."""
        settings: JsonObject = {"thinking": request.effort} if request.effort else {}
        for name, value in request.settings.items():
            if value is None:
                continue
            encoded = to_json(value)
            if problem := _problem(name, encoded):
                raise ModelFailure("permanent", f"the model setting {name} is invalid: {problem}")
            if _type_of(name) is None and name not in self._unknown:
                self._unknown.put(name, True)
                log.warning(
                    "The model setting %r has no effect: pydantic-ai does not know it.", name
                )
            if not (request.summarising and value and _CACHE_SETTING.fullmatch(name)):
                settings[name] = from_json(encoded)  # A copy, because the preset's value is shared.
        if not request.tools:
            settings.pop("tool_choice", None)
        return settings | {"max_retries": 0}


def controls_caching(settings: JsonObject) -> bool:
    """Returns whether the settings say how the prompt cache is used, or that it is not."""
    return any(map(_CACHE_SETTING.fullmatch, settings))


@lru_cache(maxsize=1024)
def _problem(name: str, value: bytes) -> str | None:
    if (adapter := _type_of(name)) is None:
        return None
    try:
        adapter.validate_json(b"[%s]" % value, strict=True)
    except ValidationError as error:
        reasons = dict.fromkeys(each["msg"] for each in error.errors()[:3])
        return f"{value.decode()[:100]} ({'; '.join(reasons)})"
    return None


@lru_cache(maxsize=1024)
def _type_of(name: str) -> TypeAdapter[Any] | None:
    """Returns a validator for a list of the setting's values, or None for an unknown setting.

    The value is in a list because pydantic accepts no configuration for a bare `TypedDict`.
    """
    vendor = next((module for start, module in _MODULES.items() if name.startswith(start)), None)
    vendor = vendor or name.partition("_")[0]
    modules = ["pydantic_ai.settings"]
    if vendor.isidentifier():
        modules.append(f"pydantic_ai.models.{vendor}")
    for module in modules:
        try:
            classes = vars(import_module(module))
        except ImportError as error:
            # If it is the vendor's SDK that is missing, the setting cannot be checked.
            return None if error.name == module else TypeAdapter(Any)
        for title, settings in list(classes.items()):
            if title.endswith("ModelSettings") and name in getattr(settings, "__annotations__", ()):
                with suppress(NameError, TypeError):
                    hint = get_type_hints(settings)[name]
                    config = ConfigDict(arbitrary_types_allowed=True)
                    return TypeAdapter(list[hint], config=config)  # type: ignore[valid-type]
                return TypeAdapter(Any)
    return None
