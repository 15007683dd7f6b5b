"""Composes an agent's preset from what it inherits, its definition and the request that starts it.

Each preset gets a *trace*, which says for every tool why the agent has it or lacks it.
"""

from collections.abc import Iterator, Mapping, Sequence

from ..errors import MissingDependency, NotAllowed, Unsupported
from ..values.authority import Authority, Layer
from ..values.definitions import MEMORY_TOOLS, Definition, Roster
from ..values.hooks import Hook
from ..values.judging import denied, hiding_rule, unlisted
from ..values.model_settings import overlaid
from ..values.permission_rules import DELEGATING_TOOLS, parse_rule
from ..values.resources import McpToolListing
from ..values.tools import OF_THE_ROOT, McpServer, ToolSpec
from . import memory_tools
from .preset import Decision, FilterStage, Preset
from .providers import ProviderSpec, unenforceable

# A layer's `source` is a name, not prose. Stored grants and replays look for it, so it must never
# be reworded.
REQUEST = "the request"
DESCRIPTION_CHARACTERS = 600
_KEPT_FOR_OUTSIDE = (
    *("policy", "managed", "attended", "defer_approvals", "approval_timeout"),
    *("placement", "workspace", "protected", "env", "max_depth", "limits"),
    *("claude_code_rules", "branch"),
)

_COORDINATOR = Layer(
    source="coordinator mode",
    tools=(
        *("subagent", "subagent_outside", "send_message", "list_agents"),
        *("wait_agent", "interrupt_agent", "stop_agent"),
    ),
    deny=("task_claim", "task_complete"),
)

Listings = Mapping[str, McpToolListing]


def for_root(preset: Preset, roster: Roster, listings: Listings | None) -> Preset:
    """Completes a root's preset with its authority, agent types, MCP tools and trace.

    A root keeps even the tools that it is denied, because it may be reopened with other rules.
    `listings` is None while the root's MCP servers have not listed their tools.
    """
    definition, base = preset.definition, Authority.of_root(preset.policy, preset.claude_code_rules)
    servers = _merged(preset.mcp_servers, definition.mcp_servers if definition else ())
    own = [spec for spec in preset.tools if not spec.mcp and spec.builtin not in MEMORY_TOOLS]
    own = _with_tools_of(definition, own)
    added, absent = ([], []) if listings is None else _offered(servers, listings, definition)
    authority = _under(base, definition)
    preset = preset.with_changes(
        authority=_coordinating(authority) if preset.coordinator else authority,
        tools=(*own, *added, *_memory_tools(definition)),
        mcp_servers=servers,
        server_instructions=_instructions(servers, listings or {}),
        roster=roster.id,
        agent_types={
            each.name: " ".join(each.description.split())[:DESCRIPTION_CHARACTERS]
            for each in roster.definitions
        },
    )
    return preset.with_changes(trace=tuple(_trace(preset, base, absent)))


def for_child(
    parent: Preset, definition: Definition | None, names: Sequence[str] | None, listings: Listings
) -> Preset:
    """The preset of a child that Retinue runs. If nothing differs, this is the parent's preset.

    `names` is the list of tools that the request allows the child, if it has such a list.
    """
    if definition is None and names is None and parent.authority.delegate is None:
        return parent
    ceiling = parent.authority.inherited()
    preset, authority = parent, _under(ceiling, definition)
    absent: list[Decision] = []
    if definition:
        preset, absent = _as_type(parent, definition, listings)
    if names is not None:
        _check_delegable(names, preset.tools, parent.managed + ceiling.layers)
        authority = authority.narrowed(Layer(source=REQUEST, tools=tuple(names)))
    if definition is None and authority == parent.authority:
        return parent
    preset = preset.with_changes(authority=authority, coordinator=False)
    uses, delegates = preset.layers, preset.managed + authority.ceiling.layers
    return preset.with_changes(
        trace=tuple(_trace(preset, ceiling, absent)),
        tools=tuple(
            t for t in preset.tools if not (hiding_rule(uses, t) and hiding_rule(delegates, t))
        ),
    )


