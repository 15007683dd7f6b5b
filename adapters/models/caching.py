"""Decides which prefixes of a request to mark for the vendor's prompt cache.

A request is read in order: tools, instructions, messages. The vendor caches only a prefix that ends
at a *mark*, of which a request may have four. Writing a prefix costs 1.25 times the usual price and
reading it 0.1 times, so a mark pays if the prefix is read once, and is a loss otherwise.

**An agent that is past its first step** marks its whole request, because its next step will repeat
it. The vendor looks for the previous request only 20 blocks back from a mark. After a step with
many tool calls, the end of the previous request is therefore marked too. If a next step is unlikely
(see `next_step`), the request marks only what is in the cache already.

**A first step** may be the only one, so its own prompt is never marked. What comes before the
prompt may be shared with siblings: the tools, the instructions, and the history of a fork. Such a
prefix is marked if another request has had it too. A new prefix is marked as well, unless there are
signs that each agent has its own, as when the children of a batch have different personas.

**An entry can be read only once the response that wrote it has begun.** Siblings that start
together would all pay for the write. So one of them goes first, and the others wait for it. A
request that has waited too long goes ahead without that mark.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal, NamedTuple, TypeAlias

from ...domain.values.base import JsonObject
from ...domain.values.messages import BYTES_PER_TOKEN
from .bounded_map import BoundedMap
from .digests import digest
from .next_step import NextStepForecast
from .outgoing import Outgoing

# Where a prefix ends. A number counts messages. For "opening", see `split_instructions`.
MarkPlace: TypeAlias = Literal["tools", "opening", "instructions"] | int

LIFETIME_SECONDS = 300.0
WAIT_SECONDS = 5.0
# A response to a long request begins later, so the wait is a second longer for this many bytes.
_BYTES_PER_SECOND = 20_000 * BYTES_PER_TOKEN
_MOST_WAITS = 4
_LOOK_BACK_BLOCKS = 18
_SIGN_OF_LIFE_SECONDS = 0.25
# The time for which a new prefix waits to see the requests that were started along with it.
_GATHER_SECONDS = 0.005
# No vendor caches a prefix this short, so nothing waits for one.
_SHORTEST_BYTES = 500 * BYTES_PER_TOKEN
# A tree has a few different tool lists even if its children all have the same.
_USUAL_TOOL_LISTS = 3


@dataclass(slots=True)
class _Write:
    """A request that is writing some prefixes to the cache, and whose response has not begun."""

    deadline: float
    over: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _CacheEntry:
    """What this process knows about one prefix. `first_user` is an agent's id and its step."""

    first_user: tuple[str, int]
    seen_at: float
    repeated: bool = False
    expired_unread: bool = False
    cached_until: float = 0.0
    write: _Write | None = None


class _Prefix(NamedTuple):
    """A prefix of a request that could be marked."""

    place: MarkPlace
    size: int
    entry: _CacheEntry


class CacheMarks:
    """The places that one request marks, and the cache entries that the request will write."""

    def __init__(self, prefixes: list[_Prefix], patience: float = 0.0) -> None:
        self.places = [prefix.place for prefix in prefixes]
        self._entries = [prefix.entry for prefix in prefixes]
        now = monotonic()
        self._write = _Write(now + patience)
        for entry in self._entries:
            if entry.cached_until <= now:
                entry.write = self._write

    def response_began(self) -> None:
        for entry in self._entries:
            entry.cached_until = monotonic() + LIFETIME_SECONDS
        self.release()

    def release(self) -> None:
        """Lets the requests that wait for this one go on."""
        for entry in self._entries:
            if entry.write is self._write:
                entry.write = None
        self._write.over.set()


