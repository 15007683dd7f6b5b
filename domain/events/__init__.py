"""The bodies of all events, whose names and fields are the stored format."""

from typing import Any, ClassVar, Literal, TypeAlias

from ..presets.preset import Preset
from ..values.authority import Layer, Verdict
from ..values.base import JsonObject, Value
from ..values.definitions import Isolation, Roster
from ..values.messages import PromptPart, ResponsePart, Text, ToolCall
from ..values.model_calls import FailureKind, FinishReason
from ..values.permission_rules import Subject
from ..values.resources import Checkout, Placement, ResourceFate, ResourceKind
from ..values.results import Ending, Result, Status, StopReason, Worktree
from ..values.team_messages import Envelope
from ..values.tools import HookAnswer, McpServer, ToolSpec
from ..values.usage import Budget, Usage

Route: TypeAlias = Literal["root", "foreground", "job", "continuable", "imported"]
ImportSource: TypeAlias = Literal["claude-code", "codex", "deepseek"]
AgentMode: TypeAlias = Literal["root", "one-shot", "continuable"]
MessageKind: TypeAlias = Literal["prompt", "followup", "report", "notice", "peer", "control"]
ReleaseReason: TypeAlias = Literal["given-up", "stopped", "failed", "left", "closed"]
CallOutcome: TypeAlias = Literal["ok", "error", "cancelled", "unknown"]

