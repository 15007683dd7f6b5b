"""One field's YAML, with every scalar left as text, so that `1.10` and `no` stay as written."""

from collections.abc import Iterator

import yaml

DEEPEST = 16


class NotYaml(Exception):
    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


def parse(text: str) -> object:
    """`text` is what follows the key's colon. Raises `ValueError` for YAML that is refused."""
    try:
        events = yaml.parse(f"key: {text}\n", yaml.BaseLoader)
        start = next(each for each in events if isinstance(each, yaml.NodeEvent))
        document = _node(start, events, 0)
        rest = list(events)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise NotYaml(error.problem or "", line) from None
    except yaml.YAMLError:
        raise NotYaml("it holds a control character", 0) from None
    ends = all(isinstance(each, yaml.DocumentEndEvent | yaml.StreamEndEvent) for each in rest)
    if not (ends and isinstance(document, dict) and len(document) == 1):
        raise NotYaml("a line is neither a field nor indented", 0)
    return document["key"]


def _node(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> object:
    if getattr(event, "anchor", None) or getattr(event, "tag", None):
        raise ValueError("YAML anchors, aliases and tags are not read; quote a leading &, * or !")
    if depth > DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(event, yaml.ScalarEvent):
        return None if not event.style and event.value in ("", "~", "null") else event.value
    items = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        items.append(_node(inner, events, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    mapping: dict[str, object] = {}
    for key, value in zip(map(str, items[::2]), items[1::2], strict=True):
        if key in mapping:
            raise ValueError(f"{key[:60]} is given twice")
        mapping[key] = value
    return mapping
