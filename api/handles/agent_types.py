"""Defines `AgentType`, which is an agent definition that is written in Python."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import UnionType
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from ..adapters.models.connect import ModelLike
from ..domain.values.authority import PermissionMode
from ..domain.values.definitions import Effort, Isolation
from .arguments import ToolLike

T = TypeVar("T", default=Any, covariant=True)


@dataclass(frozen=True, eq=False)
class AgentType(Generic[T]):
    """A kind of agent that a model or your program can start. Pass it in `open(definitions=)`.

    - `description` tells a model when to choose this type, and `instructions` is its system prompt.
    - `tools` lists all the tools that it has. A function is its own tool, which its parent need not
      have. A string is a rule that selects among the parent's tools. Without `tools`, it has all of
      the parent's tools.
    - `output_type` is a type that pydantic can validate, or a JSON Schema. The agent must end with
      such a value, which its parent gets as the result.
    - `model` is a model's name, an alias from `[models]` or a model object.

    The other arguments mean what the fields of a definition file do, and take the same values as
    YAML would give. `open` raises `InvalidInput` for a value that a file would lose.
    """

    name: str
    _: KW_ONLY
    description: str
    instructions: str = ""
    tools: Sequence[ToolLike] | None = None
    output_type: type[T] | UnionType | Mapping[str, Any] | None = None
    model: ModelLike | None = None
    model_settings: Mapping[str, Any] | None = None
    disallowed_tools: Sequence[str] | None = None
    permission_mode: PermissionMode | None = None
    sandbox: bool = False
    delegate: Mapping[str, Any] | None = None
    effort: Effort | None = None
    max_turns: int | None = None
    mcp_servers: Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None
    required_mcp_servers: Sequence[str] | None = None
    hooks: Mapping[str, Any] | None = None
    skills: Sequence[str] | None = None
    initial_prompt: str | None = None
    memory: Literal["user", "project", "local"] | None = None
    background: bool = False
    isolation: Isolation | None = None
    color: str | None = None
    disabled: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.tools, Iterator):  # The tools are read more than once.
            object.__setattr__(self, "tools", tuple(self.tools))


def type_name(agent_type: "str | AgentType[Any] | None") -> str | None:
    return agent_type.name if isinstance(agent_type, AgentType) else agent_type
