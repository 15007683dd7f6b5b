"""Collects everything that one agent received, said and returned, for people to read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.events.codec import Record
from ...domain.values.messages import Message
from ...domain.values.results import UNFINISHED, Result
from ...domain.values.wording import WORDING
from ..conversation.fold import load_conversation
from ..directory.entries import Entry
from ..resume import read_records, stored_events
from ..tables import ProjectionStore
from .branches import BranchOrigin, FromSource, TreeCuts, describe_change, from_source
from .calls import ChangedArguments, recorded_calls
from .git_activity import Operation, operations
from .resources import ResourceHistory, ResourceUse
from .waits import KeptSignal, RecordedWait, kept_signals


@dataclass(frozen=True, slots=True)
class MessageOrigin:
    """When a message entered a transcript, and the numbers that the audits know it by.

    A model's response has its `step`. `calls` has the number of each tool call or tool result in
    the message. All fields are empty for a message that a fork inherited.

    In a branch, `from_source` marks a message that was copied or reused. If some of a message's
    tool results were, `results_from_source` has one entry for each result.
    """

    position: int | None = None
    time: str | None = None
    step: int | None = None
    calls: tuple[int, ...] = ()
    from_source: FromSource | None = None
    results_from_source: tuple[FromSource | None, ...] = ()


@dataclass(frozen=True, slots=True)
class BranchMark:
    """A point in the transcript of a branch's agent.

    At the `cut`, `text` names the agent's change. Where the agent `left` the source, `text` is the
    reason. For a `skipped` input of the source, `text` names the input and the reason.
    """

    position: int
    kind: Literal["cut", "left", "skipped"]
    text: str


@dataclass(frozen=True, slots=True)
class BranchHistory:
    """What a transcript has in a branch. Its first `copied_results` results are the source's."""

    origin: BranchOrigin
    marks: tuple[BranchMark, ...]
    copied_results: int


@dataclass(frozen=True, slots=True)
class Transcript:
    """One agent's full conversation, with its results, resources and git operations.

    For a fork, `messages` begins with the inherited history. `unread` is the number of messages in
    the agent's inbox. `origins` has one entry for each message. `branch` is None unless the
    agent's tree is a branch.

    `waits` and `changed_arguments` belong to the agent's own tool calls, and are in the order of
    those calls. Only a root has `kept_signals`.
    """

    messages: tuple[Message, ...]
    results: tuple[Result[Any], ...]
    unread: int
    resources: tuple[ResourceUse, ...]
    operations: tuple[Operation, ...]
    origins: tuple[MessageOrigin, ...] = ()
    branch: BranchHistory | None = None
    waits: tuple[RecordedWait, ...] = ()
    changed_arguments: tuple[ChangedArguments, ...] = ()
    kept_signals: tuple[KeptSignal, ...] = ()


class _OriginFold:
    """Finds the origin that a message has if the event with a given version completes it."""

    def __init__(self, cut: int) -> None:
        self._cut = cut
        self._by_version: dict[int, tuple[int, str, int | None, range, FromSource | None]] = {}
        self._calls = range(0)
        # Where the result of each call came from, by the call's number.
        self._results: dict[int, FromSource | None] = {}

    def apply(self, record: Record) -> None:
        event, step, calls = record.event, None, range(0)
        taken = from_source(record, self._cut)
        if isinstance(event, e.ModelResponded | e.ProviderAsked):
            # An outside provider's request for permission counts as one call.
            parts = event.parts if isinstance(event, e.ModelResponded) else None
            made = 1 if parts is None else sum(part.type == "tool_call" for part in parts)
            calls = self._calls = range(self._calls.stop, self._calls.stop + made)
            step = event.step if isinstance(event, e.ModelResponded) else None
        elif isinstance(event, e.ToolFinished):
            calls, self._results[self._calls.start + event.call] = self._calls, taken
        self._by_version[record.version] = record.position, record.time, step, calls, taken

    def origin(self, message: Message, version: int) -> MessageOrigin:
        # Inherited messages enter the conversation with the agent's first event.
        if version <= 1:
            return MessageOrigin()
        position, time, step, calls, taken = self._by_version[version]
        results = tuple(map(self._results.get, calls)) if message.role == "tool" else ()
        if taken == "reused" and set(results) - {"reused"}:
            taken = None
        return MessageOrigin(
            position, time, step, tuple(calls), taken, results if any(results) else ()
        )


def read_transcript(tables: ProjectionStore, entry: Entry) -> Transcript:
    agent, results, resource_history = Agent(entry.id, entry.root), [], ResourceHistory()
    cuts, marks, copied_results = TreeCuts(tables, entry.root), list[BranchMark](), 0
    origin_fold, has_waits_or_changes = _OriginFold(cuts.position), False
    for record, agent in read_records(tables, entry):
        resource_history.apply(record)
        origin_fold.apply(record)
        marks += _branch_marks(record, cuts)
        has_waits_or_changes |= _is_wait_or_change(record.event)
        if isinstance(record.event, e.RunEnded) and agent.result:
            results.append(agent.result)
            copied_results += record.position <= cuts.position
    if agent.imported and (run := agent.run) and agent.reached:
        lost, usage = UNFINISHED.model_dump(), agent.reached.usage
        results.append(
            Result(agent.id, run.id, output=run.output, structured=None, usage=usage, **lost)
        )
    history = partial(stored_events, tables)
    conversation = load_conversation(history, WORDING, entry.id, entry.version)
    messages = tuple(conversation.messages)
    origins = tuple(map(origin_fold.origin, messages, conversation.origins))
    origin = cuts.origin
    calls = list(recorded_calls(tables, entry, cut=cuts.position)) if has_waits_or_changes else []
    return Transcript(
        messages,
        tuple(results),
        len(agent.inbox),
        resource_history.of(agent, len(messages)),
        _operations_in_branch(messages, origins) if origin else operations(messages),
        origins,
        BranchHistory(origin, tuple(marks), copied_results) if origin else None,
        tuple(wait for call in calls for wait in call.waits),
        tuple(change for call in calls for change in call.changed_arguments),
        kept_signals(tables, agent),
    )


def _is_wait_or_change(event: e.DomainEvent) -> bool:
    if isinstance(event, e.ApprovalAnswered | e.ToolFinished):
        return event.arguments is not None
    return isinstance(event, e.WaitOpened)


def _branch_marks(record: Record, cuts: TreeCuts) -> Iterator[BranchMark]:
    """Yields the marks for an event. What a source did as a branch of its own gets none."""
    if cuts.latest is None or record.position <= cuts.position:
        return
    match record.event:
        case e.AgentBranched() | e.AgentSpawned():
            own = (each for each in cuts.latest.changes if each.agent == record.stream)
            yield BranchMark(record.position, "cut", ", ".join(map(describe_change, own)))
        case e.SourceLeft(reason=reason):
            yield BranchMark(record.position, "left", reason)
        case e.SourceFollowed(skipped=skipped):
            yield from (BranchMark(record.position, "skipped", each) for each in skipped)


def _operations_in_branch(
    messages: Sequence[Message], origins: Sequence[MessageOrigin]
) -> tuple[Operation, ...]:
    """The agent's operations, without inherited ones, of which only the parent knows the origin."""
    own = [pair for pair in zip(messages, origins, strict=True) if pair[1].position]
    taken = {
        part.call_id: result
        for message, origin in own
        for part, result in zip(message.parts, origin.results_from_source, strict=False)
        if part.type == "tool_result"
    }
    return operations([message for message, _ in own], taken)
