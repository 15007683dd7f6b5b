"""Guesses which words of a well-known command name files that it reads or changes.

The guess serves `deny` and `ask` rules on paths, as it does in Claude Code. It keeps a model from
doing with `cat` or `rm` what it may not do with `Read` or `Edit`. It does not confine a command:
only the sandbox does that.
"""

import re
from typing import NamedTuple

from .commands import Command, Word
from .read_only import reading_of

_READERS = frozenset(
    {"cat", "tac", "head", "tail", "less", "more", "nl", "od", "hexdump", "xxd", "strings", "wc"}
    | {"cut", "paste", "column", "tr", "sort", "uniq", "rev", "fold", "fmt", "expand", "unexpand"}
    | {"pr", "diff", "cmp", "comm", "file", "stat", "ls", "base64"}
    | {"md5sum", "sha1sum", "sha256sum"}
)
# The first operand of these is a pattern or a program, unless an option gives that.
_SEARCHERS = frozenset({"grep", "egrep", "fgrep", "rg", "sed", "awk", "gawk", "jq"})
_GIVES_THE_PATTERN = re.compile(r"-[A-Za-z]*[ef]$|-[ef]|--(regexp|expression|file|from-file)\b")
_TAKES_OTHER_VALUE = re.compile(r"-[ABCegm]|--(exclude|exclude-dir|include|glob|regexp|expression)")
_WRITERS = frozenset({"rm", "rmdir", "touch", "mkdir", "tee"})


class FileOperands(NamedTuple):
    """The words that name what a command reads, and what it creates, changes or removes."""

    read: list[Word]
    written: list[Word]


def file_operands(command: Command) -> FileOperands:
    program, arguments = command.program, command.arguments
    if command.kind == "redirection":
        return FileOperands(
            arguments if "<" in program else [], arguments if ">" in program else []
        )
    if command.kind != "program":
        return FileOperands([], [])
    if reading := reading_of(command):
        return FileOperands(list(reading.paths), [])
    if program == "git" and command.words[1:2] in (("diff",), ("grep",)):
        program, arguments = command.words[1], arguments[1:]
    if program == "find":
        tests = (at for at, word in enumerate(arguments) if re.match("[!(]|-..", word.source))
        arguments = arguments[: next(tests, len(arguments))]
    options, operands = _split(arguments, is_searcher=program in _SEARCHERS)
    if program in _SEARCHERS:
        files = operands if any(map(_GIVES_THE_PATTERN.match, options)) else operands[1:]
        in_place = program == "sed" and any(re.match("-[A-Za-z]*i|--in-place", o) for o in options)
        return FileOperands(files, files if in_place else [])
    if program == "mv" or (program == "cp" and any(re.match("-[a-z]*t|--t", o) for o in options)):
        return FileOperands(operands if options else operands[:-1], operands)
    if program == "cp":
        return FileOperands(operands[:-1], operands[-1:])
    is_reader = program in _READERS or program == "find"
    return FileOperands(operands if is_reader else [], operands if program in _WRITERS else [])


def _split(arguments: list[Word], *, is_searcher: bool) -> tuple[list[str], list[Word]]:
    """Separates options from operands. The file in `--file=NAME` counts as an operand."""
    options, operands, words = list[str](), list[Word](), iter(arguments)
    for word in words:
        text = word.literal or word.source
        if text == "--":
            operands += words
        elif not text.startswith("-"):
            operands.append(word)
        else:
            options.append(text)
            if named := re.fullmatch("--(?:[a-z-]*file|target-directory)=(.+)", text):
                operands.append(Word(named[1], named[1]))
            elif is_searcher and _TAKES_OTHER_VALUE.fullmatch(text):
                next(words, None)
    return options, operands
