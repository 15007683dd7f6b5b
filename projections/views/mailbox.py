"""An agent's unread messages, but for its orders, as a program is shown them."""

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
    """`agent_id` and `label` are the sender's, and `status` and `worktrees` a notice's.

    In a team, `envelope` says what it is, under "type". `framed` is safe to give to a model.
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
    """The oldest first."""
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
