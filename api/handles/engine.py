"""What `retinue.open` gives a program: an engine, from which it gets its roots."""

from collections.abc import Iterable, Iterator, Mapping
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
from ..domain.values.authority import Policy
from ..domain.values.messages import truncate
from ..domain.values.resources import Placement
from ..domain.values.results import DIAGNOSTIC_BYTES, Result
from ..domain.values.usage import Budget
from ..engine.commit.store_view import StoreView
from ..engine.recovery.orphans import Orphan
from ..engine.runtime import Runtime
from ..projections.views.approvals import pending_approvals
from ..projections.views.erasures import Erasure
from .arguments import Inputs, ToolLike, as_id, as_tools
from .recorded_steps import Recorder
from .root import Root


@dataclass(frozen=True, slots=True)
class Recovery:
    """The results of the roots whose trees were finished, and the runs that were left untouched."""

    results: tuple[Result[Any], ...]
    skipped: tuple[Orphan, ...]


class Engine:
    """Made by `retinue.open`."""

    def __init__(
        self,
        runtime: Runtime,
        inputs: Inputs,
        defaults: RootSettings,
        configured_policy: Policy | None,
    ) -> None:
        self._runtime, self._inputs, self._defaults = runtime, inputs, defaults
        self._configured_policy, self._recorder = configured_policy, Recorder(runtime)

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
    ) -> Root:
        """Creates the root of this name, or reopens it and recovers its tree.

        A setting that is given takes effect from the root's next turn. One that neither this call
        nor `open` gives stays as it was stored.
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
        specs = await self._runtime.query(lambda view: external_loop.tools(view, root_id))
        return Root(root_id, name, self._runtime, self._inputs, specs.values(), self._recorder)

    async def recover(self) -> Recovery:
        """Continues every run that has no live engine, and returns when that work is done."""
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
                else:  # A root that a program drives has no run, so its children stand for it.
                    children = [
                        o.agent_id for o in orphans if view.directory.get(o.agent_id).parent == root
                    ]
                    yield from (last_result(view, child) for child in children)

        ended = await runtime.query(lambda view: tuple(filter(None, results(view))))
        return Recovery(ended, tuple(orphan for orphan in orphans if orphan.reason))

    async def approvals(self, root: Root | str | None = None) -> list[Approval]:
        """The calls and plans that wait for an answer: all, or those of a root, name or id."""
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
        """With `always`, the like of the call needs no approval in its tree from now on."""
        await self._answer(id, by, reason, approved=True, always=always)

    async def deny(self, id: str, *, by: str = OPERATOR, reason: str | None = None) -> None:
        await self._answer(id, by, reason, approved=False)

    async def erase(
        self, root: Root | str, *, by: str = OPERATOR, reason: str | None = None
    ) -> Erasure:
        """Removes for good the content of a tree that has no run. `by` and `reason` stay."""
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
    """The id of a root that is given as itself, by its id or by its name."""
    name = root.id if isinstance(root, Root) else as_id(root)
    if entry := view.directory.find(name) or view.root_named(name):
        return entry.id
    raise NotFound(f"there is no root {name[:80]!r}")
