"""Lists what an agent and its descendants changed outside the log."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from ...domain import events as e
from ...domain.errors import Damaged
from ...domain.presets.providers import OWN_PROVIDERS
from ...domain.values.base import JsonObject
from ...domain.values.changes import GitCommit
from ...domain.values.tools import ToolSpec
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_preset, read_records
from ..tables import ProjectionStore, Selection
from .calls import RecordedCall, recorded_calls

_WRITE_FILES = ("Write", "Edit", "MemoryWrite")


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
class TreeChanges:
    """What a subtree changed. Files and calls are in the order of the log.

    `outside_agents` lists the agents that another program ran, whose changes the log cannot know.
    """

    files: tuple[ChangedFile, ...]
    worktrees: tuple[ChangedWorktree, ...]
    other_calls: tuple[OtherCall, ...]
    outside_agents: tuple[str, ...]


def changes(tables: ProjectionStore, top: Entry) -> TreeChanges:
    files, others, outside = list[ChangedFile](), list[OtherCall](), list[str]()
    worktrees: dict[str, ChangedWorktree | None] = {}
    preset_of = cache(partial(read_preset, tables, top.root))
    for entry in Directory(tables).select(Selection(within=top.path)):
        if entry.damage:
            raise Damaged(entry.damage)
        for call in filter(_was_run, recorded_calls(tables, entry)):
            who = entry.id, entry.label, call.number, call.name, call.position, call.time
            written = call.finished.changes if call.finished else ()
            files += (ChangedFile(*who, each.path, each.before, each.after) for each in written)
            if not written and _may_change(call, preset_of(call.preset).tools):
                outcome = call.finished.outcome if call.finished else None
                others.append(OtherCall(*who, call.arguments, outcome))
        worktrees |= _worktrees(tables, entry)
        outside += [entry.id] if entry.provider not in (None, *OWN_PROVIDERS) else []
    return TreeChanges(
        tuple(sorted(files, key=lambda each: each.position)),
        tuple(filter(None, worktrees.values())),
        tuple(sorted(others, key=lambda each: each.position)),
        tuple(outside),
    )


def _was_run(call: RecordedCall) -> bool:
    finished = call.finished
    return call.started and not (finished and (finished.refusal or finished.outcome == "cancelled"))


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
    tables: ProjectionStore, entry: Entry
) -> Iterator[tuple[str, ChangedWorktree | None]]:
    """Yields a worktree's path and its new state at each change. A removed worktree has None."""
    path = ""
    for record, _ in read_records(tables, entry):
        event = record.event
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
