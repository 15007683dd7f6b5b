"""The commands that the API gives an engine. Each returns once its events are on disk."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from ..domain import ids
from ..domain.decisions import (
    budgets,
    control,
    delegation,
    external_loop,
    kept_worktrees,
    mail,
    questions,
    recorded_steps,
    resuming,
    roots,
    signals,
    waits,
)
from ..domain.decisions.root_settings import RootSettings
from ..domain.decisions.tool_calls import approvals, team_tools
from ..domain.errors import RetinueError, StoreUnavailable, Unresponsive
from ..domain.events import CallMade, RecordStarted, SignalReceived, WorktreeRemoved, index_keys
from ..domain.presets import composition
from ..domain.values.base import JsonObject
from ..domain.values.foreign_arguments import agent_type_in
from ..domain.values.results import Result
from ..domain.values.tools import McpServer
from ..domain.values.usage import Budget
from ..projections.views.erasures import Erasure
from .background import BackgroundTasks
from .branches.creation import NewBranch, create
from .commit.tree_locks import Needs, of_agents
from .commit.unit_of_work import UnitOfWork
from .commit.writer import Writer
from .effects.base import EffectServices
from .effects.mcp_discovery import McpToolDiscovery
from .erasure import ExportedTree, erase, erase_exported
from .inputs.supplies import Supply
from .ports import Model, Ports, Tool
from .recovery.recoverer import Recoverer
from .waits import Waits

T = TypeVar("T")

# How long a request waits for `for_root`, so that the caller's own engine can take the run.
SUPPLY_SECONDS = 5.0

# A condition under which a command is skipped. It is checked in the command's own transaction, so
# nothing can come between the check and the command.
SkipCondition: TypeAlias = Callable[[UnitOfWork], bool]


_WHOLE_STORE = Needs(whole_store=True)


def _with_key(agent_id: str, key: str | None, *indexed_as: Callable[[str], str]) -> Needs:
    """The needs of a command that looks its idempotency key up in an agent's stream."""
    return Needs([agent_id], bookmarks=[(agent_id, of(key)) for of in indexed_as] if key else ())


def _never(unit: UnitOfWork) -> bool:
    return False


def _look_after_commit(unit: UnitOfWork, root: str) -> None:
    """Has the tree swept after the commit, even if the command's caller is cancelled by then."""
    unit.scheduler.trees_to_check[root] = None


