"""Where an agent came from, what it could do, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain import events as e
from ...domain.errors import NotFound
from ...domain.presets import Preset
from ...domain.records import unseal
from ...domain.values import JsonObject
from ..directory import Directory
from ..entries import Entry
from ..resume import load_agent, read_preset, read_records
from ..tables import Tables


@dataclass(frozen=True, slots=True)
class Ancestor:
    """`started_by` is "model" or "program", and `position` that of the agent's header."""

    agent_id: str
    label: str
    route: e.Route
    provider: str | None
    started_by: str
    position: int


@dataclass(frozen=True, slots=True)
class Capability:
    name: str
    kept: bool
    rule: str


@dataclass(frozen=True, slots=True)
class ExplainedCall:
    """`number` counts the agent's tool calls from 0. `outcome` is None while the call is open."""

    number: int
    step: int
    name: str
    arguments: JsonObject | str
    allowed: bool
    rule: str
    outcome: e.CallOutcome | None


@dataclass(frozen=True, slots=True)
class Explanation:
    """`lineage` runs from the root down to the agent itself."""

    agent_id: str
    lineage: tuple[Ancestor, ...]
    preset: str
    model: str | None
    max_depth: int
    capabilities: tuple[Capability, ...]
    call: ExplainedCall | None


def explain(tables: Tables, entry: Entry, call: int | None = None) -> Explanation:
    lineage = Directory(tables).lineage(entry.id)[::-1]
    agent = load_agent(tables, entry)
    preset = read_preset(tables, entry.root, agent.preset)
    inherited = (
        read_preset(tables, entry.root, _inherited(tables, lineage[-2], entry.id))
        if entry.parent
        else None
    )
    return Explanation(
        entry.id,
        tuple(_ancestor(tables, each) for each in lineage),
        preset.id,
        preset.model,
        preset.max_depth,
        tuple(
            capabilities(preset, inherited, entry.route, has_schema=agent.output_schema is not None)
        ),
        None if call is None else _call(tables, entry, call),
    )


def capabilities(
    preset: Preset, inherited: Preset | None, route: e.Route, *, has_schema: bool
) -> Iterator[Capability]:
    own = {spec.name for spec in preset.tools}
    for spec in (inherited or preset).tools:
        if spec.name not in own:
            yield Capability(spec.name, False, "the delegation's tool filter left it out")
        elif spec.builtin == "report" and route != "continuable":
            yield Capability(spec.name, False, "only a continuable child reports")
        elif spec.builtin == "structured_output" and not has_schema:
            yield Capability(spec.name, False, "no structured result is asked for")
        else:
            yield Capability(
                spec.name, True, "its parent has it" if inherited else "the root was opened with it"
            )


def _ancestor(tables: Tables, entry: Entry) -> Ancestor:
    for row in tables.stream(entry.id, 0, 1):
        if isinstance(header := unseal(row).event, e.AgentSpawned):
            started_by = "program" if header.call is None else "model"
            return Ancestor(
                entry.id, entry.label, entry.route, entry.provider, started_by, row.position
            )
    raise NotFound(f"agent {entry.id} has no header; `retinue audit verify` says more")


def _inherited(tables: Tables, parent: Entry, child_id: str) -> str:
    """The preset that the parent was running when it added the child."""
    for record, agent in read_records(tables, parent):
        if isinstance(added := record.event, e.ChildAdded) and added.child == child_id:
            return agent.preset if added.call is None else agent.open_turn.preset
    raise NotFound(f"agent {parent.id} did not add {child_id}; `retinue audit verify` says more")


def _call(tables: Tables, entry: Entry, number: int) -> ExplainedCall:
    calls, found = 0, None
    started, finished = False, None
    for record, agent in read_records(tables, entry):
        if isinstance(event := record.event, e.ModelResponded):
            for index, part in enumerate(part for part in event.parts if part.type == "tool_call"):
                if calls == number:
                    found = event.step, index, part, agent.open_turn.preset
                calls += 1
        elif (
            isinstance(event, e.ToolStarted | e.ToolFinished)
            and found
            and (event.step, event.call) == found[:2]
        ):
            started = started or isinstance(event, e.ToolStarted)
            finished = event if isinstance(event, e.ToolFinished) else None
    if found is None:
        raise NotFound(f"agent {entry.id} made {calls} tool calls, which count from 0")
    step, _, part, preset = found
    if finished and (not started or finished.refusal):
        allowed, rule = False, finished.text
    else:
        allowed, rule = started, f"preset {preset} has this tool" if started else "it has not begun"
    return ExplainedCall(
        number,
        step,
        part.name,
        part.arguments,
        allowed,
        rule,
        finished.outcome if finished else None,
    )
