"""Puts to this program's approver the requests of agents that other engines run."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from ...domain.decisions.tool_calls import approvals
from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.errors import Damaged, RetinueError
from ..commit.unit_of_work import Head
from ..commit.writer import Writer
from ..effects.base import Means
from ..effects.hook_approval_resource import Asker
from .orphans import live_in


class Relay:
    """A request that is answered elsewhere, or cancelled, is withdrawn from the approver."""

    def __init__(self, writer: Writer, means: Means) -> None:
        self._writer, self._means = writer, means
        self._asking: dict[str, asyncio.Task[None]] = {}

    async def look(self, roots: Collection[str] | None) -> None:
        """In these trees, or in all."""
        if not self._means.catalog.has_approver():
            return
        for approval in await self._writer.read(lambda head: list(_relayed(head, roots))):
            if approval.id not in self._asking:
                self._asking[approval.id] = asyncio.create_task(self._see_through(approval))

    async def close(self) -> None:
        for task in (tasks := list(self._asking.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _see_through(self, approval: Approval) -> None:
        """If the store fails meanwhile, the next look finds the request again."""
        answering = asyncio.create_task(self._answer(approval))
        try:
            with suppress(RetinueError):
                await self._writer.until(approval.agent_id, partial(_settled, approval))
        finally:
            answering.cancel()
            del self._asking[approval.id]

    async def _answer(self, approval: Approval) -> None:
        asker = Asker(self._means)
        try:
            answer = await asker.ask(approval)
        except (Exception, SystemExit) as error:
            answer = asker.failed(error)
        with suppress(RetinueError):
            await self._writer.ask("approval", lambda h: approvals.answer(h, approval.id, answer))


def _relayed(head: Head, roots: Collection[str] | None) -> Iterator[Approval]:
    for entry in live_in(head, roots):
        with suppress(Damaged):
            if entry.approval and entry.engine != head.engine:
                agent = head.agent(entry.id)
                if agent.open_approval and agent.open_approval.relayed:
                    yield from filter(None, [approvals.pending(agent)])


def _settled(approval: Approval, head: Head) -> bool | None:
    asked = head.agent(approval.agent_id).open_approval
    return None if asked and asked.id == approval.id else True
