"""The bodies of all events, whose names and fields are the stored format."""

from typing import Any, ClassVar, Literal, TypeAlias

from ..presets.preset import Preset
from ..values.authority import Layer, Verdict
from ..values.base import JsonObject, Value
from ..values.definitions import Isolation, Roster
from ..values.messages import PromptPart, ResponsePart, Text, ToolCall
from ..values.model_calls import FailureKind, Finish
from ..values.permission_rules import Subject
from ..values.resources import Checkout, Fate, Placement, ResourceKind
from ..values.results import Ending, Result, Status, StopReason, Worktree
from ..values.team_messages import Envelope
from ..values.tools import HookAnswer, McpServer, ToolSpec
from ..values.usage import Budget, Usage

Route: TypeAlias = Literal["root", "foreground", "job", "continuable", "imported"]
Source: TypeAlias = Literal["claude-code", "codex", "deepseek"]
Mode: TypeAlias = Literal["root", "one-shot", "continuable"]
MessageKind: TypeAlias = Literal["prompt", "followup", "report", "notice", "peer", "control"]
ReleaseReason: TypeAlias = Literal["given-up", "stopped", "failed", "left", "closed"]
CallOutcome: TypeAlias = Literal["ok", "error", "cancelled", "unknown"]

MODES: dict[Route, Mode] = {
    "root": "root",
    "foreground": "one-shot",
    "job": "one-shot",
    "continuable": "continuable",
    "imported": "one-shot",
}
# The routes whose agents have one run and no next turn.
ONE_SHOT: tuple[Route, ...] = ("foreground", "job")
# The kinds of message that ask for an answer, and so get a turn of their own.
REQUESTS: tuple[MessageKind, ...] = ("prompt", "followup")
# The sender or requester when it is no agent: a program's own call, or the command line.
OPERATOR = "operator"
# The cause of every imported event, and the engine of every imported run.
IMPORT = "import"

EVENT_TYPES: dict[str, type["Event"]] = {}


class Event(Value):
    type: ClassVar[str]
    schema_version: ClassVar[int] = 1

    def __init_subclass__(cls, *, name: str) -> None:
        cls.type = name
        EVENT_TYPES[name] = cls


class Seed(Value):
    """A fork's history: the conversation of `stream` up to `version`, where a turn ended.

    `replaced_at` is the version of the `context.replaced` that was in force there, or 0.
    """

    stream: str
    version: int
    replaced_at: int = 0


class AgentSpawned(Event, name="agent.spawned"):
    """The header. `step` and `call` place the parent's tool call, and are None for a program's.

    `workspace` is an ancestor's worktree, which takes the place of the preset's workspace.
    """

    parent: str | None
    depth: int
    ordinal: int
    route: Route
    preset: str
    step: int | None = None
    call: int | None = None
    key: str | None = None
    retry_of: str | None = None
    seed: Seed | None = None
    workspace: str | None = None


class AgentDescribed(Event, name="agent.described"):
    """The descriptor. It is never shown to the agent's model."""

    version: Literal[1] = 1
    label: str
    mode: Mode
    provider: str | None
    placement: Placement = "local"
    agent_type: str | None = None
    isolation: Isolation | None = None


class AgentStopped(Event, name="agent.stopped"):
    """A stop of `subtree` reached this agent. It sleeps until it is next spoken to."""

    subtree: str
    by: str
    discarded: tuple[str, ...]


class ChildAdded(Event, name="child.added"):
    """The parent's side of a spawn. `ordinal` counts its children from 1."""

    child: str
    ordinal: int
    route: Route
    call: int | None


class PresetStored(Event, name="preset.stored"):
    """In the root's stream, before the first use of a preset anywhere in the tree."""

    id: str
    preset: Preset

    def model_post_init(self, context: Any) -> None:
        self.preset.keep_id(self.id)


class RosterStored(Event, name="roster.stored"):
    """In the root's stream, before the first preset that names these agent types."""

    id: str
    roster: Roster

    def model_post_init(self, context: Any) -> None:
        self.roster.keep_id(self.id)