class Commands:
    """One engine's commands. Each method hands a decision of the domain to the writer.

    The caller has already passed all text through the `Sanitizer`. The first argument of
    `Writer.execute` is the command's *cause*, which is stored with its events and which a replay
    depends on. The third argument names the trees to lock first, which only saves round trips. A
    command that erases a tree or fills the store with a branch must ask for `_WHOLE_STORE`.
    """

    def __init__(
        self,
        engine: str,
        ports: Ports,
        services: EffectServices,
        writer: Writer,
        recoverer: Recoverer,
        waits: Waits,
        calls: BackgroundTasks,
    ) -> None:
        self._calls = calls
        self._engine, self._ports = engine, ports
        self._catalog, self._sanitizer = services.catalog, services.sanitizer
        self._writer, self._recoverer, self._waits = writer, recoverer, waits
        self._discovery = McpToolDiscovery(writer, services)
        self._record_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = (
            WeakValueDictionary()
        )

    # Opening a tree.

    async def open_root(
        self,
        name: str,
        settings: RootSettings,
        budget: Budget | None = None,
        model: Model | None = None,
        tools: Sequence[Tool] = (),
        *,
        create: bool = True,
        supply: Supply | None = None,
    ) -> roots.RootPlan:
        """Creates or reopens a root, recovers its tree, and returns what has changed.

        `model` and `tools` are registered for this root alone, and so is the `supply` that
        `for_root` has just given.
        """
        new_id = self._ports.random_bytes(ids.ID_BYTES).hex()
        supplies = self._catalog.supplies

        def command(unit: UnitOfWork, *, tools_discovered: bool) -> roots.RootPlan:
            plan = roots.plan_root(
                unit, name, settings, new_id, create=create, tools_discovered=tools_discovered
            )
            # A cost budget is checked against the root's own model, so the catalog needs it now.
            # If the transaction is retried, adding the same objects again does no harm.
            self._catalog.add(plan.id, model, tools)
            if supply and supplies:
                supplies.put(plan.id, supply)
            roots.open_root(unit, plan, budget)
            return plan

        needs = Needs([new_id], root_names=[ids.digest(name)])
        plan = await self._writer.execute("open", partial(command, tools_discovered=False), needs)
        root_id = plan.id
        if root_id != new_id:
            await self._discovery.release_leftovers(root_id)
        if plan.awaits_tools:
            servers = composition.servers_of_root(plan.preset)
            await self._discovery.discover(root_id, servers, plan.preset)
            final = await self._writer.execute(
                "open", partial(command, tools_discovered=True), needs
            )
            plan = replace(final, stored=plan.stored)
        self._recoverer.opened(root_id)
        if root_id != new_id:
            await self._recoverer.recover([root_id])
        if supplies:
            supplies.rest(root_id)
        return plan

    async def create_branch(self, branch: NewBranch, name: str, metadata: JsonObject) -> None:
        """Fills this engine's empty store with a branch, and starts to run the branch.

        `for_root` is given the root's name and metadata, which the store does not have yet.
        """
        if supplies := self._catalog.supplies:
            supplies.put(branch.root_id, await supplies.call(name, metadata))
        self._recoverer.opened(branch.root_id)
        await self._writer.execute("branch", partial(create, branch=branch), _WHOLE_STORE)

    async def prepare(self, root: str) -> None:
        """Gets ready for a request to a tree, which the program may only have looked up so far.

        If `for_root` is slow, the request is stored all the same, and its run waits in the queue.
        """
        if self._recoverer.opened(root):
            self._recoverer.look_soon(root)
        if supplies := self._catalog.supplies:
            await supplies.prepare(root, SUPPLY_SECONDS)

    # Giving work.

    async def delegate(
        self, root: str, request: delegation.Delegation, model: Model | None = None
    ) -> str:
        """Starts a child of the root and returns its id.

        `model` is a model object for the child alone.
        """

        def command(unit: UnitOfWork, *, tools_discovered: bool) -> str | tuple[McpServer, ...]:
            """Returns the child's id, or else the servers that must first list their tools."""
            if not tools_discovered and (
                servers := delegation.servers_for_program(unit, root, request)
            ):
                return servers
            if model is None:
                return delegation.delegate(unit, root, request).id
            stored_as = delegation.own_model(unit, root, request.prompt.key)
            name = self._catalog.add_for_child(root, model, stored_as, self._engine)
            return delegation.delegate(unit, root, request.model_copy(update={"model": name})).id

        await self.prepare(root)
        key, tools_discovered = request.prompt.key, request.agent_type is None
        needs = Needs((root, ids.keyed_child_id(root, key, 1)) if key else (root,))
        while True:
            decide = partial(command, tools_discovered=tools_discovered)
            if isinstance(child := await self._writer.execute("delegate", decide, needs), str):
                break
            await self._discovery.discover(root, child)
            tools_discovered = True
        if model:
            self._recoverer.reconsider(root)
        return child

    async def send(self, sender: str, recipient: str, prompt: mail.Prompt) -> str:
        return await self._writer.execute(
            "send",
            lambda unit: mail.send(unit, sender, recipient, prompt),
            _with_key(recipient, prompt.key, index_keys.message),
        )

    async def resume(self, root: str, agent_id: str, key: str | None) -> resuming.Resumption:
        """Has an agent of the tree go on from the last step of its last run."""

        def command(unit: UnitOfWork) -> resuming.Resumption:
            return resuming.resume(unit, waits.in_tree(unit, root, agent_id).id, key)

        await self.prepare(root)
        return await self._writer.execute("resume", command, of_agents(root, agent_id))

    async def call_team_tool(
        self, root: str, member: str, name: str, arguments: JsonObject, key: str | None
    ) -> JsonObject:
        """Calls one of a team's tools in a member's name."""
        return await self._writer.execute(
            "team",
            lambda unit: team_tools.command(unit, root, member, name, arguments, key),
            _with_key(root, key, index_keys.command),
        )

    # Changing an agent.

    async def set_budget(self, agent_id: str, bounds: JsonObject) -> None:
        """Changes the limits that `bounds` names, and keeps the budget's other limits."""

        def command(unit: UnitOfWork) -> None:
            budget = budgets.amended(unit.lineage(agent_id)[0], bounds)
            roots.change_budget(unit, agent_id, budget, restart="max_seconds" in bounds)

        await self._writer.execute("budget", command, of_agents(agent_id))

    async def set_model(self, root: str, agent_id: str, model: Model, *, by_name: bool) -> None:
        """Changes an agent's model.

        Any engine can connect to a model that was given `by_name`. A model object is known only to
        this engine.
        """

        def command(unit: UnitOfWork) -> None:
            waits.in_tree(unit, root, agent_id)
            name = (
                model.name
                if by_name
                else self._catalog.add_for_child(root, model, None, self._engine)
            )
            roots.change_model(unit, agent_id, name, lasting=by_name)
            _look_after_commit(unit, root)

        if by_name:
            self._catalog.share(model)
        await self._writer.execute("preset", command, of_agents(root, agent_id))

    async def remove_worktree(self, agent_ids: Sequence[str], removal: WorktreeRemoved) -> None:
        """Records that a worktree is being removed, for all the attempts that have worked in it."""

        def command(unit: UnitOfWork) -> None:
            for agent_id in agent_ids:
                kept_worktrees.check_unused(unit, agent_id)
            for agent_id in agent_ids:
                kept_worktrees.remove(unit, agent_id, removal)

        await self._writer.execute("worktree", command)

    # Answering what an agent waits for.

    async def answer(self, approval_id: str, answer: approvals.ApprovalAnswer) -> None:
        """Answers a request to approve a tool call or a teammate's plan."""
        is_plan = ids.is_request_id(approval_id, "plan")
        decide = team_tools.answer_as_operator if is_plan else approvals.answer
        await self._writer.execute(
            "team" if is_plan else "approval",
            lambda unit: _look_after_commit(unit, decide(unit, approval_id, answer)),
        )

    async def answer_question(self, root: str, question_id: str, value: Any, by: str) -> None:
        answer = partial(questions.answer, question_id=question_id, value=value, by=by)
        await self._end_a_wait("answer", root, answer, of_agents(root))

    async def signal(
        self,
        root: str,
        signal: SignalReceived,
        check: Callable[[JsonObject], Awaitable[None]] | None = None,
    ) -> None:
        """Sends a signal. If the wait that would take it has a schema, `check` gets that first."""

        def send_if_checked(unit: UnitOfWork) -> JsonObject | None:
            if check and (wanted := signals.schema_for(unit, root, signal)) not in checked:
                return wanted
            signals.send(unit, root, signal)
            return None

        checked: list[JsonObject | None] = [None, {}]
        needs = _with_key(root, signal.key, index_keys.signal)
        while (schema := await self._end_a_wait("signal", root, send_if_checked, needs)) and check:
            await check(schema)
            checked.append(schema)

    async def _end_a_wait(
        self, cause: str, root: str, decide: Callable[[UnitOfWork], T], needs: Needs
    ) -> T:
        """Commits a decision that may end a wait. This engine then takes that run, if it can."""

        def command(unit: UnitOfWork) -> tuple[T, list[str]]:
            _look_after_commit(unit, root)
            outcome = decide(unit)
            woken = filter(None, map(unit.find, unit.scheduler.woken))
            has_work = (entry for entry in woken if entry.run and not entry.due)
            return outcome, [entry.id for entry in has_work if entry.root == root]

        if supplies := self._catalog.supplies:
            await supplies.prepare(root, SUPPLY_SECONDS)
        outcome, waiting = await self._writer.execute(cause, command, needs)
        if self._catalog.runs_agents and not self._recoverer.looks_after(root):
            with suppress(StoreUnavailable):  # The command itself has been stored.
                await self._recoverer.take_if_able(root, waiting)
        return outcome

    # Ending work early.

    async def interrupt(
        self, root: str, by: str, agent_id: str, unless: SkipCondition = _never
    ) -> bool:
        """Ends the agent's current turn. Returns whether there was a turn to end."""

        def command(unit: UnitOfWork) -> bool:
            _look_after_commit(unit, root)
            return not unless(unit) and control.interrupt(unit, by, agent_id)

        if interrupted := await self._writer.execute("interrupt", command, of_agents(root)):
            await self._recoverer.recover([root])  # If the run has no owner, this engine ends it.
        return interrupted

    async def stop(self, root: str, by: str, agent_id: str, unless: SkipCondition = _never) -> int:
        """Stops a subtree.

        Returns the number of runs that were stopped, once they have all ended.
        """

        def command(unit: UnitOfWork) -> dict[str, int]:
            _look_after_commit(unit, root)
            return {} if unless(unit) else control.stop(unit, by, agent_id)

        halted = await self._writer.execute("stop", command, of_agents(root))
        await self._recoverer.recover([root])
        await self._waits.ended(root, halted)
        return len(halted)

    # The commands of an external loop.

    async def call(self, root: str, name: str, arguments: JsonObject, key: str | None) -> CallMade:
        """Makes an external loop's call of one of the root's tools."""
        if agent_type := agent_type_in("subagent", arguments):
            servers = await self._writer.read(
                lambda view: external_loop.servers_for(view, root, agent_type)
            )
            await self._discovery.discover(root, servers)

        def command(unit: UnitOfWork) -> CallMade:
            _look_after_commit(unit, root)  # A run that the call halts may have no owner.
            return external_loop.call(unit, root, name, arguments, key)

        return await self._writer.execute("call", command, _with_key(root, key, index_keys.call))

    async def record(
        self, root: str, intent: RecordStarted, perform: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Returns the key's recorded value.

        If it has none, calls `perform` and records the result, even if the caller is cancelled.
        """
        return await self._calls.outlive_caller(
            "record", partial(self._record, root, intent, perform)
        )

    async def _record(
        self, root: str, intent: RecordStarted, perform: Callable[[], Awaitable[Any]]
    ) -> Any:
        # A concurrent call with the same key waits for the first call. Without the lock, it would
        # find a step that has begun and has no result, and would treat the outcome as unknown.
        async with self._record_locks.setdefault((root, intent.key), asyncio.Lock()):
            begin = partial(recorded_steps.begin, root_id=root, intent=intent)
            needs = _with_key(root, intent.key, index_keys.record, index_keys.record_begun)
            if recorded := await self._writer.execute("record", begin, needs):
                return recorded.value
            try:
                value = await perform()
            except Exception as error:
                with suppress(RetinueError):
                    await self._finish_step(root, intent, None, self._sanitizer.diagnostic(error))
                raise
            return await self._finish_step(root, intent, value, None)

    async def _finish_step(
        self, root: str, intent: RecordStarted, value: Any, error: str | None
    ) -> Any:
        """Records how a step has ended, and returns the key's value."""
        finish = partial(
            recorded_steps.finish, root_id=root, key=intent.key, value=value, error=error
        )
        try:
            needs = _with_key(root, intent.key, index_keys.record)
            return (await self._writer.execute("record", finish, needs)).value
        except StoreUnavailable:
            if error is None:  # The function has run, so its result waits until the store is back.
                self._writer.enqueue("record", finish)
            raise

    async def acknowledge(self, root: str, message_ids: Sequence[str]) -> None:
        await self._writer.execute(
            "acknowledge",
            lambda unit: external_loop.acknowledge(unit, root, message_ids),
            of_agents(root),
        )

    async def collect(self, root: str, result: Result[Any], note: str | None) -> str:
        return await self._writer.execute(
            "acknowledge",
            lambda unit: external_loop.collect(unit, root, result, note),
            of_agents(root),
        )

    # Erasure.

    async def erase(
        self, find: Callable[[UnitOfWork], str], by: str, reason: str | None
    ) -> Erasure:
        return await self._calls.outlive_caller("erase", partial(self._erase, find, by, reason))

    async def _erase(
        self, find: Callable[[UnitOfWork], str], by: str, reason: str | None
    ) -> Erasure:
        try:
            erasure = await self._writer.execute(
                "erase", lambda unit: erase(unit, find(unit), by, reason), _WHOLE_STORE
            )
        except RetinueError as error:
            # Erasing a tree again is how a program finishes an erasure that was cut short.
            if not isinstance(error, Unresponsive):
                await self.scrub()
            raise
        await self.scrub()
        return erasure

    async def erase_exported(self, tree: ExportedTree, by: str, reason: str | None) -> Erasure:
        """Erases an archived tree. The caller calls `scrub` once, after its last erasure."""
        return await self._writer.execute(
            "erase", lambda unit: erase_exported(unit, tree, by, reason), _WHOLE_STORE
        )

    async def scrub(self) -> None:
        """Clears the content of erased events from the database's files."""
        loop, ports = asyncio.get_running_loop(), self._ports
        try:
            scrubbing = loop.run_in_executor(ports.store_thread, ports.store.scrub)
        except RuntimeError:  # The store's thread has ended, so the next engine does this.
            self._writer.check_open()
            raise
        await scrubbing
