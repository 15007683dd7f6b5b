"""Defines and checks the options of `retinue.open`, and loads options from an app.

An app is an attribute of an importable module, named as `module:attribute`, that supplies tools and
other options. Another process imports the app to get the same options as the program.
"""

import importlib
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from ..adapters.config.loader import Config
from ..adapters.models.connect import ModelLike
from ..adapters.providers.connect import ProviderLike
from ..domain.errors import InvalidInput, validating
from ..domain.presets.preset import BackgroundMode, Limits, overlaid_limits
from ..domain.values.authority import Policy
from ..domain.values.base import JsonObject, Value
from ..domain.values.model_terms import ModelLimit, ModelPattern, Price
from ..domain.values.resources import Placement
from ..engine.inputs.redaction import Redactor
from ..engine.inputs.sanitizer import Sanitizer
from ..engine.ports import Approver
from ..handles.agent_types import AgentType
from ..handles.arguments import ToolLike
from ..handles.for_root import ForRoot
from .project_files import ConfigLike, DefinitionLike


class Options(TypedDict, total=False):
    """The keyword arguments of `retinue.open`, which that function's docstring describes."""

    app: "str | App | None"
    model: ModelLike | None
    model_settings: Mapping[str, Any] | None
    model_limits: Mapping[str, ModelLimit] | None
    prices: Mapping[str, Price] | None
    briefing: bool | None
    tools: Iterable[ToolLike] | None
    deps: Any
    for_root: ForRoot | None
    missing_tools: Literal["wait", "drop"]
    policy: Policy | None
    approver: Approver | Literal["defer"] | None
    approval_timeout: float | None
    definitions: Iterable[DefinitionLike] | None
    config: ConfigLike | None
    trust_project: bool
    providers: Mapping[str, ProviderLike] | None
    secrets: Collection[str] | None
    redact_shapes: bool
    workspace: str | os.PathLike[str] | None
    placement: Placement | None
    limits: Limits | None
    tool_names: Mapping[str, str] | None
    background_mode: BackgroundMode | None
    recover: Literal["on-root", "continuous"]
    drain_timeout: float
    telemetry: bool


@dataclass(frozen=True, slots=True)
class App:
    """An app that has been imported: its `module:attribute` reference and the options it gave."""

    reference: str
    options: Options


def with_app(options: Options) -> Options:
    """Adds the options of the app that `options` names, if the app is not loaded yet.

    An option in `options` that is not None overrides the app's value.
    """
    if (app := options.get("app")) is None or isinstance(app, App):
        return options
    given = {name: value for name, value in options.items() if value is not None and name != "app"}
    return cast(Options, load_app(app) | given)


def with_lists(options: Options) -> Options:
    """Makes `tools` and `definitions` lists, because they are read twice and may be iterators."""
    listed: dict[str, Any] = dict(options)
    if isinstance(listed.get("definitions"), AgentType):
        listed["definitions"] = [listed["definitions"]]
    for name in ("tools", "definitions"):
        if isinstance(given := listed.get(name), Iterable) and not isinstance(given, str):
            listed[name] = list(given)
    return cast(Options, listed)


def check_names(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"open() got an unexpected keyword argument {min(unknown)!r}")


def check_options(options: Options) -> None:
    """Checks the options that no later step validates."""
    check_names(options)
    if (recover := options.get("recover", "on-root")) not in ("on-root", "continuous"):
        raise InvalidInput(f'recover must be "on-root" or "continuous", not {recover!r}')
    if not callable(approver := options.get("approver")) and approver not in (None, "defer"):
        raise InvalidInput('approver must be an async function that takes an Approval, or "defer"')
    if (missing := options.get("missing_tools", "wait")) not in ("wait", "drop"):
        raise InvalidInput(f'missing_tools must be "wait" or "drop", not {missing!r}')
    if not (options.get("for_root") is None or callable(options["for_root"])):
        raise InvalidInput("for_root must be a function that takes a root's name and metadata")
    if not isinstance(options.get("drain_timeout", 0), int | float):
        raise InvalidInput("drain_timeout must be a number of seconds")
    if not isinstance(options.get("briefing"), bool | None):
        raise InvalidInput("briefing must be True or False; your own text goes in instructions")
    if not isinstance(options.get("telemetry", False), bool):
        raise InvalidInput("telemetry must be True or False; it uses the global providers")


def sanitizer_for(options: Options) -> Sanitizer:
    """Returns a `Sanitizer` with the options' limits, which redacts their secrets.

    It also redacts the secrets in this process's environment.
    """
    with validating():
        limits = Limits.model_validate(options.get("limits") or Limits())
    secrets = options.get("secrets") or []
    if not isinstance(secrets, list | tuple | set | frozenset) or not all(
        isinstance(s, str) for s in secrets
    ):
        raise InvalidInput("secrets must be a list of the strings to redact")
    if not isinstance(shapes := options.get("redact_shapes", True), bool):
        raise InvalidInput("redact_shapes must be True or False")
    return Sanitizer(Redactor(secrets, os.environ, shapes=shapes), limits)


class _ModelOptions(Value):
    """The options that are merged with the tables of the same names in `retinue.toml`."""

    model_settings: JsonObject | None = None
    model_limits: dict[ModelPattern, ModelLimit] | None = None
    prices: dict[ModelPattern, Price] | None = None
    limits: Limits | None = None


def with_config(options: Options, config: Config) -> Options:
    """Checks the options for models and limits, and lays them over the configuration's tables."""
    with validating():
        given = _ModelOptions.model_validate(
            {k: options.get(k) for k in _ModelOptions.model_fields}
        )
    merged: dict[str, Any] = {"limits": overlaid_limits(config.limits, given.limits)}
    for name in ("model_settings", "model_limits", "prices"):
        lower, higher = getattr(config, name), getattr(given, name)
        merged[name] = (lower or None) if higher is None else lower | higher
    return cast(Options, options | merged)


def load_app(reference: str | None) -> Options:
    """Imports the app `module:attribute`, and returns its options with an `App` under `"app"`.

    The attribute is a list of tools, a mapping of options, or a function that returns either. The
    current folder is added to `sys.path`. Raises `InvalidInput` if the app cannot be loaded.
    """
    if reference is None:
        return {}
    module, _, attribute = str(reference).partition(":")
    if not (module and attribute) or module == "__main__":
        raise InvalidInput(
            f"app must be module:attribute, with an importable module other than __main__,"
            f" not {reference!r}"
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        found = getattr(importlib.import_module(module), attribute)
        app = found() if callable(found) else found
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise InvalidInput(f"cannot load the app {reference}: {reason}") from None
    app = {"tools": app} if isinstance(app, list | tuple) else app
    if not isinstance(app, Mapping):
        raise InvalidInput(f"the app {reference} is neither a list of tools nor a dict of options")
    if unknown := app.keys() - (Options.__optional_keys__ - {"app"}):
        raise InvalidInput(f"the app {reference} has options that open() lacks: {sorted(unknown)}")
    # The app's `recover` option is dropped, because the code that opens an engine decides that.
    options = cast(Options, {name: value for name, value in app.items() if name != "recover"})
    options = with_lists(options)
    return options | {"app": App(reference, options)}