class PresetChanged(Event, name="preset.changed"):
    """The agent runs under another preset from its next turn."""

    preset: str


class BudgetSet(Event, name="budget.set"):
    """`deadline` is when `max_seconds` runs out, in seconds since the Unix epoch."""

    budget: Budget
    deadline: float | None


class Notice(Value):
    run: str
    ending: Ending
    worktrees: tuple[Worktree, ...] = ()


class MessageAccepted(Event, name="message.accepted"):
    """A message entered this agent's inbox. `by` is whatever the caller asserted.

    `preface` is what its definition and its team put before its first prompt.
    """

    id: str
    kind: MessageKind
    sender: str
    parts: tuple[PromptPart, ...]
    wake: bool = True
    sender_label: str | None = None
    by: str | None = None
    key: str | None = None
    output_schema: JsonObject | None = None
    notice: Notice | None = None
    preface: str | None = None
    envelope: Envelope | None = None


class MessageRead(Event, name="message.read"):
    """Messages joined the transcript within a turn, or a program acknowledged them."""

    read: tuple[str, ...]


class ReportSent(Event, name="report.sent"):
    """The child's side of a report. Its text is in the parent's `message.accepted`."""

    to: str
    message: str


class RunStarted(Event, name="run.started"):
    """With no `engine` the run is queued for any engine that can run it."""

    run: str
    engine: str | None
    continues: str | None = None


class RunClaimed(Event, name="run.claimed"):
    """An engine took a queued run."""

    run: str
    engine: str


class RunMoved(Event, name="run.moved"):
    """The owner lent the run to the station that it started, or that gave it back."""

    run: str
    engine: str


class RunDeclined(Event, name="run.declined"):
    """Why a worker did not take a run that has no live owner."""

    run: str
    reason: str


class RunSuspended(Event, name="run.suspended"):
    """The owner closed in good order and left the run for recovery."""

    run: str


class RunAbandoned(Event, name="run.abandoned"):
    """The owner is gone. The `run.started` that follows continues the work."""

    run: str
    reason: Literal["crashed", "suspended"]


class RunHalted(Event, name="run.halted"):
    """The run starts nothing more, and ends this way once its calls are closed."""

    run: str
    ending: Ending
    by: str | None = None


class RunEnded(Event, name="run.ended"):
    """The result. `output_at` is the version of the event in this stream that holds its text.

    `answers` lists the follow-ups, or a root's prompts, that get this result.
    """

    run: str
    status: Status
    stop_reason: StopReason
    error_code: str | None
    diagnostic: str | None
    output_at: int | None
    structured: Any
    usage: Usage
    answers: tuple[str, ...]
    worktrees: tuple[Worktree, ...] = ()

    def result(self, agent_id: str, output: str) -> Result[Any]:
        return Result(
            agent_id,
            self.run,
            self.status,
            self.stop_reason,
            output,
            self.structured,
            self.error_code,
            self.diagnostic,
            self.usage,
            self.worktrees,
        )


class TurnStarted(Event, name="turn.started"):
    """The messages in `read` leave the inbox and enter the transcript."""

    read: tuple[str, ...]


class TurnEnded(Event, name="turn.ended"):
    stop_reason: StopReason


class Cut(Value):
    """The messages up to the version `upto`, and `plus` more, since one event can bring many.

    `room` is how many tokens the context has for messages.
    """

    upto: int
    plus: int
    room: int


class ModelRequested(Event, name="model.requested"):
    """Committed before the call is made. `renderer` is the version of the rules that worded it.

    With a `cut`, it asks for a summary, and the step itself is yet to be asked for.
    """

    step: int
    attempt: int
    fingerprint: str
    renderer: int
    cut: Cut | None = None


class ModelResponded(Event, name="model.responded"):
    step: int
    parts: tuple[ResponsePart, ...]
    finish: Finish
    usage: Usage


class ModelFailed(Event, name="model.failed"):
    """The call got no complete answer. `text` is what had been streamed by then.

    `tokens` is the estimated size of a request that was too long.
    """

    step: int
    kind: FailureKind
    error: str
    text: str
    retry_after: float | None
    retry_at: float | None
    tokens: int | None = None


