"""Builds the transcript and the permissions that the viewer shows for one agent.

Each piece carries the log position from which it is true, so the page can show the agent at any
moment without another request. The page's scripts read the field names and `type` values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic_core import to_json

from ..domain import events as e
from ..domain.aggregates.agent import Agent
from ..domain.decisions.branches import LACKS
from ..domain.errors import Damaged
from ..domain.events.codec import Record
from ..domain.presets.preset import Preset
from ..domain.values.authority import Layer, PermissionMode
from ..domain.values.base import JsonObject
from ..domain.values.messages import Part, ToolCall, text_of, truncate
from ..projections.audit.explain import Capability, Origin, capabilities
from ..projections.directory.entries import Entry
from ..projections.resume import read_records
from ..projections.tables import ProjectionStore
from ..projections.views.branches import TreeCuts, branch_rules, describe_change
from ..projections.views.calls import starter_of
from .event_text import TEXT_BYTES, EventText, describe_event
from .timeline import is_restart_in_branch, seconds
from .wait_text import WaitDescriber


@dataclass(slots=True)
class ReceivedMessage:
    """A message that arrived in the agent's inbox.

    `read` is the position at which the agent read the message, and `dropped` is the position at
    which it was discarded. `about` is a notice's status, or the type of a team message.
    """

    kind: e.MessageKind
    sender: str
    text: str
    attachments: list[str]
    about: str | None
    read: int | None = None
    dropped: int | None = None
    type: Literal["heard"] = "heard"


@dataclass(frozen=True, slots=True)
class ModelText:
    """Text that the agent's model or outside provider wrote."""

    text: str
    type: Literal["said"] = "said"


@dataclass(frozen=True, slots=True)
class CallResult:
    """The result of a tool call, or a decision about the call.

    A `position` of 0 means that the result is shown as soon as the call is. A result is `reused`
    if a branch took it from its source, and did not run the call.
    """

    position: int
    outcome: str
    text: str
    reused: bool = False


@dataclass(slots=True)
class TranscriptCall:
    """A tool call, with its result and the child that it started or waits for.

    `rulings` holds the decisions of the permission rules, of hooks and of approvers.
    """

    name: str
    arguments: dict[str, str] | str
    child: str | None = None
    rulings: list[CallResult] = field(default_factory=list)
    result: CallResult | None = None
    type: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class CutLine:
    """The point at which an agent enters a branch. `facts` holds terms and their texts."""

    title: str
    facts: dict[str, str]
    type: Literal["cut"] = "cut"


@dataclass(frozen=True, slots=True)
class TranscriptLine:
    """One entry of a transcript, with the position and time of its event."""

    position: int
    time: float | None
    body: ReceivedMessage | ModelText | TranscriptCall | EventText | CutLine


@dataclass(frozen=True, slots=True)
class Permissions:
    """An agent's model, permission rules and tools, as the Authority tab shows them."""

    preset: str
    model: str | None
    mode: PermissionMode
    max_depth: int
    definition: Origin | None
    layers: tuple[Layer, ...]
    capabilities: tuple[Capability, ...]
    branch_rules: tuple[str, ...]


@dataclass(slots=True)
class AgentDetails:
    """Everything that the viewer loads for one agent.

    `powers` lists each change of the agent's permissions with its position, and is empty for an
    imported agent. If an event cannot be read, `damage` says why, and the other fields cover only
    the earlier events.
    """

    started_by: str | None = None
    lines: list[TranscriptLine] = field(default_factory=list)
    powers: list[tuple[int, Permissions]] = field(default_factory=list)
    damage: str | None = None


class AgentDetailsReader:
    """Builds `AgentDetails` from agents' events, and caches one tree's cuts and presets."""

    def __init__(self, tables: ProjectionStore) -> None:
        self._tables = tables
        self._cuts: dict[str, TreeCuts] = {}

    def of(self, entry: Entry) -> AgentDetails:
        details = AgentDetails()
        try:
            cuts = self._cuts_of(entry.root)
            transcript = _TranscriptBuilder(details.lines, cuts)
            for record, agent in read_records(self._tables, entry):
                if entry.imported and isinstance(record.event, e.PresetChanged):
                    continue  # An import writes this event only to record the model.
                transcript.apply(record)
                if isinstance(record.event, e.AgentSpawned):
                    details.started_by = starter_of(record.event)
                if isinstance(record.event, _CHANGES_PERMISSIONS) and not entry.imported:
                    powers = _permissions(agent, cuts.preset(agent.preset, record.position))
                    if not details.powers or details.powers[-1][1] != powers:
                        details.powers.append((record.position, powers))
        except Damaged as damage:
            details.damage = str(damage)
        return details

    def _cuts_of(self, root_id: str) -> TreeCuts:
        if root_id not in self._cuts:
            self._cuts = {root_id: TreeCuts(self._tables, root_id)}
        return self._cuts[root_id]


def _permissions(agent: Agent, preset: Preset) -> Permissions:
    defined = preset.definition
    return Permissions(
        preset.id,
        preset.model,
        preset.strictest_mode,
        preset.max_depth,
        Origin(defined.name, defined.source, defined.path) if defined else None,
        preset.binding_layers,
        tuple(capabilities(agent, preset)),
        tuple(branch_rules(preset)),
    )


