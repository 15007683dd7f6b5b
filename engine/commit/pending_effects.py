"""Lists the effects that an agent needs after a commit, such as model calls, tool calls and hooks.

The lists are built in the store's thread and used on the event loop. They therefore hold copies, or
values that do not change, and never the `Agent` itself.
"""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

from ...domain.aggregates.agent import Agent
from ...domain.aggregates.open_calls import OpenCall
from ...domain.aggregates.resources import Resource
from ...domain.aggregates.waits import Closing
from ...domain.decisions import branches
from ...domain.decisions.agent_loop import next_wake_time
from ...domain.decisions.outcomes import Intent, awaits_record, open_intents
from ...domain.decisions.runs import preset_in_force
from ...domain.decisions.tool_calls.approvals import Approval, pending
from ...domain.decisions.tool_calls.permissions import hooks_at_the_end
from ...domain.decisions.toolsets import Toolset, toolset_for, toolset_for_request
from ...domain.events import Cut
from ...domain.ids import call_id
from ...domain.presets.preset import Preset
from ...domain.presets.providers import ProviderSpec, spec_for_request
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook
from ...domain.values.messages import Message
from ...domain.values.model_calls import Request
from ...domain.values.resources import Checkout
from ...domain.values.subjects import Subject
from ...domain.values.tools import ToolSpec
from ...projections.conversation.summaries import asked
from ..ports import Confinement, HookInput, Host
from .unit_of_work import UnitOfWork

_PROGRAMS = ("processes", "mcp")


@dataclass(slots=True)
class ModelCallSpec:
    """A model call to make.

    `messages` is the live transcript, which may grow. The request uses only its first `length`
    messages. `was_empty` says whether an earlier attempt at this step got an empty answer.
    """

    intent: Intent
    root: str
    label: str
    step: int
    attempt: int
    toolset: Toolset
    messages: list[Message]
    length: int
    cut: Cut | None
    was_empty: bool

    def request(self) -> Request:
        preset = self.toolset.preset
        return Request(
            self.intent.agent,
            self.label,
            self.step,
            self.attempt,
            preset.model or "",
            self.toolset.instructions,
            tuple(self.messages[: self.length]),
            tuple(self.toolset.tools.values()),
            preset.effort,
            self.cut is not None,
            deepcopy(preset.model_settings) if preset.model_settings else {},
        )


@dataclass(slots=True)
class EffectLocation:
    """The agent and the folder for which an effect runs.

    `token` is the id of the resource that owns any process that the effect starts. An effect
    that `only_reads` may work in the workspace of a branch's source, and no other effect may.
    """

    root: str
    agent_id: str
    label: str
    preset: Preset
    workspace: str | None
    token: str
    only_reads: bool = False

    @property
    def lacks_workspace(self) -> bool:
        """Whether the effect belongs to a branch that has no workspace in which it may work."""
        if (terms := self.preset.branch) is None:
            return False
        return not (terms.owns(self.preset.workspace) or (self.only_reads and terms.trusted))

    def folder(self, host: Host) -> Path | None:
        if self.lacks_workspace:
            return host.empty_folder()
        return None if self.workspace is None else Path(self.workspace)

    def explained(self, failure: str) -> str:
        """The failure of a hook or a server, with a likely cause if it had to go without files."""
        cause = " (it ran in an empty folder, because the branch was made without --workspace)"
        return failure + cause if self.lacks_workspace and self.workspace else failure

    def confinement(self, host: Host) -> Confinement:
        preset = self.preset
        memory = preset.definition.memory if preset.definition else None
        if memory and preset.branch:  # Filling the memory would write to the source's folder.
            memory = memory.model_copy(update={"snapshot": None})
        return Confinement(
            self.folder(host),
            self.token,
            preset.env,
            any(layer.sandbox for layer in (*host.managed(), *preset.binding_layers)),
            (*host.protected, *map(Path, preset.protected)),
            memory,
        )


@dataclass(slots=True)
class ToolCallSpec:
    """A tool call to make.

    `subjects` are the paths or commands that the permission gate judged. For an MCP tool, `client`
    is the id of the resource that holds the connection, and `listed` are the tools that the server
    has now. `read_only` is true if the call was allowed because commands in it only read. `hooks`
    are the hooks to run after the call. `closings` is the live list of the call's waits that have
    closed, of which the tool may be told the first `closings_to_tell`.
    """

    intent: Intent
    location: EffectLocation
    spec: ToolSpec
    arguments: JsonObject
    idempotency_key: str
    output_schema: JsonObject | None
    subjects: tuple[Subject, ...]
    client: str | None
    listed: tuple[ToolSpec, ...]
    attempt: int
    read_only: bool
    hooks: "HookRunSpec | None"
    closings: Sequence[Closing]
    closings_to_tell: int


