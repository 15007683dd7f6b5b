"""Collects the text that models are streaming, from a store that has a channel for it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from ..domain.errors import StoreUnavailable
from ..domain.values.messages import truncate
from ..engine.commit.watchers import TextChunk, TextDelta
from ..engine.ports import TextChannel
from .event_text import TEXT_BYTES

# A tree is listened to for this long after a page last asked about it.
WATCH_SECONDS = 5
LISTEN_SECONDS = 0.25
DRAFTS_PER_TREE = 500

_CODEC = TypeAdapter(TextChunk)


@dataclass(frozen=True, slots=True)
class StreamedText:
    """What has been heard of an agent's latest model call.

    `heard_from` is where the log ended when listening began, or None if it has not begun. The text
    of a call that was requested by then may lack its beginning.
    """

    heard_from: int | None
    draft: TextDelta | None


@dataclass(slots=True)
class _WatchedTree:
    """A tree that a page has asked about, and the text that its agents are streaming."""

    asked_at: float = 0
    heard_from: int | None = None
    # The joined text of each agent's latest call. The agent that was heard last comes last.
    drafts: dict[str, TextDelta] = field(default_factory=dict)


class TextListener:
    """Listens to the trees that pages ask about. Use it only on the server's event loop.

    `head` returns the log's last position, and may block.
    """

    def __init__(self, channel: TextChannel, head: Callable[[], int]) -> None:
        self._channel, self._head = channel, head
        self._trees: dict[str, _WatchedTree] = {}
        self._task: asyncio.Task[None] | None = None

    def text_of(self, root_id: str, agent_id: str) -> StreamedText:
        """Returns the agent's text so far, and begins or continues to listen to its tree."""
        tree = self._trees.setdefault(root_id, _WatchedTree())
        tree.asked_at = time.monotonic()
        if self._task is None or self._task.done():
            ended, self._task = self._task, asyncio.create_task(self._listen())
            if ended:
                ended.result()  # This raises the error that ended the task, if there was one.
        return StreamedText(tree.heard_from, tree.drafts.get(agent_id))

    async def _listen(self) -> None:
        try:
            while self._trees:
                await self._exchange()
                oldest = time.monotonic() - WATCH_SECONDS
                self._trees = {id_: it for id_, it in self._trees.items() if it.asked_at > oldest}
        finally:
            await self._channel.close()

    async def _exchange(self) -> None:
        new = [tree for tree in self._trees.values() if tree.heard_from is None]
        for heard in await self._channel.exchange((), set(self._trees), LISTEN_SECONDS):
            with suppress(ValidationError):  # Any role of the database can send on the channel.
                self._add(_CODEC.validate_json(heard))
        if new:
            with suppress(StoreUnavailable):  # The page's other requests report the outage.
                head = await asyncio.to_thread(self._head)
                for tree in new:
                    tree.heard_from = head

    def _add(self, chunk: TextChunk) -> None:
        if (tree := self._trees.get(chunk.root)) is None:
            return
        delta, text = chunk.delta, chunk.delta.text
        before = tree.drafts.pop(delta.agent_id, None)
        if before and (before.step, before.attempt) == (delta.step, delta.attempt):
            text = truncate(before.text + text, TEXT_BYTES)
        tree.drafts[delta.agent_id] = TextDelta(delta.agent_id, delta.step, delta.attempt, text)
        if len(tree.drafts) > DRAFTS_PER_TREE:
            del tree.drafts[next(iter(tree.drafts))]
