"""Builds an engine by connecting it to its adapters, and defines `retinue.open`.

`assemble` does the work. Programs, the command line, stations, workers and the simulator all get
their engines from it.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from ..adapters.cleanup import prepare_for_cleanup, uninterrupted
from ..adapters.host.local import LocalHost
from ..adapters.models.connect import reconnect
from ..adapters.placement.stations import Stations, StationSetup
from ..adapters.providers.connect import connect_provider
from ..adapters.store.database import Access
from ..adapters.store.leases import LEASE_SECONDS, Leases
from ..adapters.store.opening import open_store
from ..adapters.threads import DaemonThreads
from ..domain.decisions.root_settings import RootSettings
from ..domain.values.authority import Policy
from ..domain.values.base import JsonObject
from ..engine.effects.base import EffectServices
from ..engine.inputs.catalog import Catalog
from ..engine.inputs.supplies import Supplies
from ..engine.ports import Host, Launcher, Ports
from ..engine.runtime import PROGRAM, EngineRole, Runtime, read_directly
from ..handles.arguments import BUILT_IN_TOOLS, MEMORY_TOOLS, Inputs
from ..handles.context_waits import ContextWaits
from ..handles.engine import Engine
from ..handles.for_root import ForRoot, ask_for_root
from ..handles.operator import Operator
from ..handles.root_opener import RootOpener
from ..projections.directory.fold import Directory
from .options import App, Options
from .project_files import ProjectFiles
from .settings import read_settings

DRAIN_SECONDS = 10.0
_STATION_MODULE = "retinue.cli.station"


def open(store: str | Path, **options: Unpack[Options]) -> AbstractAsyncContextManager[Engine]:
    """Returns an async context manager that starts an engine and yields its `Engine` handle.

    `store` is the path of a SQLite file, `":memory:"` or a `postgresql://` URL. The store is
    created if it does not exist. When you leave the block, the engine cancels its model calls,
    stops its outside providers and lets its tool calls finish. It then suspends the unfinished
    runs, so that a later engine can continue them. Cancelling the task while it closes the engine
    only cuts short the wait for tool calls.

    The options are below, and docs/reference/api.md has the details.

    - `model` is a pydantic-ai model or its name, such as `"openai:gpt-4o"`, or a `ScriptedModel`.
    - `model_settings` holds pydantic-ai's settings, such as `{"temperature": 0}`.
    - `model_limits` and `prices` map patterns of model names, such as `"anthropic:*"`, to a
      `ModelLimit` that binds every engine on the store, and to a `Price`.
    - With `briefing=True`, agents are told how to work, their role, their folder, and the project's
      `AGENTS.md` and `CLAUDE.md`. A stored root keeps its briefing unless you pass False.
    - `tools` lists your functions, and the names of the built-in tools that you want.
    - `deps` is any object that your tools need. Retinue never stores it.
    - `for_root` is a function from a root's name and metadata to a dict with any of that root's
      `model`, `tools` and `deps`. The engine calls it whenever it needs them, in recovery too.
    - `missing_tools` says what an agent does if this engine lacks one of its tools: `"wait"` (the
      default) for an engine that has the tool, or `"drop"` the tool and go on.
    - `workspace` is the folder in which the built-in tools work.
    - `policy` is the `Policy` for tool calls. `approver` is an async function that answers each
      request for approval, or `"defer"`. `approval_timeout` is how many seconds a request may wait.
    - `config` is a configuration, as a path or a mapping. `definitions` lists `AgentType`s, and
      more folders of definitions. `trust_project` says whether to trust the project's files.
    - `providers` maps names to your own providers.
    - `placement` says where children run. `app` is the `module:attribute` from which another
      process imports your tools.
    - `secrets` lists values to redact, and `limits` is a `Limits` object. With
      `redact_shapes=False`, only known values are redacted, and not text that looks like a key.
    - `tool_names` gives Retinue's own tools other names, such as `{"subagent": "Task"}`.
    - `background_mode` is the kind of child that the model starts in the background:
      `"continuable"` (the default) or `"one-shot"`. With `"off"`, the model can start none.
    - `recover` says which trees the engine recovers: those whose root it opens (`"on-root"`, the
      default), or all in the store (`"continuous"`).
    - `drain_timeout` is how many seconds tool calls have to finish at closing. The default is 10.
    - With `telemetry=True`, spans and metrics go to your application's OpenTelemetry providers.

    Entering the block raises `InvalidInput` if an option is malformed, `NotFound` if the workspace
    is not a folder, and `StoreUnavailable` if the store cannot be opened.
    """
    return boot(real_ports(store, "create"), options)


@asynccontextmanager
async def real_ports(
    location: str | Path,
    access: Access,
    host: Host | None = None,
    lease: float = LEASE_SECONDS,
    *,
    separate_reads: bool = True,
) -> AsyncIterator[Ports]:
    """Opens a store, and yields `Ports` that use it with the real clock and real random bytes.

    The host is this machine, unless `host` is given. With `separate_reads`, reads have their own
    connection. The store is closed when the block ends.
    """
    prepare_for_cleanup()
    store_thread = ThreadPoolExecutor(1, thread_name_prefix="retinue-store")
    read_thread = ThreadPoolExecutor(1, thread_name_prefix="retinue-read")
    opening = store_thread.submit(open_store, location, access, separate_reads=separate_reads)

    def close() -> None:
        read_thread.shutdown()
        if not opening.cancelled() and not opening.exception():
            opening.result().close()

    async def close_in_its_thread() -> None:
        await asyncio.get_running_loop().run_in_executor(store_thread, close)
        store_thread.shutdown()

    try:
        store = await asyncio.wrap_future(opening)
        file = Path(store.database.location or "")
        yield Ports(
            store,
            Leases(store, lease),
            store_thread,
            time.time,
            os.urandom,
            host or LocalHost(file if file.is_file() else None),
            store.database.location,
            store.database.text_channel(),
            read_thread,
            DaemonThreads(),
        )
    finally:
        await uninterrupted(close_in_its_thread())


@dataclass(frozen=True, slots=True)
class Assembly:
    """An engine that `assemble` has built: the handle for programs, and the parts behind it."""

    engine: Engine
    runtime: Runtime
    inputs: Inputs
    # The policy that the configuration files gave, if any.
    configured_policy: Policy | None
    # The settings that the options and the configuration give every root.
    defaults: RootSettings


@asynccontextmanager
async def boot(
    ports: AbstractAsyncContextManager[Ports], options: Options, **wiring: Any
) -> AsyncIterator[Engine]:
    """Calls `assemble`, and yields only the `Engine` handle."""
    async with assemble(ports, options, **wiring) as assembly:
        yield assembly.engine


@asynccontextmanager
async def open_operator(
    ports: AbstractAsyncContextManager[Ports],
    options: Options,
    *,
    project: ProjectFiles | None = None,
    runs_agents: bool = True,
    started: bool = True,
    briefs_new_roots: bool = False,
) -> AsyncIterator[Operator]:
    """Calls `assemble`, and yields the `Operator` handle that the command line uses."""
    async with assemble(
        ports,
        options,
        project=project,
        runs_agents=runs_agents,
        started=started,
        reports_losses=False,
        briefs_new_roots=briefs_new_roots,
    ) as assembly:
        yield Operator(assembly.engine, assembly.runtime, assembly.inputs)


@asynccontextmanager
async def assemble(
    ports: AbstractAsyncContextManager[Ports],
    options: Options,
    *,
    project: ProjectFiles | None = None,
    role: EngineRole = PROGRAM,
    runs_agents: bool = True,
    started: bool = True,
    reports_losses: bool = True,
    briefs_new_roots: bool = False,
    catalog_type: Callable[..., Catalog] = Catalog,
    runtime_type: Callable[..., Runtime] = Runtime,
    launcher_type: Callable[[Callable[[EngineRole], Runtime]], Launcher] | None = None,
) -> AsyncIterator[Assembly]:
    """Builds an engine from its ports and options, and runs it until the block ends.

    Every option is checked before the store is opened, so that bad input creates nothing. An engine
    that is not `started` takes no lease and writes nothing. It can only read, for example to find
    the runs that have no live engine.

    `project` holds project files that the caller has already read. A caller that words its own
    warnings about a root's lost restrictions turns `reports_losses` off. `briefs_new_roots` is the
    default for `briefing`. The three `_type` arguments let scenarios and the simulator substitute
    their own classes.
    """
    settings = await read_settings(
        options, project, role, reports_losses=reports_losses, briefs_new_roots=briefs_new_roots
    )
    options, inputs, sanitizer = settings.options, settings.inputs, settings.inputs.sanitizer

    async with ports as opened:

        def new_runtime(role: EngineRole, *, continuous: bool = False) -> Runtime:
            waiting = partial(ContextWaits, inputs, catalog)
            services = EffectServices(
                catalog,
                sanitizer,
                options.get("deps"),
                opened.host,
                opened.helper_threads,
                waiting,
                settings.new_telemetry() if runs_agents else None,
            )
            return runtime_type(
                opened,
                services,
                role,
                continuous=continuous,
                drain_timeout=options.get("drain_timeout", DRAIN_SECONDS),
                model_limits=options.get("model_limits") if runs_agents else None,
            )

        catalog = catalog_type(
            reconnect,
            connect_provider,
            inputs.output_types,
            launcher_type(new_runtime)
            if launcher_type
            else Stations(_STATION_MODULE, _station_setup(options, opened), settings.app_provided),
            sanitizer,
            runs_agents=runs_agents,
            approver=approver if callable(approver := options.get("approver")) else None,
            supplies=_supplies(options.get("for_root"), inputs, opened) if runs_agents else None,
            drops_missing_tools=options.get("missing_tools") == "drop",
        )
        catalog.add(
            None, settings.model, [*BUILT_IN_TOOLS.values(), *MEMORY_TOOLS, *settings.tools]
        )
        for each in settings.types:
            catalog.add_for_type(each.definition, each.model, each.tools)
        catalog.providers |= settings.providers
        runtime = new_runtime(role, continuous=options.get("recover") == "continuous")
        try:
            if started:
                await runtime.start()
            defaults, configured = settings.defaults, settings.configured_policy
            on_opened = settings.guard_warnings.root_opened
            opener = RootOpener(runtime, inputs, defaults, configured, on_opened)
            yield Assembly(Engine(opener), runtime, inputs, configured, defaults)
        finally:
            await uninterrupted(_close(runtime, inputs), on_cancel=runtime.hurry)


async def _close(runtime: Runtime, inputs: Inputs) -> None:
    try:
        await runtime.close()
    finally:
        await inputs.close()


def _station_setup(options: Options, ports: Ports) -> StationSetup | None:
    """What a child's own process is told, or None if no other process can open the store."""
    if not ports.location:
        return None
    return StationSetup(
        ports.location,
        app.reference if isinstance(app := options.get("app"), App) else None,
        list(options.get("secrets") or ()),
        options.get("drain_timeout", DRAIN_SECONDS),
        options.get("redact_shapes", True),
        options.get("missing_tools", "wait"),
    )


def _supplies(for_root: ForRoot | None, inputs: Inputs, ports: Ports) -> Supplies | None:
    async def describe(root: str) -> tuple[str, JsonObject]:
        entry = await read_directly(ports, lambda: Directory(ports.store).get(root))
        return entry.label, entry.metadata

    if for_root is None:
        return None
    return Supplies(partial(ask_for_root, for_root, inputs), inputs.sanitizer, describe)
