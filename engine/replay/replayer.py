"""Runs a recorded log through the current decisions, and finds the first event that differs.

No model or tool is called. Whatever came from outside is taken from the record: prompts, responses,
tool results, the clock, and which engine took a run. So are the events of the few commands in
`recorded_commands._COPIED_CAUSES`, such as opening a root. Every other event is decided again, by
the version of the rules that its commit names, and must come out the same. Only the prose in an
older version's events may differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ...domain import events as e
from ...domain.errors import Damaged, IllegalTransition, Refusal, Unsupported
from ...domain.events.codec import Record, Row, decode_row, is_named_by_its_content
from ...domain.values.base import JsonObject
from ...domain.versions.decision_rules import DecisionRules
from ...domain.versions.old_versions import rules_of
from ...projections.as_of import commits
from ...projections.audit.what_if import Objection
from ...projections.resume import read_event
from ...projections.tables import ProjectionStore
from ..commit.environment import LiveEnvironment
from ..commit.latest_view import Progress
from ..commit.unit_of_work import UnitOfWork
from ..ports import NoCapabilities, Ports
from .recorded_commands import next_command
from .recorded_commit import Diverged, RecordedCommit
from .recorded_environment import RecordedEnvironment
from .recorded_reuse import RecordedReuse


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first recorded event that a replay did not reproduce, and what it made instead."""

    position: int
    stream: str
    version: int
    type: str
    reason: str
    recorded: JsonObject | None = None
    replayed: JsonObject | None = None


@dataclass(frozen=True, slots=True)
class Replay:
    """The outcome of a replay.

    `events` counts the events that were reproduced. `altered` is the first event that does not
    match its own hash. `reworded` counts the events of an older version that differ only in their
    prose.

    If another policy was given, `refused` and `asked` list the recorded calls that this policy
    would have denied or asked about.
    """

    ok: bool
    events: int
    divergence: Divergence | None
    altered: Divergence | None
    refused: tuple[Objection, ...] = ()
    asked: tuple[Objection, ...] = ()
    reworded: int = 0


def replay(tables: ProjectionStore, scratch: Ports, root: str | None = None) -> Replay:
    """Replays one tree, or all trees. The replayed events go to `scratch`, which must be empty."""
    player = _Replayer(scratch)
    altered = None
    for rows, _ in commits(tables):
        records = []
        for row in rows:
            try:
                records.append(decode_row(row))
            except Damaged as damage:
                if root is None or player.has_replayed(row.stream):
                    return player.outcome(_at(row, str(damage)), altered)
        if not records or records[0].cause == e.IMPORT or root not in (None, records[0].root):
            continue
        altered = altered or _first_altered(tables, rows)
        if divergence := player.play(records):
            return player.outcome(divergence, altered)
    return player.outcome(altered, altered)


def _first_altered(tables: ProjectionStore, rows: Sequence[Row]) -> Divergence | None:
    for row in rows:
        try:
            event = read_event(tables, row.stream, row.version)
        except Damaged as damage:
            return _at(row, str(damage))
        if isinstance(event, e.PresetStored | e.RosterStored) and not is_named_by_its_content(
            row, event.id
        ):
            return _at(row, "its id is not the digest of its content")
    return None


def _at(row: Row, reason: str) -> Divergence:
    return Divergence(row.position, row.stream, row.version, row.type, reason)


class _Replayer:
    """Decides each recorded commit again, in a unit of work on a scratch store."""

    def __init__(self, scratch: Ports) -> None:
        self._commit = RecordedCommit()
        environment = LiveEnvironment(NoCapabilities(), scratch.host, "program")
        self._unit = UnitOfWork(
            scratch, environment, "", "program", Progress(0), self._commit.reproduce
        )

    def has_replayed(self, agent_id: str) -> bool:
        return self._unit.find(agent_id) is not None

    def outcome(self, divergence: Divergence | None, altered: Divergence | None) -> Replay:
        events = self._unit.position + self._unit.emitted
        reworded = self._commit.reworded
        return Replay(divergence is None, events, divergence, altered, reworded=reworded)

    def play(self, records: list[Record]) -> Divergence | None:
        """Replays one commit. Returns where the replay first differs from it, if anywhere."""
        unit = self._unit
        try:
            self._begin(records, rules_of(records[0].rules))
        except Unsupported as error:
            return _divergence(records[0], Diverged(str(error)))
        except ValueError as error:  # The commit's time is malformed.
            return _divergence(records[0], error)
        try:
            while remaining := len(self._commit.remaining):
                record = self._commit.remaining[0]
                self._commit.command_stream = record.stream
                unit.decide(record.cause, next_command(self._commit, unit))
                if len(self._commit.remaining) == remaining:
                    raise Diverged("today's engine emits no event here")
        except (Diverged, Refusal, IllegalTransition, ValueError, LookupError) as error:
            return _divergence(next(iter(self._commit.remaining), records[-1]), error)
        unit.write()
        unit.evict()
        unit.scheduler.take_woken()  # The record says which agents were advanced, and when.
        return None

    def _begin(self, records: list[Record], rules: DecisionRules) -> None:
        """Starts a transaction as the recorded engine, with its rules and at its time."""
        unit, first = self._unit, records[0]
        self._commit.load(records, rules)
        engine = first.commit.partition("-")[0]
        environment = RecordedEnvironment(self._commit, unit)
        unit.act_as(engine, rules, environment, RecordedReuse(self._commit))
        unit.begin(unit.position)
        unit.set_time(round(datetime.fromisoformat(first.time).timestamp(), 6))


def _divergence(record: Record, error: Exception) -> Divergence:
    replayed = error.replayed if isinstance(error, Diverged) else None
    return Divergence(
        record.position,
        record.stream,
        record.version,
        record.event.type,
        str(error) if isinstance(error, Diverged) else f"today's engine refuses it: {error}",
        record.event.model_dump(mode="json"),
        replayed.model_dump(mode="json") if replayed else None,
    )