_CHANGES_PERMISSIONS = (
    e.AgentSpawned,
    e.PresetChanged,
    e.PresetAdapted,
    e.AgentBranched,
    e.TeammateJoined,
    e.MessageAccepted,
    e.TurnStarted,
    e.RunEnded,
)


class _TranscriptBuilder:
    """Turns an agent's events into transcript lines, in the order of the log.

    A message is placed where it arrived, and not where the agent read it.
    """

    def __init__(self, lines: list[TranscriptLine], cuts: TreeCuts) -> None:
        self._lines, self._cuts = lines, cuts
        self._inbox: dict[str, ReceivedMessage] = {}
        self._calls: list[TranscriptCall] = []
        self._approval_call: int | None = None
        # The kinds of the resources that the agent has, by their ids.
        self._resources: dict[str, str] = {}
        self._previous: e.DomainEvent | None = None
        self._waits = WaitDescriber()

    def apply(self, record: Record) -> None:
        event = record.event
        self._update_earlier_lines(event, record.position)
        remark = None if self._needs_no_remark(event) else describe_event(event)
        remark = remark or self._waits.describe(event)
        for body in filter(None, (*self._branch_lines(record), *self._bodies(event), remark)):
            self._lines.append(TranscriptLine(record.position, seconds(record), body))
        self._track_resources(event)
        self._previous = event

    def _needs_no_remark(self, event: e.DomainEvent) -> bool:
        """Whether the event suspends a branch's run for lack of a model or a tool.

        The line before it says so, and the engine has not closed.
        """
        declined = self._previous
        lacks = isinstance(declined, e.RunDeclined) and declined.reason.startswith(LACKS)
        return lacks and isinstance(event, e.RunSuspended)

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
        self, event: e.DomainEvent
    ) -> list[ReceivedMessage | ModelText | TranscriptCall | EventText]:
        """Returns the messages, texts and tool calls that the event adds to the transcript."""
        match event:
            case e.MessageAccepted():
                received = self._inbox[event.id] = _received_message(event)
                return [received]
            case e.ModelResponded():
                bodies = [body for part in event.parts if (body := _body_of_part(part))]
                self._calls = [body for body in bodies if isinstance(body, TranscriptCall)]
                return [*bodies]
            case e.ProviderProgressed(part=part) if part and (body := _body_of_part(part)):
                if isinstance(body, TranscriptCall):
                    body.result = CallResult(0, "reported", "")
                return [body]
            case e.ProviderAsked():
                self._calls = [TranscriptCall(event.name, _arguments(event.arguments))]
                return [*self._calls]
            case e.ProviderFinished(text=text) | e.ModelFailed(text=text) if text:
                return [ModelText(_truncated(text))]
            case e.CallMade():
                outcome = "refused" if event.refusal else "ok"
                result = CallResult(0, outcome, _truncated(event.text or ""))
                return [
                    TranscriptCall(
                        event.name, _arguments(event.arguments), event.awaits, result=result
                    )
                ]
        return []

    def _update_earlier_lines(self, event: e.DomainEvent, position: int) -> None:
        match event:
            case e.TurnStarted() | e.MessageRead():
                for received in self._leave_inbox(event.read):
                    received.read = position
            case e.AgentStopped() | e.TeammateLeft():
                for received in self._leave_inbox(event.discarded):
                    received.dropped = position
            case e.ToolFinished():
                for received in self._leave_inbox(event.read):
                    received.read = position
                outcome = "refused" if event.refusal else event.outcome
                self._call(event.call).result = CallResult(
                    position, outcome, _truncated(event.text), event.reused is not None
                )
                if event.reused and event.arguments is not None:
                    self._note_change(event.call, event.arguments, position)
            case e.ChildAdded(call=int(call), by_tool=False):
                self._call(call).child = event.child
            case e.ToolJudged():
                call_line, ruling = self._call(event.call), (event.verdict, event.rule)
                # A call is judged again each time that it wakes, mostly with the same result.
                if [(each.outcome, each.text) for each in call_line.rulings[-1:]] != [ruling]:
                    call_line.rulings.append(CallResult(position, *ruling))
            case e.HookFinished(call=int(call), answer=answer):
                words = [answer.reason]
                if answer.arguments is not None:
                    words += [f"The arguments became {to_json(answer.arguments).decode()}"]
                text = _truncated(" ".join(filter(None, words)))
                self._call(call).rulings.append(
                    CallResult(position, f"hook: {answer.verdict}", text)
                )
            case e.ApprovalRequested():
                self._approval_call = event.call
            case e.ApprovalAnswered():
                verdict = "approved" if event.approved else "denied"
                who = f"by {event.by}" + (f" (as {event.account})" if event.account else "")
                why = ": ".join(filter(None, (who, event.reason)))
                asked = self._approval_call
                self._close_approval(CallResult(position, verdict, why))
                if asked is not None and event.arguments is not None:
                    self._note_change(asked, event.arguments, position)
            case e.AgentBranched():
                why = "the source's request for approval does not apply in the branch"
                self._close_approval(CallResult(position, "dropped", why))

    def _note_change(self, index: int, arguments: JsonObject, position: int) -> None:
        text = _truncated(f"An approver changed the arguments to {to_json(arguments).decode()}")
        self._call(index).rulings.append(CallResult(position, "changed", text))

    def _close_approval(self, ruling: CallResult) -> None:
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


def _truncated(text: str) -> str:
    return truncate(text, TEXT_BYTES)
