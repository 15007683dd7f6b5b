"""Parses the YAML value of one front matter field, without converting scalars.

Every scalar except null stays a string, so `1.10` and `no` stay as they were written. The
exception is a field that holds JSON values, such as a model's settings.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

DEEPEST = 16
# The most characters that all the aliases of one file may stand for.
ALIASED_CHARACTERS = 65_536
MERGE_KEY = "<<"
_STANDARD_TAGS = tuple(
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")
)
_NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?")


class NotYaml(Exception):
    """Raised when text is not valid YAML. `line` counts from 0 at the field's first line."""

    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class Anchors:
    """The values that the YAML anchors of one file name, and what its aliases may still use."""

    values: dict[str, object] = field(default_factory=dict)
    characters_left: int = ALIASED_CHARACTERS

    def resolve(self, name: str, depth: int) -> object:
        if name not in self.values:
            raise ValueError(f"there is no anchor {name[:60]}; quote a leading *")
        self._charge(self.values[name], depth)
        return self.values[name]

    def _charge(self, value: object, depth: int) -> None:
        self.characters_left -= 1 + (len(value) if isinstance(value, str) else 0)
        if self.characters_left < 0:
            raise ValueError(f"its aliases stand for more than {ALIASED_CHARACTERS} characters")
        if depth > DEEPEST:
            raise ValueError("it is nested too deeply")
        if isinstance(value, dict | list):
            for inner in (*value, *value.values()) if isinstance(value, dict) else value:
                self._charge(inner, depth + 1)


def parse(text: str, anchors: Anchors, *, as_json: bool = False) -> object:
    """Parses `text`, which is everything after the colon of a field's key.

    With `as_json`, an unquoted number, `true` or `false` is converted. The anchors in `text` are
    added to `anchors`, for the fields that follow.

    Raises `NotYaml` for invalid YAML. Raises `ValueError` for YAML that Retinue does not accept:
    tags that are not standard, repeated keys, very deep nesting and very large aliases.
    """
    try:
        events = _events(f"key: {text}\n")
        start = next(each for each in events if isinstance(each, yaml.NodeEvent))
        document = _node(start, events, anchors, 0, as_json)
        # This stops at a second document, whose nesting is not limited and is slow to parse.
        ends = all(isinstance(each, yaml.DocumentEndEvent | yaml.StreamEndEvent) for each in events)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise NotYaml(error.problem or "", line) from None
    except yaml.YAMLError:
        raise NotYaml("it holds a control character", 0) from None
    if not (ends and isinstance(document, dict) and len(document) == 1):
        raise NotYaml("a line is neither a field nor indented", 0)
    return document["key"]


def _events(document: str) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(document, yaml.BaseLoader)
    except (OverflowError, ValueError):  # PyYAML passes an escape's number to `chr` unchecked.
        raise ValueError("it has an escape that is not a character") from None


def merged(mapping: dict[str, object]) -> dict[str, object]:
    """Replaces the merge key `<<` by the entries that it brings in. The mapping's own keys win."""
    given = mapping.pop(MERGE_KEY, [])
    for source in given if isinstance(given, list) else [given]:
        if not isinstance(source, dict):
            raise ValueError(f"{MERGE_KEY} must name a table")
        for key, value in source.items():
            mapping.setdefault(key, value)
    return mapping


def _node(
    event: yaml.Event, events: Iterator[yaml.Event], anchors: Anchors, depth: int, as_json: bool
) -> object:
    """Builds the value that starts at `event`, and consumes the rest of its parser events."""
    if getattr(event, "tag", None) not in (None, *_STANDARD_TAGS):
        raise ValueError("only the standard YAML tags are read; quote a leading !")
    if depth > DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(event, yaml.AliasEvent):
        return anchors.resolve(str(event.anchor), depth)
    value: object
    if isinstance(event, yaml.ScalarEvent):
        value = event.value if event.style else _unquoted(event.value, as_json)
    else:
        items = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            items.append(_node(inner, events, anchors, depth + 1, as_json))
        value = items if isinstance(event, yaml.SequenceStartEvent) else _mapping(items)
    if anchor := getattr(event, "anchor", None):
        # YAML would read `disallowedTools: &Write` as an empty value.
        if value is None:
            raise ValueError(f"the anchor {anchor[:60]} has no value; quote a leading &")
        anchors.values[anchor] = value
    return value


def _mapping(items: list[object]) -> dict[str, object]:
    """Builds a mapping from its keys and values, which alternate in `items`."""
    mapping: dict[str, object] = {}
    for key, value in zip(map(str, items[::2]), items[1::2], strict=True):
        if key in mapping and mapping[key] != value:
            raise ValueError(f"{key[:60]} is given twice")
        mapping[key] = value
    return merged(mapping)


def _unquoted(text: str, as_json: bool) -> object:
    if as_json and _NUMBER_OR_BOOLEAN.fullmatch(text.lower()):
        return json.loads(text.lower())
    return None if text in ("", "~", "null") else text
