"""Matches the pattern of a permission rule against a command, a whole command line or a path."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

# In the text of a command line, this character stands on both sides of each operator, such as `|`
# or `>`. An operator therefore differs from the same characters inside a word.
SEPARATOR = "\t"
_OPERATOR = re.compile(r" ?((?:(?<= )\d)?[|&;<>]+) ?")
_WITHOUT_QUOTES = str.maketrans("", "", "\"'\\")


def glob(pattern: str, text: str) -> bool:
    """Matches a pattern in which only `*` is special."""
    first, star, rest = pattern.partition("*")
    if not (star and text.startswith(first)):
        return text == pattern
    *middle, last = rest.split("*")
    position = len(first)
    for piece in middle:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.endswith(last, position)


def command_matches(pattern: str, command: str) -> bool:
    """Matches one command. The pattern `git *` also matches `git` with no arguments."""
    return glob(pattern, command) or pattern == f"{command} *"


def may_match(pattern: str, start: str) -> bool:
    """Whether the pattern might match a text of which only the start is known."""
    fixed, star, _ = pattern.partition("*")
    return fixed.startswith(start.rstrip()) or bool(star and start.startswith(fixed))


def has_operator(pattern: str) -> bool:
    """Whether a pattern joins commands or redirects one, as `curl * | sh` and `cat * > *` do."""
    return _OPERATOR.search(pattern.lstrip("<>&|")) is not None


def has_syntax(pattern: str) -> bool:
    """Whether a pattern has an operator, a quote or an expansion, which a command's words lack."""
    return re.search(r"[|&;<>\"'\\`$]", pattern) is not None


def line_matches(pattern: str, line: str) -> bool:
    """Whether the line has exactly the pattern's operators, and a matching command around each."""
    wanted, found = _OPERATOR.split(pattern), line.split(SEPARATOR)
    return len(wanted) == len(found) and all(map(command_matches, wanted, found))


def line_contains(pattern: str, line: str) -> bool:
    """Whether any run of whole commands in the line matches the pattern. Quotes are ignored."""
    # Each part ends with a blank, so that `sh *` also matches `sh` with no arguments.
    parts = _OPERATOR.split(pattern.translate(_WITHOUT_QUOTES))
    wanted = SEPARATOR.join(f"{part} " if part[-1:] not in "*" else part or "*" for part in parts)
    found = f"{SEPARATOR}{line.translate(_WITHOUT_QUOTES)}{SEPARATOR}"
    return glob(f"*{SEPARATOR}{wanted}{SEPARATOR}*", found.replace(SEPARATOR, f" {SEPARATOR}"))


def line_mentions(pattern: str, line: str) -> bool:
    """Whether the line holds each word of the pattern, anywhere and in any order."""
    text = line.translate(_WITHOUT_QUOTES)
    return all(word in text for word in re.split(r"[* ]", pattern.translate(_WITHOUT_QUOTES)))


def path_matches(pattern: str, path: str) -> bool:
    """Matches like .gitignore: a name matches at any depth, and a folder matches its contents."""
    if path.startswith(("/", "~/")) and pattern[0] != path[0]:
        return False  # A relative pattern never matches the folders above the workspace.
    steps, names = _steps(pattern)
    if not all(name in path for name in names):
        return False
    parts = [part for part in path.split("/") if part not in ("", ".")]
    reached = {0}
    for step in steps:
        if step == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {
                at + 1
                for at in reached
                if at < len(parts) and (parts[at] == step or fnmatchcase(parts[at], step))
            }
        if not reached:
            return False
    return True


@lru_cache(maxsize=4096)
def _steps(pattern: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The steps of a pattern for paths, and the plain names among them, which a match must hold."""
    steps = [step for step in pattern.split("/") if step not in ("", ".")]
    if "/" not in pattern.rstrip("/"):
        steps.insert(0, "**")
    return tuple(steps), tuple([step for step in steps if not re.search(r"[*?\[]", step)])
