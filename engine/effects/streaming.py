"""Carries what models are saying to the watchers here and, where there is a wire, elsewhere."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from ..commit.pending_effects import ModelCall
from ..commit.watchers import Piece, TextDelta, Watchers
from ..inputs.redaction import Redactor
from ..ports import Wire

# A call whose text might be the start of a secret for longer than this is not streamed further.
HELD_BACK = 16_000
# As JSON, this many characters fit into the 8,000 bytes of a PostgreSQL notification.
CHARACTERS_SENT = 1_200
SEND_SECONDS = 0.025

_CODEC = TypeAdapter(Piece)


class Speech:
    """The text of one model call. What could yet become a secret is held back until it is not."""

    def __init__(self, call: ModelCall, streams: "Streams") -> None:
        self._call, self._streams, self._position = call, streams, streams.watchers.position
        self._held: list[str] = []
        self._unsent: list[str] = []
        self._muted = call.cut is not None

    def add(self, text: str) -> None:
        if text and not self._muted:
            self._held.append(text)
            self._streams.speaking(self)
            if self._call.root in self._streams.watchers.of_root:
                self._release()

    def end(self, *, whole: bool) -> None:
        if whole and self._call.root in self._streams.watchers.of_root:
            self._release(all_of_it=True)
        self._streams.silent(self)

    def unsent(self) -> Iterator[Piece]:
        self._release()
        text, self._unsent = "".join(self._unsent), []
        for start in range(0, len(text), CHARACTERS_SENT):
            yield self._piece(text[start : start + CHARACTERS_SENT])

    def _release(self, *, all_of_it: bool = False) -> None:
        redact, text = self._streams.redact, "".join(self._held)
        end = len(text) if all_of_it else redact.settled(text)
        self._muted = self._muted or len(text) - end > HELD_BACK
        self._held = [] if self._muted else [text[end:]]
        if end:
            self._unsent.append(clean := redact(text[:end]))
            self._streams.watchers.say(self._piece(clean))

    def _piece(self, text: str) -> Piece:
        call = self._call
        delta = TextDelta(call.intent.agent, call.step, call.attempt, text)
        return Piece(call.root, self._position, delta)


class Streams:
    def __init__(self, watchers: Watchers, redact: Redactor, wire: Wire | None) -> None:
        self.watchers, self.redact, self._wire = watchers, redact, wire
        self._speaking: dict[Speech, None] = {}
        self._wanted = asyncio.Event()

    def speaking(self, speech: Speech) -> None:
        if self._wire:
            self._speaking[speech] = None
            self._wanted.set()

    def silent(self, speech: Speech) -> None:
        """What has not been sent by now would arrive after the event that holds it all."""
        self._speaking.pop(speech, None)

    def listen(self) -> None:
        self._wanted.set()

    async def carry(self) -> None:
        if self._wire is None:
            return
        try:
            while await self._wanted.wait():
                speaking, self._speaking = self._speaking, {}
                pieces = [piece for speech in speaking for piece in speech.unsent()]
                sent = [(piece.root, _CODEC.dump_json(piece).decode()) for piece in pieces]
                if not (roots := set(self.watchers.of_root)):
                    self._wanted.clear()
                for heard in await self._wire.exchange(sent, roots, SEND_SECONDS):
                    with suppress(ValidationError):
                        self.watchers.say(_CODEC.validate_json(heard))
        finally:
            await self._wire.close()
