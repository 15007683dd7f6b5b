"""Cuts the here-documents out of a Bash script, so that the parser never sees their text.

The parser misreads many here-documents. So each `<<END` is replaced by a `<` and a word that holds
only the commands that Bash would run to expand the document. This module follows quotes and
parentheses just well enough to find the documents. `bash_syntax` then checks that the parser finds
a redirection in the place of each one, so that a mistake here cannot hide a command.
"""

import re
from typing import NamedTuple

from .shell_words import Unparsed, require, split_words
from .work_budget import WorkBudget

_IN_CODE = re.compile(
    r"""
      \\. | '[^']*+' | \$'(?:\\.|[^\\'])*+' | `(?:\\.|[^\\`])*+` | (?<![^\s;&|(])\#[^\n]*+ | <<<
    | (?P<open>"|\(\(?) | (?P<close>\)) | (?P<newline>\n)
    | (?P<document><<(?P<tabs>-?)[ \t]*+
        (?P<end>'[\w .:!-]++'|"[\w .:!-]++"|\\?\w[\w.-]*+)(?![^\s;&|<>)]))
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_QUOTES = re.compile(r'\\.|(?P<open>\$\(\(?)|(?P<close>")', re.DOTALL)
# What Bash expands in a document whose end marker has no quotes.
_EXPANSION = re.compile(
    r"""
      \\[^\n] | \$\{\w+(?::?[-+][\w./:@ -]*+)?\}
    | (?P<command>\$\([^()`\\\#\n]++\)|`[^()`\\\#\n]++`) | (?P<other>\$[({\[]|[`\\])
    """,
    re.VERBOSE,
)
_TOKEN_UNITS = 1


class HereDocument(NamedTuple):
    """The text of a here-document. It `expands` if its end marker has no quotes."""

    text: str
    expands: bool

    @property
    def is_literal(self) -> bool:
        return not (self.expands and re.search(r"[$`\\]", self.text))


def cut_out(script: str, budget: WorkBudget) -> tuple[str, dict[int, HereDocument]]:
    """Returns the script without its documents, and each document by the offset of its `<`.

    The offsets count bytes of UTF-8.
    """
    pieces: list[str] = []
    documents: dict[int, HereDocument] = {}
    size = copied = 0
    for operator, document, body in _find(script, budget) if "<<" in script else ():
        if document:
            pieces.append(script[copied : operator.start()])
            documents[size := size + len(pieces[-1].encode())] = document
            pieces.append(f"< {_commands_in(document)}")
            copied = operator.end()
        else:
            pieces.append(script[copied : operator.end()])
            copied = body
        size += len(pieces[-1].encode())
    return "".join([*pieces, script[copied:]]), documents


def _find(script: str, budget: WorkBudget) -> list[tuple[re.Match[str], HereDocument | None, int]]:
    """Lists each `<<END` with its document, and each line break that documents follow.

    The number is where the script goes on after those documents.
    """
    found: list[tuple[re.Match[str], HereDocument | None, int]] = []
    waiting: list[re.Match[str]] = []
    # The quotes and parentheses that are open, and how many were open at the last `<<END`.
    opened, depth, at = list[str](), 0, 0
    while token := (_IN_QUOTES if opened[-1:] == ['"'] else _IN_CODE).search(script, at):
        budget.spend(_TOKEN_UNITS)
        at = token.end()
        if token.lastgroup == "open":
            opened += ["((", "(("] if token[0].endswith("((") else [token[0]]
        elif token.lastgroup == "close":
            del opened[-1:]
            require(not waiting or len(opened) >= depth)
        elif token.lastgroup == "document" and opened[-1:] != ["(("]:
            require(not waiting or len(opened) == depth)
            waiting.append(token)
            depth = len(opened)
        elif token.lastgroup == "newline" and waiting:
            # A `case` pattern has a `)` without a `(`, which would make the depth wrong.
            rest_of_line = script[waiting[0].end() : token.start()]
            require(len(opened) == depth and not re.search(r"\bcase\b|\$[{\[].*\n", rest_of_line))
            for operator in waiting:
                document, at = _read(script, at, operator)
                found.append((operator, document, at))
            found.append((token, None, at))
            waiting = []
    require(not waiting)
    return found


def _read(script: str, start: int, operator: re.Match[str]) -> tuple[HereDocument, int]:
    """Reads the document that begins at `start`. Also returns where the next line begins."""
    (end,) = split_words(operator["end"])
    indent = r"\t*+" if operator["tabs"] else ""
    # Within `$(...)`, Bash also ends a document at a line such as `END)`.
    last_line = re.compile(rf"^{indent}{re.escape(end)}([^\n)]*+\).*)?$", re.MULTILINE)
    if (last := last_line.search(script, start)) is None or last[1]:
        raise Unparsed
    text = script[start : last.start()]
    text = re.sub(r"(?m)^\t+", "", text) if indent else text
    return HereDocument(text, expands=end == operator["end"]), last.end() + 1


def _commands_in(document: HereDocument) -> str:
    """Returns a word that runs the same commands as expanding the document does."""
    if document.is_literal:
        return "''"
    commands = []
    for expansion in _EXPANSION.finditer(document.text):
        require(not expansion["other"])
        if command := expansion["command"]:
            split_words(command)  # This raises if a quote hides the closing parenthesis.
            commands.append(command)
    # The variable shows that the text is known only when the script runs.
    return f'"$text{"".join(commands)}"'
