"""Starts and ends stations. A station is an engine process that runs one child.

The launching engine and the station talk over a private Unix socket:

- The launcher starts the process, directly or in a tmux pane, with the socket's address.
- The station connects, and the launcher sends a `StationSetup` as one line of JSON.
- The station answers with one JSON string, which is empty if the station can run the child and
  otherwise says why it cannot.
- The station shuts down when the socket closes, so it also ends if the launcher's process dies.

The station's side of this exchange is in `api/bootstrap/station.py`.
"""

import asyncio
import json
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeAlias

import psutil

from ...domain import ids
from ...domain.errors import MissingDependency
from ...domain.presets.preset import Preset
from ...domain.values.tools import OF_THE_ROOT
from ...engine.ports import Model, Station, Tool
from ..cleanup import uninterrupted
from ..host.processes import environment, reap
from ..host.reaper import is_alive
from ..models.connect import is_a_name
from . import panes

START_SECONDS = 60.0
EXIT_SECONDS = 2.0
# The variables that Python needs in order to start. The station receives the rest of its
# environment over the socket.
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
_SocketStreams: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True, slots=True)
class StationSetup:
    """The settings that a station receives when it starts.

    They are sent over the socket, so that no secret appears in the station's command line. The
    fields with defaults are filled in for each station. `shown` makes the station print its agent's
    conversation, for a pane.
    """

    store: str
    app: str | None
    secrets: list[str]
    drain_timeout: float
    redact_shapes: bool
    missing_tools: str
    engine: str = ""
    agent_id: str = ""
    shown: bool = False
    folder: str = ""
    import_path: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AppProvided:
    """The tools, providers and models that another process gets by importing the program's app.

    A different tool or model that only has the same name does not count. `deps` says whether this
    engine's deps are the app's deps, and `for_root` whether this engine has the app's function.
    """

    tools: Collection[Tool] = ()
    providers: Collection[str] = ()
    models: Collection[Model] = ()
    deps: bool = True
    for_root: bool = False

    def lacks(
        self, preset: Preset, tools: Mapping[str, Tool | None], model: Model | None
    ) -> Iterator[str]:
        """Yields a description of each thing that `preset` needs and the app does not provide."""
        supplied = preset.supplied if self.for_root else ()
        for tool in preset.program_tools:
            is_supplied = tool.owner == OF_THE_ROOT and "tools" in supplied
            # A tool that this engine lacks too is either reported by this engine, or dropped.
            if tools[tool.name] and not (is_supplied or tools[tool.name] in self.tools):
                yield f"the tool {tool.name}"
        has_deps = self.for_root if "deps" in preset.supplied else self.deps
        if preset.program_tools and not has_deps:
            yield "the deps"
        if preset.needs_own_model:
            has_model = "model" in supplied
        else:
            has_model = not preset.model or is_a_name(preset.model) or model in self.models
        if not has_model:
            yield f"the model {preset.model}"
        if (spec := preset.outside) and spec.kind == "python" and spec.name not in self.providers:
            yield f"the provider {spec.name}"


class _Launched(NamedTuple):
    """A station's process, and the tmux server of its pane. Each is None if it does not exist."""

    process: psutil.Process | None = None
    tmux_server: psutil.Process | None = None


class Stations:
    """The engine's `Launcher`, which starts stations on this machine.

    Each station runs the Python module named by `module`. `setup` is None if no other process can
    open the store, and no station can then be started.
    """

    def __init__(self, module: str, setup: StationSetup | None, app_provided: AppProvided) -> None:
        self._module, self._setup, self._app_provided = module, setup, app_provided
        # For each station's token, the id of its tree's root and the socket to the station.
        self._started: dict[str, tuple[str, _SocketStreams]] = {}
        self._launched: dict[str, _Launched] = {}
        self._one_pane_at_a_time = asyncio.Lock()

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
        """Does nothing, because the operator starts the workers."""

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
        """Ends a station, and every process that is marked with its token.

        A station that this launcher started first gets time to finish its tool calls, unless this
        call is cancelled.
        """
        try:
            if self._setup and (started := self._started.pop(token, None)):
                reader, writer = started[1]
                # `TimeoutError` is a subclass of `OSError`, so a timeout is suppressed too.
                with closing(writer), suppress(OSError):
                    writer.write_eof()
                    await asyncio.wait_for(reader.read(), self._setup.drain_timeout + EXIT_SECONDS)
        finally:
            await uninterrupted(self._end_processes(token))

    async def close(self) -> None:
        # Unlike `gather`, a task group waits for its tasks' cleanup when it is cancelled.
        async with asyncio.TaskGroup() as ending:
            for token in list(self._started):
                ending.create_task(self.end(token))

    async def _launch_and_accept(self, station: Station) -> _SocketStreams:
        """Starts a station's process, and waits for the process to connect to a new socket."""
        connections: asyncio.Queue[_SocketStreams] = asyncio.Queue()
        with TemporaryDirectory(prefix="retinue-") as folder:
            address = str(Path(folder, "station"))
            server = await asyncio.start_unix_server(
                lambda *streams: connections.put_nowait(streams), address
            )
            try:
                # tmux opens the pane even if the launch is cancelled. The launch therefore runs to
                # its end, so that the pane's process is known and can be ended.
                async with self._one_pane_at_a_time if station.kind == "pane" else nullcontext():
                    await uninterrupted(self._launch(station, address))
                process = self._launched[station.token].process
                while connections.empty():
                    if not (process and is_alive(process)):
                        raise MissingDependency(f"its {station.kind} ended as it started")
                    await asyncio.sleep(0.01)
            finally:
                server.close()
        return connections.get_nowait()

    async def _launch(self, station: Station, address: str) -> None:
        argv = [sys.executable, "-P", "-m", self._module, address]
        env = environment(_PYTHON_VARIABLES, station.token)
        if station.kind == "pane":
            pane, server = await panes.open_pane(station.root, argv, env)
            self._launched[station.token] = _Launched(_process(pane), _process(server))
        else:
            started = await asyncio.create_subprocess_exec(
                *argv, env=env, stdin=asyncio.subprocess.DEVNULL, start_new_session=True
            )
            self._launched[station.token] = _Launched(_process(started.pid))

    async def _end_processes(self, token: str) -> None:
        process, tmux_server = self._launched.pop(token, _Launched())
        await reap(token, known=[process] if process else [])
        if tmux_server:
            await panes.let_server_exit(tmux_server)

    def _setup_line(self, station: Station) -> bytes:
        """Returns the `StationSetup` for this station, as one line of JSON."""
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


def _process(pid: int) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid)
    return None
