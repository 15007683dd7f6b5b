"""The transcript: exactly the messages that an agent's model is sent."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256

from ..domain import events as e
from ..domain.messages import (
    Message,
    Part,
    ResponsePart,
    Text,
    ToolCall,
    ToolResult,
)
from ..domain.offers import Offer
from .framing import as_told

# The events of a stream up to a version.
History = Callable[[str, int], Iterable[e.Event]]

# Raised whenever the same events would give another request, so that old ones can still be checked.
RENDERER = 1

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Conversation:
    """`messages` only ever grows, so a request can be held as its length."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.unread: dict[str, e.MessageAccepted] = {}
        self._calls: list[ToolCall] = []
        self._results: dict[int, ToolResult] = {}
        self._call_ids: set[str] = set()
        self._note: str | None = None
        self._digest = sha256()
        self._digested = 0

    def apply(self, event: e.Event) -> None:
        if type(event) is e.MessageAccepted:
            self.unread[event.id] = event
        elif type(event) is e.TurnStarted or type(event) is e.MessageRead:
            self.messages += [self._as_read(self.unread.pop(message)) for message in event.read]
        elif type(event) is e.ResourceReady and event.note:
            self._note = event.note
        elif type(event) is e.ModelResponded:
            self._add_response(event.parts)
        elif type(event) is e.ToolFinished:
            self._drop(event.read)
            self._add_result(event)
        elif type(event) is e.AgentStopped or type(event) is e.TeammateLeft:
            self._drop(event.discarded)
        elif type(event) is e.ProviderProgressed and event.part:
            self.messages.append(Message(role="assistant", parts=(event.part,)))
        elif type(event) is e.ProviderAsked:
            self._add_response([ToolCall(id="", name=event.name, arguments=event.arguments)])
        elif type(event) is e.ProviderFinished and event.stop_reason == "completed":
            answer = Message(role="assistant", parts=(Text(text=event.text),))
            self.messages += [answer] if event.text else []

    def forked(self) -> "Conversation":
        """A copy of the messages, without the inbox."""
        fork = Conversation()
        fork.messages, fork._call_ids = self.messages.copy(), self._call_ids.copy()
        fork._digest, fork._digested = self._digest.copy(), self._digested
        return fork

    def fingerprint(self, offer: Offer) -> str:
        """Of the whole request, at the cost of the messages added since the last one."""
        for message in self.messages[self._digested :]:
            self._digest.update(message.__pydantic_serializer__.to_json(message))
        self._digested = len(self.messages)
        return sha256(offer.digest + self._digest.digest()).hexdigest()[:32]

    def _as_read(self, message: e.MessageAccepted) -> Message:
        before = [Text(text=text) for text in (self._note, message.preface) if text]
        self._note = None
        return Message(role="user", parts=(*before, *as_told(message)))

    def _drop(self, message_ids: tuple[str, ...]) -> None:
        for message_id in message_ids:
            del self.unread[message_id]

    def _add_response(self, said: Iterable[ResponsePart]) -> None:
        parts: list[Part] = []
        self._calls, self._results = [], {}
        for part in said:
            if part.type == "tool_call":
                self._calls.append(self._well_formed(part))
                parts.append(self._calls[-1])
            elif part.type == "opaque" or part.text.strip():
                parts.append(part)
        # Vendors refuse an assistant message with nothing in it, or with nothing but reasoning.
        if any(part.type != "opaque" for part in parts):
            self.messages.append(Message(role="assistant", parts=tuple(parts)))

    def _well_formed(self, call: ToolCall) -> ToolCall:
        """The call under an id that is used once, and a name that every vendor takes back."""
        call_id, serial = call.id, len(self._call_ids)
        while call_id in self._call_ids or not _CALL_ID.fullmatch(call_id):
            call_id, serial = f"call_{serial}", serial + 1
        self._call_ids.add(call_id)
        name = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"
        if (call_id, name) == (call.id, call.name):
            return call
        return ToolCall(id=call_id, name=name, arguments=call.arguments)

    def _add_result(self, event: e.ToolFinished) -> None:
        call = self._calls[event.call]
        self._results[event.call] = ToolResult(
            call_id=call.id, name=call.name, text=event.text, is_error=event.outcome != "ok"
        )
        if len(self._results) == len(self._calls):
            results = tuple([self._results[index] for index in range(len(self._calls))])
            self.messages.append(Message(role="tool", parts=results))


def load_conversation(history: History, stream: str, until: int) -> Conversation:
    """Folds an agent's events up to a version, after those of the agent it was forked from."""
    conversation = Conversation()
    for event in history(stream, until):
        if type(event) is e.AgentSpawned and event.seed:
            conversation = load_conversation(
                history, event.seed.stream, event.seed.version
            ).forked()
        conversation.apply(event)
    return conversation
