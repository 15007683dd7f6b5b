"""Helpers for the commands that need an engine: opening its store, and drawing the live tree."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.control import Control
from rich.live import Live
from rich.segment import ControlType
from rich.text import Text

from ..adapters.host.account import this_account
from ..adapters.store.database import Access
from ..bootstrap.wiring import open_operator, real_ports
from ..domain.errors import EngineClosed, StoreUnavailable
from ..domain.presets.preset import Limits
from ..engine.background import BackgroundTasks
from ..engine.ports import Ports
from ..handles.operator import Operator
from ..projections.views.progress import ProgressFollower
from .progress_table import OTHER_LINES, frame
from .shared import HOW_TO_RESUME, locate, until_signalled

T = TypeVar("T")

REFRESH_SECONDS = 0.1
_live_trees: list[Live] = []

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
    """Opens the engine's ports on the given or the default store, with this process's account."""
    async with real_ports(locate(store), access) as opened:
        yield replace(opened, account=this_account())


def run_without_agents(
    store: str | None,
    command: Callable[[Operator], Awaitable[T]],
    advice: str = HOW_TO_RESUME,
    *,
    writes: bool = True,
) -> T:
    """Calls `command` with an engine that calls no model and no tool.

    If it `writes`, that engine can still wind down a halted run whose owner is gone. `advice` is
    printed after Ctrl-C.
    """

    async def work() -> T:
        opened = ports(store, "write" if writes else "read")
        async with open_operator(opened, {}, runs_agents=False, started=writes) as operator:
            return await command(operator)

    return until_signalled(work(), advice)


def read_message(argument: str, limits: Limits) -> str:
    """Returns the argument, or the text on stdin if the argument is "-".

    Reading stops just past the size limit, which is enough for the message to be refused later.
    """
    if argument != "-":
        return argument
    return sys.stdin.buffer.read(limits.message_bytes + 4).decode("utf-8-sig", "replace")


@asynccontextmanager
async def live_tree(operator: Operator, roots: Sequence[str]) -> AsyncIterator[None]:
    """Keeps redrawing the trees on stderr while the block runs, if stderr is a terminal."""
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        yield
        return

    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        _live_trees.append(live)
        follower = ProgressFollower(roots)

        async def draw() -> None:
            progress = await operator.progress(follower, max(console.height - OTHER_LINES, 2))
            if live.is_started:
                _replace_frame(live, Text("\n", no_wrap=True).join(frame(progress, console.width)))

        async def redraw() -> None:
            with suppress(StoreUnavailable, EngineClosed):  # The command itself reports these.
                await draw()
            await asyncio.sleep(REFRESH_SECONDS)

        background = BackgroundTasks()
        background.repeat("live-tree", redraw)
        try:
            yield
            await draw()
        finally:
            _live_trees.remove(live)
            await background.close()


def _replace_frame(live: Live, new: Text) -> None:
    """Draws the new frame over the old one, unless the two are the same.

    A terminal that has become narrower has wrapped the old frame's lines. `Live` erases only as
    many rows as it drew, so the extra rows are erased here.
    """
    old, console = live.get_renderable(), live.console
    if old == new:
        return
    lines = old.split() if isinstance(old, Text) else ()
    if extra := sum(max(line.cell_len - 1, 0) // console.width for line in lines):
        erase = (ControlType.ERASE_IN_LINE, 2), (ControlType.CURSOR_UP, 1)
        console.control(Control(*erase * extra))
    live.update(new, refresh=True)


@contextmanager
def live_tree_hidden() -> Iterator[None]:
    """Hides the live tree while the block runs, so that a question can be asked on the terminal."""
    for live in _live_trees:
        live.update("")
        live.stop()
    try:
        yield
    finally:
        for live in _live_trees:
            live.start()
