"""Makes the keys under which a tool's waits are stored."""

from collections import Counter, defaultdict, deque

from ...domain.events import WaitKind
from ...domain.ids import digest


class WaitKeys:
    """The keys of one attempt at a call.

    Stored waits are found by these keys, so nothing that goes into a key may ever change.
    """

    def __init__(self) -> None:
        self._occurrences = Counter[str]()
        # Default keys are grouped by a digest of the wait's kind and arguments.
        self._group_of: dict[str, str] = {}
        self._freed: dict[str, deque[str]] = defaultdict(deque)

    def take(self, kind: WaitKind, given: str | None, arguments: str = "") -> str:
        """The key of a wait. The default counts the earlier waits that had the same arguments."""
        if given is not None:
            return digest(f"{kind} key {given}")
        if freed := self._freed.get(group := digest(f"{kind} {arguments}")):
            return freed.popleft()
        self._occurrences[group] += 1
        key = digest(f"{group} {self._occurrences[group]}")
        if kind in ("question", "signal"):
            self._group_of[key] = group
        return key

    def free(self, key: str) -> None:
        """Passes the key of a cancelled question or wait for a signal on to the next equal wait.

        That wait then gets an answer or a signal that came just as the first one was cancelled.
        """
        if group := self._group_of.get(key):
            self._freed[group].append(key)
