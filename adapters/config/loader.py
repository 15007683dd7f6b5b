"""Loads the `retinue.toml` files and merges them into one `Config`.

From the lowest precedence to the highest, the sources are the user's file, the project's file, and
a file or mapping that the caller passes. The file of an untrusted project can only add
restrictions. Its other settings are ignored, with a warning.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, PositiveFloat, TypeAdapter, field_validator

from ...domain.errors import InvalidInput
from ...domain.presets.preset import Limits, overlaid_limits
from ...domain.presets.providers import ProviderSpec
from ...domain.values.authority import Policy
from ...domain.values.base import JsonObject, Value
from ...domain.values.definitions import DefinitionSource
from ...domain.values.hooks import Hook
from ...domain.values.model_settings import checked_settings
from ...domain.values.model_terms import ModelLimit, ModelPattern, Price
from ...domain.values.tools import McpServer, VariableName
from ...engine.inputs.redaction import Redactor
from .claude_settings import ClaudeSettings
from .documents import is_absent, read_toml, validated
from .guards import UNTRUSTED, Guard, of_hooks, of_rules, overlaid_guards
from .literal_secrets import refuse_secrets
from .managed_policy import ManagedPolicy
from .mcp_servers import ServerTable
from .merge_policies import joined, narrowed, over, widening
from .paths import (
    CONFIG_FILE,
    as_path,
    expanded,
    project_roots,
    real,
    unread_user_files,
    user_folder,
    user_roots,
)
from .trust import HOW_TO_TRUST, is_trusted

_NonEmptyText = Annotated[str, Field(pattern=r"^[^\x00]+$")]
# The time to resolve a path grows with the square of its length.
_PathText = Annotated[_NonEmptyText, Field(max_length=4096)]


class DefinitionSettings(Value):
    """The `[definitions]` table: which agent types are turned off, and where to find more."""

    builtins: bool = True
    disabled: tuple[str, ...] = ()
    dirs: tuple[_PathText, ...] = ()


class Config(Value):
    """The settings of one `retinue.toml`, or of several after they have been merged.

    `models` maps aliases to model names. The aliases are case-folded.
    """

    model: _NonEmptyText | None = None
    models: dict[str, _NonEmptyText] = Field(default_factory=dict)
    model_settings: JsonObject = Field(default_factory=dict)
    model_limits: dict[ModelPattern, ModelLimit] = Field(default_factory=dict)
    prices: dict[ModelPattern, Price] = Field(default_factory=dict)
    limits: Limits | None = None
    policy: Policy | None = None
    defer_approvals: bool = False
    approval_timeout: PositiveFloat | None = None
    env: tuple[VariableName, ...] = ()
    hooks: tuple[Hook, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    definitions: DefinitionSettings = DefinitionSettings()
    providers: dict[str, ProviderSpec] = Field(default_factory=dict)
    claude_settings: bool | None = None

    @field_validator("hooks")
    @classmethod
    def _in_this_dialect(cls, hooks: tuple[Hook, ...]) -> tuple[Hook, ...]:
        return tuple(hook.model_copy(update={"dialect": "retinue"}) for hook in hooks)

    @field_validator("models")
    @classmethod
    def _casefold_aliases(cls, models: dict[str, str]) -> dict[str, str]:
        return {alias.casefold(): model for alias, model in models.items()}

    @field_validator("mcp_servers", mode="before")
    @classmethod
    def _servers_from_tables(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        tables = TypeAdapter(dict[str, ServerTable]).validate_python(given)
        return [table.server(name) for name, table in tables.items() if table.is_on]

    @field_validator("providers", mode="before")
    @classmethod
    def _providers_from_tables(cls, given: object) -> object:
        """Gives each provider the name of its table, and normalises its other keys.

        A command may be a single string, which is not split into words. A kind may be in any letter
        case. A relative `cwd` stays relative, because each child has its own workspace.
        """
        tables = TypeAdapter(dict[str, dict[str, Any]]).validate_python(given)
        for name, table in tables.items():
            table["name"] = name
            if isinstance(command := table.get("command"), str):
                table["command"] = [command]
            if isinstance(kind := table.get("kind"), str):
                table["kind"] = kind.strip().lower()
            if isinstance(cwd := table.get("cwd"), str | os.PathLike):
                folder = as_path(cwd, f"the cwd of provider {name}")
                table["cwd"] = str(real(folder) if folder.is_absolute() else folder)
        return tables


_TABLES: dict[str, type[BaseModel]] = {
    "model_limits": ModelLimit,
    "prices": Price,
    "limits": Limits,
    "policy": Policy,
    "hooks": Hook,
    "mcp_servers": ServerTable,
    "definitions": DefinitionSettings,
    "providers": ProviderSpec,
}


class DefinitionFolder(NamedTuple):
    """A folder of agent definitions, or a single definition file, with the source that it is from.

    A missing path causes a warning unless it is `optional`.
    """

    path: Path
    source: DefinitionSource
    optional: bool = False


@dataclass(frozen=True)
class LoadedConfig:
    """The merged configuration, with facts about where it came from.

    `trusted` says whether the project is trusted. `files` holds the real path of every file and
    folder that can set policy, whether or not it exists, so that these paths can be protected from
    agents. `folders` holds the definition folders that the configuration names, and the managed
    policy's definition folders. `guards` lists the rules, hooks and servers of all the files.
    `claude_code` is None unless Claude Code's settings were read, or were turned off.
    """

    config: Config
    trusted: bool
    project: Path | None
    warnings: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    folders: tuple[DefinitionFolder, ...] = ()
    guards: tuple[Guard, ...] = ()
    claude_code: ClaudeSettings | None = None


def load_config(
    project: Path | None,
    explicit: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    trust_project: bool = False,
    user: bool = True,
) -> LoadedConfig:
    """Reads and merges the user's, the project's and the `explicit` configuration.

    The project is trusted if `trust_project` is set, if `explicit` is the project's own file, or if
    the user has recorded trust in it. With `user=False`, neither the user's file nor the recorded
    trust is read. A bad file raises `InvalidInput`.
    """
    project = project and real(project)
    explicit_file = (
        None
        if explicit is None or isinstance(explicit, Mapping)
        else _resolve_parent(Path(explicit))
    )
    user_file, project_file = (
        _resolve_parent(user_folder() / CONFIG_FILE),
        project and project / CONFIG_FILE,
    )
    trusted = trust_project or bool(
        project and (explicit_file == project_file or (user and is_trusted(project)))
    )
    given: list[tuple[DefinitionSource, Path | Mapping[str, Any]]] = []
    if user and user_file != explicit_file and not is_absent(user_file):
        given.append(("user", user_file))
    if (
        project_file
        and project_file not in (explicit_file, user and user_file)
        and not is_absent(project_file)
    ):
        given.append(("project", project_file))
    if chosen := (explicit if isinstance(explicit, Mapping) else explicit_file):
        given.append(("flag", chosen))

    config, warnings, managed = Config(), [], ManagedPolicy()
    for unread in unread_user_files() if user else ():
        if _resolve_parent(unread) != explicit_file:
            warnings.append(f"{unread} is not read on this system; move it to {user_folder()}")
    folders = [DefinitionFolder(path, "policy", optional=True) for path in managed.agent_folders]
    guards = [
        guard.in_file(path, str) for path, layer in managed.by_file() for guard in of_rules(layer)
    ]
    for source, origin in given:
        higher = _read(origin)
        guards = _with_guards(guards, higher, origin, trusted=source != "project" or trusted)
        if source != "project" or trusted:
            config = _overlaid(config, higher)
            folders += [DefinitionFolder(Path(path), source) for path in higher.definitions.dirs]
            continue
        if ignored := _keys_needing_trust(config, higher):
            warnings.append(
                f"{origin}: {', '.join(ignored)} ignored, as the project is not trusted;"
                f" {HOW_TO_TRUST}"
            )
        config = _narrowed(config, higher)
    if config.model and (aliased := config.models.get(config.model.casefold())):
        config = config.model_copy(update={"model": aliased})

    agents = [root / "agents" for root in (*user_roots(), *project_roots(project))]
    files = [user_folder(), user_file, project_file, explicit_file, *agents, *managed.files]
    files += [folder.path for folder in folders]
    protected = dict.fromkeys(real(path) for path in files if path)
    return LoadedConfig(
        config, trusted, project, tuple(warnings), tuple(protected), tuple(folders), tuple(guards)
    )


def _with_guards(
    lower: list[Guard], config: Config, origin: Path | Mapping[str, Any], *, trusted: bool
) -> list[Guard]:
    """Adds the guards of one configuration to those of the files with a lower precedence."""
    servers = [Guard("server", server.name) for server in config.mcp_servers]
    file = str(origin) if isinstance(origin, Path) else "config"
    own = [
        g.in_file(file, str) for g in (*of_rules(config.policy), *of_hooks(config.hooks), *servers)
    ]
    if not trusted:
        own = [g if g.rules else g.because(UNTRUSTED, is_expected=g.kind != "hook") for g in own]
    return overlaid_guards(lower, own)


def _resolve_parent(file: Path) -> Path:
    """Resolves the links in a file's folder, but not a link that is the file itself.

    A project therefore cannot make another file count as its own by linking to that file.
    """
    return real(file.parent) / file.name


def _read(origin: Path | Mapping[str, Any]) -> Config:
    """Reads and validates one configuration, and makes its definition folders absolute."""
    redact = Redactor((), os.environ)
    name, base = (origin, origin.parent) if isinstance(origin, Path) else ("config", Path.cwd())
    try:
        document = read_toml(origin) if isinstance(origin, Path) else dict(origin)
        config = validated(Config, document, _TABLES)
        refuse_secrets(config.mcp_servers, config.hooks, redact, config.providers.values())
        checked_settings(config.model_settings, redact)
        dirs = tuple(str(real(base / expanded(each))) for each in config.definitions.dirs)
    except (ValueError, RuntimeError, InvalidInput) as error:
        raise InvalidInput(redact(f"{name}: {error}")) from None
    definitions = config.definitions.model_copy(update={"dirs": dirs})
    return config.model_copy(update={"definitions": definitions})


def _overlaid(lower: Config, higher: Config) -> Config:
    """Merges two trusted configurations: collections are combined, and `higher` wins conflicts."""
    below, above = lower.definitions, higher.definitions
    servers = {server.name: server for server in lower.mcp_servers + higher.mcp_servers}
    return lower.model_copy(
        update={key: getattr(higher, key) for key in higher.model_fields_set}
        | {
            "models": lower.models | higher.models,
            "model_settings": lower.model_settings | higher.model_settings,
            "model_limits": lower.model_limits | higher.model_limits,
            "prices": lower.prices | higher.prices,
            "limits": overlaid_limits(lower.limits, higher.limits),
            "policy": over(lower.policy, higher.policy),
            "env": joined(lower.env, higher.env),
            "hooks": joined(lower.hooks, higher.hooks),
            "mcp_servers": tuple(servers.values()),
            "providers": lower.providers | higher.providers,
            "definitions": DefinitionSettings(
                builtins=(above if "builtins" in above.model_fields_set else below).builtins,
                disabled=joined(below.disabled, above.disabled),
                dirs=joined(below.dirs, above.dirs),
            ),
        }
    )


def _narrowed(config: Config, by: Config) -> Config:
    """Adds to `config` only the restrictions from `by`, an untrusted project's configuration."""
    before = config.policy or Policy()
    policy = narrowed(before, by.policy or Policy())
    definitions = DefinitionSettings(
        builtins=config.definitions.builtins and by.definitions.builtins,
        disabled=joined(config.definitions.disabled, by.definitions.disabled),
        dirs=config.definitions.dirs,
    )
    is_same = (policy, policy.model_fields_set & {"read_only_commands"}) == (before, set())
    return config.model_copy(
        update={
            "policy": config.policy if is_same else policy,
            "definitions": definitions,
            "claude_settings": config.claude_settings
            if config.claude_settings is not None
            else by.claude_settings or None,
        }
    )


def _keys_needing_trust(config: Config, by: Config) -> list[str]:
    """Lists the keys of `by` that `_narrowed` ignores, so that a warning can name them."""
    keys = sorted(by.model_fields_set - {"policy", "definitions", "claude_settings"})
    keys += ["claude_settings"] if by.claude_settings is False else []
    keys += widening(config.policy or Policy(), by.policy or Policy())
    if by.definitions.dirs:
        keys.append("definitions.dirs")
    wants_builtins = "builtins" in by.definitions.model_fields_set and by.definitions.builtins
    if wants_builtins and not config.definitions.builtins:
        keys.append("definitions.builtins")
    return keys
