"""Splits text into words and removes their quotes, as `shlex.split` does, but in linear time.

`shlex` copies a word again for each character that it adds to the word.
"""

import re

_PIECE = re.compile(
    r"""
      (?P<blank>[ \t\r\n]++) | (?P<plain>[^ \t\r\n'"\\]++) | \\(?P<escaped>.)
    | '(?P<single>[^']*+)' | "(?P<double>(?:[^"\\]++|\\.)*+)" | (?P<unclosed>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPED_IN_QUOTES = re.compile(r'\\(["\\])')


class Unparsed(ValueError):
    """The error for text that is malformed, or that Bash might read differently from Retinue."""


def require(condition: object) -> None:
    if not condition:
        raise Unparsed


def split_words(text: str) -> list[str]:
    """Returns the words of the text. Raises `Unparsed` if a quote or an escape is not closed."""
    words: list[list[str]] = [[]]
    for piece in _PIECE.finditer(text):
        match kind := piece.lastgroup or "":
            case "unclosed":
                raise Unparsed("a quote or an escape is not closed")
            case "blank":
                words.append([])
            case "double":
                words[-1] += _ESCAPED_IN_QUOTES.split(piece[kind])
            case _:
                words[-1].append(piece[kind])
    return ["".join(pieces) for pieces in words if pieces]
