"""Assembles one engine from its parts, and starts and closes it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ..domain.decisions import runs
from ..domain.decisions.context import EngineKind
from ..domain.errors import (
    EngineClosed,
    Outdated,
    StoreUnavailable,
)
from ..projections.views.events import Event
from .commands import Commands
from .commit.environment import LiveEnvironment
from .commit.pending_effects import PendingEffects
from .commit.store_view import StoreView
from .commit.unit_of_work import UnitOfWork
from .commit.watchers import TextDelta
from .commit.worker_claims import RunClaimer
from .commit.writer import Writer
from .effects.base import EffectServices
from .effects.runner import EffectRunner
from .effects.streaming import TextStreamHub
from .inputs.catalog import Catalog
from .inputs.sanitizer import Sanitizer
from .ports import Ports
from .recovery.approval_relay import ApprovalRelay
from .recovery.orphans import Orphan, examine, unowned
from .recovery.recoverer import SWEEP_SECONDS, Recoverer
from .waits import Waits

T = TypeVar("T")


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

    `commands`, `waits` and `recoverer` exist only inside `async with running()`. The simulator
    passes subclasses as `commands_type` and `waits_type`, to observe the program.
    """

    def __init__(
        self,
        ports: Ports,
        services: EffectServices,
        role: EngineRole = PROGRAM,
        *,
        continuous: bool = False,
        drain_timeout: float = 10.0,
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
        self._environment = LiveEnvironment(services.catalog, ports.host, role.kind)
        self._continuous, self._drain_timeout = continuous, drain_timeout
        self._commands_type, self._waits_type = commands_type, waits_type

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the engine for the length of the block.

        On leaving, the engine lets its tool calls finish, and then suspends its runs for a later
        engine.
        """
        loop, ports = asyncio.get_running_loop(), self._ports

        def last_position() -> int:
            with ports.store.reading():
                return ports.store.head()

        position = await loop.run_in_executor(ports.store_thread, last_position)
        new_unit = partial(UnitOfWork, ports, self._environment, self.id, self._role.kind)
        writer = Writer(ports, self._new_view, new_unit, position, self, self._claimer)
        self._writer = writer
        streams = self._streams = TextStreamHub(
            writer.watchers, self.sanitizer.redact, ports.text_channel
        )
        self._runner = EffectRunner(
            self._services, ports.now, writer, streams, self._role.concurrency
        )
        self._relay = ApprovalRelay(writer, self._services)
        self.recoverer = Recoverer(
            writer, self.catalog, self._relay, self._runner.roots, continuous=self._continuous
        )
        self.waits = self._waits_type(self.id, writer, self.recoverer)
        self.commands = self._commands_type(
            self.id, ports, self._services, writer, self.recoverer, self.waits
        )
        self._sweeper = loop.create_task(self._sweep(), name="retinue-sweeper")
        self._stream_task = loop.create_task(streams.exchange_forever(), name="retinue-streams")

        def on_change(position: int | None) -> None:
            loop.call_soon_threadsafe(writer.log_advanced, position)

        try:
            await loop.run_in_executor(ports.store_thread, ports.liveness.join, self.id, on_change)
            # An earlier erasure may have been killed before it had cleared the files.
            with suppress(StoreUnavailable):
                await self.commands.scrub()
            if self._continuous:
                await self.recoverer.recover()
            yield
        finally:
            await self._close()

    @asynccontextmanager
    async def unstarted(self) -> AsyncIterator[None]:
        """An alternative to `running`, for an engine that only calls `find_orphans`."""
        try:
            yield
        finally:
            await self.catalog.close()

    async def find_orphans(self) -> list[Orphan]:
        """Lists every run that has no live engine.

        This only reads, so it works on an older store too.
        """
        ports = self._ports

        def look() -> list[Orphan]:
            with ports.store.reading():
                view = self._new_view()
                return [examine(view, entry) for entry in unowned(view, None)]

        return await asyncio.get_running_loop().run_in_executor(ports.store_thread, look)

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

    def _new_view(self) -> StoreView:
        return StoreView(self._ports, self._environment, self.id, self._role.kind)

    async def _sweep(self) -> None:
        if self._role.kind == "program":
            await self.recoverer.keep_sweeping()

    async def _close_stations(self) -> None:
        if self._role.kind == "program":
            await self.catalog.launcher.close()

    async def _close(self) -> None:
        self._sweeper.cancel()
        self._writer.draining = True
        try:
            await self._relay.close()
            with suppress(StoreUnavailable, EngineClosed):
                # Once this empty command is committed, no decision emits a new intent.
                await self._writer.execute("suspend", lambda unit: None)
                await asyncio.gather(
                    self._close_stations(), self._runner.drain(self._drain_timeout)
                )
                await self._writer.execute("suspend", partial(_suspend, list(self.owned_runs())))
        finally:
            self.committed(dict.fromkeys(self.owned_runs()), ())
            self._stream_task.cancel()
            await self._writer.close()
            await asyncio.wait([self._stream_task])
            await self._close_stations()
            await self._ports.host.close()
            await self.catalog.close()
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(
                self._ports.store_thread, self._ports.liveness.leave, self.id
            )

    def watch(self, root: str, after: int) -> AsyncGenerator[Event | TextDelta, None]:
        return self._writer.watchers.watch(root, after, self.query, self._streams.listen)

    async def query(self, question: Callable[[StoreView], T]) -> T:
        """Calls a function with a view of the store as it is now, and returns the answer."""
        return await self._writer.read(question)

    # The writer's `CommitListener`.

    def committed(
        self, all_pending: dict[str, PendingEffects | None], trees_to_check: Iterable[str]
    ) -> None:
        for agent_id, pending in all_pending.items():
            self._runner.reconcile(agent_id, pending)
        for root in trees_to_check:
            self.recoverer.look_soon(root)

    def owned_runs(self) -> Iterable[str]:
        return self._runner.owned_runs


def _suspend(agent_ids: list[str], unit: UnitOfWork) -> None:
    unit.advance_woken()
    for agent_id in agent_ids:
        unit.if_owned(runs.suspend, agent_id)
