"""Parses the YAML value of one front matter field, without converting scalars.

Every scalar except null stays a string, so `1.10` and `no` stay as they were written. The
exception is a field that holds JSON values, such as a model's settings.
"""

import json
import re
from collections.abc import Iterator

import yaml

DEEPEST = 16
_NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?")


class NotYaml(Exception):
    """Raised when text is not valid YAML. `line` counts from 0 at the field's first line."""

    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


def parse(text: str, *, as_json: bool = False) -> object:
    """Parses `text`, which is everything after the colon of a field's key.

    With `as_json`, an unquoted number, `true` or `false` is converted.

    Raises `NotYaml` for invalid YAML. Raises `ValueError` for YAML that Retinue does not accept:
    anchors, aliases, tags, repeated keys and very deep nesting.
    """
    try:
        events = yaml.parse(f"key: {text}\n", yaml.BaseLoader)
        start = next(each for each in events if isinstance(each, yaml.NodeEvent))
        document = _node(start, events, 0, as_json)
        # This stops at a second document, whose nesting is not limited and is slow to parse.
        ends = all(isinstance(each, yaml.DocumentEndEvent | yaml.StreamEndEvent) for each in events)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise NotYaml(error.problem or "", line) from None
    except yaml.YAMLError:
        raise NotYaml("it holds a control character", 0) from None
    except OverflowError:
        raise ValueError("it has an escape that is not a character") from None
    if not (ends and isinstance(document, dict) and len(document) == 1):
        raise NotYaml("a line is neither a field nor indented", 0)
    return document["key"]


def _node(event: yaml.Event, events: Iterator[yaml.Event], depth: int, as_json: bool) -> object:
    """Builds the value that starts at `event`, and consumes the rest of its parser events."""
    if getattr(event, "anchor", None) or getattr(event, "tag", None):
        raise ValueError("YAML anchors, aliases and tags are not read; quote a leading &, * or !")
    if depth > DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(event, yaml.ScalarEvent):
        return event.value if event.style else _unquoted(event.value, as_json)
    items = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        items.append(_node(inner, events, depth + 1, as_json))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    mapping: dict[str, object] = {}
    for key, value in zip(map(str, items[::2]), items[1::2], strict=True):
        if key in mapping:
            raise ValueError(f"{key[:60]} is given twice")
        mapping[key] = value
    return mapping


def _unquoted(text: str, as_json: bool) -> object:
    if as_json and _NUMBER_OR_BOOLEAN.fullmatch(text.lower()):
        return json.loads(text.lower())
    return None if text in ("", "~", "null") else text
