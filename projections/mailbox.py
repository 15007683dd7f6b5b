"""A root's unread reports and notices, as a program is shown them."""

from dataclasses import dataclass
from itertools import islice
from typing import Literal

from ..domain.events import MessageAccepted
from ..domain.messages import text_of
from ..domain.results import Status, Worktree
from ..domain.tree import Tree
from .conversation import as_told


@dataclass(frozen=True, slots=True)
class Mail:
    """`status` and `worktrees` are a notice's. `framed` is all of it, safe to give to a model."""

    id: str
    kind: Literal["report", "notice"]
    agent_id: str
    label: str
    text: str
    status: Status | None
    worktrees: tuple[Worktree, ...]
    framed: str


def unread(tree: Tree, root: str, limit: int | None) -> list[Mail]:
    """The oldest first."""
    news = islice(tree.agent(root).inbox.news.values(), limit)
    messages = (tree.event(root, mail.version) for mail in news)
    return [_shown(message) for message in messages if isinstance(message, MessageAccepted)]


def _shown(message: MessageAccepted) -> Mail:
    notice = message.notice
    return Mail(
        message.id,
        "notice" if notice else "report",
        message.sender,
        message.sender_label or "",
        text_of(message.parts),
        notice.ending.status if notice else None,
        notice.worktrees if notice else (),
        text_of(as_told(message)),
    )
