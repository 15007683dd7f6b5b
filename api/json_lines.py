"""Encodes values as single lines of JSON, for streamed output in which speed matters."""

import json
import re
from dataclasses import fields

import orjson
from pydantic_core import to_json

from .projections.views.events import Event

_EVENT_KEYS = [each.name for each in fields(Event)]
_BEYOND_PRINTABLE_ASCII = re.compile(r"[^ -~]+")


def json_line(value: object) -> str:
    """Returns the value as one line of JSON, without a newline at the end.

    The line holds only printable ASCII, so it cannot send control sequences to a terminal. The
    value must not contain an integer of more than 64 bits, because orjson rejects such integers.
    """
    line = orjson.dumps(value, default=str).decode()
    if line.isascii() and "\x7f" not in line:
        return line
    return _BEYOND_PRINTABLE_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], line)


def event_line(event: Event) -> str:
    """Returns the event as one line of JSON, in the same form as `json_line`.

    The event's `data` can hold integers of any size, so pydantic encodes that part.
    """
    envelope = {key: getattr(event, key) for key in _EVENT_KEYS}
    return json_line(envelope | {"data": orjson.Fragment(to_json(event.data))})
