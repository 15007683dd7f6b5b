"""Loads an agent's state from its latest snapshot and the events after that snapshot.

This module also reads single events and presets, and saves snapshots.
"""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from ..domain.aggregates.agent import Agent
from ..domain.errors import Damaged, IllegalTransition
from ..domain.events import DomainEvent, PresetStored, TreeBranched, index_keys
from ..domain.events.codec import Record, Row, decode_row, hash_of
from ..domain.presets.preset import Preset
from .directory.entries import Entry
from .layouts import snapshot_version
from .tables import ProjectionStore, stream_rows

SNAPSHOT_EVERY = 256

_CODEC = TypeAdapter(Agent)


def load_agent(tables: ProjectionStore, entry: Entry, *, writing: bool = False) -> Agent:
    """Loads an agent's current state. With `writing`, also saves a snapshot if one is due.

    Raises `Damaged` if an event is missing, out of order, illegal or altered.
    """
    snapshot = read_snapshot(tables, entry.id) if entry.version >= SNAPSHOT_EVERY else None
    agent = snapshot or Agent(entry.id, entry.root)
    loaded_at = agent.version
    for row in stream_rows(tables, entry.id, loaded_at):
        fold(agent, row)
    _check_end(agent, entry)
    if writing:
        save_snapshot_if_due(tables, agent, loaded_at)
    return agent


def fold(agent: Agent, row: Row) -> Record:
    """Checks that the row is the agent's next event, and applies the event to the agent."""
    record = next_record(row, agent.version, agent.hash)
    try:
        agent.apply(record.event)
    except IllegalTransition as error:
        raise Damaged(f"event {row.version} of agent {row.stream} is illegal: {error}") from None
    agent.hash = record.hash
    return record


def next_record(row: Row, version: int, previous: str) -> Record:
    """Decodes a row, and checks that it follows the given version and hash of its stream."""
    check_order(row, version)
    return decode_row(row, previous)


def check_order(row: Row, version: int) -> None:
    if row.version != version + 1:
        raise Damaged(f"event {version + 1} of agent {row.stream} is missing or out of order")


def stored_events(
    tables: ProjectionStore, stream: str, after: int, until: int
) -> Iterator[DomainEvent]:
    """Yields a stream's events after version `after`, up to and including version `until`.

    Raises `Damaged` if an event is missing, out of order or altered.
    """
    rows = stream_rows(tables, stream, max(after - 1, 0), until)
    version, previous = after, ""
    if 0 < after < until and (before := next(rows, None)):
        previous = hash_of(before)
    while version < until:
        if (row := next(rows, None)) is None:
            raise Damaged(f"the events of agent {stream} end before version {until}")
        record = next_record(row, version, previous)
        version, previous = record.version, record.hash
        yield record.event


def read_records(tables: ProjectionStore, entry: Entry) -> Iterator[tuple[Record, Agent]]:
    """Yields each of an agent's events, together with the agent's state after that event.

    The same `Agent` object is yielded each time and is updated in place.
    """
    agent = Agent(entry.id, entry.root)
    for row in stream_rows(tables, entry.id):
        yield fold(agent, row), agent
    _check_end(agent, entry)


def _check_end(agent: Agent, entry: Entry) -> None:
    if agent.version != entry.version:
        raise Damaged(f"agent {entry.id} has {agent.version} events, and had {entry.version}")


def read_record(tables: ProjectionStore, stream: str, version: int) -> Record | None:
    """Reads one event, or returns None if the stream has no such version.

    The event's hash is checked against the preceding row only, so the rest of the stream is not
    read.
    """
    rows = {row.version: row for row in tables.stream(stream, version - 2, 2)}
    if version not in rows:
        return None
    return decode_row(rows[version], hash_of(rows[version - 1]) if version - 1 in rows else "")


def read_event(tables: ProjectionStore, stream: str, version: int) -> DomainEvent | None:
    return record.event if (record := read_record(tables, stream, version)) else None


def read_preset(tables: ProjectionStore, root: str, preset_id: str) -> Preset:
    """Reads a preset from the root's stream, which holds all the presets of the tree."""
    version = tables.bookmark(root, index_keys.preset(preset_id))
    if version and isinstance(stored := read_event(tables, root, version), PresetStored):
        return stored.preset
    raise Damaged(f"preset {preset_id} is missing from the events of root {root}")


def read_origin(tables: ProjectionStore, root: Entry | None) -> TreeBranched | None:
    """Reads the event that made a root's tree a branch, if the tree is one."""
    event = read_event(tables, root.id, root.branched_at) if root and root.branched_at else None
    return event if isinstance(event, TreeBranched) else None


def save_snapshot_if_due(tables: ProjectionStore, agent: Agent, version_before: int) -> None:
    """Saves a snapshot if the agent has crossed a snapshot interval since `version_before`.

    The interval grows with the size of the agent's state, so that the cost of snapshots per event
    stays constant.
    """
    if agent.version // SNAPSHOT_EVERY == version_before // SNAPSHOT_EVERY:
        return
    calls = agent.turn.number_open if agent.turn else 0
    tasks = len(agent.team.tasks) if agent.team else 0
    waits = sum(len(each.by_key) for _, each in agent.turn.with_waits()) if agent.turn else 0
    if signals := agent.signals:
        waits += signals.number_kept + sum(map(len, signals.awaited.values()))
    interval = max(SNAPSHOT_EVERY, 4 << (len(agent.inbox) + calls + tasks + waits).bit_length())
    if agent.version // interval > version_before // interval:
        save_snapshot(tables, agent)


def save_snapshot(tables: ProjectionStore, agent: Agent) -> None:
    tables.save_snapshot(agent.id, _snapshot_prefix() + _CODEC.dump_json(agent))


def read_snapshot(tables: ProjectionStore, agent_id: str) -> Agent | None:
    """Returns the agent's snapshot, or None if there is no valid snapshot of the current version.

    Without a snapshot, the caller computes the state from the events.
    """
    snapshot, prefix = tables.snapshot(agent_id), _snapshot_prefix()
    with suppress(ValidationError):
        if snapshot and snapshot.startswith(prefix):
            return _CODEC.validate_json(snapshot.removeprefix(prefix))
    return None


def _snapshot_prefix() -> bytes:
    return f"{snapshot_version()}\n".encode()
