"""Turns a provider's configuration, or a user's own function or object, into a `Provider`."""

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
    """A `Provider` that consists of one async function."""

    run: Callable[[Task], Awaitable[str]]


def connect_provider(spec: ProviderSpec) -> Provider:
    """Returns the provider that runs the outside program that `spec` describes.

    The adapter is the module named after `spec.kind`. Each adapter has `run(spec, command, task)`,
    and each but ACP has `default_command()`. Raises `MissingDependency` if the program is not
    installed, or if the provider is a Python object, which cannot be rebuilt from its spec.
    """
    if spec.kind == "python":
        raise MissingDependency("it was given as an object, so pass that object again")
    adapter = import_module(f".{spec.kind.replace('-', '_')}", __package__)
    program, *arguments = spec.command or adapter.default_command()
    if (found := shutil.which(program)) is None:
        raise MissingDependency(f"its program {program} is not installed, or not on PATH")
    return _Function(partial(adapter.run, spec, [os.path.abspath(found), *arguments]))  # noqa: PTH100


def own_provider(name: str, given: ProviderLike) -> tuple[ProviderSpec, Provider]:
    """Returns the spec and the provider for a user's async function, or an object with `run`.

    The docstring of `given` becomes the description that the model reads.
    """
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
