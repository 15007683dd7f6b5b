"""Pairs the UUIDs that tools made in a recording with those that they make in a test."""

import json
import re
from collections.abc import Sequence, Set
from contextlib import suppress

# Without its dashes, only a random UUID counts, so that a digest such as MD5 does not.
UUID = re.compile(
    r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15})\b",
    re.IGNORECASE,
)


def in_key_order(text: str) -> str:
    """The text, or if it is JSON, a line for each value in the order of the keys."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
    return text


class NewIds:
    """The pairs of one test run. The recorded model knows only the old ids, and tools the new ones.

    `recorded` holds every UUID that is in the recording.
    """

    def __init__(self, recorded: Set[str]) -> None:
        self._recorded = recorded
        self._new_of: dict[str, str] = {}
        self._old_of: dict[str, str] = {}

    def with_new_ids(self, text: str) -> str:
        return UUID.sub(lambda old: self._new_of.get(old[0], old[0]), text)

    def with_old_ids(self, result: str, made: Sequence[str]) -> str:
        """A result with the recording's ids. `made` are the ids that its recorded call made."""
        returned = dict.fromkeys(UUID.findall(in_key_order(result)))
        new = [each for each in returned if each not in self._recorded and each not in self._old_of]
        for old, own in zip([each for each in made if each not in returned], new, strict=False):
            self._new_of[old], self._old_of[own] = own, old
        return UUID.sub(lambda own: self._old_of.get(own[0], own[0]), result)
