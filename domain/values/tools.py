"""A tool as a preset holds it, and the programs that a preset may name around its tools."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

from ..ids import digest
from .base import JsonObject, Value
from .permission_rules import DELEGATING_TOOLS

ToolEffectKind: TypeAlias = Literal["read", "write", "execute"]
HookPoint: TypeAlias = Literal["PreToolUse", "PostToolUse", "Stop"]
# What both OpenAI and Anthropic accept as a tool's name.
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
Seconds: TypeAlias = Annotated[float, Field(gt=0, le=86_400)]
VariableName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

MemberKind: TypeAlias = Literal["lead", "teammate"]
_SHARED = ("team_message", "team_status", "task_create", "task_get", "task_update", "task_claim")
# Who is offered each of a team's tools.
TEAM_TOOL_USERS: dict[str, tuple[MemberKind, ...]] = {
    **dict.fromkeys(("spawn_teammate", "answer_plan", "request_shutdown", "close_team"), ("lead",)),
    **dict.fromkeys(("submit_plan", "answer_shutdown"), ("teammate",)),
    **dict.fromkeys((*_SHARED, "task_complete", "task_release"), ("lead", "teammate")),
}
_ANSWERING = {"report", "structured_output", *TEAM_TOOL_USERS} - set(DELEGATING_TOOLS)


class RemoteTool(Value):
    server: str
    name: str


class ToolSpec(Value):
    """A tool as the model sees it, and what may be assumed about running it twice.

    `builtin` names what Retinue itself does for the call, whatever the tool is called, and `mcp`
    the server that does. With neither it is the user's own, which an engine finds by `name`.
    """

    name: str
    description: str
    parameters: JsonObject
    effect: ToolEffectKind
    idempotent: bool = False
    needs_approval: bool = False
    builtin: str | None = None
    mcp: RemoteTool | None = None

    @property
    def repeatable(self) -> bool:
        return self.effect == "read" or self.idempotent

    @property
    def kind(self) -> str:
        return self.builtin or self.name

    @property
    def answers(self) -> bool:
        """Whether an agent answers its parent or its team with it: no list leaves that out."""
        return self.builtin in _ANSWERING

    @property
    def takes_agent_type(self) -> bool:
        return self.builtin in ("subagent", "spawn_teammate")


class McpServer(Value):
    """A program to start, or a URL. `${NAME}` in `env` and `headers` is filled in on connecting.

    Within `timeout` it must have listed its tools, or a child that it is `required` for is refused.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")
    command: tuple[str, ...] = ()
    url: str | None = Field(default=None, pattern=r"^https?://")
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
        """Tells apart two servers that different definitions gave one name."""
        return digest(self.model_dump_json())


class Hook(Value):
    """A shell command. `matcher` is a regular expression for a tool's whole name."""

    event: HookPoint
    command: str = Field(pattern=r"\S")
    matcher: str = Field(default="*", max_length=1000)
    timeout: Seconds = 60

    @field_validator("matcher")
    @classmethod
    def _compiles(cls, matcher: str) -> str:
        try:
            return "*" if matcher.strip() in ("", "*") else re.compile(matcher.strip()).pattern
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from None

    def applies(self, event: HookPoint, tool: ToolSpec | None = None) -> bool:
        if event != self.event or tool is None or self.matcher == "*":
            return event == self.event
        elsewhere = ("Task", "Agent") if tool.kind in DELEGATING_TOOLS else ()
        names = (tool.name, tool.kind, *elsewhere)
        return any(re.fullmatch(self.matcher, name, re.IGNORECASE) for name in names)


@dataclass(frozen=True, slots=True)
class HookAnswer:
    """A hook can only stand in a call's way. With `arguments`, the call is judged anew on those."""

    verdict: Literal["pass", "ask", "deny"]
    reason: str = ""
    arguments: JsonObject | None = None
