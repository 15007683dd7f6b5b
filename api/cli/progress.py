"""Shows the progress of a long command on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .shared import note

# The least time between two reports of one stage's progress, on a terminal and elsewhere.
TERMINAL_SECONDS, LOG_SECONDS = 0.1, 5


class ProgressLines:
    """Shows progress on stderr. A terminal gets one line that is redrawn, and erased at the end."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._stage, self._due = "", 0.0

    def __enter__(self) -> "ProgressLines":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_terminal:
            self._redraw("")

    def show(self, stage: str, done: float) -> None:
        if stage == self._stage and time.monotonic() < self._due:
            return
        self._stage = stage
        self._due = time.monotonic() + (TERMINAL_SECONDS if self._is_terminal else LOG_SECONDS)
        line = f"{stage}: {done:.0%}" if done else f"{stage}..."
        (self._redraw if self._is_terminal else note)(line)

    def _redraw(self, line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


@contextmanager
def reading_progress() -> Iterator[Callable[[int, int], None]]:
    """Provides a function that shows, on a terminal only, how much of the log has been read."""

    def show(position: int, head: int) -> None:
        if sys.stderr.isatty():
            lines.show("Reading the log", position / head)

    with ProgressLines() as lines:
        yield show
