"""A mapping of bounded size, for what the adapter remembers between calls."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedMap(Generic[K, V]):
    """A mapping that forgets its least recently used key when it has more than `capacity` keys."""

    def __init__(self, capacity: int = 8192) -> None:
        self._capacity = capacity
        self._values: OrderedDict[K, V] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return self.get(key) is not None

    def get(self, key: K) -> V | None:
        if (value := self._values.get(key)) is not None:
            self._values.move_to_end(key)
        return value

    def put(self, key: K, value: V) -> V:
        self._values[key] = value
        self._values.move_to_end(key)
        if len(self._values) > self._capacity:
            self._values.popitem(last=False)
        return value

    def setdefault(self, key: K, value: V) -> V:
        known = self.get(key)
        return self.put(key, value) if known is None else known

    def pop(self, key: K) -> V | None:
        return self._values.pop(key, None)
