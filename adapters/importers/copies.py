"""Decides which agent counts each response that is in more than one log.

A fork, a resumed session or a child may begin its file with a copy of another agent's history, and
the harness does not always say where the copy ends. So the first pass over a file *marks* each
prompt and each response with a digest of what identifies it, such as the vendor's id for it. An
import stores the digests of what it has counted, so a copy is also recognised when its original
was imported by an earlier command, or is imported by a later one.

Each digest has one *owner*. That is the agent under which the store has counted it, or else the
first agent that has it, with originals placed before their copies. The lines at the start of a log
that other agents own are left out. Any other response that another agent owns stays in the
transcript, without its usage. That happens to an original whose copy was imported before it.

Some logs have only ids that may recur by chance, such as "1". Their marks are *local*, and match
only between two agents of which one may have copied from the other.

A mark takes 16 bytes. Only the digests that occur more than once are ever held in a dictionary.
"""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import groupby, takewhile
from operator import itemgetter
from typing import Literal, NamedTuple

from ...domain.events import ImportSource
from ...domain.events.imported_items import ExternalName, Identities, ImportedItem, ImportedUsage
from ...engine.importing.earlier_imports import EarlierImport
from ...engine.importing.event_writer import agent_id

# An id of at least this many characters is taken to be unique among all logs.
UNIQUE_ID_LENGTH = 20

MAY_HOLD_A_COPY = (
    "it may repeat responses of a log that is missing, and does not say which. Its own totals may"
    " be wrong"
)
COPY_LEFT_OUT = "it repeats responses of a log that is missing. Import that log to count them"
COUNTED_ELSEWHERE = (
    "some of its responses are also in another log, and their usage is counted there"
)
RELATIVES_UNKNOWN = (
    "an earlier version of Retinue imported other agents of its tree, so a response that they"
    " copied from it may be counted twice. Import their logs together with it to find out"
)

# The two lowest bits of a digest say what kind of mark it is.
_RESPONSE, _LOCAL = 1, 2
# This is the digest of a prompt that has no identity.
_ANONYMOUS = 0
_BUCKETS = 256
_EVERY_LINE = 2**63


@dataclass(slots=True)
class History:
    """The marks of one agent's log, and what is known about the part of the log that is a copy.

    A first pass sets these fields:

    - `origins` holds the external ids of the agents from which this agent may have copied.
    - `copied` is the last line that the log itself shows to be a copy.
    - `presumed` is where the copy seems to end, which is used only if an original is missing.
      `is_in_doubt` is true if that line is a guess, or if there may be a copy that nothing shows.
    - `skipped_in_format_1` is where an import in format 1 took the copy to end.

    `assign_copies` then moves `copied` to the end of the copy, and sets the remaining fields.
    """

    origins: tuple[str, ...] = ()
    copied: int = 0
    presumed: int = 0
    is_in_doubt: bool = False
    skipped_in_format_1: int = 0
    lines: "array[int]" = field(default_factory=lambda: array("Q"))
    digests: "array[int]" = field(default_factory=lambda: array("Q"))
    # These are the lines of the marks after `copied` that other agents own.
    foreign: frozenset[int] = frozenset()
    warnings: tuple[str, ...] = ()
    is_stored: bool = False

    def mark(
        self,
        line: int,
        kind: Literal["prompt", "response"],
        identity: str | None,
        *,
        is_local: bool = False,
    ) -> None:
        """Marks what begins at this line and lasts until the next line that has a mark.

        A line may be given several identities, of which a copy needs to keep only one.
        """
        digest = _ANONYMOUS
        if identity is not None:
            hashed = blake2b(identity.encode(errors="surrogatepass"), digest_size=8).digest()
            digest = (
                int.from_bytes(hashed) & ~3 | _RESPONSE * (kind == "response") | _LOCAL * is_local
            )
        self.lines.append(line)
        self.digests.append(digest)

    def identities(self) -> Identities:
        """Returns the marks of what is counted under this agent."""
        if not (
            self.foreign or _ANONYMOUS in self.digests or bisect_right(self.lines, self.copied)
        ):
            return Identities(self.lines, self.digests)
        lines, digests = array("Q"), array("Q")
        for line, digest in zip(self.lines, self.digests, strict=True):
            if line > self.copied and line not in self.foreign and digest != _ANONYMOUS:
                lines.append(line)
                digests.append(digest)
        return Identities(lines, digests)

    def counted(self, items: Iterator[ImportedItem]) -> Iterator[ImportedItem]:
        """Returns the items, without the usage of the responses that other agents own."""
        return filter(self._is_counted, items) if self.foreign else items

    def _is_counted(self, item: ImportedItem) -> bool:
        if not isinstance(item, ImportedUsage):
            return True
        marks_before = bisect_right(self.lines, item.line)
        return not marks_before or self.lines[marks_before - 1] not in self.foreign


class _Mark(NamedTuple):
    """A marked line. `owners` holds the other agents that count it, and is empty if none does."""

    line: int
    is_response: bool
    is_anonymous: bool
    owners: set[str]


def assign_copies(
    source: ImportSource,
    histories: Iterable[tuple[ExternalName, History]],
    earlier: Mapping[str, EarlierImport],
) -> None:
    """Finds the copies in the histories. Pass those first that are more likely to be originals."""
    _Assignment(source, histories, earlier).run()


