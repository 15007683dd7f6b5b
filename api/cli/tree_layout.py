"""Fits a tree of labels, with columns beside it, into the width of a terminal.

A column is shown whole or not at all, so an id or a state is never cut. Only labels, the
indentation of a deep tree and the free text at the end of a line are shortened.

Cells are plain strings, because a listing can have 100,000 rows, and a `Text` for each cell would
take most of the command's time.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from .display import LABEL_WIDTH, one_line

T = TypeVar("T")

GAP = "  "
_LEVEL_WIDTH = 3
# A label keeps this much room, however deep its agent is.
_LEAST_LABEL_WIDTH = 8


# A cell that fills its column: the spaces before it, its text, its style, and what comes after it.
_Padded: TypeAlias = tuple[str, str, str, str]


class TreeColumn(NamedTuple):
    """A heading, and a cell for each row.

    `style` is the style of every cell, or a mapping from a cell's text to its style.
    """

    heading: str
    cells: Sequence[str]
    style: str | Mapping[str, str] = ""
    is_figure: bool = False
    least_width: int = 0

    def width(self) -> int:
        return max(self.least_width, len(self.heading), *map(_width, set(self.cells)))

    def padded(self, width: int) -> dict[str, _Padded]:
        """Maps each different cell to its padded form."""
        style = self.style
        return {
            text: self.pad(text, style if isinstance(style, str) else style.get(text, ""), width)
            for text in set(self.cells)
        }

    def pad(self, text: str, style: str, width: int) -> _Padded:
        padding = " " * (width - _width(text))
        return (GAP + padding, text, style, "") if self.is_figure else (GAP, text, style, padding)


class RowStart(NamedTuple):
    """The start of a row: the tree-drawing characters, and the label."""

    lines: str
    label: str

    def padded(self, width: int, line_width: int) -> _Padded:
        """Fits into `width` cells. Lines longer than `line_width` give way to the depth."""
        lines = self.lines
        if len(lines) > line_width:
            depth = str(len(lines) // _LEVEL_WIDTH)
            lines = depth.ljust(line_width - _LEVEL_WIDTH) + lines[-_LEVEL_WIDTH:]
        label = shortened(self.label, room := width - len(lines))
        return "", lines, "dim", label + " " * (room - _width(label))


class Layout(NamedTuple):
    """A tree, with the columns that fit beside it and the width of each part.

    `room` is the width of a row's start, and `line_width` is the most of that room that the
    tree-drawing characters may take.
    """

    tree: Sequence[RowStart]
    room: int
    line_width: int
    columns: Sequence[TreeColumn]
    widths: Sequence[int]

    def texts(self) -> list[Text]:
        """Returns the heading and the rows, all of one width."""
        return [
            Text.assemble(*(piece for cell in line for piece in cell))
            for line in self._lines(
                lambda before, text, style, after: (before, (text, style), after)
            )
        ]

    def strings(self, styled: Callable[[str, str], str]) -> list[str]:
        """Returns the same lines as `texts`. `styled` adds a style's control codes to a text."""
        lines = self._lines(lambda before, text, style, after: before + styled(text, style) + after)
        return list(map("".join, lines))

    def _lines(self, draw: Callable[[str, str, str, str], T]) -> Iterator[tuple[T, ...]]:
        """Yields the drawn cells of each line. Cells that are equal are drawn only once."""
        starts = {each: draw(*each.padded(self.room, self.line_width)) for each in set(self.tree)}
        heading = draw("", "agent".ljust(self.room), "bold", "")
        columns = [[heading, *map(starts.__getitem__, self.tree)]]
        for column, width in zip(self.columns, self.widths, strict=True):
            cells = {text: draw(*cell) for text, cell in column.padded(width).items()}
            heading = draw(*column.pad(column.heading, "bold", width))
            columns.append([heading, *map(cells.__getitem__, column.cells)])
        return zip(*columns, strict=True)


def tree_lines(links: Sequence[tuple[Hashable, Hashable]]) -> Iterator[str]:
    """Yields the tree-drawing characters that go before each row's label.

    `links` has the key of each row and the key of its parent, in pre-order.
    """
    last_child = {parent: row for row, parent in links}
    indent: dict[Hashable, str] = {}
    for row, parent in links:
        if parent not in indent:
            indent[row] = ""
            yield ""
        else:
            is_last = last_child[parent] == row
            indent[row] = indent[parent] + ("   " if is_last else "│  ")
            yield indent[parent] + ("└─ " if is_last else "├─ ")


def row_starts(links: Sequence[tuple[Hashable, Hashable]], labels: Sequence[str]) -> list[RowStart]:
    shown = {label: shortened(one_line(label) or "?", LABEL_WIDTH) for label in set(labels)}
    return list(map(RowStart, tree_lines(links), map(shown.__getitem__, labels)))


def shortened(text: str, width: int) -> str:
    """The text in at most `width` cells, with an ellipsis if it was cut."""
    width = max(width, 1)
    return text if _width(text) <= width else set_cell_size(text, width - 1) + "…"


def _width(text: str) -> int:
    """The number of cells that a text without control characters takes."""
    return len(text) if text.isascii() else cell_len(text)


def lay_out(
    tree: Sequence[RowStart],
    choices: Sequence[Sequence[TreeColumn]],
    width: int,
    kept_free: int = 0,
    least_room: int = 0,
) -> Layout:
    """Returns the layout with the first choice of columns that fits.

    `kept_free` is the room that the caller wants for text of its own at the end of each line.
    The rows' starts get `least_room`, if it fits, even if they need less.
    """
    needed = (len(lines) + _width(label) for lines, label in tree)
    wanted = max(len("agent"), least_room, *needed)
    for columns in choices:
        widths = [column.width() for column in columns]
        room = width - kept_free - sum(widths) - len(GAP) * len(widths)
        if room >= min(wanted, (width - kept_free) // 3):
            break
    room = min(wanted, max(room, _LEAST_LABEL_WIDTH))
    levels = (room - max(_LEAST_LABEL_WIDTH, room // 2)) // _LEVEL_WIDTH
    line_width = room if room == wanted else max(levels, 2) * _LEVEL_WIDTH
    return Layout(tree, room, line_width, columns, widths)
