"""Resume state: an agent folded from its latest snapshot and the events after it."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from ..domain.agent import Agent
from ..domain.errors import Damaged, IllegalTransition
from ..domain.events import Event
from ..domain.records import Record, Row, unseal
from .entries import Entry
from .tables import Tables, stream_rows

SNAPSHOT_EVERY = 256

_CODEC = TypeAdapter(Agent)


def load_agent(tables: Tables, entry: Entry, *, writing: bool = False) -> Agent:
    """Raises `Damaged` unless the events are whole, in order, legal and as they were written."""
    agent = Agent(entry.id, entry.root)
    if entry.version >= SNAPSHOT_EVERY and (snapshot := tables.snapshot(entry.id)):
        with suppress(ValidationError):
            agent = _CODEC.validate_json(snapshot)
    snapshot_version = agent.version
    for row in stream_rows(tables, entry.id, snapshot_version):
        fold(agent, row)
    if agent.version != entry.version:
        raise Damaged(f"agent {entry.id} has {agent.version} events, and had {entry.version}")
    if writing:
        save_snapshot_if_due(tables, agent, snapshot_version)
    return agent


def fold(agent: Agent, row: Row) -> Record:
    record = next_record(row, agent.version, agent.hash)
    try:
        agent.apply(record.event)
    except IllegalTransition as error:
        raise Damaged(f"event {row.version} of agent {row.stream} is illegal: {error}") from None
    agent.hash = record.hash
    return record


def next_record(row: Row, version: int, previous: str) -> Record:
    """Decodes the row that should follow the given version and hash of its stream."""
    if row.version != version + 1:
        raise Damaged(f"event {version + 1} of agent {row.stream} is missing or out of order")
    return unseal(row, previous)


def stored_events(tables: Tables, stream: str, until: int) -> Iterator[Event]:
    version, previous = 0, ""
    rows = stream_rows(tables, stream)
    while version < until:
        if (row := next(rows, None)) is None:
            raise Damaged(f"the events of agent {stream} end before version {until}")
        record = next_record(row, version, previous)
        version, previous = record.version, record.hash
        yield record.event


def save_snapshot_if_due(tables: Tables, agent: Agent, version_before: int) -> None:
    """The bigger the state, the rarer its snapshots, so that their cost per event stays flat."""
    calls = len(agent.turn.delegated) + len(agent.turn.pending) if agent.turn else 0
    interval = max(SNAPSHOT_EVERY, 4 << (len(agent.inbox) + calls).bit_length())
    if agent.version // interval > version_before // interval:
        tables.save_snapshot(agent.id, _CODEC.dump_json(agent))
