"""Collects everything that one agent received, said and returned, for people to read."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...domain.aggregates.agent import Agent
from ...domain.events import ModelResponded, ProviderAsked, RunEnded, ToolFinished
from ...domain.events.codec import Record
from ...domain.values.messages import Message
from ...domain.values.results import UNFINISHED, Result
from ...domain.values.wording import WORDING
from ..conversation.fold import load_conversation
from ..directory.entries import Entry
from ..resume import read_records, stored_events
from ..tables import ProjectionStore
from .git_activity import Operation, operations
from .resources import ResourceHistory, ResourceUse


@dataclass(frozen=True, slots=True)
class MessageOrigin:
    """When a message entered a transcript, and the numbers that the audits know it by.

    A model's response has its `step`. `calls` has the number of each tool call or tool result in
    the message. All fields are empty for a message that a fork inherited.
    """

    position: int | None = None
    time: str | None = None
    step: int | None = None
    calls: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Transcript:
    """One agent's full conversation, with its results, resources and git operations.

    For a fork, `messages` begins with the inherited history. `unread` is the number of messages in
    the agent's inbox. `origins` has one entry for each message.
    """

    messages: tuple[Message, ...]
    results: tuple[Result[Any], ...]
    unread: int
    resources: tuple[ResourceUse, ...]
    operations: tuple[Operation, ...]
    origins: tuple[MessageOrigin, ...] = ()


class _OriginFold:
    """Finds the origin that a message has if the event with a given version completes it."""

    def __init__(self) -> None:
        self._by_version: dict[int, tuple[int, str, int | None, range]] = {}
        self._calls = range(0)

    def apply(self, record: Record) -> None:
        event, step, calls = record.event, None, range(0)
        if isinstance(event, ModelResponded | ProviderAsked):
            # An outside provider's request for permission counts as one call.
            parts = event.parts if isinstance(event, ModelResponded) else None
            made = 1 if parts is None else sum(part.type == "tool_call" for part in parts)
            calls = self._calls = range(self._calls.stop, self._calls.stop + made)
            step = event.step if isinstance(event, ModelResponded) else None
        elif isinstance(event, ToolFinished):
            calls = self._calls
        self._by_version[record.version] = record.position, record.time, step, calls

    def origin(self, version: int) -> MessageOrigin:
        position, time, step, calls = self._by_version[version]
        # Inherited messages enter the conversation with the agent's first event.
        return MessageOrigin(position, time, step, tuple(calls)) if version > 1 else MessageOrigin()


def read_transcript(tables: ProjectionStore, entry: Entry) -> Transcript:
    agent, results, resource_history = Agent(entry.id, entry.root), [], ResourceHistory()
    origin_fold = _OriginFold()
    for record, agent in read_records(tables, entry):
        resource_history.apply(record)
        origin_fold.apply(record)
        if isinstance(record.event, RunEnded) and agent.result:
            results.append(agent.result)
    if agent.imported and (run := agent.run) and agent.reached:
        lost, usage = UNFINISHED.model_dump(), agent.reached.usage
        results.append(
            Result(agent.id, run.id, output=run.output, structured=None, usage=usage, **lost)
        )
    history = partial(stored_events, tables)
    conversation = load_conversation(history, WORDING, entry.id, entry.version)
    messages = tuple(conversation.messages)
    resources = resource_history.of(agent, len(messages))
    origins = tuple(map(origin_fold.origin, conversation.origins))
    return Transcript(
        messages, tuple(results), len(agent.inbox), resources, operations(messages), origins
    )
