"""The `audit changes` command, which lists what a tree changed in files and worktrees."""

import json
from collections.abc import Iterator
from textwrap import indent

from ..domain.values.changes import UNREADABLE
from ..projections.audit.changes import (
    ChangedFile,
    ChangedWorktree,
    ChangeLists,
    ListedCall,
    OtherCall,
    TreeChanges,
)
from .display import SHORT_ID, moment, one_line
from .readers import At, reading
from .shared import AgentName, AsJson, StoreOption, print_json
from .text_tables import counted

SHORT_COMMIT, ARGUMENTS_WIDTH = 12, 300
_NOTHING = "The log records no call that changed anything. It does not record what hooks change."


def changes(
    agent: AgentName, at: At = None, store: StoreOption = None, as_json: AsJson = False
) -> None:
    """List what an agent and its descendants changed.

    This lists each write of the built-in file tools, with the file's SHA-256 from before and after,
    and each worktree's commits. It also lists the shell commands and other calls that may have
    changed something, because the log does not record their changes.

    For a branch, this lists the branch's own changes apart from those that its source made before
    the cut, and from the reused calls, which did not run.
    """
    with reading(store, at) as reader:
        found = reader.changes(agent)
    if as_json:
        print_json(found)
    else:
        print("\n\n".join(_parts(found)))


def _parts(found: TreeChanges) -> Iterator[str]:
    if found.before_the_cut is None:
        yield _listing(found)
        return
    yield f"In the source, before the cut\n{indent(_listing(found.before_the_cut), '  ')}"
    yield f"In this branch\n{indent(_listing(found), '  ')}"
    if lines := [line for each in found.reused_calls for line in _other_call(each)]:
        yield "\n  ".join(("Not run in this branch, which reused their results", *lines))


def _listing(found: ChangeLists) -> str:
    return "\n\n".join(_sections(found)) or _NOTHING


def _sections(found: ChangeLists) -> Iterator[str]:
    sections = {
        "Files": [line for each in found.files for line in _file(each)],
        "Worktrees": [line for each in found.worktrees for line in _worktree(each)],
        "Other calls that may have changed something": [
            line for each in found.other_calls for line in _other_call(each)
        ],
        "Agents that another program ran, whose changes are unknown": list(found.outside_agents),
    }
    for heading, lines in sections.items():
        if lines:
            yield "\n  ".join((heading, *lines))


def _file(change: ChangedFile) -> Iterator[str]:
    before = {None: "(no file)", UNREADABLE: "(unreadable)"}.get(change.before, change.before)
    yield one_line(change.path)
    yield f"  {_call(change)}"
    yield f"  before {one_line(before or '')}"
    yield f"  after  {one_line(change.after)}"


def _worktree(worktree: ChangedWorktree) -> Iterator[str]:
    count = worktree.commit_count
    commits = "commits not recorded" if count is None else counted(count, "commit")
    yield one_line(f"{worktree.path}, on the branch {worktree.branch}")
    yield "  " + one_line(
        f"{worktree.label} ({worktree.agent_id[:SHORT_ID]}), from {worktree.base[:SHORT_COMMIT]}:"
        f" {commits}" + (f"; kept because {worktree.kept_because}" if worktree.kept_because else "")
    )
    if (earlier := (count or 0) - len(worktree.commits)) > 0:
        yield f"  ({counted(earlier, 'earlier commit')})"
    yield from (f"  {one_line(f'{c.id[:SHORT_COMMIT]} {c.subject}')}" for c in worktree.commits)


def _other_call(call: OtherCall) -> Iterator[str]:
    arguments = one_line(json.dumps(call.arguments, ensure_ascii=False))
    yield f"{_call(call)}: {call.outcome or 'not finished'}"
    yield f"  {arguments[:ARGUMENTS_WIDTH]}{'…' if arguments[ARGUMENTS_WIDTH:] else ''}"


def _call(made: ListedCall) -> str:
    who = f"{made.label} ({made.agent_id[:SHORT_ID]})"
    return one_line(f"{made.tool}, call {made.call} of {who}, at {moment(made.time)}")
