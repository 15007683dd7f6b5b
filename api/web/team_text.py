"""Describes, for the viewer's transcript, the events of a team and of its task board."""

from collections.abc import Iterator

from ..domain import events as e
from .event_text import EventText


class TeamDescriber:
    """Describes one agent's team events. Pass it the agent's events in order."""

    def __init__(self) -> None:
        # The subject, the blockers and the owner of each task, to say what an update changed.
        self._tasks: dict[int, tuple[str, tuple[int, ...], str | None]] = {}

    def describe(self, event: e.DomainEvent) -> EventText | None:
        text = self._update(event) if isinstance(event, e.TaskUpdated) else _describe(event)
        match event:
            case e.TaskCreated() | e.TaskUpdated():
                self._tasks[event.task] = event.subject, event.blocked_by, event.owner
            case e.TaskClaimed() | e.TaskReleased():
                owner = event.owner if isinstance(event, e.TaskClaimed) else None
                self._tasks[event.task] = *self._tasks[event.task][:2], owner
        return text

    def _update(self, event: e.TaskUpdated) -> EventText:
        owner = event.owner if event.owner != self._tasks[event.task][2] else None
        title = f"Task {event.task} {'reassigned to' if owner else 'updated'}"
        return EventText(title, "\n".join(self._differences(event)), owner)

    def _differences(self, event: e.TaskUpdated) -> Iterator[str]:
        subject, blocked_by, owner = self._tasks[event.task]
        if event.subject != subject:
            yield f"Renamed from “{subject}” to “{event.subject}”"
        if event.blocked_by != blocked_by:
            yield f"Now waits for: {', '.join(map(str, event.blocked_by)) or 'no other task'}"
        if owner and not event.owner:
            yield "No longer reserved"
        if event.description is not None:
            yield f"New description: {event.description}"


def _describe(event: e.DomainEvent) -> EventText | None:
    match event:
        case e.TeamOpened():
            return EventText("Opened a team")
        case e.TeamClosed():
            return EventText("Closed the team")
        case e.TeammateLeft():
            return EventText("Left the team")
        case e.TaskCreated():
            title = f"Task {event.task} created" + (" for" if event.owner else "")
            return EventText(title, event.subject, event.owner)
        case e.TaskClaimed():
            return EventText(f"Task {event.task} claimed by", agent=event.owner, tone="running")
        case e.TaskCompleted():
            return EventText(
                f"Task {event.task} completed by", event.result, event.owner, "completed"
            )
        case e.TaskReleased():
            return EventText(f"Task {event.task} released by", event.reason, event.owner)
        case e.PlanRequired():
            return EventText("May only read until a plan is approved", tone="awaiting-approval")
        case e.PlanApproved():
            return EventText("Plan approved by", event.reason, event.by, "completed")
        case e.PlanRefused():
            return EventText("Plan refused by", event.reason, event.by, "failed")
    return None
