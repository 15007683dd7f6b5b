"""The events that are neither messages nor calls, in words for a transcript."""

from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_json

from ..domain import events as e
from ..domain.values.messages import cut
from ..domain.values.results import DIAGNOSTIC_BYTES


@dataclass(frozen=True, slots=True)
class Remark:
    """`agent` is linked after the title. `tone` is a state whose colour it takes."""

    title: str
    text: str | None = None
    agent: str | None = None
    tone: str | None = None
    type: Literal["remark"] = "remark"


def remark_on(event: e.Event) -> Remark | None:
    return _on_a_run(event) or _on_a_team(event)


def _on_a_run(event: e.Event) -> Remark | None:
    match event:
        case e.AgentSpawned(seed=e.Seed(stream=parent)):
            return Remark("Begins with the finished turns of", agent=parent)
        case e.ChildAdded(call=None):
            return Remark("Started", agent=event.child)
        case e.RunStarted(continues=str()):
            return Remark("Resumed from the log", tone="running")
        case e.RunDeclined():
            return Remark("A worker declined the run", event.reason, tone="queued")
        case e.RunSuspended():
            return Remark("Its engine closed", tone="stranded")
        case e.RunAbandoned(reason="crashed"):
            return Remark("Its engine crashed", tone="crashed")
        case e.RunEnded():
            code = f" ({event.error_code})" if event.error_code else ""
            value = None if event.structured is None else to_json(event.structured, indent=2)
            text = event.diagnostic or (value.decode() if value else None)
            return Remark(f"Run {event.status}{code}", text, tone=event.status)
        case e.ModelFailed():
            again = ", and is tried again" if event.retry_at else ""
            return Remark(f"The model call failed{again}", event.error, tone="failed")
        case e.ContextReplaced():
            return Remark("A summary replaced its older messages", event.summary)
        case e.RecordStarted():
            return Remark(f"Its program ran {event.name}")
        case e.RecordFinished(error=str(error)):
            return Remark("That failed", error, tone="failed")
        case e.RecordFinished():
            return Remark("That returned", cut(to_json(event.value).decode(), DIAGNOSTIC_BYTES))
        case e.AgentStopped():
            return Remark("Stopped by", agent=event.by, tone="killed")
        case e.PresetChanged():
            return Remark("Its preset changed")
        case e.ResourceReady(checkout=checkout) if checkout:
            return Remark(f"Works on the branch {checkout.branch}")
        case e.ResourceReleased(fate=fate) if fate != "released":
            return Remark(f"Its {event.kind}: {fate}", event.detail)
    return None


def _on_a_team(event: e.Event) -> Remark | None:
    match event:
        case e.TeamOpened():
            return Remark("Opened a team")
        case e.TeamClosed():
            return Remark("Closed the team")
        case e.TeammateLeft():
            return Remark("Left the team")
        case e.TaskCreated():
            return Remark(f"Task {event.task} created", event.subject)
        case e.TaskClaimed():
            return Remark(f"Task {event.task} claimed by", agent=event.owner, tone="running")
        case e.TaskCompleted():
            return Remark(f"Task {event.task} completed by", agent=event.owner, tone="completed")
        case e.TaskReleased():
            return Remark(f"Task {event.task} released by", event.reason, event.owner)
        case e.PlanRequired():
            return Remark("May only read until a plan is approved", tone="awaiting-approval")
        case e.PlanApproved():
            return Remark("Plan approved by", event.reason, event.by, "completed")
        case e.PlanRefused():
            return Remark("Plan refused by", event.reason, event.by, "failed")
    return None
