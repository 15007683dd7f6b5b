"""Sums up what a branch has reused and made anew."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...domain import events as e
from ...domain.decisions.branches import LACKS
from ...domain.errors import NotAllowed
from ...domain.events.codec import Record, decode_row
from ...domain.values.base import JsonObject
from ...domain.values.results import Result
from ...domain.values.tools import OF_THE_ENGINE
from ...domain.values.usage import NO_USAGE, Usage
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import load_agent, origin_of, read_preset
from ..tables import ProjectionStore, Selection, stream_rows
from .calls import recorded_calls

_ANSWERS = (e.ModelResponded, e.ContextReplaced, e.ProviderFinished)


@dataclass(frozen=True, slots=True)
class CallCounts:
    """Numbers of calls. An outside provider's run counts as one model call.

    A call that only starts, messages or waits for another agent is not counted.
    """

    model_calls: int
    tool_calls: int


@dataclass(frozen=True, slots=True)
class UnappliedWrite:
    """A call that writes or executes, whose recorded result a branch took without running it."""

    agent_id: str
    label: str
    tool: str
    arguments: JsonObject | str


@dataclass(frozen=True, slots=True)
class Branched:
    """The outcome of a branch, which was cut after `position`.

    `result` is the root's last result or, for a root that a program drove, that of its last child.
    It is None while that agent has a run. `cost` is what the new calls used, and `saved` is what
    the source paid for the reused calls. `unapplied` lists the writes that were reused, `denied`
    names each new call that was not allowed, and `skipped` says which inputs and changes had no
    effect, and why. If a run waits for an engine that has a model or a tool, `lacks` says which.
    """

    result: Result[Any] | None
    store: str
    reused: CallCounts
    made: CallCounts
    root_id: str
    position: int
    cost: Usage
    saved: Usage
    unapplied: tuple[UnappliedWrite, ...]
    denied: tuple[str, ...]
    skipped: tuple[str, ...]
    lacks: str | None


def summarise(tables: ProjectionStore, root_id: str, store: str) -> Branched:
    directory = Directory(tables)
    root = directory.get(root_id)
    origin, entries = origin_of(tables, root), list(directory.select(Selection(within=root.path)))
    assert origin is not None
    counts, saved, skipped, unapplied = (
        Counter[str](),
        NO_USAGE,
        list[str](),
        list[UnappliedWrite](),
    )
    denied: list[str] = []
    for entry in entries:
        records = list(_since(tables, entry, origin.position))
        for event in (record.event for record in records):
            counts[_counted_as(event)] += 1
            saved += (
                event.reused.usage if isinstance(event, _ANSWERS) and event.reused else NO_USAGE
            )
            skipped += event.skipped if isinstance(event, e.SourceFollowed) else ()
            if (
                isinstance(event, e.ToolFinished)
                and event.refusal == NotAllowed.code
                and not event.reused
            ):
                denied.append(f"{event.name} of {entry.label!r}: {event.text.partition(': ')[2]}")
        if any(getattr(record.event, "reused", None) for record in records):
            unapplied += _unapplied(tables, entry, origin.position)
    never_started = (each.agent for each in origin.changes if not directory.find(each.agent))
    skipped += (
        f"the change to agent {each}: that agent was never started" for each in never_started
    )
    lacking = (
        f"{each.label!r} cannot go on: {_lack(each.declined)}" for each in entries if each.declined
    )
    return Branched(
        _result(tables, root, entries),
        store,
        CallCounts(counts["reused model"], counts["reused tool"]),
        CallCounts(counts["made model"], counts["made tool"]),
        root_id,
        origin.position,
        sum((entry.usage for entry in entries), NO_USAGE),
        saved,
        tuple(unapplied),
        tuple(denied),
        tuple(skipped),
        next(lacking, None),
    )


def _since(tables: ProjectionStore, entry: Entry, position: int) -> Iterator[Record]:
    rows = (row for row in stream_rows(tables, entry.id) if row.position > position)
    return (decode_row(row) for row in rows if row.type != e.SourceStored.type)


def _counted_as(event: e.DomainEvent) -> str:
    match event:
        case e.ModelRequested(reused=None) | e.ProviderStarted(reused=None):
            return "made model"
        case e.ToolStarted(reused=None, builtin=builtin) if builtin not in OF_THE_ENGINE:
            return "made tool"
        case e.ToolFinished(reused=reused) if reused:
            return "reused tool"
    return "reused model" if isinstance(event, _ANSWERS) and event.reused else ""


def _unapplied(tables: ProjectionStore, entry: Entry, position: int) -> Iterator[UnappliedWrite]:
    if entry.provider not in (None, "spawn", "fork"):
        yield UnappliedWrite(entry.id, entry.label, f"the outside provider {entry.provider}", {})
    for call in recorded_calls(tables, entry):
        done = call.finished
        if done and done.reused and call.position > position:
            specs = read_preset(tables, entry.root, call.preset).tools
            writes = any(call.name in spec.names and spec.effect != "read" for spec in specs)
            if writes and not done.refusal and done.outcome != "cancelled":
                yield UnappliedWrite(entry.id, entry.label, call.name, call.arguments)


def _lack(declined: str) -> str:
    return LACKS + declined.partition(" lacks ")[2]


def _result(tables: ProjectionStore, root: Entry, entries: list[Entry]) -> Result[Any] | None:
    children = [entry for entry in entries if entry.parent == root.id]
    last = root if root.run or root.status or not children else children[-1]
    return None if last.run else load_agent(tables, last).result
