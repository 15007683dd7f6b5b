"""Builds an engine by connecting it to its adapters, and defines `retinue.open`.

`assemble` does the work. Programs, the command line, stations, workers and the simulator all get
their engines from it.
"""

import asyncio
import logging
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
from ..adapters.config.loader import Config
from ..adapters.config.managed_policy import ManagedPolicy
from ..adapters.config.merge_policies import over
from ..adapters.config.paths import expanded
from ..adapters.host.local import LocalHost
from ..adapters.models.connect import reconnect
from ..adapters.placement.stations import AppProvided, Stations, StationSetup
from ..adapters.providers.connect import connect_provider
from ..adapters.store.database import Access
from ..adapters.store.leases import LEASE_SECONDS, Leases
from ..adapters.store.opening import open_store
from ..adapters.threads import DaemonThreads
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import InvalidInput, NotFound, validating
from ..domain.presets.preset import Limits
from ..domain.values.authority import Policy
from ..domain.values.base import JsonObject
from ..domain.values.model_terms import matches
from ..engine.effects.base import EffectServices
from ..engine.inputs.catalog import Catalog
from ..engine.inputs.redaction import Redactor
from ..engine.inputs.sanitizer import Sanitizer
from ..engine.inputs.supplies import Supplies
from ..engine.ports import Host, Launcher, Model, Ports, Telemetry, Tool
from ..engine.runtime import PROGRAM, EngineRole, Runtime, read_directly
from ..handles.arguments import BUILT_IN_TOOLS, MEMORY_TOOLS, Inputs, as_tools
from ..handles.context_waits import ContextWaits
from ..handles.engine import Engine
from ..handles.for_root import ForRoot, ask_for_root
from ..handles.operator import Operator
from ..handles.root_opener import RootOpener
from ..projections.directory.fold import Directory
from .guard_report import GuardWarnings, warn_of_faulty_python
from .options import App, Options, with_app, with_config, with_listed_definitions
from .project_files import ProjectFiles, read_briefing, read_project_files
from .python_types import PythonType, agent_types_in, complete, with_types

log = logging.getLogger("retinue")

_PASS_THROUGH_OPTIONS = (
    "tool_names",
    "background_mode",
    "limits",
    "approval_timeout",
    "placement",
    "prices",
)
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
    _check_options(options := with_app(options))
    options = with_listed_definitions(options)
    tools = None if (listed := options.get("tools")) is None else as_tools(listed)
    workspace = _workspace(options, tools)
    project = project or project_files_for(options, workspace)
    options = with_config(options, project.config if project else Config())
    new_telemetry, trace_of_caller = _telemetry(options)
    inputs = Inputs(sanitizer := sanitizer_for(options), trace_of_caller)
    for warning in project.urgent_warnings() if project else ():
        log.warning("%s", warning)
    guard_warnings = GuardWarnings(project, reports_losses=reports_losses)
    if role is PROGRAM:
        guard_warnings.at_start()
        warn_of_faulty_python()
    given = options.get("model") or (project.config.model if project else None)
    model = None if given is None else await inputs.model(given)
    _warn_of_patterns_that_match_nothing(options, model)
    approver, configured = options.get("approver"), project.config.policy if project else None
    own = inputs.providers(options.get("providers") or {})
    providers = (project.config.providers if project else {}) | {spec.name: spec for spec, _ in own}
    given_types = agent_types_in(options.get("definitions"))
    types = await complete(given_types, project.roster, inputs, model) if project else []
    briefs = briefs_new_roots if (is_briefed := options.get("briefing")) is None else is_briefed
    from_options = {
        "briefing": read_briefing(workspace, project, sanitizer.redact) if briefs else None,
        "is_briefed": is_briefed,
        "roster": with_types(project.roster, types) if project and types else None,
        "providers": tuple(providers.values()) if project or own else None,
        "model": model and model.name,
        "model_settings": inputs.model_settings(options.get("model_settings")),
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
    # The preset is built only to raise any error in the settings before the store is opened.
    defaults.applied_to(None, defaults.roster_or(None))

    app_provided = await _provided_by_app(options, inputs, types)
    drain_timeout = options.get("drain_timeout", 10.0)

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
                new_telemetry() if runs_agents else None,
            )
            return runtime_type(
                opened,
                services,
                role,
                continuous=continuous,
                drain_timeout=drain_timeout,
                model_limits=options.get("model_limits") if runs_agents else None,
            )

        app, secrets = options.get("app"), list(options.get("secrets") or ())
        reference = app.reference if isinstance(app, App) else None
        station_setup = (
            StationSetup(
                opened.location,
                reference,
                secrets,
                drain_timeout,
                options.get("redact_shapes", True),
                options.get("missing_tools", "wait"),
            )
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
            sanitizer,
            runs_agents=runs_agents,
            approver=approver if callable(approver) else None,
            supplies=_supplies(options.get("for_root"), inputs, opened) if runs_agents else None,
            drops_missing_tools=options.get("missing_tools") == "drop",
        )
        catalog.add(None, model, [*BUILT_IN_TOOLS.values(), *MEMORY_TOOLS, *(tools or ())])
        for each in types:
            catalog.add_for_type(each.definition, each.model, each.tools)
        catalog.providers |= {spec.name: provider for spec, provider in own}
        runtime = new_runtime(role, continuous=options.get("recover") == "continuous")
        try:
            if started:
                await runtime.start()
            opener = RootOpener(runtime, inputs, defaults, configured, guard_warnings.root_opened)
            yield Assembly(Engine(opener), runtime, inputs, configured, defaults)
        finally:
            await uninterrupted(_close(runtime, inputs), on_cancel=runtime.hurry)


