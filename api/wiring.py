"""Where the engine is given its adapters."""

import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from .adapters.models.connect import ModelLike, reconnect
from .adapters.store.database import Access
from .adapters.store.presence import Leases
from .adapters.store.sql import open_store
from .adapters.tools.files import FILE_TOOLS
from .adapters.tools.threads import in_thread
from .domain.errors import InvalidInput, NotFound
from .domain.presets import BackgroundMode, Limits
from .domain.settings import Settings
from .engine.catalog import Catalog
from .engine.effects import Means
from .engine.intake import Intake
from .engine.ports import Ports
from .engine.redaction import Redactor
from .engine.runtime import Runtime
from .handles import Engine
from .inputs import Inputs, ToolLike, as_tools, validating


class Options(TypedDict, total=False):
    """The keyword arguments of `open`: see docs/api.md."""

    model: ModelLike | None
    tools: Iterable[ToolLike] | None
    deps: Any
    secrets: Collection[str] | None
    workspace: str | os.PathLike[str] | None
    limits: Limits | None
    tool_names: Mapping[str, str] | None
    background_mode: BackgroundMode | None
    recover: Literal["on-root", "continuous"]
    drain_timeout: float


def open(store: str | Path, **options: Unpack[Options]) -> AbstractAsyncContextManager[Engine]:
    """Opens an engine on a path, ":memory:" or a postgresql:// URL, creating the store if needed.

    Leaving the block lets tool calls finish, then suspends unfinished runs for a later engine.
    """
    return boot(real_ports(store, "create"), options)


@asynccontextmanager
async def real_ports(location: str | Path, access: Access) -> AsyncIterator[Ports]:
    store = await in_thread(lambda: open_store(location, access))
    store_thread = ThreadPoolExecutor(1, thread_name_prefix="retinue-store")
    try:
        yield Ports(store, Leases(store), store_thread, time.time, os.urandom)
    finally:
        store_thread.submit(store.close)
        await in_thread(store_thread.shutdown)


@asynccontextmanager
async def boot(
    ports: AbstractAsyncContextManager[Ports],
    options: Options,
    *,
    runs_agents: bool = True,
    catalog_type: Callable[..., Catalog] = Catalog,
    runtime_type: Callable[..., Runtime] = Runtime,
) -> AsyncIterator[Engine]:
    """Checks every option before it touches the store, so that bad input creates nothing."""
    _check(options)
    intake = intake_for(options)
    inputs = Inputs(intake)
    model = None if (given := options.get("model")) is None else await inputs.model(given)
    tools = None if (listed := options.get("tools")) is None else as_tools(listed)
    catalog = catalog_type(reconnect, inputs.output_types, runs_agents=runs_agents)
    catalog.add(None, model, [*FILE_TOOLS.values(), *(tools or ())])
    workspace = options.get("workspace")
    if workspace is None and any(tool.spec.builtin for tool in tools or ()):
        workspace = Path.cwd()
    with validating():
        defaults = Settings.model_validate(
            {
                "model": model and model.name,
                "tools": None if tools is None else [intake.spec(tool.spec) for tool in tools],
                "workspace": None
                if workspace is None
                else intake.verbatim(_folder(workspace), "the workspace"),
                **{name: options.get(name) for name in ("tool_names", "background_mode", "limits")},
            }
        )
    defaults.applied_to(None)

    async with ports as opened:
        runtime = runtime_type(
            opened,
            Means(catalog, intake, options.get("deps")),
            continuous=options.get("recover") == "continuous",
            drain_timeout=options.get("drain_timeout", 10.0),
        )
        async with runtime.running():
            yield Engine(runtime, inputs, defaults)


def intake_for(options: Options) -> Intake:
    with validating():
        limits = Limits.model_validate(options.get("limits") or Limits())
    secrets = options.get("secrets") or []
    if not isinstance(secrets, list | tuple | set | frozenset) or not all(
        isinstance(s, str) for s in secrets
    ):
        raise InvalidInput("secrets must be a list of the texts to redact")
    return Intake(Redactor(secrets, os.environ), limits)


def _check(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"open() got an unexpected keyword argument {min(unknown)!r}")
    if (recover := options.get("recover", "on-root")) not in ("on-root", "continuous"):
        raise InvalidInput(f'recover is "on-root" or "continuous", not {recover!r}')
    if not isinstance(options.get("drain_timeout", 0), int | float):
        raise InvalidInput("drain_timeout must be a number of seconds")


def _folder(workspace: str | os.PathLike[str]) -> str:
    if not (path := Path(workspace).expanduser().resolve()).is_dir():
        raise NotFound(f"the workspace {path} is not a folder")
    return str(path)
