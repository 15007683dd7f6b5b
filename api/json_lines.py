"""JSON for output that comes a line at a time, where speed matters."""

import json
import re
from dataclasses import fields

import orjson
from pydantic_core import to_json

from .projections.views.events import Event

_EVENT_KEYS = [each.name for each in fields(Event)]
_BEYOND_PRINTABLE_ASCII = re.compile(r"[^ -~]+")


def json_line(value: object) -> str:
    """One line of ASCII, which no terminal obeys. orjson takes no integer beyond 64 bits."""
    line = orjson.dumps(value, default=str).decode()
    if line.isascii() and "\x7f" not in line:
        return line
    return _BEYOND_PRINTABLE_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], line)


def event_line(event: Event) -> str:
    """The event's `data` can hold integers of any size, so pydantic encodes that part."""
    envelope = {key: getattr(event, key) for key in _EVENT_KEYS}
    return json_line(envelope | {"data": orjson.Fragment(to_json(event.data))})