MODES: dict[Route, AgentMode] = {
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
# The name that is recorded when Retinue itself answers a request, for example at its deadline.
ENGINE = "retinue"
# The cause of every imported event, and the engine of every imported run.
IMPORT = "import"

EVENT_TYPES: dict[str, type["DomainEvent"]] = {}


class DomainEvent(Value):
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


class AgentSpawned(DomainEvent, name="agent.spawned"):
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


class AgentDescribed(DomainEvent, name="agent.described"):
    """The descriptor. It is never shown to the agent's model."""

    version: Literal[1] = 1
    label: str
    mode: AgentMode
    provider: str | None
    placement: Placement = "local"
    agent_type: str | None = None
    isolation: Isolation | None = None


class AgentStopped(DomainEvent, name="agent.stopped"):
    """A stop of `subtree` reached this agent. It sleeps until it is next spoken to."""

    subtree: str
    by: str
    discarded: tuple[str, ...]


class ChildAdded(DomainEvent, name="child.added"):
    """The parent's side of a spawn. `ordinal` counts its children from 1."""

    child: str
    ordinal: int
    route: Route
    call: int | None


class PresetStored(DomainEvent, name="preset.stored"):
    """In the root's stream, before the first use of a preset anywhere in the tree."""

    id: str
    preset: Preset

    def model_post_init(self, context: Any) -> None:
        self.preset.keep_id(self.id)


class RosterStored(DomainEvent, name="roster.stored"):
    """In the root's stream, before the first preset that names these agent types."""

    id: str
    roster: Roster

    def model_post_init(self, context: Any) -> None:
        self.roster.keep_id(self.id)


class PresetChanged(DomainEvent, name="preset.changed"):
    """The agent runs under another preset from its next turn."""

    preset: str


class BudgetSet(DomainEvent, name="budget.set"):
    """`deadline` is when `max_seconds` runs out, in seconds since the Unix epoch."""

    budget: Budget
    deadline: float | None


class Notice(Value):
    run: str
    ending: Ending
    worktrees: tuple[Worktree, ...] = ()


class MessageAccepted(DomainEvent, name="message.accepted"):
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


class MessageRead(DomainEvent, name="message.read"):
    """Messages joined the transcript within a turn, or a program acknowledged them."""

    read: tuple[str, ...]


class ReportSent(DomainEvent, name="report.sent"):
    """The child's side of a report. Its text is in the parent's `message.accepted`."""

    to: str
    message: str


class RunStarted(DomainEvent, name="run.started"):
    """With no `engine` the run is queued for any engine that can run it."""

    run: str
    engine: str | None
    continues: str | None = None


class RunClaimed(DomainEvent, name="run.claimed"):
    """An engine took a queued run."""

    run: str
    engine: str


class RunMoved(DomainEvent, name="run.moved"):
    """The owner lent the run to the station that it started, or that gave it back."""

    run: str
    engine: str


class RunDeclined(DomainEvent, name="run.declined"):
    """Why a worker did not take a run that has no live owner."""

    run: str
    reason: str


class RunSuspended(DomainEvent, name="run.suspended"):
    """The owner closed in good order and left the run for recovery."""

    run: str


class RunAbandoned(DomainEvent, name="run.abandoned"):
    """The owner is gone. The `run.started` that follows continues the work."""

    run: str
    reason: Literal["crashed", "suspended"]


class RunHalted(DomainEvent, name="run.halted"):
    """The run starts nothing more, and ends this way once its calls are closed."""

    run: str
    ending: Ending
    by: str | None = None


class RunEnded(DomainEvent, name="run.ended"):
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


class TurnStarted(DomainEvent, name="turn.started"):
    """The messages in `read` leave the inbox and enter the transcript."""

    read: tuple[str, ...]


class TurnEnded(DomainEvent, name="turn.ended"):
    stop_reason: StopReason


class Cut(Value):
    """The messages up to the version `upto`, and `plus` more, since one event can bring many.

    `room` is how many tokens the context has for messages.
    """

    upto: int
    plus: int
    room: int


class ModelRequested(DomainEvent, name="model.requested"):
    """Committed before the call is made. `renderer` is the version of the rules that worded it.

    With a `cut`, it asks for a summary, and the step itself is yet to be asked for.
    """

    step: int
    attempt: int
    fingerprint: str
    renderer: int
    cut: Cut | None = None


class ModelResponded(DomainEvent, name="model.responded"):
    step: int
    parts: tuple[ResponsePart, ...]
    finish: FinishReason
    usage: Usage


class ModelFailed(DomainEvent, name="model.failed"):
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


class ContextReplaced(DomainEvent, name="context.replaced"):
    """In later requests, `summary` stands for the messages before the `Cut` that was asked for."""

    upto: int
    plus: int
    summary: str
    usage: Usage


class ProviderStarted(DomainEvent, name="provider.started"):
    """Committed before an outside provider is given the prompt, which happens once at most."""


class ProviderProgressed(DomainEvent, name="provider.progressed"):
    """What it said, what it did or what it calls the run. `usage` is that since the last one."""

    serial: int
    external_id: str | None
    part: Text | ToolCall | None
    usage: Usage


class ProviderAsked(DomainEvent, name="provider.asked"):
    """A request for permission. It passes the gate as call 0 of a step of its own."""

    step: int
    name: str
    arguments: JsonObject
    objection: str | None


class ProviderFinished(DomainEvent, name="provider.finished"):
    """`text` is the answer, unless it had said so already, or else what had been streamed."""

    stop_reason: StopReason
    error: str | None
    text: str
    usage: Usage


class ToolJudged(DomainEvent, name="tool.judged"):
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


class ToolStarted(DomainEvent, name="tool.started"):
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


class ToolFinished(DomainEvent, name="tool.finished"):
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


class CallMade(DomainEvent, name="call.made"):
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


class RecordStarted(DomainEvent, name="record.started"):
    """Committed before a function of somebody else's loop runs. It parks the root's model."""

    key: str
    name: str
    repeatable: bool
    first: bool = True


class RecordFinished(DomainEvent, name="record.finished"):
    """What the function returned, which is the answer to its key from now on, or its `error`."""

    key: str
    value: Any
    error: str | None


class HookStarted(DomainEvent, name="hook.started"):
    """Committed before the hooks run: those before this call, or with none, those at the end."""

    call: int | None


class HookFinished(DomainEvent, name="hook.finished"):
    call: int | None
    answer: HookAnswer


class ApprovalRequested(DomainEvent, name="approval.requested"):
    """One that is `relayed` is for the approver of the root's program, in another process."""

    id: str
    step: int
    call: int
    deadline: float | None
    relayed: bool = False


class ApprovalAnswered(DomainEvent, name="approval.answered"):
    id: str
    approved: bool
    by: str
    reason: str | None = None
    always: bool = False


class GrantAdded(DomainEvent, name="grant.added"):
    """In the root's stream: calls that are judged to need this `grant` are approved from now on."""

    grant: str
    approval: str
    by: str


class ResourceAcquired(DomainEvent, name="resource.acquired"):
    """Committed before the resource exists. `id` is the launch token of its processes.

    It belongs to the agent's run, or to `engine` if a program had a server list its tools.
    """

    id: str
    kind: ResourceKind
    host: str
    server: McpServer | None = None
    engine: str | None = None


class ResourceReady(DomainEvent, name="resource.ready"):
    """`note` is told to the agent with its next message."""

    id: str
    checkout: Checkout | None = None
    tools: tuple[ToolSpec, ...] = ()
    note: str | None = None


class ResourceReleasing(DomainEvent, name="resource.releasing"):
    """Committed before the release begins."""

    id: str


class ResourceReleased(DomainEvent, name="resource.released"):
    """Also the end of a resource that could not be had. `checkout` is a worktree left in place."""

    id: str
    kind: ResourceKind
    fate: ResourceFate
    detail: str | None = None
    checkout: Checkout | None = None


class TreeErased(DomainEvent, name="tree.erased"):
    """The last event of a root. All the other `events` of its tree's `agents` have no body now."""

    by: str
    reason: str | None
    agents: int
    events: int


# Agents that another harness ran.


class AgentImported(DomainEvent, name="agent.imported"):
    source: ImportSource
    external_id: str


class UsageAdded(DomainEvent, name="usage.added"):
    """What a log said of a response only after that had been imported."""

    usage: Usage


class ImportReached(DomainEvent, name="import.reached"):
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


class TeamOpened(DomainEvent, name="team.opened"):
    """With an empty roster and an empty board."""


class TeamClosed(DomainEvent, name="team.closed"):
    pass


class TeamCommanded(DomainEvent, name="team.commanded"):
    """A program acted as `member`. The events before this one in its commit are what it did."""

    member: str
    name: str
    arguments: JsonObject
    key: str | None
    by: str
    answer: JsonObject


class TeammateAdded(DomainEvent, name="teammate.added"):
    agent: str
    name: str


class MailSent(DomainEvent, name="mail.sent"):
    """The sender's side of mail. Its text is in each recipient's `message.accepted`."""

    sender: str
    messages: tuple[str, ...]


class TaskCreated(DomainEvent, name="task.created"):
    """Tasks count from 1 in each team, and so do the revisions of each."""

    task: int
    subject: str
    description: str
    blocked_by: tuple[int, ...]
    owner: str | None
    by: str


class TaskUpdated(DomainEvent, name="task.updated"):
    """`description` is None if it stays as it was."""

    task: int
    revision: int
    subject: str
    description: str | None
    blocked_by: tuple[int, ...]
    owner: str | None
    by: str


class TaskOffered(DomainEvent, name="task.offered"):
    to: str
    tasks: tuple[int, ...]


class TaskClaimed(DomainEvent, name="task.claimed"):
    task: int
    revision: int
    owner: str


class TaskCompleted(DomainEvent, name="task.completed"):
    task: int
    revision: int
    owner: str
    result: str


class TaskReleased(DomainEvent, name="task.released"):
    """`by` is None unless a member asked for it."""

    task: int
    revision: int
    owner: str
    reason: ReleaseReason
    by: str | None


# One teammate, in its own stream.


class TeammateJoined(DomainEvent, name="teammate.joined"):
    pass


class TeammateLeft(DomainEvent, name="teammate.left"):
    """It starts no more turns."""

    discarded: tuple[str, ...]


class PlanRequired(DomainEvent, name="plan.required"):
    """It and its descendants only read until a plan is approved."""


class PlanSubmitted(DomainEvent, name="plan.submitted"):
    """The plan is the text of `message`, in the lead's inbox."""

    id: str
    message: str


class PlanApproved(DomainEvent, name="plan.approved"):
    id: str
    by: str
    reason: str


class PlanRefused(DomainEvent, name="plan.refused"):
    id: str
    by: str
    reason: str


class ShutdownRequested(DomainEvent, name="shutdown.requested"):
    id: str


class ShutdownApproved(DomainEvent, name="shutdown.approved"):
    id: str
    by: str
    reason: str


class ShutdownRefused(DomainEvent, name="shutdown.refused"):
    id: str
    by: str
    reason: str
