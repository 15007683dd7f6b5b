"""Rows as JSON Lines in a scratch folder, from which every format of table is made."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import orjson

from ...projections.analytics.rows import TABLES, AnyRow, columns

# The tables that are wanted, and whether each keeps its text.
Contents: TypeAlias = Mapping[str, bool]


@dataclass(slots=True)
class StagedTable:
    """Some rows of one table. `longest` is the size of the longest line."""

    table: str
    path: Path
    rows: int = 0
    longest: int = 0


class StagedTables(ExitStack):
    """One for each table. They are complete once this is closed."""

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

    def add(self, rows: Iterable[AnyRow]) -> None:
        for row in rows:
            if wanted := self._by_type.get(type(row)):
                staged, blanks, file = wanted
                line = orjson.dumps(row._asdict() | blanks, option=orjson.OPT_APPEND_NEWLINE)
                self.size += (size := file.write(line))
                staged.rows += 1
                staged.longest = max(staged.longest, size)