class ContextReplaced(Event, name="context.replaced"):
    """In later requests, `summary` stands for the messages before the `Cut` that was asked for."""

    upto: int
    plus: int
    summary: str
    usage: Usage


class ProviderStarted(Event, name="provider.started"):
    """Committed before an outside provider is given the prompt, which happens once at most."""


class ProviderProgressed(Event, name="provider.progressed"):
    """What it said, what it did or what it calls the run. `usage` is that since the last one."""

    serial: int
    external_id: str | None
    part: Text | ToolCall | None
    usage: Usage


class ProviderAsked(Event, name="provider.asked"):
    """A request for permission. It passes the gate as call 0 of a step of its own."""

    step: int
    name: str
    arguments: JsonObject
    objection: str | None


class ProviderFinished(Event, name="provider.finished"):
    """`text` is the answer, unless it had said so already, or else what had been streamed."""

    stop_reason: StopReason
    error: str | None
    text: str
    usage: Usage


class ToolJudged(Event, name="tool.judged"):
    """The gate's word on a call, unless the preset's mode alone lets it through.

    `subjects` are there if a rule looked at them, and `managed` if it has changed since the preset.
    """

    step: int
    call: int
    verdict: Verdict
    rule: str
    subjects: tuple[Subject, ...] = ()
    managed: tuple[Layer, ...] = ()
    grant: str | None = None


class ToolStarted(Event, name="tool.started"):
    """Committed before the tool runs. `call` is its index among the step's tool calls.

    A call that waits for another agent names it in `awaits`.
    """

    step: int
    call: int
    name: str
    builtin: str | None = None
    attempt: int = 1
    awaits: str | None = None
    deadline: float | None = None


class ToolFinished(Event, name="tool.finished"):
    """`run` names the child's run whose result this is, and `read` the notice that it consumed.

    `refusal` is the code of the error with which the call was turned down.
    """

    step: int
    call: int
    name: str
    outcome: CallOutcome
    text: str
    run: str | None = None
    read: tuple[str, ...] = ()
    refusal: str | None = None


class CallMade(Event, name="call.made"):
    """A loop that is not Retinue's called one of this root's tools, which parks the root's model.

    It was answered with `text`, or has an agent to wait for. The rest is as in the `tool` events.
    """

    name: str
    arguments: JsonObject
    key: str | None
    managed: tuple[Layer, ...]
    text: str | None = None
    awaits: str | None = None
    refusal: str | None = None


class RecordStarted(Event, name="record.started"):
    """Committed before a function of somebody else's loop runs. It parks the root's model."""

    key: str
    name: str
    repeatable: bool
    first: bool = True


class RecordFinished(Event, name="record.finished"):
    """What the function returned, which is the answer to its key from now on, or its `error`."""

    key: str
    value: Any
    error: str | None


class HookStarted(Event, name="hook.started"):
    """Committed before the hooks run: those before this call, or with none, those at the end."""

    call: int | None


class HookFinished(Event, name="hook.finished"):
    call: int | None
    answer: HookAnswer


class ApprovalRequested(Event, name="approval.requested"):
    """One that is `relayed` is for the approver of the root's program, in another process."""

    id: str
    step: int
    call: int
    deadline: float | None
    relayed: bool = False


class ApprovalAnswered(Event, name="approval.answered"):
    id: str
    approved: bool
    by: str
    reason: str | None = None
    always: bool = False


class GrantAdded(Event, name="grant.added"):
    """In the root's stream: calls that are judged to need this `grant` are approved from now on."""

    grant: str
    approval: str
    by: str


class ResourceAcquired(Event, name="resource.acquired"):
    """Committed before the resource exists. `id` is the launch token of its processes.

    It belongs to the agent's run, or to `engine` if a program had a server list its tools.
    """

    id: str
    kind: ResourceKind
    host: str
    server: McpServer | None = None
    engine: str | None = None


