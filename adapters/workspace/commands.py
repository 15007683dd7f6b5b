"""The commands of a Bash script, as far as they can be known without running the shell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, NamedTuple, Self

from .here_documents import HereDocument

_GLOB = re.compile(r"(?=.*[*?])[\w./*?@%+,=-]+")
_IN_HOME = re.compile(r"~(/[\w./*?@%+,=-]*)?")


class Word(NamedTuple):
    """A word as it is written. `literal` is its text without quotes, unless Bash expands it."""

    source: str
    literal: str | None

    @property
    def is_glob(self) -> bool:
        """Whether `*` and `?` are all that Bash would expand in the word."""
        return self.literal is None and _GLOB.fullmatch(self.source) is not None

    @property
    def is_fixed(self) -> bool:
        """Whether the word depends on no variable and on no command's output."""
        return self.literal is not None or self.is_glob or bool(_IN_HOME.fullmatch(self.source))


class Command(NamedTuple):
    """One simple command, or a part of a script that permission rules treat as a command.

    `words` holds the leading literal words, without their quotes. `more` is true if further words
    follow that only the shell can expand, and `rest` holds those that are written in the script.
    `assignments` holds the `NAME=value` words before the command.

    A `statement` is an assignment, a test or the like. The words of a `redirection` are its
    operator and its file. A `stream` is a redirection that needs no rule, such as `2>&1` or a
    here-document.
    """

    words: tuple[str, ...]
    more: bool = False
    assignments: tuple[str, ...] = ()
    rest: tuple[Word, ...] = ()
    kind: Literal["program", "statement", "redirection", "stream"] = "program"
    written: str = ""

    @classmethod
    def of(cls, words: Sequence[Word]) -> Self:
        known = [str(w.literal) for w in takewhile(lambda w: w.literal is not None, words)]
        return cls(tuple(known), len(known) < len(words), rest=tuple(words[len(known) :]))

    @property
    def program(self) -> str:
        return self.words[0] if self.words else ""

    @property
    def arguments(self) -> list[Word]:
        return [*(Word(word, word) for word in self.words[1:]), *self.rest]


@dataclass(slots=True)
class Script:
    """A parsed script. `parts` holds its commands and the operators between them, in order.

    `implied` holds the commands whose output is known, and has been put in their place. `values`
    holds the words that variables are set to. A script `is_sequential` if it has no loop, branch,
    group, substitution or statement.
    """

    parts: list[Command | str] = field(default_factory=list)
    implied: list[Command] = field(default_factory=list)
    values: list[Word] = field(default_factory=list)
    documents: tuple[HereDocument, ...] = ()
    is_sequential: bool = True

    @property
    def commands(self) -> list[Command]:
        return [part for part in self.parts if isinstance(part, Command)]

    @property
    def is_plain(self) -> bool:
        """Whether the text alone says which programs run, in which order and with which words."""
        commands = self.commands
        return (
            self.is_sequential
            and "&" not in self.parts
            and all(word.is_fixed for command in commands for word in command.rest)
            and all(command.words for command in commands)
            and not any(re.search(r"[$`]", text) for each in commands for text in each.assignments)
        )
