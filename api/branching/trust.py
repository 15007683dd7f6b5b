"""Lists the settings of an evidence file that could start programs or grant something."""

from collections.abc import Iterable, Iterator, Sequence

from ..domain.decisions.root_settings import RootSettings
from ..domain.presets.preset import Preset
from ..domain.presets.providers import ProviderSpec
from ..domain.values.base import Value
from ..domain.values.branches import digest_of
from ..domain.values.definitions import Definition, Memory
from ..domain.values.hooks import Hook
from ..domain.values.tools import McpServer

_NAMES: dict[type[Value], str] = {
    Hook: "hooks",
    McpServer: "MCP servers",
    ProviderSpec: "outside providers",
    Memory: "memory folders",
}


def foreign_settings(
    presets: Sequence[Preset],
    definitions: Iterable[Definition],
    hooks: Iterable[Hook],
    own: RootSettings,
) -> dict[str, Value]:
    """The hooks, servers, providers and memories that the user does not have too, by digest."""
    own_types = own.roster.definitions if own.roster else ()
    of_the_user = (*(own.hooks or ()), *(own.mcp_servers or ()), *(own.providers or ()))
    vouched_for = set(map(digest_of, (*of_the_user, *_of_types(own_types))))
    recorded = [
        *hooks,
        *_of_types(definitions),
        *(each for preset in presets for each in _of(preset)),
    ]
    return {digest: each for each in recorded if (digest := digest_of(each)) not in vouched_for}


def what_is_dropped(presets: Sequence[Preset], settings: Iterable[Value]) -> list[str]:
    """Names the kinds of setting that a branch drops, of those that the source has."""
    kinds = set(map(type, settings))
    granting = [layer for each in presets for layer in each.layers if layer.allow is not None]
    others = {
        "allow rules": any(
            each.allow or each.allow_simple or each.read_only_commands for each in granting
        ),
        "permission mode": any(
            each.mode in ("acceptEdits", "bypassPermissions") for each in granting
        ),
        "variables": any(each.env for each in presets),
        "workspace": any(each.workspace for each in presets),
    }
    named = [name for kind, name in _NAMES.items() if kind in kinds]
    return named + [name for name, is_recorded in others.items() if is_recorded]


def _of(preset: Preset) -> Iterator[Value]:
    yield from (*preset.hooks, *preset.mcp_servers, *_of_types(filter(None, [preset.definition])))
    # A provider of the kind `python` is a function, which only the user can supply.
    providers = filter(None, (*preset.providers, preset.outside))
    yield from (each for each in providers if each.kind != "python")


def _of_types(definitions: Iterable[Definition]) -> Iterator[Value]:
    for definition in definitions:
        yield from (*definition.hooks, *definition.mcp_servers, *filter(None, [definition.memory]))