class PromptCache:
    """Places the marks for one endpoint, from the requests that this process has sent to it."""

    def __init__(self, *, splits_instructions: bool) -> None:
        self._splits_instructions = splits_instructions
        self.waiting_calls = 0
        self._next_step = NextStepForecast(LIFETIME_SECONDS)
        self._entries: BoundedMap[str, _CacheEntry] = BoundedMap()
        # For a prefix, the latest few different ways in which requests have continued it.
        self._continuations: BoundedMap[str, list[_CacheEntry]] = BoundedMap()
        # For a history, a digest of the instructions with which it was first sent.
        self._first_instructions: BoundedMap[str, str] = BoundedMap()

    @asynccontextmanager
    async def marks(
        self, outgoing: Outgoing, on_wait: Callable[[], None]
    ) -> AsyncIterator[CacheMarks]:
        """Chooses the marks, after waiting for other requests that are writing the same prefix."""
        is_last = not self._next_step.is_likely(outgoing, monotonic()) and outgoing.request.step > 0
        prefixes = self._prefixes(outgoing, is_last=is_last)
        if not outgoing.request.step and not all(each.entry.repeated for each in prefixes):
            await asyncio.sleep(_GATHER_SECONDS)
        patience = WAIT_SECONDS + outgoing.size / _BYTES_PER_SECOND
        deadline = monotonic() + patience
        chosen = self._worth_marking(outgoing, prefixes)
        if is_last:
            chosen = [prefix for prefix in chosen if prefix.entry.cached_until > monotonic()]
        for _ in range(_MOST_WAITS):
            if not (awaited := _being_written(chosen)):
                break
            write = awaited[-1].entry.write
            assert write is not None
            await self._wait(write.over, min(deadline, write.deadline), on_wait)
        if not outgoing.request.step and (awaited := _being_written(chosen)):
            chosen = [prefix for prefix in chosen if prefix.size < awaited[0].size]
        marks = CacheMarks(chosen, patience)
        try:
            yield marks
        finally:
            marks.release()

    def answered(self, outgoing: Outgoing, *, calls_tools: bool) -> None:
        if outgoing.uses_cache:
            self._next_step.answered(outgoing, calls_tools=calls_tools)

    async def _wait(
        self, event: asyncio.Event, deadline: float, on_wait: Callable[[], None]
    ) -> None:
        self.waiting_calls += 1
        try:
            while not event.is_set() and (left := deadline - monotonic()) > 0:
                on_wait()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _SIGN_OF_LIFE_SECONDS)):
                        await event.wait()
        finally:
            self.waiting_calls -= 1

    def _prefixes(self, outgoing: Outgoing, *, is_last: bool) -> list[_Prefix]:
        """Lists the prefixes that could be marked, the shortest first, and notes their use."""
        request, prefixes = outgoing.request, []
        user = (request.agent_id, request.step)

        def add(place: MarkPlace, size: int, key: str, continues: str | None = None) -> None:
            prefixes.append(_Prefix(place, size, self._note_use(key, user, continues)))

        if outgoing.tools.offered:
            add("tools", outgoing.tools_size, outgoing.tools_digest, continues="")
        parts = split_instructions(outgoing.instructions) if self._splits_instructions else ()
        if len(parts) > 1:
            size, key = outgoing.tools_size + len(parts[0]), digest(outgoing.tools_digest, parts[0])
            add("opening", size, key, continues=outgoing.tools_digest)
            add("instructions", outgoing.head_size, outgoing.head_digest)
        elif outgoing.instructions:
            add("instructions", outgoing.head_size, outgoing.head_digest, outgoing.tools_digest)
        end = len(outgoing.messages)
        self._first_instructions.setdefault(outgoing.digests[end], digest(outgoing.instructions))
        while not request.step and end and outgoing.messages[end - 1].role == "user":
            end -= 1
        previous = outgoing.last_answer or 0
        blocks = sum(len(each.parts) for each in outgoing.messages[previous:end])
        # One `Opaque` part can hold several thinking blocks, so half of the reach is kept spare.
        reach = _LOOK_BACK_BLOCKS // 2 if outgoing.reasoning else _LOOK_BACK_BLOCKS
        for count in sorted({previous if is_last or blocks >= reach else 0, end} - {0}):
            # A change in the settings for thinking makes the cached messages unusable.
            key = digest(outgoing.head_digest, outgoing.settings, outgoing.digests[count])
            add(count, outgoing.head_size + outgoing.sizes[count], key)
        return prefixes

    def _note_use(self, key: str, user: tuple[str, int], continues: str | None) -> _CacheEntry:
        now, entry = monotonic(), self._entries.get(key)
        if entry is None or now - entry.seen_at > LIFETIME_SECONDS:
            unread = entry is not None and not entry.repeated
            entry = self._entries.put(key, _CacheEntry(user, now, expired_unread=unread))
            if continues is not None:
                latest = self._continuations.setdefault(continues, [])
                latest[:] = [*latest[-_USUAL_TOOL_LISTS:], entry]
        entry.seen_at = now
        entry.repeated |= user != entry.first_user
        return entry

    def _worth_marking(self, outgoing: Outgoing, prefixes: list[_Prefix]) -> list[_Prefix]:
        is_split = any(prefix.place == "opening" for prefix in prefixes)
        # Only one mark can be within the instructions.
        if outgoing.request.step:
            return [each for each in prefixes if not (is_split and each.place == "instructions")]
        chosen, hopeful = [], True
        for prefix in prefixes:
            if prefix.entry.repeated:
                chosen.append(prefix)
            elif is_split and prefix.place == "instructions":
                continue
            elif hopeful := hopeful and self._is_likely_shared(outgoing, prefix):
                chosen.append(prefix)
        if any(prefix.place == "instructions" for prefix in chosen):
            return [prefix for prefix in chosen if prefix.place != "opening"]
        return chosen

    def _is_likely_shared(self, outgoing: Outgoing, prefix: _Prefix) -> bool:
        """Guesses whether a prefix that only this request has had will be sent again."""
        if prefix.entry.expired_unread:
            return False
        if isinstance(prefix.place, int):
            # A fork with a persona cannot read what its parent or its siblings have cached.
            own, inherited = digest(outgoing.instructions), outgoing.last_answer or 0
            return self._first_instructions.setdefault(outgoing.digests[inherited], own) == own
        is_tools = prefix.place == "tools"
        alternatives = self._continuations.get("" if is_tools else outgoing.tools_digest) or ()
        unshared = sum(not each.repeated for each in alternatives if each is not prefix.entry)
        return unshared < (_USUAL_TOOL_LISTS if is_tools else 1)


def split_instructions(instructions: str) -> tuple[str, ...]:
    """Splits long instructions into their *opening* and their last paragraph.

    A persona comes last, so siblings with different personas can still share the opening. The split
    depends only on the text, because it must be the same in every request of a conversation.
    """
    opening, _, last = instructions.rpartition("\n\n")
    if last.strip() and len(opening.strip()) > max(len(last), _SHORTEST_BYTES):
        return opening, last
    return (instructions,)


def anthropic_settings(places: list[MarkPlace], end: int) -> JsonObject:
    """Returns Anthropic's settings for the marks before the messages, and for one at their end."""
    return {
        "anthropic_cache": end in places,
        "anthropic_cache_tool_definitions": "tools" in places,
        "anthropic_cache_instructions": "opening" in places or "instructions" in places,
    }


def _being_written(prefixes: list[_Prefix]) -> list[_Prefix]:
    """Returns the prefixes that another request is writing, beyond the longest cached prefix."""
    now = monotonic()
    awaited: list[_Prefix] = []
    for prefix in prefixes:
        write = prefix.entry.write
        if prefix.entry.cached_until > now:
            awaited.clear()
        elif write and write.deadline > now and prefix.size >= _SHORTEST_BYTES:
            awaited.append(prefix)
    return awaited
