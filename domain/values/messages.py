"""The messages of a conversation with a model, in a form that is independent of any vendor."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import JsonObject, Value, added
from .wording import WORDING, Wording

# For estimates. It holds for English and for code, and errs low for other scripts.
BYTES_PER_TOKEN = 4
# The mark that stands in a text in place of a secret.
REDACTED = "[REDACTED]"
_NEVER_TEXT = re.compile("image/(?!svg)|audio/|video/|application/pdf", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or a document, to include in a prompt or to return from a tool.

    `data` is the content of the file, and `media_type` is its MIME type, such as `"image/png"`.
    """

    data: bytes
    media_type: str


class Text(Value):
    """A piece of text in a message."""

    type: Literal["text"] = "text"
    text: str


class Media(Value):
    """An `Attachment` as it is stored, such as an image or a PDF file."""

    type: Literal["media"] = "media"
    media_type: str
    data: bytes

    def as_text(self) -> str | None:
        """The content of a text file, which must be redacted. Any other file gives None."""
        if b"\0" not in self.data and not _NEVER_TEXT.match(self.media_type):
            with suppress(UnicodeDecodeError):
                return self.data.decode()
        return None


class ToolCall(Value):
    """A model's request to call a tool.

    `arguments` is the model's raw text if that text was not a JSON object that can be stored.
    `redacted` is true if redaction changed the arguments.
    """

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: JsonObject | str
    redacted: bool = added(False)


class ToolResult(Value):
    """The result of a tool call, as the model reads it."""

    type: Literal["tool_result"] = "tool_result"
    call_id: str
    name: str
    text: str
    is_error: bool
    attachments: tuple[Media, ...] = added(())


class Opaque(Value):
    """A part that only its provider understands, such as signed reasoning. It is never edited."""

    type: Literal["opaque"] = "opaque"
    provider: str
    data: JsonObject


PromptPart: TypeAlias = Annotated[Text | Media, Field(discriminator="type")]
ResponsePart: TypeAlias = Annotated[Text | ToolCall | Opaque, Field(discriminator="type")]
Part: TypeAlias = Annotated[
    Text | Media | ToolCall | ToolResult | Opaque, Field(discriminator="type")
]


class Message(Value):
    """One message of a conversation.

    A `tool` message holds the results of every call in the `assistant` message before it.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        """The message's text parts and tool results, joined by line breaks."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))


def text_of(parts: tuple[Part, ...]) -> str:
    return "".join([part.text for part in parts if part.type == "text"])


def truncate(text: str, limit: int, wording: Wording = WORDING) -> str:
    """Shortens the text to at most `limit` bytes of UTF-8, and marks it if it was too long."""
    if len(text) * 4 <= limit or len(encoded := text.encode()) <= limit:
        return text
    mark = wording.cut_mark.format(bytes=len(encoded))
    return encoded[: max(0, limit - len(mark))].decode(errors="ignore") + mark