async def _close(runtime: Runtime, inputs: Inputs) -> None:
    try:
        await runtime.close()
    finally:
        await inputs.close()


def _supplies(for_root: ForRoot | None, inputs: Inputs, ports: Ports) -> Supplies | None:
    async def describe(root: str) -> tuple[str, JsonObject]:
        entry = await read_directly(ports, lambda: Directory(ports.store).get(root))
        return entry.label, entry.metadata

    if for_root is None:
        return None
    return Supplies(partial(ask_for_root, for_root, inputs), inputs.sanitizer, describe)


def _warn_of_patterns_that_match_nothing(options: Options, model: Model | None) -> None:
    """Warns of a pattern that leaves the provider out, such as `claude-*`, and so binds nothing."""
    for pattern in (*(options.get("model_limits") or ()), *(options.get("prices") or ())):
        has_provider = ":" in pattern or pattern.startswith("*")
        if model and not has_provider and not matches(pattern, model.name):
            log.getChild("models").warning(
                "the pattern %r does not match the model %s; a pattern starts with the provider,"
                " as in anthropic:*",
                pattern,
                model.name,
            )


async def _provided_by_app(
    options: Options, inputs: Inputs, types: list[PythonType]
) -> AppProvided:
    """Works out which tools, providers, model and deps another process would get from the app."""
    app_options = app.options if isinstance(app := options.get("app"), App) else Options()
    model, providers = app_options.get("model"), options.get("providers") or {}
    types = [each for each in types if each.given in agent_types_in(app_options.get("definitions"))]
    models = [each.model for each in types if each.model]
    if not isinstance(model, str | None):
        models.append(await inputs.model(model))
    for_root = options.get("for_root")
    return AppProvided(
        [*as_tools(app_options.get("tools") or ()), *(t for each in types for t in each.tools)],
        [
            name
            for name, own in (app_options.get("providers") or {}).items()
            if providers.get(name) is own
        ],
        models,
        deps=options.get("deps") is app_options.get("deps"),
        for_root=for_root is not None and for_root == app_options.get("for_root"),
    )


def project_files_for(
    options: Options, workspace: Path | None, *, claude_settings: bool = False
) -> ProjectFiles | None:
    """Reads the project's files, and checks that the managed policy is usable.

    Returns None if there is no workspace, `config` or `definitions`. A stored root then keeps the
    settings that it has.
    """
    config, definitions = options.get("config"), options.get("definitions")
    ManagedPolicy().check()
    if workspace is None and config is None and definitions is None:
        return None
    redact, trusted = sanitizer_for(options).redact, options.get("trust_project", False)
    return read_project_files(
        workspace,
        config,
        definitions,
        redact,
        trust_project=trusted,
        claude_settings=claude_settings,
    )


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


def _check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"open() got an unexpected keyword argument {min(unknown)!r}")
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


def _telemetry(options: Options) -> tuple[Callable[[], Telemetry | None], Callable[[], str | None]]:
    """The functions that make an engine's telemetry, and that give a caller's traceparent."""
    if not options.get("telemetry"):
        return lambda: None, lambda: None
    from ..adapters.telemetry.live import LiveTelemetry, traceparent_of_caller

    return LiveTelemetry, traceparent_of_caller


def _workspace(options: Options, tools: list[Tool] | None) -> Path | None:
    """Returns the given workspace, else the current folder if a tool needs one, else None."""
    if (given := options.get("workspace")) is None:
        return Path.cwd() if any(tool.spec.uses_the_workspace for tool in tools or ()) else None
    if not (path := expanded(given).resolve()).is_dir():
        raise NotFound(f"the workspace {path} is not a folder")
    return path
