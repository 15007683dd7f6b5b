"""Reads tables whose keys people spell in several ways, such as `maxTurns` and `max_turns`."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

# A function that is told of a key that Retinue does not use: the key, its value and where it is.
UnknownKey: TypeAlias = Callable[[str, object, str], None]


def folded(key: str) -> str:
    """Normalises a key for comparison: case-folded, with no spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", key).casefold()


def as_list(given: object) -> list[Any]:
    return [] if given is None else given if isinstance(given, list) else [given]


class FoldedTable(dict[str, Any]):
    """A table under its `folded` keys. `expected` is the error message if `given` is no table."""

    def __init__(self, given: object, expected: str) -> None:
        if not isinstance(given, dict):
            raise ValueError(expected)
        super().__init__({folded(key): value for key, value in given.items()})
        if len(self) < len(given):
            raise ValueError("a key is given twice")
        self.written = {folded(key): key for key in given}

    def report_others(self, known: Collection[str], where: str, report: UnknownKey) -> None:
        for key in self:
            if key not in known:
                report(self.written[key][:60], self[key], where)
