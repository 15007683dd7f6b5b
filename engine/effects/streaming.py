"""Carries models' streamed text to the watchers in this engine and in other engines."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from ..commit.pending_effects import ModelCallSpec
from ..commit.watchers import TextChunk, TextDelta, Watchers
from ..inputs.redaction import Redactor
from ..ports import TextChannel

# If more characters than this might be the start of a secret, the call's streaming stops.
HELD_BACK = 16_000
# Text that is held back is scanned again only when it has at most this many characters for each new
# character. A long word that arrives in small pieces would otherwise take quadratic time.
HELD_PER_NEW = 200
# As JSON, this many characters fit into the 8,000 bytes of a PostgreSQL notification.
CHARACTERS_SENT = 1_200
SEND_SECONDS = 0.025

_CODEC = TypeAdapter(TextChunk)


class TextStream:
    """The streamed text of one model call. Text that might begin a secret is held back for now."""

    def __init__(self, call: ModelCallSpec, streams: "TextStreamHub") -> None:
        self._call, self._streams, self._position = call, streams, streams.watchers.position
        self._held: list[str] = []
        self._scanned = self._new = 0
        self._unsent: list[str] = []
        self._muted = call.cut is not None

    def add(self, text: str) -> None:
        if text and not self._muted:
            self._held.append(text)
            self._new += len(text)
            self._streams.mark_active(self)
            if self._call.root in self._streams.watchers.of_root:
                self._release()

    def end(self, *, whole: bool) -> None:
        if whole and self._call.root in self._streams.watchers.of_root:
            self._release(all_of_it=True)
        self._streams.mark_finished(self)

    def unsent(self) -> Iterator[TextChunk]:
        """The text that other engines have not been sent yet, in pieces that fit the channel."""
        self._release()
        text, self._unsent = "".join(self._unsent), []
        for start in range(0, len(text), CHARACTERS_SENT):
            yield self._piece(text[start : start + CHARACTERS_SENT])

    def _release(self, *, all_of_it: bool = False) -> None:
        if not all_of_it and self._scanned > self._new * HELD_PER_NEW:
            return
        redact, text = self._streams.redact, "".join(self._held)
        end = len(text) if all_of_it else redact.stable_length(text)
        self._muted = self._muted or len(text) - end > HELD_BACK
        self._held = [] if self._muted else [text[end:]]
        self._scanned, self._new = len(text) - end, 0
        if end:
            self._unsent.append(clean := redact(text[:end], lambda login: True))
            self._streams.watchers.publish_own_text(self._piece(clean))

    def _piece(self, text: str) -> TextChunk:
        call = self._call
        delta = TextDelta(call.intent.agent, call.step, call.attempt, text)
        return TextChunk(call.root, self._position, delta)


class TextStreamHub:
    """Exchanges streamed text with other engines, if the store has a channel for that."""

    def __init__(self, watchers: Watchers, redact: Redactor, channel: TextChannel | None) -> None:
        self.watchers, self.redact, self._channel = watchers, redact, channel
        self._active: dict[TextStream, None] = {}
        self._wanted = asyncio.Event()

    def mark_active(self, stream: TextStream) -> None:
        if self._channel:
            self._active[stream] = None
            self._wanted.set()

    def mark_finished(self, stream: TextStream) -> None:
        """Drops the stream's unsent text, which would arrive after the complete response."""
        self._active.pop(stream, None)

    def listen(self) -> None:
        self._wanted.set()

    async def exchange(self, channel: TextChannel) -> None:
        """Waits until there is text to send or a tree to listen to, and then does so once."""
        await self._wanted.wait()
        speaking, self._active = self._active, {}
        chunks = [chunk for stream in speaking for chunk in stream.unsent()]
        sent = [(chunk.root, _CODEC.dump_json(chunk).decode()) for chunk in chunks]
        if not (roots := set(self.watchers.of_root)):
            self._wanted.clear()
        for heard in await channel.exchange(sent, roots, SEND_SECONDS):
            with suppress(ValidationError):
                self.watchers.publish_heard_text(_CODEC.validate_json(heard))
