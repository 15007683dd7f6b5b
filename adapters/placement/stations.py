"""The engine's `Launcher`. Each station hangs on a private socket, and closes when that does."""

import asyncio
import json
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import psutil

from ...domain import ids
from ...domain.errors import MissingDependency
from ...domain.presets.preset import Preset
from ...engine.ports import Model, Station, Tool
from ..host.processes import environment, reap
from ..models.connect import is_a_name
from . import panes

START_SECONDS = 60.0
EXIT_SECONDS = 2.0
# What Python needs before the station can be told the rest.
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
_SocketStreams: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True, slots=True)
class StationSetup:
    """All that a station is told. It travels by the socket, so no secret is in its arguments."""

    store: str
    app: str | None
    secrets: list[str]
    drain_timeout: float
    engine: str = ""
    agent_id: str = ""
    shown: bool = False
    folder: str = ""
    import_path: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AppProvided:
    """What another process gets by importing the app. A namesake is not the same thing."""

    tools: Collection[Tool] = ()
    providers: Collection[str] = ()
    model: Model | None = None
    deps: bool = True

    def lacks(
        self, preset: Preset, tools: Mapping[str, Tool | None], model: Model | None
    ) -> Iterator[str]:
        custom_tools = [spec.name for spec in preset.tools if not (spec.builtin or spec.mcp)]
        yield from (f"the tool {name}" for name in custom_tools if tools[name] not in self.tools)
        if custom_tools and not self.deps:
            yield "the deps"
        if preset.model and not is_a_name(preset.model) and (not model or model is not self.model):
            yield f"the model {preset.model}"
        if (spec := preset.outside) and spec.kind == "python" and spec.name not in self.providers:
            yield f"the provider {spec.name}"


class Stations:
    """`setup` is None for a store that no other process can open."""

    def __init__(self, module: str, setup: StationSetup | None, app_provided: AppProvided) -> None:
        self._module, self._setup, self._app_provided = module, setup, app_provided
        self._started: dict[str, tuple[str, _SocketStreams]] = {}
        self._tmux = panes.Tmux()

    def missing(
        self, preset: Preset, tools: Mapping[str, Tool | None], model: Model | None
    ) -> Sequence[str]:
        if self._setup is None:
            return [f"a store on disk, for the placement {preset.placement}"]
        if preset.placement == "remote":
            return []
        lacking = list(panes.missing(preset.placement))
        if not_in_app := ", ".join(self._app_provided.lacks(preset, tools, model)):
            lacking.append(f"an app (--app, or app=) that gives another process {not_in_app}")
        return lacking

    def roots(self) -> Collection[str]:
        return {root for root, _ in self._started.values()}

    def want_worker(self) -> None:
        """Workers are the operator's to start."""

    async def start(self, station: Station) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                reader, writer = await self._launch_and_accept(station)
                self._started[station.token] = station.root, (reader, writer)
                writer.write(self._setup_line(station))
                answer = await reader.readline()
            if problem := json.loads(answer) if answer else "it ended as it started":
                raise MissingDependency(f"its {station.kind} cannot run it: {problem}")
        except BaseException as error:
            await self.end(station.token)
            if isinstance(error, TimeoutError):
                message = f"its {station.kind} did not start within {START_SECONDS:g} s"
                raise MissingDependency(message) from None
            raise

    async def end(self, token: str) -> None:
        """One of our own is given time to finish its tool calls."""
        if self._setup and (started := self._started.pop(token, None)):
            reader, writer = started[1]
            with suppress(OSError):  # Which a timeout is too.
                writer.write_eof()
                await asyncio.wait_for(reader.read(), self._setup.drain_timeout + EXIT_SECONDS)
            writer.close()
        await reap(token)

    async def close(self) -> None:
        await asyncio.gather(*map(self.end, list(self._started)))

    async def _launch_and_accept(self, station: Station) -> _SocketStreams:
        connections: asyncio.Queue[_SocketStreams] = asyncio.Queue()
        with TemporaryDirectory(prefix="retinue-") as folder:
            address = str(Path(folder, "station"))
            server = await asyncio.start_unix_server(
                lambda *streams: connections.put_nowait(streams), address
            )
            try:
                pid = await self._launch(
                    station, [sys.executable, "-P", "-m", self._module, address]
                )
                while connections.empty():
                    if not _is_alive(pid):
                        raise MissingDependency(f"its {station.kind} ended as it started")
                    await asyncio.sleep(0.01)
            finally:
                server.close()
        return connections.get_nowait()

    async def _launch(self, station: Station, argv: list[str]) -> int:
        env = environment(_PYTHON_VARIABLES, station.token)
        if station.kind == "pane":
            return await self._tmux.open(station.root, argv, env)
        process = await asyncio.create_subprocess_exec(
            *argv, env=env, stdin=asyncio.subprocess.DEVNULL, start_new_session=True
        )
        return process.pid

    def _setup_line(self, station: Station) -> bytes:
        assert self._setup is not None
        values = asdict(self._setup) | {
            "engine": ids.station_engine(station.token),
            "agent_id": station.agent_id,
            "shown": station.kind == "pane",
            "folder": str(Path.cwd()),
            "import_path": [os.fspath(each) for each in sys.path],
            "environment": dict(os.environ),
        }
        return f"{json.dumps(values)}\n".encode()


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
