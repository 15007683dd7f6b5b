"""Drops the stored projections and computes them again from the log."""

from dataclasses import dataclass

from ..domain.errors import Damaged, Outdated, TooNew
from ..domain.events.codec import Row, decode_row, is_blank, is_erased
from .directory.fold import Directory
from .resume import next_record
from .tables import ProjectionStore, log_rows


@dataclass(frozen=True, slots=True)
class Rebuilt:
    """The result of a rebuild: the numbers of events and agents, and the ids of damaged agents."""

    events: int
    agents: int
    damaged: tuple[str, ...]


def rebuild(tables: ProjectionStore, *, refuse_newer: bool = False) -> Rebuilt:
    """Rebuilds the directory and the bookmarks. The caller must hold the whole store's lock.

    Snapshots are dropped and not rebuilt, because new snapshots are saved as agents are used. An
    agent that has events from a newer version of Retinue is marked as damaged. With `refuse_newer`,
    such an agent raises `Outdated` instead.
    """
    tables.reset_projections()
    directory = Directory(tables)
    events = agents = 0
    damaged: dict[str, None] = {}
    for row in log_rows(tables):
        events += 1
        agents += row.version == 1 and not is_blank(row)
        if not refold(directory, row, refuse_newer=refuse_newer):
            damaged[row.stream] = None
    directory.flush()
    return Rebuilt(events, agents, tuple(damaged))


def refold(directory: Directory, row: Row, *, refuse_newer: bool = False) -> bool:
    """Applies one row to the directory, or marks the row's agent as damaged and returns False."""
    entry = directory.find(row.stream)
    if entry is None and is_erased(row):
        return True
    try:
        if entry is None:
            record = next_record(row, 0, "")
        elif entry.damage:
            # The readable events of a damaged agent are still applied, so that the agent's children
            # keep their place in the tree.
            record = decode_row(row)
        else:
            record = next_record(row, entry.version, entry.hash)
    except Damaged as damage:
        if refuse_newer and isinstance(damage, TooNew):
            raise Outdated(str(damage)) from None
        directory.mark_damaged(row.stream, str(damage))
        return False
    directory.apply(record)
    if record.last:
        # Trimming saves entries, and an entry must have its label before it is first saved. So the
        # cache is trimmed only at the end of a commit.
        directory.trim()
    return True
