"""Starts a child, for a program (`delegate`) or for a tool call (`spawn`).

`spawn` makes every check before it emits the first event, so a refused delegation leaves nothing
behind.
"""

from contextlib import suppress
from itertools import chain, count, takewhile
from typing import Any, Literal, TypeAlias

from pydantic import NonNegativeInt

from .. import ids
from ..aggregates.agent import Agent
from ..errors import (
    AgentStopping,
    DepthExceeded,
    KeyConflict,
    MissingDependency,
    NotAllowed,
    Refusal,
    Unsupported,
)
from ..events import MODES, ONE_SHOT, AgentDescribed, AgentSpawned, ChildAdded, Route, Seed
from ..presets import composition
from ..presets.branching import with_change
from ..presets.preset import Preset
from ..presets.providers import OWN_PROVIDERS, ProviderSpec
from ..values.base import JsonObject, Value
from ..values.definitions import Definition, Isolation
from ..values.judging import forbidding_rule
from ..values.model_settings import overlaid
from ..values.permission_rules import RuleText
from ..values.resources import Placement
from ..values.subjects import Subject
from ..values.tools import McpServer, ToolSpec
from ..values.usage import Budget
from . import branches, budgets, continuations, mail, placement
from .context import DecisionContext, QueryContext
from .stored_presets import read_roster, store_preset

# What a repeated key does if its child has failed: nothing, start again, or resume the child.
RetryFailed: TypeAlias = bool | Literal["resume"]
_SUBAGENT_TOOL = ToolSpec(name="subagent", description="", parameters={}, effect="read")


class Membership(Value):
    """A request that a new child also joins a group. Teams subclass this."""

    def check_admission(self, context: DecisionContext, parent: Agent, name: str) -> None:
        """Raises a `Refusal` unless a child with this name may join."""
        raise NotImplementedError

    def enrol(self, context: DecisionContext, parent: Agent, child: Agent) -> str:
        """Records that the child has joined. Returns the text to put before its first prompt."""
        raise NotImplementedError


class Delegation(Value):
    """A request to start a child. A setting that is None is inherited from the parent.

    When a branch repeats a delegation, `recorded_id` keeps the id that later inputs know it by.
    """

    route: Route
    prompt: mail.Prompt
    label: str
    provider: str = "spawn"
    agent_type: str | None = None
    isolation: Isolation | None = None
    placement: Placement | None = None
    model: str | None = None
    model_settings: JsonObject | None = None
    persona: str | None = None
    tools: tuple[RuleText, ...] | None = None
    max_depth: NonNegativeInt | None = None
    budget: Budget | None = None
    retry_failed: RetryFailed = False
    membership: Membership | None = None
    recorded_id: str | None = None

    def needs(self) -> set[str]:
        """The features that the request uses and that an outside provider cannot offer."""
        wanted = {
            "output schema": self.prompt.output_schema is not None,
            "depth limit": self.max_depth is not None,
            "tool filter": self.tools is not None,
            "persona": self.persona is not None,
            "agent types": self.agent_type is not None,
            "choice of model": self.model is not None,
            "model settings": bool(self.model_settings),
            "attachments": any(part.type == "media" for part in self.prompt.parts),
            "continuation": self.route == "continuable",
            "resuming": self.retry_failed == "resume",
        }
        return {capability for capability, needed in wanted.items() if needed}


def delegate(context: DecisionContext, parent_id: str, request: Delegation) -> Agent:
    """Starts a child for a program. If the request's key was used before, returns that child."""
    parent = context.agent(parent_id)
    if (key := request.prompt.key) is None:
        return spawn(context, parent, _unkeyed_id(context, parent, request), request)
    attempts = attempts_with(context, parent_id, key)
    if attempts:
        _check_repeats(context, context.agent(attempts[0]), request)
        child = context.agent(attempts[-1])
        failed = not child.run and child.result and child.result.status in ("failed", "lost")
        if not (failed and request.retry_failed):
            return child
        if (
            request.retry_failed == "resume"
            and child.route == "continuable"
            and child.turn_ended_at
        ):
            continuations.resume_by_message(context, child, None)
            return child
    child_id = ids.keyed_child_id(parent_id, key, len(attempts) + 1)
    return spawn(context, parent, child_id, request, retry_of=attempts[-1] if attempts else None)


def _unkeyed_id(context: QueryContext, parent: Agent, request: Delegation) -> str:
    """The id for a child without a key. Only in a branch can the usual id be taken already."""
    if not context.lineage(parent.id)[0].in_branch:
        return ids.child_id(parent.id, parent.children + 1)
    usual = (ids.child_id(parent.id, ordinal) for ordinal in count(parent.children + 1))
    return next(
        each for each in chain([request.recorded_id], usual) if each and not context.find(each)
    )


def own_model(context: QueryContext, parent_id: str, key: str | None) -> str | None:
    """The name of the model of the child that has this key, if there is such a child."""
    for child in map(context.agent, attempts_with(context, parent_id, key)[-1:] if key else ()):
        return context.preset(child.root, child.preset).model
    return None


