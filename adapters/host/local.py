"""The engine's `Host`: this machine."""

import asyncio
import logging
import socket
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ...domain.errors import MissingDependency, RetinueError
from ...domain.values.authority import Layer
from ...domain.values.base import JsonObject
from ...domain.values.permission_rules import Subject
from ...domain.values.resources import Checkout, Listing, Release
from ...domain.values.tools import Hook, HookAnswer, ToolSpec
from ...engine.ports import Claim, Site
from ..config.managed_policy import Managed
from ..workspace import call_subjects
from . import hooks, mcp, worktrees
from .processes import environment, reap

log = logging.getLogger("retinue")


class LocalHost:
    def __init__(self, store: Path | None = None) -> None:
        self.name = socket.gethostname()
        self._managed = Managed()
        self.protected = (*filter(None, [store]), *self._managed.files)
        self._clients: dict[str, mcp.Connection] = {}
        self._reconnecting = asyncio.Lock()
        self._ending: set[asyncio.Task[None]] = set()

    def reaches(self, folder: str) -> bool:
        return Path(folder).is_dir()

    def managed(self) -> Sequence[Layer]:
        return self._managed.layers()

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, workspace: str | None
    ) -> Sequence[Subject]:
        return call_subjects.subjects(tool, arguments, workspace)

    def objection(self, tool: str, arguments: JsonObject, site: Site) -> str | None:
        return call_subjects.objection(tool, arguments, site)

    def environment(self, names: Iterable[str], token: str) -> Mapping[str, str]:
        return environment(names, token)

    async def acquire(self, claim: Claim) -> Checkout | Listing:
        if claim.server:
            return Listing(tools=(await self._connect(claim)).tools)
        await reap(token := claim.site.token)  # The git of an attempt that was killed.
        return await worktrees.acquire(_origin(claim), claim.agent_id, claim.checkout, token)

    async def release(self, claim: Claim) -> Release:
        ended = await self._end(token := claim.site.token)
        if claim.kind == "worktree":
            return await worktrees.release(_origin(claim), claim.agent_id, claim.checkout, token)
        return Release(fate="released", detail=f"processes ended: {ended}" if ended else None)

    async def call(self, claim: Claim, tool: str, arguments: JsonObject) -> str:
        """A server that has died since the last call is started again."""
        if not (client := self._clients[claim.site.token]).alive:
            async with self._reconnecting:
                if not (client := self._clients[claim.site.token]).alive:
                    await client.close()
                    client = await self._connect(claim)
        return await client.call(tool, arguments)

    async def run_hook(self, hook: Hook, payload: JsonObject, site: Site) -> HookAnswer:
        return await hooks.run_hook(hook, payload, site)

    def abandon(self, tokens: Iterable[str]) -> None:
        async def end(token: str) -> None:
            try:
                await self._end(token)
            except RetinueError as error:
                log.warning("%s", error)

        for token in tokens:
            self._ending.add(task := asyncio.create_task(end(token)))
            task.add_done_callback(self._ending.discard)

    async def close(self) -> None:
        self.abandon(list(self._clients))
        await asyncio.gather(*self._ending)

    async def _connect(self, claim: Claim) -> mcp.Connection:
        assert claim.server is not None
        client = self._clients[claim.site.token] = await mcp.connect(claim.server, claim.site)
        return client

    async def _end(self, token: str) -> int:
        if client := self._clients.pop(token, None):
            await client.close()
        return await reap(token)


def _origin(claim: Claim) -> Path:
    if claim.site.workspace is None:
        raise MissingDependency("a worktree is made from a workspace, and this agent has none")
    return claim.site.workspace
