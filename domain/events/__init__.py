"""Every type of event. The names and fields of these classes are the stored format.

Each agent has one stream of events. A field that is said to hold a *version* holds the number of an
event in such a stream. Some events are *intents*: they are committed before the engine does
something outside the log, and a later event records the outcome.

An event with the field `account` names the user and host of the `retinue` command that was
given the order or the answer. The field is None if a model or a program's own engine caused it.

In a branch, the field `reused` marks what comes from the branch's source. An intent then holds the
position of the recorded outcome, and the engine carries out no effect for it.

To add an event or a field, follow docs/internals/changing.md.
"""

from typing import Any, ClassVar, Literal, TypeAlias, cast

from ..presets.preset import Preset
from ..values.accounts import Account
from ..values.archives import Archive
from ..values.authority import Layer, Verdict
from ..values.base import JsonObject, Value, added
from ..values.branches import AgentChange, BranchSettings, BranchTerms, Reused
from ..values.changes import FileChange, NewCommits
from ..values.definitions import Isolation, Roster
from ..values.hooks import HookAnswer
from ..values.messages import Media, PromptPart, ResponsePart, Text, ToolCall
from ..values.model_calls import FailureKind, FinishReason
from ..values.resources import Checkout, McpToolListing, Placement, ResourceFate, ResourceKind
from ..values.results import Ending, ErrorCode, Result, Status, StopReason, Worktree
from ..values.subjects import Subject
from ..values.team_messages import Envelope
from ..values.tools import McpServer, ToolSpec
from ..values.usage import Budget, Usage

Route: TypeAlias = Literal["root", "foreground", "job", "continuable", "imported"]
ImportSource: TypeAlias = Literal["claude-code", "codex", "deepseek"]
AgentMode: TypeAlias = Literal["root", "one-shot", "continuable"]
MessageKind: TypeAlias = Literal[
    "prompt", "followup", "report", "notice", "peer", "control", "hook"
]
ReleaseReason: TypeAlias = Literal["given-up", "stopped", "failed", "left", "closed"]
CallOutcome: TypeAlias = Literal["ok", "error", "cancelled", "unknown"]
WaitKind: TypeAlias = Literal["question", "signal", "sleep", "child", "step"]
WaitOutcome: TypeAlias = Literal[
    "answered", "signalled", "elapsed", "returned", "raised", "cancelled"
]

MODES: dict[Route, AgentMode] = {
    "root": "root",
    "foreground": "one-shot",
    "job": "one-shot",
    "continuable": "continuable",
    "imported": "one-shot",
}
# The routes whose agents have one run and no next turn.
ONE_SHOT: tuple[Route, ...] = ("foreground", "job")
# The routes whose runs end with a notice to the parent.
BACKGROUND: tuple[Route, ...] = ("job", "continuable")
# The kinds of message that ask for an answer, and so get a turn of their own.
REQUESTS: tuple[MessageKind, ...] = ("prompt", "followup")
# The sender or requester that is recorded for a program's own call or for the command line.
OPERATOR = "operator"
# The name that is recorded when Retinue itself answers a request, for example at its deadline.
ENGINE = "retinue"
# The cause of every imported event, and the engine of every imported run.
IMPORT = "import"

EVENT_TYPES: dict[str, type["DomainEvent"]] = {}


class DomainEvent(Value):
    """The base of all events.

    Defining a subclass registers it in `EVENT_TYPES` under its `name`.
    """

    type: ClassVar[str]
    schema_version: ClassVar[int] = 1

    def __init_subclass__(cls, *, name: str) -> None:
        cls.type = name
        EVENT_TYPES[name] = cls


# An agent's creation and settings.


class Seed(Value):
    """The history that a fork starts with: the conversation of `stream` up to the end of a turn.

    `version` is where that turn ended. `replaced_at` is the version of the summary
    (`context.replaced`) that was in force there, or 0. An attempt that resumes a child also starts
    with the messages in `unread`, which that child never came to read. Its counts of `steps`, and
    of `attempts` at the next step, go on from that child's, and its result quotes the steering
    messages in `steered_by`.
    """

    stream: str
    version: int
    replaced_at: int = 0
    unread: tuple[str, ...] = added(())
    steps: int = added(0)
    attempts: int = added(0)
    steered_by: tuple[str, ...] = added(())


class KeptWorktree(Value):
    """A worktree that an earlier attempt left on `host`, named after the agent `made_by`."""

    checkout: Checkout
    host: str
    made_by: str


