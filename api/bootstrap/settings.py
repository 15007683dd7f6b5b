"""Works out an engine's settings from its options and the project's files.

Nothing here opens the store, so bad input creates nothing.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..adapters.config.loader import Config
from ..adapters.config.managed_policy import ManagedPolicy
from ..adapters.config.merge_policies import over
from ..adapters.config.paths import expanded
from ..adapters.placement.stations import AppProvided
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import NotFound, validating
from ..domain.values.authority import Policy
from ..domain.values.model_terms import matches
from ..engine.ports import Model, Provider, Telemetry, Tool
from ..engine.runtime import PROGRAM, EngineRole
from ..handles.arguments import Inputs, as_tools
from .guard_report import GuardWarnings, warn_of_faulty_python
from .options import App, Options, check_options, sanitizer_for, with_app, with_config, with_lists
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


@dataclass(frozen=True, slots=True)
class EngineSettings:
    """All that an engine is built from, apart from its ports.

    `options` include those of the app and of the configuration. `defaults` are the settings that
    every root gets, and `configured_policy` is the policy that the configuration files gave.
    """

    options: Options
    inputs: Inputs
    defaults: RootSettings
    configured_policy: Policy | None
    model: Model | None
    tools: list[Tool]
    types: list[PythonType]
    providers: dict[str, Provider]
    app_provided: AppProvided
    guard_warnings: GuardWarnings
    new_telemetry: Callable[[], Telemetry | None]


async def read_settings(
    options: Options,
    project: ProjectFiles | None,
    role: EngineRole,
    *,
    reports_losses: bool,
    briefs_new_roots: bool,
) -> EngineSettings:
    """Checks every option, and logs the warnings about them. `assemble` describes the arguments."""
    check_options(options := with_app(options))
    options = with_lists(options)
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

    return EngineSettings(
        options=options,
        inputs=inputs,
        defaults=defaults,
        configured_policy=configured,
        model=model,
        tools=tools or [],
        types=types,
        providers={spec.name: provider for spec, provider in own},
        app_provided=await _provided_by_app(options, inputs, types),
        guard_warnings=guard_warnings,
        new_telemetry=new_telemetry,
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
