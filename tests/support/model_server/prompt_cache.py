"""Counts the input tokens of a request, and applies the vendors' prompt caches to them.

A token is four characters of the prompt's JSON. Both caches hold prefixes of prompts, separately
for each model and API key, and neither holds a prefix of under 1,024 tokens. An entry can be read
only once the response that wrote it has begun, so requests that start together do not help each
other. An entry lives for five minutes after its last use.

Anthropic writes an entry only at a block that the request marks with `cache_control`. The entry is
the prefix up to and including that block, in the order tools, system prompt, messages. A
`cache_control` at the top level of the request marks the last block. To read, the server tries 20
prefixes for each mark: the prefix that ends at the mark, and those that end at the 19 blocks before
it. The longest prefix that it finds is charged as a read, and the rest up to the last mark as a
write. A mark may ask for a life of one hour, which has a higher price.

OpenAI needs no marks. It keeps each prefix whose length is a multiple of 128 tokens, and does not
charge for writes. The explicit marks of its newest models are not implemented here.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

from .prefixes import encoded, prompt_blocks
from .values import InputTokens, Json, Seen, require

CHARACTERS_PER_TOKEN = 4
MINIMUM_TOKENS = 1024
LIFE_SECONDS = {"5m": 300, "1h": 3600}
MAXIMUM_MARKS = 4
LOOK_BACK_BLOCKS = 20
OPENAI_STEP_TOKENS = 128


@dataclass(frozen=True)
class Prefix:
    """The start of a prompt: a hash that identifies it, and its length."""

    key: bytes
    tokens: int


@dataclass(frozen=True)
class Lookup:
    """What a request is charged, and the life in seconds of each entry that it writes or renews."""

    tokens: InputTokens
    entries: dict[bytes, int]


@dataclass(frozen=True)
class Entry:
    """The life of a cached prefix, and the time at which the prefix was last used."""

    life: int
    used_at: float


class PromptCache:
    """The prompt caches of both vendors. `clock` returns the time in seconds."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._entries: dict[bytes, Entry] = {}

    def look_up(self, seen: Seen) -> Lookup:
        """Computes the charge for a request that has just arrived, without changing the cache."""
        return self._anthropic(seen) if seen.protocol == "anthropic" else self._openai(seen)

    def store(self, lookup: Lookup) -> None:
        """Makes a request's entries readable. The server calls this as the response begins."""
        for key, life in lookup.entries.items():
            self._entries[key] = Entry(life, self.clock())

    def _holds(self, prefix: Prefix) -> bool:
        entry = self._entries.get(prefix.key)
        return entry is not None and self.clock() < entry.used_at + entry.life

    def _anthropic(self, seen: Seen) -> Lookup:
        prefixes = anthropic_prefixes(seen)
        marks = {
            at: life
            for at, life in cache_marks(seen.body).items()
            if prefixes[at].tokens >= MINIMUM_TOKENS
        }
        tried = {at for mark in marks for at in range(mark + 1)[-LOOK_BACK_BLOCKS:]}
        found = [prefixes[at] for at in sorted(tried) if self._holds(prefixes[at])]
        read = found[-1].tokens if found else 0
        entries = {prefixes[at].key: life for at, life in marks.items()}
        entries |= {prefix.key: self._entries[prefix.key].life for prefix in found[-1:]}

        def written(least_life: int) -> int:
            ends = [prefixes[at].tokens for at, life in marks.items() if life >= least_life]
            return max([read, *ends]) - read

        tokens = InputTokens(prefixes[-1].tokens, read, written(0), written(LIFE_SECONDS["1h"]))
        return Lookup(tokens, entries)

    def _openai(self, seen: Seen) -> Lookup:
        body = seen.body
        parts = [*body.get("tools", ()), body.get("instructions") or ""]
        parts += body.get("messages") or body["input"]
        text = "".join(json.dumps(part, ensure_ascii=False) for part in parts)
        total = len(text) // CHARACTERS_PER_TOKEN
        running, prefixes = sha256(cache_owner(seen)), []
        for end in range(OPENAI_STEP_TOKENS, total + 1, OPENAI_STEP_TOKENS):
            start = end - OPENAI_STEP_TOKENS
            running.update(encoded(text[start * CHARACTERS_PER_TOKEN : end * CHARACTERS_PER_TOKEN]))
            if end >= MINIMUM_TOKENS:
                prefixes.append(Prefix(running.digest(), end))
        read = max((prefix.tokens for prefix in prefixes if self._holds(prefix)), default=0)
        entries = {prefix.key: LIFE_SECONDS["5m"] for prefix in prefixes}
        return Lookup(InputTokens(total, read), entries)


def cache_owner(seen: Seen) -> bytes:
    return encoded(json.dumps([seen.protocol, seen.body["model"], seen.api_key]))


def anthropic_prefixes(seen: Seen) -> list[Prefix]:
    """Returns the prefix that ends at each block of a request."""
    # A change of these settings invalidates the cached messages, but not the tools or the system
    # prompt.
    thinking = seen.body.get("thinking") or {}
    settings = [seen.body.get("tool_choice"), thinking.get("type"), thinking.get("budget_tokens")]
    message_settings = encoded(json.dumps(settings))
    running, characters, prefixes = sha256(cache_owner(seen)), 0, []
    for block in prompt_blocks(seen.body):
        text = block.text
        running.update(encoded(text) + (message_settings if block.role else b""))
        characters += len(text)
        prefixes.append(Prefix(running.digest(), characters // CHARACTERS_PER_TOKEN))
    return prefixes


def cache_marks(body: Json) -> dict[int, int]:
    """Returns the life in seconds that each marked block asks for, by the block's position.

    Raises `Malformed` for marks that Anthropic refuses.
    """
    blocks = prompt_blocks(body)
    marks = [
        (at, life_of(part["cache_control"]))
        for at, block in enumerate(blocks)
        for part in block.parts
        if part.get("cache_control")
    ]
    for at, _ in marks:
        require(
            not blocks[at].is_thinking,
            f"{blocks[at].path}.thinking.cache_control: Extra inputs are not permitted",
        )
    cacheable = [at for at, block in enumerate(blocks) if not block.is_thinking]
    if body.get("cache_control") and cacheable:
        last, life = cacheable[-1], life_of(body["cache_control"])
        require(
            dict(marks).get(last, life) == life,
            "cache_control: the top-level ttl differs from the ttl of the last block",
        )
        if (last, life) not in marks:
            marks.append((last, life))
    require(
        len(marks) <= MAXIMUM_MARKS,
        f"A maximum of {MAXIMUM_MARKS} blocks with cache_control may be provided. "
        f"Found {len(marks)}.",
    )
    lives = [life for _, life in marks]
    require(
        lives == sorted(lives, reverse=True),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",
    )
    return dict(marks)


def life_of(mark: Json) -> int:
    require(mark.get("type") == "ephemeral", "cache_control.type: Input should be 'ephemeral'")
    ttl = mark.get("ttl", "5m")
    require(ttl in LIFE_SECONDS, "cache_control.ttl: Input should be '5m' or '1h'")
    return LIFE_SECONDS[ttl]
