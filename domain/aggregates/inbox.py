"""An agent's unread messages. Their text stays in the log."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, takewhile

from ..events import REQUESTS, MessageAccepted, MessageKind
from ..values.base import JsonObject

_UNASKED = ("report", "peer")


@dataclass(frozen=True, slots=True)
class InboxItem:
    """One unread message. `version` locates its `message.accepted` event, which holds the text.

    A request that `joins` the next one only asks that it be read, and shares its turn.
    """

    version: int
    kind: MessageKind
    wake: bool
    output_schema: JsonObject | None
    structured: JsonObject | None = None
    joins: bool = False


@dataclass(slots=True)
class Inbox:
    """An agent's unread messages, by id, in the order in which they arrived."""

    # Prompts and follow-ups. Each gets a turn of its own, and a request to resume goes first.
    orders: dict[str, InboxItem] = field(default_factory=dict)
    # The ids of those `orders` that the open turn reads before its next model call. Any that are
    # left when the turn ends become ordinary requests.
    steering: dict[str, None] = field(default_factory=dict)
    # All other messages: reports, notices and a team's messages. The agent reads these together.
    news: dict[str, InboxItem] = field(default_factory=dict)
    # How many of `news` a model sent unasked (reports and team mail), which a limit bounds.
    reports: int = 0
    # How many of `news` should start a turn.
    waking_news: int = 0
    # The ids of the unread notices by the id of the child's run, and the reverse.
    notice_of_run: dict[str, str] = field(default_factory=dict)
    run_of_notice: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.orders) + len(self.news)

    def add(self, version: int, message: MessageAccepted, *, joins: bool = False) -> None:
        mail = InboxItem(
            version, message.kind, message.wake, message.output_schema, message.structured, joins
        )
        if message.kind in REQUESTS:
            if message.resumes:
                self.orders = {message.id: mail} | self.orders
            self.orders[message.id] = mail
            if message.steers:
                self.steering[message.id] = None
            return
        self.news[message.id] = mail
        self.waking_news += mail.wake
        self.reports += mail.kind in _UNASKED
        if message.notice:
            self.notice_of_run[message.notice.run] = message.id
            self.run_of_notice[message.id] = message.notice.run

    def holds(self, message_id: str) -> bool:
        return message_id in self.orders or message_id in self.news

    def take(self, message_id: str) -> InboxItem:
        if message_id in self.orders:
            self.steering.pop(message_id, None)
            return self.orders.pop(message_id)
        mail = self.news.pop(message_id)
        self.waking_news -= mail.wake
        self.reports -= mail.kind in _UNASKED
        if message_id in self.run_of_notice:
            del self.notice_of_run[self.run_of_notice.pop(message_id)]
        return mail

    def next_turn(self, *, with_request: bool) -> tuple[str, ...]:
        """The ids of the messages that the next turn reads, in the order in which they arrived.

        Those are all of `news` and, if `with_request` is true, the oldest prompt or follow-up.
        """
        if not (with_request and self.orders):
            return tuple(self.news)
        joining = sum(1 for _ in takewhile(lambda each: each.joins, self.orders.values()))
        return self._with_news(islice(self.orders.items(), joining + 1))

    def next_step(self) -> tuple[str, ...]:
        """The ids of the messages that the open turn reads before its next model call."""
        if not self.steering:
            return tuple(self.news)
        return self._with_news((each, self.orders[each]) for each in self.steering)

    def _with_news(self, orders: Iterable[tuple[str, InboxItem]]) -> tuple[str, ...]:
        mail = sorted([*orders, *self.news.items()], key=lambda item: item[1].version)
        return tuple([message_id for message_id, _ in mail])

    def all_but_notices(self) -> tuple[str, ...]:
        return (*self.orders, *(each for each in self.news if each not in self.run_of_notice))
