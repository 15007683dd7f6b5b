"""Has MCP servers list their tools for a program's own call, where no run is there to do it."""

import asyncio
from collections.abc import Sequence
from functools import partial

from ...domain.aggregates.resources import Resource
from ...domain.decisions import resources
from ...domain.presets.preset import Preset
from ...domain.values.resources import Checkout, Listing, Release
from ...domain.values.tools import McpServer
from ..commit.pending_effects import Provision, provision
from ..commit.unit_of_work import Head
from ..commit.writer import Writer
from .base import Means
from .hook_approval_resource import ResourceEffect


class Prober:
    """The root owns each client in the ledger, for as long as it takes to ask."""

    def __init__(self, writer: Writer, means: Means) -> None:
        self._writer, self._means = writer, means

    async def probe(
        self, root: str, servers: Sequence[McpServer], preset: Preset | None = None
    ) -> None:
        """`preset` says where they run, if the root's stored one is about to be replaced."""

        held: list[Resource] = []

        def acquire(head: Head) -> list[Provision]:
            agent = head.agent(root)
            under = preset or head.preset(root, agent.preset)
            held[:] = [resources.acquire(head, agent, "mcp", each, head.engine) for each in servers]
            return [provision(head, agent, resource, under) for resource in held]

        try:
            due = await self._writer.ask("probe", acquire) if servers else []
        except BaseException:
            self._writer.tell("probe", lambda head: _give_up(root, [r.id for r in held], head))
            raise
        await asyncio.gather(*map(self._see_through, due))

    async def release_leftovers(self, root: str) -> None:
        """Those of engines that died while they asked."""

        def left(head: Head) -> list[str]:
            probes = [each for each in head.agent(root).ledger.resources.values() if each.engine]
            alive = head.alive() if probes else ()
            return [each.id for each in probes if each.engine not in alive]

        for resource_id in await self._writer.ask("probe", left):
            step = partial(_move, root, resource_id, None)
            await self._see_through(await self._writer.ask("probe", step))

    async def _see_through(self, due: Provision | None) -> None:
        while due:
            effect, (root, token) = (
                ResourceEffect(due, self._means),
                (due.place.root, due.place.token),
            )
            try:
                outcome = await effect.carry_out()
                due = await self._writer.ask("probe", partial(_move, root, token, outcome))
            except BaseException:
                self._means.host.abandon([token])
                self._writer.tell("probe", partial(_give_up, root, [token]))
                raise


def _give_up(root: str, tokens: Sequence[str], head: Head) -> None:
    """The call was cancelled or the store failed it, and this engine may live on for long."""
    for token in tokens:
        resource = head.agent(root).ledger.resources.get(token)
        if resource and resource.engine == head.engine:
            _move(root, token, None, head)
            _move(root, token, Release(fate="released"), head)


def _move(
    root: str, resource_id: str, outcome: Checkout | Listing | Release | None, head: Head
) -> Provision | None:
    """Records the outcome, and returns the release if that is still to be done."""
    agent = head.agent(root)
    if (resource := agent.ledger.resources.get(resource_id)) is None:
        return None
    if outcome is not None and (resource.state == "acquiring" or isinstance(outcome, Release)):
        resources.record(head, agent, resource, outcome)
    if resource_id not in agent.ledger.resources:
        return None
    resources.release(head, agent, resource)
    return provision(head, agent, resource, head.preset(root, agent.preset))
