"""Finds the commands in a shell script that permission rules are matched against.

These include the commands that another command runs, such as the `rm` in `sudo rm`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import TypeAlias

from ...domain.values.patterns import SEPARATOR
from ...domain.values.subjects import UNKNOWN, Folders, Subject
from .bash_syntax import parse
from .command_files import CommandFiles
from .commands import Command, Script
from .shell_words import Unparsed
from .work_budget import TooMuchWork, WorkBudget

# Programs that run the rest of their arguments as a command.
WRAPPERS = frozenset(
    {"sudo", "doas", "env", "nohup", "setsid", "timeout", "time", "nice", "ionice", "stdbuf"}
    | {"command", "builtin", "exec", "coproc", "xargs", "busybox", "!"}
)
SHELLS = frozenset({"bash", "sh", "dash", "zsh", "ksh"})
_STANDARD_INPUT = re.compile(r"/dev/stdin|/dev/fd/\d+|/proc/.*/fd/\d+")
# If one command can be read in more ways than this, the whole script counts as unknown.
READINGS = 200
# A subject costs this many units of the budget, and one more for each word and for every few
# characters. That also limits what the rules must match, and what the log must store.
_SUBJECT_UNITS, _CHARACTERS_PER_UNIT = 20, 10
_GIT_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_UNKNOWN = Command((), more=True)
# Matches the words before a command that change only how long it runs and how its output looks.
_HARMLESS_WRAPPERS = re.compile(
    r"(?:(?:CI|NODE_ENV|NO_COLOR|FORCE_COLOR|PYTHONUNBUFFERED|RUST_BACKTRACE)=\w+ )*"
    r"(?:time (?:-p )?|nice (?:-n \d+ )?|timeout (?:-k \d+[smh]? )?\d+[smh]? )*"
    r"(?=[\w./][^ =]*( |$))",
    re.ASCII,
)

_ScriptParser: TypeAlias = Callable[[str], list[Command]]


def subjects(script: str, folders: Folders | None = None) -> tuple[Subject, ...]:
    """Returns a subject for each command in the script, and an alias for each inner command.

    The other subjects are the whole line and, given a workspace, the files that the commands name.
    If that takes too much work, the whole script counts as unknown.
    """
    try:
        return tuple(dict.fromkeys(_subjects(script, folders or Folders(), WorkBudget())))
    except TooMuchWork:
        return (UNKNOWN,)


def _subjects(text: str, folders: Folders, budget: WorkBudget) -> Iterator[Subject]:
    scripts = [script := _parsed(text, budget)]
    inputs = [each for each in script.commands if each.program.startswith("<")]
    readings = []
    for command, following in zip_longest(script.parts, script.parts[1:]):
        if not isinstance(command, Command):
            continue
        is_fed = inputs == [following] and inputs[0].written.startswith("<<")
        fed = inputs[0].words[1:] if is_fed and command.program in SHELLS else ()
        readings.append(_readings(command, fed, scripts, budget))
    files = CommandFiles(scripts, readings, folders) if folders.workspace else None
    for at, (command, *inner) in enumerate(readings):
        if command.kind != "stream":
            own = _subject(command, budget, alias=False)
            known = (
                {"reads": files.reaches.get(at), "wrapped": _wrapped_text(command)} if files else {}
            )
            yield own.model_copy(update=known)
        yield from (_subject(each, budget, alias=True) for each in inner if each.kind != "stream")
    yield from (_subject(each, budget, alias=True) for one in scripts for each in one.implied)
    if any(command.words for command in script.commands):
        yield from _lines(scripts, readings)
    yield from files.subjects if files else ()


def _readings(
    command: Command, fed: Sequence[str], scripts: list[Script], budget: WorkBudget
) -> list[Command]:
    """Returns the command, and then each command that it is another way to run.

    `fed` holds the text that the command gets as its input, if that is known. The scripts that the
    command runs are added to `scripts`.
    """

    def commands_in(text: str) -> list[Command]:
        scripts.append(_parsed(text, budget))
        return scripts[-1].commands

    readings = [command]
    for reading in readings:
        for inner in _inner_commands(reading, fed if reading is command else (), commands_in):
            readings.append(inner)
            budget.spend(len(inner.words) + len(inner.rest))
            if len(readings) > READINGS:
                raise TooMuchWork
    return readings


def _parsed(text: str, budget: WorkBudget) -> Script:
    try:
        return parse(text, budget)
    except Unparsed:
        return Script([_UNKNOWN], is_sequential=False)


def _subject(command: Command, budget: WorkBudget, *, alias: bool) -> Subject:
    text = " ".join(words := (*command.assignments, *command.words))
    budget.spend(_SUBJECT_UNITS + len(words) + len(text) // _CHARACTERS_PER_UNIT)
    text = f"{text} " if command.more and text else text
    return Subject(text=text, partial=command.more, alias=alias)


def _wrapped_text(command: Command) -> str | None:
    """Returns the text of the command that a harmless wrapper runs, or None if there is none."""
    text = " ".join(words := (*command.assignments, *command.words))
    if command.kind != "program" or not (match := _HARMLESS_WRAPPERS.match(text)) or not match[0]:
        return None
    # A blank inside a word must not pass for the end of a word.
    if any(" " in word for word in words[: match[0].count(" ") + 1]):
        return None
    return text[match.end() :] + " " * command.more


def _lines(scripts: Sequence[Script], readings: Sequence[list[Command]]) -> Iterator[Subject]:
    """Yields the script as it is written, then without its wrappers, then its inner scripts."""
    script, *inner = scripts
    written = _line(script, [each.written for each in script.commands])
    yield Subject(text=written, kind="line", alias=not script.is_sequential)
    others = [
        _line(script, [_unwrapped(each) for each in readings]),
        *(_line(each, [command.written for command in each.commands]) for each in inner),
    ]
    yield from (Subject(text=text, kind="line", alias=True) for text in others if text != written)


def _unwrapped(readings: list[Command]) -> str:
    """Returns the text of a command without its wrappers, and without its program's folder."""
    first = readings[0]
    *_, last = (each for each in readings if each is first or (each.words and not each.written))
    return (
        first.written if last is first else " ".join((*last.words, *(w.source for w in last.rest)))
    )