def for_outside(parent: Preset, provider: ProviderSpec, managed: Sequence[Layer]) -> Preset:
    """The preset of a child that an outside provider runs, which inherits only its restrictions.

    `managed` is the machine's current managed policy. Raises a `Refusal` if a rule forbids the
    provider, or cannot be enforced on it.
    """
    name, ceiling = provider.name, parent.authority.inherited()
    starters = [
        spec for spec in parent.tools if spec.name == provider.tool or spec.kind == "subagent"
    ]
    for layer in (*managed, *parent.binding_layers):
        for rule in filter(None, (denied(layer, spec) for spec in starters)):
            raise NotAllowed(f"provider {name!r} is not allowed: {rule}")
    layers = (*managed, *parent.branch_layers, *parent.managed, *ceiling.layers)
    for rule in () if provider.unconfined else unenforceable(layers, parent.tools):
        raise NotAllowed(
            f"provider {name!r} cannot be held to {rule}; mark it unconfined to accept that"
        )
    if provider.kind != "python" and parent.workspace is None:
        raise Unsupported(f"provider {name!r} needs a workspace, and this tree has none")
    kept = {field: getattr(parent, field) for field in _KEPT_FOR_OUTSIDE}
    return Preset(outside=provider, authority=ceiling, hooks=_guards(parent), **kept)


def servers_of(definition: Definition, parent: Preset) -> tuple[McpServer, ...]:
    """The MCP servers that a definition defines or requires, except those the child is denied."""
    required = [s for s in parent.mcp_servers if s.name in definition.required_mcp_servers]
    layers = parent.managed + parent.authority.ceiling.layers
    servers = _merged(required, definition.mcp_servers)
    return tuple(server for server in servers if not _is_denied(server, layers))


def servers_of_root(root: Preset) -> tuple[McpServer, ...]:
    """The MCP servers whose tools the root might use or delegate."""
    both = (root.layers, root.managed + root.authority.ceiling.layers)
    return tuple(s for s in root.mcp_servers if not all(_is_denied(s, layers) for layers in both))


def _is_denied(server: McpServer, layers: Sequence[Layer]) -> bool:
    whole = ToolSpec(name=f"mcp__{server.name}__", description="", parameters={}, effect="read")
    return any(denied(layer, whole) for layer in layers)


def _as_type(
    parent: Preset, definition: Definition, listings: Listings
) -> tuple[Preset, list[Decision]]:
    """The parent's preset, changed to the agent type. Also returns trace lines for absent tools.

    The child does not inherit the parent's instructions or memory. It does inherit the parent's
    hooks around tool calls.
    """
    servers = servers_of(definition, parent)
    added, absent = _offered(servers, listings, definition)
    fresh = {server.name for server in servers}
    inherited = [
        spec
        for spec in parent.tools
        if spec.builtin not in MEMORY_TOOLS and not (spec.mcp and spec.mcp.server in fresh)
    ]
    if not definition.memory:
        absent += [
            Decision(tool=spec.name, kept=False, stage="children", rule="memory is not inherited")
            for spec in parent.tools
            if spec.builtin in MEMORY_TOOLS
        ]
    preset = parent.with_changes(
        definition=definition,
        instructions="",
        persona="",
        model=definition.model,
        model_settings=overlaid(parent.model_settings, definition.model_settings),
        hooks=tuple(
            hook for hook in _guards(parent) if hook not in definition.hooks or hook in parent.hooks
        ),
        mcp_servers=_merged(parent.mcp_servers, servers),
        server_instructions={
            name: text for name, text in parent.server_instructions.items() if name not in fresh
        }
        | _instructions(servers, listings),
        tools=(*_with_tools_of(definition, inherited), *added, *_memory_tools(definition)),
    )
    return preset, absent


def _with_tools_of(definition: Definition | None, tools: list[ToolSpec]) -> list[ToolSpec]:
    """Adds a type's own tools. Each replaces a tool of the same name, but never the root's own."""
    of_the_root = {name for spec in tools if spec.owner == OF_THE_ROOT for name in spec.names}
    added = (
        [t for t in definition.own_tools if of_the_root.isdisjoint(t.names)] if definition else []
    )
    taken = {name for spec in added for name in spec.names}
    return [*(spec for spec in tools if spec.name not in taken), *added]


def _guards(parent: Preset) -> tuple[Hook, ...]:
    """The hooks that a child inherits: all except the `Stop` hooks of the parent's definition."""
    return tuple(hook for hook in parent.all_hooks if hook in parent.hooks or hook.event != "Stop")


def _under(authority: Authority, definition: Definition | None) -> Authority:
    """The authority, narrowed by the definition's restrictions."""
    if definition is None:
        return authority
    source = f"the definition {definition.name}"
    own = definition.layer(source, *(MEMORY_TOOLS if definition.memory else ()))
    below = definition.delegate.layer(f"{source}'s delegate") if definition.delegate else None
    return authority.narrowed(own, below)