def attempts_with(context: QueryContext, parent_id: str, key: str) -> list[str]:
    """The ids of the children that were started with this key. Each retry adds one."""
    return list(takewhile(context.find, (ids.keyed_child_id(parent_id, key, n) for n in count(1))))


def spawn(
    context: DecisionContext,
    parent: Agent,
    child_id: str,
    request: Delegation,
    *,
    call: int | None = None,
    retry_of: str | None = None,
) -> Agent:
    """Checks a request, composes the child's preset, and emits the events that start the child.

    If the parent's model or tool is delegating, `call` is the index of the tool call. Accepting the
    child's prompt also starts the child's first run.
    """
    inherited = context.preset(
        parent.root, parent.preset if call is None else parent.open_turn.preset
    )
    if request.membership:
        request.membership.check_admission(context, parent, request.label)
    outside = _outside_provider(inherited, request)
    definition = definition_for(context, parent, inherited, request.agent_type)
    check_limits(context, parent, inherited, request.max_depth)
    if outside:
        preset = composition.for_outside(inherited, outside, context.environment.managed())
    else:
        listings = branches.listings_for_child(context, parent, inherited)
        # If a tool's code starts the child, the servers have listed in the root's stream.
        if call is not None and request.prompt.key:
            listings = listings | context.agent(parent.root).ledger.listings
        preset = composition.for_child(inherited, definition, request.tools, listings)
        cap = None if request.max_depth is None else min(request.max_depth, preset.max_depth)
        preset = preset.with_changes(model=request.model, persona=request.persona, max_depth=cap)
        if request.model_settings:
            settings = overlaid(preset.model_settings, request.model_settings)
            preset = preset.with_changes(model_settings=settings)
    if inherited.branch:
        preset, request = _as_changed(context, parent.root, child_id, preset, request)
    else:
        preset = preset.with_changes(placement=request.placement)
    isolation = request.isolation or (definition.isolation if definition else None)
    if isolation and preset.workspace is None:
        raise Unsupported("a worktree is made from a workspace, and this tree has none")
    check_runnable(context, parent, preset, request.budget)
    of_header, of_message = _from_earlier_attempt(context, request, retry_of)

    if preset is not inherited:
        preset = context.environment.as_recorded(parent.root, preset)
        store_preset(context, context.agent(parent.root), preset)
    # A teammate has many turns that answer no request, so its type gives it no output schema.
    prompt = request.prompt.for_type(None if request.membership else definition)
    # If the parent has ended no turn, version 1 is its header, which leads to the history that the
    # parent itself was forked from.
    seed = Seed(
        stream=parent.id,
        version=max(parent.turn_ended_at, 1),
        replaced_at=parent.replaced_by_turn_end,
    )
    header = AgentSpawned(
        parent=parent.id,
        depth=parent.depth + 1,
        ordinal=parent.children + 1,
        route=request.route,
        preset=preset.id,
        step=None if call is None else parent.steps - 1,
        call=call,
        key=prompt.key,
        retry_of=retry_of,
        workspace=parent.worktree,
        workspace_branch=parent.worktree_branch if preset.briefing else None,
        seed=of_header.get("seed", seed if request.provider == "fork" else None),
        worktree=of_header.get("worktree"),
    )
    descriptor = AgentDescribed(
        label=request.label,
        mode=MODES[request.route],
        provider=request.provider,
        placement=preset.placement,
        agent_type=definition.name if definition else None,
        isolation=isolation,
    )
    child = create_child(context, parent, child_id, header, descriptor)
    prefaces = [definition.initial_prompt if definition else None]
    if preset.briefing and child.is_fork:
        prefaces.insert(0, preset.briefing.as_fork)
    if request.membership:
        prefaces.append(request.membership.enrol(context, parent, child))
    preface = "\n\n".join(filter(None, prefaces)) or None
    fields = of_message or {"parts": prompt.parts, "preface": preface}
    fields = fields | {"output_schema": prompt.output_schema, "traceparent": prompt.traceparent}
    mail.accept(context, child, "prompt", parent.id, **fields)
    if request.budget:
        budgets.set_budget(context, child, request.budget)
    return child


def _as_changed(
    context: QueryContext, root: str, child_id: str, preset: Preset, request: Delegation
) -> tuple[Preset, Delegation]:
    """The preset and the request of a branch's child, with the user's change to it, if any."""
    if (change := branches.change_for(context, root, child_id, request.label)) is None:
        return preset, request
    if change.prompt is not None:
        parts = mail.with_text(request.prompt.parts, change.prompt)
        prompt = request.prompt.model_copy(update={"parts": parts})
        request = request.model_copy(update={"prompt": prompt})
    return preset if preset.outside else with_change(preset, change), request


