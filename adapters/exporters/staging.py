"""Stages rows as JSON Lines files in a scratch folder. Every table format is made from these."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import orjson

from ...projections.analytics.fold import Tabulation
from ...projections.analytics.rows import TABLES, AnyRow, columns

# This maps the name of each table to export to whether the table's text columns are included.
Contents: TypeAlias = Mapping[str, bool]


@dataclass(slots=True)
class StagedTable:
    """A JSON Lines file with some rows of one table. `longest` is its longest line, in bytes."""

    table: str
    path: Path
    rows: int = 0
    longest: int = 0


class StagedTables(ExitStack):
    """One `StagedTable` for each exported table. The files are complete once this object is closed.

    `size` is the total number of bytes written.
    """

    def __init__(self, scratch: Path, contents: Contents) -> None:
        super().__init__()
        self.size = 0
        self._by_type = {}
        for table, with_text in contents.items():
            staged = StagedTable(table, scratch / f"{table}.lines")
            blanks = {each.name: None for each in columns(table) if each.is_text and not with_text}
            self._by_type[TABLES[table]] = (
                staged,
                blanks,
                self.enter_context(staged.path.open("wb")),
            )

    def __iter__(self) -> Iterator[StagedTable]:
        return (staged for staged, _, _ in self._by_type.values())

    def add_settled(
        self,
        tabulation: Tabulation,
        after: int,
        progress: Callable[[int], None],
        most_bytes: float = math.inf,
    ) -> int:
        """Adds the final rows after a position, until about `most_bytes` have been staged.

        Returns the position that was reached.
        """
        reached = after
        for reached, rows in tabulation.settled_pages(after):
            self.add(rows)
            progress(reached)
            if self.size >= most_bytes:
                break
        return reached

    def add(self, rows: Iterable[AnyRow]) -> None:
        """Writes each row to its table's file, and skips rows of tables that are not exported."""
        for row in rows:
            if wanted := self._by_type.get(type(row)):
                staged, blanks, file = wanted
                line = orjson.dumps(row._asdict() | blanks, option=orjson.OPT_APPEND_NEWLINE)
                self.size += (size := file.write(line))
                staged.rows += 1
                staged.longest = max(staged.longest, size)
