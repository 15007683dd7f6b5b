"""Records how a root's team changed, so that the page can show the team at any position."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..domain import events as e
from ..domain.aggregates.agent import Agent
from ..domain.errors import Damaged
from ..domain.events.codec import Record
from ..domain.values.messages import text_of, truncate
from ..domain.values.team_messages import TeammateState
from ..projections.directory.entries import Entry
from ..projections.directory.fold import Directory
from ..projections.resume import read_records
from ..projections.tables import ProjectionStore
from ..projections.views.teams import read_task

# The list of unread messages shows this much of each. The transcript has the whole text.
MAIL_BYTES = 300


@dataclass(frozen=True, slots=True)
class TeamChange:
    """From `position` on, `key` has this `value` in one `part` of the team. None removes the key.

    | Part | Key | Value |
    |---|---|---|
    | `team` | "state" | "open" or "closed". A team that opens has no names and no tasks |
    | `names` | A teammate's id | The teammate's name |
    | `states` | A teammate's id | A `MemberState` |
    | `tasks` | A task's number | A `TeamTask` |
    | `unread` | A message's id | An `UnreadMessage` |
    """

    position: int
    part: Literal["team", "names", "states", "tasks", "unread"]
    key: str | int
    value: object


@dataclass(frozen=True, slots=True)
class MemberState:
    """What a teammate is doing, as in `Teammate`. `state` is None if its record is damaged."""

    state: TeammateState | None
    planning: bool = False
    open_requests: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class UnreadMessage:
    """A message in the inbox of the member `to`."""

    to: str
    sender: str
    type: str
    text: str


@dataclass(slots=True)
class TeamHistory:
    """Every change to a root's teams, by position. `damage` says why the lead's changes stop."""

    changes: list[TeamChange] = field(default_factory=list)
    damage: str | None = None


def read_team_history(tables: ProjectionStore, root: Entry) -> TeamHistory:
    history, directory = TeamHistory(), Directory(tables)
    unread: set[str] = set()
    try:
        for record, lead in read_records(tables, root):
            history.changes += _board_changes(tables, record, lead)
            history.changes += _inbox_changes(record, lead, unread)
    except Damaged as damage:
        history.damage = str(damage)
    for teammate in [str(each.key) for each in history.changes if each.part == "names"]:
        if entry := directory.find(teammate):
            history.changes += _teammate_changes(tables, entry)
    history.changes.sort(key=lambda change: change.position)
    return history


def _board_changes(tables: ProjectionStore, record: Record, lead: Agent) -> Iterator[TeamChange]:
    position, changed = record.position, []
    match event := record.event:
        case e.TeamOpened():
            yield TeamChange(position, "team", "state", "open")
        case e.TeamClosed():
            yield TeamChange(position, "team", "state", "closed")
        case e.TeammateAdded():
            yield TeamChange(position, "names", event.agent, event.name)
        case e.TaskCompleted() if lead.team:
            blocked = [
                task.id for task in lead.team.tasks.values() if event.task in task.blocked_by
            ]
            changed = [event.task, *blocked]
        case e.TaskCreated() | e.TaskUpdated() | e.TaskClaimed() | e.TaskReleased():
            changed = [event.task]
    for task_id in changed:
        yield TeamChange(position, "tasks", task_id, read_task(tables, lead, task_id))


def _teammate_changes(tables: ProjectionStore, entry: Entry) -> Iterator[TeamChange]:
    position, before = 0, None
    unread: set[str] = set()
    try:
        for record, agent in read_records(tables, entry):
            position, planning = record.position, agent.phase.plan != "free"
            now = MemberState(agent.teammate_state, planning, tuple(agent.open_requests))
            if now != before:
                yield TeamChange(position, "states", entry.id, before := now)
            yield from _inbox_changes(record, agent, unread)
    except Damaged:
        yield TeamChange(position + 1, "states", entry.id, MemberState(None))


def _inbox_changes(record: Record, agent: Agent, unread: set[str]) -> Iterator[TeamChange]:
    """Yields what the record changed in the agent's inbox, and updates the ids in `unread`."""
    event, news = record.event, agent.inbox.news
    if isinstance(event, e.MessageAccepted) and event.id in news:
        unread.add(event.id)
        kind = event.envelope.type if event.envelope else event.kind
        text = truncate(text_of(event.parts), MAIL_BYTES)
        message = UnreadMessage(agent.id, event.sender, kind, text)
        yield TeamChange(record.position, "unread", event.id, message)
    if len(unread) > len(news):
        for message_id in sorted(unread.difference(news)):
            unread.remove(message_id)
            yield TeamChange(record.position, "unread", message_id, None)
