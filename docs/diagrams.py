"""Draws the state diagrams at the end of architecture.md from the domain's tables."""

from pathlib import Path

from retinue.domain import lifecycle

PAGE = Path(__file__).with_name("architecture.md")
MARK = "<!-- diagrams -->\n"
TABLES = {
    "The life of a foreground child or a job": lifecycle.ONE_SHOT,
    "The life of a continuable child or a root": lifecycle.RESUMABLE,
    "A turn, which outlasts a crash. A fork is cut where this was last `between`": lifecycle.TURN,
    "Stopping and cleaning up": lifecycle.HALT,
    "A teammate's place in its team": lifecycle.TEAMMATE,
    "A teammate's plan": lifecycle.PLAN,
    "A task on a team's board": lifecycle.TASK,
    "A worktree, an MCP client, or the processes of a run": lifecycle.RESOURCE,
}


def diagram(table: lifecycle.Table) -> str:
    arrows = [
        f"    {state} --> {target}: {event}\n"
        for state, moves in table.items()
        for event, target in moves.items()
        if target != state
    ]
    start = f"    [*] --> {next(iter(table))}\n"
    return f"```mermaid\nstateDiagram-v2\n    direction LR\n{start}{''.join(arrows)}```\n"


def page() -> str:
    prose = PAGE.read_text().partition(MARK)[0]
    return prose + MARK + "".join(f"\n{title}:\n\n{diagram(t)}" for title, t in TABLES.items())


if __name__ == "__main__":
    PAGE.write_text(page())