def create_child(
    context: DecisionContext,
    parent: Agent,
    child_id: str,
    header: AgentSpawned,
    descriptor: AgentDescribed,
) -> Agent:
    """Emits the events with which a child exists. The child has no prompt yet."""
    child = Agent(child_id, parent.root)
    added = ChildAdded(
        child=child_id,
        ordinal=header.ordinal,
        route=header.route,
        call=header.call,
        by_tool=header.call is not None and header.key is not None,
    )
    context.emit(parent, added)
    context.emit(child, header)
    context.emit(child, descriptor)
    return child


def _from_earlier_attempt(
    context: QueryContext, request: Delegation, retry_of: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Does as `continuations.next_attempt`, or gives no fields if the child starts afresh."""
    if retry_of and request.retry_failed == "resume" and request.route in ONE_SHOT:
        of_header, of_message = continuations.next_attempt(context, context.agent(retry_of))
        if of_message["resumes"]:
            return of_header, of_message
    return {}, {}


def definition_for(
    context: QueryContext, parent: Agent, preset: Preset, agent_type: str | None
) -> Definition | None:
    """The agent type's definition, from the parent's roster.

    An unknown or denied type is refused.
    """
    if agent_type is None:
        return None
    definition = read_roster(context, parent.root, preset).named(agent_type)
    subjects = [Subject(text=definition.name)]
    if rule := forbidding_rule(preset.binding_layers, _SUBAGENT_TOOL, subjects):
        raise NotAllowed(f"the agent type {definition.name} is not allowed: {rule}")
    return definition


def servers_to_discover(
    context: QueryContext, parent: Agent, preset: Preset, agent_type: str | None
) -> tuple[McpServer, ...]:
    """The MCP servers that must list their tools before a child of this type can be created.

    There are none if the child will be refused anyway.
    """
    with suppress(Refusal):
        if definition := definition_for(context, parent, preset, agent_type):
            check_limits(context, parent, preset, None)
            servers = composition.servers_of(definition, preset)
            return branches.unlisted(context, parent, preset, servers)
    return ()


def servers_for_program(
    context: QueryContext, root: str, request: Delegation
) -> tuple[McpServer, ...]:
    """Does as `servers_to_discover` for a program's request, unless its key already has a child."""
    key, parent = request.prompt.key, context.agent(root)
    if key and not request.retry_failed and attempts_with(context, root, key):
        return ()
    return servers_to_discover(
        context, parent, context.preset(root, parent.preset), request.agent_type
    )


def _outside_provider(inherited: Preset, request: Delegation) -> ProviderSpec | None:
    if request.provider in OWN_PROVIDERS:
        return None
    known = {spec.name: spec for spec in inherited.providers}
    if request.provider not in known:
        names = ", ".join((*OWN_PROVIDERS, *known))
        raise Unsupported(f"there is no provider {request.provider!r}; there are: {names}")
    if lacking := request.needs():
        raise Unsupported(f"provider {request.provider!r} has no {', '.join(sorted(lacking))}")
    return known[request.provider]


def check_limits(
    context: QueryContext, parent: Agent, inherited: Preset, max_depth: int | None
) -> None:
    """Refuses a child that would be too deep, is below a stop, or has no budget left."""
    cap = inherited.max_depth if max_depth is None else min(max_depth, inherited.max_depth)
    if parent.depth >= cap:
        raise DepthExceeded(f"a child would be at depth {parent.depth + 1}, and max_depth is {cap}")
    lineage = context.lineage(parent.id)
    if any(holder.stopping for holder in lineage):
        raise AgentStopping(f"agent {parent.id} is being stopped and starts no more children")
    budgets.check_spending(lineage, context.now)
    budgets.check_room(lineage, new_agent=True)


def check_runnable(
    context: QueryContext, parent: Agent, preset: Preset, budget: Budget | None
) -> None:
    """Refuses a child whose model or tools are missing, or whose cost budget cannot be enforced."""
    if missing := placement.missing_to_place(context, parent.root, preset):
        raise MissingDependency(f"this engine cannot run the child: it lacks {'; '.join(missing)}")
    if preset.model is None and preset.outside is None:
        raise MissingDependency(
            "the child has no model: pass model= to open(), root() or this call"
        )
    above = [each.budget for each in context.lineage(parent.id)]
    budgets.check_enforceable(context, parent.root, preset, budget, *above)


def _check_repeats(context: QueryContext, child: Agent, request: Delegation) -> None:
    """Raises `KeyConflict` unless the request is the same as the one that started this child."""
    if child.route != request.route:
        raise KeyConflict(f"this key was used before for a {child.route} child")
    teammate = child.label if child.phase.team != "outsider" else None
    if teammate != (request.label if request.membership else None):
        raise KeyConflict(f"this key was used before for {teammate or 'a child outside the team'}")
    definition = None
    if child.agent_type and not teammate:
        first = context.preset(child.root, child.preset).definition
        parent = context.preset(child.root, context.agent(child.root).preset)
        now = read_roster(context, child.root, parent).definitions
        definition = next((each for each in now if first and each.key == first.key), first)
    request.prompt.check_repeats(continuations.first_message(context, child.id), definition)
