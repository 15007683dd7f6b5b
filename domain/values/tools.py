"""Descriptions of tools and MCP servers, in the form in which a preset stores them."""

import re
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from ..ids import digest
from .base import JsonObject, Value, added
from .permission_rules import DELEGATING_TOOLS

ToolEffectKind: TypeAlias = Literal["read", "write", "execute"]
# What both OpenAI and Anthropic accept as a tool's name.
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
Seconds: TypeAlias = Annotated[float, Field(gt=0, le=86_400)]
VariableName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

# The `owner` of a tool that only its root's own object can run.
OF_THE_ROOT = "root"

MemberKind: TypeAlias = Literal["lead", "teammate"]
_SHARED = ("team_message", "team_status", "task_create", "task_get", "task_update", "task_claim")
# The members that are offered each of a team's tools.
TEAM_TOOL_USERS: dict[str, tuple[MemberKind, ...]] = {
    **dict.fromkeys(("spawn_teammate", "answer_plan", "request_shutdown", "close_team"), ("lead",)),
    **dict.fromkeys(("submit_plan", "answer_shutdown"), ("teammate",)),
    **dict.fromkeys((*_SHARED, "task_complete", "task_release"), ("lead", "teammate")),
}
_ANSWERING = {"report", "structured_output", *TEAM_TOOL_USERS} - set(DELEGATING_TOOLS)
# The tools with which an agent manages the children that it has started in the background. Presets
# store these names in this order.
FOR_BACKGROUND_WORK = ("send_message", "interrupt_agent", "stop_agent", "wait_agent", "list_agents")
# The tools that act only on the tree itself.
OF_THE_ENGINE = {*_ANSWERING, *DELEGATING_TOOLS, *FOR_BACKGROUND_WORK, "subagent_outside"}
TAKE_AN_AGENT_TYPE = ("subagent", "spawn_teammate")
# The built-in tools with which a model waits. Their specs are in `adapters/tools/waiting.py`.
WAITING_TOOLS = ("AskUser", "Sleep")


class RemoteTool(Value):
    """The MCP server that provides a tool, and the name that the tool has on that server.

    If the tool had to be renamed for the model, `aliases` holds the names that a user knows it by.
    """

    server: str
    name: str
    aliases: tuple[str, ...] = added(())


class ToolSpec(Value):
    """A tool's description for the model, and what the engine may assume about running the tool.

    For a tool of Retinue's own, `builtin` says which one it is, even if it has been renamed. For an
    MCP tool, `mcp` names the server. If neither is set, the tool is the user's own, and an engine
    finds it by `name`, or by one of the former names in `aliases`. `owner` is empty for a tool of
    the whole engine, and is otherwise `OF_THE_ROOT` or the `owner` of an agent type.
    """

    name: str
    description: str
    parameters: JsonObject
    effect: ToolEffectKind
    idempotent: bool = False
    needs_approval: bool = False
    builtin: str | None = None
    mcp: RemoteTool | None = None
    aliases: tuple[str, ...] = added(())
    owner: str = added("")

    @property
    def repeatable(self) -> bool:
        """Whether it is safe to run a call again after a crash."""
        return self.effect == "read" or self.idempotent

    @property
    def kind(self) -> str:
        """The usual name of a built-in tool, or the name of any other tool."""
        return self.builtin or self.name

    @property
    def names(self) -> tuple[str, ...]:
        """All the names under which a rule or a hook can refer to the tool."""
        if self.mcp:
            return (self.name, *self.mcp.aliases)
        return (self.name, *self.aliases) if self.name == self.kind else (self.name, self.kind)

    @property
    def is_of_an_agent_type(self) -> bool:
        return self.owner not in ("", OF_THE_ROOT)

    @property
    def answers(self) -> bool:
        """Whether an agent uses this tool to answer its parent or its team.

        An agent keeps such a tool even if a list of allowed tools leaves it out.
        """
        return self.builtin in _ANSWERING

    @property
    def is_of_the_engine(self) -> bool:
        """Whether the tool acts only on the tree itself, as `subagent` does."""
        return self.builtin in OF_THE_ENGINE

    @property
    def uses_the_workspace(self) -> bool:
        """Whether this is a built-in tool that works on files or runs commands."""
        return not (self.builtin in (None, *WAITING_TOOLS) or self.is_of_the_engine)

    @property
    def takes_agent_type(self) -> bool:
        return self.builtin in TAKE_AN_AGENT_TYPE


class McpServer(Value):
    """An MCP server: either a program to start, or a URL.

    `${NAME}` in `command`, `url`, `env` and `headers` is filled in when the engine connects. The
    server must list its tools within `timeout`. If it does not and it is `required`, the agent that
    needs it is refused.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")
    command: tuple[str, ...] = ()
    url: str | None = Field(default=None, pattern=r"^(https?://|\$\{)")
    env: dict[str, str] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    timeout: Seconds = 30
    required: bool = False

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server has either a command or a url")
        return self

    @property
    def key(self) -> str:
        """A digest that distinguishes two different servers with the same name."""
        return digest(self.model_dump_json())
