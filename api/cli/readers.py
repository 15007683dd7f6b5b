"""Helpers for the commands that only read: opening a reader, and printing to the console."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer
from rich.console import Console

from ..domain.events import TreeBranched
from ..handles.reader import Reader, read
from ..projections.directory.entries import AgentRow
from . import agent_table, display
from .shared import locate, note

# The console's width when stdout is not a terminal. It is so large that no line is wrapped or cut.
PIPE_WIDTH = 100_000


At = Annotated[
    str | None,
    typer.Option(
        "--at",
        metavar="POSITION",
        help="Read the store as it was at this position in the log, or at this ISO 8601 time.",
    ),
]


@contextmanager
def reading(store: str | None, at: str | None = None) -> Iterator[Reader]:
    """Opens a reader on the store as it is now, or as it was at the position or time `at`."""
    with (
        read(locate(store)) as reader,
        nullcontext(reader) if at is None else reader.at(at) as view,
    ):
        if view is not reader:
            _note_later_cuts(reader, view)
        yield view


def _note_later_cuts(reader: Reader, view: Reader) -> None:
    """Warns if the view ends before the cut of a branch, and so shows the branch's source."""
    reached = {event.position for event in view.events(type=TreeBranched.type)}
    cuts = {event.root: event for event in reader.events(type=TreeBranched.type)}
    for root_id, cut in cuts.items():
        if cut.position not in reached:
            note(
                f"The tree {root_id[: display.SHORT_ID]} became a branch at position"
                f" {cut.position}, so this shows its source, with what the source spent and held."
            )


def console() -> Console:
    terminal = Console(highlight=False)
    return terminal if terminal.is_terminal else Console(highlight=False, width=PIPE_WIDTH)


def print_tree(rows: Sequence[AgentRow]) -> None:
    terminal = console()
    terminal.print(agent_table.tree(rows, terminal.width), soft_wrap=True)
    for line in (*agent_table.diagnostics(rows), *agent_table.waits(rows)):
        print(line)
