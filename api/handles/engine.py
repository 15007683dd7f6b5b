"""Defines `Engine`, the handle that `retinue.open` yields and from which a program gets roots."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from ..adapters.config.paths import as_path
from ..adapters.evidence.signing import read_private_key
from ..adapters.models.connect import ModelLike
from ..domain.decisions import external_loop
from ..domain.decisions.questions import Question
from ..domain.decisions.tool_calls import approvals
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.decisions.waits import last_result
from ..domain.errors import InvalidInput, NotFound
from ..domain.events import OPERATOR
from ..domain.events.codec import timestamp
from ..domain.values.ages import as_age
from ..domain.values.authority import Policy
from ..domain.values.messages import truncate
from ..domain.values.resources import Placement
from ..domain.values.results import DIAGNOSTIC_BYTES, Result
from ..domain.values.usage import Budget
from ..engine.commit.store_view import StoreView
from ..engine.health import Health
from ..engine.recovery.orphans import Orphan
from ..projections.directory.entries import AgentRow, metadata_pairs
from ..projections.tables import PAGE, RootSelection
from ..projections.views.approvals import pending_approvals
from ..projections.views.erasures import Erasure
from ..projections.views.questions import open_questions
from ..projections.views.roots import path_of_root, select_roots
from . import outside_input
from .agent_types import AgentType, type_name
from .archiving import Archived, ArchivePlan, Archiver
from .arguments import ToolLike, as_id, as_time, check_limit, seconds
from .root import Root
from .root_opener import RootOpener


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

    def __init__(self, opener: RootOpener) -> None:
        self._opener, self._runtime, self._inputs = opener, opener.runtime, opener.inputs

    async def root(
        self,
        name: str,
        *,
        instructions: str | None = None,
        model: ModelLike | None = None,
        tools: Iterable[ToolLike] | None = None,
        policy: Policy | None = None,
        agent_type: str | AgentType[Any] | None = None,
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
        started with. With `create=False`, the settings of `open` never replace those that were
        passed here for this root, and the `deny` and `ask` rules of `open` bind beside its policy.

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
        of_type = type_name(agent_type)
        given = {
            "instructions": instructions and sanitizer.text(instructions, "instructions"),
            "metadata": None if metadata is None else sanitizer.json_object(metadata, "metadata"),
            "own_model_settings": self._inputs.model_settings(model_settings),
            "max_depth": max_depth,
            "placement": placement,
            "team": team,
            "coordinator": coordinator,
            "agent_type": None if of_type is None else sanitizer.name(of_type, "agent_type"),
            "policy": self._inputs.policy(policy),
        }
        root_id = await self._opener.open(name, given, model, tools, budget, create=create)
        return await self._runtime.query_beside_a_write(root_id, partial(self._handle, root_id))

    async def find(self, root: str) -> Root:
        """Returns the `Root` that has this name or id, exactly as it is stored.

        This writes nothing, recovers nothing and does not call `for_root`. Raises `NotFound` if
        there is no such root.
        """
        name = as_id(root)

        def look(view: StoreView) -> Root:
            # A name comes first, so that nobody reaches another tree by choosing its id as a name.
            found = view.root_named(name) or view.directory.find(name)
            if found is None or found.parent:
                raise NotFound(f"there is no root {name[:80]!r}")
            return self._handle(found.id, view)

        return await self._runtime.query(look)

    async def roots(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        updated_before: datetime | str | float | None = None,
        updated_since: datetime | str | float | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[AgentRow]:
        """Returns an `AgentRow` for each root that meets all the conditions, oldest first.

        - `metadata` selects the roots whose metadata has each of these keys with this value.
        - `updated_before` and `updated_since` bound the time of the last event in the root's tree.
          A time is a `datetime`, an ISO 8601 string or Unix seconds, and is in UTC if it has no
          zone.
        - `limit` and `after` read the list in pages. `after` is the id of the previous page's last
          root, which may have been erased since.
        """
        check_limit(limit)
        wanted = self._inputs.sanitizer.json_object(
            {} if metadata is None else metadata, "metadata"
        )
        times = as_time(updated_since, "updated_since"), as_time(updated_before, "updated_before")
        after = None if after is None else as_id(after)

        def rows(view: StoreView) -> list[AgentRow]:
            start, alive = path_of_root(view.store, after) if after else "", view.alive()
            selection = RootSelection(
                metadata_pairs(wanted), *times, start, min(limit or PAGE, PAGE)
            )
            return [
                each.shown(alive) for each in islice(select_roots(view.store, selection), limit)
            ]

        return await self._runtime.query(rows)

    async def health(self, timeout: float = 2.0) -> Health:
        """Checks the store, this engine's own loops and the stranded runs, and returns a `Health`.

        It returns within `timeout` seconds, and reports a store that is down or an engine that has
        closed as a problem, not as an exception.
        """
        if (limit := seconds(timeout)) is None:
            raise InvalidInput("the timeout of health must be a number of seconds")
        return await self._runtime.health(limit)

    async def recover(self) -> Recovery:
        """Continues every run that has no live engine, and returns when that work is done.

        The `Recovery` holds the results, and lists the runs that this engine could not continue.
        A run that rests is not waited for. This engine takes it if it is woken later.
        """
        runtime = self._runtime
        await runtime.recoverer.look_after_resting_trees()
        orphans = await runtime.recoverer.survey()
        trees = dict.fromkeys(orphan.root_id for orphan in orphans if not orphan.reason)
        before = await runtime.query(lambda view: {root: last_result(view, root) for root in trees})
        orphans = await runtime.recoverer.recover(explains=False)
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
        always: bool | Literal["similar"] = False,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Approves the tool call or plan whose `Approval` has this id.

        The log records `by` and `reason` with the answer. With `always`, later calls of the same
        tool in the same tree are allowed too. For `Bash`, that covers only the exact same command,
        and it never covers a call that the managed policy asks about. With `always="similar"`, the
        rules in `Approval.similar` are granted instead, if the request has any.

        `arguments` gives new values to the arguments that it names, and the others stay. The rules
        and the hooks then judge the changed call, and the model is told of the change.

        Raises `NotFound` if there is no such request, and `ApprovalSettled` if the request has
        already been answered or its deadline has passed. If the changed arguments are not valid,
        this raises `InvalidInput`, and the request stays open.
        """
        if arguments is not None:
            if always:
                raise InvalidInput(
                    "always covers calls as the model makes them, so it takes no arguments"
                )
            arguments = await outside_input.changed_arguments(self._runtime, as_id(id), arguments)
        await self._answer(id, by, reason, approved=True, always=always, arguments=arguments)

    async def deny(self, id: str, *, by: str = OPERATOR, reason: str | None = None) -> None:
        """Denies the tool call or plan whose `Approval` has this id.

        The log records `by` and `reason` with the answer, and the model reads both. Raises
        `NotFound` if there is no such request, and `ApprovalSettled` if the request has already
        been answered or its deadline has passed.
        """
        await self._answer(id, by, reason, approved=False)

    async def questions(self, root: Root | str | None = None) -> list[Question]:
        """Returns the questions that tools and models have asked, and that wait for an answer.

        `root` is a `Root`, a name or an id, and limits the list to that tree. Without it, the list
        covers the whole store. Raises `NotFound` if there is no such root.
        """
        return await self._runtime.query(
            lambda view: open_questions(
                view.store, None if root is None else _find_root_id(root, view), view.now
            )
        )

    async def answer(self, id: str, value: Any, *, by: str = OPERATOR) -> None:
        """Answers the `Question` that has this id. The log records `by` with the answer.

        Raises `InvalidInput` if the value does not fit the question's type, and the question then
        stays open. Raises `NotFound` if there is no such question, and `ApprovalSettled` if it has
        been answered or withdrawn, or its deadline has passed.
        """
        await outside_input.answer(self._runtime, self._inputs, id, value, by)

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

    async def archive(
        self,
        folder: str | Path,
        *,
        older_than: timedelta | str,
        sign: str | Path | None = None,
        include_unread: bool = False,
        dry_run: bool = False,
        by: str = OPERATOR,
        reason: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Archived:
        """Moves each tree whose last event is `older_than` that into an evidence file in `folder`.

        `older_than` is a `timedelta`, or text such as `"90d"`. Each tree is exported, signed with
        the key in the file `sign`, verified from disk, and then erased as `erase` does it. The
        result lists the trees that were `archived`, and those that were `skipped` because they have
        a run, unread mail or a kept worktree, or could not be exported.

        With `include_unread`, unread mail does not keep a tree. With `dry_run`, nothing is written.
        `progress` is called with the number of trees handled so far, and the number of all old
        trees.
        """
        if not (progress is None or callable(progress)):
            raise InvalidInput("progress must be a function that takes two numbers")
        plan = ArchivePlan(
            as_path(folder, "the folder"),
            timestamp(max(time.time() - as_age(older_than), 0)),
            None if sign is None else read_private_key(as_path(sign, "sign")),
            *self._sanitize_by_and_reason(by, reason),
            bool(include_unread),
        )
        archiver = Archiver(self._runtime, plan, progress or (lambda done, total: None))
        return await (archiver.dry_run() if dry_run else archiver.run())

    def _handle(self, root_id: str, view: StoreView) -> Root:
        specs = external_loop.tools(view, root_id).values()
        return Root(root_id, view.directory.get(root_id).label, self._runtime, self._inputs, specs)

    async def _answer(
        self,
        approval_id: str,
        by: str,
        reason: str | None,
        *,
        approved: bool,
        always: bool | Literal["similar"] = False,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        changed = None if arguments is None else dict(arguments)
        by, reason = self._sanitize_by_and_reason(by, reason)
        answer = approvals.ApprovalAnswer(
            approved, by, reason, bool(always), changed, similar=always == "similar"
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