class ResourceReady(Event, name="resource.ready"):
    """`note` is told to the agent with its next message."""

    id: str
    checkout: Checkout | None = None
    tools: tuple[ToolSpec, ...] = ()
    note: str | None = None


class ResourceReleasing(Event, name="resource.releasing"):
    """Committed before the release begins."""

    id: str


class ResourceReleased(Event, name="resource.released"):
    """Also the end of a resource that could not be had. `checkout` is a worktree left in place."""

    id: str
    kind: ResourceKind
    fate: Fate
    detail: str | None = None
    checkout: Checkout | None = None


class TreeErased(Event, name="tree.erased"):
    """The last event of a root. All the other `events` of its tree's `agents` have no body now."""

    by: str
    reason: str | None
    agents: int
    events: int


# Agents that another harness ran.


class AgentImported(Event, name="agent.imported"):
    source: Source
    external_id: str


class UsageAdded(Event, name="usage.added"):
    """What a log said of a response only after that had been imported."""

    usage: Usage


class ImportReached(Event, name="import.reached"):
    """How far the agent's file has been copied, and whether that was the `whole` of `size` bytes.

    Responses and their usage are copied up to the line `said`, and all else up to `heard`. `calls`
    are the ids of the last response's calls, `usage` that of the last run, and `time` the latest.
    """

    file: str
    size: int
    whole: bool
    said: int
    heard: int
    calls: tuple[str, ...]
    usage: Usage
    time: float


# The team, in the lead's stream. Members are named by their agent ids.


class TeamOpened(Event, name="team.opened"):
    """With an empty roster and an empty board."""


class TeamClosed(Event, name="team.closed"):
    pass


class TeamCommanded(Event, name="team.commanded"):
    """A program acted as `member`. The events before this one in its commit are what it did."""

    member: str
    name: str
    arguments: JsonObject
    key: str | None
    by: str
    answer: JsonObject


class TeammateAdded(Event, name="teammate.added"):
    agent: str
    name: str


class MailSent(Event, name="mail.sent"):
    """The sender's side of mail. Its text is in each recipient's `message.accepted`."""

    sender: str
    messages: tuple[str, ...]


class TaskCreated(Event, name="task.created"):
    """Tasks count from 1 in each team, and so do the revisions of each."""

    task: int
    subject: str
    description: str
    blocked_by: tuple[int, ...]
    owner: str | None
    by: str


class TaskUpdated(Event, name="task.updated"):
    """`description` is None if it stays as it was."""

    task: int
    revision: int
    subject: str
    description: str | None
    blocked_by: tuple[int, ...]
    owner: str | None
    by: str


class TaskOffered(Event, name="task.offered"):
    to: str
    tasks: tuple[int, ...]


class TaskClaimed(Event, name="task.claimed"):
    task: int
    revision: int
    owner: str


class TaskCompleted(Event, name="task.completed"):
    task: int
    revision: int
    owner: str
    result: str


class TaskReleased(Event, name="task.released"):
    """`by` is None unless a member asked for it."""

    task: int
    revision: int
    owner: str
    reason: ReleaseReason
    by: str | None


# One teammate, in its own stream.


class TeammateJoined(Event, name="teammate.joined"):
    pass


class TeammateLeft(Event, name="teammate.left"):
    """It starts no more turns."""

    discarded: tuple[str, ...]


class PlanRequired(Event, name="plan.required"):
    """It and its descendants only read until a plan is approved."""


class PlanSubmitted(Event, name="plan.submitted"):
    """The plan is the text of `message`, in the lead's inbox."""

    id: str
    message: str


class PlanApproved(Event, name="plan.approved"):
    id: str
    by: str
    reason: str


class PlanRefused(Event, name="plan.refused"):
    id: str
    by: str
    reason: str


class ShutdownRequested(Event, name="shutdown.requested"):
    id: str


class ShutdownApproved(Event, name="shutdown.approved"):
    id: str
    by: str
    reason: str


class ShutdownRefused(Event, name="shutdown.refused"):
    id: str
    by: str
    reason: str
