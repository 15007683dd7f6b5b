"""Parses the lists of rules in `tools` and `disallowedTools`.

A list may hold text that is not a rule here, such as the `edit/editFiles` of another program.
Leaving such text out of `tools` narrows the agent, so the file still loads. Leaving it out of
`disallowedTools` is safe only if the text is not about a tool that exists here.
"""

import re
from collections.abc import Callable, Collection, Iterator

from ...domain.values.claude_code import CLAUDE_CODE_TOOLS
from ...domain.values.permission_rules import misspelling, parse_rule
from ..config.claude_rules import counterparts
from .notes import Notes

MOST_RULES = 1000
# A name, which may have several parts, as in `server:tool` or `@scope/tool`.
_NAME = re.compile(r"[\w:/@.-]+")
_NAME_PART = re.compile(r"\w+", re.ASCII)
_PATTERN = re.compile(r"\([^()]*\)")
# Text with more names than this is not searched for tools, and is assumed to mention one.
_MOST_NAMES = 20


def allowed(given: object, redact: Callable[[str], str], notes: Notes) -> list[str] | None:
    """Returns the rules of `tools` without duplicates, or None if the field allows every tool.

    An entry is the text between two commas. If one word of an entry is not a rule, the whole entry
    is left out. Otherwise `Bash git *` would leave `Bash`, which allows every command.
    """
    texts, others = _items(given)
    entries = _entries("tools", texts)
    if entries and not others and not any("".join(entry).strip("*") for entry in entries):
        return None
    rules = []
    for entry in entries:
        if any(not word.strip("*") for word in entry):
            problem = "a * among other rules would allow every tool; write a pattern as Bash(git *)"
        else:
            problem = next(filter(None, map(_problem, entry)), "")
        if problem:
            notes.warn(f"tools: {redact(' '.join(entry))[:100]} is left out: {redact(problem)}")
        else:
            rules += entry
    for other in others:
        notes.warn(f"tools: {redact(other)[:100]} is left out: it is not a list of rules")
    return list(dict.fromkeys(str(parse_rule(rule)) for rule in rules))


def denied(
    given: object, known: Collection[str], redact: Callable[[str], str], notes: Notes
) -> list[str]:
    """Returns the rules of `disallowedTools`, followed by their counterparts, without duplicates.

    Raises `ValueError` for a mistake in a rule that is meant for one of the `known` tools.
    """
    texts, others = _items(given)
    words = [word for entry in _entries("disallowedTools", texts) for word in entry]
    problems = {word: _problem(word) for word in words}
    problems |= dict.fromkeys(others, "it must be a list of rules, or one line of rules")
    rules = []
    for text, problem in problems.items():
        if not problem:
            rules.append(str(parse_rule(text)))
        elif _mentions_a_tool(text, known):
            raise ValueError(f"disallowedTools: {problem}")
        else:
            notes.drop("deny", redact(text)[:100], "it cannot name a tool here")
    if mistake := _misspelling(rules, known):
        raise ValueError(f"disallowedTools: {mistake}")
    return list(dict.fromkeys([*rules, *(each for rule in rules for each in counterparts(rule))]))


def _items(given: object) -> tuple[list[str], list[str]]:
    """Returns the items of a list that are text, and a description of each other item."""
    items = given if isinstance(given, list) else [given]
    texts, others = [], []
    for item in items:
        # YAML reads the item `Bash(echo a: b)` as a table with one key.
        if items is given and isinstance(item, dict) and len(item) == 1:
            ((key, value),) = item.items()
            item = f"{key}: {value}" if "(" in key and isinstance(value, str) else item
        if isinstance(item, str):
            texts.append(item)
        elif item is not None:
            others.append(str(item))
    return texts, others


def _entries(key: str, texts: list[str]) -> list[list[str]]:
    """Splits the items of a list into entries at commas, and each entry into words at spaces.

    A pattern that stands alone, as in `Bash (git *)`, is joined to the word before it.
    """
    entries: list[list[str]] = []
    # YAML splits the list [a, b] even at a comma inside parentheses, so the items are joined first.
    for count, (word, starts_entry) in enumerate(_words(", ".join(texts))):
        if count == MOST_RULES:
            raise ValueError(f"{key} has more than {MOST_RULES} rules")
        if word.startswith("(") and entries:
            entries[-1][-1] += word
        elif starts_entry:
            entries.append([word])
        else:
            entries[-1].append(word)
    return entries


def _words(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each word with whether it starts an entry. Text in parentheses is never split."""
    depth, start, starts_entry = 0, 0, True
    for at, character in enumerate(text):
        depth = max(depth + (character == "(") - (character == ")"), 0)
        if depth == 0 and (character == "," or character.isspace()):
            if at > start:
                yield text[start:at], starts_entry
                starts_entry = False
            start, starts_entry = at + 1, starts_entry or character == ","
    if text[start:]:
        yield text[start:], starts_entry


def _problem(word: str) -> str:
    """Returns the reason why a word is not a rule, or an empty string if it is a rule."""
    if ")(" in word:
        return "a rule can have only one pattern; write Bash(a), Bash(b)"
    if word.count("(") != word.count(")"):
        return f"the parentheses of {word[:80]!r} do not match"
    depth = 0
    for at, character in enumerate(word[:-1]):
        depth += (character == "(") - (character == ")")
        if depth <= 0 and character == ")":
            return f"a comma is missing after {word[: at + 1][:80]!r}"
    try:
        parse_rule(word)
    except ValueError as error:
        return str(error)
    return ""


def _mentions_a_tool(text: str, known: Collection[str]) -> bool:
    """Returns whether text that is not a rule may be meant for a tool that exists here.

    A plain name, as in `publish;`, may be a tool that the user's program registers. A later part of
    a longer name counts only if it has a capital, so that `notes/Write` and `bash:rm` are about
    tools here, and `notes:read` is not.
    """
    names = [name[:200] for name in _NAME.findall(_PATTERN.sub(" ", text))]
    plain = (name for name in names if _NAME_PART.search(name) and not set(name) & set(":/@"))
    if len(names) > _MOST_NAMES or not CLAUDE_CODE_TOOLS.issuperset(plain):
        return True
    parts = {
        part
        for name in names
        for at, part in enumerate(_NAME_PART.findall(name))
        if at == 0 or part[0].isupper() or part.startswith("mcp__")
    }
    return any(
        part.startswith("mcp__")
        or parse_rule(part).tool in known
        or counterparts(f"{part}(*)")
        or (part[0].isupper() and _misspelling([part], known))
        for part in parts
    )


def _misspelling(rules: list[str], known: Collection[str]) -> str | None:
    ours = (rule for rule in rules if parse_rule(rule).tool not in CLAUDE_CODE_TOOLS)
    return misspelling(ours, (*known, "Task", "Agent"))
