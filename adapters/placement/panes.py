"""Opens tmux panes for stations.

Each tree has its own tmux server, which exits when its last pane closes.
"""

import asyncio
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import psutil

from ...domain.errors import MissingDependency
from ...engine.lookups import look_up
from ..host.processes import environment
from ..host.reaper import is_alive

SESSION = "retinue"
ATTEMPTS = 3
ANSWER_SECONDS = 30.0
SERVER_EXIT_SECONDS = 2.0
_SHOW_PIDS = ("-d", "-P", "-F", "#{pane_pid} #{pid}")
# The tmux commands to try in order, each with a command to run after it. Splitting fails when the
# window has no room for another pane. The first two both fail when there is no session, which is
# the case whenever no pane is open.
_WAYS_TO_OPEN = (
    (("split-window", "-t", f"={SESSION}:"), (";", "select-layout", "-t", f"={SESSION}:", "tiled")),
    (("new-window", "-t", f"={SESSION}:"), ()),
    (("new-session", "-s", SESSION, "-x", "200", "-y", "60"), ()),
)


def server_of(root: str) -> str:
    """Returns the socket name (for `tmux -L`) of the server for the tree with this root id."""
    return f"retinue-{root[:8]}"


def missing(placement: str | None) -> Iterator[str]:
    """Yields a description of tmux if the placement needs tmux and it is not installed."""
    if placement == "pane" and not look_up("looking for tmux", lambda: shutil.which("tmux")):
        yield "tmux, which a pane needs"


async def open_pane(root: str, argv: Sequence[str], env: Mapping[str, str]) -> tuple[int, int]:
    """Runs `argv` in a new pane of the tree. Returns the process ids of the pane and its server.

    `env` is set for the new pane only, because the tree's other panes share the server. tmux reads
    no configuration. It does not receive the `TMUX` variable, so it is independent of any tmux
    server that this process runs under.
    """
    shared = environment(["TMUX_TMPDIR"], "")
    assignments = [f"{name}={value}" for name, value in env.items() if shared.get(name) != value]
    # tmux treats a semicolon at the end of an argument as the end of the command, so such a
    # semicolon is escaped.
    command = [
        word.removesuffix(";") + r"\;" * word.endswith(";") for word in ("env", *assignments, *argv)
    ]
    for opening, then in _WAYS_TO_OPEN * ATTEMPTS:
        shown, error = await _run_tmux(root, [*opening, *_SHOW_PIDS, *command, *then], shared)
        if pids := re.fullmatch(rb"(\d+) (\d+)", shown.strip()):
            return int(pids[1]), int(pids[2])
    raise MissingDependency(f"tmux opened no pane: {error.decode(errors='replace').strip()}")


async def let_server_exit(server: psutil.Process) -> None:
    """Waits for a tmux server to exit, unless the server still has a pane.

    The wait has a limit, because a person who attached to the server can tell it to stay.
    """
    with suppress(TimeoutError, psutil.NoSuchProcess):
        async with asyncio.timeout(SERVER_EXIT_SECONDS):
            while is_alive(server) and not any(map(_is_pane, server.children())):
                await asyncio.sleep(0.01)


def _is_pane(child: psutil.Process) -> bool:
    """Returns whether a server's child is an open pane. The server's helpers lead no session."""
    with suppress(OSError):
        return is_alive(child) and os.getsid(child.pid) == child.pid
    return False


async def _run_tmux(root: str, words: Sequence[str], env: Mapping[str, str]) -> tuple[bytes, bytes]:
    """Runs a tmux client for the tree's server, and returns its output and its standard error."""
    client = await asyncio.create_subprocess_exec(
        *("tmux", "-L", server_of(root), "-f", os.devnull, *words),
        env=env,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        return await asyncio.wait_for(client.communicate(), ANSWER_SECONDS)
    except TimeoutError:
        with suppress(ProcessLookupError):
            client.kill()
        # A server may hold the client's pipes open, and `client.wait` would wait for those too.
        while client.returncode is None:
            await asyncio.sleep(0.01)
        raise MissingDependency(f"tmux did not answer within {ANSWER_SECONDS:g} s") from None