class _Assignment:
    """The owners of the repeated digests, while they are being decided. Agents are named by id."""

    def __init__(
        self,
        source: ImportSource,
        histories: Iterable[tuple[ExternalName, History]],
        earlier: Mapping[str, EarlierImport],
    ) -> None:
        self._histories = [(agent_id(source, name), history) for name, history in histories]
        self._earlier, self._read = earlier, {agent for agent, _ in self._histories}
        self._in_format_1 = {agent for agent, each in earlier.items() if each.identified is None}
        origins = {agent: each.origins for agent, each in earlier.items()}
        origins |= {agent: history.origins for agent, history in self._histories}
        self._origins = {
            agent: {agent_id(source, ExternalName(name)) for name in names}
            for agent, names in origins.items()
        }
        self._ancestors = {agent: self._ancestors_of(agent) for agent in self._origins}
        self._descendants: dict[str, set[str]] = defaultdict(set)
        for agent, ancestors in self._ancestors.items():
            for ancestor in ancestors:
                self._descendants[ancestor].add(agent)
        self._owners: dict[int, set[str]] = {digest: set() for digest in self._repeated()}
        for agent, each in earlier.items():
            for digest in filter(self._owners.__contains__, each.digests):
                self._owners[digest].add(agent)

    def run(self) -> None:
        # Format 1 stored no digests, so the agents that it imported take theirs first.
        self._histories.sort(
            key=lambda each: (each[0] not in self._in_format_1, len(self._ancestors[each[0]]))
        )
        unread_trees = {self._earlier[agent].root for agent in self._in_format_1 - self._read}
        for agent, history in self._histories:
            history.is_stored = agent in self._earlier
            self._presume(agent, history)
            if any(map(self._owners.__contains__, history.digests)):
                self._divide(agent, history)
            if agent in unread_trees and agent not in self._earlier:
                history.warnings += (RELATIVES_UNKNOWN,)
        for agent, history in self._histories:
            if history.copied and self._has_uncounted_copy(agent, history):
                history.warnings += (COPY_LEFT_OUT,)

    def _ancestors_of(self, agent: str) -> set[str]:
        """Returns the agent's origins, their origins, and so on."""
        found, waiting = {agent}, [agent]
        while waiting:
            waiting += (new := self._origins.get(waiting.pop(), set()) - found)
            found |= new
        return found - {agent}

    def _repeated(self) -> Iterator[int]:
        """Yields the digests that more than one agent has, in its file or in the store."""
        held: dict[str, list[Sequence[int]]] = defaultdict(list)
        for agent, history in self._histories:
            held[agent].append(history.digests)
        for agent, each in self._earlier.items():
            held[agent].append(each.digests)
        buckets = [array("Q") for _ in range(_BUCKETS)]
        for sequences in held.values():
            for digest in set[int]().union(*sequences) - {_ANONYMOUS}:
                buckets[(digest >> 2) % _BUCKETS].append(digest)
        for bucket in buckets:
            yield from (digest for digest, count in Counter(bucket).items() if count > 1)

    def _presume(self, agent: str, history: History) -> None:
        """Falls back on the log's own signs of a copy, where digests cannot show the copy."""
        if agent in self._in_format_1:
            history.copied = max(history.copied, history.skipped_in_format_1)
        elif not all(map(self._is_identified, self._ancestors[agent])):
            history.copied = max(history.copied, history.presumed)
            history.warnings += (MAY_HOLD_A_COPY,) if history.is_in_doubt else ()

    def _is_identified(self, agent: str) -> bool:
        return agent in self._read or (agent in self._earlier and agent not in self._in_format_1)

    def _divide(self, agent: str, history: History) -> None:
        """Sets `copied` and `foreign`, and makes the agent the owner of the rest of its marks."""
        marks = [mark for mark in self._marks(agent, history) if mark.line > history.copied]
        if copies := self._leading_copies(agent, marks):
            history.copied = marks[copies].line - 1 if marks[copies:] else _EVERY_LINE
        foreign = [mark for mark in marks[copies:] if mark.owners]
        history.foreign = frozenset(mark.line for mark in foreign)
        if any(mark.is_response for mark in foreign):
            history.warnings += (COUNTED_ELSEWHERE,)
        # An earlier import stored the digests of all that it counted, up to this line.
        settled = (agent in self._earlier and self._earlier[agent].identified) or 0
        for line, digest in zip(*history.identities(), strict=True):
            if line > settled and digest in self._owners:
                self._owners[digest].add(agent)

    def _leading_copies(self, agent: str, marks: list[_Mark]) -> int:
        """Returns how many of the marks belong to a copy with which the log begins."""
        count = 0
        for number, mark in enumerate(marks, 1):
            if mark.owners & self._descendants[agent] or (mark.is_response and not mark.owners):
                return count
            count = number if mark.owners else count
        # The log has no response of its own. It is kept whole if it opens with a prompt of its own.
        return count if all(mark.owners or mark.is_anonymous for mark in marks[:count]) else 0

    def _marks(self, agent: str, history: History) -> Iterator[_Mark]:
        relatives = self._ancestors[agent] | self._descendants[agent] | {agent}
        for line, pairs in groupby(zip(history.lines, history.digests, strict=True), itemgetter(0)):
            owners: set[str] = set()
            for _, digest in pairs:
                if found := self._owners.get(digest):
                    owners |= found & relatives if digest & _LOCAL else found
            others = set() if agent in owners else owners
            yield _Mark(line, bool(digest & _RESPONSE), digest == _ANONYMOUS, others)

    def _has_uncounted_copy(self, agent: str, history: History) -> bool:
        copies = takewhile(lambda mark: mark.line <= history.copied, self._marks(agent, history))
        return any(mark.is_response and not mark.owners for mark in copies)
