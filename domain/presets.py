"""The frozen prompt, model, tools and rules that an agent runs under."""

from functools import cached_property
from hashlib import sha256
from typing import Any, Literal, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt

from .tools import ToolSpec
from .values import JsonObject, Value

BackgroundMode: TypeAlias = Literal["continuable", "one-shot"]
MIB = 1024 * 1024


class Limits(Value):
    """Bounds on input and on effort. Input past one is refused by that limit's name."""

    message_bytes: PositiveInt = 4 * MIB
    attachment_bytes: PositiveInt = 20 * MIB
    tool_output_bytes: int = Field(default=MIB // 4, ge=256)
    # pydantic reads JSON at most 200 deep, and an event wraps the value in a few more levels.
    json_depth: int = Field(default=64, ge=1, le=180)
    unread_messages: PositiveInt = 10_000
    steps_per_turn: PositiveInt = 200
    model_attempts: PositiveInt = 4
    model_silence_seconds: float = Field(default=300, gt=0)
    recoveries: PositiveInt = 5


class Preset(Value):
    """Stored once per tree and named by its content. It holds no secret's value."""

    model: str | None = None
    instructions: str = ""
    persona: str = ""
    tools: tuple[ToolSpec, ...] = ()
    workspace: str | None = None
    metadata: JsonObject = Field(default_factory=dict)
    max_depth: NonNegativeInt = 3
    background_mode: BackgroundMode = "continuable"
    limits: Limits = Limits()

    @cached_property
    def id(self) -> str:
        return sha256(self.model_dump_json().encode()).hexdigest()[:20]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preset) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @cached_property
    def system_prompt(self) -> str:
        return "\n\n".join(filter(None, (self.instructions, self.persona)))

    def but(self, **changes: Any) -> "Preset":
        """This preset with some fields changed. A change of None keeps the field as it is."""
        changes = {
            name: value
            for name, value in changes.items()
            if value is not None and value != getattr(self, name)
        }
        if not changes:
            return self
        return Preset(**{name: getattr(self, name) for name in Preset.model_fields} | changes)