@dataclass(slots=True)
class HookRunSpec:
    """Hooks to run before or after a tool call, or at the end of a run."""

    intent: Intent
    location: EffectLocation
    hooks: list[Hook]
    given: HookInput


@dataclass(slots=True)
class ApprovalSpec:
    """A request to put to this engine's approver."""

    intent: Intent
    approval: Approval


@dataclass(slots=True)
class ResourceSpec:
    """A resource to acquire or release.

    `resource` is a copy, because the original keeps changing.
    """

    intent: Intent
    location: EffectLocation
    resource: Resource
    checkout: Checkout | None


@dataclass(slots=True)
class ProviderRunSpec:
    """A task to give an outside provider."""

    intent: Intent
    location: EffectLocation
    spec: ProviderSpec
    prompt: str


EffectSpec: TypeAlias = (
    ModelCallSpec | ProviderRunSpec | ToolCallSpec | HookRunSpec | ApprovalSpec | ResourceSpec
)


@dataclass(slots=True)
class PendingEffects:
    """All the effects that one run is waiting for, and the time at which to advance the run again.

    If `halting` is true, the runner cancels every effect that is not cleanup. `tokens` mark the
    run's processes, which are ended if this engine loses the run.

    `request_at` is the version of the request that the run works on, and `callers` holds the
    context variables of the callers of new requests, by version. `started_by` is the agent's parent
    if that agent's model started it.

    Unless `replaces` is None, `effects` take the place of only those intents, and the run's other
    effects go on as they are.
    """

    root: str
    halting: bool
    effects: list[EffectSpec]
    wake_time: float | None
    tokens: Sequence[str]
    request_at: int
    callers: Mapping[int, contextvars.Context] | None
    started_by: str | None
    replaces: Sequence[Intent] | None


def pending_effects(unit: UnitOfWork, agent: Agent) -> PendingEffects:
    effects = [
        _SPEC_BUILDERS[intent.kind](unit, agent, intent)
        if intent.kind
        else _model_or_tool_call(unit, agent, intent)
        for intent in open_intents(agent, unit.scheduler.calls.changed_since_listing(agent))
        if (intent.kind != "approval" or _asks_here(unit, agent))
        and not awaits_record(agent, intent)
    ]
    held = agent.ledger.held() if agent.ledger.resources else ()
    tokens = [each.id for each in held if each.kind in _PROGRAMS and each.state != "releasing"]
    return PendingEffects(
        agent.root,
        agent.live_run.ending is not None,
        effects,
        None if unit.branches and unit.branches.holds(agent) else next_wake_time(unit, agent),
        tokens,
        agent.request_at,
        unit.scheduler.callers.get(agent.id),
        None if agent.call is None else agent.parent,
        unit.scheduler.calls.note_listing(agent, [spec.intent for spec in effects]),
    )


def _asks_here(unit: UnitOfWork, agent: Agent) -> bool:
    """Whether this engine's own approver is the one to ask about the agent's request."""
    relayed = unit.engine_kind != "program" and agent.open_approval and agent.open_approval.relayed
    return unit.environment.has_approver() and not relayed


def resource_spec(
    unit: UnitOfWork, agent: Agent, resource: Resource, preset: Preset
) -> ResourceSpec:
    lent = agent.borrowed if agent.borrowed and unit.environment.reaches(agent.borrowed) else None
    origin = lent if resource.kind == "worktree" else agent.worktree
    # A worktree is named after the agent that it was made for.
    name = agent.id
    if resource.kind == "worktree":
        name = branches.own_id(preset, agent.ledger.made_by or agent.id)
    location = EffectLocation(
        agent.root, name, agent.label, preset, origin or preset.workspace, resource.id
    )
    run = agent.run.id if agent.run else ""
    intent = Intent(agent.id, run, resource.at, None, "resource")
    return ResourceSpec(intent, location, replace(resource), agent.ledger.checkout)


