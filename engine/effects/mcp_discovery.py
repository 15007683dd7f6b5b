"""Has MCP servers list their tools before a program opens a root or starts a child.

When a model delegates, its run does this as a step of the agent loop. A program's call has no run,
so this module takes the same steps for it.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from ...domain.aggregates.resources import Resource
from ...domain.decisions import resources
from ...domain.presets.preset import Preset
from ...domain.values.resources import Checkout, McpToolListing, ReleaseOutcome
from ...domain.values.tools import McpServer
from ..commit.pending_effects import ResourceSpec, resource_spec
from ..commit.tree_locks import of_agents
from ..commit.unit_of_work import UnitOfWork
from ..commit.writer import Writer
from .base import EffectServices
from .resource import ResourceEffect


class McpToolDiscovery:
    """Connects to MCP servers only to list their tools.

    Each client is recorded as a resource of the root, so that a crash leaves no server running.
    """

    def __init__(self, writer: Writer, services: EffectServices) -> None:
        self._writer, self._services = writer, services

    async def discover(
        self, root: str, servers: Sequence[McpServer], preset: Preset | None = None
    ) -> None:
        """Records the tools of each server in the root's stream.

        The servers run under `preset` if it is given, and otherwise under the root's stored preset.
        """

        held: list[Resource] = []

        def acquire(unit: UnitOfWork) -> list[ResourceSpec]:
            agent = unit.agent(root)
            under = preset or unit.preset(root, agent.preset)
            held[:] = [resources.acquire(unit, agent, "mcp", each, unit.engine) for each in servers]
            return [resource_spec(unit, agent, resource, under) for resource in held]

        try:
            due = await self._writer.execute("probe", acquire) if servers else []
        except BaseException:
            self._writer.enqueue("probe", lambda unit: _give_up(root, [r.id for r in held], unit))
            raise
        await asyncio.gather(*map(self._carry_out, due))

    async def release_leftovers(self, root: str) -> None:
        """Releases the clients of engines that died while they were listing tools."""

        def left(unit: UnitOfWork) -> list[str]:
            probes = [each for each in unit.agent(root).ledger.resources.values() if each.engine]
            alive = unit.alive() if probes else ()
            return [each.id for each in probes if each.engine not in alive]

        for resource_id in await self._writer.execute("probe", left, of_agents(root)):
            step = partial(_record_and_release, root, resource_id, None)
            await self._carry_out(await self._writer.execute("probe", step))

    async def _carry_out(self, due: ResourceSpec | None) -> None:
        while due:
            effect = ResourceEffect(due, self._services)
            root, token = due.location.root, due.location.token
            try:
                outcome = await effect.carry_out()
                due = await self._writer.execute(
                    "probe", partial(_record_and_release, root, token, outcome)
                )
            except BaseException:
                self._services.host.abandon([token])
                self._writer.enqueue("probe", partial(_give_up, root, [token]))
                raise


def _give_up(root: str, tokens: Sequence[str], unit: UnitOfWork) -> None:
    """Records clients as released after the call was cancelled or the store failed.

    This engine may live for a long time, and no other engine releases its clients until it dies.
    """
    for token in tokens:
        resource = unit.agent(root).ledger.resources.get(token)
        if resource and resource.engine == unit.engine:
            _record_and_release(root, token, None, unit)
            _record_and_release(root, token, ReleaseOutcome(fate="released"), unit)


def _record_and_release(
    root: str,
    resource_id: str,
    outcome: Checkout | McpToolListing | ReleaseOutcome | None,
    unit: UnitOfWork,
) -> ResourceSpec | None:
    """Records the outcome, and returns the release if that is still to be done."""
    agent = unit.agent(root)
    if (resource := agent.ledger.resources.get(resource_id)) is None:
        return None
    if outcome is not None and (
        resource.state == "acquiring" or isinstance(outcome, ReleaseOutcome)
    ):
        resources.record(unit, agent, resource, outcome)
    if resource_id not in agent.ledger.resources:
        return None
    resources.release(unit, agent, resource)
    return resource_spec(unit, agent, resource, unit.preset(root, agent.preset))