class AgentSpawned(DomainEvent, name="agent.spawned"):
    """An agent was created. This event, the *header*, is the first of every stream.

    `step` and `call` identify the parent's tool call that started the agent, and are None if a
    program started it. If that call's own code started the agent, `key` is the key of its wait.
    `workspace` is an ancestor's worktree, which replaces the preset's workspace, and a briefing
    names its `workspace_branch`. An attempt that resumes the child `retry_of` takes over that
    child's `worktree`.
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
    worktree: KeptWorktree | None = added(None)
    workspace_branch: str | None = added(None)


class AgentDescribed(DomainEvent, name="agent.described"):
    """The agent's label, mode and placement. This event, the *descriptor*, follows the header.

    The agent's model is never shown it.
    """

    version: Literal[1] = 1
    label: str
    mode: AgentMode
    provider: str | None
    placement: Placement = "local"
    agent_type: str | None = None
    isolation: Isolation | None = None


class AgentStopped(DomainEvent, name="agent.stopped"):
    """The agent was stopped, as part of the subtree under the agent `subtree`.

    The agent is parked until its next prompt or follow-up. `discarded` lists the unread messages
    that the stop removed.
    """

    subtree: str
    by: str
    discarded: tuple[str, ...]
    account: Account | None = added(None)


class ChildAdded(DomainEvent, name="child.added"):
    """The agent started a child. `ordinal` counts the agent's children from 1.

    With `by_tool`, the code of the call `call` started the child, and waits for it.
    """

    child: str
    ordinal: int
    route: Route
    call: int | None
    by_tool: bool = added(False)


class PresetStored(DomainEvent, name="preset.stored"):
    """A preset was recorded. It goes in the root's stream, before any agent of the tree uses it."""

    id: str
    preset: Preset

    def model_post_init(self, context: Any) -> None:
        self.preset.keep_id(self.id)


class RosterStored(DomainEvent, name="roster.stored"):
    """Agent types were recorded, in the root's stream, before the first preset that names them."""

    id: str
    roster: Roster

    def model_post_init(self, context: Any) -> None:
        self.roster.keep_id(self.id)


class PresetChanged(DomainEvent, name="preset.changed"):
    """The agent runs under another preset from its next turn.

    `metadata` is set if a root returns to an earlier preset, whose metadata differs from the last.
    """

    preset: str
    metadata: JsonObject | None = added(None)
    account: Account | None = added(None)


class PresetAdapted(DomainEvent, name="preset.adapted"):
    """The open turn goes on under a preset that fits the tools which its engine has now.

    Later turns keep that preset too, unless the agent already has another preset for them.
    """

    preset: str


class BudgetSet(DomainEvent, name="budget.set"):
    """The agent was given a budget. `deadline` is when `max_seconds` runs out, in Unix seconds."""

    budget: Budget
    deadline: float | None


# Messages.


class RunFigures(Value):
    """What a run took. `usage` includes the agent's descendants, and `tool_calls` does not."""

    usage: Usage
    tool_calls: int
    seconds: float


class Notice(Value):
    """The facts that a notice gives a parent about the end of a child's run."""

    run: str
    ending: Ending
    worktrees: tuple[Worktree, ...] = ()
    took: RunFigures | None = added(None)
    steered_with: tuple[str, ...] = added(())


class MessageAccepted(DomainEvent, name="message.accepted"):
    """A message entered this agent's inbox.

    `by` is the author that the caller named, which Retinue does not verify. `preface` is the text
    that the agent's definition and its team put before its first prompt. A request that `resumes`
    a run goes ahead of the agent's other requests, and may have no parts. It has the
    `structured` result that this run had already given, if any. `traceparent` names the caller's
    span, under which live telemetry puts the work on a request. A request that `steers` joins the
    turn that is open.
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
    resumes: str | None = added(None)
    structured: JsonObject | None = added(None)
    account: Account | None = added(None)
    traceparent: str | None = added(None)
    steers: bool = added(False)


class MessageRead(DomainEvent, name="message.read"):
    """Messages joined the transcript in the middle of a turn, or a program acknowledged them."""

    read: tuple[str, ...]


class ReportSent(DomainEvent, name="report.sent"):
    """The agent sent a report to its parent. The text is in the parent's `message.accepted`."""

    to: str
    message: str


# Runs.


