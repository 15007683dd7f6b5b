"""Checks a program's request for a child, and passes the request to the engine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, cast, get_args

from ..adapters.models.connect import ModelLike
from ..domain.decisions.delegation import Delegation, Membership, RetryFailed
from ..domain.errors import Unsupported, validating
from ..domain.events import Route
from ..domain.values.definitions import Isolation
from ..domain.values.resources import Placement
from ..domain.values.usage import Budget
from ..engine.inputs.catalog import Catalog
from ..engine.ports import Model
from ..engine.runtime import Runtime
from .agent_types import AgentType, type_name
from .arguments import Inputs, PromptLike, ToolLike, tool_names

DEFAULT_LABEL_CHARACTERS = 40


class OptionsOfAnyType(TypedDict, total=False):
    """All of `ChildOptions` but `agent_type`, whose own type an overload can then make use of."""

    label: str | None
    provider: str | None
    placement: Placement | None
    isolation: str | None
    model: ModelLike | None
    model_settings: Mapping[str, Any] | None
    persona: str | None
    tools: Iterable[ToolLike] | None
    max_depth: int | None
    budget: Budget | None
    key: str | None
    retry_failed: RetryFailed


class ChildOptions(OptionsOfAnyType, total=False):
    """The options of `Root.delegate`, `Root.start_job` and `Root.spawn`.

    The child inherits its parent's settings, except where an option that is not None changes them.

    - `label` is a name for people to read. The default is the start of the prompt.
    - `agent_type` is an `AgentType` that `open` was given, or the name of any definition.
    - `provider` is `"spawn"` (the default), `"fork"` or the name of an outside provider.
    - `placement` is where the child runs: `"local"`, `"process"`, `"pane"` or `"remote"`.
    - `isolation="worktree"` gives the child its own git worktree.
    - `model` is a model to use instead of the parent's.
    - `model_settings` are laid over the parent's and the agent type's. None removes a setting.
    - `persona` is text that is added to the instructions that the child inherits.
    - `tools` says which of the parent's tools the child keeps, including Retinue's own tools.
    - `max_depth` is the greatest depth that the child's subtree may reach, counted from the root.
      It cannot raise the parent's limit.
    - `budget` limits the child's subtree.
    - `key` makes the call idempotent: a repeated call finds the same child.
    - `retry_failed`, together with a `key`, starts a new attempt if the last attempt failed. With
      True, that attempt starts again from the prompt, and so **repeats the tool calls** that had
      succeeded. With `"resume"`, it goes on from the last step, and repeats nothing.
    """

    agent_type: str | AgentType[Any] | None


@dataclass(frozen=True, slots=True)
class Child:
    """A background child, as `Root.start_job`, `Root.spawn` and `Team.spawn_teammate` return it.

    Pass its `id` to the root's methods, such as `wait`, `send_message` and `stop`.
    """

    id: str
    label: str


@dataclass(frozen=True, slots=True)
class Children:
    """Starts the children of one root, on behalf of the root's `Root` and `Team` handles."""

    root_id: str
    runtime: Runtime
    inputs: Inputs

    async def start(
        self,
        route: Route,
        prompt: PromptLike,
        output_type: Any,
        options: ChildOptions,
        membership: Membership | None = None,
    ) -> Child:
        """Commits a new child, or finds the child that has the same key, and does not wait for it.

        `membership` makes the child a teammate.
        """
        request, model = await delegation_for(
            self.inputs, self.runtime.catalog, route, prompt, output_type, options, membership
        )
        child_id = await self.runtime.commands.delegate(self.root_id, request, model)
        return Child(child_id, request.label)


async def delegation_for(
    inputs: Inputs,
    catalog: Catalog,
    route: Route,
    prompt: PromptLike,
    output_type: Any,
    options: ChildOptions,
    membership: Membership | None = None,
) -> tuple[Delegation, Model | None]:
    """Checks a request for a child. Also returns the child's model, if that is an object."""
    _check_options(options)
    sanitizer = inputs.sanitizer
    request = inputs.prompt(prompt, output_type, options.get("key"))
    label, model = options.get("label"), options.get("model")
    persona, tools = options.get("persona"), options.get("tools")
    if label is None:
        text = next((part.text for part in request.parts if part.type == "text"), "attachment")
        label = (
            " ".join(text[: 4 * DEFAULT_LABEL_CHARACTERS].split())[:DEFAULT_LABEL_CHARACTERS]
            or "child"
        )
    connected = None if model is None else await inputs.model(model)
    if connected and isinstance(model, str):
        catalog.share(connected)
    with validating():
        delegation = Delegation(
            route=route,
            prompt=request,
            label=sanitizer.name(label, "label"),
            provider=options.get("provider") or "spawn",
            agent_type=type_name(options.get("agent_type")),
            isolation=cast("Isolation | None", options.get("isolation")),
            placement=options.get("placement"),
            model=model if isinstance(model, str) else None,
            model_settings=inputs.model_settings(options.get("model_settings")),
            persona=None if persona is None else sanitizer.text(persona, "persona"),
            tools=None if tools is None else tool_names(tools),
            max_depth=options.get("max_depth"),
            budget=options.get("budget"),
            retry_failed=options.get("retry_failed", False),
            membership=membership,
        )
    return delegation, None if isinstance(model, str) else connected


def _check_options(options: ChildOptions) -> None:
    if unknown := options.keys() - ChildOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (placement := options.get("placement")) not in (None, *(known := get_args(Placement))):
        raise Unsupported(f"there is no placement {placement!r}; there are: {', '.join(known)}")
    if (isolation := options.get("isolation")) not in (None, "worktree"):
        raise Unsupported(f'there is no isolation {isolation!r}; there is "worktree"')
