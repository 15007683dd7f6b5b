"""Formats kept worktrees as text for a terminal."""

import json
from collections.abc import Iterator, Sequence

from rich.text import Text

from ..handles.kept_worktrees import WorktreeRow
from ..projections.views.kept_worktrees import WorktreeOwner
from .display import SHORT_ID, agent_name, moment, one_line, printable
from .text_tables import and_more, counted
from .tree_layout import TreeColumn, lay_out, row_starts

PATHS_NAMED = 3
_STATE_STYLES = {"in-use": "cyan", "merged": "green", "conflicts": "red", "unreadable": "red"}


def table(rows: Sequence[WorktreeRow], width: int) -> Text:
    """Draws the worktrees, with the columns that fit."""
    ids = TreeColumn("id", [row.agent_id[:SHORT_ID] for row in rows], "dim")
    state = TreeColumn("state", [row.state for row in rows], _STATE_STYLES)
    change = TreeColumn("to merge", ["" if _is_settled(row) else size(row) for row in rows])
    commits = TreeColumn("commits", [_commits(row) for row in rows])
    branch = TreeColumn("branch", [one_line(row.branch) for row in rows])
    updated = TreeColumn("last active", [moment(row.updated_at) for row in rows], "dim")
    columns = [ids, state, change, commits, branch, updated]
    choices = [columns[:count] for count in range(len(columns), 1, -1)]
    links = [(row.agent_id, None) for row in rows]
    lines = lay_out(row_starts(links, [row.label for row in rows]), choices, width).texts()
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def remarks(rows: Sequence[WorktreeRow]) -> Iterator[str]:
    """Yields what the table has no room for: conflicts, files that are left out, and problems."""
    for row in rows:
        name = name_of(row)
        if row.conflicts:
            yield printable(f"{name} conflicts with {row.into} in {_some(row.conflicts)}.")
        if row.left_out:
            yield printable(
                f"{name} also has files that git does not merge: {_some(row.left_out)}."
            )
        if row.problem:
            yield printable(f"The worktree of {name} cannot be read: {one_line(row.problem)}.")


def summary(row: WorktreeRow) -> str:
    """Says in a sentence what merging the worktree would bring."""
    if row.problem:
        return f"{name_of(row)} has kept a worktree."
    if row.state == "merged":
        return f"{name_of(row)} has nothing that {row.into} lacks."
    parts = [counted(row.commits, "commit")] * bool(row.commits)
    parts += ["uncommitted changes"] * row.uncommitted
    return f"{name_of(row)} has changed {size(row)}, in {' and '.join(parts)}."


def size(row: WorktreeRow) -> str:
    added = sum(file.added or 0 for file in row.files)
    removed = sum(file.removed or 0 for file in row.files)
    return f"{counted(len(row.files), 'file')} (+{added:,} -{removed:,})"


def name_of(owner: WorktreeRow | WorktreeOwner) -> str:
    return agent_name(owner.label, owner.agent_id)


def path_text(path: str) -> str:
    """A file's path on one line, in quotes if it has a character that cannot be printed."""
    return path if path.isprintable() else json.dumps(path)


def _is_settled(row: WorktreeRow) -> bool:
    return row.state == "merged" or row.problem is not None


def _commits(row: WorktreeRow) -> str:
    if _is_settled(row):
        return ""
    if not row.commits and row.uncommitted:
        return "uncommitted"
    return f"{row.commits:,}{' + uncommitted' if row.uncommitted else ''}"


def _some(paths: Sequence[str]) -> str:
    return ", ".join(map(path_text, paths[:PATHS_NAMED])) + and_more(len(paths) - PATHS_NAMED)