class RunStarted(DomainEvent, name="run.started"):
    """A run began. If `engine` is None, the run is queued for any engine that can run it.

    After a takeover, `continues` is the id of the abandoned run.
    """

    run: str
    engine: str | None
    continues: str | None = None


class RunClaimed(DomainEvent, name="run.claimed"):
    """An engine took a queued run, or a run that waits only for the record of a branch's source."""

    run: str
    engine: str


class RunMoved(DomainEvent, name="run.moved"):
    """The run's owner lent the run to its station, or the station gave the run back."""

    run: str
    engine: str


class RunDeclined(DomainEvent, name="run.declined"):
    """An engine did not take a run that has no live owner, for this reason."""

    run: str
    reason: str


class RunSuspended(DomainEvent, name="run.suspended"):
    """The run's owner closed cleanly, and left the run for another engine to take over."""

    run: str


class RunReleased(DomainEvent, name="run.released"):
    """The run only waits, and has given up its owner. `until` is its next deadline, if any."""

    run: str
    until: float | None


class RunWoken(DomainEvent, name="run.woken"):
    """A released run may have work again, and is queued for any engine that can run it."""

    run: str


class RunAbandoned(DomainEvent, name="run.abandoned"):
    """The run's owner is gone.

    The `run.started` that follows in the same commit continues the work.
    """

    run: str
    reason: Literal["crashed", "suspended"]
    account: Account | None = added(None)


class RunHalted(DomainEvent, name="run.halted"):
    """The run was told to end early. It starts nothing more, and ends once its calls are closed."""

    run: str
    ending: Ending
    by: str | None = None
    account: Account | None = added(None)


class RunEnded(DomainEvent, name="run.ended"):
    """A run ended, with this result.

    `output_at` is the version of the event in this stream that holds the output text. `answers`
    lists the follow-ups, or a root's prompts, that get this result. `steered_with` quotes the
    latest steering messages that the run read.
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
    steered_with: tuple[str, ...] = added(())

    def result(self, agent_id: str, output: str) -> Result[Any]:
        return Result(
            agent_id,
            self.run,
            self.status,
            self.stop_reason,
            output,
            self.structured,
            cast("ErrorCode | None", self.error_code),
            self.diagnostic,
            self.usage,
            self.worktrees,
            self.steered_with,
        )


# Places under a budget that queues. A new run holds its place unless an event says otherwise.


class PlaceRequested(DomainEvent, name="place.requested"):
    """The run waits for a place under the `max_running` of its ancestor `holder`."""

    holder: str


class PlaceTaken(DomainEvent, name="place.taken"):
    """The run got a place under every ancestor's `max_running`, and may work."""


class PlaceReleased(DomainEvent, name="place.released"):
    """The run only waits for others, and has given its place up."""


# Turns and model calls.


class TurnStarted(DomainEvent, name="turn.started"):
    """A turn began. The messages in `read` leave the inbox and enter the transcript."""

    read: tuple[str, ...]


class TurnEnded(DomainEvent, name="turn.ended"):
    """The open turn ended."""

    stop_reason: StopReason


class Cut(Value):
    """The point in a transcript up to which messages are summarised.

    The summary covers the messages of the events up to the version `upto`, and `plus` further
    messages, because one event can add many messages. `room` is how many tokens the model's context
    has for messages.
    """

    upto: int
    plus: int
    room: int


class ModelDeferred(DomainEvent, name="model.deferred"):
    """The next model call waits for its turn. `reason` says what held it back at first."""

    reason: str


class ModelRequested(DomainEvent, name="model.requested"):
    """The intent to call the model.

    `fingerprint` is a digest of the request, and `renderer` is the version of the rules that worded
    it. If `cut` is set, the call asks for a summary, and another request for the step itself
    follows.
    """

    step: int
    attempt: int
    fingerprint: str
    renderer: int
    cut: Cut | None = None
    reused: int | None = added(None)


class ModelResponded(DomainEvent, name="model.responded"):
    """The model answered. Each tool call among the `parts` becomes an open call.

    `model` is the model that answered. `adjustments` says what was left out of the request or
    changed in it, so that the server would accept the request.
    """

    step: int
    parts: tuple[ResponsePart, ...]
    finish: FinishReason
    usage: Usage
    model: str | None = added(None)
    adjustments: tuple[str, ...] = added(())
    reused: Reused | None = added(None)


