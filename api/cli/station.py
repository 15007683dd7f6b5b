"""The program of a station, which is a child's own engine process.

When the station runs in a tmux pane, the program also prints the child's transcript.
"""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from ..bootstrap.station import serve
from ..domain.values.messages import Message
from . import display, transcript_text
from .shared import on_signals, print_warnings


async def _print_agent(agent_id: str, label: str, updates: AsyncIterator[list[Message]]) -> None:
    """Prints an agent's messages as they arrive.

    The printing is done in a thread, because Ctrl-S in the pane blocks writes to the terminal.
    """
    console = Console(highlight=False)
    title = Text(display.printable(label), "bold"), Text(agent_id, "dim")
    await asyncio.to_thread(console.print, *title)
    async for messages in updates:
        await asyncio.to_thread(console.print, *transcript_text.messages(messages), sep="\n")


if __name__ == "__main__":
    print_warnings()
    # Closing the pane sends SIGHUP, which should shut the station down as SIGTERM does.
    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with suppress(asyncio.CancelledError, OSError):
        on_signals(serve(sys.argv[1], _print_agent))
