"""Where the engine is given its adapters."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from ..adapters.config.managed_policy import ManagedPolicy
from ..adapters.config.merge_policies import over
from ..adapters.config.paths import expanded
from ..adapters.host.local import LocalHost
from ..adapters.models.connect import reconnect
from ..adapters.placement.stations import AppProvided, Stations, StationSetup
from ..adapters.providers.connect import connect_provider
from ..adapters.store.database import Access
from ..adapters.store.leases import LEASE_SECONDS, Leases
from ..adapters.store.sql import open_store
from ..adapters.threads import in_thread
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import InvalidInput, NotFound, validating
from ..domain.presets.preset import Limits
from ..domain.values.authority import Policy
from ..engine.effects.base import EffectServices
from ..engine.inputs.catalog import Catalog
from ..engine.inputs.redaction import Redactor
from ..engine.inputs.sanitizer import Sanitizer
from ..engine.ports import Host, Launcher, Ports, Tool
from ..engine.runtime import PROGRAM, EngineRole, Runtime
from ..handles.arguments import BUILT_IN_TOOLS, MEMORY_TOOLS, Inputs, as_tools
from ..handles.engine import Engine
from ..handles.operator import Operator
from .options import App, Options, with_app
from .project_files import ProjectFiles, read_project_files

log = logging.getLogger("retinue")

_PASS_THROUGH_OPTIONS = ("tool_names", "background_mode", "limits", "approval_timeout", "placement")
_STATION_MODULE = "retinue.cli.station"


def open(store: str | Path, **options: Unpack[Options]) -> AbstractAsyncContextManager[Engine]:
    """Opens an engine on a path, ":memory:" or a postgresql:// URL, creating the store if needed.

    Leaving the block lets tool calls finish, then suspends unfinished runs for a later engine.
    """
    return boot(real_ports(store, "create"), options)


@asynccontextmanager
async def real_ports(
    location: str | Path, access: Access, host: Host | None = None, lease: float = LEASE_SECONDS
) -> AsyncIterator[Ports]:
    store = await in_thread(lambda: open_store(location, access))
    store_thread = ThreadPoolExecutor(1, thread_name_prefix="retinue-store")
    try:
        host = host or LocalHost(Path(location).resolve() if Path(location).is_file() else None)
        yield Ports(
            store,
            Leases(store, lease),
            store_thread,
            time.time,
            os.urandom,
            host,
            store.database.location,
            store.database.text_channel(),
        )
    finally:
        store_thread.submit(store.close)
        await in_thread(store_thread.shutdown)


@dataclass(frozen=True, slots=True)
class Assembly:
    """A wired engine: the handle for programs, and the parts behind that handle."""

    engine: Engine
    runtime: Runtime
    inputs: Inputs
    # The policy that the configuration files gave, if any.
    configured_policy: Policy | None


@asynccontextmanager
async def boot(
    ports: AbstractAsyncContextManager[Ports], options: Options, **wiring: Any
) -> AsyncIterator[Engine]:
    """Does as `assemble`, and gives only the handle for programs."""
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
) -> AsyncIterator[Operator]:
    """Does as `assemble`, and gives the handle for the command line."""
    async with assemble(
        ports, options, project=project, runs_agents=runs_agents, started=started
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
    catalog_type: Callable[..., Catalog] = Catalog,
    runtime_type: Callable[..., Runtime] = Runtime,
    launcher_type: Callable[[Callable[[EngineRole], Runtime]], Launcher] | None = None,
) -> AsyncIterator[Assembly]:
    """Builds an engine from its ports and options, and runs it for the length of the block.

    Every option is checked before the store is touched, so that bad input creates nothing. An
    engine that is not `started` takes no lease and writes nothing. It can only find orphans.
    """
    _check_options(options := with_app(options))
    sanitizer = sanitizer_for(options)
    inputs = Inputs(sanitizer)
    tools = None if (listed := options.get("tools")) is None else as_tools(listed)
    workspace = _workspace(options, tools)
    project = project or project_files_for(options, workspace)
    for warning in project.alarms() if project else ():
        log.warning("%s", warning)
    given = options.get("model") or (project.config.model if project else None)
    model = None if given is None else await inputs.model(given)
    approver, configured = options.get("approver"), project.config.policy if project else None
    own = inputs.providers(options.get("providers") or {})
    providers = (project.config.providers if project else {}) | {spec.name: spec for spec, _ in own}
    from_options = {
        "providers": tuple(providers.values()) if project or own else None,
        "model": model and model.name,
        "tools": None if tools is None else [sanitizer.spec(tool.spec) for tool in tools],
        "workspace": workspace and sanitizer.verbatim(str(workspace), "the workspace"),
        "policy": over(configured, inputs.policy(options.get("policy"))),
        "attended": callable(approver) if role is PROGRAM else None,
        "defer_approvals": approver == "defer" or None,
        **{name: options.get(name) for name in _PASS_THROUGH_OPTIONS},
    }
    with validating():
        defaults = RootSettings.model_validate(
            (project.settings() if project else {})
            | {name: value for name, value in from_options.items() if value is not None}
        )
    defaults.applied_to(None, defaults.roster_or(None))

    app_provided = await _provided_by_app(options, inputs)
    drain_timeout = options.get("drain_timeout", 10.0)

    async with ports as opened:

        def new_runtime(role: EngineRole, *, continuous: bool = False) -> Runtime:
            services = EffectServices(catalog, sanitizer, options.get("deps"), opened.host)
            return runtime_type(
                opened, services, role, continuous=continuous, drain_timeout=drain_timeout
            )

        app, secrets = options.get("app"), list(options.get("secrets") or ())
        reference = app.reference if isinstance(app, App) else None
        station_setup = (
            StationSetup(opened.location, reference, secrets, drain_timeout)
            if opened.location
            else None
        )
        catalog = catalog_type(
            reconnect,
            connect_provider,
            inputs.output_types,
            launcher_type(new_runtime)
            if launcher_type
            else Stations(_STATION_MODULE, station_setup, app_provided),
            runs_agents=runs_agents,
            approver=approver if callable(approver) else None,
        )
        catalog.add(None, model, [*BUILT_IN_TOOLS.values(), *MEMORY_TOOLS, *(tools or ())])
        catalog.providers |= {spec.name: provider for spec, provider in own}
        runtime = new_runtime(role, continuous=options.get("recover") == "continuous")
        async with runtime.running() if started else runtime.unstarted():
            engine = Engine(runtime, inputs, defaults, configured)
            yield Assembly(engine, runtime, inputs, configured)


async def _provided_by_app(options: Options, inputs: Inputs) -> AppProvided:
    app_options = app.options if isinstance(app := options.get("app"), App) else Options()
    model, providers = app_options.get("model"), options.get("providers") or {}
    return AppProvided(
        as_tools(app_options.get("tools") or ()),
        [
            name
            for name, own in (app_options.get("providers") or {}).items()
            if providers.get(name) is own
        ],
        None if model is None or isinstance(model, str) else await inputs.model(model),
        deps=options.get("deps") is app_options.get("deps"),
    )


def project_files_for(options: Options, workspace: Path | None) -> ProjectFiles | None:
    """None if nothing points at any file, so that a stored root keeps what it has."""
    config, definitions = options.get("config"), options.get("definitions")
    ManagedPolicy().check()
    if workspace is None and config is None and definitions is None:
        return None
    redact, trusted = sanitizer_for(options).redact, options.get("trust_project", False)
    return read_project_files(workspace, config, definitions, redact, trust_project=trusted)


def sanitizer_for(options: Options) -> Sanitizer:
    with validating():
        limits = Limits.model_validate(options.get("limits") or Limits())
    secrets = options.get("secrets") or []
    if not isinstance(secrets, list | tuple | set | frozenset) or not all(
        isinstance(s, str) for s in secrets
    ):
        raise InvalidInput("secrets must be a list of the texts to redact")
    return Sanitizer(Redactor(secrets, os.environ), limits)


def _check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"open() got an unexpected keyword argument {min(unknown)!r}")
    if (recover := options.get("recover", "on-root")) not in ("on-root", "continuous"):
        raise InvalidInput(f'recover is "on-root" or "continuous", not {recover!r}')
    if not callable(approver := options.get("approver")) and approver not in (None, "defer"):
        raise InvalidInput('approver is an async function of an Approval, or "defer"')
    if not isinstance(options.get("drain_timeout", 0), int | float):
        raise InvalidInput("drain_timeout must be a number of seconds")


def _workspace(options: Options, tools: list[Tool] | None) -> Path | None:
    if (given := options.get("workspace")) is None:
        return Path.cwd() if any(tool.spec.builtin for tool in tools or ()) else None
    if not (path := expanded(given).resolve()).is_dir():
        raise NotFound(f"the workspace {path} is not a folder")
    return path
