"""Encodes values as JSON, for streamed output in which speed matters."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields

import orjson
from pydantic_core import to_json

from .projections.views.events import Event

_EVENT_KEYS = [each.name for each in fields(Event)]
_BEYOND_PRINTABLE_ASCII = re.compile(r"[^\n -~]+")


def json_line(value: object) -> str:
    """Returns the value as one line of JSON, without a newline at the end.

    The line holds only printable ASCII, so it cannot send control sequences to a terminal. The
    value must not contain an integer of more than 64 bits, because orjson rejects such integers.
    """
    return _escaped(orjson.dumps(value, default=str))


def event_line(event: Event) -> str:
    """Returns the event as one line of JSON, in the same form as `json_line`.

    The event's `data` can hold integers of any size, so pydantic encodes that part.
    """
    envelope = {key: getattr(event, key) for key in _EVENT_KEYS}
    return json_line(envelope | {"data": orjson.Fragment(to_json(event.data))})


def indented_list(pages: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yields one indented JSON list of the pages' items, a page at a time, and a final newline.

    No page may be empty. The text holds only printable ASCII and newlines.
    """
    opening = "["
    for page in pages:
        try:
            encoded = orjson.dumps(page, option=orjson.OPT_INDENT_2)
        except orjson.JSONEncodeError:  # The page holds a very large integer or a very deep value.
            encoded = to_json(page, indent=2)
        yield opening + _escaped(encoded.removeprefix(b"[").removesuffix(b"\n]"))
        opening = ","
    yield "[]\n" if opening == "[" else "\n]\n"


def _escaped(encoded: bytes) -> str:
    text = encoded.decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _BEYOND_PRINTABLE_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
