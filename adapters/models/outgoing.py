"""Works out what one endpoint is sent for a request.

**Stale reasoning.** Recent Claude models bind each thinking block to everything that came before
it, and refuse the block after any change to that: a summary, a persona, another tool list. So each
`Opaque` part stores a digest of the request that it answered, its *binding*. For such a model, a
part is sent back only while the messages before it still give the same digest. The digest is in the
log, so this needs no memory, and reasoning from after the change is kept.
"""

from collections.abc import Container
from dataclasses import dataclass, field
from hashlib import sha256

from pydantic_core import to_json

from ...domain.values.base import JsonObject
from ...domain.values.messages import BYTES_PER_TOKEN, Media, Message, Opaque, Part, Text
from ...domain.values.model_calls import Request
from ...projections.conversation.fold import MEDIA_TOKENS
from .digests import digest
from .tool_lists import ToolList
from .tool_schemas import renamed

BINDING = "retinue_binding"
# The id under which a server's refusal of cache marks is remembered.
CACHE_MARKS = "cache marks"
STALE_REASONING = "Earlier reasoning was left out, because the server would no longer accept it."


@dataclass(slots=True)
class Outgoing:
    """A request as one endpoint is sent it, with the digests and sizes of its prefixes.

    Item `n` of `digests` and of `sizes` covers the first `n` messages, without their reasoning.
    Sizes are in bytes. `attachments` and `reasoning` hold the ids of the parts that are sent.
    `uses_cache` says whether Retinue places the marks for the prompt cache.
    """

    request: Request
    settings: JsonObject
    instructions: str
    tools: ToolList
    attachments: dict[str, Media]
    adjustments: list[str]
    uses_cache: bool
    messages: list[Message] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=lambda: [""])
    sizes: list[int] = field(default_factory=lambda: [0])
    tools_digest: str = field(init=False)
    tools_size: int = field(init=False)
    # These two cover the tools and the instructions.
    head_digest: str = field(init=False)
    head_size: int = field(init=False)

    def __post_init__(self) -> None:
        self.tools_digest = digest([tool.id for tool in self.tools.offered])
        self.tools_size = sum(tool.size for tool in self.tools.offered)
        self.head_digest = digest(self.tools_digest, self.instructions)
        self.head_size = self.tools_size + len(self.instructions.encode())

    @property
    def size(self) -> int:
        return self.head_size + self.sizes[-1]

    @property
    def tokens(self) -> int:
        """An estimate of the request's tokens."""
        return self.size // BYTES_PER_TOKEN

    @property
    def last_answer(self) -> int | None:
        """The index of the model's latest message, which is the length of the previous request."""
        indexes = reversed(range(len(self.messages)))
        return next((at for at in indexes if self.messages[at].role == "assistant"), None)

    @property
    def follows_a_failure(self) -> bool:
        """Whether the last message is a prompt, and the message before it got no answer."""
        roles = [message.role for message in self.messages[-2:]]
        return roles in (["user", "user"], ["tool", "user"])

    def binding(self, model_name: str) -> str:
        """Returns the binding of reasoning that follows the messages added so far."""
        return digest(model_name, self.head_digest, self.digests[-1], len(self.reasoning))

    def add_messages(
        self,
        messages: list[Message],
        origins: Container[str],
        bound_to: str | None,
        refused: Container[str],
    ) -> None:
        """Adds the conversation, with the reasoning that the endpoint can still read.

        `origins` holds the values of `Opaque.provider` that are the endpoint's own. `bound_to` is
        the model's name if the model binds its reasoning.
        """
        sent_keys = {t.spec.name: t.sent_keys for t in self.tools.offered if t.sent_keys}
        state, size = sha256(), 0
        for message in messages:
            parts: list[Part] = []
            state.update(message.role.encode())
            for part in message.parts:
                if part.type == "opaque":
                    if part.provider in origins and self._keeps(part, bound_to, refused):
                        parts.append(part)
                    continue
                if part.type == "media":
                    state.update(part.data)
                    size += MEDIA_TOKENS * BYTES_PER_TOKEN
                else:
                    state.update(encoded := part.__pydantic_serializer__.to_json(part))
                    size += len(encoded)
                if (
                    part.type == "tool_call"
                    and part.name in sent_keys
                    and isinstance(part.arguments, dict)
                ):
                    arguments = renamed(part.arguments, sent_keys[part.name])
                    part = part.model_copy(update={"arguments": arguments})
                parts.append(part)
            if sent_keys or len(parts) < len(message.parts):
                message = message.model_copy(update={"parts": tuple(parts)})
            self.messages.append(message)
            self.digests.append(state.hexdigest())
            self.sizes.append(size)

    def _keeps(self, part: Opaque, bound_to: str | None, refused: Container[str]) -> bool:
        key = digest(self.head_digest, self.digests[-1], to_json(part.data))
        # Earlier releases stored no binding. Such a part is sent until the server objects to it.
        stale = bound_to and part.data.get(BINDING) not in (None, self.binding(bound_to))
        if stale or key in refused:
            self.adjustments.append(STALE_REASONING)
            return False
        self.reasoning.append(key)
        return True


def shortened(message: Message, size: int) -> Message:
    """Cuts the middle out of a summary's request, whose start and end say what is wanted."""
    text, half = message.text.encode(), size // 2
    if len(text) <= size:
        return message
    cut = b"%s\n[...]\n%s" % (text[:half], text[-half:])
    return Message(role=message.role, parts=(Text(text=cut.decode(errors="ignore")),))
