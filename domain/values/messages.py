"""What is said to a model and by it, in parts that belong to no vendor."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import JsonObject, Value
from .wording import WORDING, Wording

# For estimates. It holds for English and for code, and errs low for other scripts.
BYTES_PER_TOKEN = 4


class Text(Value):
    type: Literal["text"] = "text"
    text: str


class Media(Value):
    type: Literal["media"] = "media"
    media_type: str
    data: bytes


class ToolCall(Value):
    """`arguments` is the model's raw text when that was not a JSON object we can store."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: JsonObject | str


class ToolResult(Value):
    type: Literal["tool_result"] = "tool_result"
    call_id: str
    name: str
    text: str
    is_error: bool


class Opaque(Value):
    """Something only its provider understands, such as signed reasoning. Never edited."""

    type: Literal["opaque"] = "opaque"
    provider: str
    data: JsonObject


PromptPart: TypeAlias = Annotated[Text | Media, Field(discriminator="type")]
ResponsePart: TypeAlias = Annotated[Text | ToolCall | Opaque, Field(discriminator="type")]
Part: TypeAlias = Annotated[
    Text | Media | ToolCall | ToolResult | Opaque, Field(discriminator="type")
]


class Message(Value):
    """A `tool` message holds the results of every call in the `assistant` message before it."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        """Its text and its tool results, one to a line."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))


def text_of(parts: tuple[Part, ...]) -> str:
    return "".join([part.text for part in parts if part.type == "text"])


def truncate(text: str, limit: int, wording: Wording = WORDING) -> str:
    """`text` in at most `limit` bytes of UTF-8, with a visible mark if some had to go."""
    if len(text) * 4 <= limit or len(encoded := text.encode()) <= limit:
        return text
    mark = wording.cut_mark.format(bytes=len(encoded))
    return encoded[: max(0, limit - len(mark))].decode(errors="ignore") + mark
