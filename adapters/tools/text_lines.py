"""Reads the lines of a file in bounded memory, and fits lines into a tool's result."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

# Even at four bytes per character, this is within the default `Limits.tool_output_bytes`.
OUTPUT_CHARACTERS = 60_000
LONGEST_WORD = 100
_WORD = re.compile(r"""[^\s"'<>,;()\[\]{}]+""")


def numbered_lines(file: TextIO, width: int) -> Iterator[tuple[int, str, bool]]:
    """Yields each line's number, at most its first `width` characters, and whether it was cut."""
    for number, piece in enumerate(iter(lambda: file.readline(width + 1), ""), 1):
        line = piece.removesuffix("\n")
        cut = len(line) > width
        while cut and piece and not piece.endswith("\n"):
            piece = file.readline(1 << 16)
        yield number, whole_words(line[:width]) if cut else line, cut


def whole_words(start: str) -> str:
    """Drops the last word of a cut line, because redaction would not recognise half a secret.

    The word stays if it is the whole text, or has `LONGEST_WORD` characters or more.
    """
    half = _WORD.match(start[::-1][:LONGEST_WORD])
    return start[: -half.end()] if half and half.end() < min(len(start), LONGEST_WORD) else start


def bounded(lines: Iterable[str], limit: int | None, more: Callable[[int], str]) -> str:
    """Joins as many lines as fit. If some do not fit, appends `more(number of lines shown)`."""
    shown: list[str] = []
    size = 0
    for line in lines:
        size += len(line) + 1
        if len(shown) == limit or size > OUTPUT_CHARACTERS:
            shown.append(more(len(shown)))
            break
        shown.append(line)
    return "\n".join(shown)
