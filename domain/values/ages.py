"""Reads an age such as `90d`."""

import re
from datetime import timedelta

from ..errors import InvalidInput

_SECONDS_IN = {"s": 1, "min": 60, "h": 3_600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_AGE = re.compile(rf"([0-9]{{1,12}}(?:\.[0-9]{{1,12}})?) ?({'|'.join(_SECONDS_IN)})")


def as_age(age: timedelta | str) -> float:
    """Returns an age in seconds. The unit `m` is refused, because it could be read as months."""
    if isinstance(age, timedelta) and age >= timedelta(0):
        return age.total_seconds()
    if isinstance(age, str) and (match := _AGE.fullmatch(age.strip().lower())):
        return float(match[1]) * _SECONDS_IN[match[2]]
    raise InvalidInput(
        f"{age!r} is not an age; write a number and one of the units {', '.join(_SECONDS_IN)},"
        " as in 90d"
    )
