"""Lists pending approvals, and counts the calls that were denied because there was no approver."""

from contextlib import suppress
from functools import partial
from itertools import filterfalse

from ...domain import events as e
from ...domain.decisions.tool_calls.approvals import NO_APPROVER, Approval, pending
from ...domain.errors import Damaged
from ...domain.events.codec import decode_row, is_blank
from ..directory.fold import Directory
from ..resume import load_agent, read_preset
from ..tables import PAGE, ProjectionStore, Selection
from .teams import pending_plan


def pending_approvals(tables: ProjectionStore, agent_id: str | None) -> list[Approval]:
    """Lists the calls and plans that await approval, in an agent's subtree or in every tree."""
    directory = Directory(tables)
    within = None if agent_id is None else directory.get(agent_id).path
    found = []
    for entry in directory.select(Selection(within=within, awaiting_approval=True)):
        with suppress(Damaged):
            agent = load_agent(tables, entry)
            presets = partial(read_preset, tables, entry.root)
            found += [pending(agent, presets), pending_plan(tables, agent)]
    return list(filter(None, found))


def unattended(tables: ProjectionStore, root: str, after: int) -> int:
    """Counts a tree's calls that were denied after a position because there was no approver."""
    count = 0
    while rows := tables.log(after, PAGE, [e.ApprovalAnswered.type]):
        after = rows[-1].position
        for record in map(decode_row, filterfalse(is_blank, rows)):
            if record.root == root and isinstance(record.event, e.ApprovalAnswered):
                count += record.event.reason == NO_APPROVER
    return count
