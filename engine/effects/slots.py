"""The slots that limit how many model calls and tool calls a worker makes at once."""

import asyncio


class Slot:
    """One effect's claim on a slot. Without a semaphore, there is no limit."""

    def __init__(self, slots: asyncio.Semaphore | None) -> None:
        self._slots, self._is_held = slots, False

    async def take(self) -> None:
        if self._slots and not self._is_held:
            await self._slots.acquire()
            if self._is_held:  # Another task of the same tool got a slot in the meantime.
                self._slots.release()
            self._is_held = True

    def release(self) -> None:
        if self._slots and self._is_held:
            self._is_held = False
            self._slots.release()
