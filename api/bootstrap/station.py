"""Runs a station: the engine in a child's own process or pane, which executes one run.

`retinue.adapters.placement.stations` starts stations, and describes the exchange over the socket.
"""

import asyncio
import json
import os
import select
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import suppress
from threading import Thread
from typing import Any, TypeAlias, cast

from ..adapters.host.reaper import LAUNCH
from ..adapters.placement.stations import EXIT_SECONDS, START_SECONDS, StationSetup
from ..domain.decisions.placement import with_own_objects
from ..domain.decisions.runs import preset_in_force
from ..domain.errors import RetinueError
from ..domain.values.messages import Message
from ..engine.background import BackgroundTasks
from ..engine.commit.store_view import StoreView
from ..engine.inputs.supplies import RETRY_SECONDS
from ..engine.runtime import EngineRole, Runtime
from .options import Options, load_app
from .python_types import agent_types_in
from .wiring import assemble, real_ports

SETUP_BYTES = 16 << 20
# The options that a station takes from the app. Everything else about an agent is in its preset.
_FROM_THE_APP = ("app", "model", "tools", "deps", "providers", "for_root", "telemetry")
# The environment variables that keep this process's values, not those of the starting program.
_OF_THIS_PROCESS = (LAUNCH, "TERM")

# A callback that shows an agent in a pane. It gets the agent's id, label and stream of messages.
ShowAgent: TypeAlias = Callable[[str, str, AsyncIterator[list[Message]]], Coroutine[Any, Any, None]]


async def serve(address: str, show: ShowAgent) -> None:
    """Runs a station until the engine that started it closes the socket at `address`.

    The station reads its setup from the socket. It answers with the reason why it cannot run the
    agent, or with an empty string if it can.
    """
    reader, writer = await asyncio.open_unix_connection(address, limit=SETUP_BYTES)
    setup = StationSetup(**json.loads(await reader.readline()))
    socket = os.dup(writer.get_extra_info("socket").fileno())
    Thread(target=_exit_even_if_blocked, args=(socket, setup.drain_timeout), daemon=True).start()
    try:
        options, role = _apply_setup(setup), EngineRole("station", engine=setup.engine)
        # No program waits for a station's reads, and a server has only so many connections.
        ports = real_ports(setup.store, "write", separate_reads=False)
        async with assemble(ports, options, role=role) as assembly:
            runtime, agent_id = assembly.runtime, setup.agent_id
            problem = await _check_runnable(runtime, agent_id)
            writer.write(f"{json.dumps(problem)}\n".encode())
            background = BackgroundTasks()
            if setup.shown:
                background.start("pane", _show(runtime, agent_id, show))
            with suppress(OSError):
                await reader.read()
            await background.close()
    except RetinueError as error:
        writer.write(f"{json.dumps(str(error))}\n".encode())


def _exit_even_if_blocked(socket: int, drain_timeout: float) -> None:
    """Ends the process some time after the socket closes, even if a tool blocks the event loop.

    Nothing is sent after the setup, so the socket becomes readable only when it is closed.
    """
    select.select([socket], [], [])
    time.sleep(drain_timeout + EXIT_SECONDS)
    os._exit(1)


def _apply_setup(setup: StationSetup) -> Options:
    """Adopts the starting program's folder, import path and environment, and loads its app.

    Returns the options for the station's engine.
    """
    os.chdir(setup.folder)
    sys.path[:] = setup.import_path
    own = {name: os.environ[name] for name in _OF_THIS_PROCESS if name in os.environ}
    os.environ.update(setup.environment | own)
    app = load_app(setup.app)
    options = {name: value for name, value in app.items() if name in _FROM_THE_APP}
    # The names of built-in tools are dropped. Every engine has those tools, and naming one of them
    # would make the station read the project's files again.
    tools = [tool for tool in cast(Options, options).get("tools") or () if callable(tool)]
    overrides = {
        "tools": tools,
        "definitions": agent_types_in(app.get("definitions")) or None,
        "missing_tools": setup.missing_tools,
        "secrets": setup.secrets,
        "redact_shapes": setup.redact_shapes,
        "drain_timeout": setup.drain_timeout,
    }
    return cast(Options, options | overrides)


async def _check_runnable(runtime: Runtime, agent_id: str) -> str:
    """Says what this engine lacks to run the agent. Returns an empty string if it lacks nothing.

    If `for_root` fails, it is called again for as long as the program can wait for the answer.
    """

    def check(view: StoreView) -> tuple[str, Sequence[str]]:
        agent = view.agent(agent_id)
        preset = with_own_objects(view, agent.root, preset_in_force(view, agent))
        return agent.root, view.environment.missing(agent.root, preset)

    supplies, give_up_at = runtime.catalog.supplies, time.monotonic() + START_SECONDS / 2
    while True:
        root, missing = await runtime.query(check)
        supply = supplies and supplies.get(root)
        if not (supplies and supply and supply.failure) or time.monotonic() > give_up_at:
            return f"it lacks {'; '.join(missing)}" if missing else ""
        await asyncio.sleep(RETRY_SECONDS)
        supplies.forget(root)


async def _show(runtime: Runtime, agent_id: str, show: ShowAgent) -> None:
    label = await runtime.query(lambda view: view.directory.get(agent_id).label)
    await show(agent_id, label, _new_messages(runtime, agent_id))


async def _new_messages(runtime: Runtime, agent_id: str) -> AsyncIterator[list[Message]]:
    """Yields the agent's conversation so far, and then each new group of messages."""

    def unseen(view: StoreView) -> list[Message] | None:
        return view.conversations.of(view.agent(agent_id)).messages[seen:] or None

    root, seen = await runtime.query(lambda view: view.directory.get(agent_id).root), 0
    while True:
        try:
            messages = await runtime.waits.until(root, agent_id, unseen)
        except RetinueError:
            await asyncio.sleep(1)
        else:
            seen += len(messages)
            yield messages
