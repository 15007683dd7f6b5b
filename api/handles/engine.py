"""Defines `Engine`, the handle that `retinue.open` yields and from which a program gets roots."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..adapters.config.merge_policies import over
from ..adapters.models.connect import ModelLike
from ..domain.decisions import external_loop
from ..domain.decisions.root_settings import RootSettings
from ..domain.decisions.tool_calls import approvals
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.decisions.waits import last_result
from ..domain.errors import NotFound, validating
from ..domain.events import OPERATOR
from ..domain.presets.preset import Preset
from ..domain.values.authority import Policy
from ..domain.values.messages import truncate
from ..domain.values.resources import Placement
from ..domain.values.results import DIAGNOSTIC_BYTES, Result
from ..domain.values.tools import ToolSpec
from ..domain.values.usage import Budget
from ..engine.commit.store_view import StoreView
from ..engine.recovery.orphans import Orphan
from ..engine.runtime import Runtime
from ..projections.views.approvals import pending_approvals
from ..projections.views.erasures import Erasure
from .arguments import Inputs, ToolLike, as_id, as_tools
from .root import Root


@dataclass(frozen=True, slots=True)
class Recovery:
    """The outcome of `Engine.recover`.

    `results` holds the results of the recovered roots. For a root that had no run of its own, it
    holds the results of the root's recovered children instead.

    `skipped` lists the runs that this engine could not continue, and therefore left unchanged. Each
    entry has `agent_id`, `root_id`, `label`, `run_id` and `reason`.
    """

    results: tuple[Result[Any], ...]
    skipped: tuple[Orphan, ...]


class Engine:
    """A program's handle on a running engine, which runs agents on one store.

    Get an `Engine` from `async with retinue.open(...)`, and do not construct it yourself. Call
    `root` to get the `Root` through which you give agents work. The engine is closed when the block
    ends, and cannot be used after that.
    """

    def __init__(
        self,
        runtime: Runtime,
        inputs: Inputs,
        defaults: RootSettings,
        configured: Policy | None,
        root_opened: Callable[[Preset], None],
    ) -> None:
        self._runtime, self._inputs, self._defaults = runtime, inputs, defaults
        self._configured_policy, self._root_opened = configured, root_opened

    async def root(
        self,
        name: str,
        *,
        instructions: str | None = None,
        model: ModelLike | None = None,
        tools: Iterable[ToolLike] | None = None,
        policy: Policy | None = None,
        agent_type: str | None = None,
        budget: Budget | None = None,
        metadata: Mapping[str, Any] | None = None,
        max_depth: int | None = None,
        placement: Placement | None = None,
        team: bool | None = None,
        coordinator: bool | None = None,
        create: bool = True,
        model_settings: Mapping[str, Any] | None = None,
    ) -> Root:
        """Returns the `Root` with this name, and creates the root if it does not exist.

        If the root exists, this call reopens it and recovers its tree. With `create=False`, an
        unknown name raises `NotFound`. A malformed setting raises `InvalidInput`.

        A setting that you pass here or to `open` applies from the root's next turn. A setting that
        you pass to neither keeps its stored value. Existing children keep the preset that they were
        started with.

        - `instructions`, `model`, `tools` and `policy` configure the root's own agent.
        - `model_settings` are laid over the engine's and the agent type's.
        - `agent_type` names a definition for the root.
        - `budget` limits the whole tree, and `max_depth` limits how deep the tree may grow.
        - `metadata` is a JSON object that tools can read as `Context.metadata`.
        - `placement` says where children run.
        - `team` lets the root lead a team, and `coordinator` makes it a root that only delegates.
        """
        sanitizer = self._inputs.sanitizer
        sanitizer.verbatim(name, "a root's name")
        if agent_type is not None:
            roster = self._defaults.roster_or(None)
            model = model or roster.named(sanitizer.name(agent_type, "agent_type")).model
        own_model = None if model is None else await self._inputs.model(model)
        own_tools = None if tools is None else as_tools(tools)
        given = {
            "instructions": instructions and sanitizer.text(instructions, "instructions"),
            "model": own_model and own_model.name,
            "tools": None
            if own_tools is None
            else [sanitizer.spec(tool.spec) for tool in own_tools],
            "metadata": None if metadata is None else sanitizer.json_object(metadata, "metadata"),
            "own_model_settings": self._inputs.model_settings(model_settings),
            "max_depth": max_depth,
            "placement": placement,
            "team": team,
            "coordinator": coordinator,
            "agent_type": agent_type,
            "policy": policy and over(self._configured_policy, self._inputs.policy(policy)),
        }
        with validating():
            changes = {key: value for key, value in given.items() if value is not None}
            settings = RootSettings.model_validate(dict(self._defaults) | changes)
            budget = None if budget is None else Budget.model_validate(budget)
        root_id = await self._runtime.commands.open_root(
            name, settings, budget, own_model, own_tools or (), create=create
        )

        def opened(view: StoreView) -> tuple[Preset, Mapping[str, ToolSpec]]:
            preset = view.preset(root_id, view.agent(root_id).preset)
            return preset, external_loop.tools(view, root_id)

        preset, specs = await self._runtime.query(opened)
        self._root_opened(preset)
        return Root(root_id, name, self._runtime, self._inputs, specs.values())

    async def recover(self) -> Recovery:
        """Continues every run that has no live engine, and returns when that work is done.

        The `Recovery` holds the results, and lists the runs that this engine could not continue.
        """
        runtime = self._runtime
        orphans = await runtime.recoverer.survey()
        trees = dict.fromkeys(orphan.root_id for orphan in orphans if not orphan.reason)
        before = await runtime.query(lambda view: {root: last_result(view, root) for root in trees})
        orphans = await runtime.recoverer.recover()
        for root in trees:
            await runtime.waits.until_idle(root)

        def results(view: StoreView) -> Iterator[Result[Any] | None]:
            for root in trees:
                if (result := last_result(view, root)) != before[root]:
                    yield result
                else:
                    # A root that a program drives has no run of its own, so the results of its
                    # children are returned instead.
                    children = [
                        o.agent_id for o in orphans if view.directory.get(o.agent_id).parent == root
                    ]
                    yield from (last_result(view, child) for child in children)

        ended = await runtime.query(lambda view: tuple(filter(None, results(view))))
        return Recovery(ended, tuple(orphan for orphan in orphans if orphan.reason))

    async def approvals(self, root: Root | str | None = None) -> list[Approval]:
        """Returns the tool calls and teammates' plans that are waiting for approval.

        `root` is a `Root`, a name or an id, and limits the list to that tree. Without it, the list
        covers the whole store. Raises `NotFound` if there is no such root.
        """
        return await self._runtime.query(
            lambda view: pending_approvals(
                view.store, None if root is None else _find_root_id(root, view)
            )
        )

    async def approve(
        self,
        id: str,
        *,
        by: str = OPERATOR,
        reason: str | None = None,
        always: bool = False,
    ) -> None:
        """Approves the tool call or plan whose `Approval` has this id.

        The log records `by` and `reason` with the answer. With `always`, later calls of the same
        tool in the same tree are allowed too. For `Bash`, that covers only the exact same command,
        and it never covers a call that the managed policy asks about.

        Raises `NotFound` if there is no such request, and `ApprovalSettled` if the request has
        already been answered or its deadline has passed.
        """
        await self._answer(id, by, reason, approved=True, always=always)

    async def deny(self, id: str, *, by: str = OPERATOR, reason: str | None = None) -> None:
        """Denies the tool call or plan whose `Approval` has this id.

        The log records `by` and `reason` with the answer. Raises `NotFound` if there is no such
        request, and `ApprovalSettled` if the request has already been answered or its deadline has
        passed.
        """
        await self._answer(id, by, reason, approved=False)

    async def erase(
        self, root: Root | str, *, by: str = OPERATOR, reason: str | None = None
    ) -> Erasure:
        """Permanently removes the content of a tree, and returns an `Erasure` that records this.

        `root` is a `Root`, a name or an id. `by` and `reason` stay in the log, so do not put in
        them anything that must be erased.

        Raises `StillRunning` if any agent of the tree has a run, `NotFound` if there is no such
        root, and `InvalidInput` if the id belongs to a child.
        """
        return await self._runtime.commands.erase(
            partial(_find_root_id, root), *self._sanitize_by_and_reason(by, reason)
        )

    async def _answer(
        self, approval_id: str, by: str, reason: str | None, *, approved: bool, always: bool = False
    ) -> None:
        answer = approvals.ApprovalAnswer(
            approved, *self._sanitize_by_and_reason(by, reason), bool(always)
        )
        await self._runtime.commands.answer(as_id(approval_id), answer)

    def _sanitize_by_and_reason(self, by: str, reason: str | None) -> tuple[str, str | None]:
        sanitizer = self._inputs.sanitizer
        reason = (
            None if reason is None else truncate(sanitizer.text(reason, "reason"), DIAGNOSTIC_BYTES)
        )
        return sanitizer.name(by, "by"), reason


def _find_root_id(root: Root | str, view: StoreView) -> str:
    """Returns the id of a root that is given as a `Root`, an id or a name."""
    name = root.id if isinstance(root, Root) else as_id(root)
    if entry := view.directory.find(name) or view.root_named(name):
        return entry.id
    raise NotFound(f"there is no root {name[:80]!r}")
