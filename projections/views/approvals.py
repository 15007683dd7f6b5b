"""Lists the calls and plans that are waiting for approval."""

from contextlib import suppress
from functools import partial

from ...domain.decisions.tool_calls.approvals import Approval, pending
from ...domain.errors import Damaged
from ..directory.fold import Directory
from ..resume import load_agent, read_preset
from ..tables import ProjectionStore, Selection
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
