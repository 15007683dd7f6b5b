"""Runs stations and workers as real engines inside the current process."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from ..domain import ids
from ..domain.errors import StoreUnavailable
from ..domain.presets.preset import Preset
from ..engine.ports import Model, Station, Tool
from ..engine.runtime import EngineRole, Runtime

_WORKER = "worker"


class InProcessEngines:
    """A `Launcher` that starts each engine as an asyncio task instead of a process.

    There is a single worker, which takes one run at a time. It starts when it is first needed.
    """

    def __init__(self, new_runtime: Callable[[EngineRole], Runtime]) -> None:
        self._new_runtime = new_runtime
        self._engines: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._roots: dict[str, str] = {}

    def missing(
        self, preset: Preset, tools: Mapping[str, Tool | None], model: Model | None
    ) -> Sequence[str]:
        return []

    def roots(self) -> Collection[str]:
        return self._roots.values()

    def want_worker(self) -> None:
        if _WORKER not in self._engines:
            self._start_engine(_WORKER, EngineRole("worker", concurrency=1))

    async def start(self, station: Station) -> None:
        self._roots[station.token] = station.root
        role = EngineRole("station", engine=ids.station_engine(station.token))
        await self._start_engine(station.token, role).wait()

    async def end(self, token: str) -> None:
        self._roots.pop(token, None)
        if engine := self._engines.pop(token, None):
            engine[1].set()
            try:
                await asyncio.wait([engine[0]])
            except asyncio.CancelledError:
                # A real launcher leaves no station behind when it is cancelled.
                await asyncio.wait([engine[0]])
                raise

    async def close(self) -> None:
        await asyncio.gather(*map(self.end, list(self._engines)), return_exceptions=True)

    def _start_engine(self, token: str, role: EngineRole) -> asyncio.Event:
        """Starts an engine, and returns an event that is set once the engine is running."""

        async def run_engine() -> None:
            runtime = self._new_runtime(role)
            try:
                await _start_when_possible(runtime)
                ready.set()
                serving = None
                if role.kind == "worker":
                    serving = asyncio.create_task(runtime.serve(), name="retinue-worker")
                await stop_requested.wait()
                if serving:
                    serving.cancel()
            finally:
                await runtime.close()

        ready, stop_requested = asyncio.Event(), asyncio.Event()
        self._engines[token] = asyncio.create_task(run_engine()), stop_requested
        return ready


async def _start_when_possible(runtime: Runtime) -> None:
    """Starts the engine, and tries again for as long as a simulated fault of the store lasts."""
    while True:
        with suppress(StoreUnavailable):
            return await runtime.start()
