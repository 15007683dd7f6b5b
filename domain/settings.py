"""What a program says about a root when it opens it."""

from collections import Counter

from pydantic import NonNegativeInt

from . import agent_tools
from .errors import InvalidInput
from .presets import BackgroundMode, Limits, Preset
from .tools import ToolSpec
from .values import JsonObject, Value


class Settings(Value):
    """Whatever is None stays as it was stored, or takes its default in a new root."""

    model: str | None = None
    instructions: str | None = None
    tools: tuple[ToolSpec, ...] | None = None
    tool_names: dict[str, str] | None = None
    workspace: str | None = None
    metadata: JsonObject | None = None
    max_depth: NonNegativeInt | None = None
    background_mode: BackgroundMode | None = None
    limits: Limits | None = None

    def applied_to(self, stored: Preset | None) -> Preset:
        preset = stored or Preset(tools=agent_tools.specs({}))
        ours = tuple(spec for spec in preset.tools if spec.builtin in agent_tools.BUILTINS)
        theirs = tuple(spec for spec in preset.tools if spec.builtin not in agent_tools.BUILTINS)
        tools = (
            *(theirs if self.tools is None else self.tools),
            *(ours if self.tool_names is None else agent_tools.specs(self.tool_names)),
        )
        if twice := [name for name, n in Counter(spec.name for spec in tools).items() if n > 1]:
            raise InvalidInput(f"two tools are named {twice[0]}; rename one of them")
        return preset.but(
            tools=tools,
            **{name: value for name, value in self if name not in ("tools", "tool_names")},
        )
