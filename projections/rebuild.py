"""Drops every projection and folds the log again."""

from dataclasses import dataclass

from ..domain.errors import Damaged, Outdated, TooNew
from ..domain.events.codec import Row, decode_row, is_blank, is_erased
from .directory.fold import Directory
from .resume import next_record
from .tables import ProjectionStore, log_rows


@dataclass(frozen=True, slots=True)
class Rebuilt:
    events: int
    agents: int
    damaged: tuple[str, ...]


def rebuild(tables: ProjectionStore, *, refuse_newer: bool = False) -> Rebuilt:
    """Call it under the write lock. Snapshots come back by themselves as agents are used.

    An agent with a newer version's events is marked as damaged, unless `refuse_newer` is set.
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
    """Folds one row, or marks its agent as damaged and returns False."""
    entry = directory.find(row.stream)
    if entry is None and is_erased(row):
        return True
    try:
        if entry is None:
            record = next_record(row, 0, "")
        elif entry.damage:  # What can still be read of it keeps its children in their place.
            record = decode_row(row)
        else:
            record = next_record(row, entry.version, entry.hash)
    except Damaged as damage:
        if refuse_newer and isinstance(damage, TooNew):
            raise Outdated(str(damage)) from None
        directory.mark_damaged(row.stream, str(damage))
        return False
    directory.apply(record)
    if record.last:  # An entry must have its label before it is first saved.
        directory.trim()
    return True
