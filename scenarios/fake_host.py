"""Builds the settings of a scenario's root, and fakes its hooks, MCP servers and worktrees."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from ..adapters.workspace.call_subjects import subjects
from ..domain.decisions.root_settings import RootSettings
from ..domain.errors import MissingDependency, validating
from ..domain.presets.providers import ProviderSpec
from ..domain.values.authority import Layer
from ..domain.values.base import JsonObject
from ..domain.values.definitions import BUILT_IN, Definition, Roster, rank
from ..domain.values.hooks import Hook, HookAnswer
from ..domain.values.resources import Checkout, McpToolListing, ReleaseOutcome
from ..domain.values.subjects import Folders, Subject
from ..domain.values.tools import McpServer, RemoteTool, ToolSpec
from ..engine.ports import Confinement, HookInput, ResourceRequest, ToolOutput
from .format import FakeAgentType, Scenario

Worktrees: TypeAlias = Literal["untouched", "changed", "impossible"]
# The command of a fake hook or MCP server is this word, followed by the hook's answer or the
# server's tools. The log therefore stores what a fake does, just as it stores a real command.
PRETEND = "pretend"
_VERDICTS: dict[str, Literal["ask", "deny"]] = {f"{PRETEND} ask": "ask", f"{PRETEND} deny": "deny"}


def settings_of(scenario: Scenario, model: str, tools: tuple[ToolSpec, ...]) -> RootSettings:
    """Returns the root settings that the scenario describes."""
    with validating(scenario.name):
        own = [_definition(name, each) for name, each in scenario.agent_types.items()]
        return RootSettings(
            model=model,
            instructions=scenario.instructions,
            tools=tools,
            roster=Roster(definitions=rank([*BUILT_IN, *own]).active),
            policy=scenario.policy,
            defer_approvals=scenario.approver == "defer",
            attended=scenario.approver not in (None, "defer"),
            placement=scenario.placement,
            approval_timeout=scenario.approval_timeout,
            hooks=tuple(
                Hook(event=hook.event, matcher=hook.matcher, command=f"{PRETEND} {hook.says}")
                for hook in scenario.hooks
            ),
            mcp_servers=_servers(scenario.mcp_servers),
            providers=tuple(ProviderSpec(name=name, kind="python") for name in scenario.providers),
            workspace="/" if scenario.worktrees else None,
            max_depth=scenario.max_depth,
            background_mode=scenario.background_mode,
            team=scenario.team,
            coordinator=scenario.coordinator,
            limits=scenario.limits,
        )


def _definition(name: str, agent_type: FakeAgentType) -> Definition:
    fields = dict(agent_type) | {"mcp_servers": _servers(agent_type.mcp_servers)}
    return Definition.model_validate(fields | {"name": name, "description": name, "source": "flag"})


def _servers(tools: dict[str, list[str]]) -> tuple[McpServer, ...]:
    """Returns fake MCP servers, given the names of each server's tools."""
    return tuple(McpServer(name=name, command=(PRETEND, *names)) for name, names in tools.items())


class FakeHost:
    """A `Host` that starts no programs and creates no folders.

    `worktrees` says what happens to every worktree: it stays untouched and is released, it is
    changed and therefore kept, or it cannot be created.
    """

    name = "pretend"
    protected: tuple[Path, ...] = ()

    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees = worktrees

    def reaches(self, folder: str) -> bool:
        return True

    def empty_folder(self) -> Path:
        return Path("/", PRETEND)

    def managed(self) -> Sequence[Layer]:
        return ()

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, folders: Folders
    ) -> Sequence[Subject]:
        return subjects(tool, arguments, folders)

    def objection(self, tool: str, arguments: JsonObject, confinement: Confinement) -> str | None:
        return None

    def environment(self, names: Iterable[str], token: str) -> Mapping[str, str]:
        return {}

    async def acquire(self, request: ResourceRequest) -> Checkout | McpToolListing:
        if server := request.server:
            if server.command[:1] != (PRETEND,) or not server.command[1:]:
                raise MissingDependency("it cannot be reached from a scenario or a simulation")
            return McpToolListing(
                tools=tuple(_remote_tool(server.name, name) for name in server.command[1:])
            )
        if self._worktrees == "impossible":
            raise MissingDependency("the workspace is not a git repository")
        path, branch = f"/{PRETEND}/{request.agent_id}", f"retinue/{request.agent_id}"
        return Checkout(path=path, workspace=path, branch=branch, base="0" * 40)

    async def release(self, request: ResourceRequest) -> ReleaseOutcome:
        if request.checkout and self._worktrees == "changed":
            return ReleaseOutcome(fate="kept", detail="it has changes", checkout=request.checkout)
        return ReleaseOutcome(fate="released")

    async def call(self, request: ResourceRequest, tool: str, arguments: JsonObject) -> ToolOutput:
        return ToolOutput(f"{tool} answered.")

    async def run_hook(self, hook: Hook, given: HookInput, confinement: Confinement) -> HookAnswer:
        if hook.command == f"{PRETEND} again" and not given.was_sent_back:
            return HookAnswer(verdict="deny", reason="the scenario says so", wants_more=True)
        if verdict := _VERDICTS.get(hook.command):
            return HookAnswer(verdict=verdict, reason="the scenario says so")
        return HookAnswer(verdict="pass")

    def abandon(self, tokens: Iterable[str]) -> None:
        """Does nothing, because this host starts no programs."""

    async def close(self) -> None:
        """Does nothing, because this host starts no programs."""


def _remote_tool(server: str, name: str) -> ToolSpec:
    return ToolSpec(
        name=f"mcp__{server}__{name}",
        description="A scripted tool.",
        parameters={"type": "object"},
        effect="read",
        needs_approval=True,
        mcp=RemoteTool(server=server, name=name),
    )
