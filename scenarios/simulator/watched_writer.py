"""Wraps the writer, to check its retries."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ...domain.errors import EngineClosed, StoreUnavailable
from ...engine.background import BackgroundTasks
from ...engine.commit.tree_locks import NO_NEEDS, Needs
from ...engine.commit.unit_of_work import UnitOfWork
from ...engine.commit.writer import Writer
from .notes import Note
from .process import SimulatedProcess

T = TypeVar("T")


class WatchedWriter:
    """Wraps the writer, to check two promises that it makes about its retries.

    A command whose commit was stored is not decided again. A caller is told that the store is
    unavailable only if the store has failed since that caller came. While the store is down, this
    wrapper gives commands of its own that do nothing, so that callers keep coming in any program.
    """

    def __init__(self, process: SimulatedProcess, writer: Writer, tasks: BackgroundTasks) -> None:
        self._process, self._writer = process, writer
        self.read, self.enqueue, self.check_open = writer.read, writer.enqueue, writer.check_open
        process.during_outage.append(lambda: tasks.start("caller", self._do_nothing()))

    async def execute(
        self, cause: str, command: Callable[[UnitOfWork], T], needs: Needs = NO_NEEDS
    ) -> T:
        process, came, is_stored = self._process, asyncio.get_running_loop().time(), False

        def on_stored() -> None:
            nonlocal is_stored
            is_stored = True

        def watched(unit: UnitOfWork) -> T:
            if is_stored:
                self._report(f"the command {cause!r} was decided again after it had been stored")
            answer = command(unit)
            process.deciding.append(on_stored)
            return answer

        try:
            return await self._writer.execute(cause, watched, needs)
        except StoreUnavailable:
            if process.failed_at < came:
                self._report("a caller was told of a failure of the store from before it came")
            raise

    async def _do_nothing(self) -> None:
        with suppress(StoreUnavailable, EngineClosed):
            await self.execute("wait", lambda _: None)

    def _report(self, problem: str) -> None:
        self._process.note(Note("violation", self._process.position, detail=problem))
