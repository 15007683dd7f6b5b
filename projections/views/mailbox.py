"""Shows a program an agent's unread messages, other than prompts and follow-ups."""

from dataclasses import dataclass
from itertools import islice

from ...domain.aggregates.agent import Agent
from ...domain.events import MessageAccepted, MessageKind
from ...domain.events.codec import Record
from ...domain.values.base import JsonObject
from ...domain.values.messages import text_of
from ...domain.values.results import Status, Worktree
from ...domain.values.wording import WORDING
from ..conversation.framing import render_message
from ..resume import read_record
from ..tables import ProjectionStore


@dataclass(frozen=True, slots=True)
class Mail:
    """An unread message, such as a report, a notice or a teammate's message.

    `agent_id` and `label` identify the sender. `status` and `worktrees` are set only for a notice.
    For a team's message, `envelope["type"]` says what kind of message it is. `framed` is the text
    escaped and inside its frame, which is safe to give to a model.
    """

    id: str
    kind: MessageKind
    agent_id: str
    label: str
    time: str
    text: str
    status: Status | None
    worktrees: tuple[Worktree, ...]
    envelope: JsonObject | None
    framed: str


def unread(tables: ProjectionStore, agent: Agent, limit: int | None) -> list[Mail]:
    """Returns up to `limit` unread messages, oldest first, leaving out prompts and follow-ups."""
    news = islice(agent.inbox.news.values(), limit)
    return [
        _shown(record) for mail in news if (record := read_record(tables, agent.id, mail.version))
    ]


def _shown(record: Record) -> Mail:
    message = record.event
    assert isinstance(message, MessageAccepted)
    notice = message.notice
    return Mail(
        message.id,
        message.kind,
        message.sender,
        message.sender_label or "",
        record.time,
        text_of(message.parts),
        notice.ending.status if notice else None,
        notice.worktrees if notice else (),
        message.envelope.model_dump(mode="json") if message.envelope else None,
        text_of(render_message(message, WORDING)),
    )
