"""Helpers for the commands that only read: opening a reader, and printing to the console."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from ..domain.events import TreeBranched
from ..handles.reader import Reader, read
from . import display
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


def styler(terminal: Console) -> Callable[[str, str], str]:
    """Returns a function that puts the terminal's control codes for a style around a text."""

    @cache
    def codes(style: str) -> list[str]:
        with terminal.capture() as capture:
            terminal.print(Text("|", style), end="")
        return capture.get().split("|")

    return lambda text, style: text and text.join(codes(style))