def _coordinating(authority: Authority) -> Authority:
    """The authority of a coordinator, which may only delegate. Its children keep every tool."""
    return authority.narrowed(_COORDINATOR, Layer(source="coordinator mode's delegate"))


def _offered(
    servers: Sequence[McpServer], listings: Listings, definition: Definition | None
) -> tuple[list[ToolSpec], list[Decision]]:
    """The tools of the MCP servers that listed some, and a trace line for each other server."""
    required = set(definition.required_mcp_servers if definition else ())
    if unknown := required - {server.name for server in servers}:
        raise MissingDependency(f"the required MCP server {min(unknown)} is unknown or denied")
    tools, absent = list[ToolSpec](), list[Decision]()
    for server in servers:
        listing = listings.get(server.key, McpToolListing(error="it was not started"))
        taken = {spec.name for spec in tools}
        tools += [spec for spec in listing.tools if spec.name not in taken]
        if not listing.tools:
            why = f"the MCP server {server.name} offers no tools: {listing.error or 'it has none'}"
            if server.required or server.name in required:
                raise MissingDependency(f"{why}, and it is required")
            name = f"mcp__{server.name}"
            absent.append(Decision(tool=name, kept=False, stage="availability", rule=why))
    return tools, absent


def _instructions(servers: Sequence[McpServer], listings: Listings) -> dict[str, str]:
    listed = ((server.name, listings.get(server.key)) for server in servers)
    return {name: each.instructions for name, each in listed if each and each.instructions}


def _trace(preset: Preset, above: Authority, absent: Sequence[Decision]) -> Iterator[Decision]:
    """Says for each tool why it is kept or removed.

    `above` is the authority that bound the agent before its definition and its request narrowed it.
    """
    own = preset.authority.layers[len(above.layers) :]
    for spec in preset.tools:
        stages: tuple[tuple[FilterStage, Iterator[str | None]], ...] = (
            ("allow", (unlisted(layer, spec) for layer in own)),
            ("deny", (denied(layer, spec) for layer in own)),
            ("policy", iter([hiding_rule(preset.managed + above.layers, spec)])),
        )
        removals = [(stage, rule) for stage, rules in stages for rule in rules if rule]
        stage, rule = removals[0] if removals else _why_kept(spec, own)
        yield Decision(tool=spec.name, kept=not removals, stage=stage, rule=rule)
    yield from absent
    accounted = [name for spec in preset.tools for name in spec.names] + [a.tool for a in absent]
    for wanted in map(parse_rule, preset.definition.tools or () if preset.definition else ()):
        if not any(map(wanted.names, accounted)):
            rule = "its definition lists it, and there is no such tool to inherit"
            yield Decision(tool=wanted.tool, kept=False, stage="availability", rule=rule)


def _why_kept(spec: ToolSpec, own: Sequence[Layer]) -> tuple[FilterStage, str]:
    for layer in own:
        rules = map(parse_rule, (*(layer.tools or ()), *layer.deny))
        limits = [str(rule) for rule in rules if rule.pattern and rule.names(spec.kind)]
        if limits and spec.kind in DELEGATING_TOOLS:
            return "agent-type", f"{layer.source} limits its agent types by {', '.join(limits)}"
    for layer in own:
        if layer.tools is not None and not spec.answers:
            return "allow", f"{layer.source} lists it"
    return "candidates", "no rule removes it"


def _check_delegable(
    names: Sequence[str], tools: Sequence[ToolSpec], layers: Sequence[Layer]
) -> None:
    shown = [spec for spec in tools if not hiding_rule(layers, spec)]
    available = [spec.name for spec in shown]
    aliases = [alias for spec in shown for alias in (spec.mcp or spec).aliases]
    for name in names:
        if not any(map(parse_rule(name).names, (*available, *aliases))):
            raise NotAllowed(
                f"a child cannot have a tool that its parent lacks: {name}"
                f" (the parent may delegate {', '.join(available)})"
            )


def _merged(servers: Sequence[McpServer], more: Sequence[McpServer]) -> tuple[McpServer, ...]:
    return tuple({server.name: server for server in (*servers, *more)}.values())


def _memory_tools(definition: Definition | None) -> tuple[ToolSpec, ...]:
    return (memory_tools.READ, memory_tools.WRITE) if definition and definition.memory else ()