def _model_or_tool_call(
    unit: UnitOfWork, agent: Agent, intent: Intent
) -> ModelCallSpec | ToolCallSpec:
    turn = agent.open_turn
    preset = unit.preset(agent.root, turn.preset)
    if intent.call is None:
        messages = asked(unit.conversations.of(agent), turn.cut).messages
        return ModelCallSpec(
            intent,
            agent.root,
            agent.label,
            agent.steps,
            agent.attempts,
            toolset_for_request(agent, preset, turn.cut, unit.rules.wording),
            messages,
            len(messages),
            turn.cut,
            "empty" in turn.failures,
        )
    call = turn.running[intent.call]
    assert isinstance(call.arguments, dict)
    spec = toolset_for(agent, preset).named(call.name)
    assert spec is not None
    client = agent.ledger.find("mcp", preset.server(spec.mcp.server)) if spec.mcp else None
    after = [hook for hook in preset.all_hooks if hook.applies("PostToolUse", spec)]
    closings = call.waits.closings if call.waits else ()
    # A tool that has no wait left goes back to work, for which it needs its place again.
    may_go_on = agent.phase.place == "held" or call.is_waiting
    return ToolCallSpec(
        intent,
        _location(agent, preset, only_reads=spec.effect == "read"),
        spec,
        call.arguments,
        _id_of(call, agent, preset),
        agent.output_schema,
        call.judged.subjects if call.judged else (),
        client.id if client else None,
        agent.ledger.listings[client.server.key].tools if client and client.server else (),
        call.attempt,
        bool(call.judged and call.judged.read_only),
        _hook_run(unit, agent, intent, preset, after, spec, call) if after else None,
        closings,
        len(closings) if may_go_on else 0,
    )


def _id_of(call: OpenCall, agent: Agent, preset: Preset) -> str:
    return branches.own_id(preset, call_id(agent.id, agent.steps - 1, call.index))


def _location(agent: Agent, preset: Preset, *, only_reads: bool = False) -> EffectLocation:
    processes = agent.ledger.find("processes") if agent.ledger.resources else None
    workspace, token = agent.worktree or preset.workspace, processes.id if processes else ""
    return EffectLocation(agent.root, agent.id, agent.label, preset, workspace, token, only_reads)


def _hooks(unit: UnitOfWork, agent: Agent, intent: Intent) -> HookRunSpec:
    preset = preset_in_force(unit, agent)
    if (call := agent.due_call) is None:
        return _hook_run(unit, agent, intent, preset, hooks_at_the_end(agent, preset))
    spec = (
        spec_for_request(call.name)
        if preset.outside
        else toolset_for(agent, preset).named(call.name)
    )
    assert spec is not None
    hooks = [hook for hook in preset.all_hooks if hook.applies("PreToolUse", spec)]
    return _hook_run(unit, agent, intent, preset, hooks, spec, call)


def _hook_run(
    unit: UnitOfWork,
    agent: Agent,
    intent: Intent,
    preset: Preset,
    hooks: list[Hook],
    spec: ToolSpec | None = None,
    call: OpenCall | None = None,
) -> HookRunSpec:
    run, reads_transcript = agent.live_run, any(hook.dialect == "claude-code" for hook in hooks)
    messages = unit.conversations.of(agent).messages if reads_transcript else []
    given = HookInput(
        agent.root,
        agent.id,
        preset.definition.name if preset.definition else None,
        preset.strictest_mode,
        messages,
        len(messages),
        tool=spec,
        arguments=call.arguments if call and isinstance(call.arguments, dict) else {},
        call_id=_id_of(call, agent, preset) if call else "",
        text=run.output,
        status=run.ending.status if run.ending else "completed",
        was_sent_back=run.objections > 0,
    )
    return HookRunSpec(intent, _location(agent, preset), hooks, given)


def _approval(unit: UnitOfWork, agent: Agent, intent: Intent) -> ApprovalSpec:
    approval = pending(agent, partial(unit.preset, agent.root))
    assert approval is not None
    return ApprovalSpec(intent, approval)


def _resource(unit: UnitOfWork, agent: Agent, intent: Intent) -> ResourceSpec:
    resource = next(each for each in agent.ledger.held() if each.at == intent.version)
    return resource_spec(unit, agent, resource, preset_in_force(unit, agent))


def _provider_run(unit: UnitOfWork, agent: Agent, intent: Intent) -> ProviderRunSpec:
    preset, prompt = preset_in_force(unit, agent), unit.conversations.of(agent).messages[0].text
    assert preset.outside is not None
    return ProviderRunSpec(intent, _location(agent, preset), preset.outside, prompt)


_SPEC_BUILDERS: dict[str, Callable[[UnitOfWork, Agent, Intent], EffectSpec]] = {
    "hooks": _hooks,
    "approval": _approval,
    "resource": _resource,
    "provider": _provider_run,
}
