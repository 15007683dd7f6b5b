"""Finds the worktrees that the log knows of, each with the agent that it belongs to."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse

from ...domain.events import WorktreeRemoved
from ...domain.events.codec import decode_row, is_blank
from ...domain.values.results import Worktree
from ..directory.entries import Entry
from ..directory.fold import Directory
from ..resume import read_origin
from ..tables import ProjectionStore, Selection, log_rows


@dataclass(frozen=True, slots=True)
class WorktreeOwner:
    """The agent that last worked in a worktree. `attempts` also has the agents that it resumed.

    A worktree `is_being_removed` if the log records its removal, which may have been cut short.
    """

    agent_id: str
    root_id: str
    label: str
    updated_at: str
    worktree: Worktree
    attempts: tuple[str, ...]
    is_in_use: bool
    is_being_removed: bool


def owners(tables: ProjectionStore, within: str | None = None) -> list[WorktreeOwner]:
    """Lists the worktrees of an agent's subtree or of every tree, in the order of their agents."""
    directory = Directory(tables)
    selection = Selection(within=within and directory.get(within).path)
    return _by_path((each, kept) for each in directory.select(selection) if (kept := _kept(each)))


def former_owners(tables: ProjectionStore) -> list[WorktreeOwner]:
    """Lists the worktrees whose removal is recorded, unless their agents have had work since.

    What a branch has copied from its source is left out, because that is the source's to finish.
    """
    directory, found = Directory(tables), []
    for row in filterfalse(is_blank, log_rows(tables, 0, [WorktreeRemoved.type])):
        record, entry = decode_row(row), directory.find(row.stream)
        if entry and not (_kept(entry) or entry.run) and isinstance(record.event, WorktreeRemoved):
            origin = read_origin(tables, directory.find(entry.root))
            if origin is None or row.position > origin.position:
                found.append((entry, record.event.worktree))
    return _by_path(found)


def _kept(entry: Entry) -> Worktree | None:
    return entry.worktree or entry.unusable_worktree


def _by_path(found: Iterable[tuple[Entry, Worktree]]) -> list[WorktreeOwner]:
    by_path: dict[str, WorktreeOwner] = {}
    for entry, worktree in found:
        earlier = by_path.get(worktree.path)
        by_path[worktree.path] = WorktreeOwner(
            entry.id,
            entry.root,
            entry.label,
            entry.updated_at,
            worktree,
            (*(earlier.attempts if earlier else ()), entry.id),
            bool(entry.run or entry.live_descendants),
            _kept(entry) is None,
        )
    return list(by_path.values())
