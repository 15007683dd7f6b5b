"""Turns one agent's events into the lines of the viewer's transcript."""

from collections.abc import Callable, Iterator
from functools import partial

from pydantic_core import to_json

from ..domain import events as e
from ..domain.decisions.branches import LACKS
from ..domain.events.codec import Record
from ..domain.values.base import JsonObject
from ..domain.values.messages import Part, ToolCall, text_of, truncate
from ..projections.views.branches import TreeCuts, describe_change
from .engines import engine_of, is_restart_in_branch, seconds
from .event_text import TEXT_BYTES, EventText, describe_event
from .outages import Outages
from .team_text import TeamDescriber
from .transcript_lines import (
    CallStep,
    CutLine,
    ModelText,
    ReceivedMessage,
    TranscriptCall,
    TranscriptLine,
)
from .wait_text import WaitDescriber


class TranscriptBuilder:
    """Turns an agent's events into transcript lines, in the order of the log.

    A message is placed where it arrived, and not where the agent read it.
    """

    def __init__(self, cuts: TreeCuts, outages: Outages) -> None:
        self._cuts, self._outages = cuts, outages
        self._lines: list[TranscriptLine] = []
        self._inbox: dict[str, ReceivedMessage] = {}
        self._calls: list[TranscriptCall] = []
        self._approval_call: int | None = None
        # The kinds of the resources that the agent has, by their ids.
        self._resources: dict[str, str] = {}
        self._previous: e.DomainEvent | None = None
        self._waits, self._team = WaitDescriber(), TeamDescriber()

    def apply(self, record: Record) -> None:
        event = record.event
        self._update_messages(event, record.position)
        self._update_calls(event, partial(CallStep, record.position, seconds(record)))
        self._outages.apply(record)
        bodies = (*self._branch_lines(record), *self._bodies(record), self._remark(record))
        for index, body in enumerate(filter(None, bodies)):
            line_id = f"{record.position}.{index}"
            self._lines.append(TranscriptLine(line_id, record.position, seconds(record), body))
        self._track_resources(event)
        self._previous = event

    def lines(self) -> list[TranscriptLine]:
        """Returns the transcript of the events so far, in the order in which things happened."""
        return self._outages.arrange(self._lines)

    def _remark(self, record: Record) -> EventText | None:
        match event := record.event:
            case e.RunSuspended() if not self._lacks_model_or_tool():
                closed = f"Engine {engine_of(record)} left the run for another engine."
                return EventText("Its engine closed", closed, tone="stranded")
            case e.RunReleased() if self._approval_call is not None:
                return None  # The rest is one of the call's steps.
        return describe_event(event) or self._waits.describe(event) or self._team.describe(event)

    def _lacks_model_or_tool(self) -> bool:
        """Whether the last event said that a branch's run cannot go on, with its engine open."""
        declined = self._previous
        return isinstance(declined, e.RunDeclined) and declined.reason.startswith(LACKS)

    def _branch_lines(self, record: Record) -> Iterator[CutLine | EventText]:
        """Yields the lines that mark a branch's cut, and what the branch took from its source."""
        match record.event:
            case e.AgentBranched() | e.AgentSpawned():
                if cut := self._cuts.in_force_at(record.position):
                    yield self._cut_line(record, cut)
            case e.ModelResponded(step=step, reused=reused) if reused:
                yield EventText(f"Step {step} is reused from the source", tone="reused")
            case e.ContextReplaced(reused=reused) if reused:
                yield EventText("The summary is reused from the source", tone="reused")
            case e.ProviderFinished(reused=reused) if reused:
                yield EventText("The provider's answer is reused from the source", tone="reused")
            case e.RecordStarted(reused=int()):
                yield EventText("The next step is reused from the source", tone="reused")
            case _ if is_restart_in_branch(record):
                yield EventText("The source has no outcome for its open calls", tone="branch")

    def _cut_line(self, record: Record, cut: e.TreeBranched) -> CutLine:
        facts = {"Left with the source": ", ".join(dict.fromkeys(self._resources.values()))}
        for change in (each for each in cut.changes if each.agent == record.stream):
            facts["Given"] = describe_change(change)
            facts["Instructions"] = _truncated(change.instructions or "")
            facts["Prompt"] = _truncated(change.prompt or "")
        if cut.position < self._cuts.position:
            title = "In the source, which is itself a branch"
        elif isinstance(record.event, e.AgentSpawned):
            title = "Started in the branch, after the cut"
        else:
            title = "The cut: the lines above are copied from the source"
        return CutLine(title, {term: text for term, text in facts.items() if text})

    def _track_resources(self, event: e.DomainEvent) -> None:
        match event:
            case e.ResourceAcquired():
                self._resources[event.id] = event.kind
            case e.ResourceReleased():
                self._resources.pop(event.id, None)
            case e.AgentBranched():
                self._resources.clear()

    def _bodies(
        self, record: Record
    ) -> list[ReceivedMessage | ModelText | TranscriptCall | EventText]:
        """Returns the messages, texts and tool calls that the event adds to the transcript."""
        match event := record.event:
            case e.MessageAccepted():
                received = self._inbox[event.id] = _received_message(event)
                return [received]
            case e.ModelResponded():
                bodies = [body for part in event.parts if (body := _body_of_part(part))]
                self._calls = [body for body in bodies if isinstance(body, TranscriptCall)]
                return [*bodies]
            case e.ProviderProgressed(part=part) if part and (body := _body_of_part(part)):
                if isinstance(body, TranscriptCall):
                    body.result = CallStep(record.position, None, "reported")
                return [body]
            case e.ProviderAsked():
                self._calls = [TranscriptCall(event.name, _arguments(event.arguments))]
                return [*self._calls]
            case e.ProviderFinished(text=text) | e.ModelFailed(text=text) if text:
                return [ModelText(_truncated(text))]
            case e.CallMade():
                outcome = "refused" if event.refusal else "ok"
                result = CallStep(record.position, None, outcome, _truncated(event.text or ""))
                return [
                    TranscriptCall(
                        event.name, _arguments(event.arguments), event.awaits, result=result
                    )
                ]
        return []

    def _update_messages(self, event: e.DomainEvent, position: int) -> None:
        match event:
            case e.TurnStarted() | e.MessageRead() | e.ToolFinished():
                for received in self._leave_inbox(event.read):
                    received.read = position
            case e.AgentStopped() | e.TeammateLeft():
                for received in self._leave_inbox(event.discarded):
                    received.dropped = position

    def _update_calls(self, event: e.DomainEvent, step: Callable[..., CallStep]) -> None:
        """Adds the event to the call that it is about. `step` makes a step at the event's time."""
        match event:
            case e.ToolStarted(reused=None):
                self._call(event.call).starts.append(step("started"))
            case e.ToolFinished():
                outcome = "refused" if event.refusal else event.outcome
                result = step(outcome, _truncated(event.text), event.reused is not None)
                self._call(event.call).result = result
                if event.reused and event.arguments is not None:
                    self._call(event.call).rulings.append(step("changed", _change(event.arguments)))
                if event.call == self._approval_call:
                    self._approval_call = None
            case e.ChildAdded(call=int(call), by_tool=False):
                self._call(call).child = event.child
            case e.ToolJudged():
                call_line, ruling = self._call(event.call), (event.verdict, event.rule)
                # A call is judged again each time that it wakes, mostly with the same result.
                if [(each.outcome, each.text) for each in call_line.rulings[-1:]] != [ruling]:
                    call_line.rulings.append(step(*ruling))
            case e.HookFinished(call=int(call), answer=answer):
                words = [answer.reason]
                if answer.arguments is not None:
                    words += [f"The arguments became {to_json(answer.arguments).decode()}"]
                text = _truncated(" ".join(filter(None, words)))
                self._call(call).rulings.append(step(f"hook: {answer.verdict}", text))
            case e.ApprovalRequested():
                self._approval_call = event.call
            case e.RunReleased() if self._approval_call is not None:
                rest = step("rests", "the run needs no engine until it has work")
                self._call(self._approval_call).rulings.append(rest)
            case e.ApprovalAnswered():
                verdict = "approved" if event.approved else "denied"
                who = f"by {event.by}" + (f" (as {event.account})" if event.account else "")
                why = ": ".join(filter(None, (who, event.reason)))
                asked = self._approval_call
                self._close_approval(step(verdict, why))
                if asked is not None and event.arguments is not None:
                    self._call(asked).rulings.append(step("changed", _change(event.arguments)))
            case e.AgentBranched():
                why = "the source's request for approval does not apply in the branch"
                self._close_approval(step("dropped", why))

    def _close_approval(self, ruling: CallStep) -> None:
        if self._approval_call is not None:
            self._call(self._approval_call).rulings.append(ruling)
        self._approval_call = None

    def _leave_inbox(self, messages: tuple[str, ...]) -> list[ReceivedMessage]:
        return [self._inbox.pop(message) for message in messages if message in self._inbox]

    def _call(self, index: int) -> TranscriptCall:
        """Returns the call with this index in the latest step.

        An imported event can refer to a call of an earlier step. If the index is out of range, this
        returns a throwaway call, so that the transcript does not change.
        """
        return self._calls[index] if 0 <= index < len(self._calls) else TranscriptCall("", "")


