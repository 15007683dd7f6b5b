"""Cuts the here-documents out of a Bash script, so that the parser never sees their text.

The parser misreads many here-documents. So each `<<END` is replaced by a `<` and a word that holds
only the commands that Bash would run to expand the document. This module follows quotes and
parentheses just well enough to find the documents. `bash_syntax` then checks that the parser finds
a redirection in the place of each one, and the end of a command where its text was, so that a
mistake here cannot hide a command.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .shell_words import Unparsed, require, split_words
from .work_budget import WorkBudget

_IN_CODE = re.compile(
    r"""
      \\.\#? | '[^']*+' | \$'(?:\\.|[^\\'])*+' | `(?:\\.|[^\\`])*+` | (?<![^\s;&|(])\#[^\n]*+ | <<<
    | (?P<open>"|\(\(?) | (?P<close>\)) | (?P<newline>\n)
    | (?P<document><<(?P<tabs>-?)[ \t]*+
        (?P<end>'[\w .:!-]++'|"[\w .:!-]++"|\\?\w[\w.-]*+)(?![^\s;&|<>)]))
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_QUOTES = re.compile(r'\\.|(?P<open>\$\(\(?)|(?P<close>")', re.DOTALL)
# A substitution on one line, with at most one more inside, and with no other parenthesis in quotes.
_PLAIN = r"""[^()'"`\\\#\n$]|\$(?![({\[])|\$\{\w+\}"""
_INNER = rf"""\$?\((?:{_PLAIN}|'(?:{_PLAIN})*+'|"(?:{_PLAIN})*+")*+\)"""
_OUTER = rf"""\$\((?:{_PLAIN}|{_INNER}|'(?:{_PLAIN})*+'|"(?:{_PLAIN}|{_INNER})*+")*+\)"""
# What Bash expands in a document whose end marker has no quotes.
_EXPANSION = re.compile(
    rf"""
      \\. | \$\{{\w+(?::?[-+][\w./:@ -]*+)?\}}
    | (?P<code>{_OUTER} | `(?:{_PLAIN})++` | \$\{{[\w\#%/:=?^,.*@ -]++\}})
    | (?P<other>\$[({{\[]|[`\\])
    """,
    re.VERBOSE,
)
_TOKEN_UNITS, _DOCUMENT_UNITS = 1, 200


class HereDocument(NamedTuple):
    """The text of a here-document. It `expands` if its end marker has no quotes."""

    text: str
    expands: bool

    @property
    def is_literal(self) -> bool:
        return not (self.expands and re.search(r"[$`\\]", self.text))


class CutDocument(NamedTuple):
    """A document that was cut out, and the offset of the line break that its text came after."""

    document: HereDocument
    line_break: int


def cut_out(script: str, budget: WorkBudget) -> tuple[str, dict[int, CutDocument]]:
    """Returns the script without its documents, and each document by the offset of its `<`.

    The offsets count bytes of UTF-8.
    """
    code, cuts, copied = bytearray(), dict[int, CutDocument](), 0
    for documents, line_break, next_line in _find(script, budget) if "<<" in script else ():
        offsets = {}
        for operator, document in documents:
            code += script[copied : operator.start()].encode()
            offsets[len(code)] = document
            code += f"< {_commands_in(document)}".encode()
            copied = operator.end()
        code += script[copied:line_break].encode()
        cuts |= {offset: CutDocument(document, len(code)) for offset, document in offsets.items()}
        code += b"\n"
        copied = next_line
    return code.decode() + script[copied:], cuts


def _find(
    script: str, budget: WorkBudget
) -> Iterator[tuple[list[tuple[re.Match[str], HereDocument]], int, int]]:
    """Yields, for each line that has any, each `<<END` with its document.

    The numbers are where that line ends, and where the script goes on after the documents.
    """
    waiting: list[re.Match[str]] = []
    opened, at = list[str](), 0
    while token := (_IN_QUOTES if opened[-1:] == ['"'] else _IN_CODE).search(script, at):
        budget.spend(_TOKEN_UNITS)
        at = token.end()
        if token.lastgroup == "open":
            opened += ["((", "(("] if token[0].endswith("((") else [token[0]]
        elif token.lastgroup == "close":
            del opened[-1:]
        elif token.lastgroup == "document" and opened[-1:] != ["(("]:
            waiting.append(token)
        elif token.lastgroup == "newline" and waiting:
            rest_of_line = script[waiting[0].end() : token.start()]
            require("\n" not in rest_of_line and not rest_of_line.endswith("\\"))
            documents = []
            for operator in waiting:
                budget.spend(_DOCUMENT_UNITS)
                document, at = _read(script, at, operator)
                documents.append((operator, document))
            yield documents, token.start(), at
            waiting = []
    require(not waiting)


def _read(script: str, start: int, operator: re.Match[str]) -> tuple[HereDocument, int]:
    """Reads the document that begins at `start`. Also returns where the next line begins."""
    (end,) = split_words(operator["end"])
    indent = r"\t*+" if operator["tabs"] else ""
    # Within `$(...)`, Bash also ends a document at a line such as `END)`.
    last_line = re.compile(rf"^{indent}{re.escape(end)}([^\n)]*+\).*)?$", re.MULTILINE)
    if (last := last_line.search(script, start)) is None or last[1]:
        raise Unparsed
    text = script[start : last.start()]
    if expands := end == operator["end"]:
        # Bash joins a line that ends in a backslash to the next line before it looks for the end.
        text = re.sub(r"(\\[^\n])|\\\n", r"\1", text)
        require(not last_line.search(text))
        require(not script.endswith("\\\n", start, last.start()))
    text = re.sub(r"(?m)^\t+", "", text) if indent else text
    return HereDocument(text, expands), last.end() + 1


def _commands_in(document: HereDocument) -> str:
    """Returns a word that runs the same commands as expanding the document does."""
    if document.is_literal:
        return "''"
    commands = []
    for expansion in _EXPANSION.finditer(document.text):
        require(not expansion["other"])
        commands.append(expansion["code"] or "")
    # The variable shows that the text is known only when the script runs.
    return f'"$text{"".join(commands)}"'