class ModelFailed(DomainEvent, name="model.failed"):
    """The model call got no complete answer.

    `text` is what had been streamed by then. `retry_at` is set if the call will be tried again.
    `tokens` is the estimated size of a request that was too long. `jitter` is the random number,
    from 0 to 1, that lengthened the wait. If the vendor is busy, the run fails at `give_up_at`
    unless the call has been answered by then. That time has been put off by `seconds_in_line`, for
    which the call waited behind others. `usage` is known only for an answer that was empty, or
    that gave no summary although one was asked for.
    """

    step: int
    kind: FailureKind
    error: str
    text: str
    retry_after: float | None
    retry_at: float | None
    tokens: int | None = None
    jitter: float = added(0.0)
    give_up_at: float | None = added(None)
    seconds_in_line: float = added(0.0)
    usage: Usage | None = added(None)
    reused: Reused | None = added(None)


class ContextReplaced(DomainEvent, name="context.replaced"):
    """The model wrote a summary. In later requests, it replaces the messages before the `Cut`."""

    upto: int
    plus: int
    summary: str
    usage: Usage
    model: str | None = added(None)
    reused: Reused | None = added(None)


# Outside providers.


class ProviderStarted(DomainEvent, name="provider.started"):
    """The intent to give an outside provider the prompt. This happens at most once for an agent."""

    reused: int | None = added(None)


class ProviderProgressed(DomainEvent, name="provider.progressed"):
    """An outside provider reported a message, a tool call or its own id for the run.

    `usage` is what the provider has used since its previous report.
    """

    serial: int
    external_id: str | None
    part: Text | ToolCall | None
    usage: Usage


class ProviderAsked(DomainEvent, name="provider.asked"):
    """An outside provider asked for permission to make a call.

    The request passes the permission gate as call 0 of a step of its own.
    """

    step: int
    name: str
    arguments: JsonObject
    objection: str | None


class ProviderFinished(DomainEvent, name="provider.finished"):
    """An outside provider's run ended.

    `text` is the answer, or is empty if the provider had already reported the answer as progress.
    If the run did not complete, `text` is what had been streamed.
    """

    stop_reason: StopReason
    error: str | None
    text: str
    usage: Usage
    reused: Reused | None = added(None)


# Tool calls, hooks and approvals.


class ToolJudged(DomainEvent, name="tool.judged"):
    """The permission gate's verdict on a call. A call that no rule could restrict gets no verdict.

    `subjects` are recorded if a rule depended on them. `managed` holds the layers of the managed
    policy that are newer than the preset. `grant` is the id under which an answer of "always" would
    be stored. With `read_only`, the call's commands must be run so that they can only read.
    `similar` holds the `allow` rules that an approver is offered for commands like these.
    """

    step: int
    call: int
    verdict: Verdict
    rule: str
    subjects: tuple[Subject, ...] = ()
    managed: tuple[Layer, ...] = ()
    grant: str | None = None
    read_only: bool = added(False)
    reused: int | None = added(None)
    similar: tuple[str, ...] = added(())


class ToolStarted(DomainEvent, name="tool.started"):
    """The intent to run a tool. `call` is the call's index among the step's tool calls.

    A call that waits for another agent names that agent in `awaits`.
    """

    step: int
    call: int
    name: str
    builtin: str | None = None
    attempt: int = 1
    awaits: str | None = None
    deadline: float | None = None
    reused: int | None = added(None)


class ToolFinished(DomainEvent, name="tool.finished"):
    """A tool call got its result, which the model reads as `text`.

    If the result is that of a child, `run` names the child's run, and `read` names the notice that
    the result replaces. `refusal` is the code of the error with which the call was turned down.
    `attachments` are the images and other files that the tool returned beside the text.
    `changes` are the files that a built-in tool wrote. `arguments` are set if an approver put them
    in the place of the model's.
    """

    step: int
    call: int
    name: str
    outcome: CallOutcome
    text: str
    run: str | None = None
    read: tuple[str, ...] = ()
    refusal: str | None = None
    attachments: tuple[Media, ...] = added(())
    changes: tuple[FileChange, ...] = added(())
    reused: Reused | None = added(None)
    arguments: JsonObject | None = added(None)


class CallMade(DomainEvent, name="call.made"):
    """An external loop called one of this root's tools. This parks the root.

    The call was answered with `text`, or waits for the agent in `awaits`. The other fields are as
    in the `tool` events.
    """

    name: str
    arguments: JsonObject
    key: str | None
    managed: tuple[Layer, ...]
    text: str | None = None
    awaits: str | None = None
    refusal: str | None = None


