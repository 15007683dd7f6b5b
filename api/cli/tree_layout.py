"""Fits a tree of labels, with columns beside it, into the width of a terminal.

A column is shown whole or not at all, so an id or a state is never cut. Only labels, the
indentation of a deep tree and the free text at the end of a line are shortened.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from .display import LABEL_WIDTH, one_line

GAP = "  "
_LEVEL_WIDTH = 3
# A label keeps this much room, however deep its agent is.
_LEAST_LABEL_WIDTH = 8


class TreeColumn(NamedTuple):
    """A heading, and a cell for each row."""

    heading: str
    cells: Sequence[Text]
    is_figure: bool = False
    least_width: int = 0

    @property
    def width(self) -> int:
        return max(self.least_width, len(self.heading), *(cell.cell_len for cell in self.cells))


class RowStart(NamedTuple):
    """The start of a row: the tree-drawing characters, and the label."""

    lines: str
    label: str

    def fitted(self, width: int, line_width: int) -> Text:
        """Fits into `width` cells. Lines longer than `line_width` give way to the depth."""
        lines = self.lines
        if len(lines) > line_width:
            depth = str(len(lines) // _LEVEL_WIDTH)
            lines = depth.ljust(line_width - _LEVEL_WIDTH) + lines[-_LEVEL_WIDTH:]
        return Text.assemble((lines, "dim"), shortened(self.label, width - len(lines)))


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
    return [
        RowStart(lines, shortened(one_line(label) or "?", LABEL_WIDTH))
        for lines, label in zip(tree_lines(links), labels, strict=True)
    ]


def shortened(text: str, width: int) -> str:
    """The text in at most `width` cells, with an ellipsis if it was cut."""
    fitted = Text(text)
    fitted.truncate(max(width, 1), overflow="ellipsis")
    return fitted.plain


def lay_out(
    tree: Sequence[RowStart],
    choices: Sequence[Sequence[TreeColumn]],
    width: int,
    kept_free: int = 0,
) -> list[Text]:
    """Returns the heading and the rows, all of one width, with the first choice that fits.

    `kept_free` is the room that the caller wants for text of its own at the end of each line.
    """
    wanted = max([len("agent"), *(len(each.lines) + cell_len(each.label) for each in tree)])
    for columns in choices:
        widths = [column.width for column in columns]
        room = width - kept_free - sum(widths) - len(GAP) * len(widths)
        if room >= min(wanted, (width - kept_free) // 3):
            break
    room = min(wanted, max(room, _LEAST_LABEL_WIDTH))
    levels = (room - max(_LEAST_LABEL_WIDTH, room // 2)) // _LEVEL_WIDTH
    line_width = room if room == wanted else max(levels, 2) * _LEVEL_WIDTH
    lines = [Text("agent", "bold"), *(each.fitted(room, line_width) for each in tree)]
    for line in lines:
        line.pad_right(room - line.cell_len)
    for column, column_width in zip(columns, widths, strict=True):
        for line, cell in zip(lines, (Text(column.heading), *column.cells), strict=True):
            padding = " " * (column_width - cell.cell_len)
            line.append(GAP + padding if column.is_figure else GAP)
            line.append(cell)
            line.append("" if column.is_figure else padding)
    return lines
