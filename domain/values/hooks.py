"""Hooks, in the form in which a preset stores them, and their answers."""

import re
import shlex
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pydantic import Field, field_validator

from .base import JsonObject, Value, added
from .claude_code import names_there
from .permission_rules import DELEGATING_TOOLS, RuleText
from .tools import Seconds, ToolSpec

HookPoint: TypeAlias = Literal["PreToolUse", "PostToolUse", "Stop"]
# How a hook is matched and called. A hook from one of Claude Code's files behaves as it does there,
# and a hook from any other file has the dialect `retinue`. The hooks that were stored in format 1
# differ from those in that they get paths as the model wrote them, and match only a whole name.
HookDialect: TypeAlias = Literal["format-1", "retinue", "claude-code"]
_LIST_OF_NAMES = re.compile(r"[\w\s|,-]+", re.ASCII)


class Hook(Value):
    """A command that runs before a tool call, after a tool call, or at the end of a run.

    With `args`, the command is a program that gets these arguments. Otherwise it is a shell script.
    `matcher` chooses tools by name, or agent types for a `Stop` hook that is for `children`. If
    there are rules in `only_if`, the hook runs only for the calls that one of them may match.
    """

    event: HookPoint
    command: str = Field(pattern=r"\S")
    matcher: str = Field(default="*", max_length=1000)
    timeout: Seconds = 60
    args: tuple[str, ...] | None = added(None)
    only_if: tuple[RuleText, ...] = added(())
    # A `main` agent is a root, or a child that a program started.
    agents: Literal["all", "main", "children"] = added("all")
    # The folder whose settings hold the hook, if that is not the top of the checkout.
    project: str | None = added(None)
    # The variables that those settings give to each hook, as pairs of a name and a value.
    env: tuple[tuple[str, str], ...] = added(())
    dialect: HookDialect = added("format-1")

    @field_validator("matcher")
    @classmethod
    def _compiles(cls, matcher: str) -> str:
        try:
            return "*" if matcher.strip() in ("", "*") else re.compile(matcher.strip()).pattern
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"it is not a regular expression: {error}") from None

    def __str__(self) -> str:
        event = "SubagentStop" if self.agents == "children" else self.event
        matcher = "" if self.matcher == "*" else f"({self.matcher})"
        condition = f" if {self.only_if[0]}" if self.only_if else ""
        command = self.command if self.args is None else shlex.join((self.command, *self.args))
        return f"{event}{matcher}{condition}: {command}"

    def applies(self, event: HookPoint, tool: ToolSpec) -> bool:
        """Whether the hook runs at this event of a call of the tool."""
        if event != self.event:
            return False
        if self.dialect == "claude-code":
            return self.matches(*tool.names, *names_there(tool.builtin or ""))
        elsewhere = ("Task", "Agent") if tool.kind in DELEGATING_TOOLS else ()
        return self.matches(*tool.names, *elsewhere)

    def matches(self, *names: str) -> bool:
        """Whether the matcher accepts any of the names.

        Claude Code takes a matcher as a list of exact names if it can, and otherwise searches each
        name for the matcher. In other files a matcher must match a whole name, in any letter case.
        A list with commas and an expression with anchors mean the same in every file.
        """
        matcher = self.matcher
        if matcher == "*":
            return True
        flags = re.NOFLAG if self.dialect == "claude-code" else re.IGNORECASE
        if self.dialect == "format-1":
            find = re.fullmatch
        elif _LIST_OF_NAMES.fullmatch(matcher):
            find, matcher = re.fullmatch, "|".join(re.split(r"[\s|,]+", matcher))
        elif self.dialect == "claude-code" or matcher.startswith("^") or matcher.endswith("$"):
            find = re.search
        else:
            find = re.fullmatch
        return any(find(matcher, name, flags) for name in names)


@dataclass(frozen=True, slots=True)
class HookAnswer:
    """A hook's answer about a call. A hook can object to a call, but cannot allow one.

    If the hook gives new `arguments`, the call is judged again with those arguments. A `Stop` hook
    that denies and `wants_more` sends the agent back to work, and does not fail the run.
    """

    verdict: Literal["pass", "ask", "deny"]
    reason: str = ""
    arguments: JsonObject | None = None
    wants_more: bool = added(False)
