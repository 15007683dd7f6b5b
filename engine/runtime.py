"""One engine: a writer, the runs that it owns, and the commands that programs give it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from ..domain import (
    approvals,
    budgets,
    composition,
    control,
    delegation,
    driving,
    ids,
    mail,
    placing,
    recording,
    roots,
    runs,
    team_tools,
    waits,
)
from ..domain.errors import (
    EngineClosed,
    MissingDependency,
    NotFound,
    Outdated,
    RetinueError,
    StoreUnavailable,
    WaitTimeout,
)
from ..domain.events import CallMade, RecordStarted
from ..domain.presets import Preset
from ..domain.results import DIAGNOSTIC_BYTES, Result
from ..domain.settings import Settings
from ..domain.tree import Role
from ..domain.usage import Budget
from ..domain.values import JsonObject
from ..projections import listing
from ..projections.erasures import Erasure
from ..projections.feed import Event
from . import orphans
from .catalog import Catalog
from .claims import Claims
from .duties import Duty
from .effects import Means, describe
from .erasure import erase
from .head import Head
from .intake import Intake
from .ports import Model, Ports, Tool
from .probes import Prober
from .recovery import SWEEP_SECONDS, Recoverer
from .relay import Relay
from .residency import Residency
from .streaming import Streams
from .watching import TextDelta
from .writer import Writer

T = TypeVar("T")

# Asked in the same transaction as the command that it guards, so nothing comes between them.
Guard: TypeAlias = Callable[[Head], bool]

QUIET_POLL_SECONDS = 0.05


def _never(head: Head) -> bool:
    return False


@dataclass(frozen=True, slots=True)
class Post:
    """What an engine is for. A station is given its id, and a worker its number of slots."""

    role: Role = "program"
    engine: str | None = None
    concurrency: int | None = None


PROGRAM = Post()


class Runtime:
    """Takes text that has been through `intake`, and ids that the caller has a right to."""

    def __init__(
        self,
        ports: Ports,
        means: Means,
        post: Post = PROGRAM,
        *,
        continuous: bool = False,
        drain_timeout: float = 10.0,
    ) -> None:
        self.id, self._post = post.engine or ports.random_bytes(6).hex(), post
        self._claims = Claims(post.concurrency, means.intake.redact) if post.concurrency else None
        self.catalog: Catalog = means.catalog
        self.intake: Intake = means.intake
        self._ports, self._means = ports, means
        self._continuous, self._drain_timeout = continuous, drain_timeout

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On leaving, lets tool calls finish, then leaves every run for a later engine."""
        loop, ports = asyncio.get_running_loop(), self._ports

        def last_position() -> int:
            with ports.store.reading():
                return ports.store.head()

        position = await loop.run_in_executor(ports.store_thread, last_position)
        new_head = partial(Head, ports, self.catalog, self.id, self._post.role)
        writer = self._writer = Writer(ports, new_head, position, self, self._claims)
        streams = self._streams = Streams(writer.watchers, self.intake.redact, ports.wire)
        self._residency = Residency(self._means, ports.now, writer, streams, self._post.concurrency)
        self._prober, self._relay = Prober(writer, self._means), Relay(writer, self._means)
        self.recoverer = Recoverer(
            writer, self.catalog, self._relay, self._residency.roots, continuous=self._continuous
        )
        self._sweeper = loop.create_task(self._sweep(), name="retinue-sweeper")
        self._carrier = loop.create_task(streams.carry(), name="retinue-streams")

        def on_change(position: int | None) -> None:
            loop.call_soon_threadsafe(writer.notice, position)

        try:
            await loop.run_in_executor(ports.store_thread, ports.presence.join, self.id, on_change)
            with suppress(StoreUnavailable):  # An erasure may have been killed before this.
                await self.scrub()
            if self._continuous:
                await self.recoverer.recover()
            yield
        finally:
            await self._close()

    async def serve(self) -> None:
        """A worker's life. It outlasts the store's outages, but not an upgrade of its format."""
        assert self._claims is not None
        while True:
            try:
                await self._writer.ask("recover", self._claims.look_again)
            except Outdated:
                raise
            except StoreUnavailable:
                pass  # The writer has said so.
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        if self._post.role == "program":
            await self.recoverer.keep_sweeping()

    async def _dismiss_stations(self) -> None:
        if self._post.role == "program":
            await self.catalog.launcher.close()

    async def _close(self) -> None:
        self._sweeper.cancel()
        self._writer.draining = True
        try:
            await self._relay.close()
            with suppress(StoreUnavailable, EngineClosed):
                await self._writer.ask("suspend", lambda head: None)  # No new intent after this.
                await asyncio.gather(
                    self._dismiss_stations(), self._residency.drain(self._drain_timeout)
                )
                await self._writer.ask("suspend", partial(_suspend, list(self.residents())))
        finally:
            self.committed(dict.fromkeys(self.residents()), ())
            self._carrier.cancel()
            await self._writer.close()
            await asyncio.wait([self._carrier])
            await self._dismiss_stations()
            await self._ports.host.close()
            await self.catalog.close()
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(
                self._ports.store_thread, self._ports.presence.leave, self.id
            )

    # Commands. Each returns once it is on disk.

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
                placing.check_possible(head, root_id, preset)
            self.catalog.add(root_id, model, tools)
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
        self.recoverer.opened(root_id)
        if root_id != new_id:
            await self.recoverer.recover([root_id])
        return root_id

    async def delegate(
        self, root: str, request: delegation.Delegation, model: Model | None = None
    ) -> str:
        """`model` is the child's own, when that is an object and not a name."""

        def command(head: Head) -> str:
            if model is None:
                return delegation.delegate(head, root, request).id
            stored_as = delegation.own_model(head, root, request.prompt.key)
            name = self.catalog.add_for_child(root, model, stored_as, self.id)
            return delegation.delegate(head, root, request.model_copy(update={"model": name})).id

        if request.agent_type is not None:
            servers = await self.query(
                lambda head: delegation.servers_for_program(head, root, request)
            )
            await self._prober.probe(root, servers)
        child = await self._writer.ask("delegate", command)
        if model:
            self.recoverer.reconsider(root)
        return child

    async def send(self, sender: str, recipient: str, prompt: mail.Prompt) -> str:
        return await self._writer.ask(
            "send", lambda head: mail.send(head, sender, recipient, prompt)
        )

    async def set_budget(self, agent_id: str, budget: Budget) -> None:
        await self._writer.ask("budget", lambda h: roots.change_budget(h, agent_id, budget))

    async def set_model(self, root: str, agent_id: str, model: Model, *, by_name: bool) -> None:
        """Any engine can connect to a model `by_name`. An object is known to this one alone."""

        def command(head: Head) -> None:
            waits.in_tree(head, root, agent_id)
            name = model.name if by_name else self.catalog.add_for_child(root, model, None, self.id)
            roots.change_model(head, agent_id, name, lasting=by_name)

        if by_name:
            self.catalog.share(model)
        await self._writer.ask("preset", command)
        self.recoverer.look_soon(root)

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
        self.recoverer.look_soon(root)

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
            await self.recoverer.recover([root])  # If its owner is gone, the turn is ended here.
        return interrupted

    async def stop(self, root: str, by: str, agent_id: str, unless: Guard = _never) -> int:
        """Returns how many runs were stopped, once they have all ended."""
        halted = await self._writer.ask(
            "stop", lambda head: {} if unless(head) else control.stop(head, by, agent_id)
        )
        await self.recoverer.recover([root])
        ends = [
            self._until(root, each, partial(waits.ended, agent_id=each, since=version))
            for each, version in halted.items()
        ]
        await asyncio.gather(*ends)
        return len(halted)

    async def call(self, root: str, name: str, arguments: JsonObject, key: str | None) -> CallMade:
        if isinstance(agent_type := arguments.get("agent_type"), str):
            servers = await self.query(lambda head: driving.servers_for(head, root, agent_type))
            await self._prober.probe(root, servers)
        made = await self._writer.ask("call", lambda h: driving.call(h, root, name, arguments, key))
        self.recoverer.look_soon(root)  # What it halted may have no owner to wind it down.
        return made

    async def record(
        self, root: str, intent: RecordStarted, perform: Callable[[], Awaitable[Any]]
    ) -> Any:
        """The value that the key has, which `perform` gives it if it has none."""
        ask, key = partial(self._writer.ask, "record"), intent.key
        if recorded := await ask(lambda head: recording.begin(head, root, intent)):
            return recorded.value
        try:
            value = await perform()
        except Exception as error:
            said = self.intake.output(describe(error), DIAGNOSTIC_BYTES)
            with suppress(RetinueError):
                await ask(lambda head: recording.finish(head, root, key, None, said))
            raise
        return (await ask(lambda head: recording.finish(head, root, key, value, None))).value

    async def acknowledge(self, root: str, message_ids: Sequence[str]) -> None:
        await self._writer.ask("acknowledge", lambda h: driving.acknowledge(h, root, message_ids))

    async def collect(self, root: str, result: Result[Any]) -> str:
        return await self._writer.ask("acknowledge", lambda h: driving.collect(h, root, result))

    # Waits and queries.

    async def stopped(self, root: str, agent_id: str) -> None:
        await self._until(root, agent_id, lambda head: driving.stopped(head, agent_id))

    async def wait(
        self, root: str, agent_id: str, timeout: float | None = None, *, patient: bool = True
    ) -> waits.Answer:
        """Unless `patient`, it does not wait for an engine that has yet to be started."""
        since: list[int] = []

        def probe(head: Head) -> waits.Answer | None:
            if not since:
                since.append(waits.in_tree(head, root, agent_id).version)
            return _unless_stuck(
                waits.settled(head, agent_id, since[0]), None if patient else head.stuck.get(root)
            )

        return await self._until(root, agent_id, probe, timeout)

    async def result(
        self, root: str, message_id: str, timeout: float | None = None, *, patient: bool = True
    ) -> waits.Answer:
        def probe(head: Head) -> waits.Answer | None:
            return _unless_stuck(
                waits.answered(head, root, message_id), None if patient else head.stuck.get(root)
            )

        return await self._until(root, ids.split_message_id(message_id)[0], probe, timeout)

    async def quiet(self, root: str, timeout: float | None = None) -> None:
        """Waits until no agent of the tree has a run."""
        await self._until(root, root, lambda head: waits.quiet(head, root), timeout)

    async def batch_room(self, root: str) -> tuple[list[str], int | None]:
        """The program's foreground children that nobody waits for now, and `max_running`."""

        def look(head: Head) -> tuple[list[str], int | None]:
            budget = head.directory.get(root).budget
            return orphans.delegated_here(head, root), budget.max_running if budget else None

        children, most = await self.query(look)
        return [each for each in children if not self.recoverer.is_awaited(root, each)], most

    def watch(self, root: str, after: int) -> AsyncGenerator[Event | TextDelta, None]:
        return self._writer.watchers.watch(root, after, self.query, self._streams.listen)

    async def until(self, agent_id: str, probe: Callable[[Head], T | None]) -> T:
        """The first answer of `probe`, which is asked whenever the agent has changed."""
        return await self._writer.until(agent_id, probe)

    async def query(self, question: Callable[[Head], T]) -> T:
        return await self._writer.read(question)

    async def see_through(self, root: str) -> None:
        """Waits until this engine can do no more in the tree."""
        while await self._writer.ask("wait", lambda head: orphans.has_work_here(head, root)):
            await asyncio.sleep(QUIET_POLL_SECONDS)

    async def check_runnable(self, agent_id: str) -> str | None:
        """Says what this engine lacks to run the agent, and raises it if there is no other."""

        def check(head: Head) -> str | None:
            agent = head.agent(agent_id)
            agent.check_own()
            if agent.placement == "remote":
                return None if head.alive() - {self.id} else "no worker is running"
            if not (missing := mail.missing(head, agent, runs.preset_in_force(head, agent))):
                return None
            reason = f"cannot run {agent.label!r}: this engine lacks {'; '.join(missing)}"
            if head.alive() == {self.id}:
                raise MissingDependency(reason)
            return reason

        return await self.query(check)

    # The writer's `Audience`.

    def committed(self, duties: dict[str, Duty | None], orphaned: Iterable[str]) -> None:
        for agent_id, duty in duties.items():
            self._residency.reconcile(agent_id, duty)
        for root in orphaned:
            self.recoverer.look_soon(root)

    def residents(self) -> Iterable[str]:
        return self._residency.residents

    async def _until(
        self,
        root: str,
        agent_id: str,
        probe: Callable[[Head], T | None],
        timeout: float | None = None,
    ) -> T:
        with self.recoverer.awaiting(root, agent_id):
            if timeout is None:
                return await self._writer.until(agent_id, probe)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    return await self._writer.until(agent_id, probe)
            # One last look, so that a timeout shorter than a commit still finds what is there.
            if (answer := await self._writer.ask("wait", probe)) is None:
                raise WaitTimeout(f"agent {agent_id} is still at work after {timeout:g} s")
            return answer


def _suspend(agent_ids: list[str], head: Head) -> None:
    head.settle()
    for agent_id in agent_ids:
        head.if_resident(runs.suspend, agent_id)


def _unless_stuck(answer: T | None, why_stuck: str | None) -> T | None:
    if answer is None and why_stuck:
        raise MissingDependency(why_stuck)
    return answer
