"""Lists the blocks of an Anthropic prompt in the order in which the model reads them."""

import json
from dataclasses import dataclass

from .values import Json

# The models that bind thinking blocks to their conversation. They also refuse a prefilled answer.
RECENT_MODELS = (
    "claude-fable-5-1",
    "claude-fable-5-2",
    "claude-haiku-5-5",
    "claude-mythos-5-2",
    "claude-opus-5-5",
    "claude-sonnet-5-5",
)


@dataclass(frozen=True)
class Block:
    """A tool definition, a block of the system prompt or a block of a message.

    `path` is the block's place in the request, as in `messages.1.content.0`. `role` is empty for a
    block that is not in a message.
    """

    path: str
    role: str
    value: Json

    @property
    def is_thinking(self) -> bool:
        return self.value.get("type") in ("thinking", "redacted_thinking")

    @property
    def parts(self) -> list[Json]:
        """The blocks inside this block, if it is a tool result, and then the block itself."""
        inner = self.value.get("content")
        return [*(inner if isinstance(inner, list) else ()), self.value]

    @property
    def text(self) -> str:
        """The block as the model reads it. A cache mark is not a part of the prompt."""
        return self.role + json.dumps(without_marks(self.value), ensure_ascii=False)


def without_marks(block: Json) -> Json:
    plain = {key: value for key, value in block.items() if key != "cache_control"}
    if isinstance(plain.get("content"), list):
        plain["content"] = [without_marks(inner) for inner in plain["content"]]
    return plain


def as_blocks(content: str | list[Json] | None) -> list[Json]:
    if not content:
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_blocks(body: Json) -> list[Block]:
    """Returns the blocks of a request: the tools, then the system prompt, then the messages."""
    blocks = [Block(f"tools.{at}", "", tool) for at, tool in enumerate(body.get("tools", ()))]
    for at, value in enumerate(as_blocks(body.get("system"))):
        blocks.append(Block(f"system.{at}", "", value))
    for number, message in enumerate(body["messages"]):
        for at, value in enumerate(as_blocks(message.get("content"))):
            blocks.append(Block(f"messages.{number}.content.{at}", message["role"], value))
    return blocks


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
