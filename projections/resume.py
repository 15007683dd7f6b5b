"""Resume state: an agent folded from its latest snapshot and the events after it."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from ..domain.aggregates.agent import Agent
from ..domain.errors import Damaged, IllegalTransition
from ..domain.events import DomainEvent, PresetStored, index_keys
from ..domain.events.codec import Record, Row, decode_row, hash_of
from ..domain.presets.preset import Preset
from .directory.entries import Entry
from .layouts import snapshot_version
from .tables import ProjectionStore, stream_rows

SNAPSHOT_EVERY = 256

_CODEC = TypeAdapter(Agent)


def load_agent(tables: ProjectionStore, entry: Entry, *, writing: bool = False) -> Agent:
    """Raises `Damaged` unless the events are whole, in order, legal and as they were written."""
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
    record = next_record(row, agent.version, agent.hash)
    try:
        agent.apply(record.event)
    except IllegalTransition as error:
        raise Damaged(f"event {row.version} of agent {row.stream} is illegal: {error}") from None
    agent.hash = record.hash
    return record


def next_record(row: Row, version: int, previous: str) -> Record:
    """Decodes the row that should follow the given version and hash of its stream."""
    check_order(row, version)
    return decode_row(row, previous)


def check_order(row: Row, version: int) -> None:
    if row.version != version + 1:
        raise Damaged(f"event {version + 1} of agent {row.stream} is missing or out of order")


def stored_events(
    tables: ProjectionStore, stream: str, after: int, until: int
) -> Iterator[DomainEvent]:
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
    """Each of an agent's events, with the one agent that they are being folded into."""
    agent = Agent(entry.id, entry.root)
    for row in stream_rows(tables, entry.id):
        yield fold(agent, row), agent
    _check_end(agent, entry)


def _check_end(agent: Agent, entry: Entry) -> None:
    if agent.version != entry.version:
        raise Damaged(f"agent {entry.id} has {agent.version} events, and had {entry.version}")


def read_record(tables: ProjectionStore, stream: str, version: int) -> Record | None:
    """One event, held against its hash without reading all that came before it."""
    rows = {row.version: row for row in tables.stream(stream, version - 2, 2)}
    if version not in rows:
        return None
    return decode_row(rows[version], hash_of(rows[version - 1]) if version - 1 in rows else "")


def read_event(tables: ProjectionStore, stream: str, version: int) -> DomainEvent | None:
    return record.event if (record := read_record(tables, stream, version)) else None


def read_preset(tables: ProjectionStore, root: str, preset_id: str) -> Preset:
    version = tables.bookmark(root, index_keys.preset(preset_id))
    if version and isinstance(stored := read_event(tables, root, version), PresetStored):
        return stored.preset
    raise Damaged(f"preset {preset_id} is missing from the events of root {root}")


def save_snapshot_if_due(tables: ProjectionStore, agent: Agent, version_before: int) -> None:
    """The bigger the state, the rarer its snapshots, so that their cost per event stays flat."""
    calls = len(agent.turn.delegated) + len(agent.turn.pending) if agent.turn else 0
    tasks = len(agent.team.tasks) if agent.team else 0
    interval = max(SNAPSHOT_EVERY, 4 << (len(agent.inbox) + calls + tasks).bit_length())
    if agent.version // interval > version_before // interval:
        save_snapshot(tables, agent)


def save_snapshot(tables: ProjectionStore, agent: Agent) -> None:
    tables.save_snapshot(agent.id, _snapshot_prefix() + _CODEC.dump_json(agent))


def read_snapshot(tables: ProjectionStore, agent_id: str) -> Agent | None:
    """None unless there is a snapshot of today's version. The events then give the state."""
    snapshot, prefix = tables.snapshot(agent_id), _snapshot_prefix()
    with suppress(ValidationError):
        if snapshot and snapshot.startswith(prefix):
            return _CODEC.validate_json(snapshot.removeprefix(prefix))
    return None


def _snapshot_prefix() -> bytes:
    return f"{snapshot_version()}\n".encode()
