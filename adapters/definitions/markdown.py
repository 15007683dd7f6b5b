"""Parses a Markdown definition: front matter between two `---` lines, and then the prompt.

Hand-written front matter is often not valid YAML. For example, a description may contain colons or
continue on unindented lines. So the front matter is first split into fields, line by line, and each
field is parsed separately. A loosely written description then cannot break another field.
"""

import re
from dataclasses import dataclass
from textwrap import dedent

from .keys import KeyAndValue, canonical, folded, restriction_like
from .notes import Notes

FRONT_MATTER_CHARACTERS = 65_536

_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---+[^\S\n]*$", re.MULTILINE)
_FIELD = re.compile(r"""["']?(\w[\w .-]{0,59})["']?[^\S\n]{0,20}:(.*)""")
# Matches a line that may be meant as a field, but is indented or has no colon.
_MALFORMED_FIELD = re.compile(
    r"""\s*["']?(\w[\w-]{0,59})["']?\s*(?:[:=\[\uff1a;]|$|(?<=\s)(?:\d+|true|plan|dontAsk|worktree)$"""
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


def split(text: str) -> tuple[str | None, str]:
    """Splits a file into its front matter (None if it has none) and its body.

    The front matter is padded with blank lines, so that its line numbers match the file's.
    """
    opening = _OPENING.match(text)
    if opening is None:
        return None, text.strip()
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise ValueError("its front matter has no closing --- line")
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    return front, text[closing.end() :].strip()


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
    fields = [KeyAndValue(each.key, _value(each)) for each in _fields(dedent(front), notes)]
    return [KeyAndValue("prompt", body), *fields] if body else fields


def _fields(front: str, notes: Notes) -> list[_Field]:
    """Groups the lines of the front matter into fields."""
    fields: list[_Field] = []
    for number, line in enumerate(front.split("\n"), 1):
        last, start = fields[-1] if fields else None, _FIELD.match(line)
        if line.startswith("#") and not (last and last.runs_on):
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
    if not field.is_prose or canonical(key) or restriction_like(key):
        return False
    return field.runs_on or folded(key) in _DIALOGUE_LABELS or " " in key.strip()


def _value(field: _Field) -> object:
    """Parses one field's value. The value of an unknown field is not parsed, and is None.

    Free text is parsed as YAML only if it starts with a quote or a block marker. Invalid YAML is
    taken as plain text, unless it spans several lines of a field that is not free text.
    """
    from .plain_yaml import NotYaml, parse

    text = "\n".join(field.lines).strip()
    if canonical(field.key) is None:
        _refuse_hidden_restrictions(field)
        return None
    # YAML would read a colour such as #ff0000 as a comment.
    if canonical(field.key) == "color" and text.startswith("#"):
        return text.split()[0]
    if not field.is_prose or text.startswith(("'", '"', "|", ">")):
        try:
            return parse("\n".join(field.lines), as_json=canonical(field.key) == "modelSettings")
        except NotYaml as error:
            if not field.is_prose and "\n" in text:
                line = field.line + error.line
                raise ValueError(f"{field.key}, line {line}: not valid YAML: {error}") from None
        except ValueError as error:
            raise ValueError(f"{field.key}, line {field.line}: {error}") from None
    _refuse_hidden_restrictions(field)
    unfolded = re.sub(r"(?<=\S)[ \t]*\n[ \t]+(?=\S)", " ", text)
    return re.sub(r"^[|>][+-]?\s", "", unfolded) if field.is_prose else text


def _refuse_hidden_restrictions(field: _Field) -> None:
    """Raises `ValueError` if a continuation line of `field` looks like a restricting field.

    This check is for fields that are taken as plain text or are ignored, where such a restriction
    would be lost silently.
    """
    for number, line in enumerate(field.lines[1:], field.line + 1):
        if (malformed := _MALFORMED_FIELD.match(line.strip())) and (
            meant := restriction_like(malformed[1])
        ):
            raise ValueError(
                f"line {number} would be read as part of {field.key}; if it sets {meant}, write"
                " it unindented and with a colon"
            )
