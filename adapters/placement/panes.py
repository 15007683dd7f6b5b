"""Panes on a tmux server of a tree's own, which leaves when its last pane does."""

import asyncio
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence

from ...domain.errors import MissingDependency
from ..host.processes import environment

SESSION = "retinue"
ATTEMPTS = 3
_SHOW_PID = ("-d", "-P", "-F", "#{pane_pid}")
# A window takes only so many panes, and the session is gone whenever it has none.
_WAYS_TO_OPEN = (
    (("split-window", "-t", f"={SESSION}:"), (";", "select-layout", "-t", f"={SESSION}:", "tiled")),
    (("new-window", "-t", f"={SESSION}:"), ()),
    (("new-session", "-s", SESSION, "-x", "200", "-y", "60"), ()),
)


def server_of(root: str) -> str:
    return f"retinue-{root[:8]}"


def missing(placement: str | None) -> Iterator[str]:
    if placement == "pane" and not shutil.which("tmux"):
        yield "tmux, which a pane needs"


class Tmux:
    """It reads no configuration, and never hears of the server that it may be running under."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def open(self, root: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """The process id of the new pane. Only the pane gets `env`, since the server is shared."""
        shared = environment(["TMUX_TMPDIR"], "")
        assignments = [
            f"{name}={value}" for name, value in env.items() if shared.get(name) != value
        ]
        # To tmux, an argument that ends in a semicolon ends the command.
        command = [
            word.removesuffix(";") + r"\;" * word.endswith(";")
            for word in ("env", *assignments, *argv)
        ]
        async with self._lock:
            for opening, then in _WAYS_TO_OPEN * ATTEMPTS:
                client = await asyncio.create_subprocess_exec(
                    *("tmux", "-L", server_of(root), "-f", os.devnull),
                    *(*opening, *_SHOW_PID, *command, *then),
                    env=shared,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.PIPE,
                )
                pid, stderr = await client.communicate()
                if pid.strip().isdigit():
                    return int(pid)
        raise MissingDependency(f"tmux opened no pane: {stderr.decode(errors='replace').strip()}")
