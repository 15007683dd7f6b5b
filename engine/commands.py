"""What a program can have an engine do. Each command returns once it is on disk."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from ..domain import ids
from ..domain.decisions import (
    budgets,
    control,
    delegation,
    external_loop,
    mail,
    placement,
    recorded_steps,
    roots,
    waits,
)
from ..domain.decisions.root_settings import Settings
from ..domain.decisions.tool_calls import approvals, team_tools
from ..domain.errors import (
    NotFound,
    RetinueError,
)
from ..domain.events import CallMade, RecordStarted
from ..domain.presets import composition
from ..domain.presets.preset import Preset
from ..domain.values.base import JsonObject
from ..domain.values.results import DIAGNOSTIC_BYTES, Result
from ..domain.values.usage import Budget
from ..projections.directory import listing
from ..projections.views.erasures import Erasure
from .commit.unit_of_work import Head
from .commit.writer import Writer
from .effects.base import Means
from .effects.mcp_discovery import Prober
from .effects.model_and_tool import describe
from .erasure import erase
from .ports import Model, Ports, Tool
from .recovery.recoverer import Recoverer
from .waits import Waits

# Asked in the same transaction as the command that it guards, so nothing comes between them.
Guard: TypeAlias = Callable[[Head], bool]


def _never(head: Head) -> bool:
    return False


class Commands:
    """Takes text that has been through `intake`, and ids that the caller has a right to."""

    def __init__(
        self,
        engine: str,
        ports: Ports,
        means: Means,
        writer: Writer,
        recoverer: Recoverer,
        waits: Waits,
    ) -> None:
        self._engine, self._ports = engine, ports
        self._catalog, self._intake = means.catalog, means.intake
        self._writer, self._recoverer, self._waits = writer, recoverer, waits
        self._prober = Prober(writer, means)

    async def open_root(
        self,
        name: str,
        settings: Settings,
        budget: Budget | None = None,
        model: Model | None = None,
        tools: Sequence[Tool] = (),
        *,
        create: bool = True,
    ) -> str:
        """Creates or reopens a root, and recovers its tree. `model` and `tools` are its own."""
        new_id = self._ports.random_bytes(ids.ID_BYTES).hex()

        def command(head: Head, *, probed: bool) -> tuple[str, Preset | None]:
            """Also returns the preset, as long as its MCP servers have yet to be asked."""
            entry = listing.root_named(head.directory, name)
            if not (entry or create):
                raise NotFound(f"there is no root {name[:80]!r}")
            root_id, root = (entry.id, head.agent(entry.id)) if entry else (new_id, None)
            stored = head.preset(root_id, root.preset) if root else None
            roster = settings.roster_or(
                roots.read_roster(head, root_id, stored) if stored else None
            )
            draft = settings.applied_to(stored, roster).but(managed=tuple(head.managed()))
            preset = composition.for_root(draft, roster, None)
            waits_for_tools = bool(preset.mcp_servers) and not probed
            if not waits_for_tools:
                preset = composition.for_root(draft, roster, root.ledger.listings if root else {})
            if settings.placement not in (None, "local"):
                placement.check_possible(head, root_id, preset)
            self._catalog.add(root_id, model, tools)
            budgets.check_enforceable(head, root_id, preset, budget)
            root = root or roots.create_root(head, root_id, name, preset, roster)
            if not waits_for_tools:
                roots.configure(head, root, preset, roster, budget)
            return root_id, preset if waits_for_tools else None

        root_id, unprobed = await self._writer.ask("open", partial(command, probed=False))
        if root_id != new_id:
            await self._prober.release_leftovers(root_id)
        if unprobed:
            await self._prober.probe(root_id, composition.servers_of_root(unprobed), unprobed)
            await self._writer.ask("open", partial(command, probed=True))
        self._recoverer.opened(root_id)
        if root_id != new_id:
            await self._recoverer.recover([root_id])
        return root_id

    async def delegate(
        self, root: str, request: delegation.Delegation, model: Model | None = None
    ) -> str:
        """`model` is the child's own, when that is an object and not a name."""

        def command(head: Head) -> str:
            if model is None:
                return delegation.delegate(head, root, request).id
            stored_as = delegation.own_model(head, root, request.prompt.key)
            name = self._catalog.add_for_child(root, model, stored_as, self._engine)
            return delegation.delegate(head, root, request.model_copy(update={"model": name})).id

        if request.agent_type is not None:
            servers = await self._writer.read(
                lambda head: delegation.servers_for_program(head, root, request)
            )
            await self._prober.probe(root, servers)
        child = await self._writer.ask("delegate", command)
        if model:
            self._recoverer.reconsider(root)
        return child

    async def send(self, sender: str, recipient: str, prompt: mail.Prompt) -> str:
        return await self._writer.ask(
            "send", lambda head: mail.send(head, sender, recipient, prompt)
        )

    async def set_budget(self, agent_id: str, bounds: JsonObject) -> None:
        """The bounds that are not named stay as they are."""

        def command(head: Head) -> None:
            budget = budgets.amended(head.lineage(agent_id)[0], bounds)
            roots.change_budget(head, agent_id, budget, restart="max_seconds" in bounds)

        await self._writer.ask("budget", command)

    async def set_model(self, root: str, agent_id: str, model: Model, *, by_name: bool) -> None:
        """Any engine can connect to a model `by_name`. An object is known to this one alone."""

        def command(head: Head) -> None:
            waits.in_tree(head, root, agent_id)
            name = (
                model.name
                if by_name
                else self._catalog.add_for_child(root, model, None, self._engine)
            )
            roots.change_model(head, agent_id, name, lasting=by_name)

        if by_name:
            self._catalog.share(model)
        await self._writer.ask("preset", command)
        self._recoverer.look_soon(root)

    async def erase(self, find: Callable[[Head], str], by: str, reason: str | None) -> Erasure:
        try:
            return await self._writer.ask("erase", lambda h: erase(h, find(h), by, reason))
        finally:
            await self.scrub()

    async def scrub(self) -> None:
        ports = self._ports
        await asyncio.get_running_loop().run_in_executor(ports.store_thread, ports.store.scrub)

    async def answer(self, approval_id: str, answer: approvals.Answer) -> None:
        """For a call, or for a teammate's plan."""
        if ids.is_request_id(approval_id, "plan"):
            root = await self._writer.ask(
                "team", lambda head: team_tools.answer_as_operator(head, approval_id, answer)
            )
        else:
            root = await self._writer.ask(
                "approval", lambda head: approvals.answer(head, approval_id, answer)
            )
        self._recoverer.look_soon(root)

    async def command(
        self, root: str, member: str, name: str, arguments: JsonObject, key: str | None
    ) -> JsonObject:
        """Calls one of a team's tools in a member's name."""
        return await self._writer.ask(
            "team", lambda head: team_tools.command(head, root, member, name, arguments, key)
        )

    async def interrupt(self, root: str, by: str, agent_id: str, unless: Guard = _never) -> bool:
        interrupted = await self._writer.ask(
            "interrupt", lambda head: not unless(head) and control.interrupt(head, by, agent_id)
        )
        if interrupted:
            await self._recoverer.recover([root])  # If its owner is gone, the turn is ended here.
        return interrupted

    async def stop(self, root: str, by: str, agent_id: str, unless: Guard = _never) -> int:
        """Returns how many runs were stopped, once they have all ended."""
        halted = await self._writer.ask(
            "stop", lambda head: {} if unless(head) else control.stop(head, by, agent_id)
        )
        await self._recoverer.recover([root])
        await self._waits.ended(root, halted)
        return len(halted)

    async def call(self, root: str, name: str, arguments: JsonObject, key: str | None) -> CallMade:
        if isinstance(agent_type := arguments.get("agent_type"), str):
            servers = await self._writer.read(
                lambda head: external_loop.servers_for(head, root, agent_type)
            )
            await self._prober.probe(root, servers)
        made = await self._writer.ask(
            "call", lambda h: external_loop.call(h, root, name, arguments, key)
        )
        self._recoverer.look_soon(root)  # What it halted may have no owner to wind it down.
        return made

    async def record(
        self, root: str, intent: RecordStarted, perform: Callable[[], Awaitable[Any]]
    ) -> Any:
        """The value that the key has, which `perform` gives it if it has none."""
        ask, key = partial(self._writer.ask, "record"), intent.key
        if recorded := await ask(lambda head: recorded_steps.begin(head, root, intent)):
            return recorded.value
        try:
            value = await perform()
        except Exception as error:
            said = self._intake.output(describe(error), DIAGNOSTIC_BYTES)
            with suppress(RetinueError):
                await ask(lambda head: recorded_steps.finish(head, root, key, None, said))
            raise
        return (await ask(lambda head: recorded_steps.finish(head, root, key, value, None))).value

    async def acknowledge(self, root: str, message_ids: Sequence[str]) -> None:
        await self._writer.ask(
            "acknowledge", lambda h: external_loop.acknowledge(h, root, message_ids)
        )

    async def collect(self, root: str, result: Result[Any]) -> str:
        return await self._writer.ask(
            "acknowledge", lambda h: external_loop.collect(h, root, result)
        )
