"""Draws the state diagrams at the end of states.md from the domain's tables."""

from pathlib import Path

from retinue.domain.aggregates import lifecycle
from retinue.domain.aggregates.state_tables import StateTable, describe

PAGE = Path(__file__).parents[1] / "internals/states.md"
MARK = "<!-- diagrams -->\n"
TABLES = {
    "The life of a foreground child or a job": lifecycle.ONE_SHOT,
    "The life of a root. A continuable child has the same, but cannot be erased": lifecycle.ROOT,
    "Who owns the run. A run is `lent` while a station has it": lifecycle.OWNER,
    "A turn. It can be `asking` a model, or `away` at an outside provider": lifecycle.TURN,
    "Whether a run has been halted. A halted run only cleans up": lifecycle.HALT,
    "Whether a hook is running": lifecycle.HOOK,
    "Whether messages wake the agent. An `order` is a prompt or a follow-up": lifecycle.MAIL,
    "A teammate's place in its team": lifecycle.TEAMMATE,
    "A teammate's plan": lifecycle.PLAN,
    "Whether the run holds a place under a `max_running` that queues": lifecycle.PLACE,
    "A tool call. A `held` call needs a verdict of `allow` before it starts": lifecycle.TOOL_CALL,
    "A wait of a tool call": lifecycle.WAIT,
    "A task on a team's board": lifecycle.TASK,
    "A worktree, an MCP client, or the processes of a run": lifecycle.RESOURCE,
}


def diagram(table: StateTable) -> str:
    arrows = [
        f"    {state} --> {target}: {describe(trigger)}\n"
        for state, moves in table.moves.items()
        for trigger, target in moves.items()
        if target != state
    ]
    start = f"    [*] --> {next(iter(table.moves))}\n"
    return f"```mermaid\nstateDiagram-v2\n    direction LR\n{start}{''.join(arrows)}```\n"


def page() -> str:
    prose = PAGE.read_text().partition(MARK)[0]
    return prose + MARK + "".join(f"\n{title}:\n\n{diagram(t)}" for title, t in TABLES.items())


if __name__ == "__main__":
    PAGE.write_text(page())
