"""Compiles the regular expressions and the globs of a search, and limits their time.

The libraries are imported on first use, so that they do not slow the start of every command.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from ...domain.errors import InvalidInput, LimitExceeded
from .pattern_size import compiled_size

if TYPE_CHECKING:
    import regex

SEARCH_SECONDS = 20.0
QUICK_MATCH_SECONDS = 0.005
QUICK_MATCH_CHARACTERS = 10_000
COMPILED_SIZE = 100_000
WILDCARD = re.compile(r"[*?\[{\\]")


class Expression:
    """A compiled regular expression, which raises `TimeoutError` when its search is out of time."""

    def __init__(self, compiled: "regex.Pattern[str]", seconds_left: Callable[[], float]) -> None:
        self._compiled, self._seconds_left = compiled, seconds_left

    def find(self, text: str) -> int | None:
        """Returns where the first match starts, or None if there is no match."""
        # The first attempt keeps the GIL, because releasing it for every line would mean waiting to
        # get it back after every line. Only a slow match or a long line releases the GIL. On a long
        # line, `regex` can overrun its timeout by far.
        try:
            is_long = len(text) > QUICK_MATCH_CHARACTERS
            match = self._compiled.search(text, concurrent=is_long, timeout=QUICK_MATCH_SECONDS)
        except TimeoutError:
            match = self._compiled.search(text, concurrent=True, timeout=self._seconds_left())
        self._seconds_left()
        return match.start() if match else None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of every match."""
        for match in self._compiled.finditer(text, concurrent=True, timeout=self._seconds_left()):
            self._seconds_left()
            yield match.span()


class PatternSearch:
    """Compiles the patterns of one search, which share one time limit."""

    def __init__(self) -> None:
        self._deadline = monotonic() + SEARCH_SECONDS

    def expression(
        self, pattern: str, *, ignore_case: bool = False, multiline: bool = False
    ) -> Expression:
        import regex

        if compiled_size(pattern) > COMPILED_SIZE:
            raise LimitExceeded(
                "The pattern's {n} counts or nested repeats are too large. Use * instead."
            )
        flags = regex.IGNORECASE * ignore_case | (regex.DOTALL | regex.MULTILINE) * multiline
        try:
            return Expression(regex.compile(pattern, flags), self._seconds_left)
        except (regex.error, RecursionError, ValueError) as error:
            raise InvalidInput(f"The pattern is not valid: {error}.") from None

    def glob(self, *patterns: str, at_any_depth: bool = False) -> Callable[[Path], bool]:
        """Compiles globs to a function that says whether a path matches any of them.

        With `at_any_depth`, a glob that starts with `!` rules paths out. The globs run as a regular
        expression under the time limit, because a glob with many stars can backtrack just as badly.
        """
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX
        if at_any_depth:
            # A glob that rules a folder out also rules out the files in it.
            patterns += tuple(f"{each.rstrip('/')}/**" for each in patterns if each[:1] == "!")
            patterns = tuple(
                f"{'!' * each.startswith('!')}**/{each.removeprefix('!')}" for each in patterns
            )
            flags |= glob.NEGATE | glob.NEGATEALL
        try:
            sides = glob.translate(patterns, flags=flags, limit=100)
        # The errors of wcmatch have no public base class.
        except Exception as error:
            raise InvalidInput(f"The glob is not valid: {error}.") from None
        include, exclude = (self.expression("|".join(side) or "(?!)").find for side in sides)
        return lambda path: include(path.as_posix()) == 0 and exclude(path.as_posix()) is None

    def _seconds_left(self) -> float:
        left = self._deadline - monotonic()
        if left <= 0:
            raise TimeoutError
        return left


def literal_folder(pattern: str) -> str:
    """Returns the folders that a glob spells out before its first wildcard, with the last slash."""
    return pattern[: WILDCARD.split(pattern)[0].rfind("/") + 1]


def separate_globs(text: str) -> list[str]:
    """Splits a list of globs at its spaces, and at its commas outside braces.

    The whole text is one of the globs too, because a file's name may hold a space or a comma.
    """
    parts = re.findall(r"(?:\{[^}]*\}|[^\s,])+", text)
    if text.startswith("!") and not all(part[0] == "!" or WILDCARD.search(part) for part in parts):
        parts = []
    globs = dict.fromkeys(each.removeprefix("./") for each in (text, *parts))
    return [each for each in globs if each] or ["*"]
