"""Collects everything that one agent received, said and returned, for people to read."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...domain.aggregates.agent import Agent
from ...domain.events import RunEnded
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
class Transcript:
    """One agent's full conversation, with its results, resources and git operations.

    For a fork, `messages` begins with the inherited history. `unread` is the number of messages in
    the agent's inbox.
    """

    messages: tuple[Message, ...]
    results: tuple[Result[Any], ...]
    unread: int
    resources: tuple[ResourceUse, ...]
    operations: tuple[Operation, ...]


def read_transcript(tables: ProjectionStore, entry: Entry) -> Transcript:
    agent, results, resource_history = Agent(entry.id, entry.root), [], ResourceHistory()
    for record, agent in read_records(tables, entry):
        resource_history.apply(record)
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
    return Transcript(messages, tuple(results), len(agent.inbox), resources, operations(messages))
