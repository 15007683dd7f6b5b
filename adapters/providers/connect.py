"""From what a user gives as a provider to the engine's `Provider`."""

import inspect
import os
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TypeAlias

from ...domain.errors import InvalidInput, MissingDependency
from ...domain.presets.providers import ProviderSpec
from ...engine.ports import Provider, Task

ProviderLike: TypeAlias = Provider | Callable[[Task], Awaitable[str]]


@dataclass(frozen=True, slots=True)
class _Function:
    run: Callable[[Task], Awaitable[str]]


def connect_provider(spec: ProviderSpec) -> Provider:
    """A kind's module has `run(spec, command, task)`, and but for ACP a `default_command()`."""
    if spec.kind == "python":
        raise MissingDependency("it was given as an object, so pass that object again")
    adapter = import_module(f".{spec.kind.replace('-', '_')}", __package__)
    program, *arguments = spec.command or adapter.default_command()
    if (found := shutil.which(program)) is None:
        raise MissingDependency(f"its program {program} is not installed, or not on PATH")
    return _Function(partial(adapter.run, spec, [os.path.abspath(found), *arguments]))  # noqa: PTH100


def own_provider(name: str, given: ProviderLike) -> tuple[ProviderSpec, Provider]:
    """Its docstring is what the model is told of it."""
    run = getattr(given, "run", given)
    if not callable(run):
        raise InvalidInput(f"provider {name} is an async function of a Task, or has one as `run`")
    spec = ProviderSpec(
        name=name,
        kind="python",
        description="" if isinstance(given, partial) else inspect.cleandoc(given.__doc__ or ""),
        env=getattr(given, "env", ()),
        unconfined=getattr(given, "unconfined", False),
    )
    return spec, _Function(run)