class RecordStarted(DomainEvent, name="record.started"):
    """The intent to run a function for an external loop (`Root.record`). This parks the root."""

    key: str
    name: str
    repeatable: bool
    first: bool = True
    reused: int | None = added(None)


class RecordFinished(DomainEvent, name="record.finished"):
    """A recorded function returned `value` or raised `error`.

    A value answers its key from now on.
    """

    key: str
    value: Any
    error: str | None
    reused: Reused | None = added(None)


class HookStarted(DomainEvent, name="hook.started"):
    """The intent to run the hooks before the tool call `call`, or with None, the `Stop` hooks."""

    call: int | None
    reused: int | None = added(None)


class HookFinished(DomainEvent, name="hook.finished"):
    """The hooks have run, and this is their combined answer."""

    call: int | None
    answer: HookAnswer
    reused: Reused | None = added(None)


class ApprovalRequested(DomainEvent, name="approval.requested"):
    """A tool call waits for approval.

    A `relayed` request goes to the approver of the root's program, which is in another process.
    `tool` is the tool's name, if the model called it by an alias.
    """

    id: str
    step: int
    call: int
    deadline: float | None
    relayed: bool = False
    tool: str | None = added(None)


class ApprovalAnswered(DomainEvent, name="approval.answered"):
    """A request for approval was approved or denied.

    If the approver changed the call's arguments, `arguments` holds all the new ones. With
    `similar`, an answer of `always` grants the rules that were offered for similar commands.
    """

    id: str
    approved: bool
    by: str
    reason: str | None = None
    always: bool = False
    account: Account | None = added(None)
    arguments: JsonObject | None = added(None)
    similar: bool = added(False)


class GrantAdded(DomainEvent, name="grant.added"):
    """An approver answered "always". Later calls in the tree that have this `grant` are approved.

    The event goes in the root's stream. A grant for similar commands has their `rule`.
    """

    grant: str
    approval: str
    by: str
    rule: str | None = added(None)


# The waits of tool calls. `decisions/durable_waits.py` explains them.


class WaitOpened(DomainEvent, name="wait.opened"):
    """A running tool began to wait. For the kind "step", this is the intent to run a function.

    `key` identifies the wait within its call. `text` is the question, the signal's name, the
    child's label or the function's name. An answer or a signal must fit `output_schema`. The wait
    lasts at most `seconds`, which is until `deadline`. A `repeatable` step may be run again.
    """

    id: str
    step: int
    call: int
    key: str
    kind: WaitKind
    text: str
    output_schema: JsonObject | None
    seconds: float | None
    deadline: float | None
    child: str | None
    repeatable: bool


class WaitClosed(DomainEvent, name="wait.closed"):
    """A wait ended. `value` is the answer, the signal's value or what the step returned.

    `by` is who the caller said gave the answer or the signal. A sleep that is over has `elapsed`,
    and so has a wait that timed out. A child's result is in the child's own stream.
    """

    id: str
    step: int
    call: int
    kind: WaitKind
    outcome: WaitOutcome
    value: Any = None
    by: str | None = None
    error: str | None = None
    account: Account | None = added(None)
    reused: Reused | None = added(None)

    @property
    def has_result(self) -> bool:
        """Whether the outcome answers the wait's key for the rest of the call."""
        return self.outcome not in ("cancelled", "raised")


class ToolSuspended(DomainEvent, name="tool.suspended"):
    """A tool that was only in these `waits` was put to rest, until one of them closes."""

    step: int
    call: int
    waits: tuple[str, ...]


class ToolWoken(DomainEvent, name="tool.woken"):
    """A resting call is due again. It passes the permission gate, and runs from its start."""

    step: int
    call: int


class SignalReceived(DomainEvent, name="signal.received"):
    """The tree got a signal, which is kept until a wait takes it. `to` is the agent that it is for.

    This event and the next two go in the root's stream.
    """

    name: str
    value: Any
    key: str | None
    by: str
    to: str | None
    account: Account | None = added(None)


class SignalAwaited(DomainEvent, name="signal.awaited"):
    """An agent of the tree has opened a wait for the signal with this name."""

    name: str
    wait: str


class SignalSettled(DomainEvent, name="signal.settled"):
    """A wait for a signal has ended. `signal` is the version of the signal that it took, if any."""

    name: str
    wait: str
    signal: int | None


# Resources.


