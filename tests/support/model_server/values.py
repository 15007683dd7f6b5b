"""The answers that a test scripts for the model server, and the requests that it can inspect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A tool call. If `arguments` is a string, it is streamed unchanged and may be invalid JSON."""

    name: str
    arguments: Json | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    """A response for the server to stream.

    `input_tokens` includes `cached_tokens` and `cache_write_tokens`, and `hour_write_tokens` is the
    part of the writes that is kept for an hour. A server that counts tokens replaces all four. If
    `input_tokens` is None, the usage is left out, as local servers may do.

    An empty `reasoning` is a signed thought whose text is withheld. For `thinking_seconds`, the
    server sends only keep-alives, inside the thought if there is one.

    `stop_reason` is a stop reason in the vendor's own words, and overrides `finish`. `model` is the
    model name to report in place of the requested name.

    `then` replaces the normal end of the stream, after the content: "drop" breaks the connection,
    "end" finishes the HTTP body, "error" sends an error event, and "hang" sends nothing until the
    client disconnects. `error` ends the stream with this error object, such as
    `{"type": "overloaded_error", "message": "Overloaded"}`, inside the API's event for a failure.
    """

    content: str | Sequence[str | Call] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    reasoning: str | None = None
    input_tokens: int | None = 10
    cached_tokens: int = 0
    output_tokens: int = 5
    then: Literal["drop", "end", "error", "hang"] | None = None
    error: Json | None = None
    stop_reason: str | None = None
    model: str | None = None
    thinking_seconds: float = 0
    cache_write_tokens: int = 0
    hour_write_tokens: int = 0


@dataclass(frozen=True)
class Failure:
    """An HTTP error for the server to send in place of a response.

    `code` and `type` go into the vendor's error object. By default the type follows from the
    status. `body` replaces the whole body, for a server that has its own format.
    """

    status: int
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)
    code: str | None = None
    type: str | None = None
    body: Json | None = None


@dataclass(frozen=True)
class InputTokens:
    """The size of a prompt. `total` includes the tokens that are `read` from the cache and those
    that are `written` to it. `written_for_an_hour` is a part of `written`.
    """

    total: int
    read: int = 0
    written: int = 0
    written_for_an_hour: int = 0


@dataclass
class Item:
    """One part of a conversation: a user's text block, a tool result or a whole assistant turn."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    call_id: str | None = None


@dataclass(frozen=True)
class Seen:
    """A request that the server received, in a form that is the same for all three APIs.

    The names in `headers` are in lower case. `tokens` is None unless the server counts tokens.
    `dropped_thinking` has the paths of the stale thinking blocks that the request let the server
    drop.
    """

    protocol: str
    body: Json = field(repr=False)
    instructions: str
    tools: list[str]
    messages: list[Item]
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tokens: InputTokens | None = None
    dropped_thinking: Sequence[str] = ()

    @property
    def api_key(self) -> str:
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key", bearer)

    @property
    def step(self) -> int:
        return sum(item.role == "assistant" for item in self.messages)

    @property
    def prompt(self) -> str:
        return next((item.text for item in self.messages if item.role == "user"), "")


@dataclass(frozen=True)
class Refusal:
    """A malformed request that the server refused, with the reason."""

    reason: str
    body: bytes


Answer = str | Sequence[str | Call] | Reply | Failure


class Malformed(Exception):
    """A request that the vendor would refuse. `failure` is the vendor's answer."""

    def __init__(self, reason: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(reason)
        self.failure = Failure(status, reason, code=code)


def require(condition: object, reason: str, status: int = 400, code: str | None = None) -> None:
    if not condition:
        raise Malformed(reason, status, code)


def signature(reasoning: str) -> str:
    """Returns the signature for a reasoning text, which the client must send back unchanged."""
    return sha256(reasoning.encode(errors="surrogatepass")).hexdigest()
