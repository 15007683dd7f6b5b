"""The transcript: exactly the messages that an agent's model is sent."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256

from ...domain import events as e
from ...domain.decisions.toolsets import Toolset
from ...domain.errors import Damaged
from ...domain.ids import split_message_id
from ...domain.values.messages import (
    BYTES_PER_TOKEN,
    Message,
    Part,
    ResponsePart,
    Text,
    ToolCall,
    ToolResult,
)
from ...domain.values.wording import Wording
from .framing import as_summary, render_message

# The events of a stream after one version, up to another.
History = Callable[[str, int, int], Iterable[e.DomainEvent]]

# What an image or a document is taken to cost, until the model has counted it.
MEDIA_TOKENS = 1_500

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Conversation:
    """`messages` only ever grows, so a request can be held as its length.

    A replacement is therefore not folded: the conversation is loaded anew, from its summary on.
    """

    def __init__(
        self,
        wording: Wording,
        replaced: e.ContextReplaced | None = None,
        history: History | None = None,
    ) -> None:
        self.wording = wording
        self.messages: list[Message] = []
        # For each message, the version that completed it.
        self.origins: list[int] = []
        self.replaced, self.version, self.turn_began = replaced, 0, 0
        self._to_skip = 0
        if replaced:
            self.add(Message(role="user", parts=(as_summary(replaced.summary, wording),)))
            self.version, self._to_skip = replaced.upto, replaced.plus
        # The tokens that the model last counted, and how many messages those were of.
        self.counted = 0, 0
        self._history = history
        self._unread: dict[str, e.MessageAccepted] = {}
        self._calls: list[ToolCall] = []
        self._results: dict[int, ToolResult] = {}
        self._call_ids: set[str] = set()
        self._note: str | None = None
        self._digest = sha256()
        self._digested = 0
        self._ends = [0]

    def apply(self, event: e.DomainEvent) -> None:
        self.version += 1
        if type(event) is e.MessageAccepted:
            self._unread[event.id] = event
        elif type(event) is e.TurnStarted or type(event) is e.MessageRead:
            self.turn_began = self.version if type(event) is e.TurnStarted else self.turn_began
            for message in event.read:
                self.add(self._user_message(self._take(message)))
        elif type(event) is e.ResourceReady and event.note:
            self._note = event.note
        elif type(event) is e.ModelResponded:
            self._add_response(event.parts)
            self.counted = event.usage.total_tokens, len(self.messages)
        elif type(event) is e.ContextReplaced or type(event) is e.PresetChanged:
            self.counted = 0, 0
        elif type(event) is e.ToolFinished:
            self._drop(event.read)
            self._add_result(event)
        elif type(event) is e.AgentStopped or type(event) is e.TeammateLeft:
            self._drop(event.discarded)
        elif type(event) is e.ProviderProgressed and event.part:
            self.add(Message(role="assistant", parts=(event.part,)))
        elif type(event) is e.ProviderAsked:
            self._add_response([ToolCall(id="", name=event.name, arguments=event.arguments)])
        elif type(event) is e.ProviderFinished and event.stop_reason == "completed" and event.text:
            self.add(Message(role="assistant", parts=(Text(text=event.text),)))

    def add(self, message: Message) -> None:
        if self._to_skip:
            self._to_skip -= 1
        else:
            self.messages.append(message)
            self.origins.append(self.version)

    def inherit(self, seed: "Conversation") -> None:
        """A fork's header brings its parent's messages, and not its inbox."""
        if self.replaced is None:
            self._digest, self._digested = seed._digest.copy(), seed._digested
            self.counted = seed.counted
        taken = seed.messages[self._to_skip :]
        self._to_skip -= len(seed.messages) - len(taken)
        self.messages += taken
        self.origins += [1] * len(taken)
        self._call_ids = seed._call_ids.copy()

    def ends(self) -> list[int]:
        """An estimate of the tokens in the first 0, 1, 2 and more messages."""
        for message in self.messages[len(self._ends) - 1 :]:
            self._ends.append(self._ends[-1] + sum(map(_tokens, message.parts)))
        return self._ends

    def fingerprint(self, toolset: Toolset) -> str:
        """Of the whole request, at the cost of the messages added since the last one."""
        for message in self.messages[self._digested :]:
            self._digest.update(message.__pydantic_serializer__.to_json(message))
        self._digested = len(self.messages)
        return sha256(toolset.digest + self._digest.digest()).hexdigest()[:32]

    def _user_message(self, message: e.MessageAccepted) -> Message:
        before = [Text(text=text) for text in (self._note, message.preface) if text]
        self._note = None
        return Message(role="user", parts=(*before, *render_message(message, self.wording)))

    def _take(self, message_id: str) -> e.MessageAccepted:
        if message_id in self._unread:
            return self._unread.pop(message_id)
        # It was already waiting in the inbox at the point where the summary ends.
        stream, version = split_message_id(message_id)
        for event in self._history(stream, version - 1, version) if self._history else ():
            if isinstance(event, e.MessageAccepted):
                return event
        raise Damaged(f"message {message_id} was read without having been accepted")

    def _drop(self, message_ids: tuple[str, ...]) -> None:
        for message_id in message_ids:
            self._unread.pop(message_id, None)

    def _add_response(self, response: Iterable[ResponsePart]) -> None:
        parts: list[Part] = []
        self._calls, self._results = [], {}
        for part in response:
            if part.type == "tool_call":
                self._calls.append(self._well_formed(part))
                parts.append(self._calls[-1])
            elif part.type == "opaque" or part.text.strip():
                parts.append(part)
        # Vendors refuse an assistant message with nothing in it, or with nothing but reasoning.
        if any(part.type != "opaque" for part in parts):
            self.add(Message(role="assistant", parts=tuple(parts)))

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
            self.add(Message(role="tool", parts=results))


def load_conversation(
    history: History, wording: Wording, stream: str, until: int, replaced_at: int = 0
) -> Conversation:
    """Folds an agent's events up to a version, after those of the agent it was forked from.

    Given the version of a `context.replaced`, it begins with that summary instead.
    """
    replaced = _summary_at(history, stream, replaced_at) if replaced_at else None
    conversation = Conversation(wording, replaced, history)
    for event in history(stream, conversation.version, until):
        if type(event) is e.AgentSpawned and event.seed:
            conversation.inherit(load_seed(history, wording, event.seed))
        conversation.apply(event)
    return conversation


def load_seed(history: History, wording: Wording, seed: e.Seed) -> Conversation:
    return load_conversation(history, wording, seed.stream, seed.version, seed.replaced_at)


def _summary_at(history: History, stream: str, version: int) -> e.ContextReplaced:
    [replaced] = history(stream, version - 1, version)
    if not isinstance(replaced, e.ContextReplaced):
        raise Damaged(f"event {version} of agent {stream} is not the summary that it should be")
    return replaced


def _tokens(part: Part) -> int:
    if part.type == "media":
        return MEDIA_TOKENS
    return len(part.__pydantic_serializer__.to_json(part)) // BYTES_PER_TOKEN
