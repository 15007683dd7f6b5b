"""Folds an agent's events into its conversation: exactly the messages that its model is sent."""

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
from .framing import as_summary, render_message, render_result

# `history(stream, after, until)` gives a stream's events after one version and up to another.
History = Callable[[str, int, int], Iterable[e.DomainEvent]]

# The estimated size of an image or a document, used until the model reports a token count.
MEDIA_TOKENS = 1_500

# These common events are passed over at once.
_LEAVES_IT_UNCHANGED = frozenset(
    {e.AgentSpawned, e.AgentDescribed, e.ChildAdded, e.RunStarted, e.RunEnded, e.TurnEnded}
    | {e.ModelRequested, e.ToolStarted}
)
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Conversation:
    """The messages of one agent's conversation, built by applying the agent's events in order.

    `messages` is append-only, so the number of messages is enough to identify a request. For that
    reason, `apply` does not replace messages when it sees a `context.replaced` event. The caller
    loads a new `Conversation` instead, which starts with the summary in `replaced`.
    """

    def __init__(
        self,
        wording: Wording,
        replaced: e.ContextReplaced | None = None,
        history: History | None = None,
    ) -> None:
        self.wording = wording
        self.messages: list[Message] = []
        # For each message, this holds the version of the event that completed the message.
        self.origins: list[int] = []
        self.replaced, self.version, self.turn_began = replaced, 0, 0
        # The next messages are skipped, up to this number, because the summary covers them.
        self._to_skip = 0
        if replaced:
            self.add(Message(role="user", parts=(as_summary(replaced.summary, wording),)))
            self.version, self._to_skip = replaced.upto, replaced.plus
        # This holds the model's latest token count, and the number of messages that it covered.
        self.counted = 0, 0
        # The index of the first steering message that the model has not responded to, if any.
        self.steered_from: int | None = None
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
        if type(event) in _LEAVES_IT_UNCHANGED:
            return
        if type(event) is e.MessageAccepted:
            self._unread[event.id] = event
        elif type(event) is e.TurnStarted or type(event) is e.MessageRead:
            self.turn_began = self.version if type(event) is e.TurnStarted else self.turn_began
            for message in event.read:
                self.read(message)
        elif type(event) is e.ResourceReady and event.note:
            self._note = event.note
        elif type(event) is e.ModelResponded:
            self._add_response(event.parts)
            self.steered_from = None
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
        """Appends a message, unless the summary already covers that message."""
        if self._to_skip:
            self._to_skip -= 1
        else:
            self.messages.append(message)
            self.origins.append(self.version)

    def read(self, message_id: str) -> None:
        """Appends a message from the inbox. A request to resume may have nothing to say."""
        accepted = self._take(message_id)
        if accepted.steers and self.steered_from is None and not self._to_skip:
            self.steered_from = len(self.messages)
        if (message := self._user_message(accepted)).parts:
            self.add(message)

    def inherit(self, seed: "Conversation") -> None:
        """Starts a fork's conversation with the messages of its parent's conversation, `seed`.

        The parent's unread messages are not inherited.
        """
        if self.replaced is None:
            self._digest, self._digested = seed._digest.copy(), seed._digested
            self.counted = seed.counted
        taken = seed.messages[self._to_skip :]
        self._to_skip -= len(seed.messages) - len(taken)
        self.messages += taken
        self.origins += [1] * len(taken)
        self._call_ids = seed._call_ids.copy()

    def ends(self) -> list[int]:
        """Returns running totals: item `n` estimates the tokens in the first `n` messages."""
        for message in self.messages[len(self._ends) - 1 :]:
            self._ends.append(self._ends[-1] + sum(map(_tokens, message.parts)))
        return self._ends

    def fingerprint(self, toolset: Toolset) -> str:
        """Returns a hash of the whole request: the toolset and all the messages.

        The hash is incremental, so each call processes only the messages added since the last call.
        """
        for message in self.messages[self._digested :]:
            self._digest.update(message.__pydantic_serializer__.to_json(message))
        self._digested = len(self.messages)
        return sha256(toolset.digest + self._digest.digest()).hexdigest()[:32]

    def _user_message(self, message: e.MessageAccepted) -> Message:
        """Renders a message that the agent reads, after any pending resource note and preface."""
        before = [Text(text=text) for text in (self._note, message.preface) if text]
        self._note = None
        return Message(role="user", parts=(*before, *render_message(message, self.wording)))

    def _take(self, message_id: str) -> e.MessageAccepted:
        """Removes an unread message and returns the event that accepted it."""
        if message_id in self._unread:
            return self._unread.pop(message_id)
        # The message was accepted before the point where the summary ends, so this conversation has
        # not seen its event.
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
        # Model vendors reject an assistant message that is empty or contains only reasoning.
        if any(part.type != "opaque" for part in parts):
            self.add(Message(role="assistant", parts=tuple(parts)))

    def _well_formed(self, call: ToolCall) -> ToolCall:
        """Returns the call with a unique id, and a name that all vendors accept in a request."""
        call_id, serial = call.id, len(self._call_ids)
        while call_id in self._call_ids or not _CALL_ID.fullmatch(call_id):
            call_id, serial = f"call_{serial}", serial + 1
        self._call_ids.add(call_id)
        name = _NOT_IN_A_NAME.sub("_", call.name)[:64] or "unnamed"
        if (call_id, name) == (call.id, call.name):
            return call
        return ToolCall(id=call_id, name=name, arguments=call.arguments)

    def _add_result(self, event: e.ToolFinished) -> None:
        """Records a tool result, and adds the step's results in call order once all are in."""
        call = self._calls[event.call]
        self._results[event.call] = ToolResult(
            call_id=call.id,
            name=call.name,
            text=render_result(event, self.wording),
            is_error=event.outcome != "ok",
            attachments=event.attachments,
        )
        if len(self._results) == len(self._calls):
            results = tuple([self._results[index] for index in range(len(self._calls))])
            self.add(Message(role="tool", parts=results))


def load_conversation(
    history: History, wording: Wording, stream: str, until: int, replaced_at: int = 0
) -> Conversation:
    """Builds an agent's conversation from its events up to the version `until`.

    A fork's conversation starts with the messages that it inherited. If `replaced_at` is the
    version of a `context.replaced` event, the conversation starts with that event's summary
    instead.
    """
    replaced = _summary_at(history, stream, replaced_at) if replaced_at else None
    conversation = Conversation(wording, replaced, history)
    for event in history(stream, conversation.version, until):
        if type(event) is e.AgentSpawned and event.seed:
            conversation.inherit(load_seed(history, wording, event.seed))
        conversation.apply(event)
    return conversation


def load_seed(history: History, wording: Wording, seed: e.Seed) -> Conversation:
    """Builds the conversation that a fork, or an attempt that resumes a child, starts with."""
    conversation = load_conversation(history, wording, seed.stream, seed.version, seed.replaced_at)
    for message_id in seed.unread:
        conversation.read(message_id)
    return conversation


def _summary_at(history: History, stream: str, version: int) -> e.ContextReplaced:
    [replaced] = history(stream, version - 1, version)
    if not isinstance(replaced, e.ContextReplaced):
        raise Damaged(f"event {version} of agent {stream} is not the summary that it should be")
    return replaced


def _tokens(part: Part) -> int:
    if part.type == "media":
        return MEDIA_TOKENS
    if part.type == "tool_result" and part.attachments:
        return len(part.text.encode()) // BYTES_PER_TOKEN + MEDIA_TOKENS * len(part.attachments)
    return len(part.__pydantic_serializer__.to_json(part)) // BYTES_PER_TOKEN