class ResourceAcquired(DomainEvent, name="resource.acquired"):
    """The intent to acquire a resource. `id` is also the token that marks the resource's processes.

    The resource belongs to the agent's run. If `engine` is set, it belongs to that engine instead,
    which is having an MCP server list its tools for a program.
    """

    id: str
    kind: ResourceKind
    host: str
    server: McpServer | None = None
    engine: str | None = None


class ResourceReady(DomainEvent, name="resource.ready"):
    """A resource can be used. `note` is text that the agent's model reads with its next message.

    An MCP server lists its `tools`, and may give `instructions` for their use.
    """

    id: str
    checkout: Checkout | None = None
    tools: tuple[ToolSpec, ...] = ()
    note: str | None = None
    instructions: str = added("")


class ResourceReleasing(DomainEvent, name="resource.releasing"):
    """The intent to release a resource."""

    id: str


class ResourceReleased(DomainEvent, name="resource.released"):
    """A resource was released, or could not be acquired.

    `checkout` is a worktree that was left in place, and `commits` are those that it has gained.
    """

    id: str
    kind: ResourceKind
    fate: ResourceFate
    detail: str | None = None
    checkout: Checkout | None = None
    commits: NewCommits | None = added(None)


class WorktreeRemoved(DomainEvent, name="worktree.removed"):
    """A user had the agent's kept worktree removed. The files are deleted after this commit.

    `commit` holds the worktree's work, if that could be read. `forced` is true if the user insisted
    although something was not merged.
    """

    worktree: Worktree
    commit: str | None
    forced: bool
    account: Account | None = added(None)


# Branches.


class TreeBranched(DomainEvent, name="tree.branched"):
    """The tree became a branch. Its earlier events are copies of those in the store `source`.

    `position` and `time` are those of the last copied event, and `digest` is the digest of the
    copied events. The source's inputs up to the position `inputs_until` are given again, or all of
    them if that is None. `listings` holds the tools that the source's MCP servers listed.
    """

    source: str
    position: int
    time: float
    digest: str
    terms: BranchTerms
    settings: BranchSettings
    changes: tuple[AgentChange, ...]
    inputs_until: int | None
    listings: dict[str, McpToolListing]
    account: Account | None = added(None)


class SourceStored(DomainEvent, name="source.stored"):
    """Some of the source's events after the cut were stored, so that the branch can reuse them.

    Each row has an event's position, stream, version and type, and its stored bytes as text.
    """

    rows: tuple[tuple[int, str, int, str, str], ...]


class AgentBranched(DomainEvent, name="agent.branched"):
    """The agent was parted from the source's engines, resources and requests for approval.

    The agent's deadlines move by the seconds for which it was `paused`. A changed agent gets new
    presets, and `prompt` replaces the text of its next prompt or follow-up.
    """

    paused: float
    preset: str | None = None
    turn_preset: str | None = None
    prompt: str | None = None


class SourceFollowed(DomainEvent, name="source.followed"):
    """The branch has dealt with the source's events up to this position.

    `skipped` says which of the source's inputs among those were not given again, and why.
    """

    position: int
    skipped: tuple[str, ...] = ()


class SourceLeft(DomainEvent, name="source.left"):
    """From here on, the agent does something other than what it did in the source."""

    reason: str


# Erasure.


class TreeErased(DomainEvent, name="tree.erased"):
    """The root's tree was erased. This is its last event, and the only one that still has a body.

    `agents` and `events` count what was erased. `archive` is set if the tree was first exported.
    """

    by: str
    reason: str | None
    agents: int
    events: int
    account: Account | None = added(None)
    archive: Archive | None = added(None)


# Agents that another harness ran.


class AgentImported(DomainEvent, name="agent.imported"):
    """The agent was imported from another harness's log, where it has the id `external_id`."""

    source: ImportSource
    external_id: str
    account: Account | None = added(None)


class AgentLocated(DomainEvent, name="agent.located"):
    """Where an imported agent began its work: the folder, and the git branch if the log has it."""

    project: str | None
    git_branch: str | None


class UsageAdded(DomainEvent, name="usage.added"):
    """An imported log reported usage that is in no `model.responded` event.

    If `model` is set, the usage is that of a call which the vendor made to that model while it
    produced the latest response, such as an advisor's. Otherwise it is more usage for a response
    that had already been imported.
    """

    usage: Usage
    model: str | None = added(None)


