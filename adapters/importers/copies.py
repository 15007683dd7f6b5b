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

A copy may have less usage than its original: only that of the first streamed line, or none. So a
mark also has the number of the response's tokens, and the agent whose log shows the most tokens
becomes the owner. If the store has counted the response with no tokens, that agent becomes a second
owner. If the store has counted some of the tokens, the rest are left out with a warning.

Some logs have only ids that may recur by chance, such as "1". Their marks are *local*, and match
only between two agents of which one may have copied from the other.

A mark takes 24 bytes. Only the digests that occur more than once are ever held in a dictionary.
"""

from array import array
from bisect import bisect_left, bisect_right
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
USAGE_LEFT_OUT = (
    "it may show more usage for a response than is counted under another log that has the same"
    " response, so the total may be too low. Import both logs together into a new store"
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
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))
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
        tokens: int = 0,
    ) -> None:
        """Marks what begins at this line and lasts until the next line that has a mark.

        A line may be given several identities, of which a copy needs to keep only one. `tokens` is
        the sum of a response's input and output tokens. It may be left out if it is part of the
        identity.
        """
        digest = _ANONYMOUS
        if identity is not None:
            hashed = blake2b(identity.encode(errors="surrogatepass"), digest_size=8).digest()
            digest = (
                int.from_bytes(hashed) & ~3 | _RESPONSE * (kind == "response") | _LOCAL * is_local
            )
        self.lines.append(line)
        self.digests.append(digest)
        self.tokens.append(tokens)

    def raise_tokens(self, line: int, tokens: int) -> None:
        """Notes that the response that is marked at this line has at least this many tokens."""
        for place in range(bisect_left(self.lines, line), bisect_right(self.lines, line)):
            self.tokens[place] = max(self.tokens[place], tokens)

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
    """A marked line. `owners` holds the other agents that count it, and is empty if none does.

    `is_fullest` is true for a response that this agent owns because other logs show less usage.
    """

    line: int
    is_response: bool
    is_anonymous: bool
    is_fullest: bool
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
        # For each repeated digest of a response, these are the tokens that each agent's file shows.
        self._tokens: dict[int, dict[str, int]] = defaultdict(dict)
        for agent, history in self._histories:
            for _, digest, tokens in self._repeated_responses(history):
                self._tokens[digest][agent] = max(tokens, self._tokens[digest].get(agent, 0))
        self._fullest: dict[int, str] = {}

    def run(self) -> None:
        poorer = self._agents_with_less_usage()
        # Format 1 stored no digests, so the agents that it imported take theirs first.
        self._histories.sort(
            key=lambda each: (
                each[0] not in self._in_format_1,
                len(self._ancestors[each[0]]),
                each[0] in poorer,
            )
        )
        unread_trees = {self._earlier[agent].root for agent in self._in_format_1 - self._read}
        for agent, history in self._histories:
            history.is_stored = agent in self._earlier
            self._presume(agent, history)
        if poorer:
            self._assign_to_fullest()
        marked = [history.copied for _, history in self._histories]
        for agent, history in self._histories:
            if any(map(self._owners.__contains__, history.digests)):
                self._divide(agent, history)
            if agent in unread_trees and agent not in self._earlier:
                history.warnings += (RELATIVES_UNKNOWN,)
        for (agent, history), copied in zip(self._histories, marked, strict=True):
            if history.copied and self._has_uncounted_copy(agent, history):
                history.warnings += (COPY_LEFT_OUT,)
            if (history.copied or history.foreign) and self._has_more_usage(agent, history, copied):
                history.warnings += (USAGE_LEFT_OUT,)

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

    def _repeated_responses(self, history: History) -> Iterator[tuple[int, int, int]]:
        """Yields the line, digest and tokens of each response that another agent has too."""
        if any(map(self._owners.__contains__, history.digests)):
            for mark in zip(history.lines, history.digests, history.tokens, strict=True):
                if mark[1] & _RESPONSE and mark[1] in self._owners:
                    yield mark

    def _agents_with_less_usage(self) -> set[str]:
        """Returns the agents that have a response for which another log shows more tokens."""
        poorer: set[str] = set()
        for digest, shown in self._tokens.items():
            if not digest & _LOCAL and min(shown.values()) < (most := max(shown.values())):
                poorer.update(agent for agent, tokens in shown.items() if tokens < most)
        return poorer

    def _assign_to_fullest(self) -> None:
        """Gives each response whose copies differ in usage to the agent that can count the most."""
        for agent, history in self._histories:
            stored = self._earlier[agent].last_line if history.is_stored else 0
            for line, digest, _ in self._repeated_responses(history):
                # Agents may share different digests of a line that has several, so the order of the
                # agents decides who owns such a line.
                is_alone = bisect_right(history.lines, line) - bisect_left(history.lines, line) == 1
                if is_alone and line > max(history.copied, stored) and not digest & _LOCAL:
                    shown = self._tokens[digest]
                    if shown[agent] > shown[self._fullest.setdefault(digest, agent)]:
                        self._fullest[digest] = agent
        for digest, agent in list(self._fullest.items()):
            shown = self._tokens[digest]
            counting = self._owners[digest] | (self._in_format_1 & shown.keys())
            if shown[agent] > min(shown.values()) and all(shown.get(by) == 0 for by in counting):
                self._owners[digest].add(agent)
            else:
                del self._fullest[digest]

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
        count = through_a_response = 0
        for number, mark in enumerate(marks, 1):
            if mark.is_fullest:  # The response keeps the prompts that lead to it.
                return through_a_response
            if mark.owners & self._descendants[agent] or (mark.is_response and not mark.owners):
                return count
            count = number if mark.owners else count
            through_a_response = number if mark.is_response else through_a_response
        # The log has no response of its own. It is kept whole if it opens with a prompt of its own.
        return count if all(mark.owners or mark.is_anonymous for mark in marks[:count]) else 0

    def _marks(self, agent: str, history: History) -> Iterator[_Mark]:
        relatives = self._relatives(agent)
        for line, pairs in groupby(zip(history.lines, history.digests, strict=True), itemgetter(0)):
            owners: set[str] = set()
            for _, digest in pairs:
                if found := self._owners.get(digest):
                    owners |= found & relatives if digest & _LOCAL else found
            others = set() if agent in owners else owners
            is_fullest = self._fullest.get(digest) == agent
            yield _Mark(line, bool(digest & _RESPONSE), digest == _ANONYMOUS, is_fullest, others)

    def _relatives(self, agent: str) -> set[str]:
        return self._ancestors[agent] | self._descendants[agent] | {agent}

    def _has_more_usage(self, agent: str, history: History, marked: int) -> bool:
        """Returns whether the log may show more tokens for a response than its owners count.

        The store does not say which of its responses has a digest. So if an owner's file is not
        being read, any of the owner's stored responses that has as many tokens is taken as proof.
        A copy up to line `marked` is known to come from its original, and needs no such proof.
        """
        relatives = self._relatives(agent)
        for line, digest, tokens in self._repeated_responses(history):
            owners, shown = self._owners[digest], self._tokens[digest]
            owners = owners & relatives if digest & _LOCAL else owners
            if not (tokens and owners) or any(shown.get(each, 0) >= tokens for each in owners):
                continue
            unread = [self._earlier[each] for each in owners - shown.keys()]
            if not any(line <= marked or tokens in each.response_tokens() for each in unread):
                return True
        return False

    def _has_uncounted_copy(self, agent: str, history: History) -> bool:
        copies = takewhile(lambda mark: mark.line <= history.copied, self._marks(agent, history))
        return any(mark.is_response and not mark.owners for mark in copies)
