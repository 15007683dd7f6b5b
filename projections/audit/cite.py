"""Lists the evidence behind an agent's answer.

The evidence is what each of the agent's descendants returned, and whether its parent received it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from ...domain import events as e
from ...domain.errors import Damaged
from ...domain.events.codec import Record
from ...domain.values.authority import PermissionMode
from ...domain.values.results import Status
from ...domain.values.usage import Usage
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_records
from ..tables import ProjectionStore, Selection
from ..views.branches import FromSource, TreeCuts, from_source
from ..views.calls import Starter, starter_of


@dataclass(frozen=True, slots=True)
class Admission:
    """The settings and permissions with which a child was created.

    `position` is the position of the child's `agent.spawned` event. After a branch's cut, the
    settings are those that the branch gave the child.
    """

    position: int
    started_by: Starter
    preset: str
    tools: tuple[str, ...]
    agent_type: str | None
    mode: PermissionMode


@dataclass(frozen=True, slots=True)
class Citation:
    """One item from a child: a result, a report, a run in progress, or damage to its record.

    `evidence` is true only for a result that the child's parent received. A failed result counts
    too, as evidence of the failure. When `evidence` is false, `note` says why.

    A result is `stale` once a later run or a retry of the same child has ended. `position` and
    `hash` identify the cited event.

    In a branch, `from_source` is `copied` for an item from before the cut, whose `usage` the source
    paid for. It is `reused` if the model's last answer before the item came from the record.
    """

    kind: Literal["result", "report", "progress", "damage"]
    agent_id: str
    parent_id: str | None
    label: str
    evidence: bool
    stale: bool = False
    run_id: str | None = None
    status: Status | None = None
    position: int | None = None
    hash: str | None = None
    usage: Usage | None = None
    authority: Admission | None = None
    note: str | None = None
    from_source: FromSource | None = None


# An event to cite, and how the event came from a branch's source.
_Cited: TypeAlias = tuple[Record, FromSource | None]


def cite(tables: ProjectionStore, entry: Entry) -> Iterator[Citation]:
    """Yields the citations of an agent's descendants.

    The descendants come in pre-order, and each descendant's citations are in the order of its
    events.
    """
    return _cite(tables, entry, TreeCuts(tables, entry.root))


def _cite(tables: ProjectionStore, entry: Entry, cuts: TreeCuts) -> Iterator[Citation]:
    if not entry.descendants:
        return
    received = _received_runs(tables, entry)
    children = list(Directory(tables).select(Selection(parent=entry.id)))
    cited: list[tuple[Entry, list[_Cited] | Damaged]] = [
        (child, _records_to_cite(tables, child, cuts.position)) for child in children
    ]
    retried = {
        header.retry_of
        for _, records in cited
        if isinstance(records, list) and isinstance(header := records[0][0].event, e.AgentSpawned)
        if any(isinstance(record.event, e.RunEnded) for record, _ in records)
    }
    for child, records in cited:
        if isinstance(records, Damaged):
            yield Citation("damage", child.id, entry.id, child.label, False, note=str(records))
        else:
            yield from _citations(cuts, child, records, received, retried=child.id in retried)
            yield from _cite(tables, child, cuts)


def _received_runs(tables: ProjectionStore, parent: Entry) -> set[str]:
    """Returns the ids of the runs whose results have entered the parent's conversation.

    If a tool of the parent got the result of its own child, the set has that child's id.
    """
    notices, awaited, received = {}, {}, set()
    for record, _ in read_records(tables, parent):
        if isinstance(event := record.event, e.MessageAccepted) and event.notice:
            notices[event.id] = event.notice.run
        elif isinstance(event, e.TurnStarted | e.MessageRead):
            received |= {notices.pop(message) for message in event.read if message in notices}
        elif isinstance(event, e.ToolFinished) and event.run:
            received.add(event.run)
        elif isinstance(event, e.WaitOpened) and event.child:
            awaited[event.id] = event.child
        elif isinstance(event, e.WaitClosed) and (child := awaited.pop(event.id, None)):
            received |= {child} if event.outcome == "returned" and not event.error else set()
    return received


def _records_to_cite(tables: ProjectionStore, child: Entry, cut: int) -> list[_Cited] | Damaged:
    """Returns the child's spawn, cut, report and run-end events, or the error if it is damaged."""
    cited = list[_Cited]()
    last_answer: FromSource | None = None
    try:
        for record, _ in read_records(tables, child):
            event = record.event
            if isinstance(event, e.ModelResponded | e.ProviderFinished):
                last_answer = from_source(record, cut)
            elif isinstance(event, e.AgentSpawned | e.AgentBranched | e.ReportSent | e.RunEnded):
                taken = from_source(record, cut) or ("reused" if last_answer else None)
                cited.append((record, taken))
                last_answer = None if isinstance(event, e.RunEnded) else last_answer
    except Damaged as damage:
        return damage
    return cited or Damaged(f"agent {child.id} has no events")


def _citations(
    cuts: TreeCuts, child: Entry, records: list[_Cited], received: set[str], *, retried: bool
) -> Iterator[Citation]:
    spawned = records[0][0]
    header = spawned.event
    assert isinstance(header, e.AgentSpawned)
    starter = starter_of(header)
    # A program's foreground call and a tool get their results directly, with no notice.
    is_handed_over = child.id in received or (starter, child.route) == ("program", "foreground")
    unread = "its parent has not read the notice"
    if starter == "tool":
        unread = "the tool call that started it had already ended"

    def admission(preset_id: str, position: int) -> Admission:
        preset = cuts.preset(preset_id, position)
        return Admission(
            spawned.position,
            starter,
            preset_id,
            tuple(decision.tool for decision in preset.trace if decision.kept),
            child.agent_type,
            preset.strictest_mode,
        )

    authority = admission(header.preset, spawned.position)
    about = partial(Citation, agent_id=child.id, parent_id=child.parent, label=child.label)
    ends = [record for record, _ in records if isinstance(record.event, e.RunEnded)]
    for record, taken in records[1:]:
        at = partial(about, position=record.position, hash=record.hash, from_source=taken)
        if isinstance(event := record.event, e.AgentBranched):
            authority = admission(event.preset or authority.preset, record.position)
        elif isinstance(event, e.RunEnded):
            counts = event.run in received or is_handed_over
            yield at(
                "result",
                evidence=counts,
                stale=retried or record is not ends[-1],
                run_id=event.run,
                status=event.status,
                usage=event.usage,
                authority=authority,
                note=None if counts else unread,
            )
        else:
            yield at("report", evidence=False, authority=authority, note="a report is not a result")
    if child.run:
        note = "this run has not ended"
        yield about("progress", evidence=False, run_id=child.run, authority=authority, note=note)
