"""Opening an engine for a command, and showing its tree while it works."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live

from ..adapters.store.database import Access
from ..bootstrap.wiring import real_ports
from ..domain.presets.preset import Limits
from ..engine.ports import Ports
from ..handles.operator import Operator
from . import display
from .shared import locate, make_default_folder

REFRESH_SECONDS = 0.1
_drawn: list[Live] = []

AppOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:ATTR",
        help="Import your own tools from a Python module. ATTR is a list of tools, a dict of"
        " options for retinue.open(), or a function that returns either.",
    ),
]


@asynccontextmanager
async def ports(store: str | None, access: Access) -> AsyncIterator[Ports]:
    if store is None and access == "create":
        make_default_folder()
    async with real_ports(locate(store), access) as opened:
        yield opened


def read_message(argument: str, limits: Limits) -> str:
    """The argument, or for "-" stdin, of which no more is read than shows it to be too long."""
    if argument != "-":
        return argument
    return sys.stdin.buffer.read(limits.message_bytes + 4).decode("utf-8-sig", "replace")


@asynccontextmanager
async def live_tree(operator: Operator, roots: Sequence[str]) -> AsyncIterator[None]:
    """On a terminal, keeps the trees drawn on stderr for as long as the block runs."""
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        yield
        return

    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        _drawn.append(live)

        async def draw() -> None:
            tree = display.tree(await operator.tree_rows(roots, max(console.height - 3, 2)))
            if live.is_started:
                live.update(tree, refresh=True)

        async def keep_drawing() -> None:
            while True:
                await draw()
                await asyncio.sleep(REFRESH_SECONDS)

        drawing = asyncio.create_task(keep_drawing())
        try:
            yield
            await draw()
        finally:
            _drawn.remove(live)
            drawing.cancel()
            await asyncio.gather(drawing, return_exceptions=True)


@contextmanager
def undrawn() -> Iterator[None]:
    """Takes the live tree off the terminal, so that a question can be asked there."""
    for live in _drawn:
        live.update("")
        live.stop()
    try:
        yield
    finally:
        for live in _drawn:
            live.start()
