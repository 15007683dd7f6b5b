"""Describes, for the viewer's transcript, the events that are neither messages nor tool calls."""

from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from ..domain import events as e
from ..domain.decisions.branches import LACKS
from ..domain.values.messages import truncate
from ..domain.values.results import DIAGNOSTIC_BYTES

# The viewer truncates a longer text.
TEXT_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class EventText:
    """The description of one event in a transcript.

    The page shows a link to `agent` after the title. `tone` names the state whose colour is used.
    """

    title: str
    text: str | None = None
    agent: str | None = None
    tone: str | None = None
    type: Literal["remark"] = "remark"


def describe_event(event: e.DomainEvent) -> EventText | None:
    """Returns the event's description, or None if the transcript needs no such line for it."""
    return _describe_branch_event(event) or _describe_run_event(event)


def _describe_branch_event(event: e.DomainEvent) -> EventText | None:
    match event:
        case e.SourceLeft():
            return EventText("Left the source", event.reason, tone="branch")
        case e.SourceFollowed(skipped=skipped) if skipped:
            return EventText("Skipped inputs of the source", "\n".join(skipped), tone="queued")
        case e.RunDeclined(reason=reason) if reason.startswith(LACKS):
            return EventText("Cannot make its next call", reason, tone="queued")
        case e.ModelFailed(reused=reused) if reused:
            return EventText("The source got no answer to this request", tone="reused")
    return None


def _describe_run_event(event: e.DomainEvent) -> EventText | None:
    match event:
        case e.AgentSpawned(seed=e.Seed(stream=parent)):
            return EventText("Begins with the finished turns of", agent=parent)
        case e.ChildAdded(call=None):
            return EventText("Started", agent=event.child)
        case e.RunStarted(continues=str()):
            return EventText(
                "Resumed from the log", f"Engine {event.engine} took over.", tone="running"
            )
        case e.RunDeclined():
            return EventText("A worker declined the run", event.reason, tone="queued")
        case e.RunEnded():
            code = f" ({event.error_code})" if event.error_code else ""
            value = None if event.structured is None else to_json(event.structured, indent=2)
            text = event.diagnostic or (value.decode() if value else None)
            return EventText(f"Run {event.status}{code}", text, tone=event.status)
        case e.PlaceRequested():
            return EventText("Waits for a place under max_running", tone="queued")
        case e.ModelDeferred():
            return EventText("Waits for its model", event.reason, tone="queued")
        case e.ModelFailed():
            again = ", and will be retried" if event.retry_at else ""
            return EventText(f"The model call failed{again}", event.error, tone="failed")
        case e.ContextReplaced():
            return EventText("A summary replaced its older messages", event.summary)
        case e.RecordStarted():
            return EventText(f"Its program ran {event.name}")
        case e.RecordFinished(error=str(error)):
            return EventText("The recorded step failed", error, tone="failed")
        case e.RecordFinished():
            return EventText(
                "The recorded step returned",
                truncate(to_json(event.value).decode(), DIAGNOSTIC_BYTES),
            )
        case e.AgentStopped():
            return EventText("Stopped by", agent=event.by, tone="killed")
        case e.PresetChanged():
            return EventText("Its preset changed")
        case e.PresetAdapted():
            return EventText("Its tools were adapted to a new version of the program")
        case e.ResourceReady(checkout=checkout) if checkout:
            return EventText(f"Works on the branch {checkout.branch}")
        case e.WorktreeRemoved(forced=forced):
            return EventText(f"A user removed its worktree{', with unmerged work' * forced}")
        case e.ResourceReleased(fate=fate) if fate != "released":
            return EventText(f"Its {event.kind}: {fate}", event.detail)
    return None
