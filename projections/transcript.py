"""All that one agent was told, said and returned, for people to read."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ..domain.agent import Agent
from ..domain.events import RunEnded
from ..domain.messages import Message
from ..domain.results import Result
from .conversation import load_conversation
from .entries import Entry
from .resume import fold, stored_events
from .tables import Tables, stream_rows


@dataclass(frozen=True, slots=True)
class Transcript:
    """`messages` begins with a fork's inherited history. `unread` counts what is in the inbox."""

    messages: tuple[Message, ...]
    results: tuple[Result[Any], ...]
    unread: int


def read_transcript(tables: Tables, entry: Entry) -> Transcript:
    agent, results = Agent(entry.id, entry.root), []
    for row in stream_rows(tables, entry.id):
        if row.version > entry.version:
            break
        if isinstance(fold(agent, row).event, RunEnded) and agent.result:
            results.append(agent.result)
    conversation = load_conversation(partial(stored_events, tables), entry.id, entry.version)
    return Transcript(tuple(conversation.messages), tuple(results), len(agent.inbox))
