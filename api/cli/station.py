"""The program in a `process` or a `pane`: an engine that runs the one run that it is lent."""

import asyncio
import json
import logging
import os
import select
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import cast

from rich.console import Console
from rich.text import Text

from ..adapters.host.reaper import LAUNCH
from ..adapters.placement.stations import EXIT_SECONDS, StationSetup
from ..bootstrap.options import Options, load_app
from ..bootstrap.wiring import boot, real_ports
from ..domain.decisions.runs import preset_in_force
from ..domain.errors import RetinueError
from ..domain.values.messages import Message
from ..engine.commit.store_view import StoreView
from ..engine.runtime import EngineRole, Runtime
from . import display
from .shared import on_signals

BRIEFING_BYTES = 16 << 20
# Everything else about an agent is in its preset.
_FROM_THE_APP = ("app", "model", "tools", "deps", "providers")
_OF_THIS_PROCESS = (LAUNCH, "TERM")


async def serve(address: str) -> None:
    """Answers its briefing with what it lacks, if anything, and works until it is hung up on."""
    reader, writer = await asyncio.open_unix_connection(address, limit=BRIEFING_BYTES)
    told = StationSetup(**json.loads(await reader.readline()))
    line = os.dup(writer.get_extra_info("socket").fileno())
    Thread(target=_leave_even_if_blocked, args=(line, told.drain_timeout), daemon=True).start()
    try:
        options, role = _settle_in(told), EngineRole("station", engine=told.engine)
        async with boot(real_ports(told.store, "write"), options, role=role) as engine:
            lacking = await engine._runtime.query(partial(_lacking, told.agent_id))
            writer.write(f"{json.dumps(lacking)}\n".encode())
            showing = (
                asyncio.create_task(_show(engine._runtime, told.agent_id)) if told.shown else None
            )
            with suppress(OSError):
                await reader.read()
            if showing:
                showing.cancel()
    except RetinueError as error:
        writer.write(f"{json.dumps(str(error))}\n".encode())


def _leave_even_if_blocked(line: int, drain_timeout: float) -> None:
    """Nothing follows the briefing, so the line is readable only once it has been hung up."""
    select.select([line], [], [])
    time.sleep(drain_timeout + EXIT_SECONDS)
    os._exit(1)


def _settle_in(told: StationSetup) -> Options:
    os.chdir(told.folder)
    sys.path[:] = told.import_path
    own = {name: os.environ[name] for name in _OF_THIS_PROCESS if name in os.environ}
    os.environ.update(told.environment | own)
    options = {name: value for name, value in load_app(told.app).items() if name in _FROM_THE_APP}
    # A built-in tool is always there, and naming one would have the project's files read again.
    tools = [tool for tool in cast(Options, options).get("tools") or () if callable(tool)]
    ours = {"tools": tools, "secrets": told.secrets, "drain_timeout": told.drain_timeout}
    return cast(Options, options | ours)


def _lacking(agent_id: str, view: StoreView) -> str:
    agent = view.agent(agent_id)
    missing = view.environment.missing(agent.root, preset_in_force(view, agent))
    return f"it lacks {'; '.join(missing)}" if missing else ""


async def _show(runtime: Runtime, agent_id: str) -> None:
    def unshown(view: StoreView) -> list[Message] | None:
        return view.conversations.of(view.agent(agent_id)).messages[shown:] or None

    console, shown = Console(highlight=False), 0
    label = await runtime.query(lambda view: view.directory.get(agent_id).label)
    # In a thread, because Ctrl-S in the pane blocks a write.
    title = Text(display.printable(label), "bold"), Text(agent_id, "dim")
    await asyncio.to_thread(console.print, *title)
    while True:
        with suppress(RetinueError):
            messages = await runtime.waits.until(agent_id, unshown)
            shown += len(messages)
            await asyncio.to_thread(console.print, *display.messages(messages), sep="\n")
            continue
        await asyncio.sleep(1)


if __name__ == "__main__":
    logging.getLogger("retinue").setLevel(logging.ERROR)
    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))  # A closed pane.
    with suppress(asyncio.CancelledError, OSError):
        on_signals(serve(sys.argv[1]))
