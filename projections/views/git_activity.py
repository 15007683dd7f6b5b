"""Finds the git commits, pushes and pull requests in a transcript, for display only."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ...domain.values.messages import Message, ToolCall, ToolResult
from .branches import FromSource

Kind: TypeAlias = Literal["commit", "push", "pull-request"]
SUMMARY_CHARACTERS = 200
_LINE_CHARACTERS = 1000

# An unclosed quote matches to the end of the script, so that no text is scanned twice.
_TOKEN = re.compile(
    r"""
      \#.* | \\\n | <<< | [<>]&
    | <<-?[ \t]*+['"\\]?(?P<delimiter>[\w.-]++)['"]?
    | (?P<separator>[;&|()`\n])
    | (?P<word>(?: [^\s;&|()`<>'"\\] | \\. | '[^']*+'? | "(?:[^"\\]|\\[\s\S])*+"? )++)
    """,
    re.VERBOSE,
)
_BEFORE_A_COMMAND = re.compile(
    r"\w+=.*|[{!]|if|then|elif|else|do|while|until|time|env|command|exec|timeout|\d+[smh]?",
    re.DOTALL,
)
_TAKES_A_VALUE = {"-C", "-c", "--git-dir", "--work-tree", "--namespace"}
_SHORT_N = re.compile(r"-[fuvqd]*n[fuvqd]*")

_COMMITTED = re.compile(r"\[(detached HEAD|\S+) (?:\(root-commit\) )?([0-9a-f]{4,64})\] (.*)")
_PUSHED = re.compile(
    r" ?(?:[ +] )?(?:[0-9a-f]{4,64}\.\.\.?[0-9a-f]{4,64}|\* \[new (?:branch|tag|reference)\])"
    r" ++\S+ -> (\S+)(?: \(forced update\))?"
)
_PUSHED_PORCELAIN = re.compile(r"[ +*]\t[^\s:]+:(?:refs/(?:heads|tags)/)?(\S+)\t.+")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")
_PULL_REQUEST = re.compile(r"https?://[\w.:-]+/[\w.-]+/[\w.-]+/pull/\d+")


@dataclass(frozen=True, slots=True)
class Operation:
    """A commit, a push or a pull request that an agent made, with a one-line summary.

    With `from_source`, the operation happened in a branch's source and not in the branch.
    """

    kind: Kind
    summary: str
    from_source: FromSource | None = None


def operations(
    messages: Sequence[Message], from_source: Mapping[str, FromSource | None] | None = None
) -> tuple[Operation, ...]:
    """Lists the git operations that the Bash calls in these messages performed.

    An operation counts only if the call has a command that performs it, and the call's output
    confirms that it happened. In a branch, `from_source` says where each result came from, by the
    id of its call.
    """
    commands: dict[str, object] = {}
    found: list[Operation] = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ToolCall) and part.name == "Bash" and isinstance(part.arguments, dict):
            commands[part.id] = part.arguments.get("command")
        elif isinstance(part, ToolResult) and isinstance(
            command := commands.pop(part.call_id, None), str
        ):
            taken = from_source.get(part.call_id) if from_source else None
            found += (
                Operation(kind, summary[:SUMMARY_CHARACTERS], taken)
                for kind, summary in _reported(part.text, _attempted(command))
            )
    return tuple(found)


def _simple_commands(script: str) -> Iterator[list[str]]:
    """Splits a shell script into the words of each command, skipping here-document bodies."""
    words: list[str] = []
    delimiters: list[str] = []
    position = 0
    while token := _TOKEN.search(script, position):
        position = token.end()
        if token["delimiter"]:
            delimiters.append(token["delimiter"])
        elif word := token["word"]:
            if words or not _BEFORE_A_COMMAND.fullmatch(word):
                words.append(word.strip("'\""))
        elif token["separator"]:
            yield words
            words = []
            if token["separator"] == "\n":
                for delimiter in delimiters:
                    position = _after_line(delimiter, script, position)
                delimiters = []
    yield words


def _after_line(delimiter: str, script: str, position: int) -> int:
    """Returns the position after the line that ends a here-document."""
    while (end := script.find("\n", position)) >= 0:
        line, position = script[position:end], end + 1
        if line.lstrip("\t") == delimiter:
            return position
    return len(script)


def _attempted(script: str) -> set[Kind]:
    """Returns the kinds of operation that a script tries to perform, apart from dry runs."""
    kinds: set[Kind] = set()
    dry_runs: set[Kind] = set()
    for words in _simple_commands(script):
        if kind := _kind(words):
            dry = "--dry-run" in words or (kind == "push" and any(map(_SHORT_N.fullmatch, words)))
            (dry_runs if dry else kinds).add(kind)
    # A dry-run push prints the same output as a real push. So if the script has a dry-run push, its
    # output is not evidence of any push.
    return kinds - (dry_runs & {"push"})


def _kind(words: list[str]) -> Kind | None:
    rest = iter(words)
    program = next(rest, "").rpartition("/")[2]
    if program == "gh" and words[1:3] in (["pr", "create"], ["pr", "new"]):
        return "pull-request"
    for word in rest if program == "git" else ():
        if word in _TAKES_A_VALUE:
            next(rest, None)
        elif not word.startswith("-"):
            return "commit" if word == "commit" else "push" if word == "push" else None
    return None


def _reported(output: str, kinds: set[Kind]) -> Iterator[tuple[Kind, str]]:
    """Yields a kind and a summary for each operation of these kinds that the output confirms."""
    remote = previous = ""
    for whole in output.splitlines() if kinds else ():
        line = whole[:_LINE_CHARACTERS].rstrip()
        if line.startswith("To "):
            remote = _CREDENTIALS.sub("", line[3:])
        elif line.startswith("From "):  # A fetch lists its references just as a push does.
            remote = ""
        elif "commit" in kinds and (match := _COMMITTED.fullmatch(line)):
            yield "commit", f"{match[2]} on {match[1]}: {match[3]}"
        elif "push" in kinds and (
            match := _PUSHED.fullmatch(line) or _PUSHED_PORCELAIN.fullmatch(line)
        ):
            if remote:
                yield "push", f"{match[1]} to {remote}"
        elif (
            "pull-request" in kinds
            and _PULL_REQUEST.fullmatch(line)
            and not previous.endswith("already exists:")
        ):
            yield "pull-request", line
        previous = line
