"""Checks a model's value against a JSON Schema, within a limit on time.

A schema can make a short value very costly to check: a pattern can backtrack, `uniqueItems`
compares every pair of items, and a recursive `anyOf` doubles the work at each level. So the check
is meant for a thread. It never holds the GIL for long, and it gives up at the limit.

The limit does not cover the patterns that the library matches by itself, which it does for
`unevaluatedProperties` and within a subschema that names its own `$schema`.
"""

import time
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from ...domain.errors import InvalidInput
from ...domain.values.base import JsonObject

CHECK_SECONDS = 10.0
ERRORS_COMPARED = 100
_STANDARD = Draft202012Validator.VALIDATORS


def check_value(
    schema: JsonObject, value: Any, what: str = "result", *, formats: bool = False
) -> None:
    """Raises `InvalidInput` unless the value fits. With `formats`, a date must be a date too."""
    kind = validators.extend(Draft202012Validator, _Keywords().all())  # type: ignore[no-untyped-call]
    # A reference to a schema that names its dialect would go back to the library's own keywords.
    schema = {keyword: each for keyword, each in schema.items() if keyword != "$schema"}
    # The registry is empty so that a remote $ref is never fetched.
    checker = Draft202012Validator.FORMAT_CHECKER if formats else None
    errors = kind(schema, registry=Registry(), format_checker=checker).iter_errors(value)
    try:
        error = exceptions.best_match(islice(errors, ERRORS_COMPARED))
    except TimeoutError:
        raise InvalidInput(
            f"Invalid {what}: it could not be checked against the schema in {CHECK_SECONDS:g} s."
        ) from None
    except Unresolvable as unresolved:
        reference = unresolved.ref or f"#{getattr(unresolved, 'anchor', '')}"
        raise InvalidInput(
            f"The {what} cannot be checked, because the schema has a $ref that leads nowhere:"
            f" {reference[:200]}"
        ) from None
    if error:
        raise InvalidInput(f"Invalid {what} at {error.json_path}: {error.message}")


class _Keywords:
    """The keywords of JSON Schema for one check. Each raises `TimeoutError` after the limit.

    A keyword's function receives the validator, the keyword's value, the value that is checked, and
    the schema that holds the keyword.
    """

    def __init__(self) -> None:
        self._deadline = time.thread_time() + CHECK_SECONDS

    def all(self) -> dict[str, Callable[..., Any]]:
        ours = {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "uniqueItems": _unique_items,
        }
        return {name: self._timed(keyword) for name, keyword in {**_STANDARD, **ours}.items()}

    def _timed(self, keyword: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: self._seconds_left() and keyword(*arguments)

    def _seconds_left(self) -> float:
        if (seconds := self._deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return seconds

    def _matches(self, pattern: str, text: str) -> bool:
        return bool(regex.search(pattern, text, timeout=self._seconds_left(), concurrent=True))

    def _pattern(self, _: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not self._matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(
        self, validator: Any, patterns: JsonObject, value: Any, schema: Any
    ) -> Iterator[ValidationError]:
        for pattern, wanted in patterns.items() if isinstance(value, dict) else ():
            for key in (key for key in value if self._matches(pattern, key)):
                yield from validator.descend(value[key], wanted, path=key, schema_path=pattern)

    def _additional_properties(self, validator: Any, wanted: Any, value: Any, schema: Any) -> Any:
        """Applies the standard keyword, after listing the keys that match a pattern by name."""
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            matching = [key for key in value if any(self._matches(each, key) for each in patterns)]
            schema = {"properties": {*schema.get("properties", ()), *matching}}
        return _STANDARD["additionalProperties"](validator, wanted, value, schema)


def _unique_items(_: Any, wanted: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """A stand-in that is equal for equal JSON values. In JSON, 1 equals 1.0 but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return "array", *map(_hashable, value)
    return isinstance(value, bool), value
