"""Starting a child: every check comes before the first event."""

from itertools import count, takewhile

from pydantic import NonNegativeInt

from . import budgets, ids, mail
from .agent import Agent
from .errors import (
    AgentStopping,
    DepthExceeded,
    KeyConflict,
    MissingDependency,
    NotAllowed,
    Unsupported,
)
from .events import MODES, AgentDescribed, AgentSpawned, ChildAdded, MessageAccepted, Route, Seed
from .presets import Preset
from .roots import store_preset
from .tools import ToolSpec
from .tree import Tree
from .usage import Budget
from .values import Value

CAPABILITIES = frozenset({"output schema", "depth limit", "tool filter", "persona", "continuation"})
PROVIDERS = {"spawn": CAPABILITIES, "fork": CAPABILITIES}
# A child's stream begins with its header, its descriptor and its first message.
FIRST_MESSAGE = 3


class Delegation(Value):
    """A request for a child. What is None is inherited from the parent."""

    route: Route
    prompt: mail.Prompt
    label: str
    provider: str = "spawn"
    model: str | None = None
    persona: str | None = None
    tools: tuple[str, ...] | None = None
    max_depth: NonNegativeInt | None = None
    budget: Budget | None = None
    retry_failed: bool = False

    def needs(self) -> set[str]:
        wanted = {
            "output schema": self.prompt.output_schema is not None,
            "depth limit": self.max_depth is not None,
            "tool filter": self.tools is not None,
            "persona": self.persona is not None,
            "continuation": self.route == "continuable",
        }
        return {capability for capability, needed in wanted.items() if needed}


def delegate(tree: Tree, parent_id: str, request: Delegation) -> Agent:
    """A program's own delegation. A repeated key finds the child that it made before."""
    parent = tree.agent(parent_id)
    if (key := request.prompt.key) is None:
        return spawn(tree, parent, ids.child_id(parent.id, parent.children + 1), request)
    attempts = _attempts(tree, parent_id, key)
    if attempts:
        child = tree.agent(attempts[-1])
        _check_repeats(tree, child, request)
        failed = not child.run and child.result and child.result.status in ("failed", "lost")
        if not (failed and request.retry_failed):
            return child
    child_id = ids.keyed_child_id(parent_id, key, len(attempts) + 1)
    return spawn(tree, parent, child_id, request, retry_of=attempts[-1] if attempts else None)


def own_model(tree: Tree, parent_id: str, key: str | None) -> str | None:
    """The name of the model that the child with this key was started with, if there is one."""
    for child in map(tree.agent, _attempts(tree, parent_id, key)[-1:] if key else ()):
        return tree.preset(child.root, child.preset).model
    return None


def _attempts(tree: Tree, parent_id: str, key: str) -> list[str]:
    return list(takewhile(tree.find, (ids.keyed_child_id(parent_id, key, n) for n in count(1))))


def spawn(
    tree: Tree,
    parent: Agent,
    child_id: str,
    request: Delegation,
    *,
    call: int | None = None,
    retry_of: str | None = None,
) -> Agent:
    """`call` is the index of the parent's tool call, when its model is the one delegating."""
    inherited = tree.preset(parent.root, parent.preset if call is None else parent.open_turn.preset)
    preset = _narrowed(inherited, request)
    _check_provider(tree, request)
    _check_admission(tree, parent, preset, request.budget)

    if preset is not inherited:
        store_preset(tree, tree.agent(parent.root), preset)
    route, prompt, ordinal = request.route, request.prompt, parent.children + 1
    # With no turn ended, the header still leads to what the parent itself was forked from.
    seed = Seed(stream=parent.id, version=max(parent.turn_ended_at, 1))
    child = Agent(child_id, parent.root)
    tree.emit(parent, ChildAdded(child=child_id, ordinal=ordinal, route=route, call=call))
    header = AgentSpawned(
        parent=parent.id,
        depth=parent.depth + 1,
        ordinal=ordinal,
        route=route,
        preset=preset.id,
        call=call,
        key=prompt.key,
        retry_of=retry_of,
        seed=seed if request.provider == "fork" else None,
    )
    tree.emit(child, header)
    descriptor = AgentDescribed(label=request.label, mode=MODES[route], provider=request.provider)
    tree.emit(child, descriptor)
    mail.accept(
        tree, child, "prompt", parent.id, parts=prompt.parts, output_schema=prompt.output_schema
    )
    if request.budget:
        budgets.set_budget(tree, child, request.budget)
    return child


def _narrowed(preset: Preset, request: Delegation) -> Preset:
    return preset.but(
        model=request.model,
        persona=request.persona,
        tools=None if request.tools is None else _filtered(preset.tools, request.tools),
        max_depth=None if request.max_depth is None else min(request.max_depth, preset.max_depth),
    )


def _filtered(tools: tuple[ToolSpec, ...], names: tuple[str, ...]) -> tuple[ToolSpec, ...]:
    """The named tools, and the two by which a child answers its parent."""
    available = [spec.name for spec in tools]
    if unknown := [name for name in names if name not in available]:
        raise NotAllowed(
            f"a child cannot have a tool that its parent lacks: {', '.join(unknown)}"
            f" (the parent has {', '.join(available)})"
        )
    answering = ("report", "structured_output")
    return tuple(spec for spec in tools if spec.name in names or spec.builtin in answering)


def _check_provider(tree: Tree, request: Delegation) -> None:
    if request.provider not in tree.providers:
        known = ", ".join(tree.providers)
        raise Unsupported(f"there is no provider {request.provider!r}; there are: {known}")
    if lacking := request.needs() - tree.providers[request.provider]:
        raise Unsupported(f"provider {request.provider!r} has no {', '.join(sorted(lacking))}")


def _check_admission(tree: Tree, parent: Agent, preset: Preset, budget: Budget | None) -> None:
    if parent.depth >= preset.max_depth:
        raise DepthExceeded(
            f"a child would be at depth {parent.depth + 1}, and max_depth is {preset.max_depth}"
        )
    lineage = tree.lineage(parent.id)
    if any(holder.closed for holder in lineage):
        raise AgentStopping(f"agent {parent.id} is being stopped and starts no more children")
    budgets.check_spending(lineage, tree.now)
    budgets.check_room(lineage, new_agent=True)
    if missing := tree.missing(parent.root, preset):
        raise MissingDependency(f"this engine cannot run the child: it lacks {'; '.join(missing)}")
    budgets.check_enforceable(tree, parent.root, preset, budget, *[each.budget for each in lineage])


def _check_repeats(tree: Tree, child: Agent, request: Delegation) -> None:
    if child.route != request.route:
        raise KeyConflict(f"this key was used before for a {child.route} child")
    if isinstance(first := tree.event(child.id, FIRST_MESSAGE), MessageAccepted):
        request.prompt.check_repeats(first)
