"""Finds the matches in one file, and writes them as the lines of Grep's result."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, TextIO, TypeAlias

from .search_patterns import Expression
from .text_lines import numbered_lines, whole_words

GREP_WIDTH = 400
# This much of a line is searched, or this much of a file if matches may span lines.
SEARCHED_CHARACTERS = 4_000_000

OutputMode: TypeAlias = Literal["content", "files_with_matches", "count"]


class _SearchedLine(NamedTuple):
    """A line of a file. `column` is where its first match starts, or None if it has no match.

    `begun` counts the matches that begin in the line. In a search line by line it is 0 or 1, and
    `spans` is None. `warning` says what was left unsearched from this line on.
    """

    number: int
    text: str
    column: int | None
    begun: int
    spans: list[tuple[int, int]] | None
    warning: str


@dataclass(frozen=True, slots=True)
class FileMatcher:
    """What one call of Grep looks for in each file, and how it shows what it finds."""

    expression: Expression
    mode: OutputMode
    multiline: bool
    before: int
    after: int
    line_numbers: bool
    only_matching: bool
    redact: Callable[[str], str]

    @property
    def shows_context(self) -> bool:
        return self.mode == "content" and bool(self.before or self.after)

    def results(self, name: str, file: TextIO) -> Iterator[str]:
        """Yields the lines of the result for the file that is called `name`."""
        lines = self._across_lines(name, file) if self.multiline else self._by_line(name, file)
        if self.mode == "content":
            yield from self._content(name, lines)
            return
        count = 0
        for line in lines:
            count += line.begun
            if count and self.mode == "files_with_matches":
                yield name
                return
            if line.warning:
                yield line.warning
        if count:
            yield f"{name}:{count}"

    def _by_line(self, name: str, file: TextIO) -> Iterator[_SearchedLine]:
        find, keeps_all = self.expression.find, self.shows_context
        for number, text, cut in numbered_lines(file, SEARCHED_CHARACTERS):
            if (column := find(text)) is not None:
                yield _SearchedLine(number, text, column, 1, None, "")
            elif cut or keeps_all:
                warning = f"[Line {number} of {name} was searched only to column {len(text)}.]"
                yield _SearchedLine(number, text, None, 0, None, warning if cut else "")

    def _across_lines(self, name: str, file: TextIO) -> Iterator[_SearchedLine]:
        whole = file.read(SEARCHED_CHARACTERS + 1)
        if cut := len(whole) > SEARCHED_CHARACTERS:
            whole = whole_words(whole[:SEARCHED_CHARACTERS])
        if not whole or not (cut or self.expression.find(whole) is not None):
            return
        texts = whole.removesuffix("\n").split("\n")
        starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
        spans: dict[int, list[tuple[int, int]]] = {}
        begun = [0] * len(texts)
        for start, end in self.expression.spans(whole):
            first, last = (bisect_right(starts, at) - 1 for at in (start, max(start, end - 1)))
            for at in range(first, min(last + 1, len(texts))):
                spans.setdefault(at, []).append((max(start - starts[at], 0), end - starts[at]))
                begun[at] += at == first
        warning = f"[With multiline, {name} was searched only to line {len(texts)}.]"
        for at, text in enumerate(texts):
            column = spans[at][0][0] if at in spans else None
            is_end = cut and at == len(texts) - 1
            yield _SearchedLine(at + 1, text, column, begun[at], spans.get(at), warning * is_end)

    def _content(self, name: str, lines: Iterator[_SearchedLine]) -> Iterator[str]:
        """Yields matches as name:number:text, and their context as name-number-text."""

        def written(line: _SearchedLine, mark: str, text: str) -> str:
            return mark.join((name, str(line.number), text) if self.line_numbers else (name, text))

        earlier: deque[str] = deque(maxlen=self.before)
        last_match: int | None = None
        for line in lines:
            if line.column is not None:
                gap = 0 if last_match is None else line.number - last_match - 1
                if self.shows_context and gap > self.before + self.after:
                    yield "--"
                yield from earlier
                earlier.clear()
                yield from (written(line, ":", text) for text in self._shown(line, line.column))
                last_match = line.number
            elif last_match is not None and line.number - last_match <= self.after:
                yield written(line, "-", _excerpt(line.text, 0))
            elif self.before:
                earlier.append(written(line, "-", _excerpt(line.text, 0)))
            if line.warning:
                yield line.warning

    def _shown(self, line: _SearchedLine, column: int) -> Iterator[str]:
        """Yields a matching line, or with `only_matching`, the parts of the line that match.

        A line that holds a secret stays whole, because redaction would not recognise a part of it.
        """
        if not self.only_matching or self.redact(line.text) != line.text:
            yield _excerpt(line.text, column)
            return
        for start, end in line.spans or self.expression.spans(line.text):
            if part := line.text[start:end]:
                yield _excerpt(part, 0)


def _excerpt(line: str, column: int) -> str:
    """Returns a short line as it is, and the part of a long line around a column."""
    if len(line) <= GREP_WIDTH:
        return line
    left = max(column - GREP_WIDTH // 4, 0)
    shown = line[left : left + GREP_WIDTH]
    if left:
        shown = whole_words((whole := shown)[::-1])[::-1]
        left += len(whole) - len(shown)
    shown = whole_words(shown) if line[left + len(shown) :] else shown
    return f"{shown} [line cut; shown from column {left + 1}]"
