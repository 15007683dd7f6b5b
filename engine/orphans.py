"""Finding the runs that nobody is running, and taking those that this engine can."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..domain.errors import Damaged
from ..domain.runs import lacks, take_over
from ..projections.entries import Entry
from ..projections.tables import Selection
from .head import Head


@dataclass(frozen=True, slots=True)
class Orphan:
    """A run with no live engine. `reason` says why this engine cannot take it, if it cannot."""

    agent_id: str
    root_id: str
    label: str
    run_id: str
    reason: str | None


def unowned(head: Head, roots: Collection[str] | None) -> Iterator[Entry]:
    """In the given trees, or in all. Parents come before their children."""
    alive = head.alive()
    paths = [None] if roots is None else [head.directory.get(root).path for root in roots]
    for path in paths:
        yield from head.directory.select(Selection(within=path, live=True, not_owned_by=alive))


def examine(head: Head, entry: Entry) -> Orphan:
    run_id = entry.run or ""
    try:
        missing = lacks(head, head.agent(entry.id))
        reason = f"this engine lacks {'; '.join(missing)}" if missing else None
    except Damaged as damage:
        reason = str(damage)
    return Orphan(entry.id, entry.root, entry.label, run_id, reason)


def adopt(head: Head, orphans: list[Orphan]) -> None:
    """Looks again under the write lock, so that of two recoverers only the first finds a
    run free."""
    alive = head.alive()
    for orphan in orphans:
        with suppress(Damaged):
            agent = head.agent(orphan.agent_id)
            run = agent.run
            free = run and (run.suspended or run.engine not in alive)
            if free and not head.draining and not lacks(head, agent):
                take_over(head, agent)


def has_work_here(head: Head, root: str) -> bool:
    """Whether this engine owns a run in the tree, and something in the tree can still move."""
    head.settle()
    alive, owns, moves = head.alive(), False, False
    for entry in head.directory.select(Selection(within=head.directory.get(root).path, live=True)):
        owns = owns or (entry.engine == head.engine and not entry.suspended)
        if entry.engine in alive and not entry.suspended:
            asks = entry.activity == "awaiting-approval" and head.has_approver()
            moves = moves or asks or entry.activity == "running" or entry.engine != head.engine
        if owns and moves:
            return True
    return False


def why_stuck(head: Head, root: str) -> str | None:
    """Says why, if all that is left of the tree is what no live engine can run."""
    if head.alive() != {head.engine} or has_work_here(head, root):
        return None
    found = [examine(head, entry) for entry in unowned(head, [root])]
    if found and all(orphan.reason for orphan in found):
        return f"cannot run {found[0].label!r}: {found[0].reason}"
    return None
