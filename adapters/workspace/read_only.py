"""The commands that only read, and the options with which that holds.

An option is listed only if it makes the command neither write, start a program, follow a link, wait
for ever, nor open a file that is not among the command's operands. That must hold for the GNU and
the BSD versions. What configuration files could make git do is dealt with when the command runs:
see `tools/read_only_shell.py`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...domain.values.subjects import Reach
from .commands import Command, Word


class KnownOptions(NamedTuple):
    """Patterns for the options of one program.

    `alone` matches a word that is complete in itself, and `with_value` matches an option whose
    value is the next word.
    """

    alone: str
    with_value: str = "(?!)"


class Reading(NamedTuple):
    """How far a read-only command reads, and the words that name its files and folders."""

    reach: Reach
    paths: Sequence[Word] = ()


_FIRST_OR_LAST_LINES = KnownOptions(r"-\d+|-[qv]|-[nc][-+]?\d+|--(lines|bytes)=[-+]?\d+", "-[nc]")
_PROGRAMS = {
    "cat": KnownOptions("-[AbeEnsTtv]+"),
    "grep": KnownOptions(
        r"-(?=.)[EFGHILPchilnoqrsvwx]*([ABCm]\d+)?|--(include|exclude|exclude-dir)=.*|--color=never"
        "|--(recursive|line-number|ignore-case|count|files-with-matches|line-buffered)",
        "-[EFGHILPchilnoqrsvwx]*[ABCem]|--(include|exclude|exclude-dir)",
    ),
    "head": _FIRST_OR_LAST_LINES,
    "ls": KnownOptions("-[1AFRSadhilprst]+|--color=never"),
    "tail": _FIRST_OR_LAST_LINES,
    "wc": KnownOptions("-[clmw]+"),
}
_CHANGES = (
    r"--(stat|shortstat|numstat|name-only|name-status|summary|patch|no-patch|no-color|no-ext-diff)"
    r"|-[bpsw]|-U\d+|--unified=\d+|--stat=\d+|--diff-filter=[A-Za-z]+"
)
# A format's %G would have git check a signature, which starts a program.
_COMMITS = "--(oneline|decorate|no-decorate|abbrev-commit)|--(pretty|format|date)=(?!.*%[-+ ]?G).*"
_GIT_VERBS = {
    "branch": KnownOptions("-[arv]+|--(all|remotes|list|show-current)"),
    "diff": KnownOptions(f"{_CHANGES}|--(cached|staged|quiet|exit-code)"),
    "log": KnownOptions(
        rf"{_CHANGES}|{_COMMITS}|-n?\d+|--(all|graph|reverse|follow|merges|no-merges|first-parent)"
        "|--(max-count|since|until|author|grep)=.*",
        "-n|--(since|until|author|grep)",
    ),
    "show": KnownOptions(f"{_CHANGES}|{_COMMITS}"),
    "status": KnownOptions("-[bs]+|-u(no|normal|all)?|--(short|branch|porcelain(=v[12])?|ignored)"),
}
_FIND_TESTS = KnownOptions(
    r"[!()]|-(not|a|and|o|or|print|prune|empty)", "-(i?name|i?path|type|m..depth)"
)
_HERE = Word(".", ".")

# The programs that the list names, apart from the shell's own `cd`, `echo`, `pwd` and `true`.
PROGRAMS = frozenset({*_PROGRAMS, "find", "git"})
GIT_VERBS = tuple(_GIT_VERBS)


def reading_of(command: Command) -> Reading | None:
    """Returns what the command reads, or None unless the command surely does nothing else."""
    program, arguments = command.program, command.arguments
    if command.kind == "redirection":
        return Reading("files", arguments) if program == "<" and not command.more else None
    if command.kind != "program" or command.assignments:
        return None
    if any("$" in word for word in command.words):  # Claude Code asks about these too.
        return None
    if program in ("echo", "pwd", "true"):
        return None if command.more else Reading("nothing")
    if program == "find":
        return _find(arguments)
    if program == "git":
        return _git(arguments)
    if program not in _PROGRAMS or not (parsed := _parse(arguments, _PROGRAMS[program])):
        return None
    options, operands = parsed
    letters = "".join(each for each in options if not each.startswith("--"))
    if program == "ls":
        return Reading("everything" if "R" in letters else "names", operands or [_HERE])
    if program == "grep":
        if "e" not in letters and (not operands or operands.pop(0).literal is None):
            return None
        if "r" in letters or "--recursive" in options:
            return Reading("everything", operands or [_HERE])
    files = [each for each in operands if each.literal != "-"]
    return Reading("files" if files else "nothing", files)


def _git(arguments: list[Word]) -> Reading | None:
    verb = arguments[0].literal if arguments else None
    if verb not in _GIT_VERBS or not (parsed := _parse(arguments[1:], _GIT_VERBS[verb])):
        return None
    options, operands = parsed
    # With a colon or a leading caret, a word can name a file in any commit, or any object.
    # With a path that leaves the checkout, even to come back, `git diff` compares any two files.
    if any(re.search(r":|^[/^]|(^|/)[.*?]{2}(/|$)", each.source) for each in operands):
        return None
    if verb == "branch":
        return None if operands else Reading("names", [_HERE])
    # A graph would hide the first line of each file's changes, by which policy files are left out.
    if "--graph" in options and any(re.match("-[pU]|--(patch|unified)", each) for each in options):
        return None
    return Reading("names" if verb == "status" else "everything", [_HERE, *operands])


def _find(arguments: list[Word]) -> Reading | None:
    tests = (at for at, word in enumerate(arguments) if word.source.startswith(tuple("-!()")))
    first = next(tests, len(arguments))
    parsed = _parse(arguments[first:], _FIND_TESTS)
    if parsed is None or parsed[1] or any(word.literal is None for word in arguments):
        return None
    return Reading("everything", arguments[:first] or [_HERE])


def _parse(arguments: Sequence[Word], allowed: KnownOptions) -> tuple[list[str], list[Word]] | None:
    """Separates options from operands. Returns None if any option is not listed."""
    options, operands, words = list[str](), list[Word](), iter(arguments)
    for word in words:
        text = word.source if word.literal is None else word.literal
        # Whatever `--include=*.py` expands to is still that option.
        is_certain = word.literal is not None or (word.is_glob and text.startswith("--"))
        if text == "--" and allowed is not _FIND_TESTS:
            operands += words
        elif is_certain and re.fullmatch(allowed.alone, text, re.DOTALL):
            options.append(text)
        elif is_certain and re.fullmatch(allowed.with_value, text):
            # BSD programs take whatever follows their first operand for more files.
            value = next(words, None)
            if value is None or value.literal in (None, "--"):
                return None
            if operands and not re.fullmatch(r"[-+]?\d+", value.source) and "--" not in text:
                return None
            options.append(text)
        elif text.startswith("-") and text != "-":
            return None
        else:
            operands.append(word)
    return options, operands