def _line(script: Script, texts: Sequence[str]) -> str:
    """Joins the text of each of the script's commands with the operators between the commands."""
    fields, remaining = [""], iter(texts)
    for part in script.parts:
        if isinstance(part, str):
            fields += [part, ""]
        elif part.kind in ("redirection", "stream"):
            fields += " ".join(next(remaining).split()).partition(" ")[::2]
        elif fields[-1]:
            fields += [";", " ".join(next(remaining).split())]
        else:
            fields[-1] = " ".join(next(remaining).split())
    return SEPARATOR.join(fields)


def _inner_commands(
    command: Command, fed: Sequence[str], commands_in: _ScriptParser
) -> Iterator[Command]:
    """Yields the commands that this command is another way to run, one level deep.

    For example, `X=1 rm a`, `/bin/rm a`, `sudo rm a` and `sh -c 'rm a'` each yield `rm a`.
    """
    program, *arguments = command.words or ("",)
    command = command._replace(written="")
    if command.assignments:
        yield command._replace(assignments=())
    elif "/" in program:
        yield command._replace(words=(program.rpartition("/")[2], *arguments))
    elif program in WRAPPERS:
        wrapped = _wrapped(arguments, more=command.more or program == "xargs")
        yield from (each._replace(rest=command.rest) if each.words else each for each in wrapped)
    elif program in ("eval", "watch", "trap"):
        script = " ".join(arguments[:1] if program == "trap" else arguments)
        unknown = command.more or script.startswith("-")
        yield from [_UNKNOWN] if unknown else commands_in(script)
    elif program in SHELLS:
        yield from _scripts(arguments, fed, commands_in, more=command.more)
    elif program in ("source", ".") and any(map(_STANDARD_INPUT.fullmatch, arguments)):
        yield _UNKNOWN
    elif program == "find":
        for at, word in enumerate(arguments):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                yield Command(tuple(arguments[at + 1 : at + 2]), more=True)
        yield from [_UNKNOWN] if command.more else ()
    elif program == "git" and arguments and arguments[0].startswith("-"):
        skipped = 2 if arguments[0] in _GIT_OPTIONS_WITH_VALUE else 1
        yield command._replace(words=(program, *arguments[skipped:]))


def _wrapped(arguments: list[str], *, more: bool) -> Iterator[Command]:
    """Yields each command that a wrapper such as `sudo` might run with these arguments.

    The wrapper's options are not known, so any word may be the program, up to the first word that
    cannot be an option or an option's value.
    """
    for at, word in enumerate(arguments):
        if re.match(r"-\w*S|--split-string", word):
            yield _UNKNOWN
        elif not re.match(r"[-.\d]|\w+=", word) or "/" in word:
            yield Command(tuple(arguments[at:]), more)
            if not (word.startswith("-") or "=" in word or (at and arguments[at - 1][:1] == "-")):
                return
    yield from [_UNKNOWN] if more else ()


def _scripts(
    arguments: list[str], fed: Sequence[str], commands_in: _ScriptParser, *, more: bool
) -> Iterator[Command]:
    """Yields the commands that a shell such as `bash` runs with these arguments.

    The rules do not apply to the content of a script file. They do apply to a script that is passed
    with `-c` or is `fed` as a here-document. Any other script from the input counts as unknown.
    """
    operands = [
        word
        for before, word in pairwise(("", *arguments))
        if not word.startswith(("-", "+"))
        and not re.fullmatch(r"[-+][a-zA-Z]*[oO][a-zA-Z]*|--(rcfile|init-file)", before)
    ]
    options = "".join(word for word in arguments if re.fullmatch(r"-[a-zA-Z]+", word))
    if not operands or "s" in options or _STANDARD_INPUT.fullmatch(operands[0]):
        yield from commands_in(fed[0]) if fed and not more else [_UNKNOWN]
    if "c" in options:
        yield from [_UNKNOWN] if more else ()
        for word in arguments:
            yield from () if word.startswith(("-", "+")) else commands_in(word)
