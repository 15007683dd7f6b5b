"""Sums up what a branch has reused and made anew."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...domain import events as e
from ...domain.decisions.branches import LACKS
from ...domain.errors import Damaged, NotAllowed
from ...domain.events.codec import Record, decode_row
from ...domain.presets.providers import OWN_PROVIDERS
from ...domain.values.base import JsonObject
from ...domain.values.results import Result
from ...domain.values.tools import OF_THE_ENGINE
from ...domain.values.usage import NO_USAGE, Usage
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import load_agent
from ..tables import ProjectionStore, Selection, stream_rows
from ..views.branches import TreeCuts
from ..views.calls import recorded_calls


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
class PendingWait:
    """A question, a wait for a signal or a sleep that a branch has stopped at.

    `text` is the question or the signal's name. `deadline` is in seconds since the Unix epoch.
    """

    id: str
    agent_id: str
    label: str
    kind: e.WaitKind
    text: str
    deadline: float | None


@dataclass(frozen=True, slots=True)
class Branched:
    """The outcome of a branch, which was cut after `position`.

    `result` is the root's last result or, for a root that a program drove, that of its last changed
    child, or else of its last child. It is None while that agent has a run. `cost` is what the new
    calls used, and `saved` is what the source paid for the reused calls.

    `unapplied` lists the writes that were reused, and `denied` the new calls that were not allowed.
    `repeated_failures` names the unchanged runs that failed as they had in the source. `skipped`
    says which inputs and changes had no effect, and why. If a run waits for an engine that has a
    model or a tool, `lacks` says which. If the branch has `waits`, end those in its store, and then
    make the same branch again.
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
    repeated_failures: tuple[str, ...]
    skipped: tuple[str, ...]
    lacks: str | None
    waits: tuple[PendingWait, ...] = ()


def summarise(tables: ProjectionStore, root_id: str, store: str) -> Branched:
    directory, tally = Directory(tables), _Tally()
    if (root := directory.get(root_id)).damage:
        raise Damaged(f"the branch in {store} cannot go on: {root.damage}")
    cuts = TreeCuts(tables, root_id)
    origin, entries = cuts.latest, list(directory.select(Selection(within=root.path)))
    assert origin is not None
    for entry in entries:
        records = list(_since(tables, entry, origin.position))
        for record in records:
            tally.add(record, entry.label)
        if any(getattr(record.event, "reused", None) for record in records):
            tally.unapplied += _unapplied(tables, entry, cuts)
    for change in origin.changes:
        changed, about = directory.find(change.agent), f"the change to {change.label!r}"
        if changed is None or changed.label != change.label:
            tally.skipped.append(f"{about}: the branch never started that agent")
        elif not (changed.subtree_has_left_source or changed.run or change.inherited):
            tally.skipped.append(f"{about}: it led to no new model call")
    stuck = next((entry for entry in entries if entry.declined), None)
    return Branched(
        result=_result(tables, root, entries),
        store=store,
        reused=CallCounts(tally.calls["reused model"], tally.calls["reused tool"]),
        made=CallCounts(tally.calls["made model"], tally.calls["made tool"]),
        root_id=root_id,
        position=origin.position,
        cost=sum((entry.usage for entry in entries), NO_USAGE),
        saved=tally.saved,
        unapplied=tuple(tally.unapplied),
        denied=tuple(tally.denied),
        repeated_failures=tuple(tally.failures),
        skipped=tuple(tally.skipped),
        lacks=_lack(stuck) if stuck else None,
        waits=tuple(wait for entry in entries if entry.waits for wait in _pending(tables, entry)),
    )


@dataclass(slots=True)
class _Tally:
    """The counts and lists of a `Branched`, while the branch's events are read."""

    calls: Counter[str] = field(default_factory=Counter)
    saved: Usage = NO_USAGE
    unapplied: list[UnappliedWrite] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    # The calls that have been woken and have not started again yet, by agent, step and index.
    woken: set[tuple[str, int, int]] = field(default_factory=set)

    def add(self, record: Record, label: str) -> None:
        match event := record.event:
            case e.ModelRequested(reused=None) | e.ProviderStarted(reused=None):
                self.calls["made model"] += 1
            case e.ModelResponded() | e.ContextReplaced() | e.ProviderFinished() if event.reused:
                self.calls["reused model"] += 1
                self.saved += event.reused.usage
            case e.ToolWoken():
                self.woken.add((record.stream, event.step, event.call))
            case e.ToolStarted() if (call := (record.stream, event.step, event.call)) in self.woken:
                self.woken.remove(call)
            case e.ToolStarted(reused=None) if event.builtin not in OF_THE_ENGINE:
                self.calls["made tool"] += 1
            case e.ToolFinished() if event.reused:
                self.calls["reused tool"] += 1
            case e.ToolFinished(refusal=NotAllowed.code):
                self.denied.append(f"{event.name} of {label!r}: {event.text.partition(': ')[2]}")
            case e.RunHalted(by=None) if record.cause == "reuse":
                self.failures.append(f"{label!r}: {event.ending.diagnostic}")
            case e.RecordStarted() if event.reused:
                self.calls["reused tool"] += 1
                if not event.repeatable:
                    self.unapplied.append(UnappliedWrite(record.stream, label, event.name, {}))
            case e.SourceFollowed():
                self.skipped += event.skipped


def _since(tables: ProjectionStore, entry: Entry, position: int) -> Iterator[Record]:
    rows = (row for row in stream_rows(tables, entry.id) if row.position > position)
    return (decode_row(row) for row in rows if row.type != e.SourceStored.type)


def _unapplied(tables: ProjectionStore, entry: Entry, cuts: TreeCuts) -> Iterator[UnappliedWrite]:
    if entry.provider not in (None, *OWN_PROVIDERS):
        yield UnappliedWrite(entry.id, entry.label, f"the outside provider {entry.provider}", {})
    for call in recorded_calls(tables, entry, cut=cuts.position):
        specs = cuts.preset(call.preset).tools
        if not any(call.name in spec.names and spec.effect != "read" for spec in specs):
            continue
        if call.finished and call.reused and call.position > cuts.position and not call.withheld:
            yield UnappliedWrite(entry.id, entry.label, call.name, call.arguments)
        # The log does not say whether a step only reads, so each counts as its tool does.
        for wait in call.waits:
            if (wait.kind, wait.from_source) == ("step", "reused"):
                step = f"the step {wait.text} of {call.name}"
                yield UnappliedWrite(entry.id, entry.label, step, {})


def _pending(tables: ProjectionStore, entry: Entry) -> Iterator[PendingWait]:
    for wait in (wait for call in recorded_calls(tables, entry) for wait in call.waits):
        if wait.outcome is None and wait.kind in ("question", "signal", "sleep"):
            yield PendingWait(wait.id, entry.id, entry.label, wait.kind, wait.text, wait.deadline)


def _lack(entry: Entry) -> str:
    """Words an engine's reason for not taking a run, whichever engine recorded that reason."""
    return f"{entry.label!r} cannot go on: {LACKS}{(entry.declined or '').partition(' lacks ')[2]}"


def _result(tables: ProjectionStore, root: Entry, entries: list[Entry]) -> Result[Any] | None:
    children = [entry for entry in entries if entry.parent == root.id]
    children = [each for each in children if each.subtree_has_left_source] or children
    last = root if root.run or root.status or not children else children[-1]
    return None if last.run else load_agent(tables, last).result
