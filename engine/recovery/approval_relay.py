"""Brings requests for approval from stations and workers to this program's approver.

An engine asks its own approver about its own agents with an `ApprovalEffect`. A station or a worker
cannot call the program's approver, so its requests travel through the store:

1. The permission gate there emits `approval.requested` with `relayed` set, if the agent's preset
   says that the root's program had an approver. No effect is started for such a request.
2. The program's engine reads that event, and its scheduler adds the tree to `trees_to_check`.
3. The `Recoverer` sweeps the tree, and each sweep ends by calling `ApprovalRelay.look`. That is why
   this file is in `recovery`: a program that starts later finds the request in the same way.
4. The relay asks the approver, and commits `approval.answered`. This engine does not own the run,
   so the answer passes no fence. `approvals.answer` accepts only the first answer to a request.
5. The agent's own engine reads the answer, and takes the call through the gate again.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from ...domain.decisions.tool_calls import approvals
from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.errors import Damaged, RetinueError
from ..background import BackgroundTasks
from ..commit.store_view import StoreView
from ..commit.writer import Writer
from ..effects.approval import ApproverClient
from ..effects.base import GRACE_SECONDS, EffectServices
from .orphans import live_in


class ApprovalRelay:
    """Asks this engine's approver about the calls of agents that other engines run.

    If a request is answered elsewhere or cancelled, the call to the approver is cancelled.
    """

    def __init__(self, writer: Writer, services: EffectServices) -> None:
        self._writer, self._services = writer, services
        self._asking: set[str] = set()
        self._background = BackgroundTasks()

    async def look(self, roots: Collection[str] | None) -> None:
        """Starts asking about each new request in these trees, or with None, in all trees."""
        if not self._services.catalog.has_approver():
            return
        for approval in await self._writer.read(lambda view: list(_relayed(view, roots))):
            if approval.id not in self._asking:
                self._asking.add(approval.id)
                self._background.start("relay", self._carry_out(approval))

    async def close(self) -> None:
        await self._background.close(GRACE_SECONDS)

    async def _carry_out(self, approval: Approval) -> None:
        """Asks the approver once, and cancels that call if the request is settled elsewhere.

        If the store fails in the meantime, the next `look` finds the request again.
        """
        answering = self._background.start("approver", self._answer(approval))
        try:
            with suppress(RetinueError):
                settled = partial(_settled, approval)
                await self._writer.wait_for(approval.root_id, approval.agent_id, settled)
        finally:
            answering.cancel()
            self._asking.remove(approval.id)

    async def _answer(self, approval: Approval) -> None:
        approver = ApproverClient(self._services)
        try:
            answer = await approver.ask(approval)
        except (Exception, SystemExit) as error:
            self._services.sanitizer.log_raised("the approver", error)
            answer = approver.failed(error)
        with suppress(RetinueError):
            await self._writer.execute(
                "approval", lambda unit: approvals.answer(unit, approval.id, answer)
            )


def _relayed(view: StoreView, roots: Collection[str] | None) -> Iterator[Approval]:
    for entry in live_in(view, roots):
        with suppress(Damaged):
            if entry.approval and entry.engine != view.engine:
                agent = view.agent(entry.id)
                if agent.open_approval and agent.open_approval.relayed:
                    asked = approvals.pending(agent, partial(view.preset, agent.root))
                    yield from filter(None, [asked])


def _settled(approval: Approval, view: StoreView) -> bool | None:
    asked = view.agent(approval.agent_id).open_approval
    return None if asked and asked.id == approval.id else True
