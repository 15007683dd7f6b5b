"""What a directory entry knows about the open waits of its agent's tools."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from ...domain.events import WaitClosed, WaitKind, WaitOpened

T = TypeVar("T")

# An entry is rewritten with each commit, so it describes only this many waits, and counts the rest.
WAITS_DESCRIBED = 3
CHARACTERS_QUOTED = 60
_IN_GENERAL: dict[WaitKind, str] = {
    "question": "an answer",
    "signal": "a signal",
    "sleep": "the end of a sleep",
}


class DescribedWait(NamedTuple):
    """A wait as people are told of it. `text` is the start of the question or the signal's name."""

    kind: WaitKind
    text: str
    deadline: float | None

    def in_words(self) -> str:
        what = {"question": f"an answer to {self.text!r}", "signal": f"the signal {self.text!r}"}
        if self.deadline is None:
            return what[self.kind]
        until = f"{datetime.fromtimestamp(self.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC"
        return f"{what[self.kind]}, until {until}" if self.kind in what else f"the time {until}"


@dataclass(slots=True)
class WaitSummary:
    """The number of an agent's open waits by kind and by tool call. Steps are left out."""

    by_kind: dict[WaitKind, int] = field(default_factory=dict)
    by_call: dict[int, int] = field(default_factory=dict)
    described: dict[str, DescribedWait] = field(default_factory=dict)

    def add(self, event: WaitOpened) -> None:
        _count(self.by_kind, event.kind, 1)
        _count(self.by_call, event.call, 1)
        if event.kind in _IN_GENERAL and len(self.described) < WAITS_DESCRIBED:
            text = event.text[:CHARACTERS_QUOTED] + "..." * (len(event.text) > CHARACTERS_QUOTED)
            self.described[event.id] = DescribedWait(event.kind, text, event.deadline)

    def remove(self, event: WaitClosed) -> None:
        _count(self.by_kind, event.kind, -1)
        _count(self.by_call, event.call, -1)
        self.described.pop(event.id, None)

    def postpone(self, seconds: float) -> None:
        for wait_id, wait in self.described.items():
            if wait.deadline is not None:
                self.described[wait_id] = wait._replace(deadline=wait.deadline + seconds)

    def in_words(self) -> str | None:
        """What the waits are for. A wait for a child is left out, because the tree shows that."""
        kinds = [kind for kind in _IN_GENERAL if kind in self.by_kind]
        if not self.described:
            return "; ".join(_IN_GENERAL[kind] for kind in kinds) or None
        more = sum(self.by_kind[kind] for kind in kinds) - len(self.described)
        described = "; ".join(wait.in_words() for wait in self.described.values())
        return f"{described}; and {more:,} more" if more else described


def _count(counts: dict[T, int], key: T, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if counts[key] <= 0:
        del counts[key]
