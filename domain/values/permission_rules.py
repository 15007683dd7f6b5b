"""Permission rules such as `Write` and `Bash(git *)`, and what they match."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, NamedTuple, TypeAlias

from pydantic import AfterValidator

from . import patterns
from .claude_code import CLAUDE_CODE_TOOLS
from .subjects import Subject, of_kind

READERS, WRITERS = ("Read", "Glob", "Grep"), ("Write", "Edit")
DELEGATING_TOOLS = ("subagent", "subagent_fork", "spawn_teammate")
_ALIASES = {name.lower(): name for name in (*READERS, *WRITERS, "Bash")} | dict.fromkeys(
    ("task", "agent"), "subagent"
)
# A pattern on one of these tools also holds for the others that reach the same things.
_FAMILIES = {"Read": READERS, "Write": WRITERS, "Edit": WRITERS, "subagent": DELEGATING_TOOLS}
# An MCP server may give its tools names with any characters.
_RULE = re.compile(
    r"(mcp__[^\s(),]{1,200}|[A-Za-z0-9_.*-]{1,200})\s*(?:\((.{1,2000})\))?", re.DOTALL
)


class Rule(NamedTuple):
    """A parsed permission rule: a tool's name, and an optional pattern for a call's subjects."""

    tool: str
    pattern: str | None

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"

    def names(self, tool: str) -> bool:
        """Whether the rule is about this tool. `mcp__server` is about every tool of that server."""
        widely = self.pattern is not None or self.tool == "subagent"
        if widely and tool in _FAMILIES.get(self.tool, ()):
            return True
        if self.tool.startswith("mcp__") and tool.startswith(f"{self.tool}__"):
            return True
        return fnmatchcase(tool, self.tool) if "*" in self.tool else tool == self.tool

    @property
    def needs_line(self) -> bool:
        """Whether the rule depends on the whole of a command line, and not only on each command."""
        return bool(self.pattern and (self.pattern[0] == "*" or patterns.has_syntax(self.pattern)))

    def covers(self, tool: str, subject: Subject) -> bool:
        """Whether the rule certainly matches the subject."""
        if self.pattern is None:
            return True
        if subject.partial:
            open_ended = self.pattern.endswith("*")
            return bool(subject.text) and open_ended and patterns.glob(self.pattern, subject.text)
        return _matches(tool, self.pattern, subject.text)


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    """Parses a rule, or raises `ValueError`.

    `Task` and `Agent` mean `subagent`, and `git:*` means `git *`.
    """
    match = _RULE.fullmatch(text.strip())
    if match is None or (match[2] is not None and not match[2].strip()):
        raise ValueError(f"{text[:80]!r} is not a rule; write a tool, as in Write or Bash(git *)")
    if match[2] and re.search(r"\)[\s,]*[\w-]+\([^)]*$", match[2]):
        raise ValueError(f"{text[:80]!r} is several rules; give each by itself")
    tool, pattern = _ALIASES.get(match[1].lower(), match[1]), match[2] and match[2].strip()
    if tool == "Bash" and pattern:
        pattern = " ".join(re.sub(r":\*$", " *", pattern).split())
    return Rule(tool, pattern)


RuleText: TypeAlias = Annotated[str, AfterValidator(lambda text: str(parse_rule(text)))]


def rules_for(rules: Iterable[str], tool: str) -> list[Rule]:
    return [rule for rule in map(parse_rule, rules) if rule.names(tool)]


def first_touching(rules: Sequence[Rule], tool: str, subjects: Sequence[Subject]) -> Rule | None:
    """The first rule that might match any of the subjects, even if the file system ignores case."""
    if not rules:
        return None
    lines = [each.text.lower() for each in of_kind(subjects, "line")]
    texts = [(each.text.lower(), each.partial) for each in of_kind(subjects, "own")]
    for rule in rules:
        if rule.pattern is None or _touches(tool, rule.pattern.lower(), texts, lines):
            return rule
    return None


def _touches(tool: str, pattern: str, texts: list[tuple[str, bool]], lines: list[str]) -> bool:
    """Whether a pattern might match a text, of which only the start may be known, or a line.

    A word that only the shell can work out is taken to be whatever the pattern names, with two
    exceptions. Such a word cannot become an operator. And a pattern that begins with `*` would then
    match every command with a variable in it, so the pattern's words must occur in the line.
    """
    in_doubt = True
    if lines and patterns.has_operator(pattern):
        in_doubt = False
    elif lines and pattern[0] == "*":
        in_doubt = any(patterns.line_mentions(pattern, line) for line in lines)
    if patterns.has_syntax(pattern) and any(patterns.line_contains(pattern, at) for at in lines):
        return True
    return any(
        (in_doubt or not text) and patterns.may_match(pattern, text)
        if partial
        else _matches(tool, pattern, text)
        for text, partial in texts
    )


def misspelling(rules: Iterable[str], tools: Collection[str]) -> str | None:
    """An error message if a rule names no tool but nearly does, and so would restrict nothing."""
    known = {name.lower(): name for name in (*_ALIASES.values(), *tools)}
    for rule in map(parse_rule, rules):
        if rule.tool.startswith("mcp__") or any(map(rule.names, known.values())):
            continue
        if rule.tool not in CLAUDE_CODE_TOOLS:
            for close in get_close_matches(rule.tool.lower(), known, n=1, cutoff=0.75):
                return f"the rule {rule} names no tool; did you mean {known[close]}?"
    return None


def _matches(tool: str, pattern: str, text: str) -> bool:
    if tool in READERS or tool in WRITERS:
        return patterns.path_matches(pattern, text)
    if tool in DELEGATING_TOOLS:
        name = text.lower()
        return any(patterns.glob(each.strip().lower(), name) for each in pattern.split(","))
    return patterns.command_matches(pattern, text)
