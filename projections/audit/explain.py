"""Explains where an agent came from, what it was allowed to do, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.toolsets import toolset_for
from ...domain.errors import NotFound
from ...domain.events.codec import decode_row
from ...domain.presets.preset import FilterStage, Preset
from ...domain.values.authority import Layer, PermissionMode
from ...domain.values.base import JsonObject
from ...domain.values.definitions import DefinitionSource
from ...domain.values.judging import hiding_rule
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import load_agent
from ..tables import ProjectionStore
from ..views.branches import BranchOrigin, FromSource, TreeCuts, branch_rules
from ..views.calls import ChangedArguments, RecordedCall, recorded_calls, starter_of
from ..views.waits import RecordedWait


@dataclass(frozen=True, slots=True)
class Ancestor:
    """One agent on the path from the root to the explained agent.

    `started_by` is "model", "tool" or "program". `position` is the position of this agent's
    `agent.spawned` event.
    """

    agent_id: str
    label: str
    route: e.Route
    provider: str | None
    started_by: str
    position: int


@dataclass(frozen=True, slots=True)
class Capability:
    """Whether an agent has a tool (`kept`), and the rule and filter stage that decided so.

    `delegable` is true if the preset has the tool, and the policy for the agent's children does not
    hide it.
    """

    name: str
    kept: bool
    rule: str
    stage: FilterStage
    delegable: bool


@dataclass(frozen=True, slots=True)
class Origin:
    """The definition from which an agent was created, and where that definition came from."""

    name: str
    source: DefinitionSource
    path: str | None


@dataclass(frozen=True, slots=True)
class ExplainedCall:
    """One tool call, with the rule or the approval that allowed or refused it.

    `number` counts the agent's tool calls from 0. `outcome` is None until the call has finished.
    In a branch, `from_source` marks a call that the source made or whose result was reused. Such a
    call is `allowed` only if the source began it before the cut. `arguments` are those after any
    `changed_arguments`.
    """

    number: int
    step: int
    name: str
    arguments: JsonObject | str
    allowed: bool
    rule: str
    outcome: e.CallOutcome | None
    approval: e.ApprovalAnswered | None
    from_source: FromSource | None = None
    changed_arguments: tuple[ChangedArguments, ...] = ()
    waits: tuple[RecordedWait, ...] = ()


@dataclass(frozen=True, slots=True)
class Explanation:
    """An agent's origin, permissions and tools, and optionally one of its tool calls.

    `lineage` runs from the root down to the agent itself. In a branch, the permissions are
    those that bind in the branch, and `branch_rules` says what binds the agent besides `layers`.
    """

    agent_id: str
    lineage: tuple[Ancestor, ...]
    preset: str
    model: str | None
    max_depth: int
    definition: Origin | None
    mode: PermissionMode
    layers: tuple[Layer, ...]
    capabilities: tuple[Capability, ...]
    call: ExplainedCall | None
    branch: BranchOrigin | None = None
    branch_rules: tuple[str, ...] = ()


def explain(tables: ProjectionStore, entry: Entry, call: int | None = None) -> Explanation:
    """Explains an agent and, if `call` is given, the tool call that has that number."""
    lineage = Directory(tables).lineage(entry.id)[::-1]
    agent = load_agent(tables, entry)
    cuts = TreeCuts(tables, entry.root)
    preset = cuts.preset(agent.preset)
    defined = preset.definition
    return Explanation(
        entry.id,
        tuple(_ancestor(tables, each) for each in lineage),
        preset.id,
        preset.model,
        preset.max_depth,
        Origin(defined.name, defined.source, defined.path) if defined else None,
        preset.strictest_mode,
        preset.binding_layers,
        tuple(capabilities(agent, preset)),
        None if call is None else _call(tables, entry, call, cuts.position),
        cuts.origin,
        tuple(branch_rules(preset)),
    )


def capabilities(agent: Agent, preset: Preset) -> Iterator[Capability]:
    """Yields each tool that was considered for the preset, and why the agent has or lacks it."""
    withheld = toolset_for(agent, preset).withheld
    ceiling = preset.managed + preset.authority.ceiling.layers
    specs = {spec.name: spec for spec in preset.tools}
    for each in preset.trace:
        spec = specs.get(each.tool)
        delegable = spec is not None and not hiding_rule(ceiling, spec)
        if each.kept and each.tool in withheld:
            yield Capability(each.tool, False, withheld[each.tool], "backend", delegable)
        else:
            yield Capability(each.tool, each.kept, each.rule, each.stage, delegable)


def _ancestor(tables: ProjectionStore, entry: Entry) -> Ancestor:
    for row in tables.stream(entry.id, 0, 1):
        if isinstance(header := decode_row(row).event, e.AgentSpawned):
            started_by = starter_of(header)
            return Ancestor(
                entry.id, entry.label, entry.route, entry.provider, started_by, row.position
            )
    raise NotFound(f"agent {entry.id} has no spawn event; run `retinue audit verify` for details")


def _call(tables: ProjectionStore, entry: Entry, number: int, cut: int) -> ExplainedCall:
    made = 0
    for call in recorded_calls(tables, entry, cut=cut):
        made += 1
        if call.number != number:
            continue
        finished = call.finished
        if call.reused and not call.started:
            allowed, rule = False, "its result comes from the source's record"
        elif finished and (not call.started or finished.refusal):
            allowed, rule = False, finished.text
        elif call.judged and call.judged.verdict != "allow" and call.waits and finished:
            allowed, rule = True, f"at first, but not when it woke: {call.judged.rule}"
        elif call.judged:
            allowed, rule = call.started, call.judged.rule
        elif call.started:
            allowed, rule = True, f"preset {call.preset} has it, and it needs no approval"
        else:
            allowed, rule = False, "it has not begun"
        outcome = finished.outcome if finished else None
        made_as = number, call.step, call.name, call.arguments, allowed, rule, outcome, call.answer
        return ExplainedCall(*made_as, _from_source(call, cut), call.changed_arguments, call.waits)
    raise NotFound(
        f"agent {entry.id} has no tool call {number}; it made {made} tool calls, numbered from 0"
    )


def _from_source(call: RecordedCall, cut: int) -> FromSource | None:
    if call.reused and call.position > cut:
        return "reused"
    return "copied" if 0 < (call.started_at or call.position) <= cut else None
