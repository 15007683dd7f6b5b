"""Lists what an agent and its descendants changed outside the log."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from ...domain import events as e
from ...domain.errors import Damaged
from ...domain.events.codec import Record
from ...domain.presets.providers import OWN_PROVIDERS
from ...domain.values.base import JsonObject
from ...domain.values.changes import GitCommit
from ...domain.values.tools import ToolSpec
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_records
from ..tables import ProjectionStore, Selection
from ..views.branches import TreeCuts
from ..views.calls import RecordedCall, recorded_calls

_WRITE_FILES = ("Write", "Edit", "MemoryWrite")
_Listed = TypeVar("_Listed", bound="ListedCall")


@dataclass(frozen=True, slots=True)
class ListedCall:
    """A tool call among the changes. `call` is the number that `explain` takes."""

    agent_id: str
    label: str
    call: int
    tool: str
    position: int
    time: str


@dataclass(frozen=True, slots=True)
class ChangedFile(ListedCall):
    """One write of a built-in tool, with the SHA-256 of the file `before` and `after` the write.

    `before` is None for a new file, and `unreadable` for a file that could not be read.
    """

    path: str
    before: str | None
    after: str


@dataclass(frozen=True, slots=True)
class ChangedWorktree:
    """A worktree that was kept or is still in use, with the commits that it gained after `base`.

    `commits` has at most the latest 200 of `commit_count`. The count is None if no commits were
    recorded, as while the agent still works there. `kept_because` is the first sign of work.
    """

    agent_id: str
    label: str
    path: str
    branch: str
    base: str
    kept_because: str | None = None
    commit_count: int | None = None
    commits: tuple[GitCommit, ...] = ()


@dataclass(frozen=True, slots=True)
class OtherCall(ListedCall):
    """A call that may have changed something, of which the log has no digests.

    `outcome` is None until the call has finished.
    """

    arguments: JsonObject | str
    outcome: e.CallOutcome | None


@dataclass(frozen=True, slots=True)
class ChangeLists:
    """What a subtree changed in one part of the log. Files and calls are in the order of the log.

    `outside_agents` lists the agents that another program ran, whose changes the log cannot know.
    """

    files: tuple[ChangedFile, ...]
    worktrees: tuple[ChangedWorktree, ...]
    other_calls: tuple[OtherCall, ...]
    outside_agents: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class TreeChanges(ChangeLists):
    """What a subtree changed. In a branch, the inherited fields hold only what the branch did.

    `before_the_cut` then holds what the source had changed. `reused_calls` are the calls that might
    have changed something, but which the branch did not run because it reused their results.
    """

    before_the_cut: ChangeLists | None = None
    reused_calls: tuple[OtherCall, ...] = ()


def changes(tables: ProjectionStore, top: Entry) -> TreeChanges:
    entries = list(Directory(tables).select(Selection(within=top.path)))
    for entry in entries:
        if entry.damage:
            raise Damaged(entry.damage)
    cuts = TreeCuts(tables, top.root)
    own = _changes_in(range(cuts.position + 1, sys.maxsize), tables, entries, cuts)
    lists = own.files, own.worktrees, own.other_calls, own.outside_agents
    if cuts.latest is None:
        return TreeChanges(*lists)
    reused = (each for entry in entries for each in _reused_calls(tables, entry, cuts))
    copied = _changes_in(range(cuts.position + 1), tables, entries, cuts)
    return TreeChanges(*lists, copied, _in_order(reused))


def _changes_in(
    positions: range, tables: ProjectionStore, entries: list[Entry], cuts: TreeCuts
) -> ChangeLists:
    files, others, outside = list[ChangedFile](), list[OtherCall](), list[str]()
    worktrees: dict[str, ChangedWorktree | None] = {}
    for entry in entries:
        for call in recorded_calls(tables, entry, positions[-1]):
            if not (call.started and call.started_at in positions) or call.withheld:
                continue
            written = call.finished.changes if call.finished else ()
            who = _listed(entry, call)
            files += (ChangedFile(*who, each.path, each.before, each.after) for each in written)
            if not written and _may_change(call, cuts.preset(call.preset).tools):
                others.append(_other_call(entry, call))
        records = (each for each, _ in read_records(tables, entry) if each.position in positions)
        worktrees |= _worktrees(entry, records)
        outside += [entry.id] if _ran_outside(tables, entry, positions, cuts) else []
    return ChangeLists(
        _in_order(files), tuple(filter(None, worktrees.values())), _in_order(others), tuple(outside)
    )


def _reused_calls(tables: ProjectionStore, entry: Entry, cuts: TreeCuts) -> Iterator[OtherCall]:
    for call in recorded_calls(tables, entry):
        is_reused = call.reused and call.position > cuts.position and not call.withheld
        if is_reused and _may_change(call, cuts.preset(call.preset).tools):
            yield _other_call(entry, call)


def _ran_outside(tables: ProjectionStore, entry: Entry, positions: range, cuts: TreeCuts) -> bool:
    """Whether another program ran the agent. A branch may reuse that program's answer instead."""
    if entry.provider in (None, *OWN_PROVIDERS):
        return False
    return cuts.latest is None or any(
        isinstance(record.event, e.ProviderStarted) and record.event.reused is None
        for record, _ in read_records(tables, entry)
        if record.position in positions
    )


def _listed(entry: Entry, call: RecordedCall) -> tuple[str, str, int, str, int, str]:
    """The fields of a `ListedCall`."""
    return entry.id, entry.label, call.number, call.name, call.position, call.time


def _other_call(entry: Entry, call: RecordedCall) -> OtherCall:
    outcome = call.finished.outcome if call.finished else None
    return OtherCall(*_listed(entry, call), call.arguments, outcome)


def _in_order(calls: Iterable[_Listed]) -> tuple[_Listed, ...]:
    return tuple(sorted(calls, key=lambda each: each.position))


def _may_change(call: RecordedCall, tools: tuple[ToolSpec, ...]) -> bool:
    """Whether a call that recorded no changes may have made some."""
    spec = next((each for each in tools if call.name in (each.name, *each.aliases)), None)
    if spec is None or spec.builtin is None:
        return spec is None or spec.effect != "read"
    if spec.builtin == "Bash":
        return not (call.judged and call.judged.read_only)
    # A file tool that reports an error has written nothing.
    return spec.builtin in _WRITE_FILES and not (call.finished and call.finished.outcome == "error")


def _worktrees(
    entry: Entry, records: Iterable[Record]
) -> Iterator[tuple[str, ChangedWorktree | None]]:
    """Yields a worktree's path and its new state at each change. A removed worktree has None."""
    path = ""
    for event in (record.event for record in records):
        if isinstance(event, e.ResourceReady | e.ResourceReleased) and (made := event.checkout):
            path = made.path
            worktree = ChangedWorktree(entry.id, entry.label, path, made.branch, made.base)
            if isinstance(event, e.ResourceReleased):
                worktree = replace(worktree, kept_because=event.detail)
                if new := event.commits:
                    worktree = replace(worktree, commit_count=new.count, commits=new.latest)
            yield path, worktree
        elif isinstance(event, e.ResourceReleased) and event.kind == "worktree":
            yield path, None
