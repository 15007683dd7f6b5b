"""One engine: its writer and the runs that it owns, from its start to its close."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ..domain.decisions import runs
from ..domain.decisions.context import Role
from ..domain.errors import (
    EngineClosed,
    Outdated,
    StoreUnavailable,
)
from ..projections.views.events import Event
from .commands import Commands
from .commit.pending_effects import Duty
from .commit.unit_of_work import Head
from .commit.watchers import TextDelta
from .commit.worker_claims import Claims
from .commit.writer import Writer
from .effects.base import Means
from .effects.runner import Residency
from .effects.streaming import Streams
from .inputs.catalog import Catalog
from .inputs.sanitizer import Intake
from .ports import Ports
from .recovery.approval_relay import Relay
from .recovery.orphans import Orphan, examine, unowned
from .recovery.recoverer import SWEEP_SECONDS, Recoverer
from .waits import Waits

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Post:
    """What an engine is for. A station is given its id, and a worker its number of slots."""

    role: Role = "program"
    engine: str | None = None
    concurrency: int | None = None


PROGRAM = Post()


class Runtime:
    """It has its `commands`, `waits` and `recoverer` for as long as it is `running`."""

    def __init__(
        self,
        ports: Ports,
        means: Means,
        post: Post = PROGRAM,
        *,
        continuous: bool = False,
        drain_timeout: float = 10.0,
        commands_type: Callable[..., Commands] = Commands,
        waits_type: Callable[..., Waits] = Waits,
    ) -> None:
        self.id, self._post = post.engine or ports.random_bytes(6).hex(), post
        self._claims = Claims(post.concurrency, means.intake.redact) if post.concurrency else None
        self.catalog: Catalog = means.catalog
        self.intake: Intake = means.intake
        self._ports, self._means = ports, means
        self._continuous, self._drain_timeout = continuous, drain_timeout
        self._commands_type, self._waits_type = commands_type, waits_type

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
        self._relay = Relay(writer, self._means)
        self.recoverer = Recoverer(
            writer, self.catalog, self._relay, self._residency.roots, continuous=self._continuous
        )
        self.waits = self._waits_type(self.id, writer, self.recoverer)
        self.commands = self._commands_type(
            self.id, ports, self._means, writer, self.recoverer, self.waits
        )
        self._sweeper = loop.create_task(self._sweep(), name="retinue-sweeper")
        self._carrier = loop.create_task(streams.carry(), name="retinue-streams")

        def on_change(position: int | None) -> None:
            loop.call_soon_threadsafe(writer.notice, position)

        try:
            await loop.run_in_executor(ports.store_thread, ports.presence.join, self.id, on_change)
            with suppress(StoreUnavailable):  # An erasure may have been killed before this.
                await self.commands.scrub()
            if self._continuous:
                await self.recoverer.recover()
            yield
        finally:
            await self._close()

    @asynccontextmanager
    async def unstarted(self) -> AsyncIterator[None]:
        """In place of `running`, for an engine that only calls `find_orphans`."""
        try:
            yield
        finally:
            await self.catalog.close()

    async def find_orphans(self) -> list[Orphan]:
        """Every run that has no live engine. It only reads, so it works on an older store too."""
        ports = self._ports

        def look() -> list[Orphan]:
            with ports.store.reading():
                head = Head(ports, self.catalog, self.id, self._post.role, 0)
                return [examine(head, entry) for entry in unowned(head, None)]

        return await asyncio.get_running_loop().run_in_executor(ports.store_thread, look)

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

    def watch(self, root: str, after: int) -> AsyncGenerator[Event | TextDelta, None]:
        return self._writer.watchers.watch(root, after, self.query, self._streams.listen)

    async def query(self, question: Callable[[Head], T]) -> T:
        return await self._writer.read(question)

    # The writer's `Audience`.

    def committed(self, duties: dict[str, Duty | None], orphaned: Iterable[str]) -> None:
        for agent_id, duty in duties.items():
            self._residency.reconcile(agent_id, duty)
        for root in orphaned:
            self.recoverer.look_soon(root)

    def residents(self) -> Iterable[str]:
        return self._residency.residents


def _suspend(agent_ids: list[str], head: Head) -> None:
    head.settle()
    for agent_id in agent_ids:
        head.if_resident(runs.suspend, agent_id)
