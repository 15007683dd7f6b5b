"""Agent definitions, and which of several with one name is the one that counts."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, TypeAlias, get_args

from pydantic import Field, PositiveInt

from ..errors import NotFound
from .authority import Layer, PermissionMode
from .base import ContentAddressed, Value
from .permission_rules import RuleText, parse_rule
from .tools import Hook, McpServer
from .wording import WORDING, Wording

DefinitionSource: TypeAlias = Literal["built-in", "plugin", "user", "project", "flag", "policy"]
Effort: TypeAlias = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
Isolation: TypeAlias = Literal["worktree"]
# From the lowest rank to the highest.
SOURCES: tuple[DefinitionSource, ...] = get_args(DefinitionSource)

GENERAL_PURPOSE = "general-purpose"
MEMORY_TOOLS = ("MemoryRead", "MemoryWrite")
_STEERING = ("send_message", "interrupt_agent", "stop_agent", "wait_agent", "list_agents")


class Restrictions(Value):
    """`tools` None means all of them, and an empty list none."""

    tools: tuple[RuleText, ...] | None = None
    disallowed_tools: tuple[RuleText, ...] = ()
    permission_mode: PermissionMode | None = None
    sandbox: bool = False

    def layer(self, source: str, *also: str) -> Layer:
        """Whoever may start agents may also steer them."""
        delegates = any(parse_rule(rule).tool == "subagent" for rule in self.tools or ())
        return Layer(
            source=source,
            mode=self.permission_mode or "bypassPermissions",
            deny=self.disallowed_tools,
            tools=None if self.tools is None else (*self.tools, *also, *_STEERING * delegates),
            sandbox=self.sandbox,
        )


class Memory(Value):
    """Absolute paths: an agent type's own folder, and the project's snapshot that may fill it."""

    scope: Literal["user", "project", "local"]
    folder: str
    snapshot: str | None = None


class Skill(Value):
    name: str
    text: str


class Definition(Restrictions):
    """An agent type, complete in itself: its model alias is resolved and its skills are read.

    `delegate` restricts its children in place of its own restrictions.
    """

    name: str = Field(pattern=r"^\w[\w .:-]*$", max_length=100)
    description: str
    prompt: str
    source: DefinitionSource
    path: str | None = None
    delegate: Restrictions | None = None
    model: str | None = None
    effort: Effort | None = None
    max_turns: PositiveInt | None = None
    mcp_servers: tuple[McpServer, ...] = ()
    required_mcp_servers: tuple[str, ...] = ()
    hooks: tuple[Hook, ...] = ()
    skills: tuple[Skill, ...] = ()
    initial_prompt: str | None = None
    memory: Memory | None = None
    background: bool = False
    isolation: Isolation | None = None
    color: str | None = None
    disabled: bool = False

    @property
    def key(self) -> str:
        return self.name.casefold()

    def system_prompt(self, wording: Wording = WORDING) -> str:
        skills = (wording.skill.format(name=each.name, text=each.text) for each in self.skills)
        memory = wording.memory if self.memory else ""
        return "\n\n".join(filter(None, (self.prompt, *skills, memory)))


class Roster(ContentAddressed):
    """The agent types of a tree, frozen when its root is opened."""

    definitions: tuple[Definition, ...]

    def named(self, name: str) -> Definition:
        for definition in self.definitions:
            if definition.key == name.casefold():
                return definition
        known = ", ".join(definition.name for definition in self.definitions) or "none"
        raise NotFound(f"there is no agent type {name[:100]!r}; there are: {known}")


class Ranking(NamedTuple):
    """Each in the order of its names. A loser comes with the definition that beat it."""

    active: tuple[Definition, ...]
    shadowed: tuple[tuple[Definition, Definition], ...]
    disabled: tuple[Definition, ...]


def rank(definitions: Iterable[Definition], disabled: Collection[str] = ()) -> Ranking:
    """The highest source wins, and within it the first given. A disabled winner leaves no type."""
    ordered = sorted(definitions, key=lambda each: (each.key, -SOURCES.index(each.source)))
    winners = {each.key: each for each in reversed(ordered)}
    off = {name.casefold() for name in disabled} | {k for k, won in winners.items() if won.disabled}
    won = [each for each in ordered if each is winners[each.key]]
    return Ranking(
        tuple(each for each in won if each.key not in off),
        tuple((each, winners[each.key]) for each in ordered if each is not winners[each.key]),
        tuple(each for each in won if each.key in off),
    )


def _role(name: str, description: str, prompt: str, *tools: str) -> Definition:
    return Definition(
        name=name, description=description, prompt=prompt, source="built-in", tools=tools or None
    )


BUILT_IN = (
    _role(
        GENERAL_PURPOSE,
        "Any task of several steps, with all your tools.",
        "Finish the task that you are given. Your last message is all that its sender will see.",
    ),
    _role(
        "explore",
        "Finds things in the workspace. Only reads.",
        "Search the workspace to answer the question. Give paths and line numbers, and say what"
        " you looked for and did not find.",
        *("Read", "Glob", "Grep"),
    ),
    _role(
        "plan",
        "Works out the steps of a change. Only reads.",
        "Read the code that the task touches, then write the steps in order, with the files to"
        " change and the risks. Change nothing.",
        *("Read", "Glob", "Grep"),
    ),
    _role(
        "verify",
        "Checks finished work by running it. Has no editing tools.",
        "Try to show that the work is wrong, by running it and its tests. Mend nothing. Report"
        " each command with what it printed, and end with PASS or FAIL.",
        *("Read", "Glob", "Grep", "Bash"),
    ),
)
