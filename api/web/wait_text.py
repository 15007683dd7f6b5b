"""Describes, for the viewer's transcript, the waits of tool calls and the signals of a tree."""

from pydantic_core import to_json

from ..domain import events as e
from ..domain.events.codec import timestamp
from ..domain.values.messages import truncate
from ..projections.views.waits import has_value
from .event_text import TEXT_BYTES, EventText

# The line about an answer repeats this much of its question.
QUESTION_BYTES = 200


class WaitDescriber:
    """Describes one agent's waits. Pass it the agent's events in order."""

    def __init__(self) -> None:
        self._open: dict[str, e.WaitOpened] = {}

    def describe(self, event: e.DomainEvent) -> EventText | None:
        match event:
            case e.WaitOpened():
                self._open[event.id] = event
                return _opening(event)
            case e.WaitClosed() if opened := self._open.pop(event.id, None):
                return _closing(opened, event)
            case e.SignalReceived():
                title = f"{_sender(event)} sent the tree the signal “{event.name}”"
                title += ", for" if event.to else ""
                return EventText(title, _shown(event.value), event.to, "message")
            case e.RunReleased():
                return EventText("Rests, and needs no engine until it has work")
        return None


def _opening(wait: e.WaitOpened) -> EventText:
    until = "" if wait.deadline is None else f" until {timestamp(wait.deadline)[:19]}Z"
    match wait.kind:
        case "question":
            return EventText(
                f"Waits for an answer{until}", _shown(wait.text), tone="awaiting-answer"
            )
        case "signal":
            return EventText(f"Waits for the signal “{wait.text}”{until}", tone="waiting")
        case "sleep":
            return EventText(f"Sleeps{until}", tone="sleeping")
        case "child":
            return EventText("Its tool started", agent=wait.child)
        case "step":
            return EventText(f"Its tool began the step {wait.text}")


def _closing(opened: e.WaitOpened, closed: e.WaitClosed) -> EventText:
    subject = {
        "question": f"The question “{truncate(opened.text, QUESTION_BYTES)}”",
        "signal": f"The wait for the signal “{opened.text}”",
        "sleep": "The sleep",
        "child": "The wait for its child",
        "step": f"The step {opened.text}",
    }
    ending, tone = {
        "answered": (f"was answered by {_sender(closed)}", "completed"),
        "signalled": (f"was ended by {_sender(closed)}", "completed"),
        "elapsed": ("is over", "sleeping") if closed.kind == "sleep" else ("timed out", "lost"),
        "returned": ("is over" if closed.kind == "child" else "returned", None),
        "raised": ("failed", "failed"),
        "cancelled": ("was cancelled", "killed"),
    }[closed.outcome]
    if closed.reused:
        ending, tone = f"{ending}, as reused from the source", "reused"
    text = _shown(closed.value) if has_value(closed.kind, closed.outcome) else closed.error
    title = f"{subject[closed.kind]} {ending}{':' if opened.child else ''}"
    return EventText(title, text, opened.child, tone)


def _sender(event: e.WaitClosed | e.SignalReceived) -> str:
    return f"{event.by}" + (f" (as {event.account})" if event.account else "")


def _shown(value: object) -> str:
    return truncate(value if isinstance(value, str) else to_json(value).decode(), TEXT_BYTES)
