"""Assembles one engine from its parts, and starts and closes it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ..domain.decisions import runs
from ..domain.decisions.context import EngineKind
from ..domain.errors import (
    EngineClosed,
    Outdated,
    Refusal,
    StoreUnavailable,
)
from ..domain.values.model_terms import ModelLimit
from ..projections.directory.fold import Directory
from ..projections.views.events import Event
from .admission.controller import AdmissionController
from .background import BackgroundTasks
from .branches.followers import Followers
from .commands import Commands
from .commit.environment import LiveEnvironment
from .commit.isolation import FaultIsolation
from .commit.observer import Observer
from .commit.pending_effects import PendingEffects
from .commit.store_view import StoreView
from .commit.tree_locks import STALLED_SECONDS, Needs
from .commit.unit_of_work import CommitResult, UnitOfWork
from .commit.watchers import TextDelta
from .commit.worker_claims import RunClaimer
from .commit.writer import Writer
from .effects.base import GRACE_SECONDS, EffectServices
from .effects.runner import EffectRunner
from .effects.streaming import TextStreamHub
from .health import Health, check_health, count_stranded
from .inputs.catalog import Catalog
from .inputs.sanitizer import Sanitizer
from .inputs.supplies import Supplies
from .ports import Model, Ports, Telemetry
from .recovery.alarm import Alarm
from .recovery.approval_relay import ApprovalRelay
from .recovery.orphans import Orphan, examine_all
from .recovery.recoverer import SWEEP_SECONDS, Recoverer
from .waits import Waits

T = TypeVar("T")

# With telemetry, the stranded runs are counted this often.
STRANDED_SECONDS = 2.0
# A closing engine tries this often to suspend a run whose tree is busy. It then leaves the run as
# a crash would.
SUSPEND_ATTEMPTS = 10


@dataclass(frozen=True, slots=True)
class EngineRole:
    """What an engine is for: a program, a station or a worker.

    A station is given its `engine` id. A worker is given its `concurrency`, the number of calls
    that it makes at once.
    """

    kind: EngineKind = "program"
    engine: str | None = None
    concurrency: int | None = None


PROGRAM = EngineRole()


class Runtime:
    """One engine: its writer, its effect runner and its recovery.

    `commands`, `waits` and `recoverer` exist only after `start`. Call `close` even if `start` has
    failed or was never called. The simulator passes subclasses as `commands_type` and `waits_type`,
    to observe the program.
    """

    def __init__(
        self,
        ports: Ports,
        services: EffectServices,
        role: EngineRole = PROGRAM,
        *,
        continuous: bool = False,
        drain_timeout: float = 10.0,
        model_limits: Mapping[str, ModelLimit] | None = None,
        commands_type: Callable[..., Commands] = Commands,
        waits_type: Callable[..., Waits] = Waits,
    ) -> None:
        self.id, self._role = role.engine or ports.random_bytes(6).hex(), role
        self._claimer = (
            RunClaimer(role.concurrency, services.sanitizer.redact) if role.concurrency else None
        )
        self.catalog: Catalog = services.catalog
        self.sanitizer: Sanitizer = services.sanitizer
        self._ports, self._services = ports, services
        self._model_limits = model_limits
        self._admission = AdmissionController(self.id, self._available_model)
        self._environment = LiveEnvironment(self.catalog, ports.host, role.kind, self._admission)
        self._continuous, self._drain_timeout = continuous, drain_timeout
        self._commands_type, self._waits_type = commands_type, waits_type
        self._isolation = FaultIsolation(services.sanitizer)
        self._background, self._calls = BackgroundTasks(), BackgroundTasks()
        # When the thread that renews the lease last reached the store, on the event loop's clock.
        self._renewed_at = 0.0
        self._sweeper: asyncio.Task[None] | None = None
        self._ringing: asyncio.Task[None] | None = None
        self._is_started, self._has_lease, self._hurried = False, False, asyncio.Event()

    async def start(self) -> None:
        """Takes a lease and starts the engine's background work.

        An engine that only reads need not be started.
        """
        loop, ports = asyncio.get_running_loop(), self._ports

        def starting_point() -> tuple[int, float]:
            with ports.store.reading():
                return ports.store.head(), Directory(ports.store).first_due()

        def on_change(position: int | None) -> None:
            if loop.is_closed():
                raise EngineClosed("the event loop was closed with the engine still open")
            if position is not None:
                self._renewed_at = loop.time()
            loop.call_soon_threadsafe(self._store_changed, position)

        self._assemble(*await loop.run_in_executor(ports.store_thread, starting_point))
        self._is_started, self._renewed_at = True, loop.time()
        if supplies := self.catalog.supplies:
            supplies.listeners.append(self._on_supplied)
            self._background.repeat("supplies", partial(self._let_supplies_expire, supplies))
        if ports.text_channel:
            self._background.repeat("streams", partial(self._streams.exchange, ports.text_channel))
        if telemetry := self._services.telemetry:
            telemetry.start()
            self._background.repeat("stranded", partial(self._report_stranded, telemetry))
        if self._role.kind == "program":
            self._sweeper = self._background.repeat("sweeper", self.recoverer.sweep)
        join = partial(ports.liveness.join, self.id, on_change, self._writer.is_bystander)
        await loop.run_in_executor(ports.store_thread, join)
        self._has_lease = True
        if self.catalog.runs_agents and self._role.kind != "station":
            self._ringing = self._background.repeat("alarm", self._alarm.ring_when_due)
        if self._model_limits:
            await self.limit_models(self._model_limits)
        # An earlier erasure may have been killed before it had cleared the files.
        with suppress(StoreUnavailable):
            await self.commands.scrub()
        if self._continuous:
            # A `for_root` that hangs for one root must not keep the engine from starting.
            await self.recoverer.recover(again=not self.catalog.supplies)

    async def close(self) -> None:
        """Lets tool calls finish, suspends the runs for a later engine, and releases everything.

        Each thing is released even if an earlier step has failed.
        """
        async with AsyncExitStack() as last_first:
            last_first.push_async_callback(self.catalog.close)
            if not self._is_started:
                return
            if telemetry := self._services.telemetry:
                last_first.push_async_callback(telemetry.close)
            last_first.push_async_callback(self._end_lease)
            last_first.push_async_callback(self._ports.host.close)
            last_first.push_async_callback(self._close_stations)
            if channel := self._ports.text_channel:
                last_first.push_async_callback(channel.close)
            last_first.push_async_callback(self._stop_working)
            with suppress(StoreUnavailable, EngineClosed):
                if self._has_lease:
                    await self._suspend_runs()

    async def limit_models(self, limits: Mapping[str, ModelLimit]) -> None:
        """Sets the limits that this engine brings to the store, for as long as it is alive."""
        await self._writer.execute("wait", lambda _: self._admission.declare(limits))

    def hurry(self) -> None:
        """Makes `close` wait neither for tool calls nor for a store that does not answer."""
        self._hurried.set()
        self._ports.store.shorten_waits()

    async def find_orphans(self) -> list[Orphan]:
        """Lists every run that has no live engine.

        This only reads, so it works on an older store too.
        """
        return await examine_all(self.query)

    async def health(self, timeout: float) -> Health:
        now = asyncio.get_running_loop().time()
        silences = {"renewed its lease": now - self._renewed_at}
        if self._sweeper:
            silences["looked for runs to recover"] = now - self.recoverer.swept_at
        return await check_health(self._writer, silences, timeout)

    async def serve(self) -> None:
        """Runs a worker until it is cancelled.

        It survives outages of the store, but not an upgrade.
        """
        assert self._claimer is not None
        while True:
            try:
                await self._writer.execute("recover", self._claimer.look_again)
            except Outdated:
                raise
            except StoreUnavailable:
                pass  # The writer has logged it.
            await asyncio.sleep(SWEEP_SECONDS)

    def _assemble(self, position: int, due: float) -> None:
        """Builds the parts that need the running event loop, and what the store holds now."""
        ports, kind, admission = self._ports, self._role.kind, self._admission
        new_unit = partial(
            UnitOfWork,
            ports,
            self._environment,
            self.id,
            kind,
            isolation=self._isolation,
            admission=admission,
            new_branches=partial(Followers, {}),
            looks_after=lambda root: self.recoverer.looks_after(root),
            observer=Observer() if self._services.telemetry else None,
        )
        writer = Writer(ports, self._new_view, new_unit, position, self, self._claimer, admission)
        self._writer, self._alarm = writer, Alarm(writer, ports.now, due)
        self._streams = TextStreamHub(writer.watchers, self.sanitizer.redact, ports.text_channel)
        self._runner = EffectRunner(
            self._services, ports, writer, self._streams, self._role.concurrency
        )
        self._relay = ApprovalRelay(writer, self._services)
        self.recoverer: Recoverer = Recoverer(
            writer,
            self.catalog,
            self._relay,
            self._trees_worked_in,
            self.sanitizer.redact,
            continuous=self._continuous,
        )
        self.waits = self._waits_type(self.id, writer, self.recoverer)
        self.commands = self._commands_type(
            self.id, ports, self._services, writer, self.recoverer, self.waits, self._calls
        )

    def _store_changed(self, position: int | None) -> None:
        self._writer.log_advanced(position)
        self._alarm.check_the_clock()

    def _available_model(self, root: str, name: str) -> Model | None:
        try:
            return self.catalog.model(root, name)
        except Refusal:
            return None

    def _on_supplied(self, root: str) -> None:
        """Looks for the runs that were waiting for the answer of `for_root`."""
        if self._claimer:
            self._writer.enqueue("recover", self._claimer.look_again)
        else:
            self.recoverer.look_soon(root)

    async def _let_supplies_expire(self, supplies: Supplies) -> None:
        await asyncio.sleep(SWEEP_SECONDS)
        if supplies.find_expired(self._runner.trees):
            self._writer.log_advanced(None)  # They are let go after the transaction that follows.

    async def _report_stranded(self, telemetry: Telemetry) -> None:
        with suppress(StoreUnavailable, EngineClosed):  # The writer has logged these.
            telemetry.report_stranded(await self._writer.read(count_stranded))
        await asyncio.sleep(STRANDED_SECONDS)

    def _trees_worked_in(self) -> Iterable[str]:
        return (*self._runner.trees, *self._isolation.faulty_trees())

    def _new_view(self) -> StoreView:
        environment = LiveEnvironment(self.catalog, self._ports.host, self._role.kind)
        return StoreView(self._ports, environment, self.id, self._role.kind, self._isolation)

    async def _suspend_runs(self) -> None:
        for task in filter(None, (self._sweeper, self._ringing)):
            task.cancel()
        self._writer.start_draining()
        await self._relay.close()
        # Once this empty command is committed, no decision emits a new intent.
        await self._writer.execute("suspend", lambda unit: None)
        draining = self._background.start("drain", self._drain())
        hurried = self._background.start("hurry", self._hurried.wait())
        hurried.add_done_callback(lambda _: draining.cancel())
        await asyncio.wait([draining])
        if not draining.cancelled() and not draining.result():
            return
        left = list(self.owned_runs())
        for _ in range(SUSPEND_ATTEMPTS):
            if not (
                left := await self._writer.execute("suspend", partial(_suspend, left), Needs(left))
            ):
                return
            await asyncio.sleep(STALLED_SECONDS)

    async def _drain(self) -> bool:
        """Waits for stations, tool calls and recorded steps. Returns whether the store answered."""
        errors = await asyncio.gather(
            self._close_stations(),
            self._runner.drain(self._drain_timeout),
            self._calls.wait(self._drain_timeout),
            return_exceptions=True,
        )
        for error in filter(None, errors):
            if not isinstance(error, StoreUnavailable | EngineClosed):
                raise error
        return not any(errors)

    async def _stop_working(self) -> None:
        self._ports.store.shorten_waits()
        self.committed(dict.fromkeys(self.owned_runs()), CommitResult())
        await self._writer.close()
        await asyncio.gather(self._background.close(), self._calls.close(GRACE_SECONDS))

    async def _close_stations(self) -> None:
        if self._role.kind == "program":
            await self.catalog.launcher.close()

    async def _end_lease(self) -> None:
        loop, ports = asyncio.get_running_loop(), self._ports
        await loop.run_in_executor(ports.store_thread, ports.liveness.leave, self.id)

    def watch(self, root: str, after: int) -> AsyncGenerator[Event | TextDelta, None]:
        return self._writer.watchers.watch(root, after, self.query, self._streams.listen)

    async def query(self, question: Callable[[StoreView], T]) -> T:
        """Calls a function with a view of the store as it is now, and returns the answer.

        This works before `start` too.
        """
        if self._is_started:
            return await self._writer.read(question)
        return await read_directly(self._ports, lambda: question(self._new_view()))

    async def query_beside_a_write(self, root: str, question: Callable[[StoreView], T]) -> T:
        return await self._writer.read_beside_a_write(root, question)

    # The writer's `CommitListener`.

    def committed(
        self, all_pending: dict[str, PendingEffects | None], result: CommitResult
    ) -> None:
        if telemetry := self._services.telemetry:
            telemetry.report(result.activities)
        for agent_id, pending in all_pending.items():
            try:
                self._runner.reconcile(agent_id, pending)
            except Exception as error:
                self._writer.fail_run(agent_id, error)
        self._alarm.ring_by(result.first_due)
        for root in result.trees_at_rest:
            self.recoverer.opened(root)
        for root in result.trees_to_check:
            self.recoverer.look_soon(root)
        for root in result.busy_branches:
            self._writer.touch(root)
        for root in result.erased_trees:
            self.catalog.forget(root)
            self.recoverer.forget(root)
        if self.catalog.supplies:
            self.catalog.supplies.trim(self._runner.trees)

    def owned_runs(self) -> Iterable[str]:
        return self._runner.owned_runs

    def works_in(self, root: str) -> bool:
        return root in self._runner.trees or root in self._isolation.faulty_trees()


async def read_directly(ports: Ports, question: Callable[[], T]) -> T:
    """Calls a function in a read transaction. No engine need be started."""

    def read() -> T:
        with ports.store.reading():
            return question()

    thread = ports.read_thread or ports.store_thread
    return await asyncio.get_running_loop().run_in_executor(thread, read)


def _suspend(agent_ids: list[str], unit: UnitOfWork) -> list[str]:
    """Suspends the runs of these agents. Returns the agents whose trees are busy."""
    held = dict.fromkeys(unit.hold(agent_ids))
    unit.advance_woken()
    # A run must be suspended even if its tree is waiting for a lookup.
    unit.isolation.stop_waiting_for(busy_trees=False)
    for agent_id in held:
        unit.if_owned(runs.suspend, agent_id)
    return [agent_id for agent_id in agent_ids if agent_id not in held]
