"""Delivers a tree's events and streamed text to the callers of `Root.watch`.

The writer never waits for a watcher. A watcher that falls behind loses streamed text, and catches
up on the events by reading the store.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ...domain import events as e
from ...domain.errors import EngineClosed, NotFound
from ...domain.events.codec import Row
from ...projections.tables import stream_rows
from ...projections.views.events import Event, public_event
from .latest_view import Progress
from .store_view import StoreView

QUEUE_ITEMS, QUEUE_BYTES = 2_000, 4 * 1024 * 1024
POSITIONS_AT_ONCE, ROWS_AT_ONCE = 50_000, 100
CALLS_REMEMBERED = 1_000
_ENDS_A_CALL = (e.ModelResponded.type, e.ModelFailed.type, e.RunAbandoned.type)

Read: TypeAlias = Callable[[Callable[[StoreView], Any]], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class TextDelta:
    """A piece of the text that a model is streaming.

    If the call is tried again, the text of the later `attempt` replaces the step's earlier text.
    """

    agent_id: str
    step: int
    attempt: int
    text: str


class TextChunk(NamedTuple):
    """A `TextDelta` on its way to watchers.

    `position` is where the log ended when the call began.
    """

    root: str
    position: int
    delta: TextDelta


class _Queue:
    """One watcher's bounded queue. When it overflows, it is emptied and marked as `behind`."""

    def __init__(self) -> None:
        self.items: deque[Row | TextChunk] = deque()
        self.behind = True
        self.changed = asyncio.Event()
        self._bytes = 0

    def put(self, item: Row | TextChunk) -> None:
        if len(self.items) >= QUEUE_ITEMS or self._bytes >= QUEUE_BYTES:
            self.items.clear()
            self.behind, self._bytes = True, 0
        self.items.append(item)
        self._bytes += _size(item)
        self.changed.set()

    def take(self) -> Row | TextChunk:
        self._bytes -= _size(item := self.items.popleft())
        return item


class Watchers:
    """The watchers of one engine. They get events and text in the order of the log."""

    def __init__(self, position: int) -> None:
        # The last position of the log that this engine knows of.
        self.position, self._progress = position, Progress(position)
        # The queues of each watched root. The store's thread only checks whether a root is in here.
        self.of_root: dict[str, set[_Queue]] = {}
        # Text from an engine whose commits this one has yet to read.
        self._early: deque[TextChunk] = deque(maxlen=QUEUE_ITEMS)
        self._closed = False

    def publish(self, rows: Iterable[tuple[str, Row]], progress: Progress) -> None:
        """Gives the watchers the rows of a transaction, which has led to this progress."""
        for root, row in rows if self.of_root else ():
            if root in self.of_root:
                self._release_text(partial(_precedes, root, row))
                self._put(root, row)
        self.position, self._progress = max(progress.position, progress.own.stop - 1), progress
        self._release_text(self._has_read_up_to)

    def publish_own_text(self, chunk: TextChunk) -> None:
        self._put(chunk.root, chunk)

    def publish_heard_text(self, chunk: TextChunk) -> None:
        """Gives the watchers another engine's text, once they have the events before that text."""
        if self._has_read_up_to(chunk):
            self._put(chunk.root, chunk)
        else:
            self._early.append(chunk)

    def close(self) -> None:
        self._closed = True
        for queues in self.of_root.values():
            for queue in queues:
                queue.changed.set()

    async def watch(
        self, root: str, after: int, read: Read, began: Callable[[], None]
    ) -> AsyncGenerator[Event | TextDelta, None]:
        """Yields the tree's events after a position, and then new events and text as they come."""
        queues = self.of_root.setdefault(root, set())
        queues.add(queue := _Queue())
        # For each agent, the position at which its latest model call ended.
        answered: dict[str, int] = {}
        try:
            began()
            while not self._closed:
                if queue.behind:
                    queue.behind = False
                    source = _stored(root, after, read)
                else:
                    source = _queued(queue)
                async with aclosing(source):
                    async for item in source:
                        if isinstance(item, TextChunk):
                            if answered.get(item.delta.agent_id, 0) <= item.position:
                                yield item.delta
                        elif item.position > after:
                            after = item.position
                            _note_answer(answered, item)
                            yield public_event(item)
                            if item.type == e.TreeErased.type:
                                return
            raise EngineClosed(f"the engine was closed; to continue, watch with after={after}")
        finally:
            queues.remove(queue)
            if not queues:
                del self.of_root[root]

    def _has_read_up_to(self, chunk: TextChunk) -> bool:
        position, _, unread = self._progress
        return chunk.position < unread.get(chunk.root, position + 1)

    def _release_text(self, is_due: Callable[[TextChunk], bool]) -> None:
        for _ in range(len(self._early)):
            if is_due(chunk := self._early.popleft()):
                self._put(chunk.root, chunk)
            else:
                self._early.append(chunk)

    def _put(self, root: str, item: Row | TextChunk) -> None:
        for queue in self.of_root.get(root, ()):
            queue.put(item)


def _precedes(root: str, row: Row, chunk: TextChunk) -> bool:
    return chunk.root == root and chunk.position < row.position


async def _queued(queue: _Queue) -> AsyncGenerator[Row | TextChunk, None]:
    await queue.changed.wait()
    queue.changed.clear()
    while queue.items and not queue.behind:
        yield queue.take()
    if queue.items:
        queue.changed.set()


async def _stored(root: str, after: int, read: Read) -> AsyncGenerator[Row | TextChunk, None]:
    """Reads a tree's stored rows a few at a time, because all reads share one thread."""
    while positions := await read(partial(_positions, root, after)):
        for start in range(0, len(positions), ROWS_AT_ONCE):
            for row in await read(partial(_rows, positions[start : start + ROWS_AT_ONCE])):
                yield row
        if len(positions) < POSITIONS_AT_ONCE:
            return
        after = positions[-1]


def _positions(root: str, after: int, view: StoreView) -> list[int]:
    if entry := view.directory.find(root):
        return view.store.positions(entry.path, after, POSITIONS_AT_ONCE)
    for row in stream_rows(view.store, root):
        if row.type == e.TreeErased.type and row.position > after:
            return [row.position]
    raise NotFound(f"the tree of root {root} has been erased")


def _rows(positions: list[int], view: StoreView) -> list[Row]:
    return view.store.rows_at(positions)


def _note_answer(answered: dict[str, int], row: Row) -> None:
    """Remembers where an agent's model call ended, so that late text of that call is dropped."""
    if row.type in _ENDS_A_CALL:
        answered.pop(row.stream, None)
        answered[row.stream] = row.position
        if len(answered) > CALLS_REMEMBERED:
            del answered[next(iter(answered))]


def _size(item: Row | TextChunk) -> int:
    return len(item.delta.text if isinstance(item, TextChunk) else item.state)