def _received_message(message: e.MessageAccepted) -> ReceivedMessage:
    text = "\n\n".join(filter(None, (message.preface, text_of(message.parts))))
    media = [f"{p.media_type}, {len(p.data):,} bytes" for p in message.parts if p.type == "media"]
    about: str | None = message.envelope.type.replace("_", " ") if message.envelope else None
    if message.notice:
        about = message.notice.ending.status
    if message.resumes:
        about = "resumes its last run"
    return ReceivedMessage(message.kind, message.sender, _truncated(text), media, about)


def _body_of_part(part: Part) -> ModelText | TranscriptCall | None:
    if isinstance(part, ToolCall):
        return TranscriptCall(part.name, _arguments(part.arguments))
    return ModelText(_truncated(part.text)) if part.type == "text" and part.text.strip() else None


def _arguments(arguments: JsonObject | str) -> dict[str, str] | str:
    if isinstance(arguments, str):
        return _truncated(arguments)
    return {
        name: _truncated(value if isinstance(value, str) else to_json(value).decode())
        for name, value in arguments.items()
    }


def _change(arguments: JsonObject) -> str:
    return _truncated(f"An approver changed the arguments to {to_json(arguments).decode()}")


def _truncated(text: str) -> str:
    return truncate(text, TEXT_BYTES)
