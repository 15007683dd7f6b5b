"""Parses a Markdown definition: front matter between two `---` lines, and then the prompt.

Hand-written front matter is often not valid YAML. For example, a description may contain colons or
continue on unindented lines. So the front matter is first split into fields, line by line, and each
field is parsed separately. A loosely written description then cannot break another field.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from textwrap import dedent
from typing import TYPE_CHECKING

from ..config.tables import folded
from .keys import KeyAndValue, canonical, restriction_like, restriction_meant, restricts
from .notes import Notes

# Importing yaml is slow, so `plain_yaml` is imported only when a file has front matter.
if TYPE_CHECKING:
    from .plain_yaml import Anchors

FRONT_MATTER_CHARACTERS = 65_536

_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---+[^\S\n]*$", re.MULTILINE)
_FIELD = re.compile(r"""["']?(\$?\w[\w .-]{0,59}|<<)["']?[^\S\n]{0,20}:(.*)""")
_ANCHOR_OR_ALIAS = re.compile(r"[&*]\w|!!str\s")
# Matches a line that may be meant as a field, but is indented or has no colon.
_MALFORMED_FIELD = re.compile(
    r"""\s*(?:\? )?["']?(\w[\w-]{0,59})["']?\s*(?:[:=\[\uff1a;]|$"""
    r"|(?<=\s)(?:\d+|true|plan|dontAsk|worktree)$"
    r"|(?<=\s)(?:Read|Write|Edit|Bash|Glob|Grep|Task|Agent|Web|mcp__))"
)
# The fields that hold free text.
_PROSE_KEYS = ("description", "prompt", "initialPrompt")
# Labels such as `user:`, which occur in a description's examples and do not start a new field.
_DIALOGUE_LABELS = ("user", "assistant", "context", "example", "examples", "commentary")


@dataclass
class _Field:
    """The unparsed lines of one front matter field, which starts at line number `line`.

    `runs_on` is true once a free-text field has continued on an unindented line.
    """

    key: str
    line: int
    lines: list[str]
    runs_on: bool = False

    @property
    def is_prose(self) -> bool:
        return canonical(self.key) in _PROSE_KEYS

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()

    @property
    def yaml(self) -> str:
        """The field's value for a YAML parser, which accepts no tab in the indentation."""
        if self.is_prose:
            return "\n".join(self.lines)
        return re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), "\n".join(self.lines))


def split(text: str) -> tuple[str | None, str]:
    """Splits a file into its front matter (None if it has none) and its body.

    The front matter is padded with blank lines, so that its line numbers match the file's.
    """
    opening = _OPENING.match(text)
    if opening is None:
        return None, text.strip()
    closing = _CLOSING.search(text, opening.end()) or _loose_closing(text, opening.end())
    if closing is None:
        raise ValueError("its front matter has no closing --- line")
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    return front, text[closing.end() :].strip()


def _loose_closing(text: str, start: int) -> re.Match[str] | None:
    """Finds a closing `---` that shares its line with other text, as Claude Code allows.

    It does not count if a restricting field follows, because that field would be lost in the body.
    """
    closing = re.compile("---+").search(text, start)
    lines = text[closing.end() :][:FRONT_MATTER_CHARACTERS].split("\n") if closing else ()
    starts = (_FIELD.match(line.strip()) for line in lines)
    return None if any(each and restriction_like(each[1]) for each in starts) else closing


def entries(text: str, notes: Notes) -> list[KeyAndValue] | None:
    """Returns the fields of a Markdown file, with its body as the field `prompt`.

    Returns None if the file has no front matter, and so is not a definition.
    """
    front, body = split(text)
    if front is None:
        if (first := _FIELD.match(body)) and canonical(first[1]):
            raise ValueError("its front matter has no opening --- line")
        return None
    if len(front) > FRONT_MATTER_CHARACTERS:
        raise ValueError(f"its front matter has more than {FRONT_MATTER_CHARACTERS} characters")
    fields = _entries(dedent(front), notes)
    return [KeyAndValue("prompt", body), *fields] if body else fields


def _entries(front: str, notes: Notes) -> list[KeyAndValue]:
    """Parses the front matter, which is either a field on each line or one table in braces."""
    from .plain_yaml import MERGE_KEY, Anchors, merged

    anchors = Anchors()
    if front.lstrip().startswith("{"):
        fields = [_Field(MERGE_KEY, 1, [f" {line}" for line in front.split("\n")])]
    else:
        fields = _fields(front, notes)
    keys = {canonical(each.key) for each in fields}
    aliases = set(re.findall(r"\*([\w-]+)", front))
    found: list[KeyAndValue] = []
    for field in fields:
        if field.key == MERGE_KEY:
            table = merged({MERGE_KEY: _value(field, anchors)})
            # The file's own field replaces a merged field, but a merged denial still binds.
            found += (
                KeyAndValue(key, value)
                for key, value in table.items()
                if canonical(key) not in keys - {None, "disallowedTools"}
            )
        elif canonical(field.key):
            found.append(KeyAndValue(field.key, _value(field, anchors)))
        else:
            value = _unknown_value(field, anchors)
            # A value whose anchor is used takes effect in the field that has the alias.
            anchor = re.match(r"&([\w-]+)", field.text)
            if not (anchor and anchor[1] in aliases and isinstance(value, dict | list)):
                _check_unknown(field, value, "tools" in keys, notes)
            found.append(KeyAndValue(field.key, field.text))
    return found


