"""The `traceparent` of W3C Trace Context, by which a prompt continues its caller's trace."""

import re

from ..errors import InvalidInput

# A later version than 00 may have more fields, which a reader of version 00 leaves out.
_TRACEPARENT = re.compile(
    r"(?:00(?=.{53}$)|(?!00|ff)[0-9a-f]{2})"
    r"(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?:-.*)?"
)


def as_traceparent(given: object) -> str:
    """Returns a traceparent as version 00 writes it, or raises `InvalidInput`."""
    if isinstance(given, str) and (match := _TRACEPARENT.fullmatch(given.strip().lower())):
        return f"00{match[1]}"
    raise InvalidInput(
        "traceparent must be the value of a W3C traceparent header: 00, a trace id of 32"
        " hexadecimal digits, a span id of 16 and flags of 2, joined by hyphens"
    )