class ImportReached(DomainEvent, name="import.reached"):
    """How far an imported agent's file has been copied, so that a later import can continue.

    `whole` says whether all `size` bytes of the file were read. Responses and their usage are
    copied up to the line `said`, and all other items up to the line `heard`. `calls` holds the ids
    of the last response's tool calls, `usage` is the usage of the last run, and `time` is the last
    item's time.

    The other fields let a later import recognise copies of this agent's history in other logs.
    `identities` holds digests of the prompts and responses since the previous such event, up to the
    line `identified`, which is None in format 1. `origins` holds the external ids of the agents
    whose history this agent may have copied.
    """

    file: str
    size: int
    whole: bool
    said: int
    heard: int
    calls: tuple[str, ...]
    usage: Usage
    time: float
    identified: int | None = added(None)
    identities: tuple[str, ...] = added(())
    origins: tuple[str, ...] = added(())


# The team, in the lead's stream. Members are named by their agent ids.


class TeamOpened(DomainEvent, name="team.opened"):
    """The root began to lead a new team, which has no teammates and no tasks yet."""


class TeamClosed(DomainEvent, name="team.closed"):
    """The team ended. Its teammates have left, and its unfinished tasks have been released."""


class TeamCommanded(DomainEvent, name="team.commanded"):
    """A program called a team tool as `member`. The earlier events of the commit are the effect."""

    member: str
    name: str
    arguments: JsonObject
    key: str | None
    by: str
    answer: JsonObject
    account: Account | None = added(None)


class TeammateAdded(DomainEvent, name="teammate.added"):
    """A child joined the team under this name."""

    agent: str
    name: str


class MailSent(DomainEvent, name="mail.sent"):
    """A member sent mail. The text is in each recipient's `message.accepted`."""

    sender: str
    messages: tuple[str, ...]


class TaskCreated(DomainEvent, name="task.created"):
    """A task was put on the board.

    Tasks count from 1 in each team, and so do a task's revisions.
    """

    task: int
    subject: str
    description: str
    blocked_by: tuple[int, ...]
    owner: str | None
    by: str


class TaskUpdated(DomainEvent, name="task.updated"):
    """A task was changed. `description` is None if it stays as it was."""

    task: int
    revision: int
    subject: str
    description: str | None
    blocked_by: tuple[int, ...]
    owner: str | None
    by: str


class TaskOffered(DomainEvent, name="task.offered"):
    """An idle teammate was woken and told that these tasks can be claimed."""

    to: str
    tasks: tuple[int, ...]


class TaskClaimed(DomainEvent, name="task.claimed"):
    """A member began to work on a task."""

    task: int
    revision: int
    owner: str


class TaskCompleted(DomainEvent, name="task.completed"):
    """A task's owner finished the task."""

    task: int
    revision: int
    owner: str
    result: str


class TaskReleased(DomainEvent, name="task.released"):
    """A task went back to the board, unfinished. `by` is None unless a member asked for that."""

    task: int
    revision: int
    owner: str
    reason: ReleaseReason
    by: str | None


# One teammate, in its own stream.


class TeammateJoined(DomainEvent, name="teammate.joined"):
    """The agent became a teammate."""


class TeammateLeft(DomainEvent, name="teammate.left"):
    """The teammate left its team, and starts no more turns."""

    discarded: tuple[str, ...]


class PlanRequired(DomainEvent, name="plan.required"):
    """The teammate and its descendants may only read until a plan is approved."""


class PlanSubmitted(DomainEvent, name="plan.submitted"):
    """The teammate asked for a plan's approval.

    The plan is the text of `message`, sent to the lead.
    """

    id: str
    message: str


class PlanApproved(DomainEvent, name="plan.approved"):
    """The teammate's plan was approved, so the teammate may now change things."""

    id: str
    by: str
    reason: str


class PlanRefused(DomainEvent, name="plan.refused"):
    """The teammate's plan was refused or withdrawn. The teammate may submit another."""

    id: str
    by: str
    reason: str


class ShutdownRequested(DomainEvent, name="shutdown.requested"):
    """The lead asked the teammate to leave the team."""

    id: str


class ShutdownApproved(DomainEvent, name="shutdown.approved"):
    """The teammate agreed to leave the team."""

    id: str
    by: str
    reason: str


class ShutdownRefused(DomainEvent, name="shutdown.refused"):
    """The teammate refused to leave the team, or the request was withdrawn."""

    id: str
    by: str
    reason: str
