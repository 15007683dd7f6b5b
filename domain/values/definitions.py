"""Agent definitions, and the ranking that chooses between definitions with the same name."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, TypeAlias, get_args

from pydantic import Field, PositiveInt

from ..errors import NotFound
from .authority import Layer, PermissionMode
from .base import ContentAddressed, JsonObject, Value, added
from .hooks import Hook
from .permission_rules import RuleText, parse_rule
from .tools import FOR_BACKGROUND_WORK, McpServer, ToolSpec
from .wording import WORDING, Wording

DefinitionSource: TypeAlias = Literal["built-in", "plugin", "user", "project", "flag", "policy"]
Effort: TypeAlias = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
Isolation: TypeAlias = Literal["worktree"]
# From the lowest rank to the highest.
SOURCES: tuple[DefinitionSource, ...] = get_args(DefinitionSource)

GENERAL_PURPOSE = "general-purpose"
MEMORY_TOOLS = ("MemoryRead", "MemoryWrite")


class Restrictions(Value):
    """The limits that a definition puts on an agent's tools and permissions.

    If `tools` is None, the agent keeps all the tools that it inherits. An empty list leaves it
    none.
    """

    tools: tuple[RuleText, ...] | None = None
    disallowed_tools: tuple[RuleText, ...] = ()
    permission_mode: PermissionMode | None = None
    sandbox: bool = False

    def layer(self, source: str, *also: str) -> Layer:
        """These restrictions as a permission layer, in which the tools in `also` are listed too.

        An agent that may start children also gets the tools to message, wait for and stop them.
        """
        delegates = any(parse_rule(rule).tool == "subagent" for rule in self.tools or ())
        managing = FOR_BACKGROUND_WORK if delegates else ()
        return Layer(
            source=source,
            mode=self.permission_mode or "bypassPermissions",
            deny=self.disallowed_tools,
            tools=None if self.tools is None else (*self.tools, *also, *managing),
            sandbox=self.sandbox,
        )


class Memory(Value):
    """Where an agent type keeps its notes between tasks.

    `folder` is the type's own folder. `snapshot` is a folder of the project from which `folder` may
    be filled. Both paths are absolute.
    """

    scope: Literal["user", "project", "local"]
    folder: str
    snapshot: str | None = None


class Skill(Value):
    """A named piece of instructions that a definition adds to an agent's prompt.

    If the skill has further files, `folder` is the real path of the folder that holds them.
    """

    name: str
    text: str
    folder: str | None = added(None)


class Definition(Restrictions):
    """An agent type. It needs no other file: its model alias is resolved and its skills are read.

    If `delegate` is set, it restricts the agent's children in place of the agent's own
    restrictions. Only a type that is written in Python has `own_tools` or an `output_schema`.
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
    model_settings: JsonObject = added({})
    own_tools: tuple[ToolSpec, ...] = added(())
    output_schema: JsonObject | None = added(None)

    @property
    def key(self) -> str:
        return self.name.casefold()

    @property
    def owner(self) -> str:
        """The `owner` of this type's own tools."""
        return f"type:{self.key}"

    def system_prompt(self, wording: Wording | None = None) -> str:
        """The type's instructions, as a request in this `wording` has them.

        Without `wording`, the text is one to show or to compare. It then leaves out where the
        skills' folders are, because that differs between machines.
        """
        where = wording.skill_folder if wording else ""
        wording = wording or WORDING
        skills = (
            wording.skill.format(name=each.name, text=each.text)
            + (where.format(folder=each.folder) if each.folder else "")
            for each in self.skills
        )
        memory = wording.memory if self.memory else ""
        return "\n\n".join(filter(None, (self.prompt, *skills, memory)))


class Roster(ContentAddressed):
    """The agent types of a tree, as they were when its root was opened."""

    definitions: tuple[Definition, ...]

    def named(self, name: str) -> Definition:
        for definition in self.definitions:
            if definition.key == name.casefold():
                return definition
        known = ", ".join(definition.name for definition in self.definitions) or "none"
        raise NotFound(f"there is no agent type {name[:100]!r}; there are: {known}")


class Ranking(NamedTuple):
    """The outcome of `rank`, with each list sorted by name.

    `shadowed` pairs each definition that lost with the definition that won.
    """

    active: tuple[Definition, ...]
    shadowed: tuple[tuple[Definition, Definition], ...]
    disabled: tuple[Definition, ...]


def rank(definitions: Iterable[Definition], disabled: Collection[str] = ()) -> Ranking:
    """Chooses one definition for each name: the first one from the highest source.

    If the winner is disabled, no agent type has that name.
    """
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
