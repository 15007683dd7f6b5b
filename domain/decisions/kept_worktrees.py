"""Decides whether a user may merge or remove a worktree that a run has kept."""

from ..errors import StillRunning
from ..events import WorktreeRemoved
from .context import DecisionContext, QueryContext


def check_unused(context: QueryContext, agent_id: str) -> None:
    """Raises `StillRunning` if the agent or a descendant could be working in its worktree."""
    summary = context.lineage(agent_id)[0]
    if summary.live_descendants or context.agent(agent_id).run:
        raise in_use(summary.label, agent_id)


def in_use(label: str, agent_id: str) -> StillRunning:
    return StillRunning(
        f"{label!r} has unfinished work in its worktree. Let that finish, with `retinue recover` if"
        f" no engine is running, or end it with `retinue stop {agent_id}`"
    )


def remove(context: DecisionContext, agent_id: str, removal: WorktreeRemoved) -> None:
    """Records that the agent has no worktree any more, unless that is recorded already."""
    check_unused(context, agent_id)
    if (agent := context.agent(agent_id)).ledger.checkout:
        context.emit(agent, removal)