def _fields(front: str, notes: Notes) -> list[_Field]:
    """Groups the lines of the front matter into fields."""
    fields: list[_Field] = []
    for number, line in enumerate(front.split("\n"), 1):
        last, start = fields[-1] if fields else None, _FIELD.match(line)
        if (line.startswith("#") or line.rstrip() == "...") and not (last and last.runs_on):
            line = ""
        if start and not (last and _continues_prose(last, start[1])):
            fields.append(_Field(start[1].strip(), number, [start[2].lstrip()]))
        elif last:
            last.lines.append(line)
            last.runs_on |= last.is_prose and bool(line[:1].strip())
            if start and folded(start[1]) not in _DIALOGUE_LABELS:
                notes.warn(f"line {number} ({start[1]}:) is read as part of {last.key}")
        elif line.strip() and not line.lstrip().startswith("#"):
            raise ValueError(f"line {number} is not a field; write key: value")
    return fields


def _continues_prose(field: _Field, key: str) -> bool:
    """Returns whether a line that starts with `key:` is more free text of `field`.

    A known key, or a key that resembles a restriction, always starts a new field.
    """
    if not field.is_prose or canonical(key) or restriction_like(key) or key == "<<":
        return False
    return field.runs_on or folded(key) in _DIALOGUE_LABELS or " " in key.strip()


def _value(field: _Field, anchors: "Anchors") -> object:
    """Parses the value of a known field.

    Free text is parsed as YAML only if it starts with a quote, a block marker, an anchor or an
    alias. Invalid YAML is taken as plain text, unless it spans several lines of a field that is not
    free text.
    """
    from .plain_yaml import NotYaml, parse

    text = field.text
    # YAML would read a colour such as #ff0000 as a comment.
    if canonical(field.key) == "color" and text.startswith("#"):
        return text.split()[0]
    if field.is_prose and _ANCHOR_OR_ALIAS.match(text):
        _refuse_hidden_restrictions(field)
        with suppress(NotYaml, ValueError):
            return parse(field.yaml, anchors)
    elif not field.is_prose or text.startswith(("'", '"', "|", ">")):
        try:
            return parse(field.yaml, anchors, as_json=canonical(field.key) == "modelSettings")
        except NotYaml as error:
            if not field.is_prose and "\n" in text:
                line = field.line + error.line
                raise ValueError(f"{field.key}, line {line}: not valid YAML: {error}") from None
        except ValueError as error:
            if restricts(field.key) or "\n" in text or not text.startswith(("*", "&", "!")):
                raise ValueError(f"{field.key}, line {field.line}: {error}") from None
    _refuse_hidden_restrictions(field)
    unfolded = re.sub(r"(?<=\S)[ \t]*\n[ \t]+(?=\S)", " ", text)
    return re.sub(r"^[|>][+-]?\s", "", unfolded) if field.is_prose else text


def _unknown_value(field: _Field, anchors: "Anchors") -> object:
    """Parses a field that is ignored, and records its anchors. Invalid YAML gives None."""
    from .plain_yaml import NotYaml, parse

    try:
        return parse(field.yaml, anchors)
    except (NotYaml, ValueError):
        return None


def _check_unknown(field: _Field, value: object, has_tools: bool, notes: Notes) -> None:
    """Looks for restrictions inside a field that is ignored.

    Other programs keep tables of their own in the front matter. A key directly inside such a table
    may be a field that was indented by mistake, and raises `ValueError`. A deeper key is only
    reported, and so is `tools` if the file has that field too.
    """
    if isinstance(value, str) and field.text.startswith(("|", ">")):
        return
    for number, key, meant in _hidden_restrictions(field):
        if isinstance(value, list) or (
            isinstance(value, dict) and (key not in value or (has_tools and meant == "tools"))
        ):
            notes.drop("setting", f"{key} under {field.key}", f"{field.key} is not a field here")
        else:
            raise _hidden(field, number, meant)


def _refuse_hidden_restrictions(field: _Field) -> None:
    """Raises `ValueError` if a continuation line of `field` looks like a restricting field.

    This check is for fields that are taken as plain text or are ignored, where such a restriction
    would be lost silently.
    """
    for number, _, meant in _hidden_restrictions(field):
        raise _hidden(field, number, meant)


def _hidden_restrictions(field: _Field) -> Iterator[tuple[int, str, str]]:
    """Yields the number and the key of each such line, and the field that the key resembles."""
    for number, line in enumerate(map(str.strip, field.lines[1:]), field.line + 1):
        if (malformed := _MALFORMED_FIELD.match(line)) and (
            meant := restriction_meant(malformed[1], line[malformed.end() :])
        ):
            yield number, malformed[1], meant


def _hidden(field: _Field, number: int, meant: str) -> ValueError:
    return ValueError(
        f"line {number} would be read as part of {field.key}; if it sets {meant}, write it"
        " unindented and with a colon"
    )
