"""Decides when to summarise a conversation and where to cut it, and builds the summary request.

Sizes are in tokens. `window` is the size of the model's context, and `room` is the part of the
window that is left for messages after the instructions and the tools.
"""

from bisect import bisect_left, bisect_right
from html import escape

from pydantic_core import to_json

from ...domain.decisions.toolsets import Toolset
from ...domain.events import Cut
from ...domain.values.messages import BYTES_PER_TOKEN, Message, Part, Text, truncate
from ...domain.values.wording import Wording
from .fold import Conversation

# These are fractions of the room. A summary is due when the messages fill `FULL`. One summary
# covers up to `INSTALMENT`, and about `KEPT` of the newest messages stay as they are.
FULL, INSTALMENT, KEPT = 0.75, 0.6, 0.25
SMALLEST_ROOM = 400
LONGEST_SUMMARY_WORDS = 2_000


def size(conversation: Conversation, toolset: Toolset) -> int:
    """Estimates the size of the next request.

    The result is the larger of two figures: Retinue's own estimate of the whole request, and the
    model's latest count plus an estimate of the messages added since.
    """
    ends, (counted, length) = conversation.ends(), conversation.counted
    return max(toolset.tokens + ends[-1], counted + ends[-1] - ends[length])


def plan(conversation: Conversation, toolset: Toolset, window: int, *, refused: bool) -> Cut | None:
    """Chooses the cut before which messages are to be replaced by a summary.

    Returns None if the request still fits well, or if there is nothing that a summary could
    replace. `refused` means that the server rejected the request as too long. In that case, the
    summary may also replace the attachments of the current turn.
    """
    room = window - toolset.tokens
    if room < SMALLEST_ROOM or size(conversation, toolset) < toolset.tokens + FULL * room:
        return None
    messages, ends = conversation.messages, conversation.ends()
    last = len(messages) - 1 if refused else _first_to_keep(conversation)
    cuts = [
        at
        for at in range(_first_after_summary(conversation) + 1, last + 1)
        if messages[at].role != "tool"
    ]
    if not cuts:
        return None
    kept_from = ends[-1] - min(KEPT * room, ends[-1] / 3)
    enough = bisect_left(cuts, kept_from, key=ends.__getitem__)
    # If the older messages do not fit in one request, they are summarised in several instalments.
    most = bisect_right(cuts, INSTALMENT * room, key=ends.__getitem__) - 1
    upto, plus = cut_before(conversation, cuts[max(min(enough, most), 0)])
    return Cut(upto=upto, plus=plus, room=room)


def asked(conversation: Conversation, at: Cut | None) -> Conversation:
    """Returns the conversation to send: the agent's own, or a summary request if `at` is given.

    A summary request is one message that quotes the older messages as plain text, so the request
    needs no tool definitions.
    """
    if at is None:
        return conversation
    older = conversation.messages[: index_of_cut(conversation, at)]
    wording = conversation.wording
    overhead = len(wording.summariser) + len(wording.summary_request) + 100
    allowed = int(FULL * at.room) * BYTES_PER_TOKEN - overhead
    pieces = [_message_as_text(message, wording) for message in older]
    longest = _length_limit([len(piece.encode()) + 1 for piece in pieces], allowed)
    shortened = [truncate(piece, longest, wording) for piece in pieces]
    transcript = truncate("\n".join(shortened), allowed, wording)
    request = Conversation(wording)
    text = wording.summary_request.format(transcript, min(at.room // 8, LONGEST_SUMMARY_WORDS))
    request.add(Message(role="user", parts=(Text(text=text),)))
    return request


def _first_after_summary(conversation: Conversation) -> int:
    """Returns the index of the first message that is not a summary."""
    return int(conversation.replaced is not None)


def _first_to_keep(conversation: Conversation) -> int:
    """Returns the index of the first message that a summary must not replace.

    That is the first message of the current turn that has an attachment, because a summary cannot
    stand in for an attachment. If there is no such message, it is the last message, or a steering
    message that the model has yet to see.
    """
    messages, steered_from = conversation.messages, conversation.steered_from
    last = len(messages) - 1 if steered_from is None else steered_from
    for at in range(bisect_left(conversation.origins, conversation.turn_began), last):
        if any(part.type == "media" for part in messages[at].parts):
            return at
    return last


def cut_before(conversation: Conversation, index: int) -> tuple[int, int]:
    """Returns the `upto` and `plus` of a `Cut` just before the message at `index`."""
    origins, before = conversation.origins, conversation.replaced
    start = bisect_left(origins, origins[index])
    if start > _first_after_summary(conversation):
        return origins[start - 1], index - start
    return (before.upto, before.plus + index - start) if before else (0, index)


def index_of_cut(conversation: Conversation, at: Cut) -> int:
    """Returns the index of the first message after the cut (the inverse of `cut_before`)."""
    before = conversation.replaced
    earlier = before.plus if before and before.upto == at.upto else 0
    return bisect_right(conversation.origins, at.upto) + at.plus - earlier


def _message_as_text(message: Message, wording: Wording) -> str:
    lines = (_part_as_text(part, wording) for part in message.parts)
    said = escape("\n".join(filter(None, lines)), quote=False)
    return wording.said.format(role=message.role, text=said)


def _part_as_text(part: Part, wording: Wording) -> str:
    if part.type == "tool_call":
        return wording.tool_called.format(
            name=part.name, arguments=to_json(part.arguments).decode()
        )
    if part.type == "tool_result":
        line = wording.tool_failed if part.is_error else wording.tool_returned
        return line.format(name=part.name, text=part.text)
    if part.type == "media":
        return wording.attachment.format(media_type=part.media_type)
    return part.text if part.type == "text" else ""


def _length_limit(lengths: list[int], total: int) -> int:
    """Returns the length to which the longest pieces must be cut for all to fit in `total`."""
    for taken, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - taken)):
            return share - 1
        total -= length
    return max(lengths)
