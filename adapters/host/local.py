"""Implements the engine's `Host` port for the machine that the engine runs on."""

import asyncio
import logging
import socket
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ...domain.errors import MissingDependency, RetinueError
from ...domain.values.authority import Layer
from ...domain.values.base import JsonObject
from ...domain.values.hooks import Hook, HookAnswer
from ...domain.values.resources import Checkout, McpToolListing, ReleaseOutcome
from ...domain.values.subjects import Folders, Subject
from ...domain.values.tools import ToolSpec
from ...engine.background import BackgroundTasks
from ...engine.ports import Confinement, HookInput, ResourceRequest, ToolOutput
from ..config.managed_policy import ManagedPolicy
from ..workspace import call_subjects
from . import hooks, mcp, worktrees
from .open_files import raise_open_files_limit
from .processes import environment, reap

log = logging.getLogger("retinue")


class LocalHost:
    """The engine's access to this machine: its files, its managed policy and agents' resources.

    `store` is the path of the store's file, if there is one, which agents' tools must not touch.
    The open MCP clients are kept by their launch token. Creating a host raises the process's limit
    on open files.
    """

    def __init__(self, store: Path | None = None) -> None:
        raise_open_files_limit()
        self.name = socket.gethostname()
        self._managed = ManagedPolicy()
        self.protected = (*filter(None, [store]), *self._managed.files)
        self._clients: dict[str, mcp.Connection] = {}
        self._reconnecting = asyncio.Lock()
        self._ending = BackgroundTasks()
        self._empty_folder: TemporaryDirectory[str] | None = None

    def reaches(self, folder: str) -> bool:
        return Path(folder).is_dir()

    def empty_folder(self) -> Path:
        self._empty_folder = self._empty_folder or TemporaryDirectory(prefix="retinue-branch-")
        return Path(self._empty_folder.name).resolve()

    def managed(self) -> Sequence[Layer]:
        return self._managed.layers()

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, folders: Folders
    ) -> Sequence[Subject]:
        protected = (*map(str, self.protected), *folders.protected)
        return call_subjects.subjects(tool, arguments, folders._replace(protected=protected))

    def objection(self, tool: str, arguments: JsonObject, confinement: Confinement) -> str | None:
        return call_subjects.objection(tool, arguments, confinement)

    def environment(self, names: Iterable[str], token: str) -> Mapping[str, str]:
        return environment(names, token)

    async def acquire(self, request: ResourceRequest) -> Checkout | McpToolListing:
        if request.server:
            client = await self._connect(request)
            return McpToolListing(tools=client.tools, instructions=client.instructions)
        # An earlier attempt that was killed may have left a git process running.
        await reap(token := request.confinement.token)
        return await worktrees.acquire(_origin(request), request.agent_id, request.checkout, token)

    async def release(self, request: ResourceRequest) -> ReleaseOutcome:
        ended = await self._end(token := request.confinement.token)
        if request.kind == "worktree":
            return await worktrees.release(
                _origin(request), request.agent_id, request.checkout, token
            )
        return ReleaseOutcome(
            fate="released", detail=f"processes ended: {ended}" if ended else None
        )

    async def call(self, request: ResourceRequest, tool: str, arguments: JsonObject) -> ToolOutput:
        """Calls a tool of an MCP server, and first restarts the server if it has died."""
        if not (client := self._clients[request.confinement.token]).alive:
            async with self._reconnecting:
                if not (client := self._clients[request.confinement.token]).alive:
                    await client.close()
                    client = await self._connect(request)
        return await client.call(tool, arguments)

    async def run_hook(self, hook: Hook, given: HookInput, confinement: Confinement) -> HookAnswer:
        return await hooks.run_hook(hook, given, confinement)

    def abandon(self, tokens: Iterable[str]) -> None:
        async def end(token: str) -> None:
            try:
                await self._end(token)
            except RetinueError as error:
                log.warning("%s", error)

        for token in tokens:
            self._ending.start("reaper", end(token))

    async def close(self) -> None:
        self.abandon(list(self._clients))
        await self._ending.wait()
        if self._empty_folder:
            self._empty_folder.cleanup()
            self._empty_folder = None

    async def _connect(self, request: ResourceRequest) -> mcp.Connection:
        assert request.server is not None
        client = self._clients[request.confinement.token] = await mcp.connect(
            request.server, request.confinement
        )
        return client

    async def _end(self, token: str) -> int:
        """Closes the token's MCP client, if any, then reaps the token and returns the count."""
        if client := self._clients.pop(token, None):
            await client.close()
        return await reap(token)


def _origin(request: ResourceRequest) -> Path:
    """Returns the workspace from which the worktree is made."""
    if request.confinement.workspace is None:
        raise MissingDependency("a worktree is made from a workspace, and this agent has none")
    return request.confinement.workspace
